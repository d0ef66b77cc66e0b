//! Only success is success: a Node that is deleted in its turn is lost, unless its machine registers again.

use anyhow::Result;
use refit_lab::objects::{self, node_name, rebooting, skyhook, with};
use refit_lab::{Fate, Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::support::*;

/// A selected node, whose machine is known by its provider ID.
fn machine(index: usize) -> Value {
    with(labelled_node(index, "pool", "gpu"), json!({"spec": {"providerID": format!("lab://machine-{index}")}}))
}

/// The same, with only a machine ID.
fn bare_metal(index: usize) -> Value {
    let identity = json!({"spec": {"providerID": null}, "status": {"nodeInfo": {"machineID": format!("id-{index}")}}});
    with(machine(index), identity)
}

fn after_reboot(node: Value) -> Value {
    with(node, json!({"status": {"nodeInfo": {"bootID": "boot-1"}}}))
}

fn rolling(more: Value) -> Value {
    skyhook("r", with(json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "packages": rebooting()}), more))
}

fn one_at_a_time() -> Value {
    rolling(json!({"updateConfig": {"maxUnavailable": 1}}))
}

fn until_down(lab: &Lab, kubelet: &Kubelet, index: usize) -> Result<()> {
    lab.until("the node is down for its reboot", || kubelet.journal().reboots.contains_key(&node_name(index)))
}

/// Starts the rollout on three nodes that do not return from a reboot by themselves. The first is down.
fn with_the_first_down(node: fn(usize) -> Value, rollout: &Value) -> Result<(Process, Kubelet, Lab)> {
    let (lab, kubelet) = cluster_of((0..3).map(node))?;
    let process = operator(&lab, &[])?;
    kubelet.set_fate(|_| Fate::NeverReturn);
    if rollout["spec"]["deploymentPolicy"] == "p" {
        lab.create(&policy_of(3, json!({"fixed": {"failureThreshold": 1, "safetyLimit": 100}})))?;
    }
    lab.create(rollout)?;
    until_down(&lab, &kubelet, 0)?;
    Ok((process, kubelet, lab))
}

fn stopped_by_a_lost_node() -> Result<(Process, Kubelet, Lab, Value)> {
    let rollout = rolling(json!({"deploymentPolicy": "p", "rebootTimeout": "5s"}));
    let (process, kubelet, lab) = with_the_first_down(machine, &rollout)?;
    delete_node(&lab, 0)?;
    lab.until_status(&rollout, |status| waits_for(status, "NodeLost") && waits_for(status, "RolloutStopped"))?;
    Ok((process, kubelet, lab, rollout))
}

/// The first machine has finished its turn as the Node `name`, the others theirs, and none has rebooted twice.
fn assert_its_turn_goes_on(lab: &Lab, kubelet: &Kubelet, rollout: &Value, name: &str) -> Result<()> {
    lab.until_complete(rollout)?;
    let reboots = json!(kubelet.journal().reboots);
    assert_eq!(reboots, json!({"node-00": 1, "node-01": 1, "node-02": 1}));
    let mut finished = [name, "node-01", "node-02"];
    finished.sort();
    assert_eq!(nodes_that_ran(kubelet, "post-interrupt"), finished);
    Ok(())
}

#[test]
fn a_node_that_is_deleted_in_its_reboot_keeps_its_place() -> Result<()> {
    let rollout = one_at_a_time();
    let (_operator, kubelet, lab) = with_the_first_down(machine, &rollout)?;
    delete_node(&lab, 0)?;
    let status = status_once_seen(&lab, &rollout, &machine(3))?;
    assert!(waits_for(&status, "NodeDeleted"), "{}", status["waits"]);
    assert_ne!(status["nodeStatus"]["node-01"], "in_progress");
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);
    Ok(())
}

#[test]
fn a_node_that_is_deleted_while_not_ready_after_a_step_began_is_waited_for() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(machine))?;
    let _operator = operator(&lab, &[])?;
    let rollout = one_at_a_time();
    let is_hung = hang_steps(&kubelet, |work| work.node == "node-00");
    lab.create(&rollout)?;
    lab.until("the first step has begun", is_hung)?;
    set_condition(&lab, 0, "Ready", "Unknown")?;
    status_once_seen(&lab, &rollout, &machine(2))?;
    delete_node(&lab, 0)?;
    until_waiting(&lab, &rollout, "NodeDeleted")?;
    assert_eq!(kubelet.journal().done.len(), 0);
    Ok(())
}

#[test]
fn a_lost_node_counts_as_failed_and_stops_the_rollout() -> Result<()> {
    let (_operator, kubelet, _lab, _rollout) = stopped_by_a_lost_node()?;
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00"]);
    Ok(())
}

