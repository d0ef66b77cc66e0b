//! How long a real node is cordoned, with image packages and with `host` packages.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use refit_lab::{Client, Lab, repository};
use serde_json::Value;

use super::workload::Packages;

const NODES: usize = 2;

pub fn run(refit: &Path, rounds: usize) -> Result<()> {
    let lab = Lab::real(NODES)?;
    lab.install(refit_api::crds())?;
    let nodes = lab.real_nodes.as_ref().context("no nodes")?;
    nodes.load_package(refit, &repository().join("examples/shell"), "localhost/demo")?;
    let _operator = lab.operator(refit, &["operator"], &[])?;

    // The two kinds take turns, so that a slow spell of the machine hits both.
    let mut kinds = [(Packages::Image, Vec::new()), (Packages::Host, Vec::new())];
    for round in 0..rounds {
        for (packages, seconds) in &mut kinds {
            let mut rollout = packages.rollout();
            rollout["metadata"]["name"] = format!("{packages:?}-{round}").to_lowercase().into();
            seconds.extend(cordons(&lab, &rollout)?);
        }
    }
    println!("{}, {NODES} real nodes, seconds from cordon to uncordon", refit.display());
    for (packages, seconds) in kinds {
        let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
        println!("  {packages:?} packages: {mean:.1} on average, of {seconds:.1?}");
    }
    Ok(())
}

/// Creates the rollout, and returns how many seconds each node was cordoned for.
fn cordons(lab: &Lab, rollout: &Value) -> Result<Vec<f64>> {
    let (mut cordoned_at, mut seconds) = (HashMap::new(), Vec::new());
    lab.create(rollout)?;
    for finished in 1..=NODES {
        lab.until("a node has been cordoned and uncordoned", || {
            for node in lab.list("/api/v1/nodes") {
                let name = node["metadata"]["name"].to_string();
                if node["spec"]["unschedulable"] == true {
                    cordoned_at.entry(name).or_insert_with(Instant::now);
                } else if let Some(time) = cordoned_at.remove(&name) {
                    seconds.push(time.elapsed().as_secs_f64());
                }
            }
            seconds.len() >= finished
        })?;
    }
    lab.until_complete(rollout)?;
    lab.delete(&Client::path_of(rollout))?;
    Ok(seconds)
}
