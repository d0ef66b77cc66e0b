//! A batch starts only when the last one is over, and has not stopped its compartment.

use refit_api::Reason;

use super::{Closed, Facts, Next};
use crate::admission::{Activity, batch};
use crate::wait::Wait;

pub(super) fn stop(facts: &Facts) -> Option<Closed> {
    let rollout = &facts.pool.rollout;
    let compartment = &rollout.compartments[facts.compartment].name;
    let state = &facts.account.run.batches.get(compartment).filter(|batches| batches.state.should_stop)?.state;
    let failures = match state.consecutive_failures {
        1 => "a batch failed".into(),
        count => format!("{count} batches failed in a row"),
    };
    let message =
        format!("{failures} in compartment {compartment}; mend the cause, then: refit retry {}", rollout.name);
    Some(Closed::new(Wait::new(Reason::RolloutStopped, message), Next::BatchEnds))
}

/// With no policy to judge it, a batch that has lost a node is never over.
pub(super) fn lost_node(facts: &Facts) -> Option<Closed> {
    let rollout = &facts.pool.rollout;
    let lost = facts.account.lost.iter().find(|lost| lost.has_failed)?;
    let halts = !rollout.is_sliding() && !rollout.goes_on_after_failures();
    halts.then(|| facts.waits_for_lost(Reason::Batch, &lost.name))
}

pub(super) fn under_way(facts: &Facts) -> Option<Closed> {
    let Facts { pool, account, .. } = facts;
    let is_at_work = facts.at_work > 0 || batch::is_open(account, pool, facts.compartment);
    // Nodes that are retried go first, once they have cleared their failures.
    let mut retried = account.retries.iter().filter_map(|name| pool.members.get(name));
    let awaits_retry = retried.any(|member| member.activity == Activity::Failed);
    let is_closed = is_at_work && !pool.rollout.is_sliding() || awaits_retry;
    is_closed.then(|| Closed::new(Wait::new(Reason::Batch, "the batch under way finishes first"), Next::BatchEnds))
}
