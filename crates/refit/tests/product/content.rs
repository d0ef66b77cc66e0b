//! `complete` is true of the host: it has this spec's content, whatever came before and whoever rebooted it.

use anyhow::Result;
use refit_lab::objects::{self, nodewright, package, rebooting, skyhook, with};
use refit_lab::{Fate, Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::support::*;

fn with_script(script: &str) -> Value {
    let packages = json!({"tuning": package(json!({"configMap": {"config.sh": script}}))});
    skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": packages}))
}

/// Three nodes that have had the script `first`.
fn configured() -> Result<(Process, Kubelet, Lab)> {
    let (lab, kubelet) = cluster_of((0..3).map(objects::node))?;
    let process = operator(&lab, &[])?;
    lab.create(&with_script("first"))?;
    lab.until_complete(&with_script("first"))?;
    Ok((process, kubelet, lab))
}

/// The nodes that have run the config stage, leaving out the journal's first `skipped` steps.
fn configured_after(kubelet: &Kubelet, skipped: usize) -> Vec<String> {
    let steps = kubelet.journal().done.into_iter().skip(skipped);
    steps.filter(|work| work.modes.contains(&"config".into())).map(|work| work.node).collect()
}

#[test]
fn a_rollout_that_is_replaced_in_mid_change_reaches_the_nodes_that_lack_the_change() -> Result<()> {
    let (_operator, kubelet, lab) = configured()?;
    let rollout = with_script("second");
    edit(&lab, &rollout, with(rollout["spec"].clone(), json!({"gates": {"approveAfterBatches": [1]}})))?;
    lab.until("the canary has the change", || configured_after(&kubelet, 3) == ["node-00"])?;
    until_held(&lab, &rollout, "ApprovalRequired")?;
    let (code, text) = run(lab.kubectl()?.args(["replace", "--force", "-f", "-"]), rollout.to_string().as_bytes());
    assert_eq!(code, 0, "{text}");
    let status = lab.until_complete(&rollout)?;
    assert_eq!(configured_after(&kubelet, 4), ["node-01", "node-02"]);
    assert_eq!(status["inheritedNodes"], 1);
    Ok(())
}

#[test]
fn a_rollout_that_is_created_again_with_another_script_runs_it_on_every_node() -> Result<()> {
    let (_operator, kubelet, lab) = configured()?;
    remove(&lab, &with_script("first"))?;
    let rollout = with_script("second");
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    assert_eq!(configured_after(&kubelet, 3), ["node-00", "node-01", "node-02"]);
    Ok(())
}

#[test]
fn a_rollout_that_is_created_again_unchanged_inherits_its_nodes() -> Result<()> {
    let (_operator, kubelet, lab) = configured()?;
    let rollout = with_script("first");
    remove(&lab, &rollout)?;
    lab.create(&rollout)?;
    let status = lab.until_complete(&rollout)?;
    assert_eq!(kubelet.journal().pods, 3, "nothing runs again");
    assert_eq!(status["inheritedNodes"], 3);
    Ok(())
}

/// One node on which `tune` is complete, under an operator with `REAPPLY_ON_REBOOT`.
fn tuned(tune: &Value) -> Result<(Process, Kubelet, Lab)> {
    let (lab, kubelet) = cluster_of([objects::node(0)])?;
    let process = operator(&lab, &[("REAPPLY_ON_REBOOT", "true")])?;
    lab.create(tune)?;
    lab.until_complete(tune)?;
    Ok((process, kubelet, lab))
}

fn rebooter(kind: fn(&str, Value) -> Value) -> Value {
    kind("patch", json!({"packages": {"firmware": package(json!({"interrupt": {"type": "reboot"}}))}}))
}

fn times_applied(kubelet: &Kubelet, package: &str) -> usize {
    kubelet.journal().done.iter().filter(|work| work.package == package && work.modes[0] == "apply").count()
}

fn has_runtime_taint(lab: &Lab) -> bool {
    let node = lab.get(&node_path(0));
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["value"] == "runtime-required")
}

#[test]
fn after_another_rollouts_reboot_only_the_packages_that_do_not_reboot_run_again() -> Result<()> {
    let tune = skyhook("tune", json!({"packages": with(rebooting(), json!({"tuning": package(json!({}))}))}));
    let (_operator, kubelet, lab) = tuned(&tune)?;
    let patch = rebooter(skyhook);
    lab.create(&patch)?;
    lab.until("the tuning is applied again", || times_applied(&kubelet, "tuning") == 2)?;
    lab.until_complete(&patch)?;
    lab.until_complete(&tune)?;
    assert_eq!(times_applied(&kubelet, "kernel"), 1);
    assert_eq!(kubelet.journal().reboots["node-00"], 2, "one for each rollout");
    Ok(())
}

fn packages_run_again_behind_the_taint(kind: fn(&str, Value) -> Value) -> Result<()> {
    let packages = json!({"tuning": package(json!({}))});
    let tune = kind("tune", json!({"runtimeRequired": true, "autoTaintNewNodes": true, "packages": packages}));
    let (_operator, kubelet, lab) = tuned(&tune)?;
    lab.until("the first taint is lifted", || !has_runtime_taint(&lab))?;
    let is_hung = hang_steps(&kubelet, |work| work.package == "tuning");
    let patch = rebooter(kind);
    lab.create(&patch)?;
    lab.until("the tuning is being applied again", is_hung)?;
    assert!(has_runtime_taint(&lab));

    kubelet.set_fate(|_| Fate::Succeed);
    lab.until("the taint is lifted", || !has_runtime_taint(&lab))?;
    lab.until_complete(&patch)?;
    lab.until_complete(&tune)?;
    assert_eq!(kubelet.journal().reboots["node-00"], 1);
    Ok(())
}

#[test]
fn a_skyhook_runs_again_behind_the_runtime_taint_after_another_rollouts_reboot() -> Result<()> {
    packages_run_again_behind_the_taint(skyhook)
}

#[test]
fn a_nodewright_runs_again_behind_the_runtime_taint_after_another_rollouts_reboot() -> Result<()> {
    packages_run_again_behind_the_taint(nodewright)
}
