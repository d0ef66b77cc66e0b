//! Rollouts while the operator and the control plane fail.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, rebooting, skyhook};
use refit_lab::{Kubelet, Lab, Parts};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn until_rebooted(lab: &Lab, kubelet: &Kubelet, nodes: usize) -> Result<()> {
    lab.until("more nodes have rebooted", || kubelet.journal().reboots.len() >= nodes)
}

fn rolling(lab: &Lab, budget: usize) -> Result<Value> {
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": budget}, "packages": rebooting()}));
    lab.create(&rollout).map(|_| rollout)
}

#[test]
fn fifty_nodes_finish_within_the_budget_while_the_operator_is_killed_twenty_times() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::Controllers, 50)?;
    let web = objects::deployment("web", 20, json!({}));
    lab.create(&web)?;
    lab.until_available(&web)?;
    kubelet.set_pace(Duration::from_millis(60));
    let mut process = operator(&lab, &[])?;
    let rollout = skyhook(
        "r",
        json!({
            "interruptionBudget": {"count": 2}, "nodeSelectors": {"matchLabels": {"go": "on"}}, "packages": rebooting(),
        }),
    );
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    assert_eq!(run(lab.kubectl()?.args(["label", "nodes", "--all", "go=on"]), b"").0, 0);
    let mut rng = fastrand::Rng::with_seed(7);
    for kill in 1..=20 {
        until_rebooted(&lab, &kubelet, 2 * kill - 1)?;
        std::thread::sleep(Duration::from_millis(rng.u64(..500)));
        drop(process);
        process = operator(&lab, &[])?;
    }
    lab.until_status(&rollout, |status| status["completeNodes"] == "50/50")?;
    assert_clean_reboots(&kubelet, 50, 2);
    Ok(())
}

#[test]
fn it_outlasts_restarts_of_the_api_server_and_etcd() -> Result<()> {
    let (process, kubelet, mut lab) = cluster(Parts::ApiServer, 16)?;
    kubelet.set_pace(Duration::from_millis(200));
    let rollout = rolling(&lab, 2)?;
    for rebooted in [3, 9] {
        until_rebooted(&lab, &kubelet, rebooted)?;
        lab.control_plane.as_mut().unwrap().restart()?;
    }
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 16, 2);
    assert!(process.log().contains("too old resource version"), "the watches were meant to expire");
    Ok(())
}

#[test]
fn a_leader_frozen_past_its_lease_writes_nothing_more() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 12)?;
    kubelet.set_pace(Duration::from_millis(200));
    let first = operator(&lab, &[("LEADER_ELECTION", "true")])?;
    let rollout = rolling(&lab, 2)?;
    until_rebooted(&lab, &kubelet, 3)?;
    let _second = operator(&lab, &[("LEADER_ELECTION", "true")])?;
    first.signal(Signal::STOP)?;
    until_rebooted(&lab, &kubelet, 7)?;
    first.signal(Signal::CONT)?;
    lab.until("the old leader has exited", || first.has_exited())?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 12, 2);
    assert!(first.log().contains("stopped acting") && kubelet.journal().pods == 12 * 3);
    Ok(())
}

#[test]
fn it_finishes_when_the_server_throttles_it() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 24)?;
    let flow = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "scarce"}, "spec": spec,
        })
    };
    let limited =
        json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let writes = json!({
        "verbs": ["create", "patch", "delete"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true,
        "namespaces": ["*"],
    });
    let rules = json!([{"subjects": [{"kind": "User", "user": {"name": "operator"}}], "resourceRules": [writes]}]);
    lab.create(&flow("PriorityLevelConfiguration", json!({"type": "Limited", "limited": limited})))?;
    let schema = lab.create(&flow(
        "FlowSchema",
        json!({"matchingPrecedence": 10, "priorityLevelConfiguration": {"name": "scarce"}, "rules": rules}),
    ))?;
    lab.until("the schema is in force", || {
        lab.get(&refit_lab::Client::path_of(&schema))["status"]["conditions"][0]["status"] == "False"
    })?;
    let _operator = operator(&lab, &[])?;
    lab.until_complete(&rolling(&lab, 12)?)?;
    assert_clean_reboots(&kubelet, 24, 12);
    assert!(lab.control_plane.as_ref().unwrap().operator_writes().iter().any(|(_, code)| *code == 429));
    Ok(())
}
