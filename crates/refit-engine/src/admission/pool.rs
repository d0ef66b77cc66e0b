//! A rollout's nodes, with the totals and queues kept current change by change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::{Duration, Reason};

use super::batch::Progress;
use super::{CheckQueue, Member, QueueReport, Rank, Role, Tie};
use crate::Rollout;
use crate::rollout::{Matches, has_match, precedence};
use crate::stored::{Account, History, Run};

/// One compartment's nodes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// Before overlaps are settled.
    matching: usize,
    pub nodes: usize,
    pub finished: usize,
    pub skipped: usize,
    pub failed: usize,
    pub queue: BTreeSet<Rank>,
    /// The members that have each tie.
    pub tied: BTreeMap<Tie, BTreeSet<String>>,
}

/// What one node's decision needs to know of the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Signals {
    /// But for those that `skipUnavailable` passes over.
    pub are_all_finished: bool,
    pub is_evicting: bool,
    pub are_cordons_pending: bool,
    /// `controlPlaneFirst` holds the workers.
    pub control_plane_goes_first: bool,
    /// The compartments in which a node with no protected pod waits for a place.
    pub free_nodes_wait: Matches,
}

pub(crate) struct Pool {
    pub rollout: Arc<Rollout>,
    /// As it is stored, or why it cannot be read.
    pub history: Result<History, String>,
    pub members: BTreeMap<String, Member>,
    /// One for each compartment.
    pub tallies: Vec<Tally>,
    pub unverified: BTreeSet<String>,
    pub control_plane: BTreeSet<String>,
    /// The members that have a failure, each with when this process first saw it.
    pub failing: BTreeMap<String, Timestamp>,
    /// The highest ticket and epoch that any member has shown.
    pub newest_ticket: u64,
    pub newest_epoch: u32,
    /// The ticket of each member's last turn.
    pub tickets: BTreeSet<u64>,
    /// The highest epoch in which a member has had a turn at the work that the rollout has now.
    pub epoch_of_work: Option<u32>,
    /// What the last admission found.
    pub report: QueueReport,
    pub checks: CheckQueue,
    /// Set by a plan, in place of what the account has measured.
    pub node_time: Option<Duration>,
    /// Something that the status shows may have changed.
    pub is_status_due: bool,
    precedence: Vec<usize>,
    signals: Signals,
    evicting: usize,
    owing_cordon: usize,
}

impl Pool {
    pub fn new(rollout: Rollout, checks: CheckQueue) -> Self {
        Self {
            checks,
            node_time: None,
            tallies: vec![Tally::default(); rollout.compartments.len()],
            rollout: Arc::new(rollout),
            members: BTreeMap::new(),
            unverified: BTreeSet::new(),
            control_plane: BTreeSet::new(),
            history: Ok(History::default()),
            failing: BTreeMap::new(),
            newest_ticket: 0,
            newest_epoch: 0,
            tickets: BTreeSet::new(),
            epoch_of_work: None,
            report: QueueReport::default(),
            is_status_due: true,
            precedence: Vec::new(),
            signals: Signals::default(),
            evicting: 0,
            owing_cordon: 0,
        }
    }

    pub fn signals(&self) -> Signals {
        self.signals
    }

    /// Whether nodes have begun the rollout's work in a run that comes after this one.
    pub fn is_past(&self, run: &Run) -> bool {
        run.work != self.rollout.work && self.epoch_of_work >= Some(run.epoch)
    }

    /// Whether its revision has reached the nodes that could be had, at any time.
    pub fn has_completed(&self) -> bool {
        self.history.as_ref().is_ok_and(|history| history.has_completed_revision(&self.rollout.declared.revision))
    }

    /// Whether every node that a rollback has to take back is back.
    pub fn has_rolled_back(&self, account: &Account) -> bool {
        let is_back = |member: &Member| !member.has_work_to_undo && member.custody.is_over() && !member.has_failed();
        account.run.revision == self.rollout.revision && account.lost.is_empty() && self.members.values().all(is_back)
    }

    /// The compartments in the order in which they claim nodes.
    pub fn precedence(&self) -> &[usize] {
        &self.precedence
    }

    /// The members that count as the rollout's nodes.
    pub fn nodes(&self) -> impl Iterator<Item = (&String, &Member)> + Clone {
        self.members.iter().filter(|(_, member)| member.counts())
    }

    pub fn size(&self) -> usize {
        self.tallies.iter().map(|tally| tally.nodes).sum()
    }

    pub fn queued(&self) -> impl Iterator<Item = &Rank> {
        self.tallies.iter().flat_map(|tally| &tally.queue)
    }

    /// The queued nodes whose drains would wait for no pod, and neither would those of their groups.
    pub(super) fn free_nodes<'a>(&'a self, account: &'a Account) -> impl Iterator<Item = &'a Rank> {
        self.tallies.iter().flat_map(|tally| self.free_nodes_of(tally, account))
    }

