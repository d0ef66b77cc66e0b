//! Whether the limits leave a place for one more node, and if not, who has taken them.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Limit, Reason};

use super::Admission;
use crate::fleet::Roster;
use crate::wait::{Wait, some_of};

/// A ConfigMap holds 1 MiB; the rest is left for what is not a hold.
const HOLD_BYTES: usize = 800 << 10;

/// The running count of what is out, as one pass admits nodes.
pub(super) struct Load {
    pub held: BTreeMap<String, String>,
    pub hold_bytes: usize,
    pub cluster_wide: usize,
    /// For the rollout at hand.
    pub selected: usize,
    pub selected_held: usize,
    pub domains: BTreeSet<String>,
    pub own: usize,
}

/// What a compartment has room for.
pub(super) struct Places {
    pub ceiling: usize,
    pub taken: usize,
    /// How many more of this rollout's nodes may be at work.
    pub left: usize,
}

/// The limit that keeps a node from starting.
pub(super) enum Obstacle {
    Ledger,
    Ceiling,
    Limit { limit: usize, cluster_wide: bool },
    Domain,
    ControlPlane(String),
}

pub(super) fn hold_bytes(node: &str, compartment: Option<&String>) -> usize {
    node.len() + compartment.map_or(0, String::len) + 110
}

impl Admission<'_> {
    pub(super) fn is_out(&self, load: &Load, node: &str) -> bool {
        load.held.contains_key(node) || !self.leniency.unavailability && self.unavailability.down.contains_key(node)
    }

    pub(super) fn obstacle(&self, roster: &Roster, node: &str, load: &Load, places: &Places) -> Option<Obstacle> {
        let (rollout, standing) = (&roster.rollout, &roster.standings[node]);
        let costs = !self.is_out(load, node);
        // A node that is cordoned by hand costs nothing, but whoever cordoned it may lift that at any
        // time. So the nodes in the hands of rollouts stay within the limit by themselves, too.
        let is_held = load.held.contains_key(node);
        let exceeds = |limit: Option<Limit>, of: usize, out: usize, held: usize| {
            let used = if costs {
                out
            } else if is_held {
                load.own
            } else {
                held
            };
            limit.map(|limit| limit.of(of)).filter(|limit| used >= *limit)
        };
        if load.hold_bytes > HOLD_BYTES {
            Some(Obstacle::Ledger)
        } else if !is_held && places.taken >= places.ceiling {
            Some(Obstacle::Ceiling)
        } else if let Some(limit) = exceeds(rollout.max_unavailable, roster.size(), load.selected, load.selected_held) {
            Some(Obstacle::Limit { limit, cluster_wide: false })
        } else if let Some(limit) =
            exceeds(self.settings.max_unavailable, self.nodes.len(), load.cluster_wide, load.held.len())
        {
            Some(Obstacle::Limit { limit, cluster_wide: true })
        } else if costs
            && rollout.failure_domain().is_some()
            && load.domains.iter().any(|domain| *domain != standing.domain)
        {
            Some(Obstacle::Domain)
        } else if standing.control_plane && standing.disruptive {
            let turn = self.ledger.control_plane.iter().filter(|other| *other != node);
            let unready = self.control_planes.iter().filter(|other| *other != node && !self.nodes[*other].is_ready());
            unready.map(|other| (other, "is not Ready")).chain(turn.map(|other| (other, "has the turn"))).next().map(
                |(other, state)| {
                    Obstacle::ControlPlane(format!("control-plane nodes go one at a time, and {other} {state}"))
                },
            )
        } else {
            None
        }
    }

    pub(super) fn explain(&self, obstacle: Obstacle, roster: &Roster, index: usize, load: &Load) -> Wait {
        let selected = |node: &str| roster.standings.get(node).is_some_and(|standing| standing.selected);
        let name = &roster.rollout.name;
        // Its own nodes change all the time and are no news, so only the others are named.
        let others = |counts: &dyn Fn(&str) -> bool| {
            let is_own =
                |node: &str| load.held.get(node) == Some(name) && !roster.standings.get(node).is_some_and(|s| s.failed);
            some_of(self.unavailability.describe(&load.held, |node| counts(node) && !is_own(node)), 5)
        };
        let used_up = |reason, what: String, others: String| match others.as_str() {
            "" => Wait::new(Reason::Budget, format!("{what} is used up by the nodes at work")),
            others => Wait::new(reason, format!("{what} is used up, among others by {others}")),
        };
        match obstacle {
            Obstacle::Ledger => Wait::new(Reason::Budget, "as many nodes are at work as the ledger holds"),
            Obstacle::ControlPlane(message) => Wait::new(Reason::ControlPlane, message),
            Obstacle::Ceiling => {
                let ceiling = roster.rollout.compartments[index].ceiling(roster.tallies[index].nodes);
                let here = |node: &str| {
                    selected(node) && load.held.contains_key(node) && roster.standings[node].compartment == index
                };
                used_up(Reason::Budget, format!("the budget of {ceiling}"), others(&here))
            }
            Obstacle::Limit { limit, cluster_wide: true } => {
                used_up(Reason::MaxUnavailable, format!("MAX_UNAVAILABLE of {limit}"), others(&|_| true))
            }
            Obstacle::Limit { limit, .. } => {
                used_up(Reason::MaxUnavailable, format!("maxUnavailable of {limit}"), others(&selected))
            }
            Obstacle::Domain => {
                let domains = some_of(load.domains.iter().map(|domain| format!("{domain:?}")), 3);
                let among =
                    Some(others(&selected)).filter(|others| !others.is_empty()).map(|others| format!(": {others}"));
                Wait::new(
                    Reason::FailureDomain,
                    format!("nodes of failure domain {domains} are out{}", among.unwrap_or_default()),
                )
            }
        }
    }
}
