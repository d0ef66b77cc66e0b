//! Takes nodes from the queues, as far as the gates and the constraints allow.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Placement, Reason};

use super::constraints::{Candidate, Constraint, Situation, Verdict};
use super::gates::{self, Health, Next, timeout};
use super::probation::Nodes;
use super::room::Room;
use super::slots::{enrol, new_slot};
use super::usage::{self, Level, Place, Usage};
use super::{Context, Held, NewBatch, Pool, Proposal, QueueReport, Rank, Role, Start, batch};
use crate::Ledger;
use crate::cluster::Quorum;
use crate::stored::Account;
use crate::wait::Wait;

/// Under `Prefer`, the search for nodes whose pods fit ends after this many that do not.
const MOST_MISSES: usize = 500;

pub(super) struct Admission<'a> {
    cx: &'a Context<'a>,
    nodes: &'a Nodes,
    quorum: &'a Quorum,
    held: Held,
    room: Room<'a>,
    /// Bytes that the ledger has left.
    ledger_room: usize,
    /// These three are of the rollout at hand.
    usage: Usage,
    report: QueueReport,
    symptoms: timeout::Symptoms,
    pub proposal: Proposal,
}

/// What is done about a node whose pods have nowhere to go.
#[derive(Clone, Copy, PartialEq)]
enum Misfit {
    Skip,
    Take,
    DoNotLook,
}

/// The first node that a constraint has held back, with that constraint.
type Objection<'a> = (&'a Rank, &'a dyn Constraint);

impl<'a> Admission<'a> {
    pub fn new(
        cx: &'a Context,
        ledger: Ledger,
        held: Held,
        room: Room<'a>,
        nodes: &'a Nodes,
        quorum: &'a Quorum,
    ) -> Self {
        let (ledger_room, usage, report) = (ledger.room(), Usage::default(), QueueReport::default());
        Self {
            cx,
            nodes,
            quorum,
            held,
            room,
            ledger_room,
            usage,
            report,
            symptoms: timeout::Symptoms::new(),
            proposal: Proposal { ledger, ..Proposal::default() },
        }
    }

    fn account(&self, pool: &Pool) -> &Account {
        &self.proposal.ledger.accounts[&pool.rollout.name]
    }

    fn level(&self, pool: &Pool, node: &str) -> Level {
        usage::level(self.cx, &self.held, &self.proposal.ledger, &pool.rollout.name, node)
    }

    /// Serves the queues of one pool. Pools must be served in order, each once.
    pub fn serve(&mut self, index: usize, is_open: bool) {
        let pool = &self.cx.pools[index];
        self.report.unplaced = pool.report.unplaced.clone();
        let account = &self.proposal.ledger.accounts[&pool.rollout.name];
        self.report.unplaced.retain(|node, _| account.has_active_slot(node));
        if is_open && pool.queued().next().is_some() {
            let is_first = !account.run.has_started_a_batch();
            self.usage = Usage::of(self.cx, pool, &self.proposal.ledger, &self.held);
            let mut nodes = Vec::new();
            for compartment in (0..pool.tallies.len()).filter(|index| !pool.tallies[*index].queue.is_empty()) {
                let wait = self.serve_compartment(pool, compartment, is_first, &mut nodes);
                self.report.waits.insert(compartment, wait);
            }
            self.proposal.batches.extend((!nodes.is_empty()).then_some(NewBatch { pool: index, nodes, is_first }));
        }
        let run = &mut self.proposal.ledger.accounts.get_mut(&pool.rollout.name).expect("it is open").run;
        timeout::follow(run, pool, &std::mem::take(&mut self.symptoms), self.cx.clock);
        self.proposal.reports.push(std::mem::take(&mut self.report));
    }

    /// Adds the fresh nodes that it admits to `batch`, and returns why the rest of the queue waits.
    fn serve_compartment(&mut self, pool: &'a Pool, index: usize, is_first: bool, batch: &mut Vec<String>) -> Wait {
        if let Some(wait) = self.resume(pool, index).or_else(|| self.ask_gates(pool, index, is_first)) {
            return wait;
        }
        let (compartment, account) = (&pool.rollout.compartments[index], self.account(pool));
        let state = account.run.batches.get(&compartment.name).map(|batches| batches.state.clone()).unwrap_or_default();
        let size = compartment
            .strategy
            .map_or(usize::MAX, |pace| batch::next_size(pace, &state, pool.progress(index, account)));
        let passes: &[Misfit] = match pool.rollout.drain.placement.unwrap_or_default() {
            Placement::Prefer => &[Misfit::Skip, Misfit::Take],
            Placement::Require => &[Misfit::Skip],
            Placement::Ignore => &[Misfit::DoNotLook],
        };
        let (mut picked, mut unplaced, mut objection) = (Vec::new(), BTreeMap::new(), None);
        for misfit in passes {
            if *misfit == Misfit::Take && unplaced.is_empty() {
                break;
            }
            unplaced.clear();
            objection = self.fill(pool, index, (size, *misfit), &mut picked, &mut unplaced);
        }
        self.report.unplaced.extend(unplaced);
        if !picked.is_empty() {
            let run = &mut self.proposal.ledger.accounts.get_mut(&pool.rollout.name).expect("it is open").run;
            run.batches.entry(compartment.name.clone()).or_default().started += 1;
            run.is_complete = false;
        }
        batch.extend(picked);
        objection
            .map_or(Wait::new(Reason::Batch, "the batch under way finishes first"), |found| self.explain(pool, found))
    }

