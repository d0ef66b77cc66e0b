//! One workload against any operator, measured from outside: the audit log and `/proc`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_lab::objects::{self, package, with};
use refit_lab::{Client, Lab, Parts};
use serde_json::{Value, json};

const IDLE: Duration = Duration::from_secs(15);
const DAEMON_SETS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value = "300")]
    nodes: Vec<usize>,
    /// Another operator's binary, to measure after Refit
    #[arg(long, requires = "peer_crds")]
    peer: Option<PathBuf>,
    /// The folder of its CRDs
    #[arg(long)]
    peer_crds: Option<PathBuf>,
    /// Give up on an operator after this many minutes
    #[arg(long, default_value = "60")]
    minutes: u64,
}

pub fn run(refit: &Path, arguments: &Arguments) -> Result<()> {
    for nodes in &arguments.nodes {
        measure(refit, &["operator"], refit_api::crds(), *nodes, arguments.minutes)?;
        if let Some((peer, dir)) = arguments.peer.as_ref().zip(arguments.peer_crds.as_ref()) {
            let read = |entry: std::io::Result<std::fs::DirEntry>| {
                Ok(serde_saphyr::from_str(&std::fs::read_to_string(entry?.path())?)?)
            };
            measure(peer, &[], std::fs::read_dir(dir)?.map(read).collect::<Result<_>>()?, *nodes, arguments.minutes)?;
        }
    }
    Ok(())
}

fn node(index: usize) -> Value {
    let image = |i| {
        json!({
            "names": [
                format!("example.com/team/image-{i}@sha256:{}", "a".repeat(64)),
                format!("example.com/team/image-{i}:1.0"),
            ],
            "sizeBytes": 100_000_000,
        })
    };
    with(objects::node(index), json!({"status": {"images": (0..25).map(image).collect::<Value>()}}))
}

fn daemon_pod(index: usize) -> Value {
    let (node, set) = (objects::node_name(index / DAEMON_SETS), format!("daemon-{}", index % DAEMON_SETS));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": set, "controller": true});
    let tolerations =
        json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}]);
    let metadata = json!({"labels": {"app": set, "lab/idle": "true"}, "ownerReferences": [owner]});
    with(
        objects::pod(&format!("{set}-{node}"), &node),
        json!({"metadata": metadata, "spec": {"tolerations": tolerations}}),
    )
}

fn measure(program: &Path, arguments: &[&str], crds: Vec<Value>, nodes: usize, minutes: u64) -> Result<()> {
    let lab = Lab::bare(Parts::ApiServer)?;
    lab.install(crds)?;
    lab.create_all((0..nodes).map(node).chain((0..nodes * DAEMON_SETS).map(daemon_pod)))?;
    let kubelet = lab.kubelet();
    let operator = lab.operator(program, arguments, &[("LEADER_ELECTION", "false")])?;
    // Reading the cluster for the first time counts for CPU and memory, but not for the rollout's time.
    let mut used = -1.0;
    while operator.cpu_seconds() > used + 0.02 {
        used = operator.cpu_seconds();
        std::thread::sleep(Duration::from_secs(3));
    }
    let rollout = objects::skyhook(
        "bench",
        json!({"interruptionBudget": {"percent": 10}, "packages": {
            "tuning": package(json!({"name": "tuning", "configMap": {"sysctl.conf": "vm.swappiness=10"}})),
            "driver": package(json!({
                "name": "driver", "dependsOn": {"tuning": "1.0.0"}, "interrupt": {"type": "reboot"},
            })),
            "tools": package(json!({"name": "tools"})),
        }}),
    );
    let began = Instant::now();
    lab.create(&rollout)?;
    let (mut status, mut largest) = (Value::Null, 0);
    while status["status"] != "complete" || status["completeNodes"] != format!("{nodes}/{nodes}") {
        ensure!(!operator.has_exited(), "the operator exited:\n{}", operator.log());
        ensure!(
            began.elapsed().as_secs() < 60 * minutes,
            "{} reached {} in {minutes} minutes",
            program.display(),
            status["completeNodes"]
        );
        std::thread::sleep(Duration::from_millis(500));
        status = lab.get(&Client::path_of(&rollout))["status"].take();
        largest = largest.max(status.to_string().len());
    }
    let (wall, cpu) = (began.elapsed().as_secs_f64(), operator.cpu_seconds());
    std::thread::sleep(Duration::from_secs(3));
    let plane = lab.control_plane.as_ref().context("no control plane")?;
    let (writes, journal, idle) = (plane.operator_writes(), kubelet.journal(), Instant::now());
    for index in (0..nodes).cycle().take_while(|_| idle.elapsed() < IDLE) {
        let beat = json!({"status": {"conditions": [{
            "type": "Ready", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now()),
        }]}});
        lab.send(
            http::Method::PATCH,
            &format!("/api/v1/nodes/{}/status", objects::node_name(index)),
            Some(("strategic-merge-patch+json", &beat)),
        )?;
        std::thread::sleep(Duration::from_millis(20));
    }
    let per_node = |count: usize| format!("{:.2}", count as f64 / nodes as f64);
    let mut by_kind = BTreeMap::<_, usize>::new();
    writes.iter().for_each(|(kind, _)| *by_kind.entry(kind).or_default() += 1);
    println!("{}, {nodes} simulated nodes", program.display());
    println!("  wall time        {wall:.1} s, {:.1} ms a node", wall * 1000.0 / nodes as f64);
    println!(
        "  writes a node    {}, of which {} failed",
        per_node(writes.len()),
        per_node(writes.iter().filter(|(_, code)| *code >= 400).count())
    );
    by_kind.iter().for_each(|(kind, count)| println!("    {kind:<28} {}", per_node(*count)));
    println!("  pods a node      {}", per_node(journal.pods));
    println!(
        "  reboots a node   {}; most cordoned at once {}",
        per_node(journal.reboots.values().sum::<u32>() as usize),
        journal.most_cordoned()
    );
    println!("  operator         {cpu:.1} s of CPU, {:.0} MiB at the peak", operator.peak_mib().unwrap_or(f64::NAN));
    println!("  largest status   {:.1} KiB", largest as f64 / 1024.0);
    println!(
        "  writes in {} s of heartbeats, once finished: {}",
        IDLE.as_secs(),
        plane.operator_writes().len() - writes.len()
    );
    Ok(())
}
