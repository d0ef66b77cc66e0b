//! A rollback that fails on a node goes no further.

use refit_api::Reason;

use super::{Closed, Facts, Next};
use crate::wait::Wait;

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let node = facts.pool.failing.keys().next().filter(|_| facts.account.run.waives_gates)?;
    let wait = Wait::new(Reason::RollbackFailed, format!("the rollback has failed on node {node}"));
    Some(Closed::new(wait, Next::BatchEnds))
}
