//! `gates.approveAfterBatches`: an approval is for one run.

use refit_api::Reason;

use super::{Closed, Facts};
use crate::wait::Wait;

/// The batch after which the compartment waits for `refit approve`.
pub(in crate::admission) fn awaited(facts: &Facts) -> Option<u32> {
    let (rollout, run) = (&facts.pool.rollout, &facts.account.run);
    let started = run.batches.get(&rollout.compartments[facts.compartment].name)?.started;
    let due = facts.spec()?.approve_after_batches.iter().copied().filter(|batch| *batch <= started).max()?;
    let is_given =
        rollout.approval.as_ref().is_some_and(|(id, batch)| *id == run.id(&rollout.revision) && *batch >= due);
    (!is_given).then_some(due)
}

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let message = format!("batch {} needs approval: refit approve {}", awaited(facts)?, facts.pool.rollout.name);
    Some(Wait::new(Reason::ApprovalRequired, message).into())
}
