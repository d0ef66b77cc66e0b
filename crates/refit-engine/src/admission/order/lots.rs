//! Reads a queue as lots: nodes that start together or not at all.
//!
//! The nodes of a `keepTogether` group are one unit, and any other node is a unit by itself. Units that share jobs make
//! up a lot. What exceeds the limit is cut where that stops the fewest jobs twice.

use std::collections::{VecDeque, btree_set};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{is_undoing, split};
use crate::admission::member::Tier;
use crate::admission::pool::Tally;
use crate::admission::{Pool, Rank, Start};

/// What a node has in common with others that it should start with.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tie {
    /// A value of the `keepTogether` label.
    Group(String),
    Job(Arc<str>),
}

impl Tie {
    pub fn group(&self) -> Option<&String> {
        if let Self::Group(value) = self { Some(value) } else { None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Jobs {
    Whole,
    /// Each unit is a lot, as is each node of a group that exceeds the limit. Those of one job still follow each other.
    Split,
}

type Unit<'a> = Vec<&'a Rank>;

pub(super) struct Lot<'a> {
    pub ranks: Vec<&'a Rank>,
    /// A node that belongs to it, and whose checks have yet to say whether it has work.
    pub awaits: Option<&'a str>,
    /// The node at whose place in the queue it stands.
    leader: &'a Rank,
}

impl<'a> Lot<'a> {
    pub fn of(rank: &'a Rank) -> Self {
        Self { ranks: vec![rank], awaits: None, leader: rank }
    }

    pub fn tier(&self) -> Tier {
        self.leader.tier()
    }
}

pub(super) struct Lots<'a> {
    pool: &'a Pool,
    tally: &'a Tally,
    limit: usize,
    jobs: Jobs,
    /// A batch that has passed the gates by a waiver takes only the nodes that the waiver is for.
    is_undoing: bool,
    /// The nodes that have a slot.
    busy: HashSet<String>,
    queue: btree_set::Iter<'a, Rank>,
    /// The nodes that have been looked at as part of some lot.
    seen: HashSet<&'a str>,
    /// For the nodes of each group that has been met.
    leaders: HashMap<&'a str, &'a Rank>,
    ready: VecDeque<Lot<'a>>,
}

impl<'a> Iterator for Lots<'a> {
    type Item = Lot<'a>;

    fn next(&mut self) -> Option<Lot<'a>> {
        while self.ready.is_empty() {
            let rank = self.queue.next()?;
            if self.is_excluded(rank) || self.seen.contains(rank.node.as_str()) {
                continue;
            }
            if !rank.start.needs_batch() || !rank.has_job && rank.group.is_none() {
                return Some(Lot::of(rank));
            }
            if self.leader(rank) == rank {
                self.gather(rank);
            }
        }
        self.ready.pop_front()
    }
}

impl<'a> Lots<'a> {
    pub fn new(pool: &'a Pool, compartment: usize, limit: usize, jobs: Jobs, busy: HashSet<String>) -> Self {
        let tally = &pool.tallies[compartment];
        Self {
            pool,
            tally,
            limit: limit.max(1),
            jobs,
            is_undoing: is_undoing(pool, compartment),
            busy,
            queue: tally.queue.iter(),
            seen: HashSet::default(),
            leaders: HashMap::default(),
            ready: VecDeque::new(),
        }
    }

