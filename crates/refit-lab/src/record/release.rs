//! The states in which a release of Refit is recorded. In most, node-00 has finished, node-01 is in the state, and
//! node-02 has not started: so there is a number to keep, and a node that must go on waiting.

use anyhow::Result;
use refit_lab::objects::{self, node_name, nodewright, package, skyhook, with};
use refit_lab::{Client, Fate};
use serde_json::{Value, json};

use super::Scenario;
use crate::scene::Scene;

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "queued",
        description: "Batches of two. node-00 has finished; node-02 and node-03 wait for node-01 to end the batch.",
        nodes: 4,
        play: |scene| halt(scene, one_by_one(json!({"interruptionBudget": {"count": 2}})), "apply", Fate::Hang),
    },
    Scenario {
        name: "admitted",
        description: "node-01 has its place and its number, but nothing has been written to the Node.",
        nodes: 3,
        play: admitted,
    },
    Scenario {
        name: "draining",
        description: "node-01 is cordoned, and a PodDisruptionBudget keeps its pod from being evicted.",
        nodes: 3,
        play: draining,
    },
    Scenario {
        name: "applying",
        description: "node-01 runs apply.",
        nodes: 3,
        play: |scene| halt(scene, one_by_one(json!({})), "apply", Fate::Hang),
    },
    Scenario {
        name: "applying-nodewright",
        description: "A NodeWright under a policy with batches of 1, 2 and 4. node-01 runs apply, in the second batch.",
        nodes: 6,
        play: applying_under_a_policy,
    },
    Scenario {
        name: "interrupt-ordered",
        description: "The pod that reboots node-01 has started, but has not yet asked for the reboot.",
        nodes: 3,
        play: |scene| halt(scene, one_by_one(json!({})), "interrupt", Fate::Hang),
    },
    Scenario {
        name: "rebooting",
        description: "node-01 is down for its reboot.",
        nodes: 3,
        play: |scene| halt(scene, one_by_one(json!({})), "interrupt", Fate::NeverReturn),
    },
    Scenario {
        name: "rebooting-nodewright",
        description: "node-01 is down for the reboot of a NodeWright.",
        nodes: 3,
        play: |scene| halt(scene, as_nodewright(one_by_one(json!({}))), "interrupt", Fate::NeverReturn),
    },
    Scenario {
        name: "post-interrupt",
        description: "node-01 is back from its reboot, and runs post-interrupt.",
        nodes: 3,
        play: |scene| halt(scene, one_by_one(json!({})), "post-interrupt", Fate::Hang),
    },
    Scenario {
        name: "failed",
        description: "post-interrupt fails on node-01, and the kubelet goes on trying.",
        nodes: 3,
        play: |scene| failed(scene, one_by_one(json!({}))),
    },
    Scenario {
        name: "failed-nodewright",
        description: "post-interrupt of a NodeWright has used up its attempts on node-01, and rests for a day.",
        nodes: 3,
        play: |scene| failed(scene, as_nodewright(one_by_one(json!({})))),
    },
    Scenario {
        name: "soaking",
        description: "node-00 has just finished. node-01 waits for a soak of one hour.",
        nodes: 2,
        play: |scene| {
            scene.create(one_by_one(json!({"gates": {"soak": "1h"}})))?;
            scene.until_waiting("Soak")
        },
    },
    Scenario {
        name: "awaiting-approval",
        description: "node-00 has finished, and batch 1 waits for approval.",
        nodes: 3,
        play: |scene| {
            scene.create(one_by_one(json!({"gates": {"approveAfterBatches": [1]}})))?;
            scene.until_waiting("ApprovalRequired")
        },
    },
    Scenario {
        name: "approved",
        description: "Batch 1 was approved after the operator had stopped. Batch 2 will need an approval of its own.",
        nodes: 3,
        play: approved,
    },
    Scenario {
        name: "approval-used",
        description: "Batch 1 of a NodeWright was approved, and node-01 runs apply in batch 2.",
        nodes: 3,
        play: approval_used,
    },
    Scenario {
        name: "complete",
        description: "Version 1.0.0 completed, and then 2.0.0.",
        nodes: 2,
        play: |scene| upgraded(scene, one_by_one(json!({}))),
    },
    Scenario {
        name: "complete-nodewright",
        description: "Version 1.0.0 of a NodeWright completed, and then 2.0.0.",
        nodes: 2,
        play: |scene| upgraded(scene, as_nodewright(one_by_one(json!({})))),
    },
    Scenario {
        name: "rolling-back",
        description: "2.0.0 reached two nodes and was rolled back, past a gate. node-00 runs apply of 1.0.0.",
        nodes: 3,
        play: rolling_back,
    },
    Scenario {
        name: "config-change",
        description: "A file whose change needs a reboot was edited. node-00 has it, and node-01 runs config.",
        nodes: 3,
        play: config_change,
    },
];

