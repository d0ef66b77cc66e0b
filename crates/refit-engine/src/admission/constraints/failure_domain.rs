//! `failureDomain`: nodes of only one domain are out at a time.

use refit_api::Reason;

use super::{Candidate, Constraint, Situation, Verdict};
use crate::wait::{Wait, some_of};

pub(super) struct FailureDomain;

/// The other domains that have a node further out than the candidate.
fn busy_domains<'a>(situation: &Situation<'a>, candidate: &Candidate<'a>) -> impl Iterator<Item = &'a String> {
    let (own, level) = (&candidate.member.group.domain, candidate.level);
    let others =
        situation.usage.domains.iter().filter(move |(domain, count)| *domain != own && count.beyond(level) > 0);
    others.map(|(domain, _)| domain)
}

impl Constraint for FailureDomain {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let applies = situation.pool.rollout.failure_domain().is_some();
        Verdict::refuse_if(applies && busy_domains(situation, candidate).next().is_some(), Verdict::NotThisNode)
    }

    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait {
        let domains = some_of(busy_domains(situation, candidate).map(|domain| format!("{domain:?}")), 3);
        let message = match situation.others(|node| situation.is_member(node)).as_str() {
            "" => format!("nodes of failure domain {domains} are out"),
            others => format!("nodes of failure domain {domains} are out: {others}"),
        };
        Wait::new(Reason::FailureDomain, message)
    }
}
