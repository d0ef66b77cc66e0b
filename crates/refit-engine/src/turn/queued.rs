//! `Queued`: the node asks for a slot, and says where it belongs in the queue.

use std::cmp::Reverse;

use super::facts::Permit;
use super::{Effect, Facts, blocker, checks, drain};
use crate::admission::{Rank, Start, Tie};
use crate::node::cordon::is_claimed;
use crate::stored::Outcome;

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    Vec::from_iter(wants_slot(facts).then_some(Effect::AskForSlot))
}

/// A blocked node takes no slot, unless it is out already and would keep one that it had.
pub(super) fn wants_slot(facts: &Facts) -> bool {
    let has_work = !facts.needs.is_empty() || facts.phase.order().is_some();
    let would_keep_one = is_in_hand(facts) && !facts.rollout.paused && !blocker::yields(facts);
    let can_use_one = facts.blocker.is_none() || would_keep_one;
    facts.permit == Permit::None && has_work && can_use_one && !facts.is_leaving && !checks::come_first(facts)
}

/// A control-plane node goes alone, so it has none.
pub(super) fn ties(facts: &Facts) -> Vec<Tie> {
    let (rollout, cluster) = (facts.rollout, &facts.view.cluster);
    if facts.node.is_control_plane() {
        return Vec::new();
    }
    let group = rollout.keep_together().and_then(|key| facts.node.labels.get(key));
    let mut ties = Vec::from_iter(group.cloned().map(Tie::Group));
    let pods = if facts.is_disruptive() { cluster.pods_on(&facts.node.name) } else { &[] };
    for pod in pods.iter().filter(|pod| !pod.terminating) {
        // The pods of any Job end at about the same time, so the nodes that wait for them do.
        let awaited = pod.identity.controller.as_ref().filter(|owner| owner.kind == "Job" && rollout.protects(pod));
        let awaited = awaited.map(|owner| format!("{}/{}", pod.identity.namespace, owner.name).into());
        ties.extend(pod.job().cloned().or(awaited).map(Tie::Job));
    }
    ties.sort();
    ties.dedup();
    ties
}

pub(super) fn rank(facts: &Facts, ties: &[Tie]) -> Rank {
    let (node, turn) = (facts.node, facts.record.turn.as_ref());
    let affinity = facts.rollout.spec.node_affinity.as_ref();
    Rank {
        start: start(facts),
        releases: drain::release::last(facts).map_or(0, |release| release.count),
        has_protected_pod: facts.is_disruptive() && drain::would_wait_for_pods(facts),
        weight: Reverse(affinity.map_or(0, |affinity| affinity.weight(&node.name, &node.labels))),
        has_job: ties.iter().any(|tie| matches!(tie, Tie::Job(_))),
        group: ties.iter().find_map(Tie::group).cloned(),
        is_inherited: Reverse(facts.record.inherited),
        finished_in: turn.filter(|turn| turn.outcome == Some(Outcome::Succeeded)).map_or(0, |turn| turn.epoch),
        created: node.created,
        node: node.name.clone(),
        is_repair: facts.needs_only_repairs(),
    }
}

fn is_in_hand(facts: &Facts) -> bool {
    let record = &facts.record;
    record.has_open_turn()
        || record.drain.is_some()
        || facts.phase.order().is_some()
        || is_claimed(facts.node, facts.rollout)
}

fn start(facts: &Facts) -> Start {
    let record = &facts.record;
    let is_in_hand = is_in_hand(facts);
    let inherited = facts.account.and_then(|account| account.inherited.as_ref());
    let is_in_upstreams_batch = inherited.is_some_and(|inherited| inherited.batch.contains_key(&facts.node.name));
    let probation = facts.account.and_then(|account| account.run.probation.get(&facts.node.name));
    let in_a_batch = if is_waived(facts) { Start::Undo } else { Start::Fresh };
    if record.outcome() == Some(Outcome::Failed) {
        // A fix reaches a failed node at once, but a node in service is not drained for new work out of turn.
        let run = facts.account.map(|account| &account.run).filter(|run| run.work == facts.rollout.work);
        let is_same_work = record.turn.as_ref().map(|turn| turn.epoch) == run.map(|run| run.epoch);
        // One that failed to pull its images is as it was, so nothing speaks for passing the gates.
        let needs_fix = record.is_unverified() && (is_same_work || !facts.is_disruptive());
        if is_in_hand || needs_fix { Start::Recover } else { in_a_batch }
    } else if is_in_hand || record.is_unverified() || is_in_upstreams_batch || facts.has_upstream_work() {
        Start::Resume
    } else if probation.is_some_and(|on| on.node == facts.identity && !on.is_recovered) && !facts.needs_only_repairs() {
        Start::Rerun
    } else {
        in_a_batch
    }
}

/// A node that an earlier release has changed does not say by which work, and is taken to be touched.
fn is_waived(facts: &Facts) -> bool {
    let Some(run) = facts.account.map(|account| &account.run).filter(|run| run.waives_gates) else { return false };
    let is_untraced = facts.record.last_change.is_none() && !facts.record.packages.is_empty();
    run.undoes.is_empty() || facts.record.is_touched_by(&run.undoes) || is_untraced
}
