//! `refit retry` clears what has failed, and repeats nothing that has finished.

use anyhow::Result;
use refit_lab::objects::{self, nodewright, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::support::*;

/// Three nodes, and an operator that does not try a NodeWright's failed stage again by itself.
fn without_second_attempts() -> Result<(Process, Kubelet, Lab)> {
    let (lab, kubelet) = cluster_of((0..3).map(objects::node))?;
    Ok((operator(&lab, &[("JOB_BACKOFF_LIMIT", "0")])?, kubelet, lab))
}

fn until_failed(lab: &Lab, rollout: &Value, nodes: usize) -> Result<()> {
    lab.until_status(rollout, |status| status["nodeCounts"]["erroring"] == nodes).map(drop)
}

#[test]
fn retry_runs_a_failed_step_again_and_no_finished_one() -> Result<()> {
    let (_operator, kubelet, lab) = without_second_attempts()?;
    kubelet.set_fate(|work| {
        if work.node == "node-01" && work.modes == ["post-interrupt"] { Fate::Fail } else { Fate::Succeed }
    });
    let rollout = nodewright("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    lab.create(&rollout)?;
    until_failed(&lab, &rollout, 1)?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "retry r", &[]);
    lab.until_complete(&rollout)?;
    for mode in ["apply", "interrupt", "post-interrupt"] {
        assert_eq!(nodes_that_ran(&kubelet, mode), ["node-00", "node-01", "node-02"], "{mode}");
    }
    Ok(())
}

#[test]
fn retry_of_one_node_leaves_the_others_failed() -> Result<()> {
    let (_operator, kubelet, lab) = without_second_attempts()?;
    kubelet.set_fate(|_| Fate::Fail);
    let rollout = nodewright("r", json!({"interruptionBudget": {"count": 3}, "packages": rebooting()}));
    lab.create(&rollout)?;
    until_failed(&lab, &rollout, 3)?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "retry r node-01", &[]);
    let status = lab.until_status(&rollout, |status| status["nodeStatus"]["node-01"] == "complete")?;
    assert_eq!(status["nodeCounts"], json!({"complete": 1, "erroring": 2}));
    Ok(())
}

#[test]
fn retry_lifts_a_stop() -> Result<()> {
    let (_operator, kubelet, lab) = without_second_attempts()?;
    kubelet.set_fate(|_| Fate::Fail);
    let policy = policy_of(3, json!({"fixed": {"failureThreshold": 1, "safetyLimit": 100}}));
    lab.create(&with(policy, json!({"apiVersion": "nodewright.nvidia.com/v1alpha1"})))?;
    let rollout = nodewright("r", json!({"deploymentPolicy": "p", "packages": rebooting()}));
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "RolloutStopped")?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "retry r", &[]);
    lab.until_complete(&rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "interrupt"), ["node-00", "node-01", "node-02"]);
    Ok(())
}

#[test]
fn retry_takes_up_a_drain_that_timed_out() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(objects::node))?;
    let (pod, budget) = (objects::pod("db", "node-00"), objects::disruption_budget("db", 1));
    lab.create_all([pod.clone(), budget.clone()])?;
    // A budget does not protect a pod that is pending.
    lab.until("the pod runs", || lab.get(&Client::path_of(&pod))["status"]["phase"] == "Running")?;
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1,
    });
    lab.merge(&(Client::path_of(&budget) + "/status"), &json!({"status": status}))?;
    let _operator = operator(&lab, &[])?;
    let spec = json!({"interruptionBudget": {"count": 1}, "drainConfig": {"timeout": "5s"}, "packages": rebooting()});
    let rollout = skyhook("r", spec);
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "DrainTimeout")?;
    lab.delete(&Client::path_of(&budget))?;
    expect(&lab, "retry r", &[]);
    lab.until_complete(&rollout)?;
    assert_eq!(nodes_that_ran(&kubelet, "interrupt"), ["node-00", "node-01"]);
    Ok(())
}

#[test]
fn retry_orders_a_reboot_that_timed_out_again() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(objects::node))?;
    let _operator = operator(&lab, &[])?;
    kubelet.set_fate(|_| Fate::NoReboot);
    let spec = json!({"interruptionBudget": {"count": 1}, "rebootTimeout": "5s", "packages": rebooting()});
    let rollout = skyhook("r", spec);
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "RebootTimeout")?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "retry r", &[]);
    lab.until_complete(&rollout)?;
    assert_eq!(json!(kubelet.journal().reboots), json!({"node-00": 1, "node-01": 1}));
    assert_eq!(nodes_that_ran(&kubelet, "apply"), ["node-00", "node-01"]);
    Ok(())
}
