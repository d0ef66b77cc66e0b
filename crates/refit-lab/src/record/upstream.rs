//! The states in which upstream's operator is recorded. In most, the first node has finished, the second is in the
//! state, and the third has not started. Which node is first is upstream's choice.

use anyhow::Result;
use refit_lab::objects::{node, package, skyhook, with};
use refit_lab::{Client, Fate};
use serde_json::{Value, json};

use super::Scenario;
use crate::scene::{Halt, Scene};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "finished", description: "Every node has finished.", nodes: 2, play: finish },
    Scenario {
        name: "apply",
        description: "The second node runs apply.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "apply", Fate::Hang)]),
    },
    Scenario {
        name: "config",
        description: "The second node runs config.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "config", Fate::Hang)]),
    },
    Scenario {
        name: "interrupt",
        description: "The pod that reboots the second node has started, but has not yet asked for the reboot.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "interrupt", Fate::Hang)]),
    },
    Scenario {
        name: "rebooting",
        description: "The second node is down for its reboot.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "interrupt", Fate::NeverReturn)]),
    },
    Scenario {
        name: "post-interrupt",
        description: "The second node is back from its reboot, and runs post-interrupt.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "post-interrupt", Fate::Hang)]),
    },
    Scenario {
        name: "erroring",
        description: "apply fails on the second node, and the kubelet goes on trying.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(1), &[(1, "apply", Fate::Fail)]),
    },
    Scenario {
        name: "upgrade",
        description: "Version 1.0.0 completed. Two nodes have 2.0.0, and one runs upgrade.",
        nodes: 3,
        play: |scene| change(scene, json!({"version": "2.0.0"}), "upgrade"),
    },
    Scenario {
        name: "upgrade-over-budget",
        description: "All three nodes run upgrade at once, though the budget is one.",
        nodes: 3,
        play: upgrade_over_budget,
    },
    Scenario {
        name: "config-change",
        description: "A file whose change needs a reboot was edited. Two nodes have it, and one runs config.",
        nodes: 3,
        play: |scene| change(scene, json!({"configMap": {"cmdline": "quiet iommu=pt"}}), "config"),
    },
    Scenario {
        name: "uninstall",
        description: "The package was marked for uninstall. Two nodes are rid of it, and one runs uninstall.",
        nodes: 3,
        play: |scene| change(scene, json!({"uninstall": {"apply": true}}), "uninstall"),
    },
    Scenario {
        name: "mid-batch",
        description: "In a batch of three, one node has finished, one runs post-interrupt and one runs apply.",
        nodes: 5,
        play: |scene| halt(scene, rebooting(3), &[(1, "post-interrupt", Fate::Hang), (2, "apply", Fate::Hang)]),
    },
    Scenario {
        name: "mid-batch-overtaken",
        description: "In a batch of two, the second node has finished while the first still runs apply.",
        nodes: 3,
        play: |scene| halt(scene, rebooting(2), &[(0, "apply", Fate::Hang)]),
    },
    Scenario {
        name: "full-batch-no-interrupt",
        description: "Two nodes, all that the budget allows, run apply of a package with no interrupt.",
        nodes: 4,
        play: |scene| {
            let rollout = skyhook("tune", json!({"interruptionBudget": {"count": 2}, "packages": tools()}));
            halt_off_first_node(scene, rollout, &[(0, "apply", Fate::Hang), (1, "apply", Fate::Hang)])
        },
    },
    Scenario {
        name: "canary-post-interrupt",
        description: "A policy's first batch is one node of six. That node runs post-interrupt.",
        nodes: 6,
        play: |scene| canary(scene, json!({"kernel": kernel()}), "post-interrupt"),
    },
    Scenario {
        name: "canary-no-interrupt",
        description: "A policy's first batch is one node of six. It runs a package with no interrupt, before a reboot.",
        nodes: 6,
        play: |scene| {
            let after_tools = with(kernel(), json!({"dependsOn": {"tools": "1.0.0"}}));
            canary(scene, with(tools(), json!({"kernel": after_tools})), "apply")
        },
    },
    Scenario {
        name: "canary-between-stages",
        description: "A policy's first batch is one node of six. That node has passed apply, and has no pod.",
        nodes: 6,
        play: canary_between_stages,
    },
];

fn kernel() -> Value {
    package(json!({
        "interrupt": {"type": "reboot"},
        "configMap": {"cmdline": "quiet"},
        "configInterrupts": {"cmdline": {"type": "reboot"}},
    }))
}

fn tools() -> Value {
    json!({"tools": package(json!({}))})
}

fn rebooting(budget: usize) -> Value {
    skyhook("tune", json!({"interruptionBudget": {"count": budget}, "packages": {"kernel": kernel()}}))
}

fn halt(scene: &mut Scene, rollout: Value, halts: &[Halt]) -> Result<()> {
    scene.halt_at(halts);
    scene.create(rollout)?;
    halts.iter().try_for_each(|(node, mode, _)| scene.until_pod(*node, mode))
}

/// node-00 joins after the batch is chosen. An operator that chooses afresh, by name, then gets another batch.
fn halt_off_first_node(scene: &mut Scene, rollout: Value, halts: &[Halt]) -> Result<()> {
    scene.lab.delete(&Client::path_of(&node(0)))?;
    halt(scene, rollout, halts)?;
    scene.lab.create(&node(0)).map(drop)
}

fn finish(scene: &mut Scene) -> Result<()> {
    scene.create(rebooting(1))?;
    scene.until_complete()
}

/// Completes a rollout, lays `edit` over its package, and halts the second node in `mode`.
fn change(scene: &mut Scene, edit: Value, mode: &'static str) -> Result<()> {
    let removable = json!({"kernel": {"uninstall": {"enabled": mode == "uninstall"}}});
    scene.create(with(rebooting(1), json!({"spec": {"packages": removable}})))?;
    scene.until_complete()?;
    scene.forget_order();
    scene.halt_at(&[(1, mode, Fate::Hang)]);
    scene.edit(json!({"packages": {"kernel": edit}}))?;
    scene.until_pod(1, mode)
}

fn upgrade_over_budget(scene: &mut Scene) -> Result<()> {
    finish(scene)?;
    scene.halt_at(&[0, 1, 2].map(|place| (place, "upgrade", Fate::Hang)));
    scene.edit(json!({"packages": {"kernel": {"version": "2.0.0"}}}))?;
    (0..3).try_for_each(|place| scene.until_pod(place, "upgrade"))
}

fn canary_between_stages(scene: &mut Scene) -> Result<()> {
    canary(scene, json!({"kernel": kernel()}), "apply")?;
    scene.refuse(json!({"operations": ["CREATE"], "resources": ["pods"]}))?;
    scene.halt_at(&[]);
    scene.lab.until("the pod is gone", || scene.lab.list("/api/v1/pods").is_empty())
}

/// The second batch is the other five nodes.
fn canary(scene: &mut Scene, packages: Value, mode: &'static str) -> Result<()> {
    let strategy = json!({"exponential": {"initialBatch": 1, "growthFactor": 5}});
    let policy = skyhook("canary", json!({"default": {"budget": {"count": 5}, "strategy": strategy}}));
    scene.lab.create(&with(policy, json!({"kind": "DeploymentPolicy"})))?;
    let rollout = skyhook("tune", json!({"deploymentPolicy": "canary", "packages": packages}));
    halt_off_first_node(scene, rollout, &[(0, mode, Fate::Hang)])
}
