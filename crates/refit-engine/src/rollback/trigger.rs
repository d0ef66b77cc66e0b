//! When `onFailure: Rollback` acts.

use jiff::SignedDuration;
use refit_api::{OnFailure, Reason};

use super::RollbackPlan;
use crate::admission::Pool;
use crate::clock::Clock;
use crate::cluster::View;
use crate::rollout::Compartment;
use crate::stored::{Account, Outcome};

/// With no policy to judge it, a node that has been failing this long has failed the rollout.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// Why the rollout must go back now, with the plan for that or the reason that there is none.
pub(crate) fn check(
    pool: &Pool,
    account: &Account,
    view: &View,
    clock: &Clock,
) -> Option<(String, Result<RollbackPlan, String>)> {
    let (rollout, history) = (&pool.rollout, pool.history.as_ref().ok()?);
    let is_armed = rollout.spec.on_failure == Some(OnFailure::Rollback) && rollout.is_running() && !rollout.deleting;
    // A rollback is never rolled back. Nor does one node that joins later take the others back.
    let has_completed = history.has_completed_revision(&rollout.revision) || history.has_completed_work(&rollout.work);
    let is_on_trial = !rollout.is_rolled_back() && !has_completed;
    let is_its_run = account.run.revision == rollout.revision && account.run.work == rollout.work;
    if !is_armed || !is_on_trial || !is_its_run || !account.retries.is_empty() {
        return None;
    }
    let why = cause(pool, account, clock)?;
    let nodes = pool.members.keys().filter_map(|name| view.nodes.get(name)).map(|node| &**node);
    let plan = RollbackPlan::new(history, &rollout.name, &rollout.spec, nodes, &|name| view.data_of(name));
    let is_revert = history.sets.iter().any(|set| set.work == rollout.work && set.is_revisited);
    match plan {
        Ok(plan) if is_revert && !plan.goes_to_proven => {
            Some((why, Err("the spec has just come back from the packages that it would go to".into())))
        }
        plan => Some((why, plan)),
    }
}

fn cause(pool: &Pool, account: &Account, clock: &Clock) -> Option<String> {
    if let Some(gate) = &account.run.failed_gate {
        return Some(format!("a gate that timed out: {gate}"));
    }
    let lost = account.lost.iter().find(|lost| lost.has_failed && !lost.is_doubtful);
    let lost =
        lost.filter(|_| account.run.count(Outcome::Lost) > 0).map(|lost| format!("the loss of node {}", lost.name));
    // Under a policy every failure counts. Without one, a drain that times out says nothing of the packages.
    let has_policy = pool.rollout.spec.policy_name().is_some();
    let is_of_drain =
        |node: &str| pool.members[node].failure.as_ref().is_some_and(|f| f.reason == Reason::DrainTimeout);
    let failing = pool.failing.iter().filter(|(node, _)| has_policy || !is_of_drain(node));
    let oldest = failing.min_by_key(|(_, since)| **since);
    let describe = |node: &String| Some(format!("node {node}: {}", pool.members[node].failure.as_ref()?.message));
    if !has_policy {
        return lost.or_else(|| describe(oldest.filter(|(_, since)| clock.has_passed(**since + PATIENCE))?.0));
    }
    let example = oldest.and_then(|(node, _)| describe(node)).or(lost)?;
    has_reached_threshold(pool, account).then(|| format!("failureThreshold, with {example}"))
}

fn has_reached_threshold(pool: &Pool, account: &Account) -> bool {
    let run = &account.run;
    // Batch state can outlast a run, and then says nothing of this revision.
    let has_failures = run.count(Outcome::Failed) + run.count(Outcome::Lost) > 0;
    let is_reached = |compartment: &Compartment| {
        let Some(((_, pace), batches)) = compartment.strategy.zip(run.batches.get(&compartment.name)) else {
            return false;
        };
        // The last batch stops nothing, as no other is left.
        let is_last = pace.safety_limit >= 100
            && pace.failure_threshold.is_some_and(|most| batches.state.consecutive_failures >= most);
        batches.state.should_stop || is_last
    };
    has_failures && pool.rollout.compartments.iter().any(is_reached)
}
