//! What must allow each node that starts. To add a constraint, give it a file here and a place in [`ALL`].

mod budget;
mod control_plane;
mod failure_domain;
mod ledger_size;
mod lost_machine;
mod max_unavailable;
mod stale_view;

use refit_api::Reason;
use refit_placement::Node;

pub(crate) use self::stale_view::StaleView;
use super::probation::Nodes;
use super::usage::{Level, Usage, lost_nodes_of};
use super::{Held, Member, Pool, Start, Unavailability};
use crate::cluster::Quorum;
use crate::wait::{Wait, some_of};
use crate::{Ledger, Settings};

/// The first that objects gives the reason that is shown.
pub(crate) const ALL: &[&dyn Constraint] = &[
    &ledger_size::LedgerSize,
    &lost_machine::LostMachine,
    &control_plane::ControlPlaneFirst,
    &budget::Budget,
    &max_unavailable::OfRollout,
    &max_unavailable::OfCluster,
    &failure_domain::FailureDomain,
    &control_plane::OneAtATime,
    &control_plane::ZeroFirst,
];

pub(crate) trait Constraint {
    /// It is asked of thousands of nodes, so it builds no text.
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict;
    /// Why a candidate that [`Self::check`] has refused must wait.
    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait;
    /// How many of the compartment's nodes it lets start together, when no other node is out.
    fn limit(&self, _situation: &Situation, _compartment: usize) -> Option<usize> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allowed,
    NotThisNode,
    /// Nor any other of its compartment that is in service.
    Full,
}

impl Verdict {
    fn refuse_if(is_refused: bool, refusal: Self) -> Self {
        if is_refused { refusal } else { Self::Allowed }
    }
}

/// A node that asks for a slot.
pub(crate) struct Candidate<'a> {
    pub node: &'a Node,
    pub member: &'a Member,
    pub start: Start,
    pub level: Level,
}

/// The cluster with the nodes that have been admitted so far, as the rollout at hand sees it.
pub(crate) struct Situation<'a> {
    pub settings: &'a Settings,
    pub pool: &'a Pool,
    pub ledger: &'a Ledger,
    pub ledger_bytes_left: usize,
    pub usage: &'a Usage,
    pub held: &'a Held,
    pub unavailability: &'a Unavailability,
    pub nodes: &'a Nodes,
    pub quorum: &'a Quorum,
}

impl Situation<'_> {
    fn is_member(&self, node: &str) -> bool {
        self.pool.members.get(node).is_some_and(Member::counts)
    }

    /// The unavailable nodes that pass `counts`. The rollout's own nodes at work change all the time
    /// and are no news, so they are left out.
    fn others(&self, counts: impl Fn(&str) -> bool) -> String {
        let name = &self.pool.rollout.name;
        let is_at_work = |node: &str| {
            self.held.get(node) == Some(name) && !self.pool.members.get(node).is_some_and(Member::has_failed)
        };
        let lost = lost_nodes_of(self.ledger, name).into_iter();
        let lost = lost.filter(|(owner, lost)| *owner == name || lost.slot.peers.contains(name) || counts(&lost.name));
        let lost = lost.map(|(_, lost)| format!("{} (deleted)", lost.name));
        some_of(lost.chain(self.unavailability.describe(self.held, |node| counts(node) && !is_at_work(node))), 5)
    }
}

fn used_up(reason: Reason, limit: String, others: String) -> Wait {
    match others.as_str() {
        "" => Wait::new(Reason::Budget, format!("{limit} is used up by the nodes at work")),
        others => Wait::new(reason, format!("{limit} is used up, among others by {others}")),
    }
}
