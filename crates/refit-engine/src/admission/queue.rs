//! Serves the queues: work under way first, and then a new batch if the gates are open.

use refit_api::Reason;

use super::gates::{self, Health, Next, timeout};
use super::intake::Intake;
use super::order::{self, is_undoing};
use super::room::Room;
use super::{NewBatch, Pool, Proposal, QueueReport, Start, batch};
use crate::wait::Wait;

pub(super) struct Admission<'a> {
    intake: Intake<'a>,
    room: Room<'a>,
    /// These two are of the rollout at hand.
    report: QueueReport,
    symptoms: timeout::Symptoms,
    proposal: Proposal,
}

impl<'a> Admission<'a> {
    pub fn new(intake: Intake<'a>, room: Room<'a>) -> Self {
        Self {
            intake,
            room,
            report: QueueReport::default(),
            symptoms: timeout::Symptoms::new(),
            proposal: Proposal::default(),
        }
    }

    pub fn finish(self) -> Proposal {
        Proposal { ledger: self.intake.ledger, starts: self.intake.starts, ..self.proposal }
    }

    /// Serves the queues of one pool. Pools must be served in order, each once.
    pub fn serve(&mut self, index: usize, is_open: bool) {
        let cx = self.intake.cx;
        let pool = &cx.pools[index];
        let account = self.intake.account(pool);
        let unplaced = pool.report.unplaced.iter().filter(|(node, _)| account.has_active_slot(node));
        self.report.unplaced = unplaced.map(|(node, wait)| (node.clone(), wait.clone())).collect();
        self.report.hindsight = pool.report.hindsight.clone();
        self.report.hindsight.local_replicas.retain(|node, _| self.intake.held.contains_key(node));
        if is_open && pool.queued().next().is_some() {
            let is_first = !account.run.has_started_a_batch();
            self.intake.turn_to(pool);
            let mut nodes = Vec::new();
            for compartment in (0..pool.tallies.len()).filter(|index| !pool.tallies[*index].queue.is_empty()) {
                let wait = self.serve_compartment(pool, compartment, is_first, &mut nodes);
                self.report.waits.insert(compartment, wait);
            }
            self.proposal.batches.extend((!nodes.is_empty()).then_some(NewBatch { pool: index, nodes, is_first }));
        }
        timeout::follow(self.intake.run_mut(pool), pool, &std::mem::take(&mut self.symptoms), cx.clock);
        self.proposal.reports.push(std::mem::take(&mut self.report));
    }

    /// Adds the fresh nodes that it admits to `batch`, and returns why the rest of the queue waits.
    fn serve_compartment(&mut self, pool: &'a Pool, index: usize, is_first: bool, batch: &mut Vec<String>) -> Wait {
        if let Some(wait) = self.resume(pool, index).or_else(|| self.ask_gates(pool, index, is_first)) {
            return wait;
        }
        let (compartment, account) = (&pool.rollout.compartments[index], self.intake.account(pool));
        let state = account.run.batches.get(&compartment.name).map(|batches| batches.state.clone()).unwrap_or_default();
        let size = compartment
            .strategy
            .map_or(usize::MAX, |pace| batch::next_size(pace, &state, pool.progress(index, account)));
        let filled = order::fill(&mut self.intake, &mut self.room, &mut self.report.hindsight, pool, index, size);
        self.report.unplaced.extend(filled.unplaced);
        if !filled.nodes.is_empty() {
            let run = self.intake.run_mut(pool);
            run.batches.entry(compartment.name.clone()).or_default().started += 1;
            run.is_complete = false;
        }
        batch.extend(filled.nodes);
        filled.wait.unwrap_or(Wait::new(Reason::Batch, "the batch under way finishes first"))
    }

    /// Work that is under way is finished whatever the gates say. Returns why some of it must wait, if it must.
    fn resume(&mut self, pool: &'a Pool, index: usize) -> Option<Wait> {
        let mut first_objection = None;
        for rank in pool.tallies[index].queue.iter().take_while(|rank| !rank.start.needs_batch()) {
            let is_outside_schedule = || gates::schedule(&self.gate_facts(pool, index, false)).is_some();
            if self.intake.account(pool).has_active_slot(&rank.node)
                || rank.start == Start::Rerun && is_outside_schedule()
            {
                continue;
            }
            match self.intake.check(pool, rank) {
                // A failed node that must wait does not keep the others waiting.
                Some(objection) if rank.start == Start::Resume => _ = first_objection.get_or_insert(objection),
                Some(_) => {}
                None => {
                    self.intake.admit(pool, rank);
                    if pool.members[&rank.node].is_disruptive() {
                        self.room.reserve(&rank.node, &pool.rollout);
                    }
                }
            }
        }
        first_objection.map(|objection| self.intake.explain(pool, objection))
    }

    fn gate_facts<'s>(&'s self, pool: &'s Pool, compartment: usize, is_first_batch: bool) -> gates::Facts<'s> {
        gates::Facts {
            clock: self.intake.cx.clock,
            pool,
            account: self.intake.account(pool),
            compartment,
            is_first_batch,
            is_waived: self.intake.account(pool).run.waives_gates && is_undoing(pool, compartment),
            at_work: self.intake.at_work(compartment),
            nodes: self.intake.nodes,
            probe: self.intake.cx.probes.get(&pool.rollout.name),
        }
    }

    fn ask_gates(&mut self, pool: &Pool, compartment: usize, is_first: bool) -> Option<Wait> {
        // A rollback has no canary: the gates hold even the first of the nodes that it does not take back.
        // Nor has a repair: nodes drift one by one, so each would be a first batch.
        let is_repair = pool.tallies[compartment].queue.iter().any(|rank| rank.is_repair);
        let facts =
            self.gate_facts(pool, compartment, is_first && !self.intake.account(pool).run.waives_gates && !is_repair);
        let closed = self.intake.cx.rules.gates.iter().find_map(|gate| gate(&facts))?;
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
}
