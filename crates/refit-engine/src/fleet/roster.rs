//! How each node stands in one rollout, with the totals and queues kept current change by change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::{NodeKey, Progress, Stage, State};
use refit_placement::Node;

use crate::Rollout;
use crate::compartment::{self, Matches};
use crate::record::{Ending, Record, Turn};
use crate::wait::Wait;

/// A place in the queue; the least goes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// It has no work under way that needs finishing.
    pub starts_anew: bool,
    protected: bool,
    weight: Reverse<i64>,
    inherited: Reverse<bool>,
    /// Nodes that missed the last rollout go before those that had it.
    epoch: u32,
    created: Timestamp,
    pub node: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Standing {
    pub uid: String,
    pub selected: bool,
    matches: Matches,
    pub compartment: usize,
    pub domain: String,
    pub control_plane: bool,
    /// As stored on the node.
    pub turn: Option<Turn>,
    /// What is stored on the node says that this rollout has it out.
    pub engaged: bool,
    /// What the node shows once its patch is stored, and what the rollout shows of it now.
    pub shows: Progress,
    pub progress: Progress,
    pub finished: bool,
    pub failed: bool,
    pub retired: bool,
    pub has_traces: bool,
    pub disruptive: bool,
    pub wants_turn: bool,
    pub owes_cordon: bool,
    pub evicts: bool,
    pub rank: Option<Rank>,
    pub wait: Option<Wait>,
    /// Stage, state and restarts of each package of the spec.
    pub entries: Vec<Option<(Stage, State, u32)>>,
}

impl Standing {
    pub fn new(
        rollout: &Rollout,
        roster: Option<&Roster>,
        node: &Node,
        selected: bool,
        record: Option<&Record>,
    ) -> Self {
        let matches = compartment::matches(&rollout.compartments, &node.labels);
        let precedence = roster.map_or(&[][..], |roster| &roster.precedence);
        Self {
            uid: node.uid.clone(),
            selected,
            matches,
            compartment: compartment::claimant(&rollout.compartments, precedence, matches),
            domain: rollout.failure_domain().and_then(|key| node.labels.get(key)).cloned().unwrap_or_default(),
            control_plane: node.is_control_plane(),
            turn: record.and_then(|record| record.turn),
            engaged: node.annotations.contains_key(rollout.key(NodeKey::Cordon))
                || record.is_some_and(|r| r.is_open() || r.drain.is_some() || r.interrupt.is_some()),
            ..Self::default()
        }
    }

    pub fn has_failed(&self) -> bool {
        self.turn.is_some_and(|turn| turn.ending == Some(Ending::Failed))
    }

    pub fn queue(&mut self, rollout: &Rollout, node: &Node, resumes: bool, protected: bool, inherited: bool) {
        let weight =
            rollout.spec.node_affinity.as_ref().map_or(0, |affinity| affinity.weight(&node.name, &node.labels));
        self.rank = Some(Rank {
            starts_anew: !resumes,
            protected,
            weight: Reverse(weight),
            inherited: Reverse(inherited),
            epoch: self.turn.filter(|turn| turn.ending == Some(Ending::Done)).map_or(0, |turn| turn.epoch),
            created: node.created,
            node: node.name.clone(),
        });
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// Before overlaps are settled.
    matching: usize,
    pub nodes: usize,
    pub finished: usize,
    pub failed: usize,
    pub queue: BTreeSet<Rank>,
    /// Why the queue does not move.
    pub wait: Option<Wait>,
}

/// What one node's decision needs to know of the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Signals {
    pub all_finished: bool,
    pub evicting: bool,
    pub cordons_pending: bool,
}

pub(crate) struct Roster {
    pub rollout: Arc<Rollout>,
    pub standings: BTreeMap<String, Standing>,
    pub tallies: Vec<Tally>,
    /// The compartments in the order in which they claim nodes.
    precedence: Vec<usize>,
    signals: Signals,
    evicting: usize,
    owing_cordon: usize,
    /// Nodes whose pods were found to have nowhere to go.
    pub unplaced: BTreeMap<String, Wait>,
    pub awaiting_approval: Option<u32>,
    pub next_window: Option<Timestamp>,
    pub status_due: bool,
    pub status_written: Timestamp,
}

impl Roster {
    pub fn new(rollout: Rollout) -> Self {
        Self {
            tallies: vec![Tally::default(); rollout.compartments.len()],
            rollout: Arc::new(rollout),
            standings: BTreeMap::new(),
            precedence: Vec::new(),
            signals: Signals::default(),
            evicting: 0,
            owing_cordon: 0,
            unplaced: BTreeMap::new(),
            awaiting_approval: None,
            next_window: None,
            status_due: true,
            status_written: Timestamp::MIN,
        }
    }

    pub fn signals(&self) -> Signals {
        self.signals
    }

    pub fn selected(&self) -> impl Iterator<Item = (&String, &Standing)> + Clone {
        self.standings.iter().filter(|(_, standing)| standing.selected)
    }

    pub fn size(&self) -> usize {
        self.tallies.iter().map(|tally| tally.nodes).sum()
    }

    /// Returns whether anything changed.
    pub fn put(&mut self, node: &str, standing: Option<Standing>) -> bool {
        if self.standings.get(node) == standing.as_ref() {
            return false;
        }
        if let Some(old) = self.standings.remove(node) {
            self.count(&old, -1);
        }
        if let Some(new) = standing {
            self.count(&new, 1);
            self.standings.insert(node.into(), new);
        }
        self.status_due = true;
        true
    }

    fn count(&mut self, standing: &Standing, change: isize) {
        let add = |total: &mut usize, counts: bool| *total = total.saturating_add_signed(change * isize::from(counts));
        if !standing.selected {
            return;
        }
        add(&mut self.evicting, standing.evicts);
        add(&mut self.owing_cordon, standing.owes_cordon);
        for (i, tally) in self.tallies.iter_mut().enumerate() {
            add(&mut tally.matching, compartment::has_match(standing.matches, i));
        }
        let tally = &mut self.tallies[standing.compartment];
        add(&mut tally.nodes, true);
        add(&mut tally.finished, standing.finished);
        add(&mut tally.failed, standing.failed);
        match &standing.rank {
            Some(rank) if change > 0 => _ = tally.queue.insert(rank.clone()),
            Some(rank) => _ = tally.queue.remove(rank),
            None => {}
        }
    }

    /// Takes in the standings that have changed. Returns the signals as they were, and whether
    /// overlapping compartments now claim nodes in another order.
    pub fn refresh(&mut self) -> (Signals, bool) {
        let precedence = compartment::precedence(&self.rollout.compartments, |i| self.tallies[i].matching);
        let signals = Signals {
            all_finished: self.tallies.iter().all(|tally| tally.finished == tally.nodes),
            evicting: self.evicting > 0,
            cordons_pending: self.evicting > 0 && self.owing_cordon > 0,
        };
        let reordered = precedence != self.precedence;
        self.precedence = precedence;
        (std::mem::replace(&mut self.signals, signals), reordered)
    }
}
