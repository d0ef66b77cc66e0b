//! How often a rollout stops the training jobs of a pool, with the real scheduler and Job controller.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_lab::{Client, Lab, Parts, objects};
use serde_json::{Value, json};

use crate::operator::read_crds;

const NODES: usize = 64;
const JOBS: usize = 6;
const NODES_A_JOB: usize = 8;
const BUDGET: usize = 8;
/// A turn has several steps of this length, and so outlasts the 10 s after which a Job replaces a pod.
const PACE: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
pub struct Arguments {
    /// Another operator's binary, to measure after Refit
    #[arg(long, requires = "peer_crds")]
    peer: Option<PathBuf>,
    /// The folder of its CRDs
    #[arg(long)]
    peer_crds: Option<PathBuf>,
}

pub fn run(refit: &Path, arguments: &Arguments) -> Result<()> {
    measure(refit, &["operator"], refit_api::crds())?;
    if let Some((peer, crds)) = arguments.peer.as_ref().zip(arguments.peer_crds.as_ref()) {
        measure(peer, &[], read_crds(crds)?)?;
    }
    Ok(())
}

fn measure(program: &Path, arguments: &[&str], crds: Vec<Value>) -> Result<()> {
    let lab = Lab::bare(Parts::Controllers)?;
    lab.install(crds)?;
    lab.create_all((0..NODES).map(objects::gpu_node))?;
    let kubelet = lab.kubelet();
    // The scheduler picks among equal nodes at random, which scatters the jobs.
    for index in 0..JOBS {
        let job = lab.create(&objects::training_job(
            &format!("train-{index}"),
            NODES_A_JOB,
            json!({"backoffLimitPerIndex": 20}),
        ))?;
        lab.until("the job runs", || lab.get(&Client::path_of(&job))["status"]["ready"] == NODES_A_JOB)?;
    }
    kubelet.set_pace(PACE);
    let operator = lab.operator(program, arguments, &[("LEADER_ELECTION", "false")])?;
    let packages = json!({"kernel": objects::package(json!({"name": "kernel", "interrupt": {"type": "reboot"}}))});
    let rollout =
        lab.create(&objects::skyhook("bench", json!({"interruptionBudget": {"count": BUDGET}, "packages": packages})))?;
    let began = Instant::now();
    while lab.get(&Client::path_of(&rollout))["status"]["completeNodes"] != format!("{NODES}/{NODES}") {
        ensure!(!operator.has_exited() && began.elapsed() < LONGEST, "it did not finish:\n{}", operator.log());
        std::thread::sleep(Duration::from_secs(1));
    }
    let journal = kubelet.journal();
    let stops: Vec<_> = journal.job_stops.values().map(|batches| batches.len()).collect();
    println!(
        "{}, {NODES} simulated nodes, {JOBS} jobs of {NODES_A_JOB} nodes, a budget of {BUDGET}",
        program.display()
    );
    println!("  batches that stop a job  {} in all; by job {stops:?}", stops.iter().sum::<usize>());
    println!("  pods evicted             {}", journal.stopped_pods);
    println!("  batches                  {}, in {} s", journal.cordoned.len(), began.elapsed().as_secs());
    Ok(())
}
