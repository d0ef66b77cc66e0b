//! Limits count every node that Refit acts on, and the control plane keeps its quorum.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, ZONE, node_name, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Lab, repository};
use serde_json::{Value, json};

use crate::support::*;

fn node_with_role(index: usize, role: &str) -> Value {
    labelled_node(index, &format!("node-role.kubernetes.io/{role}"), "")
}

fn control_plane_node(index: usize) -> Value {
    node_with_role(index, "control-plane")
}

fn cordoned(node: Value) -> Value {
    with(node, json!({"spec": {"unschedulable": true}}))
}

fn three_at_a_time() -> Value {
    skyhook("r", json!({"updateConfig": {"maxUnavailable": 3}, "packages": rebooting()}))
}

/// Waits until one of three nodes is finished and the quorum holds the others.
fn until_the_quorum_holds(lab: &Lab, rollout: &Value) -> Result<()> {
    let status = lab.until_status(rollout, |status| {
        let is_held = waits_for(status, "ControlPlane") && status["nodesInProgress"] == 0;
        (is_held && status["completeNodes"] == "1/3") || status["status"] == "complete"
    })?;
    assert_eq!(status["completeNodes"], "1/3");
    Ok(())
}

#[test]
fn nodes_that_are_already_cordoned_go_one_failure_domain_at_a_time() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..3).map(objects::node).map(cordoned))?;
    let _operator = operator(&lab, &[])?;
    let is_hung = hang_steps(&kubelet, |_| true);
    let rollout = with(three_at_a_time(), json!({"spec": {"updateConfig": {"failureDomain": ZONE}}}));
    lab.create(&rollout)?;
    lab.until("a step has begun", is_hung)?;
    let is_held = |wait: &Value| wait["reason"] == "FailureDomain" && wait["count"] == 2;
    lab.until_status(&rollout, |status| {
        status["waits"].as_array().into_iter().flatten().any(is_held) || kubelet.journal().pods > 1
    })?;
    assert_eq!(kubelet.journal().pods, 1, "zones at work");
    Ok(())
}

fn nodes_of_a_role_go_one_at_a_time(role: &str) -> Result<()> {
    let members = (0..3).map(|index| node_with_role(index, role));
    let (lab, kubelet) = cluster_of(members.chain((3..12).map(objects::node)))?;
    let _operator = operator(&lab, &[])?;
    kubelet.set_pace(Duration::from_millis(50));
    let rollout = skyhook("r", json!({"interruptionBudget": {"percent": 25}, "packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    for out in kubelet.journal().cordoned {
        let members_out = (0..3).filter(|index| out.contains(&node_name(*index))).count();
        assert!(members_out <= 1, "out together: {out:?}");
    }
    Ok(())
}

#[test]
fn etcd_nodes_go_one_at_a_time() -> Result<()> {
    nodes_of_a_role_go_one_at_a_time("etcd")
}

#[test]
fn master_nodes_go_one_at_a_time() -> Result<()> {
    nodes_of_a_role_go_one_at_a_time("master")
}

fn set_pod_ready(lab: &Lab, pod: &Value, ready: &str) -> Result<()> {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    lab.merge(&(Client::path_of(pod) + "/status"), &json!({"status": status})).map(drop)
}

/// `metadata` is what marks the first node's mirror pod as part of the control plane.
fn an_unready_static_pod_holds_the_others(metadata: Value) -> Result<()> {
    let (lab, kubelet) = cluster_of((0..3).map(control_plane_node))?;
    // The label keeps the simulated kubelet from reporting on it.
    let mirror = json!({
        "namespace": "kube-system", "annotations": {"kubernetes.io/config.mirror": "0"}, "labels": {"lab/idle": ""},
    });
    let pod = with(objects::pod("static", "node-00"), json!({"metadata": with(mirror, metadata)}));
    lab.create(&pod)?;
    set_pod_ready(&lab, &pod, "True")?;
    let _operator = operator(&lab, &[])?;
    let is_hung = hang_steps(&kubelet, |work| work.modes == ["post-interrupt"]);
    let rollout = three_at_a_time();
    lab.create(&rollout)?;
    lab.until("the first node has rebooted", is_hung)?;
    set_pod_ready(&lab, &pod, "False")?;
    kubelet.set_fate(|_| Fate::Succeed);
    until_the_quorum_holds(&lab, &rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "interrupt"), ["node-00"]);

    set_pod_ready(&lab, &pod, "True")?;
    lab.until_complete(&rollout).map(drop)
}

#[test]
fn an_unready_static_pod_named_as_etcd_holds_the_other_control_plane_nodes() -> Result<()> {
    an_unready_static_pod_holds_the_others(json!({"name": "etcd-node-00"}))
}

#[test]
fn an_unready_static_pod_labelled_as_the_api_server_holds_the_other_control_plane_nodes() -> Result<()> {
    an_unready_static_pod_holds_the_others(json!({"labels": {"component": "kube-apiserver"}}))
}

#[test]
fn a_control_plane_node_that_someone_else_cordoned_goes_first_and_holds_the_others() -> Result<()> {
    let (lab, kubelet) = cluster_of([control_plane_node(0), control_plane_node(1), cordoned(control_plane_node(2))])?;
    let _operator = operator(&lab, &[])?;
    let rollout = three_at_a_time();
    lab.create(&rollout)?;
    until_the_quorum_holds(&lab, &rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "interrupt"), ["node-02"]);

    lab.merge(&node_path(2), &json!({"spec": {"unschedulable": false}}))?;
    lab.until_complete(&rollout).map(drop)
}

#[test]
fn with_control_plane_first_no_worker_starts_until_the_control_plane_is_finished() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(objects::node).chain((2..4).map(control_plane_node)))?;
    let _operator = operator(&lab, &[])?;
    let rollout = with(three_at_a_time(), json!({"spec": {"updateConfig": {"controlPlaneFirst": true}}}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    let steps: Vec<_> = kubelet.journal().done.into_iter().map(|work| work.node).collect();
    let is_worker = |node: &String| ["node-00", "node-01"].contains(&node.as_str());
    assert!(steps.is_sorted_by_key(is_worker), "{steps:?}");
    Ok(())
}

#[test]
fn the_kubeadm_example_starts_no_worker_while_the_control_plane_is_not_ready() -> Result<()> {
    let (lab, kubelet) = cluster_of([objects::node(0), objects::node(1), control_plane_node(2)])?;
    set_condition(&lab, 2, "Ready", "False")?;
    let _operator = operator(&lab, &[])?;
    let example = std::fs::read_to_string(repository().join("examples/kubeadm-upgrade.yaml"))?;
    let rollout: Value = serde_saphyr::from_str(&example)?;
    lab.create(&rollout)?;
    lab.until_status(&rollout, |status| waits_for(status, "ControlPlane") || kubelet.journal().pods > 0)?;
    assert_eq!(kubelet.journal().pods, 0, "a worker has started");

    set_condition(&lab, 2, "Ready", "True")?;
    lab.until_complete(&rollout)?;
    let number_zero = kubelet.journal().done.into_iter().find(|work| work.order == 0).unwrap();
    assert_eq!(number_zero.node, "node-02");
    Ok(())
}
