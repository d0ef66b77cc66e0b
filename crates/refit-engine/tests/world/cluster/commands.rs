//! What Refit's commands write to a cluster.

use std::collections::BTreeMap;

use refit_api::{Flavor, Kind, NodeKey, OneOff, Spec, keys};
use refit_engine::{History, Ledger, Resource, RetryScope, RollbackPlan, history_name};
use refit_engine::{record_given_back, recorded_findings, was_released};
use refit_placement::{Labels, Node};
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
        world.say(format_args!("{rollout} is approved: {approval}"));
        safety::observe(world, Event::Approved(rollout));
        world.annotate(rollout, keys::APPROVED, Some(&approval));
    }
}

/// `refit run`, `reboot` or `drain`. Returns the name of its rollout.
pub fn start_one_off(world: &mut World, kind: OneOff, node: &str) -> String {
    let name = format!("refit-{kind}-{}", world.server.version);
    let package = match kind {
        OneOff::Run => json!({"host": {"apply": "uptime"}}),
        OneOff::Reboot => json!({"host": {}, "interrupt": {"type": "reboot"}}),
        OneOff::Drain => json!({"host": {}, "interrupt": {"type": "manual"}}),
    };
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let spec = json!({
    "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}},
    "packages": {kind.to_string(): package}, "rebootTimeout": "5m",
    });
    let metadata =
        json!({"labels": {keys::ONE_OFF: kind.to_string()}, "annotations": {keys::DELETE_WHEN_COMPLETE: "true"}});
    let rollout = json!({"metadata": metadata, "spec": spec});
    world.server.put(Resource::Custom(Kind::Rollout(Flavor::NodeWright)), &name, rollout);
    name
}

/// Returns whether the node was waiting for it.
pub fn release(world: &mut World, node: &str) -> bool {
    let records = world.server.nodes.get(node).into_iter().flat_map(|node| &node.annotations);
    let records = records.filter(|(key, _)| key.starts_with(keys::RECORD));
    let released: Vec<_> = records.filter_map(|(key, text)| Some((key.clone(), record_given_back(text)?))).collect();
    let was_waiting = !released.is_empty();
    if was_waiting {
        world.server.change_node(node, |node| node.annotations.extend(released));
    }
    was_waiting
}

pub fn reset(world: &mut World, rollout: &str) {
    safety::observe(world, Event::Reset(rollout));
    let now = world.now;
    change_ledger(world, |ledger| ledger.reset_at(rollout, now));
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
    world.say(format_args!("{rollout} is retried"));
    safety::observe(world, Event::Retried(rollout));
    let is_released = |node: &Node| {
        node.annotations.get(&[keys::RECORD, rollout].concat()).is_some_and(|record| {
            was_released(record) || recorded_findings(record).iter().any(|finding| finding.is_given_up)
        })
    };
    let is_erroring =
        |node: &&Node| safety::status_of(world, &node.name, rollout) == Some("erroring") || is_released(node);
    let failed: Vec<_> = world.server.nodes.values().filter(is_erroring).map(|node| node.name.clone()).collect();
    let nodes: Vec<_> = world.server.nodes.values().cloned().collect();
    change_ledger(world, |ledger| _ = ledger.retry(rollout, &failed, &nodes, RetryScope::Named(&|_| true)));
}

pub fn history(world: &World, rollout: &str) -> Option<History> {
    let Resource::Custom(Kind::Rollout(flavor)) = world.resource(rollout) else { return None };
    let uid = world.rollout(rollout)?["metadata"]["uid"].as_str()?;
    let map = world.server.get(Resource::ConfigMap, &format!("skyhook/{}", history_name(rollout)))?;
    History::read(&Labels::deserialize(&map["data"]).ok()?, uid, flavor).ok()
}

fn store_history(world: &mut World, rollout: &str, history: &History) {
    let key = format!("skyhook/{}", history_name(rollout));
    world.server.patch(Resource::ConfigMap, &key, &json!({"data": history.to_data()}));
}

/// The half of a retry that lets the spec's own packages be tried again.
pub fn lift_rollback(world: &mut World, rollout: &str) {
    let Some(mut history) = history(world, rollout) else { return };
    let Ok(spec) = Spec::deserialize(&world.rollout(rollout).unwrap()["spec"]) else { return };
    if history.holds_back(&spec) {
        history.lift_rollback(world.now, "admin");
        safety::observe(world, Event::Edited(rollout));
        store_history(world, rollout, &history);
    }
}

/// The half of a rollback that GitOps cannot undo. Returns its plan, if there is anything to go back to.
pub fn mark_as_rolled_back(world: &mut World, rollout: &str) -> Option<RollbackPlan> {
    let (stored, mut history) = (world.rollout(rollout)?, history(world, rollout)?);
    let spec = Spec::deserialize(&stored["spec"]).ok()?;
    if stored["metadata"]["annotations"][keys::ROLLBACK] == spec.revision() {
        return None;
    }
    let data = |map: &Value| Labels::deserialize(&map["data"]).unwrap_or_default();
    let maps: BTreeMap<_, _> = world.server.all(Resource::ConfigMap).map(|(key, map)| (key, data(map))).collect();
    let find = |name: &str| maps.get(&format!("skyhook/{name}"));
    let plan = RollbackPlan::new(&history, rollout, &spec, world.server.nodes.values(), &find).ok();
    let plan = plan.filter(|plan| !plan.packages.is_empty())?;
    plan.begin(&mut history, stored["metadata"]["generation"].as_i64()?, "admin", world.now);
    safety::observe(world, Event::RolledBack(rollout));
    store_history(world, rollout, &history);
    Some(plan)
}

pub fn roll_back(world: &mut World, rollout: &str) {
    let Some(plan) = mark_as_rolled_back(world, rollout).filter(|plan| plan.left.is_empty()) else { return };
    let mut stored = world.rollout(rollout).unwrap().clone();
    stored["spec"]["packages"] = Value::Null;
    super::server::merge(&mut stored["spec"]["packages"], &json!(plan.packages));
    let restored = Spec { packages: plan.packages, ..Spec::default() };
    stored["metadata"]["annotations"][keys::ROLLBACK] = restored.revision().into();
    world.server.put(world.resource(rollout), rollout, stored);
}
