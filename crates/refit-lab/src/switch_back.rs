//! From upstream's operator to Refit and back, by the steps of docs/switching.md, over simulated nodes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use refit_api::keys;
use refit_lab::objects::{package, skyhook, with};
use refit_lab::{Client, Fate, NAMESPACE, fixture, output};
use serde_json::{Value, json};

use crate::operator::{Operator, Upstream};
use crate::scene::Scene;

const NODES: usize = 4;
const PAUSE: &str = "skyhook.nvidia.com/pause";

/// A trial starts under upstream, with no rollout. It returns the steps that the last change needs on each node.
type Trial = fn(&mut Scene, &Operators) -> Result<Vec<String>>;

const TRIALS: [(&str, Trial); 9] = [
    ("finished, with no change under Refit", finished),
    ("finished, with an upgrade under Refit", upgraded_by_refit),
    ("finished, with an upgrade after the way back", upgraded_after_the_way_back),
    ("paused after config", |scene, operators| paused_after(scene, operators, "config", false)),
    ("paused after the reboot", |scene, operators| paused_after(scene, operators, "interrupt", false)),
    ("paused between two nodes", |scene, operators| paused_after(scene, operators, "post-interrupt", false)),
    ("paused after the reboot, under a policy", |scene, operators| paused_after(scene, operators, "interrupt", true)),
    ("paused in an upgrade", paused_in_an_upgrade),
    ("paused in a config change", paused_in_a_config_change),
];

struct Operators {
    upstream: Operator,
    refit: Operator,
}

pub fn run(upstream: Upstream, refit: PathBuf, only: &str) -> Result<()> {
    let operators = Operators { upstream: Operator::Upstream(upstream), refit: Operator::Refit(refit) };
    let trials: Vec<_> = TRIALS.iter().filter(|(name, _)| name.contains(only)).collect();
    ensure!(!trials.is_empty(), "no trial has {only:?} in its name");
    let mut failures = 0;
    for (name, trial) in trials {
        println!("{name}");
        let mut scene = Scene::new(&operators.upstream, NODES)?;
        match trial(&mut scene, &operators).and_then(|steps| check(&scene, &steps)) {
            Ok(()) => println!("  ok"),
            Err(error) => {
                println!("  FAILED: {error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the trials failed");
    Ok(())
}

fn check(scene: &Scene, steps: &[String]) -> Result<()> {
    let (hosts, journal) = (scene.hosts(), scene.kubelet.journal());
    hosts.check_steps(&Vec::from_iter(steps.iter().map(String::as_str)))?;
    fixture::check_safety(&journal, NODES)?;
    let nodes = scene.lab.list("/api/v1/nodes");
    ensure!(nodes.iter().all(|node| node["spec"]["unschedulable"] != true), "a node is still cordoned");
    // Upstream keeps neither of these promises by itself: it batches only first installs, and renumbers a batch.
    if journal.most_cordoned() > 1 {
        println!("  note: {} nodes were cordoned at once, with a budget of 1", journal.most_cordoned());
    }
    if let Err(difference) = hosts.check_numbers() {
        println!("  note: {difference}");
    }
    Ok(())
}

fn rollout() -> Value {
    let kernel = package(json!({
        "interrupt": {"type": "reboot"},
        "configMap": {"cmdline": "quiet"},
        "configInterrupts": {"cmdline": {"type": "reboot"}},
    }));
    skyhook("tune", json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel}}))
}

fn steps(version: &str, first: &str) -> Vec<String> {
    [first, "config", "reboot", "post-interrupt"].map(|mode| format!("kernel {version} {mode}")).into()
}

fn switch_to_refit(scene: &mut Scene, operators: &Operators) -> Result<()> {
    scene.stop_operator()?;
    scene.start_operator(&operators.refit)?;
    // Upstream writes no such field.
    scene.until_status(|status| status["revision"].is_string())
}

