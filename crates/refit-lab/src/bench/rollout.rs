//! One rollout over simulated nodes, by Refit and by any other operator.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use refit_lab::objects;
use serde_json::json;

use super::fleet::{Fleet, print_writes};
use super::workload::Packages;
use crate::operator::read_crds;

const IDLE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value = "300")]
    nodes: Vec<usize>,
    /// How Refit's packages are written. A peer's are always images
    #[arg(long, default_values = ["image", "host"])]
    packages: Vec<Packages>,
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
    for &nodes in &arguments.nodes {
        for &packages in &arguments.packages {
            println!("{}, {nodes} simulated nodes, {packages:?} packages", refit.display());
            measure(&Fleet::start(refit, &["operator"], refit_api::crds(), nodes)?, packages, arguments.minutes)?;
        }
        if let Some((peer, crds)) = arguments.peer.as_ref().zip(arguments.peer_crds.as_ref()) {
            println!("{}, {nodes} simulated nodes", peer.display());
            measure(&Fleet::start(peer, &[], read_crds(crds)?, nodes)?, Packages::Image, arguments.minutes)?;
        }
    }
    Ok(())
}

fn measure(fleet: &Fleet, packages: Packages, minutes: u64) -> Result<()> {
    let began = Instant::now();
    let largest_status = fleet.roll_out(&packages.rollout(), minutes)?;
    let (wall, cpu) = (began.elapsed().as_secs_f64(), fleet.operator.cpu_seconds());
    std::thread::sleep(Duration::from_secs(3));
    let (writes, journal) = (fleet.writes(), fleet.kubelet.journal());
    send_heartbeats(fleet)?;

    let per_node = |count: usize| count as f64 / fleet.nodes as f64;
    let reboots = per_node(journal.reboots.values().sum::<u32>() as usize);
    println!("  wall time        {wall:.1} s, {:.1} ms a node", wall * 1000.0 / fleet.nodes as f64);
    print_writes(&writes, fleet.nodes, "node");
    println!("  pods a node      {:.2}", per_node(journal.pods));
    println!("  reboots a node   {reboots:.2}; most cordoned at once {}", journal.most_cordoned());
    println!("  operator         {cpu:.1} s of CPU, {:.0} MiB at the peak", fleet.peak_mib());
    println!("  largest status   {:.1} KiB", largest_status as f64 / 1024.0);
    println!("  writes in {} s of heartbeats, once finished: {}", IDLE.as_secs(), fleet.writes().len() - writes.len());
    Ok(())
}

fn send_heartbeats(fleet: &Fleet) -> Result<()> {
    let began = Instant::now();
    for index in (0..fleet.nodes).cycle().take_while(|_| began.elapsed() < IDLE) {
        let ready = json!({"type": "Ready", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now())});
        let path = format!("/api/v1/nodes/{}/status", objects::node_name(index));
        let beat = json!({"status": {"conditions": [ready]}});
        fleet.lab.send(http::Method::PATCH, &path, Some(("strategic-merge-patch+json", &beat)))?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