    /// Work that is under way is finished whatever the gates say. Returns why some of it must wait, if it must.
    fn resume(&mut self, pool: &'a Pool, index: usize) -> Option<Wait> {
        let mut objection = None;
        for rank in pool.tallies[index].queue.iter().take_while(|rank| !rank.start.needs_batch()) {
            let is_outside_schedule = || gates::schedule(&self.gate_facts(pool, index, false)).is_some();
            if self.account(pool).has_active_slot(&rank.node) || rank.start == Start::Rerun && is_outside_schedule() {
                continue;
            }
            match self.check(pool, rank) {
                // A failed node that must wait does not keep the others waiting.
                Some((constraint, _)) if rank.start == Start::Resume => _ = objection.get_or_insert((rank, constraint)),
                Some(_) => {}
                None => {
                    self.admit(pool, rank);
                    if pool.members[&rank.node].is_disruptive() {
                        self.room.reserve(&rank.node, &pool.rollout);
                    }
                }
            }
        }
        objection.map(|objection| self.explain(pool, objection))
    }

    fn gate_facts<'s>(&'s self, pool: &'s Pool, compartment: usize, is_first_batch: bool) -> gates::Facts<'s> {
        gates::Facts {
            clock: self.cx.clock,
            pool,
            account: self.account(pool),
            compartment,
            is_first_batch,
            is_waived: self.account(pool).run.waives_gates && is_undoing(pool, compartment),
            at_work: self.usage.compartments[compartment].beyond(Level::Held),
            nodes: self.nodes,
            probe: self.cx.probes.get(&pool.rollout.name),
        }
    }

    fn ask_gates(&mut self, pool: &Pool, compartment: usize, is_first: bool) -> Option<Wait> {
        // A rollback has no canary: the gates hold even the first of the nodes that it does not take back.
        // Nor has a repair: nodes drift one by one, so each would be a first batch.
        let is_repair = pool.tallies[compartment].queue.iter().any(|rank| rank.is_repair);
        let facts = self.gate_facts(pool, compartment, is_first && !self.account(pool).run.waives_gates && !is_repair);
        let closed = self.cx.checks.gates.iter().find_map(|gate| gate(&facts))?;
        // An approval can be given while another gate holds, but not before its batch is over.
        if closed.next != Next::BatchEnds {
            self.report.awaiting_approval = self.report.awaiting_approval.max(gates::awaited_approval(&facts));
        }
        self.symptoms.insert(compartment, (closed.health, closed.wait.message.clone()));
        match closed.next {
            Next::WindowOpens(time) => self.report.next_window = Some(time),
            Next::Probe => self.proposal.probes.push(pool.rollout.clone()),
            Next::BatchEnds | Next::Unknown => {}
        }
        if closed.health == Health::Unknown {
            return self.while_gates_are_asked(pool, compartment).or(Some(closed.wait));
        }
        Some(closed.wait)
    }

    /// Open gates are asked again every few seconds. What held the queue behind them is shown meanwhile, or the status
    /// would change each time.
    fn while_gates_are_asked(&mut self, pool: &Pool, compartment: usize) -> Option<Wait> {
        use Reason::{Budget, ControlPlane, FailureDomain, MaxUnavailable};
        let is_here =
            |node: &String| pool.members.get(node).is_some_and(|member| member.group.compartment == compartment);
        let unplaced = pool.report.unplaced.iter().filter(|(node, _)| is_here(node));
        self.report.unplaced.extend(unplaced.map(|(node, wait)| (node.clone(), wait.clone())));
        let last = pool.report.waits.get(&compartment);
        last.filter(|wait| matches!(wait.reason, Budget | ControlPlane | FailureDomain | MaxUnavailable)).cloned()
    }