/// A Skyhook that reboots one node at a time, with `more` laid over its spec.
fn one_by_one(more: Value) -> Value {
    let kernel = package(json!({
        "interrupt": {"type": "reboot"},
        "configMap": {"cmdline": "quiet"},
        "configInterrupts": {"cmdline": {"type": "reboot"}},
    }));
    skyhook("tune", with(json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel}}), more))
}

fn as_nodewright(mut skyhook: Value) -> Value {
    nodewright("tune", skyhook["spec"].take())
}

fn halt(scene: &mut Scene, rollout: Value, mode: &'static str, fate: Fate) -> Result<()> {
    scene.halt_at(&[(1, mode, fate)]);
    scene.create(rollout)?;
    scene.until_pod(1, mode)
}

/// The API server refuses writes to node-01, which leaves the cluster as a crash just after the admission would.
fn admitted(scene: &mut Scene) -> Result<()> {
    scene.halt_at(&[(0, "post-interrupt", Fate::Hang)]);
    scene.create(one_by_one(json!({})))?;
    scene.until_pod(0, "post-interrupt")?;
    scene.refuse(json!({
        "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"], "resourceNames": [node_name(1)],
    }))?;
    scene.halt_at(&[]);
    scene.until_status(|status| status["nodePriority"][node_name(1)].is_string())
}

fn draining(scene: &mut Scene) -> Result<()> {
    let (pod, budget) = (objects::pod("database", &node_name(1)), objects::disruption_budget("database", 1));
    scene.lab.create_all([pod.clone(), budget.clone()])?;
    scene.lab.until("the pod runs", || scene.lab.get(&Client::path_of(&pod))["status"]["phase"] == "Running")?;
    // No controller runs here, so this is what it would write.
    let status = json!({"status": {
        "observedGeneration": 1, "expectedPods": 1, "currentHealthy": 1, "desiredHealthy": 1, "disruptionsAllowed": 0,
    }});
    scene.lab.merge(&format!("{}/status", Client::path_of(&budget)), &status)?;
    scene.create(one_by_one(json!({"drainConfig": {"placement": "Ignore", "timeout": "1h"}})))?;
    scene.until_waiting("DisruptionBudget")
}

fn applying_under_a_policy(scene: &mut Scene) -> Result<()> {
    let spec = json!({"default": {"budget": {"count": 4}, "strategy": {"exponential": {}}}});
    scene.lab.create(&with(nodewright("doubling", spec), json!({"kind": "DeploymentPolicy"})))?;
    let rollout = one_by_one(json!({"interruptionBudget": null, "deploymentPolicy": "doubling"}));
    halt(scene, as_nodewright(rollout), "apply", Fate::Hang)
}

fn failed(scene: &mut Scene, rollout: Value) -> Result<()> {
    let attempts = if rollout["kind"] == "NodeWright" { 4 } else { 0 };
    halt(scene, rollout, "post-interrupt", Fate::Fail)?;
    scene.until_status(|status| {
        let restarts = status["nodeState"][node_name(1)]["kernel|1.0.0"]["restarts"].as_u64().unwrap_or(0);
        status["status"] == "erroring" && restarts >= attempts
    })
}

fn approved(scene: &mut Scene) -> Result<()> {
    scene.create(one_by_one(json!({"gates": {"approveAfterBatches": [1, 2]}})))?;
    scene.until_waiting("ApprovalRequired")?;
    scene.stop_operator()?;
    scene.refit(&["approve", "tune"])
}

fn approval_used(scene: &mut Scene) -> Result<()> {
    scene.halt_at(&[(1, "apply", Fate::Hang)]);
    scene.create(as_nodewright(one_by_one(json!({"gates": {"approveAfterBatches": [1]}}))))?;
    scene.until_waiting("ApprovalRequired")?;
    scene.refit(&["approve", "tune"])?;
    scene.until_pod(1, "apply")
}

fn upgraded(scene: &mut Scene, rollout: Value) -> Result<()> {
    scene.create(rollout)?;
    scene.until_complete()?;
    scene.edit(json!({"packages": {"kernel": {"version": "2.0.0"}}}))?;
    scene.until_complete()
}

fn rolling_back(scene: &mut Scene) -> Result<()> {
    scene.create(one_by_one(json!({})))?;
    scene.until_complete()?;
    scene.edit(json!({"gates": {"approveAfterBatches": [2]}, "packages": {"kernel": {"version": "2.0.0"}}}))?;
    scene.until_waiting("ApprovalRequired")?;
    // Only the rollback's waiver lets its second node past this soak.
    scene.edit(json!({"gates": {"soak": "1h"}}))?;
    scene.halt_at(&[(0, "apply", Fate::Hang)]);
    scene.refit(&["rollback", "tune", "-y"])?;
    scene.until_pod(0, "apply")
}

fn config_change(scene: &mut Scene) -> Result<()> {
    scene.create(one_by_one(json!({})))?;
    scene.until_complete()?;
    scene.halt_at(&[(1, "config", Fate::Hang)]);
    scene.edit(json!({"packages": {"kernel": {"configMap": {"cmdline": "quiet iommu=pt"}}}}))?;
    scene.until_pod(1, "config")
}
