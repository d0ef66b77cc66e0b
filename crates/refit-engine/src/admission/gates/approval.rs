//! `gates.approveAfterBatches`: an approval is for one run.

use refit_api::Reason;

use super::{Closed, Facts};
use crate::admission::batch;
use crate::rollout::Compartment;
use crate::wait::Wait;

/// The batch that can be approved now. One approval is for all compartments, so none may have that batch under way.
pub(in crate::admission) fn awaited(facts: &Facts) -> Option<u32> {
    let due = due(facts)?;
    let (pool, account) = (facts.pool, facts.account);
    let is_under_way = |(index, compartment): (usize, &Compartment)| {
        let started = account.run.batches.get(&compartment.name).map_or(0, |batches| batches.started);
        started <= due && batch::is_open(account, pool, index)
    };
    (!pool.rollout.compartments.iter().enumerate().any(is_under_way)).then_some(due)
}

/// The batch after which the compartment needs an approval that it does not have.
fn due(facts: &Facts) -> Option<u32> {
    let (rollout, run) = (&facts.pool.rollout, &facts.account.run);
    let started = run.batches.get(&rollout.compartments[facts.compartment].name)?.started;
    let due = facts.spec()?.approve_after_batches.iter().copied().filter(|batch| *batch <= started).max()?;
    let is_given =
        rollout.approval.as_ref().is_some_and(|(id, batch)| *id == run.id(&rollout.revision) && *batch >= due);
    (!is_given).then_some(due)
}

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let (batch, name) = (due(facts)?, &facts.pool.rollout.name);
    let wait = match awaited(facts) {
        Some(_) => Wait::new(Reason::ApprovalRequired, format!("batch {batch} needs approval: refit approve {name}")),
        None => Wait::new(Reason::Batch, format!("batch {batch} finishes first, and then needs approval")),
    };
    Some(wait.into())
}
