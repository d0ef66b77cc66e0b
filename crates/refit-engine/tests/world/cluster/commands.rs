//! What Refit's commands write to a cluster.

use refit_api::{Flavor, NodeKey, Spec, keys};
use refit_engine::{HISTORY_KEYS, Ledger, Resource, RetryScope, history_name, was_released};
use refit_placement::Node;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{LEDGER, World};
use crate::safety::{self, Event};

pub fn change_ledger(world: &mut World, change: impl FnOnce(&mut Ledger)) {
    world.server.change(Resource::ConfigMap, LEDGER, |map| {
        let mut ledger = Ledger::parse(map["data"]["ledger.json"].as_str().unwrap()).unwrap();
        change(&mut ledger);
        map["data"]["ledger.json"] = ledger.to_text().into();
    });
}

pub fn approve(world: &mut World, rollout: &str) {
    let Some(stored) = world.rollout(rollout) else { return };
    let status = &stored["status"];
    let is_observed = status["observedGeneration"] == stored["metadata"]["generation"];
    if let Some(batch) = status["awaitingApproval"].as_u64().filter(|_| is_observed) {
        let run = status["run"]["id"].as_str().or(status["revision"].as_str()).unwrap();
        let approval = format!("{run}:{batch}");
        safety::observe(world, Event::Approved(rollout));
        world.annotate(rollout, keys::APPROVED, Some(&approval));
    }
}

pub fn reset(world: &mut World, rollout: &str) {
    safety::observe(world, Event::Reset(rollout));
    change_ledger(world, |ledger| ledger.reset(rollout));
    forget_state(world, rollout);
}

/// The half of a reset that concerns the nodes.
pub fn forget_state(world: &mut World, rollout: &str) {
    for name in world.server.nodes.keys().cloned().collect::<Vec<_>>() {
        forget_state_of(world, rollout, &name);
    }
}

pub fn forget_state_of(world: &mut World, rollout: &str, node: &str) {
    world.server.change_node(node, |node| {
        for key in [NodeKey::NodeState, NodeKey::Status, NodeKey::Version, NodeKey::DrainStart] {
            for key in Flavor::ALL.map(|flavor| flavor.node_key(key, rollout)) {
                node.annotations.remove(&key);
                node.labels.remove(&key);
            }
        }
    });
}

/// Names every node.
pub fn retry(world: &mut World, rollout: &str) {
    safety::observe(world, Event::Retried(rollout));
    let is_released = |node: &Node| {
        node.annotations.get(&[keys::RECORD, rollout].concat()).is_some_and(|record| was_released(record))
    };
    let is_erroring =
        |node: &&Node| safety::status_of(world, &node.name, rollout) == Some("erroring") || is_released(node);
    let failed: Vec<_> = world.server.nodes.values().filter(is_erroring).map(|node| node.name.clone()).collect();
    let nodes: Vec<_> = world.server.nodes.values().cloned().collect();
    change_ledger(world, |ledger| _ = ledger.retry(rollout, &failed, &nodes, RetryScope::Named(&|_| true)));
}

/// Puts back the last packages that completed, if there are any.
pub fn roll_back(world: &mut World, rollout: &str) {
    let Some(mut stored) = world.rollout(rollout).cloned() else { return };
    let Ok(current) = Spec::deserialize(&stored["spec"]) else { return };
    let Some(history) = world.server.get(Resource::ConfigMap, &format!("skyhook/{}", history_name(rollout))) else {
        return;
    };
    let completed = HISTORY_KEYS.iter().filter_map(|key| serde_json::from_str(history["data"][key].as_str()?).ok());
    let mut specs = completed.map(|packages| Spec { packages, ..current.clone() });
    let Some(earlier) = specs.find(|spec| spec.packages != current.packages) else { return };
    if stored["metadata"]["annotations"][keys::ROLLBACK] == current.revision() {
        return;
    }
    stored["spec"]["packages"] = Value::Null;
    super::server::merge(&mut stored["spec"]["packages"], &json!(earlier.packages));
    stored["metadata"]["annotations"][keys::ROLLBACK] = earlier.revision().into();
    safety::observe(world, Event::RolledBack(rollout));
    world.server.put(world.resource(rollout), rollout, stored);
}