fn switch_to_upstream(scene: &mut Scene, operators: &Operators) -> Result<()> {
    scene.stop_operator()?;
    output(scene.lab.kubectl()?.args(["delete", "pods", "--namespace", NAMESPACE, "--selector", keys::RUN]))?;
    for policy in scene.lab.list("/apis/skyhook.nvidia.com/v1alpha1/deploymentpolicies") {
        let mut finalizers = policy["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.retain(|finalizer| finalizer != keys::POLICY_IN_USE);
        scene.lab.merge(&Client::path_of(&policy), &json!({"metadata": {"finalizers": finalizers}}))?;
    }
    scene.start_operator(&operators.upstream)?;
    scene.until_quiet()
}

fn upgrade(scene: &mut Scene) -> Result<()> {
    scene.edit(json!({"packages": {"kernel": {"version": "2.0.0"}}}))?;
    // Upstream can take in the new generation before its status stops saying `complete`.
    scene.lab.until("the upgrade begins", || scene.hosts().0.values().any(|host| !host.steps.is_empty()))?;
    scene.until_complete()
}

fn finished(scene: &mut Scene, operators: &Operators) -> Result<Vec<String>> {
    scene.create(rollout())?;
    scene.until_complete()?;
    switch_to_refit(scene, operators)?;
    switch_to_upstream(scene, operators)?;
    scene.until_complete()?;
    Ok(steps("1.0.0", "apply"))
}

fn upgraded_by_refit(scene: &mut Scene, operators: &Operators) -> Result<Vec<String>> {
    scene.create(rollout())?;
    scene.until_complete()?;
    switch_to_refit(scene, operators)?;
    upgrade(scene)?;
    switch_to_upstream(scene, operators)?;
    scene.until_complete()?;
    Ok(steps("2.0.0", "upgrade"))
}

fn upgraded_after_the_way_back(scene: &mut Scene, operators: &Operators) -> Result<Vec<String>> {
    finished(scene, operators)?;
    upgrade(scene)?;
    Ok(steps("2.0.0", "upgrade"))
}

/// Refit takes over in the first node's reboot, and is paused while the third runs `mode`. Upstream does the rest.
fn paused_after(scene: &mut Scene, operators: &Operators, mode: &'static str, policy: bool) -> Result<Vec<String>> {
    let mut rollout = rollout();
    if policy {
        let spec = json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {"initialBatch": 1}}}});
        scene.lab.create(&with(skyhook("slowly", spec), json!({"kind": "DeploymentPolicy"})))?;
        rollout = with(rollout, json!({"spec": {"interruptionBudget": null, "deploymentPolicy": "slowly"}}));
    }
    scene.halt_at(&[(0, "interrupt", Fate::Hang)]);
    scene.create(rollout)?;
    scene.until_pod(0, "interrupt")?;
    switch_to_refit(scene, operators)?;

    scene.halt_at(&[(2, mode, Fate::Hang)]);
    scene.until_pod(2, mode)?;
    pause_and_hand_back(scene, operators)?;
    Ok(steps("1.0.0", "apply"))
}

fn paused_in_an_upgrade(scene: &mut Scene, operators: &Operators) -> Result<Vec<String>> {
    paused_in_a_change(scene, operators, json!({"version": "2.0.0"}))?;
    Ok(steps("2.0.0", "upgrade"))
}

fn paused_in_a_config_change(scene: &mut Scene, operators: &Operators) -> Result<Vec<String>> {
    paused_in_a_change(scene, operators, json!({"configMap": {"cmdline": "quiet iommu=pt"}}))?;
    Ok(steps("1.0.0", "apply").split_off(1))
}

/// The package is edited under Refit, which is paused while the second node runs its last step.
fn paused_in_a_change(scene: &mut Scene, operators: &Operators, edit: Value) -> Result<()> {
    scene.create(rollout())?;
    scene.until_complete()?;
    switch_to_refit(scene, operators)?;
    scene.forget_order();
    scene.halt_at(&[(1, "post-interrupt", Fate::Hang)]);
    scene.edit(json!({"packages": {"kernel": edit}}))?;
    scene.until_pod(1, "post-interrupt")?;
    pause_and_hand_back(scene, operators)
}

/// Pauses the rollout, lets its pod finish, and resumes it under upstream.
fn pause_and_hand_back(scene: &mut Scene, operators: &Operators) -> Result<()> {
    scene.refit(&["pause", "tune", "-y"])?;
    scene.until_status(|status| status["status"] == "paused")?;
    scene.halt_at(&[]);
    switch_to_upstream(scene, operators)?;
    scene.lab.merge(&Client::path_of(&rollout()), &json!({"metadata": {"annotations": {PAUSE: null}}}))?;
    scene.until_quiet()?;
    scene.until_complete()
}
