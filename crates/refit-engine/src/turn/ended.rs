//! `Ended`: how a turn ends, and what is given back then.

use refit_api::Reason;

use super::drain::Drain;
use super::facts::Permit;
use super::{Effect, Facts, blocker, drain, steps};
use crate::need::removed_parent;
use crate::node::cordon::is_claimed;
use crate::stored::{Attempt, Outcome};
use crate::wait::Wait;

/// Only a node that was changed and has all that it needs has succeeded.
pub(super) fn outcome_when_done(facts: &Facts) -> Outcome {
    let has_uninstalled = facts.rollout.deleting && facts.rollout.packages.iter().any(|package| package.uninstall);
    let has_lost_its_package = facts.record.turn.as_ref().is_some_and(|turn| turn.is_cut_short);
    let is_let_go = facts.is_leaving && !has_uninstalled || blocker::is_ignored_and_down(facts);
    let was_cut_short = is_let_go || has_lost_its_package;
    if facts.record.is_unverified() && !was_cut_short {
        Outcome::Succeeded
    } else if facts.record.turn.is_some() || was_cut_short {
        Outcome::Withdrawn
    } else {
        Outcome::AlreadyMatched
    }
}

/// Whether the node cannot go on, through no fault of the packages, and has nothing on its way.
pub(super) fn must_withdraw(facts: &Facts) -> bool {
    // Only a pod that is failing goes on trying without a slot.
    let is_failing = |attempt: &Attempt| {
        attempt.failure.is_some() && facts.pod_of(attempt).is_some_and(|pod| pod.trouble.is_some() || !pod.is_live())
    };
    let has_nothing_running =
        blocker::is_ignored_and_down(facts) || facts.attempts().all(is_failing) && !facts.has_upstream_work();
    // What its other packages have done is verified first.
    let is_at_a_dead_end = facts.is_stranded() && !facts.proof.is_missing();
    (facts.permit == Permit::Expired || blocker::yields(facts) || is_at_a_dead_end) && has_nothing_running
}

pub(super) fn begin<'a>(facts: &Facts<'a>, outcome: Outcome) -> Vec<Effect<'a>> {
    let mut effects = Vec::new();
    let replaces_earlier_outcome =
        facts.is_done() && (outcome == Outcome::Succeeded || facts.record.outcome() == Some(Outcome::Failed));
    if facts.record.has_open_turn() || replaces_earlier_outcome {
        effects.push(Effect::EndTurn(outcome));
    }
    if facts.is_done() || facts.is_stranded() && !facts.is_unfit_for_workloads() {
        effects.push(Effect::CloseChange);
    }
    if let (Outcome::Withdrawn, Drain::GivenBack(timeout)) = (outcome, &facts.drain) {
        effects.extend(drain::release::begin(facts, timeout));
    }
    effects.extend(uncordon(facts, outcome));
    effects
}

pub(super) fn work<'a>(facts: &Facts<'a>, outcome: Outcome) -> Vec<Effect<'a>> {
    let mut effects = Vec::from_iter(uncordon(facts, outcome));
    if outcome == Outcome::Failed {
        // It stays drained, and its steps are tried again. Anything new needs a new slot.
        effects.extend(drain::work(facts));
        effects.extend(steps::work(facts));
    }
    let orphan = facts.needs.iter().find_map(|need| Some((need.package, removed_parent(facts.rollout, need)?)));
    if let Some((package, parent)) = orphan.filter(|_| facts.is_stranded()) {
        let message = format!("package {} depends on {}, which is uninstalled", package.name, parent.name);
        effects.push(Effect::Wait(Wait::new(Reason::DependencyUninstalled, message)));
    }
    effects
}

/// A node in mid-change stays cordoned, and goes on counting. So does one of a disabled rollout, as with upstream.
fn uncordon<'a>(facts: &Facts<'a>, outcome: Outcome) -> Option<Effect<'a>> {
    let steps_back = outcome == Outcome::Withdrawn && !facts.needs.is_empty() && !facts.is_unfit_for_workloads();
    let is_free = facts.is_done() || steps_back && !facts.rollout.disabled;
    let has_marks =
        facts.record.drain.is_some() || facts.drain_started.is_some() || is_claimed(facts.node, facts.rollout);
    (is_free && has_marks).then_some(Effect::Uncordon)
}

/// A node that has left is cleaned up once the ledger has read its outcome, and no pod of it can come or go on.
pub(super) fn can_retire(facts: &Facts) -> bool {
    let has_live_pod = facts.is_usable() && facts.pods.iter().any(|pod| pod.is_live() && !pod.is_upstreams());
    let is_read = facts.slot().is_none() && !facts.is_ledger_behind;
    facts.is_leaving && facts.is_done() && is_read && !has_live_pod && !facts.may_get_late_pod()
}
