//! Which of a queue's nodes make up the next batch.
//!
//! The queue gives the tiers, which the user's weights decide. Within a tier, `lots` joins the nodes that should start
//! together, and `replicas` keeps apart those that should not. All of this only chooses: the constraints are asked
//! for every node.

mod lots;
mod replicas;
mod split;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use refit_api::{Placement, Reason};

pub(crate) use self::lots::Tie;
use self::lots::{Jobs, Lot, Lots};
use self::replicas::Replicas;
use super::constraints::Verdict;
use super::intake::{Intake, Objection};
use super::room::Room;
use super::{Hindsight, Pool, Rank, Start};
use crate::wait::Wait;

/// The search for nodes whose pods fit ends after this many that do not.
const MOST_MISSES: usize = 500;
/// How many lots are compared before the first is chosen.
const LOOKAHEAD: usize = 256;

pub(super) struct Filled {
    pub nodes: Vec<String>,
    pub unplaced: BTreeMap<String, Wait>,
    /// What has held back the rest of the queue, unless the batch is simply complete.
    pub wait: Option<Wait>,
}

/// What is done about a node whose pods have nowhere to go.
#[derive(Clone, Copy, PartialEq)]
enum Misfit {
    Skip,
    Take,
    DoNotLook,
}

/// Why the walk along the queue ends early.
enum End {
    /// A limit is used up, so only nodes that are out already can still start.
    Full,
    Done,
}

struct Filling<'f, 'a> {
    intake: &'f mut Intake<'a>,
    room: &'f mut Room<'a>,
    hindsight: &'f mut Hindsight,
    pool: &'a Pool,
    compartment: usize,
    size: usize,
    /// The most nodes that can ever start together.
    limit: usize,
    replicas: Replicas,
    picked: Vec<&'a Rank>,
    /// The rest are of one walk along the queue.
    jobs: Jobs,
    misfit: Misfit,
    unplaced: BTreeMap<String, Wait>,
    objection: Option<Objection<'a>>,
    /// The lots that have been left for lack of places, and one that waits for its checks.
    too_large: usize,
    unready: Option<&'a str>,
}

/// Admits up to `size` fresh nodes of the compartment.
pub(super) fn fill<'a>(
    intake: &mut Intake<'a>,
    room: &mut Room<'a>,
    hindsight: &mut Hindsight,
    pool: &'a Pool,
    compartment: usize,
    size: usize,
) -> Filled {
    let mut filling = Filling {
        limit: intake.limit(pool, compartment).min(size),
        intake,
        room,
        hindsight,
        pool,
        compartment,
        size,
        replicas: Replicas::default(),
        picked: Vec::new(),
        jobs: Jobs::Whole,
        misfit: Misfit::Skip,
        unplaced: BTreeMap::new(),
        objection: None,
        too_large: 0,
        unready: None,
    };
    filling.take(Jobs::Whole);
    // A job that stops twice is better than a rollout that stops for good.
    let may_end_by_itself = filling.intake.will_get_places_back(pool) || filling.replicas.has_waited;
    if !pool.tallies[compartment].tied.is_empty() && !may_end_by_itself {
        filling.take(Jobs::Split);
    }
    filling.finish()
}

/// Whether the compartment's next batch is of nodes that a rollback takes back.
pub(super) fn is_undoing(pool: &Pool, compartment: usize) -> bool {
    let mut queue = pool.tallies[compartment].queue.iter();
    let is_next = queue.find(|rank| rank.start.needs_batch()).is_some_and(|rank| rank.start == Start::Undo);
    is_next && !waits_for_untouched_control_plane(pool)
}

/// Under `controlPlaneFirst` no worker goes back until such a node is finished, so it must not wait for them.
fn waits_for_untouched_control_plane(pool: &Pool) -> bool {
    let starts = || pool.control_plane.iter().filter_map(|node| Some(pool.members[node].rank.as_ref()?.start));
    let is_only_fresh = starts().any(|start| start == Start::Fresh) && starts().all(|start| start != Start::Undo);
    pool.signals().control_plane_goes_first && is_only_fresh
}