    /// Admits fresh nodes in their order until the batch has `size`. Returns what held back the others.
    fn fill(
        &mut self,
        pool: &'a Pool,
        index: usize,
        (size, misfit): (usize, Misfit),
        picked: &mut Vec<String>,
        unplaced: &mut BTreeMap<String, Wait>,
    ) -> Option<Objection<'a>> {
        let queue = &pool.tallies[index].queue;
        let out = self.held.keys().chain(self.cx.unavailability.down.keys());
        let out: BTreeSet<&Rank> = out.filter_map(|node| queue.get(pool.members.get(node)?.rank.as_ref()?)).collect();
        let (mut everyone, mut those_out) = (queue.iter(), out.into_iter());
        let (mut objection, mut is_full) = (None, false);
        // A batch that has passed the gates by a waiver takes only the nodes that the waiver is for.
        let is_undoing = is_undoing(pool, index);
        // Nodes that are out already cost nothing more, so only they are tried once a limit is used up.
        while let Some(rank) = if is_full { those_out.next() } else { everyone.next() } {
            let has_searched_enough =
                pool.rollout.drain.placement != Some(Placement::Require) && unplaced.len() > MOST_MISSES;
            if picked.len() >= size || misfit == Misfit::Skip && has_searched_enough {
                break;
            }
            if self.account(pool).has_active_slot(&rank.node) || is_undoing && rank.start == Start::Fresh {
                continue;
            }
            if let Some((constraint, verdict)) = self.check(pool, rank) {
                if objection.is_none() || verdict == Verdict::Full && !is_full {
                    objection = Some((rank, constraint));
                }
                is_full |= verdict == Verdict::Full;
                continue;
            }
            let wait = self.reserve_room(pool, &rank.node, misfit);
            let is_skipped = wait.is_some() && misfit == Misfit::Skip;
            unplaced.extend(wait.map(|wait| (rank.node.clone(), wait)));
            if !is_skipped {
                self.admit(pool, rank);
                picked.push(rank.node.clone());
            }
        }
        objection
    }

    /// Returns why the node's pods do not fit elsewhere.
    fn reserve_room(&mut self, pool: &Pool, node: &str, misfit: Misfit) -> Option<Wait> {
        if !pool.members[node].is_disruptive() {
            return None;
        }
        match misfit {
            Misfit::Skip => self.room.reserve_if_all_fit(node, &pool.rollout),
            Misfit::Take => self.room.reserve_what_fits(node, &pool.rollout),
            Misfit::DoNotLook => {
                self.room.reserve(node, &pool.rollout);
                None
            }
        }
    }

    fn situation<'s>(&'s self, pool: &'s Pool, rank: &'s Rank) -> (Situation<'s>, Candidate<'s>) {
        let situation = Situation {
            settings: self.cx.settings,
            pool,
            ledger: &self.proposal.ledger,
            ledger_room: self.ledger_room,
            usage: &self.usage,
            held: &self.held,
            unavailability: self.cx.unavailability,
            nodes: self.nodes,
            quorum: self.quorum,
        };
        let level = self.level(pool, &rank.node);
        let candidate =
            Candidate { node: &self.nodes[&rank.node], member: &pool.members[&rank.node], start: rank.start, level };
        (situation, candidate)
    }

    fn check(&self, pool: &Pool, rank: &Rank) -> Option<(&'a dyn Constraint, Verdict)> {
        let (situation, candidate) = self.situation(pool, rank);
        let verdicts =
            self.cx.checks.constraints.iter().map(|constraint| (*constraint, constraint.check(&situation, &candidate)));
        verdicts.into_iter().find(|(_, verdict)| *verdict != Verdict::Allowed)
    }

    fn explain(&self, pool: &Pool, (rank, constraint): Objection) -> Wait {
        let (situation, candidate) = self.situation(pool, rank);
        constraint.explain(&situation, &candidate)
    }

    fn admit(&mut self, pool: &Pool, rank: &Rank) {
        let (name, member) = (&rank.node, &pool.members[&rank.node]);
        let level = self.level(pool, name);
        let place = Place { compartment: Some(member.group.compartment), domain: &member.group.domain };
        self.usage.shift(Some(place), level, Level::Admitted);
        self.held.insert(name.clone(), pool.rollout.name.clone());
        self.proposal.starts.extend((level < Level::Held).then(|| name.clone()));

        let ledger = &mut self.proposal.ledger;
        ledger.tickets += 1;
        if member.role == Role::ControlPlane && member.is_disruptive() {
            ledger.control_plane = Some(name.clone());
        }
        let account = ledger.accounts.get_mut(&pool.rollout.name).expect("it is open");
        let mut slot = new_slot(self.cx, pool, &self.nodes[name]);
        slot.ticket = ledger.tickets;

        enrol(account, member, rank, &mut slot);
        self.ledger_room = self.ledger_room.saturating_sub(slot.bytes(name));
        account.slots.insert(name.clone(), slot);
    }
}

/// Whether the compartment's next batch is of nodes that a rollback takes back.
fn is_undoing(pool: &Pool, compartment: usize) -> bool {
    let mut queue = pool.tallies[compartment].queue.iter();
    queue.find(|rank| rank.start.needs_batch()).is_some_and(|rank| rank.start == Start::Undo)
}
