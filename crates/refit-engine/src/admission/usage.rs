//! How much of its limits a rollout has used: who is out, and where they count.

use std::collections::{BTreeMap, BTreeSet};

use refit_placement::Node;

use super::probation::Nodes;
use super::{Context, Held, Hold, Pool};
use crate::Ledger;
use crate::stored::{LostNode, Record, Slot};

/// A domain that was recorded under another key, or under one that is not known, is taken for one of its own.
const UNKNOWN_DOMAIN: &str = "(unknown)";

/// How far out of service a node is. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    InService,
    /// Not Ready, or cordoned by someone else.
    Down,
    /// The same, and a rollout may be the cause. It counts against budgets, but was given no place in them.
    LeftDown,
    /// In the hands of some rollout.
    Held,
    /// It has a slot of the rollout at hand.
    Admitted,
}

/// How many nodes are at each level.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Count([usize; 5]);

impl Count {
    /// The nodes that a node at this level competes with: those that are further out.
    ///
    /// So a node that is down already can start while others use up the limit, as that takes nothing more out
    /// of service. But whoever cordoned it may lift that at any time, so the nodes in the hands of rollouts stay
    /// within the limit by themselves.
    pub fn beyond(self, level: Level) -> usize {
        self.0[level as usize + 1..].iter().sum()
    }

    fn shift(&mut self, from: Level, to: Level) {
        self.0[from as usize] = self.0[from as usize].saturating_sub(1);
        self.0[to as usize] += 1;
    }
}

/// Where a node counts in the rollout at hand. With no compartment it counts in all of them.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub compartment: Option<usize>,
    pub domain: &'a str,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub cluster: Count,
    /// Among the rollout's own nodes.
    pub rollout: Count,
    pub compartments: Vec<Count>,
    pub domains: BTreeMap<String, Count>,
}

pub(super) fn level(cx: &Context, held: &Held, ledger: &Ledger, rollout: &str, node: &str) -> Level {
    let is_in_hand = |pool: &Pool| {
        let is_shown = pool.members.get(node).is_some_and(|member| member.custody.hold == Hold::InHand);
        is_shown || ledger.accounts[&pool.rollout.name].has_active_slot(node)
    };
    if ledger.accounts[rollout].has_active_slot(node) {
        Level::Admitted
    } else if held.contains_key(node) {
        if cx.pools.iter().any(is_in_hand) { Level::Held } else { Level::LeftDown }
    } else if cx.unavailability.down.contains_key(node) {
        Level::Down
    } else {
        Level::InService
    }
}

/// The lost nodes, each once, with the rollout that lost it; this rollout's own come first.
pub(crate) fn lost_nodes_of<'a>(ledger: &'a Ledger, rollout: &str) -> Vec<(&'a String, &'a LostNode)> {
    let mut lost: Vec<_> =
        ledger.accounts.iter().flat_map(|(name, a)| a.lost.iter().map(move |lost| (name, lost))).collect();
    lost.sort_by_key(|(name, _)| *name != rollout);
    let mut seen = BTreeSet::new();
    lost.retain(|(_, lost)| seen.insert((&lost.name, &lost.slot.node)));
    lost
}

impl Usage {
    pub(super) fn of(cx: &Context, pool: &Pool, ledger: &Ledger, held: &Held, nodes: &Nodes) -> Self {
        let (name, mut usage) = (&pool.rollout.name, Self::default());
        usage.compartments.resize(pool.tallies.len(), Count::default());
        let down = cx.unavailability.down.keys().filter(|node| !held.contains_key(*node));
        for node in held.keys().chain(down) {
            let level = level(cx, held, ledger, name, node);
            let member = pool.members.get(node).filter(|member| member.counts() || member.custody.is_held());
            let place = match member {
                Some(member) => {
                    Some(Place { compartment: Some(member.group.compartment), domain: &member.group.domain })
                }
                None if level == Level::Down => None,
                None if cx.pools.iter().all(|owner| owner.rollout.name != held[node]) => {
                    nodes.get(node).and_then(|stored| place_by_record(pool, stored, &held[node]))
                }
                None => cx.pools.iter().find_map(|owner| place_by_holder(pool, owner, ledger, node)),
            };
            usage.shift(place, Level::InService, level);
        }
        for (owner, lost) in lost_nodes_of(ledger, name) {
            let level = if owner == name && !lost.has_failed { Level::Admitted } else { Level::Held };
            let owner = cx.pools.iter().find(|other| other.rollout.name == *owner);
            usage.shift(owner.and_then(|owner| place_by_slot(pool, owner, &lost.slot)), Level::InService, level);
        }
        usage
    }

    /// Moves a node to another level. With no place it counts only in the cluster.
    pub(super) fn shift(&mut self, place: Option<Place>, from: Level, to: Level) {
        self.cluster.shift(from, to);
        let Some(Place { compartment, domain }) = place else { return };
        self.rollout.shift(from, to);
        match compartment {
            Some(index) => self.compartments[index].shift(from, to),
            None => self.compartments.iter_mut().for_each(|count| count.shift(from, to)),
        }
        self.domains.entry(domain.into()).or_default().shift(from, to);
    }
}

/// Where a node counts that has no labels left to tell, by what `owner` recorded when it admitted the node.
fn place_by_holder<'a>(pool: &Pool, owner: &'a Pool, ledger: &'a Ledger, node: &str) -> Option<Place<'a>> {
    if let Some(slot) = ledger.accounts[&owner.rollout.name].slots.get(node) {
        return place_by_slot(pool, owner, slot);
    }
    let turn = owner.members.get(node).filter(|member| member.custody.is_held())?.turn.as_ref()?;
    place_as_peer(pool, owner, &turn.peers, &turn.domain)
}

/// The same for a node whose holder was removed by force, and has neither a pool nor an account.
fn place_by_record(pool: &Pool, node: &Node, holder: &str) -> Option<Place<'static>> {
    let turn = Record::of(node, holder).ok()?.turn?;
    turn.peers.contains(&pool.rollout.name).then_some(Place { compartment: None, domain: UNKNOWN_DOMAIN })
}

fn place_by_slot<'a>(pool: &Pool, owner: &Pool, slot: &'a Slot) -> Option<Place<'a>> {
    if owner.rollout.name != pool.rollout.name {
        return place_as_peer(pool, owner, &slot.peers, &slot.domain);
    }
    let compartment = pool.rollout.compartments.iter().position(|compartment| compartment.name == slot.compartment());
    Some(Place { compartment, domain: &slot.domain })
}

fn place_as_peer<'a>(pool: &Pool, owner: &Pool, peers: &[String], domain: &'a str) -> Option<Place<'a>> {
    let domain = if owner.rollout.failure_domain() == pool.rollout.failure_domain() { domain } else { UNKNOWN_DOMAIN };
    peers.contains(&pool.rollout.name).then_some(Place { compartment: None, domain })
}