    /// The node with its group and without its jobs. A group that goes whole is given only for its first node.
    pub fn with_group(&self, rank: &'a Rank) -> Option<Lot<'a>> {
        if self.is_excluded(rank) {
            return None;
        }
        if rank.group.is_none() || !rank.start.needs_batch() {
            return Some(Lot::of(rank));
        }
        let mut ranks = self.unit(rank);
        if ranks.len() > self.limit {
            ranks = vec![rank];
        }
        (ranks[0] == rank).then(|| Lot { awaits: self.awaited(&ranks), ranks, leader: rank })
    }

    fn is_excluded(&self, rank: &Rank) -> bool {
        self.is_undoing && rank.start == Start::Fresh || self.busy.contains(&rank.node)
    }

    /// A node that is tied to one of these, and whose checks are still running.
    fn awaited(&self, ranks: &[&'a Rank]) -> Option<&'a str> {
        let ties: HashSet<_> = ranks.iter().flat_map(|rank| self.ties(rank)).collect();
        let tied = ties.into_iter().flat_map(|tie| &self.tally.tied[tie]);
        tied.filter(|node| self.pool.members[*node].rank.is_none()).min().map(String::as_str)
    }

    /// A group goes when the most awkward of its nodes with the highest weight would.
    fn leader(&mut self, rank: &'a Rank) -> &'a Rank {
        if rank.group.is_some() && !self.leaders.contains_key(rank.node.as_str()) {
            let unit = self.unit(rank);
            let place = |rank: &&&Rank| (rank.releases, rank.has_protected_pod, rank.weight.0, rank.has_job);
            let leader = *unit.iter().rev().max_by_key(place).unwrap_or(&rank);
            self.leaders.extend(unit.iter().map(|member| (member.node.as_str(), leader)));
        }
        self.leaders.get(rank.node.as_str()).unwrap_or(&rank)
    }

    fn unit(&self, rank: &'a Rank) -> Unit<'a> {
        rank.group.clone().map_or(vec![rank], |value| self.tied_to(rank, &Tie::Group(value)))
    }

    /// The waiting nodes that have the tie and could be in one batch with `rank`, in the order of the queue.
    fn tied_to(&self, rank: &Rank, tie: &Tie) -> Vec<&'a Rank> {
        let domain = &self.pool.members[&rank.node].group.domain;
        let nodes = self.tally.tied.get(tie).into_iter().flatten().filter(|node| !self.busy.contains(*node));
        let members = nodes.map(|node| &self.pool.members[node]).filter(|member| member.group.domain == *domain);
        let mut ranks: Vec<_> =
            members.filter_map(|member| member.rank.as_ref()).filter(|other| other.start == rank.start).collect();
        ranks.sort();
        ranks
    }

    fn ties(&self, rank: &Rank) -> impl Iterator<Item = &'a Tie> + use<'a> {
        self.pool.members[&rank.node].ties.iter()
    }

    fn jobs_of(&self, unit: &[&Rank]) -> impl Iterator<Item = &'a Tie> {
        unit.iter().flat_map(|rank| self.ties(rank)).filter(|tie| tie.group().is_none())
    }

    fn gather(&mut self, leader: &'a Rank) {
        let own = self.unit(leader);
        self.seen.extend(own.iter().map(|rank| rank.node.as_str()));
        let is_oversized =
            own.len() > self.limit || self.jobs == Jobs::Split && self.size_of_group(leader) > self.limit;
        let mut units =
            if is_oversized { own.into_iter().map(|rank| vec![rank]).collect() } else { self.joined(own, leader) };
        let awaits = self.awaited(&units.concat());

        if self.jobs == Jobs::Split {
            return self.ready.extend(units.into_iter().map(|ranks| Lot { ranks, awaits, leader }));
        }
        if units.iter().map(Vec::len).sum::<usize>() > self.limit {
            let part = split::first_part(&self.as_pieces(&units), self.limit);
            units = part.into_iter().map(|index| std::mem::take(&mut units[index])).collect();
        }
        self.ready.push_back(Lot { ranks: units.concat(), awaits, leader });
    }

    /// With its finished nodes, so that the rest of a group which had to be split does not wait to go whole.
    fn size_of_group(&self, rank: &Rank) -> usize {
        if rank.group.is_none() {
            return 1;
        }
        let own = &self.pool.members[&rank.node].group;
        let groups = self.pool.nodes().map(|(_, member)| &member.group);
        groups
            .filter(|it| (&it.together, it.compartment, &it.domain) == (&own.together, own.compartment, &own.domain))
            .count()
    }

    /// The unit, and all those of the leader's tier that jobs lead to from there.
    fn joined(&mut self, first: Unit<'a>, leader: &'a Rank) -> Vec<Unit<'a>> {
        let (mut units, mut followed, mut index) = (vec![first], HashSet::default(), 0);
        while let Some(unit) = units.get(index) {
            let jobs: Vec<_> = self.jobs_of(unit).filter(|job| followed.insert(*job)).collect();
            for rank in jobs.into_iter().flat_map(|job| self.tied_to(leader, job)).collect::<Vec<_>>() {
                if self.seen.contains(rank.node.as_str()) || self.leader(rank).tier() != leader.tier() {
                    continue;
                }
                let unit = self.unit(rank);
                if unit.len() <= self.limit {
                    self.seen.extend(unit.iter().map(|rank| rank.node.as_str()));
                    units.push(unit);
                }
            }
            index += 1;
        }
        units
    }

    fn as_pieces(&self, units: &[Unit]) -> Vec<split::Piece> {
        let mut numbers = HashMap::default();
        let piece = |unit: &Unit| {
            let number = |job| {
                let next = numbers.len();
                *numbers.entry(job).or_insert(next)
            };
            split::Piece::new(unit.len(), self.jobs_of(unit).map(number).collect())
        };
        units.iter().map(piece).collect()
    }
}