#[test]
fn retry_gives_up_a_lost_node_and_goes_on() -> Result<()> {
    let (_operator, kubelet, lab, rollout) = stopped_by_a_lost_node()?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "retry r", &[]);
    lab.until_complete(&rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "post-interrupt"), ["node-01", "node-02"]);
    Ok(())
}

#[test]
fn a_rollout_whose_last_node_is_lost_is_not_complete() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(machine))?;
    let _operator = operator(&lab, &[])?;
    kubelet.set_fate(|work| if work.node == "node-01" { Fate::NeverReturn } else { Fate::Succeed });
    let rollout = rolling(json!({"interruptionBudget": {"count": 1}, "rebootTimeout": "5s"}));
    lab.create(&rollout)?;
    until_down(&lab, &kubelet, 1)?;
    delete_node(&lab, 1)?;
    let status =
        lab.until_status(&rollout, |status| waits_for(status, "NodeLost") || status["status"] == "complete")?;
    assert_ne!(status["status"], "complete");
    Ok(())
}

#[test]
fn machines_that_register_again_reboot_once_each_and_one_at_a_time() -> Result<()> {
    let rollout = one_at_a_time();
    let (_operator, kubelet, lab) = with_the_first_down(machine, &rollout)?;
    for index in 0..3 {
        until_down(&lab, &kubelet, index)?;
        delete_node(&lab, index)?;
        until_waiting(&lab, &rollout, "NodeDeleted")?;
        assert_eq!(kubelet.journal().reboots.len(), index + 1, "another node is down too");
        lab.create(&after_reboot(machine(index)))?;
    }
    assert_its_turn_goes_on(&lab, &kubelet, &rollout, "node-00")
}

fn it_returns_as_a_stranger(node: fn(usize) -> Value) -> Result<()> {
    let rollout = one_at_a_time();
    let (_operator, kubelet, lab) = with_the_first_down(node, &rollout)?;
    kubelet.set_fate(|_| Fate::Succeed);
    delete_node(&lab, 0)?;
    let mut returned = after_reboot(node(0));
    returned["metadata"] = objects::node(9)["metadata"].take();
    lab.create(&returned)?;
    assert_its_turn_goes_on(&lab, &kubelet, &rollout, "node-09")
}

#[test]
fn a_machine_is_known_by_its_provider_id_under_a_new_name_and_without_its_label() -> Result<()> {
    it_returns_as_a_stranger(machine)
}

#[test]
fn a_machine_without_a_provider_id_is_known_by_its_machine_id() -> Result<()> {
    it_returns_as_a_stranger(bare_metal)
}

#[test]
fn a_machine_that_went_and_returned_while_the_operator_was_down_does_not_reboot_again() -> Result<()> {
    let rollout = one_at_a_time();
    let (process, kubelet, lab) = with_the_first_down(machine, &rollout)?;
    drop(process);
    kubelet.set_fate(|_| Fate::Succeed);
    delete_node(&lab, 0)?;
    lab.create(&after_reboot(machine(0)))?;
    let _operator = operator(&lab, &[])?;
    assert_its_turn_goes_on(&lab, &kubelet, &rollout, "node-00")
}

#[test]
fn another_machine_under_the_old_name_does_not_stand_in_for_the_lost_one() -> Result<()> {
    let rollout = one_at_a_time();
    let (_operator, _kubelet, lab) = with_the_first_down(machine, &rollout)?;
    delete_node(&lab, 0)?;
    lab.create(&with(after_reboot(machine(0)), json!({"spec": {"providerID": "lab://another"}})))?;
    let status = status_once_seen(&lab, &rollout, &machine(3))?;
    assert!(waits_for(&status, "NodeDeleted"), "{}", status["waits"]);
    Ok(())
}

#[test]
fn deleted_nodes_that_were_only_queued_or_draining_hold_nothing_up() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..3).map(machine))?;
    for index in 0..3 {
        let pod = objects::pod(&format!("job-{index}"), &node_name(index));
        lab.create(&with(pod, json!({"metadata": {"labels": {"app": "job"}}})))?;
    }
    let _operator = operator(&lab, &[])?;
    let protected = json!({"matchLabels": {"app": "job"}});
    let rollout = rolling(json!({"interruptionBudget": {"count": 1}, "podNonInterruptLabels": protected}));
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "NonInterruptPod")?;
    lab.until("the first node is draining", || is_cordoned(&lab, 0))?;
    // Their pods stay, so that neither drain can end in between.
    lab.delete(&node_path(1))?;
    lab.delete(&node_path(0))?;
    lab.delete("/api/v1/namespaces/default/pods/job-2")?;
    lab.until_complete(&rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "interrupt"), ["node-02"]);
    Ok(())
}