    /// Nodes in their turn are left out. Their decisions follow from this, and must not change it in return.
    fn free_nodes_of<'a>(&'a self, tally: &'a Tally, account: &'a Account) -> impl Iterator<Item = &'a Rank> {
        let is_in_its_turn = |node: &String| account.has_active_slot(node) || self.members[node].has_open_turn();
        let is_free = |node: &String| self.members[node].rank.as_ref().is_some_and(Rank::is_free);
        tally.queue.iter().filter(move |rank| {
            let group = rank.group.clone().and_then(|value| tally.tied.get(&Tie::Group(value)));
            let mut waiting = group.into_iter().flatten().filter(|node| !is_in_its_turn(node));
            rank.is_free() && !is_in_its_turn(&rank.node) && waiting.all(is_free)
        })
    }

    pub(super) fn progress(&self, compartment: usize, account: &Account) -> Progress {
        let tally = &self.tallies[compartment];
        let lost =
            account.lost.iter().filter(|lost| self.rollout.compartment_index(lost.slot.compartment()) == compartment);
        let failed = lost.clone().filter(|lost| lost.has_failed).count();
        Progress { nodes: tally.nodes + lost.count(), finished: tally.finished, failed: tally.failed + failed }
    }

    /// Returns whether anything changed.
    pub fn put(&mut self, node: &str, member: Option<Member>, now: Timestamp) -> bool {
        if self.members.get(node) == member.as_ref() {
            return false;
        }
        if member.as_ref().is_some_and(|member| member.failure.is_some()) {
            self.failing.entry(node.into()).or_insert(now);
        } else {
            self.failing.remove(node);
        }
        if let Some(old) = self.members.remove(node) {
            self.count(node, &old, false);
            old.turn.iter().for_each(|turn| _ = self.tickets.remove(&turn.ticket));
        }
        if let Some(new) = member {
            self.count(node, &new, true);
            if let Some(turn) = &new.turn {
                self.tickets.insert(turn.ticket);
                self.newest_ticket = self.newest_ticket.max(turn.ticket);
                self.newest_epoch = self.newest_epoch.max(turn.epoch);
                self.epoch_of_work = self.epoch_of_work.max((turn.work == self.rollout.work).then_some(turn.epoch));
            }
            self.members.insert(node.into(), new);
        }
        self.is_status_due = true;
        true
    }

    /// Adds a member to the totals, or takes it out of them.
    fn count(&mut self, node: &str, member: &Member, adds: bool) {
        if !member.counts() {
            return;
        }
        let count = |total: &mut usize, applies: bool| match (applies, adds) {
            (true, true) => *total += 1,
            (true, false) => *total -= 1,
            (false, _) => {}
        };
        count(&mut self.evicting, member.disruption.evicts());
        count(&mut self.owing_cordon, member.disruption.owes_cordon());
        for (index, tally) in self.tallies.iter_mut().enumerate() {
            count(&mut tally.matching, has_match(member.group.matches, index));
        }
        let tally = &mut self.tallies[member.group.compartment];
        count(&mut tally.nodes, true);
        count(&mut tally.finished, member.is_finished());
        count(&mut tally.skipped, member.is_out_of_reach && self.rollout.skips_unavailable());
        count(&mut tally.failed, member.has_failed());
        if let Some(rank) = &member.rank {
            toggle(&mut tally.queue, rank.clone(), adds);
        }
        for tie in &member.ties {
            let nodes = tally.tied.entry(tie.clone()).or_default();
            toggle(nodes, node.into(), adds);
            if nodes.is_empty() {
                tally.tied.remove(tie);
            }
        }
        if member.custody.is_unverified {
            toggle(&mut self.unverified, node.into(), adds);
        }
        if member.role == Role::ControlPlane {
            toggle(&mut self.control_plane, node.into(), adds);
        }
    }

    /// A node that was passed over when protected nodes started has some other cause to wait. It must not send them
    /// back, or they would come and go for ever.
    fn where_free_nodes_wait(&self, account: &Account) -> Matches {
        if self.rollout.spec.pod_non_interrupt_labels.is_none() {
            return Matches::default();
        }
        let passed_over = &self.report.hindsight.passed_over;
        let waits = |rank: &Rank| !passed_over.contains(&rank.node);
        let full = self.report.waits.iter().filter(|(compartment, wait)| {
            matches!(wait.reason, Reason::Batch | Reason::Budget | Reason::MaxUnavailable)
                && self.free_nodes_of(&self.tallies[**compartment], account).any(waits)
        });
        full.map(|(compartment, _)| 1 << compartment).fold(0, |all, one| all | one)
    }

    /// Nodes that a new ledger admits must not step back for those that it admits with them.
    pub fn note_ledger(&mut self, account: &Account) {
        self.signals.free_nodes_wait &= self.where_free_nodes_wait(account);
    }

    /// Works out the signals again. Returns them as they were, and whether overlapping compartments
    /// now claim nodes in another order.
    pub fn refresh(&mut self, account: Option<&Account>) -> (Signals, bool) {
        let is_counted = self.tallies.iter().all(|tally| tally.finished + tally.skipped == tally.nodes);
        // A Node that has been deleted is no member, and is not finished either.
        let mut missing = account.into_iter().flat_map(|account| {
            let slots = account
                .slots
                .iter()
                .filter(|(name, slot)| self.members.get(*name).is_none_or(|m| m.identity != slot.node));
            slots.map(|(_, slot)| slot).chain(account.lost.iter().map(|lost| &lost.slot))
        });
        let is_control_plane_unfinished = || {
            self.control_plane.iter().any(|name| !self.members[name].is_finished())
                || missing.clone().any(|slot| slot.control_plane)
        };
        let signals = Signals {
            control_plane_goes_first: self.rollout.takes_control_plane_first() && is_control_plane_unfinished(),
            free_nodes_wait: account.map(|account| self.where_free_nodes_wait(account)).unwrap_or_default(),
            are_all_finished: is_counted && missing.next().is_none(),
            is_evicting: self.evicting > 0,
            are_cordons_pending: self.evicting > 0 && self.owing_cordon > 0,
        };
        let order = precedence(&self.rollout.compartments, |index| self.tallies[index].matching);
        let is_reordered = order != self.precedence;
        self.precedence = order;
        (std::mem::replace(&mut self.signals, signals), is_reordered)
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, is_present: bool) {
    match is_present {
        true => set.insert(item),
        false => set.remove(&item),
    };
}
