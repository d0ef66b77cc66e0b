//! A node that Refit has begun to change stays in its care until it is verified.

use std::time::{Duration, Instant};

use anyhow::Result;
use refit_lab::objects::{rebooting, skyhook, with};
use refit_lab::{Client, Fate, Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::support::*;

/// A rollout over three nodes, of which the first has been told to reboot, and is still up.
fn with_a_reboot_ordered(more: Value) -> Result<(Process, Kubelet, Lab, Value)> {
    let (lab, kubelet) = cluster_of((0..3).map(|index| labelled_node(index, "pool", "gpu")))?;
    let process = operator(&lab, &[])?;
    kubelet.set_fate(|_| Fate::NoReboot);
    let spec = json!({
        "nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "interruptionBudget": {"count": 1}, "packages": rebooting(),
    });
    let rollout = skyhook("r", with(spec, more));
    lab.create(&rollout)?;
    lab.until("the first node's reboot is ordered", || nodes_that_ran(&kubelet, "interrupt") == ["node-00"])?;
    kubelet.set_fate(|_| Fate::Succeed);
    Ok((process, kubelet, lab, rollout))
}

fn boot(lab: &Lab) -> Result<()> {
    lab.merge(&(node_path(0) + "/status"), &json!({"status": {"nodeInfo": {"bootID": "boot-1"}}}))?;
    set_condition(lab, 0, "Ready", "True")
}

fn reboot_and_lose_the_label(lab: &Lab) -> Result<()> {
    set_condition(lab, 0, "Ready", "False")?;
    lab.merge(&node_path(0), &json!({"metadata": {"labels": {"pool": null}}}))?;
    boot(lab)
}

fn delete_the_rollout_and_its_pods(lab: &Lab, rollout: &Value) -> Result<()> {
    lab.delete(&Client::path_of(rollout))?;
    lab.delete("/api/v1/namespaces/skyhook/pods")
}

#[test]
fn a_node_that_loses_its_label_finishes_its_packages_and_is_soaked() -> Result<()> {
    let (_operator, kubelet, lab, rollout) = with_a_reboot_ordered(json!({"gates": {"soak": "1h"}}))?;
    reboot_and_lose_the_label(&lab)?;
    until_held(&lab, &rollout, "Soak")?;
    assert_eq!(nodes_that_ran(&kubelet, "post-interrupt"), ["node-00"]);
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);
    Ok(())
}

#[test]
fn a_node_that_loses_its_label_and_fails_its_checks_stays_cordoned_and_holds_the_others() -> Result<()> {
    let (_operator, kubelet, lab, rollout) = with_a_reboot_ordered(json!({"gates": {"soak": "1h"}}))?;
    kubelet.set_fate(|work| if work.node == "node-00" { Fate::Fail } else { Fate::Succeed });
    reboot_and_lose_the_label(&lab)?;
    assert_eq!(until_waiting(&lab, &rollout, "StageFailed")?["nodes"], json!(["node-00"]));
    assert!(is_cordoned(&lab, 0));
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);
    Ok(())
}

#[test]
fn a_node_that_loses_its_label_is_still_judged_by_its_conditions() -> Result<()> {
    let gates = json!({"nodeConditions": [{"type": "Healthy", "status": "True"}]});
    let (_operator, kubelet, lab, rollout) = with_a_reboot_ordered(json!({"gates": gates}))?;
    reboot_and_lose_the_label(&lab)?;
    until_held(&lab, &rollout, "NodeConditionGate")?;
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);

    (0..3).try_for_each(|index| set_condition(&lab, index, "Healthy", "True"))?;
    lab.until_complete(&rollout).map(drop)
}

fn a_deleted_canary_holds_until_retry(gates: Value, reason: &str) -> Result<()> {
    let (_operator, kubelet, lab, rollout) = with_a_reboot_ordered(json!({"gates": gates}))?;
    boot(&lab)?;
    until_held(&lab, &rollout, reason)?;
    delete_node(&lab, 0)?;
    let status = status_once_seen(&lab, &rollout, &labelled_node(3, "pool", "gpu"))?;
    assert!(waits_for(&status, reason), "the gate has passed: {}", status["waits"]);
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);

    expect(&lab, "retry r", &[]);
    lab.until("the next node has its turn", || kubelet.journal().reboots.contains_key("node-01"))
}

#[test]
fn a_finished_node_that_is_deleted_holds_the_soak_until_retry() -> Result<()> {
    a_deleted_canary_holds_until_retry(json!({"soak": "1h"}), "Soak")
}

#[test]
fn a_finished_node_that_is_deleted_holds_the_condition_gate_until_retry() -> Result<()> {
    let gates = json!({"nodeConditions": [{"type": "Healthy", "status": "True"}]});
    a_deleted_canary_holds_until_retry(gates, "NodeConditionGate")
}

#[test]
fn a_deleted_rollout_keeps_its_cordon_until_the_ordered_reboot_is_proven() -> Result<()> {
    let (_operator, _kubelet, lab, rollout) = with_a_reboot_ordered(json!({}))?;
    let path = Client::path_of(&rollout);
    delete_the_rollout_and_its_pods(&lab, &rollout)?;
    // A rollout that is being deleted promises no status to wait for.
    std::thread::sleep(Duration::from_secs(2));
    assert!(is_cordoned(&lab, 0), "the node may still go down");
    assert!(lab.get(&path).is_object(), "the finalizer has gone");

    boot(&lab)?;
    lab.until("the rollout is gone", || lab.get(&path).is_null())?;
    assert!(!is_cordoned(&lab, 0));
    Ok(())
}

#[test]
fn a_deleted_rollout_waits_for_the_ordered_reboot_until_it_times_out() -> Result<()> {
    let (_operator, _kubelet, lab, rollout) = with_a_reboot_ordered(json!({"rebootTimeout": "8s"}))?;
    let ordered = Instant::now();
    delete_the_rollout_and_its_pods(&lab, &rollout)?;
    lab.until("the rollout is gone", || lab.get(&Client::path_of(&rollout)).is_null())?;
    // Half, as the order was given some time before this test saw it.
    assert!(ordered.elapsed() > Duration::from_secs(4), "it went after {:?}", ordered.elapsed());
    assert!(!is_cordoned(&lab, 0));
    Ok(())
}
