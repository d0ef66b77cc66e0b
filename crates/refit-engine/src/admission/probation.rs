//! The finished nodes that the gates have yet to pass.
//!
//! The ledger lists them, so that a gate still knows of one that has lost its label or has been deleted.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use refit_api::{ConditionGate, Duration, Gates, digest};
use refit_placement::Node;

use super::{Activity, Pool};
use crate::Rollout;
use crate::clock::{Clock, whole_seconds};
use crate::compat::ignore_label;
use crate::stored::{Outcome, Probation, Run};

pub(super) type Nodes = HashMap<String, Arc<Node>>;

pub(super) fn soak(gates: &Gates) -> Option<Duration> {
    gates.soak.and_then(Duration::non_zero)
}

/// The rollout's gates, if any of them judges finished nodes.
fn judging_gates(rollout: &Rollout) -> Option<&Gates> {
    rollout.spec.gates.as_ref().filter(|gates| soak(gates).is_some() || !gates.node_conditions.is_empty())
}

pub(super) fn begin(run: &mut Run, pool: &Pool, name: &str, identity: &str, finished: Timestamp) {
    if judging_gates(&pool.rollout).is_some() || pool.rollout.is_invalid() {
        // Rounded up, so that a soak is never cut short.
        let finished = whole_seconds(finished + SignedDuration::from_millis(999));
        run.probation.insert(name.into(), Probation { node: identity.into(), finished, ..Probation::default() });
    }
}

fn present<'a>(nodes: &'a Nodes, name: &str, probation: &Probation) -> Option<&'a Node> {
    nodes.get(name).map(|node| &**node).filter(|node| digest(&node.uid) == probation.node)
}

/// The nodes that have finished in this run and are still there and not ignored, each with the time at which it did.
pub(super) fn finished_nodes<'a>(pool: &Pool, run: &Run, nodes: &'a Nodes) -> Vec<(&'a Node, Timestamp)> {
    let members = pool.nodes().filter(|(_, member)| member.activity == Activity::Finished);
    let members = members.filter_map(|(name, member)| {
        let turn = member.turn_in(run.epoch).filter(|turn| turn.outcome == Some(Outcome::Succeeded))?;
        Some((&**nodes.get(name)?, turn.ended?))
    });
    let listed = run.probation.iter().filter_map(|(name, on)| Some((present(nodes, name, on)?, on.finished)));
    members.chain(listed).filter(|(node, _)| ignore_label(node).is_none()).collect()
}

/// The first node that has been deleted before the gates had passed it.
pub(super) fn first_deleted<'a>(run: &'a Run, nodes: &Nodes) -> Option<&'a String> {
    run.probation.iter().find(|(name, probation)| present(nodes, name, probation).is_none()).map(|(name, _)| name)
}

/// Since when a finished node has been Ready without a break, if it is.
pub(super) fn steady_since(node: &Node, finished: Timestamp) -> Option<Timestamp> {
    // A condition's time is cut to the second.
    Some(finished.max(node.ready_since()? + SignedDuration::from_secs(1)))
}

pub(super) fn meets(node: &Node, gate: &ConditionGate) -> bool {
    node.condition(&gate.kind).is_some_and(|condition| condition.status == gate.status)
}

pub(super) fn strike_off(run: &mut Run, passed: &[String]) {
    passed.iter().for_each(|name| _ = run.probation.remove(name));
    run.is_proven = true;
}

/// Lists the finished nodes that a gate would hold for. Returns the listed ones that have passed.
pub(super) fn review(run: &mut Run, pool: &Pool, nodes: &Nodes, clock: &Clock) -> Vec<String> {
    let mut passed = Vec::new();
    if pool.rollout.fault.is_some() {
        return passed;
    }
    // An autoscaler may remove the last nodes in their soak. That must not hold the nodes that join later.
    let is_over = run.is_proven && pool.signals().are_all_finished;
    let Some(gates) = judging_gates(&pool.rollout).filter(|_| !is_over) else {
        run.probation.clear();
        return passed;
    };
    run.probation.retain(|name, on| {
        let member = pool.members.get(name).filter(|member| member.identity == on.node);
        on.is_recovered &= member.is_none_or(|member| member.activity != Activity::Finished);
        !on.is_recovered || member.is_none_or(|member| member.rank.is_none())
    });
    for (node, finished) in finished_nodes(pool, run, nodes) {
        let has_soaked =
            |soak: Duration| steady_since(node, finished).is_some_and(|since| clock.has_passed(soak.after(since)));
        let has_passed =
            gates.node_conditions.iter().all(|gate| meets(node, gate)) && soak(gates).is_none_or(has_soaked);
        let is_listed = run.probation.get(&node.name).is_some_and(|on| present(nodes, &node.name, on).is_some());
        if has_passed && is_listed {
            passed.push(node.name.clone());
        } else if has_passed {
            run.is_proven = true;
        } else if !run.probation.contains_key(&node.name) {
            begin(run, pool, &node.name, &digest(&node.uid), finished);
        }
    }
    passed
}