impl<'a> Filling<'_, 'a> {
    fn take(&mut self, jobs: Jobs) {
        let placement = self.pool.rollout.drain.placement.unwrap_or_default();
        let end = self.walk(jobs, if placement == Placement::Ignore { Misfit::DoNotLook } else { Misfit::Skip });
        if !self.picked.is_empty() || !self.unplaced.is_empty() {
            self.hindsight.is_short_of_room =
                !self.unplaced.is_empty() && !matches!(end, Some(End::Full)) && self.has_places();
        }
        if placement == Placement::Prefer && !self.unplaced.is_empty() {
            self.walk(jobs, Misfit::Take);
        }
    }

    fn walk(&mut self, jobs: Jobs, misfit: Misfit) -> Option<End> {
        (self.jobs, self.misfit) = (jobs, misfit);
        (self.objection, self.too_large, self.unready) = (None, 0, None);
        self.unplaced.clear();
        let mut lots = self.lots(jobs).peekable();
        let mut end = None;
        // No later tier overtakes a lot that waits for places.
        while end.is_none()
            && self.too_large == 0
            && let Some(first) = lots.peek()
        {
            let tier = first.tier();
            end = self.take_tier(std::iter::from_fn(|| lots.next_if(|lot| lot.tier() == tier))).break_value();
        }
        if matches!(end, Some(End::Full)) {
            self.take_nodes_that_are_out();
        }
        end
    }

    fn lots(&self, jobs: Jobs) -> Lots<'a> {
        let busy = self.intake.account(self.pool).active_slots().map(|(node, _)| node.clone()).collect();
        Lots::new(self.pool, self.compartment, self.limit, jobs, busy)
    }

    /// Lots that would take too many replicas of a workload come last.
    fn take_tier(&mut self, mut lots: impl Iterator<Item = Lot<'a>>) -> ControlFlow<End> {
        let has_a_choice = self.limit < self.pool.tallies[self.compartment].nodes;
        let is_fresh_batch = self.intake.at_work(self.compartment) == 0;
        let mut first: Vec<_> =
            lots.by_ref().take(if has_a_choice && is_fresh_batch { LOOKAHEAD } else { 0 }).collect();
        self.arrange(&mut first);
        let mut put_off = Vec::new();
        let mut lots = first.into_iter().chain(lots);
        while put_off.len() < self.patience()
            && let Some(lot) = lots.next()
        {
            if !self.is_allowed(&lot)? {
                continue;
            }
            let nodes = self.drained(&lot);
            if has_a_choice && self.replicas.would_crowd(self.room, &self.intake.held, &nodes) {
                put_off.push(lot);
            } else {
                self.admit(&lot)?;
            }
        }
        put_off.into_iter().chain(lots).try_for_each(|lot| self.offer(&lot))
    }

    /// Large jobs go first, as small ones fill the gaps. Near the end of a tier, so do the nodes of a workload that needs
    /// every batch that is left.
    fn arrange(&mut self, lots: &mut [Lot<'a>]) {
        if self.pool.rollout.keep_together().is_some() {
            return;
        }
        if lots.len() < LOOKAHEAD {
            let nodes: Vec<_> = lots.iter().flat_map(|lot| self.drained(lot)).collect();
            let batches = lots.iter().map(|lot| lot.ranks.len()).sum::<usize>().div_ceil(self.limit.max(1));
            let urgent = self.replicas.urgent_nodes(self.room, &nodes, batches);
            lots.sort_by_key(|lot| !lot.ranks.iter().any(|rank| urgent.contains(rank.node.as_str())));
        }
        lots.sort_by_key(|lot| Reverse(lot.ranks.len()));
    }

    /// They cost nothing more, so a limit that is used up may still allow them.
    fn take_nodes_that_are_out(&mut self) {
        let (pool, intake) = (self.pool, &*self.intake);
        let out = intake.held.keys().chain(intake.cx.unavailability.down.keys());
        let out = out.filter(|node| !intake.account(pool).has_active_slot(node));
        let queue = &pool.tallies[self.compartment].queue;
        let out: BTreeSet<&Rank> = out.filter_map(|node| queue.get(pool.members.get(node)?.rank.as_ref()?)).collect();
        if out.is_empty() {
            return;
        }
        let all = self.lots(Jobs::Split);
        let lots = out.iter().filter_map(|rank| all.with_group(rank));
        for lot in lots.filter(|lot| lot.ranks.iter().all(|rank| out.contains(rank))) {
            if let ControlFlow::Break(End::Done) = self.offer(&lot) {
                return;
            }
        }
    }

    fn offer(&mut self, lot: &Lot<'a>) -> ControlFlow<End> {
        if self.is_allowed(lot)? { self.admit(lot) } else { ControlFlow::Continue(()) }
    }

    /// Whether the lot is ready and has its places. It notes why not, and ends the walk where no later lot could do.
    fn is_allowed(&mut self, lot: &Lot<'a>) -> ControlFlow<End, bool> {
        if self.picked.len() >= self.size || self.too_large > self.patience() {
            return ControlFlow::Break(End::Done);
        }
        if lot.awaits.is_some() {
            self.unready = self.unready.or(lot.awaits);
            return ControlFlow::Continue(false);
        }
        if self.picked.len() + lot.ranks.len() > self.size {
            self.too_large += 1;
            return ControlFlow::Continue(false);
        }
        let Some(objection) = self.intake.check_all(self.pool, &lot.ranks) else { return ControlFlow::Continue(true) };
        let is_limit = objection.verdict == Verdict::Full;
        if self.objection.is_none_or(|first| is_limit && first.verdict != Verdict::Full) {
            self.objection = Some(objection);
        }
        match objection.company {
            None if is_limit => return ControlFlow::Break(End::Full),
            Some(_) if is_limit => self.too_large += 1,
            _ => {}
        }
        ControlFlow::Continue(false)
    }

    /// Admits a lot that the constraints allow, unless its pods stand against it.
    fn admit(&mut self, lot: &Lot<'a>) -> ControlFlow<End> {
        let (nodes, rollout) = (self.drained(lot), &self.pool.rollout);
        if let Some(wait) = self.wait_of_pods(&nodes) {
            let is_its_own_doing = wait.reason == Reason::LocalVolume && !self.replicas.has_waited;
            let may_be_split = self.jobs == Jobs::Split || lot.ranks.iter().all(|rank| !rank.has_job);
            if is_its_own_doing && may_be_split {
                return lot.ranks.iter().try_for_each(|rank| self.offer(&Lot::of(rank)));
            }
            self.unplaced.extend(lot.ranks.iter().map(|rank| (rank.node.clone(), wait.clone())));
            return if self.has_searched_enough() { ControlFlow::Break(End::Done) } else { ControlFlow::Continue(()) };
        }
        self.replicas.take(self.room, self.hindsight, &nodes);
        match self.misfit {
            Misfit::Take if !nodes.is_empty() => self.unplaced.extend(self.room.reserve_what_fits(&nodes, rollout)),
            Misfit::DoNotLook => nodes.iter().for_each(|node| self.room.reserve(node, rollout)),
            _ => {}
        }
        for rank in &lot.ranks {
            if self.intake.check(self.pool, rank).is_none() {
                self.intake.admit(self.pool, rank);
                self.picked.push(rank);
            }
        }
        ControlFlow::Continue(())
    }

    /// Why the lot's pods hold it back. If they do not, and misfits are skipped, their room has been set aside.
    fn wait_of_pods(&mut self, nodes: &[&str]) -> Option<Wait> {
        if self.misfit == Misfit::DoNotLook {
            return None;
        }
        let held = &self.intake.held;
        let wait = self.replicas.wait_for_local_replicas(self.room, held, self.hindsight, nodes);
        if wait.is_some() || self.misfit == Misfit::Take {
            return wait;
        }
        self.room.reserve_if_all_fit(nodes, &self.pool.rollout)
    }

    /// The search goes on to the end of the queue if nothing else would start.
    fn has_searched_enough(&self) -> bool {
        let will_take_misfits =
            self.misfit == Misfit::Skip && self.pool.rollout.drain.placement != Some(Placement::Require);
        let most = if self.hindsight.is_short_of_room { self.patience().min(MOST_MISSES) } else { MOST_MISSES };
        let misses = self.unplaced.len().saturating_sub(self.picked.len());
        misses > most && (will_take_misfits || self.intake.at_work(self.compartment) > 0)
    }

    /// How many lots are passed over in the hope of a better one. It grows with the batch, not with the cluster.
    fn patience(&self) -> usize {
        self.limit.saturating_mul(16).saturating_add(16)
    }

    fn has_places(&self) -> bool {
        self.intake.at_work(self.compartment) < self.limit
    }

    /// The lot's nodes that are to be drained.
    fn drained(&self, lot: &Lot<'a>) -> Vec<&'a str> {
        let nodes = lot.ranks.iter().map(|rank| rank.node.as_str());
        nodes.filter(|node| self.pool.members[*node].is_disruptive()).collect()
    }

    fn finish(self) -> Filled {
        if self.picked.iter().any(|rank| rank.has_protected_pod) {
            let account = self.intake.account(self.pool);
            let left = self.pool.free_nodes(account);
            self.hindsight.passed_over.extend(left.map(|rank| rank.node.clone()));
        }
        let unready =
            self.unready.map(|node| Wait::new(Reason::Batch, format!("they start with {node}, once it is checked")));
        Filled {
            nodes: self.picked.iter().map(|rank| rank.node.clone()).collect(),
            wait: self.objection.map(|objection| self.intake.explain(self.pool, objection)).or(unready),
            unplaced: self.unplaced,
        }
    }
}
