//! The cluster of a plan, in which every request is carried out at once and every package succeeds.

use std::sync::Arc;

use jiff::Timestamp;
use refit_placement::{Condition, Identity, Node, Phase, Pod};
use serde_json::json;

use crate::cluster::PackagePod;
use crate::fleet::Fleet;
use crate::turn::{Removal, Requests};
use crate::{Object, PodOrder, Rollout, Verb, Write, record_given_back, upkeep};

/// With no watches and no network, the view is never stale and no request is ever late.
pub(super) struct Immediate;

impl Requests for Immediate {
    fn is_confirmed(&self, _: &str) -> bool {
        true
    }

    fn has_watched(&self, _: &Node) -> bool {
        true
    }

    fn late_creates(&self, _: &str) -> Option<Timestamp> {
        None
    }

    fn recent_create(&self, _: &str) -> Option<Timestamp> {
        None
    }

    fn is_being_patched(&self, _: &Node) -> bool {
        false
    }

    fn may_be_outdated(&self, _: &Node) -> bool {
        false
    }

    fn can_run_checks(&self) -> bool {
        false
    }

    fn refusal(&self, _: &str) -> Option<&str> {
        None
    }

    fn config_map_refusal(&self, _: &str) -> Option<&str> {
        None
    }

    fn last_removal(&self, _: &str) -> Option<Removal<'_>> {
        None
    }
}

pub(super) fn reboot(fleet: &mut Fleet, name: &str) {
    fleet.edit_node(name, |node| node.boot_id.push('+'));
}

pub(super) fn release(fleet: &mut Fleet, rollout: &Rollout, name: &str) {
    fleet.edit_node(name, |node| {
        let released = node.annotations.get(&rollout.keys.record).and_then(|record| record_given_back(record));
        node.annotations.extend(released.map(|record| (rollout.keys.record.clone(), record)));
    });
}

pub(super) fn run_pod(fleet: &mut Fleet, order: PodOrder, now: Timestamp) {
    let mut pod = Pod::default();
    pod.key = format!("{}/{}", order.namespace(), order.attempt);
    (pod.uid, pod.node, pod.phase) = (order.attempt.clone(), order.node.name.clone(), Phase::Succeeded);
    pod.identity = Arc::new(Identity { namespace: order.namespace().into(), ..Identity::default() });
    let package = PackagePod {
        key: pod.key.clone(),
        uid: pod.uid.clone(),
        rollout: order.rollout.name.clone(),
        attempt: Some(order.attempt.clone()),
        edition: order.edition.clone(),
        stages: order.stages.clone(),
        passed: order.stages.clone(),
        phase: Phase::Succeeded,
        ..PackagePod::default()
    };
    fleet.observe(Object::from_pod(pod, Some(package)), now);
    if order.interrupt.as_ref().is_some_and(|(interrupt, _)| interrupt.is_reboot()) {
        let node = order.node.name.clone();
        // It holds the node, which would then have to be copied.
        drop(order);
        reboot(fleet, &node);
    }
}

/// Stores the ConfigMaps that the packages' pods wait for.
pub(super) fn store_files(fleet: &mut Fleet, now: Timestamp) {
    for write in upkeep::package_files(fleet).into_iter().filter(|write| write.verb != Verb::Delete) {
        fleet.observe(Object::config_map_from(&write.body).expect("the engine reads what it writes"), now);
    }
}

pub(super) fn pull_images(fleet: &mut Fleet, mut pod: Write, now: Timestamp) {
    pod.body["status"] = json!({"phase": "Succeeded"});
    fleet.observe(Object::pod_from_json(&pod.body.to_string()).expect("the engine reads what it writes"), now);
}

pub(super) fn is_own_pod(fleet: &Fleet, node: &str, key: &str) -> bool {
    fleet.view.package_pods.on(node).any(|pod| pod.key == key)
        || fleet.view.pull_pods.on(node).any(|pod| pod.key == key)
}

/// Gives a node that is being verified the conditions that its packages are meant to bring about.
pub(super) fn meet_conditions(fleet: &mut Fleet, rollout: &Rollout, name: &str) {
    for wanted in rollout.spec.verify.iter().flat_map(|verify| &verify.node_conditions) {
        fleet.edit_node(name, |node| {
            node.conditions.retain(|condition| condition.r#type != wanted.kind);
            let (r#type, status) = (wanted.kind.clone(), wanted.status.clone());
            node.conditions.push(Condition { r#type, status, ..Condition::default() });
        });
    }
}
