//! A rollout's nodes as status, metrics and the plan count them: the members, and the lost ones.

use std::collections::BTreeMap;

use refit_api::{BatchState, CompartmentStatus, Progress, Reason};

use crate::admission::{Pool, lost_wait};
use crate::stored::Account;
use crate::wait::Wait;

pub(crate) struct Survey<'a> {
    pub pool: &'a Pool,
    pub account: &'a Account,
    /// The names of the nodes with each status.
    pub groups: BTreeMap<Progress, Vec<&'a str>>,
    /// A lost node stands in for a new Node of its name.
    lost: BTreeMap<&'a str, (Progress, Wait)>,
}

/// A node that waits.
pub(crate) struct Waiting<'s> {
    pub node: &'s str,
    pub wait: &'s Wait,
    /// Set if the wait is that of this compartment's whole queue.
    pub compartment: Option<usize>,
}

impl<'a> Survey<'a> {
    pub fn new(pool: &'a Pool, account: &'a Account) -> Self {
        let lost = account.lost.iter().map(|lost| {
            let progress = if lost.has_failed { Progress::Erroring } else { Progress::InProgress };
            (lost.name.as_str(), (progress, lost_wait(lost, &pool.rollout)))
        });
        let lost: BTreeMap<_, _> = lost.collect();
        let members = pool.nodes().map(|(name, member)| (name.as_str(), member.shown.progress));
        let members = members.filter(|(name, _)| !lost.contains_key(name));
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, progress) in members.chain(lost.iter().map(|(name, (progress, _))| (*name, *progress))) {
            groups.entry(progress).or_default().push(name);
        }
        Self { pool, account, groups, lost }
    }

    pub fn size(&self) -> usize {
        self.groups.values().map(Vec::len).sum()
    }

    pub fn count(&self, progress: Progress) -> usize {
        self.groups.get(&progress).map_or(0, Vec::len)
    }

    /// The unfinished nodes that `skipUnavailable` passes over.
    pub fn skipped(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let skips = self.pool.rollout.skips_unavailable();
        self.pool.nodes().filter(move |(_, member)| skips && member.is_out_of_reach).map(|(name, _)| name)
    }

    /// The nodes that differ from packages which they have finished, each with how.
    pub fn drift(&self) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a> {
        self.pool.nodes().filter_map(|(name, member)| Some((name, member.shown.drift.as_ref()?)))
    }

    /// The rollout as a whole.
    pub fn progress(&self) -> Progress {
        use Progress::*;
        let rollout = &self.pool.rollout;
        let is_complete = self.pool.signals().are_all_finished
            && self.count(Complete) + self.skipped().count() == self.size()
            && self.account.slots.values().all(|slot| !slot.is_active() && rollout.skips_unavailable());
        let is_rolled_back = rollout.held_rollback().is_some();
        match () {
            () if rollout.paused => Paused,
            () if is_complete && rollout.fault.is_none() && !is_rolled_back => Complete,
            () if rollout.disabled => Disabled,
            () if rollout.fault.is_some() => Blocked,
            () if self.count(InProgress) > 0 => InProgress,
            () if self.count(Erroring) > 0 => Erroring,
            () if self.count(Blocked) > 0 && !self.waits_as_planned() => Blocked,
            () if is_rolled_back && self.pool.has_rolled_back(self.account) => Blocked,
            () => Waiting,
        }
    }

    /// Whether other nodes will start once a soak, the schedule or an approval lets them.
    fn waits_as_planned(&self) -> bool {
        use Reason::*;
        let mut waits = self.pool.report.waits.values();
        waits.any(|wait| matches!(wait.reason, Soak | OutsideWindow | Freeze | ApprovalRequired))
    }

    pub fn waits(&self) -> impl Iterator<Item = Waiting<'_>> {
        let report = &self.pool.report;
        let members = self.pool.members.iter().filter(|(name, _)| !self.lost.contains_key(name.as_str()));
        let members = members.filter_map(move |(node, member)| {
            let is_queued = member.rank.is_some() && !self.account.has_active_slot(node);
            if let Some(wait) = member.shown.wait.as_ref().or(report.unplaced.get(node).filter(|_| is_queued)) {
                return Some(Waiting { node, wait, compartment: None });
            }
            let compartment = member.group.compartment;
            Some(Waiting {
                node,
                wait: report.waits.get(&compartment).filter(|_| is_queued)?,
                compartment: Some(compartment),
            })
        });
        members.chain(self.lost.iter().map(|(node, (_, wait))| Waiting { node, wait, compartment: None }))
    }

    pub fn compartment(&self, index: usize) -> CompartmentStatus {
        let (compartment, tally) = (&self.pool.rollout.compartments[index], &self.pool.tallies[index]);
        let batches = self.account.run.batches.get(&compartment.name);
        let state = batches.map(|batches| batches.state.clone()).unwrap_or_default();
        let here = self.pool.nodes().filter(|(_, member)| member.group.compartment == index);
        CompartmentStatus {
            batch_state: compartment
                .strategy
                .map(|_| BatchState { current_batch: state.current_batch.max(1), ..state }),
            matched: tally.nodes,
            ceiling: compartment.ceiling(tally.nodes),
            in_progress: here.filter(|(_, member)| member.shown.progress == Progress::InProgress).count(),
            completed: tally.finished,
            progress_percent: tally.finished * 100 / tally.nodes.max(1),
        }
    }
}
