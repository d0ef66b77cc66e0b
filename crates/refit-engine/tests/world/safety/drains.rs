//! What Refit owes the workloads: a gentle drain, images before the cordon, and a node that works after it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_engine::{NodePatch, Resource};
use serde_json::Value;

use super::{Event, Safety, changes, is_ignored};
use crate::cluster::World;
use crate::cluster::server::is_terminating;
use crate::cluster::tenants::{self, Tenant, has_daemon};

/// For each cordon. Pods that come back are evicted thrice by each of two rollouts, and requests can be repeated.
const MOST_PINNED_PODS: usize = 8;

#[derive(Default)]
pub struct Drains {
    pub surges: bool,
    pub pulls_first: bool,
    pub verifies_daemons: bool,
    /// How long a rule has the drain wait for [`Tenant::Batch`].
    pub batch_timeout: Option<SignedDuration>,
    /// When Refit first cordoned each node.
    first_cordoned: BTreeMap<String, Timestamp>,
    pulled: BTreeSet<String>,
    pinned_pods: BTreeSet<String>,
    /// Nodes whose DaemonSet pod has been there since the start, or was until Refit rebooted them.
    had_daemon: BTreeMap<String, bool>,
    /// A replica has gone with its Node, which the operator may not have seen.
    has_lost_a_node: bool,
}

pub fn observe(safety: &mut Safety, world: &World, event: Event) {
    let drains = &mut safety.drains;
    match event {
        Event::Patching(patch) => check_patch(drains, world, patch),
        Event::Evicting(key) if let Some(pod) = world.server.get(Resource::Pod, key) => {
            check_eviction(drains, world, key, pod)
        }
        Event::Pulled(node) => _ = drains.pulled.insert(node.into()),
        // A step may have read half of the edit, and a node in mid-change does not stop for its images.
        Event::Edited(rollout) => {
            let begun = safety.turns.iter().filter(|((_, name), turn)| name == rollout && turn.has_begun);
            drains.pulled.extend(begun.map(|((node, _), _)| node.clone()));
        }
        // An uninstall is not verified. What an earlier turn owed was judged under a cordon that stayed.
        Event::Ran(work) if work.order.stages.iter().any(|stage| stage.is_uninstall()) => {
            drains.had_daemon.insert(work.node.clone(), false);
        }
        Event::Ran(work) if work.reboots() => _ = drains.had_daemon.entry(work.node.clone()).or_insert(true),
        Event::Booted(node) => _ = drains.had_daemon.entry(node.into()).or_insert(false),
        Event::NodeDeleted(node) => {
            drains.has_lost_a_node = true;
            // If it returns with no trace of its turn, it is taken to be in mid-change.
            drains.pulled.insert(node.into());
            drains.had_daemon.insert(node.into(), false);
        }
        Event::Recreated(_) => drains.had_daemon.extend(world.machines.keys().map(|node| (node.clone(), false))),
        _ => {}
    }
}

/// Whether the rollout shows that it is paused, disabled or invalid.
fn is_halted(rollout: &Value) -> bool {
    let status = &rollout["status"];
    let mut waits = status["waits"].as_array().into_iter().flatten();
    status["status"] == "paused" || status["status"] == "disabled" || waits.any(|wait| wait["reason"] == "InvalidSpec")
}

fn check_patch(drains: &mut Drains, world: &World, patch: &NodePatch) {
    let node = &patch.name;
    let claims: Vec<_> = changes(patch, "cordon").collect();
    if claims.iter().any(|(_, claim)| claim.is_some()) {
        let is_first = !drains.first_cordoned.contains_key(node);
        assert!(!drains.pulls_first || !is_first || drains.pulled.contains(node), "cordoned before its images: {node}");
    }
    let is_drained = patch.conditions.get("MaintenanceInProgress").is_some_and(Option::is_some);
    if patch.unschedulable == Some(true) || is_drained || patch.annotations.contains_key(refit_api::keys::MARKS) {
        drains.first_cordoned.entry(node.clone()).or_insert(world.now);
        drains.pinned_pods.clear();
    }
    // Each turn has a drain of its own, also on a node that is cordoned already.
    if changes(patch, "status").any(|(_, status)| status == Some("in_progress")) {
        drains.pinned_pods.clear();
    }
    // A rollout that is being deleted verifies nothing, also if another one's claim keeps the cordon.
    // Nor does a halted one that yields to a person's uncordon, although another cordons the node again.
    let is_lifted = !world.server.nodes[node].unschedulable;
    let gives_up = |rollout: &str| {
        world.rollout(rollout).is_none_or(|stored| is_terminating(stored) || is_lifted && is_halted(stored))
    };
    if claims.iter().any(|(rollout, claim)| claim.is_none() && gives_up(rollout)) {
        drains.had_daemon.insert(node.clone(), false);
    }
    if patch.unschedulable == Some(false) {
        let is_owed = drains.had_daemon.insert(node.clone(), false) == Some(true) && drains.verifies_daemons;
        assert!(
            !is_owed || is_ignored(world, node) || has_daemon(world, node),
            "uncordoned without its DaemonSet: {node}"
        );
    }
}

fn check_eviction(drains: &mut Drains, world: &World, key: &str, pod: &Value) {
    let node = pod["spec"]["nodeName"].as_str().unwrap();
    if Tenant::Solo.owns(pod) && drains.surges && !drains.has_lost_a_node && !is_terminating(pod) {
        let is_ready = |pod: &Value| pod["status"]["phase"] == "Running";
        let has_another = tenants::pods(world, Tenant::Solo).any(|(other, pod)| other != key && is_ready(pod));
        let is_the_first = pod["metadata"]["creationTimestamp"] == "2027-03-01T12:00:00Z";
        assert!(has_another || !is_the_first, "the only replica was evicted: {key}");
    }
    if Tenant::Pinned.owns(pod) {
        drains.pinned_pods.insert(key.into());
        assert!(drains.pinned_pods.len() <= MOST_PINNED_PODS, "evictions without end: {key}");
    }
    if let Some(timeout) = drains.batch_timeout.filter(|_| Tenant::Batch.owns(pod)) {
        let is_due =
            drains.first_cordoned.get(node).is_some_and(|at| *at + timeout <= world.now + super::LONGEST_REQUEST);
        assert!(is_due, "evicted before its time: {key}");
    }
    if Tenant::Storage.owns(pod) {
        let has_client = world.server.pods_on(node).any(|(_, other)| Tenant::Batch.owns(other));
        assert!(!has_client, "a critical pod was evicted before the others: {key}");
    }
}
