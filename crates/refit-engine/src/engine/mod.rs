//! The fleet as an operator drives it: through watches that lag, and requests that can be lost.

mod currency;
mod memory;
mod pace;

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use refit_api::{Kind, Reason, keys};

use self::memory::Memory;
use self::pace::{MINOR_NEWS_INTERVAL, WRITE_INTERVAL};
use crate::admission::constraints::{self, Constraint, StaleView};
use crate::admission::{Proposal, Rules, gates};
use crate::clock::{Clock, earliest};
use crate::fleet::Fleet;
use crate::node::vanished_rollouts;
use crate::report::Urgency;
use crate::stored::{Account, Record};
use crate::task::Reply;
use crate::wait::Wait;
use crate::{Action, Gauges, LEDGER_NAME, Lane, NodePatch, Object, Resource, Settings, Task, Write};
use crate::{manifest, report, upkeep};

pub struct Engine {
    fleet: Fleet,
    memory: Memory,
    ledger_lane: Lane,
    has_decided: bool,
    admission_alarm: Option<Timestamp>,
    status_alarm: Option<Timestamp>,
    ledger_written: Timestamp,
    /// When each rollout's status may next be worked out.
    next_status: HashMap<String, Timestamp>,
    /// When each rollout's status was last written.
    status_written: HashMap<String, Timestamp>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            ledger_lane: Lane::Object(Resource::ConfigMap, format!("{}/{LEDGER_NAME}", settings.namespace)),
            fleet: Fleet::new(settings, vanished_rollouts),
            memory: Memory::default(),
            has_decided: false,
            admission_alarm: None,
            status_alarm: None,
            ledger_written: Timestamp::MIN,
            next_status: HashMap::new(),
            status_written: HashMap::new(),
        }
    }

    /// Takes in an object that a watch has shown.
    pub fn observe(&mut self, object: Object, now: Timestamp) {
        if object.resource == Resource::Node {
            self.memory.currency.note_watched(object.version);
            // Both wait for our own writes to come back, which changes nothing else.
            let Fleet { dirty, view, unavailability, .. } = &mut self.fleet;
            dirty.admission |= self.memory.currency.is_wanted();
            dirty.nodes.extend(view.control_plane.iter().filter(|n| unavailability.holders.contains_key(*n)).cloned());
        }
        if !self.fleet.view.has(&object) {
            self.fleet.observe(object, now);
        }
    }

    pub fn forget(&mut self, resource: Resource, key: &str, _now: Timestamp) {
        if resource == Resource::Node {
            self.memory.forget_node(key);
        }
        self.fleet.forget(resource, key);
    }

    /// What keeps the engine from doing anything at all.
    pub fn fault(&self) -> Option<&str> {
        self.fleet.ledger_fault.as_deref()
    }

    /// Why the ledger cannot be read or written. Either way no node can start.
    pub fn ledger_trouble(&self) -> Option<String> {
        let refusal = self.memory.refusal_in(&self.ledger_lane);
        let refused = || refusal.map(|refusal| format!("ConfigMap {LEDGER_NAME} cannot be written: {refusal}"));
        self.fault().map(String::from).or_else(refused)
    }

    /// The nodes that were left to rest since this was last asked, as their decisions did not settle. That is a bug.
    #[doc(hidden)]
    pub fn take_unsettled(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.fleet.unsettled)
    }

    /// When the watch of the nodes should be started again, unless it has shown the engine's writes by then.
    pub fn node_watch_deadline(&self) -> Option<Timestamp> {
        self.memory.currency.silent_from()
    }

    /// When [`Self::decide`] has something to do even if nothing changes.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let of_work = earliest(self.fleet.alarms.next(), self.admission_alarm).filter(|_| self.fault().is_none());
        earliest(of_work, self.status_alarm)
    }

    pub fn gauges(&self) -> Vec<Gauges> {
        let unopened = Account::default();
        let accounts = &self.fleet.ledger.accounts;
        self.fleet.pools.iter().map(|p| Gauges::of(p, accounts.get(&p.rollout.name).unwrap_or(&unopened))).collect()
    }

    /// Everything that should be done now. Each task must be answered with [`Self::settle`].
    pub fn decide(&mut self, now: Timestamp) -> Vec<Task> {
        if self.fault().is_some() {
            return self.decide_statuses(now);
        }
        if !std::mem::replace(&mut self.has_decided, true) {
            self.expect_predecessors_creates(now);
        }
        self.memory.sweep(now);
        for name in self.fleet.read_rollouts() {
            self.memory.probes.remove(&name);
            self.next_status.remove(&name);
            self.memory.currency.note_steered(now);
        }
        let mut tasks = self.decide_nodes(now);
        if std::mem::take(&mut self.fleet.dirty.room) {
            self.admission_alarm = earliest(self.admission_alarm, Some(now + WRITE_INTERVAL));
        }
        if std::mem::take(&mut self.fleet.dirty.admission) || self.admission_alarm.is_some_and(|at| at <= now) {
            let clock = Clock::at(now);
            tasks.extend(self.decide_admission(&clock));
            tasks.extend(self.decide_upkeep(&clock));
            self.admission_alarm = clock.alarm();
        }
        tasks.extend(self.decide_statuses(now));
        tasks
    }

    /// The operator before this one may have died with the create of a pod on its way.
    fn expect_predecessors_creates(&mut self, now: Timestamp) {
        let view = &self.fleet.view;
        for (name, node) in &view.nodes {
            let records = node.annotations.iter().filter(|(key, _)| key.starts_with(keys::RECORD));
            let mut records = records.filter_map(|(_, text)| Record::parse(Some(text)).ok());
            let has_attempt = records.any(|record| record.interrupt.is_some() || record.attempts().next().is_some());
            if has_attempt || view.package_pods.on(name).any(|pod| !pod.is_upstreams()) {
                self.memory.expect_late_creates(name, now);
            }
        }
    }

    fn decide_nodes(&mut self, now: Timestamp) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (name, actions) in self.fleet.decide_nodes(&self.memory, now) {
            let clock = Clock::at(now);
            tasks.extend(self.memory.dispatch(&Lane::Node(name.clone()), actions, &clock));
            self.memory.confirmed.remove(&name);
            clock.alarm().into_iter().for_each(|at| self.fleet.alarms.bring_forward(&name, at));
        }
        tasks
    }

    fn decide_admission(&mut self, clock: &Clock) -> Vec<Task> {
        if self.memory.awaits_reply(&self.ledger_lane) {
            return Vec::new();
        }
        let (proposal, mut tasks) = self.propose(clock);
        let Proposal { mut ledger, reports, batches, probes, .. } = proposal;
        self.fleet.keep_reports(reports);
        let is_due =
            || !pace::can_wait(&self.fleet.ledger, &ledger) || clock.has_passed(self.ledger_written + WRITE_INTERVAL);
        if ledger != self.fleet.ledger && is_due() {
            ledger.writes += 1;
            let notices = batches.iter().flat_map(|batch| report::batch_notices(&self.fleet.pools[batch.pool], batch));
            let write = Write {
                notices: notices.collect(),
                ..manifest::ledger(&ledger, &self.fleet.view, &self.fleet.settings)
            };
            self.ledger_written = clock.now;
            tasks.extend(self.memory.dispatch(&self.ledger_lane, vec![Action::Write(write)], clock));
        }
        for rollout in probes {
            tasks.extend(self.memory.dispatch(&Lane::Probe(rollout.name.clone()), vec![Action::Probe(rollout)], clock));
        }
        tasks
    }

    /// The next ledger, which starts no node unless the view is current; and the write that would show that it is.
    fn propose(&mut self, clock: &Clock) -> (Proposal, Vec<Task>) {
        let rules =
            Rules { gates: gates::ALL, constraints: constraints::ALL, is_view_current: true, assumes_room: false };
        let proposal = self.fleet.propose(rules, &self.memory.probes, clock);
        let currency = &mut self.memory.currency;
        if !proposal.starts.is_empty() {
            currency.want(clock.now);
        }
        if proposal.starts.is_empty() || currency.is_current(clock.now) {
            currency.stop_wanting();
            return (proposal, Vec::new());
        }
        let check = self.check_watch(&proposal.starts, clock);
        let constraints = &[constraints::ALL, &[&StaleView as &dyn Constraint]].concat();
        (self.fleet.propose(Rules { constraints, is_view_current: false, ..rules }, &self.memory.probes, clock), check)
    }

    /// Writes to one of the nodes that want to start, each in its turn, as writes to one of them may be refused.
    fn check_watch(&mut self, starts: &[String], clock: &Clock) -> Vec<Task> {
        let currency = &mut self.memory.currency;
        if !clock.has_passed(currency.next_check()) {
            return Vec::new();
        }
        let queued = self.fleet.pools.iter().flat_map(|pool| pool.queued().map(|rank| &rank.node));
        let is_refused = |name: &&String| crate::turn::Requests::refusal(&self.memory, name).is_some();
        let others = queued.filter(|name| !is_refused(name)).take(1);
        let nodes: Vec<_> = starts.iter().filter(|name| !is_refused(name)).chain(others).chain(starts).collect();
        let node = &self.fleet.view.nodes[nodes[self.memory.currency.checks % nodes.len()]];
        self.memory.currency.note_check(clock.now);
        clock.wake_at(self.memory.currency.next_check());
        let patch = NodePatch::touching(node, clock.now);
        self.memory.dispatch(&Lane::Node(node.name.clone()), vec![Action::PatchNode(patch)], clock)
    }

    fn decide_upkeep(&mut self, clock: &Clock) -> Vec<Task> {
        let mut tasks = Vec::new();
        for write in upkeep::writes(&self.fleet, clock) {
            let lane = Lane::Object(write.resource, write.key.clone());
            tasks.extend(self.memory.dispatch(&lane, vec![Action::Write(write)], clock));
        }
        tasks
    }

    fn decide_statuses(&mut self, now: Timestamp) -> Vec<Task> {
        let (clock, mut tasks) = (Clock::at(now), Vec::new());
        let trouble = self.ledger_trouble();
        for write in report::unserved_writes(&self.fleet, trouble.as_deref(), now) {
            let lane = Lane::Object(write.resource, write.key.clone());
            tasks.extend(self.memory.dispatch(&lane, vec![Action::Write(write)], &clock));
        }
        if trouble.is_some() {
            self.fleet.mark_statuses();
            self.status_alarm = clock.alarm();
            return tasks;
        }
        for index in 0..self.fleet.pools.len() {
            let pool = &self.fleet.pools[index];
            let rollout = pool.rollout.clone();
            if !pool.is_status_due || !(rollout.has_finalizer || rollout.deleting) {
                continue;
            }
            let lane = Lane::Object(Resource::Custom(Kind::Rollout(rollout.flavor)), rollout.name.clone());
            let is_spaced = self.next_status.get(&rollout.name).is_none_or(|next| clock.has_passed(*next));
            if !is_spaced || !self.memory.is_free(&lane, &clock) {
                continue;
            }
            let (write, urgency) = report::status_write(&self.fleet, pool, now).unzip();
            let last = self.status_written.entry(rollout.name.clone()).or_insert(now);
            let is_put_off = urgency == Some(Urgency::Low) && !clock.has_passed(*last + MINOR_NEWS_INTERVAL);
            let write = write.filter(|_| !is_put_off);
            if write.is_some() {
                *last = now;
            }
            self.fleet.pools[index].is_status_due = is_put_off;
            // Working the status out costs a pass over the nodes, so that is spaced too, but less far.
            let pause = if write.is_some() { WRITE_INTERVAL } else { WRITE_INTERVAL / 5 };
            self.next_status.insert(rollout.name.clone(), now + pause);
            tasks.extend(self.memory.dispatch(&lane, Vec::from_iter(write.map(Action::Write)), &clock));
        }
        self.next_status.retain(|_, next| *next > now);
        self.status_written.retain(|name, _| self.fleet.ledger.accounts.contains_key(name));
        self.status_alarm = clock.alarm();
        tasks
    }

    /// Takes in what has become of a task.
    pub fn settle(&mut self, Task { lane, action }: &Task, reply: Reply, now: Timestamp) {
        match reply {
            Reply::Done(object) => {
                if let (Action::PatchNode(patch), Some(node), Some(sent)) = (action, &object, self.memory.sent_at(lane))
                {
                    self.memory.currency.note_written(&patch.name, node.version, sent, now);
                    self.fleet.dirty.admission |= self.memory.currency.is_wanted();
                }
                object.into_iter().for_each(|object| self.take_reply(object, now));
                self.memory.succeeded(lane, now);
                self.memory.remember(action, None, now);
            }
            Reply::Rechecked(node, pods) => self.take_recheck(lane, node, &pods, now),
            Reply::Probed(hold) => self.take_probe(lane, hold.map(|hold| Wait::new(Reason::PrometheusGate, hold)), now),
            Reply::ObjectHolds(hold) => self.take_probe(lane, Some(Wait::new(Reason::ObjectGate, hold)), now),
            // What it was to create or remove has been, and the watch will show it.
            Reply::Stale if action.fingerprint().is_some() => {
                self.memory.succeeded(lane, now);
                self.memory.remember(action, None, now);
            }
            // A refused eviction is that pod's own matter: the rest of the node's work goes on.
            Reply::Refused(refusal) if action.removes_a_pod() => {
                self.memory.succeeded(lane, now);
                self.memory.remember(action, Some(refusal), now);
            }
            Reply::Refused(refusal) => self.take_failure(lane, Some(refusal), now),
            Reply::Stale => self.take_failure(lane, None, now),
            Reply::Failed => {
                if let Action::CreatePod(order) = action {
                    self.memory.expect_late_creates(&order.node.name, now);
                }
                self.take_failure(lane, None, now);
            }
        }
        match lane {
            Lane::Node(name) => _ = self.fleet.dirty.nodes.insert(name.clone()),
            _ => self.fleet.dirty.admission = true,
        }
    }

    /// A reply never brings an object into the view: the watch may already have seen it deleted.
    fn take_reply(&mut self, object: Object, now: Timestamp) {
        if self.fleet.view.knows(&object) && !self.fleet.view.has(&object) {
            self.fleet.observe(object, now);
        }
    }

    fn take_probe(&mut self, lane: &Lane, hold: Option<Wait>, now: Timestamp) {
        if let Lane::Probe(name) = lane
            && let Some(probe) = self.memory.probes.get_mut(name)
        {
            (probe.is_answered, probe.hold) = (true, hold);
        }
        self.memory.succeeded(lane, now);
    }

    fn take_recheck(&mut self, lane: &Lane, node: Object, pods: &[(String, String)], now: Timestamp) {
        let (name, is_same_node) = (node.key.clone(), self.fleet.view.knows(&node));
        self.take_reply(node, now);
        let cluster = &self.fleet.view.cluster;
        let is_seen =
            |(key, uid): &(String, String)| cluster.pod(key).is_some_and(|pod| pod.uid == *uid && pod.node == name);
        if is_same_node && pods.iter().all(is_seen) {
            self.memory.confirmed.insert(name);
            self.memory.has_read(lane);
        } else {
            self.memory.failed(lane, None, now);
        }
    }

    fn take_failure(&mut self, lane: &Lane, refusal: Option<String>, now: Timestamp) {
        // Nodes step back from a package whose files are refused.
        if matches!(lane, Lane::Object(Resource::ConfigMap, _)) && self.memory.refusal_in(lane) != refusal.as_deref() {
            self.fleet.dirty.mark_all_nodes(&self.fleet.view);
        }
        self.memory.failed(lane, refusal, now);
        if !matches!(lane, Lane::Node(_)) {
            self.fleet.mark_statuses();
        }
    }
}
