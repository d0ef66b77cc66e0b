//! The README's first command.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_lab::{Client, Lab, Parts, objects, repository};
use serde_json::{Value, json};

pub fn run(refit: &Path, real: bool) -> Result<()> {
    let (count, kind) = if real { (3, "real") } else { (12, "simulated") };
    println!("Starting a real Kubernetes control plane with {count} {kind} nodes...");
    let example = repository().join("examples/demo");
    let lab = if real {
        let lab = Lab::real(count)?;
        lab.install(refit_api::crds())?;
        lab.real_nodes.as_ref().context("no nodes")?.load_package(refit, &example.join("package"), "localhost/demo")?;
        lab
    } else {
        let (lab, kubelet) = Lab::simulated(Parts::Controllers, count)?;
        kubelet.set_pace(Duration::from_millis(700));
        lab
    };
    let (web, least) = (objects::deployment("web", count, json!({})), count * 3 / 4);
    let budget = objects::disruption_budget("web", least);
    lab.create_all([web.clone(), budget.clone()])?;
    lab.until_available(&web)?;
    lab.until("the budget is known", || lab.get(&Client::path_of(&budget))["status"]["currentHealthy"] == count)?;
    let _operator = lab.operator(refit, &["operator"], &[])?;
    let boot_ids = || {
        lab.list("/api/v1/nodes").iter().map(|node| node["status"]["nodeInfo"]["bootID"].clone()).collect::<Vec<_>>()
    };
    let (manifest, before) = (example.join("rollout.yaml"), boot_ids());

    println!("\n$ refit plan -f examples/demo/rollout.yaml");
    ensure!(lab.command(refit).arg("plan").arg("-f").arg(&manifest).status()?.success(), "the plan is not clear");
    println!("\n$ kubectl apply -f examples/demo/rollout.yaml\n$ refit watch");
    lab.create(&serde_saphyr::from_str::<Value>(&std::fs::read_to_string(manifest)?)?)?;
    let began = Instant::now();
    let mut watch = lab.command(refit).args(["watch", "--timeout", "15m"]).spawn()?;
    let (mut fewest, mut most_out) = (count as u64, 0);
    let status = loop {
        fewest = fewest.min(lab.get(&Client::path_of(&web))["status"]["readyReplicas"].as_u64().unwrap_or(0));
        let nodes = lab.list("/api/v1/nodes");
        most_out = most_out.max(nodes.iter().filter(|node| node["spec"]["unschedulable"] == true).count());
        match watch.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(100)),
        }
    };
    ensure!(status.success(), "the rollout did not complete");
    let rebooted: BTreeSet<_> = (0..).zip(boot_ids()).filter(|(i, boot)| *boot != before[*i]).map(|(i, _)| i).collect();
    println!(
        "\nDone in {} s: {} of {count} {kind} nodes rebooted, at most {most_out} out at a time.",
        began.elapsed().as_secs(),
        rebooted.len()
    );
    println!(
        "The Deployment kept at least {fewest} of its {count} replicas ready; its PodDisruptionBudget asks for {least}."
    );
    if !real {
        println!("The nodes were simulated, so no package really ran. As root, cargo demo --real uses real ones.");
    }
    Ok(())
}
