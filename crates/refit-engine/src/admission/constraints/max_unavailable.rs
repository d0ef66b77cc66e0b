//! `maxUnavailable` and the operator's `MAX_UNAVAILABLE`: how many nodes may be out, for any cause.

use refit_api::Reason;

use super::{Candidate, Constraint, Situation, Verdict, used_up};
use crate::wait::Wait;

pub(super) struct OfRollout;

impl OfRollout {
    fn cap(situation: &Situation) -> Option<usize> {
        situation.pool.rollout.max_unavailable.map(|limit| limit.of(situation.pool.size()))
    }
}

impl Constraint for OfRollout {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let taken = situation.usage.rollout.beyond(candidate.level);
        Verdict::refuse_if(Self::cap(situation).is_some_and(|limit| taken >= limit), Verdict::Full)
    }

    fn explain(&self, situation: &Situation, _: &Candidate) -> Wait {
        let limit = format!("maxUnavailable of {}", Self::cap(situation).unwrap_or_default());
        used_up(Reason::MaxUnavailable, limit, situation.others(|node| situation.is_member(node)))
    }

    fn limit(&self, situation: &Situation, _: usize) -> Option<usize> {
        Self::cap(situation)
    }
}

pub(super) struct OfCluster;

impl OfCluster {
    fn cap(situation: &Situation) -> Option<usize> {
        situation.settings.max_unavailable.map(|limit| limit.of(situation.nodes.len()))
    }
}

impl Constraint for OfCluster {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let taken = situation.usage.cluster.beyond(candidate.level);
        Verdict::refuse_if(Self::cap(situation).is_some_and(|limit| taken >= limit), Verdict::Full)
    }

    fn explain(&self, situation: &Situation, _: &Candidate) -> Wait {
        let limit = format!("MAX_UNAVAILABLE of {}", Self::cap(situation).unwrap_or_default());
        used_up(Reason::MaxUnavailable, limit, situation.others(|_| true))
    }

    fn limit(&self, situation: &Situation, _: usize) -> Option<usize> {
        Self::cap(situation)
    }
}
