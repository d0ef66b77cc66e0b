//! The ledger is one ConfigMap, which holds the slots of about 5,000 nodes.

use refit_api::Reason;

use super::{Candidate, Constraint, Situation, Verdict};
use crate::wait::Wait;

pub(super) struct LedgerSize;

impl Constraint for LedgerSize {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let has_entry =
            || situation.ledger.accounts[&situation.pool.rollout.name].slots.contains_key(&candidate.node.name);
        Verdict::refuse_if(situation.ledger_bytes_left == 0 && !has_entry(), Verdict::Full)
    }

    fn explain(&self, _: &Situation, _: &Candidate) -> Wait {
        Wait::new(Reason::Budget, "as many nodes are at work as the ledger holds")
    }
}
