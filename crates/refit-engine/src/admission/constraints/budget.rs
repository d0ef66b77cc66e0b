//! `interruptionBudget`, and a compartment's budget: how many nodes rollouts may have in hand.

use refit_api::Reason;

use super::{Candidate, Constraint, Level, Situation, Verdict, used_up};
use crate::wait::Wait;

pub(super) struct Budget;

fn ceiling(situation: &Situation, compartment: usize) -> Option<usize> {
    let pool = situation.pool;
    pool.rollout.compartments[compartment].limit.map(|limit| limit.of(pool.tallies[compartment].nodes))
}

impl Constraint for Budget {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let compartment = candidate.member.group.compartment;
        // Nodes that are down for causes of their own do not count here.
        let taken = situation.usage.compartments[compartment].beyond(candidate.level.max(Level::Down));
        Verdict::refuse_if(ceiling(situation, compartment).is_some_and(|ceiling| taken >= ceiling), Verdict::Full)
    }

    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait {
        let compartment = candidate.member.group.compartment;
        let counts = |node: &str| {
            let is_here = situation.is_member(node) && situation.pool.members[node].group.compartment == compartment;
            is_here && situation.held.contains_key(node)
        };
        let limit = format!("the budget of {}", ceiling(situation, compartment).unwrap_or_default());
        used_up(Reason::Budget, limit, situation.others(counts))
    }

    fn limit(&self, situation: &Situation, compartment: usize) -> Option<usize> {
        ceiling(situation, compartment)
    }
}
