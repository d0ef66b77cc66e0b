//! Keeps track of what has changed, and decides only that again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Reason, Sequencing, keys};
use refit_placement::Node;
use serde_json::json;

use crate::fleet::{Admission, Leniency, Roster, Unavailability, status_write, upkeep};
use crate::ledger::Account;
use crate::memory::{Alarm, Memory, Probe, Sent};
use crate::rollout::served;
use crate::view::{Touched, View};
use crate::{Action, Gauges, LEDGER_KEY, LEDGER_NAME, Lane, Ledger, Object, Outcome, Resource, Rollout, Settings};
use crate::{Task, Verb, Write, node};

/// Status, and ledger writes that admit no one, are spaced this far apart.
const WRITE_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

pub struct Engine {
    pub(crate) settings: Arc<Settings>,
    pub(crate) view: View,
    /// In the order in which rollouts run.
    pub(crate) rosters: Vec<Roster>,
    pub(crate) ledger: Ledger,
    /// Set for a plan: the view cannot be stale, and only nodes and the ledger are written.
    pub(crate) rehearsal: Option<Leniency>,
    /// With an unreadable ledger nothing is safe, so nothing is done.
    ledger_fault: Option<String>,
    memory: Memory,
    nodes: HashMap<String, Arc<Node>>,
    control_planes: BTreeSet<String>,
    unavailability: Unavailability,
    dirty: BTreeSet<String>,
    alarms: BTreeSet<(Timestamp, String)>,
    rollouts_changed: bool,
    fleet_changed: bool,
    fleet_alarm: Alarm,
    status_alarm: Alarm,
    ledger_written: Timestamp,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            view: View::default(),
            rosters: Vec::new(),
            ledger: Ledger::default(),
            rehearsal: None,
            ledger_fault: None,
            memory: Memory::default(),
            nodes: HashMap::new(),
            control_planes: BTreeSet::new(),
            unavailability: Unavailability::default(),
            dirty: BTreeSet::new(),
            alarms: BTreeSet::new(),
            rollouts_changed: true,
            fleet_changed: true,
            fleet_alarm: Alarm::default(),
            status_alarm: Alarm::default(),
            ledger_written: Timestamp::MIN,
        }
    }

    pub fn observe(&mut self, object: Object, now: Timestamp) {
        let touched = self.view.store(object, &self.settings.namespace, now);
        self.note(touched, now);
    }

    pub fn forget(&mut self, resource: Resource, key: &str, now: Timestamp) {
        let touched = self.view.remove(resource, key);
        self.note(touched, now);
    }

    /// What keeps the engine from doing anything at all.
    pub fn fault(&self) -> Option<&str> {
        self.ledger_fault.as_deref()
    }

    /// When [`Self::decide`] has something to do even if nothing changes.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let alarms = [self.alarms.first().map(|(at, _)| *at), self.fleet_alarm.0, self.status_alarm.0];
        alarms.into_iter().flatten().min().filter(|_| self.ledger_fault.is_none())
    }

    pub fn gauges(&self) -> Vec<Gauges> {
        let unopened = Account::default();
        self.rosters
            .iter()
            .map(|roster| roster.gauges(self.ledger.accounts.get(&roster.rollout.name).unwrap_or(&unopened)))
            .collect()
    }

    fn note(&mut self, touched: Touched, now: Timestamp) {
        match touched {
            Touched::Nothing => {}
            Touched::Node(name) => self.note_node(name),
            Touched::Pod(pods, package_node) => {
                let concerns = |pod: &&Arc<refit_placement::Pod>| {
                    self.unavailability.engaged.contains_key(&pod.node)
                        || self.rosters.iter().any(|r| r.rollout.protects(pod))
                };
                let nodes: Vec<_> = pods.iter().flatten().filter(concerns).map(|pod| pod.node.clone()).collect();
                self.fleet_changed |= !nodes.is_empty() && !self.view.surged.is_empty();
                self.dirty.extend(nodes.into_iter().chain(package_node));
                self.note(Touched::Room, now);
            }
            Touched::Room if self.rosters.iter().any(|roster| !roster.unplaced.is_empty()) => {
                self.fleet_alarm.set(now + WRITE_INTERVAL)
            }
            Touched::Room => {}
            Touched::Evictions => {
                self.fleet_changed |= !self.view.surged.is_empty();
                self.wake(|reason| {
                    (Reason::DisruptionBudget..=Reason::EvictionRefused).contains(&reason) || reason == Reason::Surge
                });
            }
            Touched::Custom => self.rollouts_changed = true,
            Touched::ConfigMap(name) if name == LEDGER_NAME => self.read_ledger(),
            Touched::ConfigMap(_) => {
                self.fleet_changed = true;
                self.dirty.extend(self.unavailability.engaged.keys().cloned());
                self.rosters.iter_mut().for_each(|roster| roster.status_due = true);
            }
        }
    }

    fn note_node(&mut self, name: String) {
        let node = self.view.cluster.node(&name).cloned();
        let cause = node.as_ref().and_then(|node| {
            if node.is_ready() { node.unschedulable.then_some("cordoned") } else { Some("not Ready") }
        });
        let before = match cause {
            Some(cause) => self.unavailability.down.insert(name.clone(), cause),
            None => self.unavailability.down.remove(&name),
        };
        if before != cause {
            self.rosters.iter_mut().for_each(|roster| roster.status_due = true);
        }
        if self.control_planes.remove(&name) | node.as_ref().is_some_and(|node| node.is_control_plane()) {
            self.control_planes
                .extend(node.iter().filter(|node| node.is_control_plane()).map(|node| node.name.clone()));
            self.dirty.extend(self.control_planes.iter().cloned());
        }
        match node {
            Some(node) => self.nodes.insert(name.clone(), node),
            None => self.nodes.remove(&name),
        };
        self.fleet_changed = true;
        self.dirty.insert(name);
    }

    /// Marks the nodes at work that wait for such a reason.
    fn wake(&mut self, wanted: impl Fn(Reason) -> bool) {
        let waits = |node: &&String| {
            self.rosters
                .iter()
                .any(|r| r.standings.get(*node).and_then(|s| s.wait.as_ref()).is_some_and(|wait| wanted(wait.reason)))
        };
        self.dirty.extend(self.unavailability.engaged.keys().filter(waits).cloned());
    }

    fn read_ledger(&mut self) {
        let text = self.view.config_maps.get(LEDGER_NAME).and_then(|map| map.data.get(LEDGER_KEY));
        match text.map_or(Ok(Ledger::default()), |text| Ledger::parse(text)) {
            Ok(ledger) => self.set_ledger(ledger),
            Err(cause) => self.ledger_fault = Some(format!("ConfigMap {LEDGER_NAME} cannot be read: {cause}")),
        }
    }

    fn set_ledger(&mut self, ledger: Ledger) {
        let old = std::mem::replace(&mut self.ledger, ledger);
        (self.ledger_fault, self.fleet_changed) = (None, true);
        if old.control_plane != self.ledger.control_plane {
            self.dirty.extend(self.control_planes.iter().cloned());
        }
        for roster in &mut self.rosters {
            let name = &roster.rollout.name;
            match (old.accounts.get(name), self.ledger.accounts.get(name)) {
                (old, new) if old == new => continue,
                (Some(old), Some(new)) if old.uid == new.uid && old.epoch == new.epoch => {
                    let changed = new.holds.iter().filter(|(node, hold)| old.holds.get(*node) != Some(hold));
                    let freed = old.holds.iter().filter(|(node, _)| !new.holds.contains_key(*node));
                    self.dirty.extend(changed.chain(freed).map(|(node, _)| node.clone()));
                }
                _ => self.dirty.extend(self.nodes.keys().cloned()),
            }
            roster.status_due = true;
        }
    }

    fn read_rollouts(&mut self) {
        let mut known: HashMap<_, _> =
            self.rosters.drain(..).map(|roster| (roster.rollout.name.clone(), roster)).collect();
        let mut changed = false;
        for (name, (flavor, custom)) in served(&self.view) {
            let (mut roster, is_new) = match known.remove(name) {
                Some(roster) if roster.rollout.is_current(&self.view, flavor, custom) => (roster, false),
                _ => (Roster::new(Rollout::new(&self.view, flavor, custom)), true),
            };
            if is_new {
                self.memory.probes.remove(name);
                changed = true;
            }
            roster.status_due = true;
            self.rosters.push(roster);
        }
        self.rosters.sort_by_key(|roster| roster.rollout.spec.priority);
        if changed || !known.is_empty() {
            self.dirty.extend(self.nodes.keys().chain(self.view.package_pods.nodes()).cloned());
        }
        (self.rollouts_changed, self.fleet_changed) = (false, true);
    }

    /// Everything that should be done now. Each task must be answered with [`Self::settle`].
    pub fn decide(&mut self, now: Timestamp) -> Vec<Task> {
        if self.ledger_fault.is_some() {
            return Vec::new();
        }
        self.memory.sweep(now);
        if self.rollouts_changed {
            self.read_rollouts();
        }
        while self.alarms.first().is_some_and(|(at, _)| *at <= now) {
            self.dirty.extend(self.alarms.pop_first().map(|(_, node)| node));
        }
        let mut tasks = Vec::new();
        for (name, (actions, mut alarm)) in self.decide_nodes(now) {
            self.dispatch(&Lane::Node(name.clone()), actions, now, &mut alarm, &mut tasks);
            self.memory.confirmed.remove(&name);
            self.alarms.extend(alarm.0.map(|at| (at, name)));
        }
        // A plan admits only between batches, when it asks to.
        if self.rehearsal.is_none() {
            if std::mem::take(&mut self.fleet_changed) || self.fleet_alarm.0.is_some_and(|at| at <= now) {
                self.decide_fleet(now, &mut tasks);
            }
            self.decide_statuses(now, &mut tasks);
        }
        tasks
    }

    /// One node's decision can change what others should do, so this goes on until none does.
    fn decide_nodes(&mut self, now: Timestamp) -> BTreeMap<String, (Vec<Action>, Alarm)> {
        let mut decided = BTreeMap::new();
        loop {
            for name in std::mem::take(&mut self.dirty) {
                let Self { view, settings, ledger, rosters, memory, .. } = &*self;
                let cx =
                    node::Context { now, view, settings, ledger, rosters, memory, trusted: self.rehearsal.is_some() };
                let decision = node::decide(&cx, &name);
                for (roster, standing) in self.rosters.iter_mut().zip(decision.standings) {
                    self.fleet_changed |= roster.put(&name, standing);
                }
                let before = match &decision.engaged {
                    Some(rollout) => self.unavailability.engaged.insert(name.clone(), rollout.clone()),
                    None => self.unavailability.engaged.remove(&name),
                };
                self.fleet_changed |= before != decision.engaged;
                decided.insert(name, (decision.actions, decision.alarm));
            }
            for roster in &mut self.rosters {
                let (before, reordered) = roster.refresh();
                let (after, rollout) = (roster.signals(), &roster.rollout);
                let watched = rollout.spec.sequencing == Sequencing::All || rollout.disabled;
                if reordered || watched && before.all_finished != after.all_finished {
                    self.dirty.extend(self.nodes.keys().cloned());
                } else if (before.evicting, before.cordons_pending) != (after.evicting, after.cordons_pending) {
                    let holds =
                        self.ledger.accounts.get(&rollout.name).into_iter().flat_map(|account| account.holds.keys());
                    let concerned =
                        holds.filter(|node| roster.standings.get(*node).is_some_and(|s| s.evicts || s.owes_cordon));
                    self.dirty.extend(concerned.cloned());
                }
            }
            if self.dirty.is_empty() {
                return decided;
            }
        }
    }

    pub(crate) fn decide_fleet(&mut self, now: Timestamp, tasks: &mut Vec<Task>) {
        let mut admission = Admission {
            now,
            settings: &self.settings,
            memory: &self.memory,
            nodes: &self.nodes,
            control_planes: &self.control_planes,
            unavailability: &self.unavailability,
            leniency: self.rehearsal.unwrap_or_default(),
            ledger: self.ledger.clone(),
            alarm: Alarm::default(),
            tasks: Vec::new(),
            notices: Vec::new(),
            admitted: false,
        };
        let key = format!("{}/{LEDGER_NAME}", self.settings.namespace);
        let lane = Lane::Object(Resource::ConfigMap, key.clone());
        if self.memory.busy(&lane, now) != Some(None) {
            admission.run(&mut self.rosters, &mut self.view);
        }
        let Admission { ledger, mut alarm, tasks: probes, notices, admitted, .. } = admission;
        if self.rehearsal.is_some() {
            self.fleet_alarm = alarm;
            return if ledger != self.ledger {
                self.set_ledger(ledger)
            };
        }
        let only_frees = |(name, new): (&String, &Account)| {
            self.ledger
                .accounts
                .get(name)
                .is_some_and(|old| old == new || old.epoch == new.epoch && !new.holds.is_empty())
        };
        let urgent =
            admitted || ledger.control_plane != self.ledger.control_plane || !ledger.accounts.iter().all(only_frees);
        if ledger != self.ledger && (urgent || alarm.has_passed(self.ledger_written + WRITE_INTERVAL, now)) {
            let version = self.view.config_maps.get(LEDGER_NAME).map(|map| &map.meta.resource_version);
            let metadata = json!({"name": LEDGER_NAME, "resourceVersion": version, "labels": {keys::ROLE: "ledger"}});
            let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {LEDGER_KEY: ledger.to_text()}});
            let verb = if version.is_some() { Verb::Replace } else { Verb::Create };
            let write = Write { notices, ..Write::new(verb, Resource::ConfigMap, &key, body) };
            self.ledger_written = now;
            self.dispatch(&lane, vec![Action::Write(write)], now, &mut alarm, tasks);
        }
        let writes = upkeep(&self.rosters, &self.view, (&self.ledger, &self.unavailability), &self.settings);
        let writes = writes
            .into_iter()
            .map(|write| Task { lane: Lane::Object(write.resource, write.key.clone()), action: Action::Write(write) });
        for Task { lane, action } in probes.into_iter().chain(writes) {
            self.dispatch(&lane, vec![action], now, &mut alarm, tasks);
        }
        self.fleet_alarm = alarm;
    }

    fn decide_statuses(&mut self, now: Timestamp, tasks: &mut Vec<Task>) {
        let mut alarm = Alarm::default();
        for index in 0..self.rosters.len() {
            let roster = &self.rosters[index];
            let lane = Lane::Object(
                Resource::Custom(refit_api::Kind::Rollout(roster.rollout.flavor)),
                roster.rollout.name.clone(),
            );
            let can_act = roster.rollout.has_finalizer || roster.rollout.deleting;
            if !roster.status_due || !can_act || !alarm.has_passed(roster.status_written + WRITE_INTERVAL, now) {
                continue;
            }
            if let Some(retry) = self.memory.busy(&lane, now) {
                retry.into_iter().for_each(|at| alarm.set(at));
                continue;
            }
            let write = status_write(roster, &self.view, (&self.ledger, &self.unavailability), &self.settings, now);
            self.rosters[index].status_due = false;
            // Working the status out costs a pass over the nodes, so that is spaced too, but less far.
            self.rosters[index].status_written = if write.is_some() { now } else { now - WRITE_INTERVAL * 4 / 5 };
            self.dispatch(&lane, write.map(Action::Write).into_iter().collect(), now, &mut alarm, tasks);
        }
        self.status_alarm = alarm;
    }

    /// Hands out a lane's actions, unless the lane is busy or they have only just been sent.
    fn dispatch(
        &mut self,
        lane: &Lane,
        actions: Vec<Action>,
        now: Timestamp,
        alarm: &mut Alarm,
        tasks: &mut Vec<Task>,
    ) {
        if let Some(retry) = self.memory.busy(lane, now) {
            return retry.into_iter().for_each(|at| alarm.set(at));
        }
        if actions.is_empty() {
            self.memory.lanes.remove(lane);
        }
        for action in actions {
            let sent = action.fingerprint().and_then(|fingerprint| self.memory.sent.get(&fingerprint));
            if sent.is_none_or(|sent| alarm.has_passed(sent.again_at, now)) {
                if let Action::Probe(rollout) = &action {
                    let last_hold = self.memory.probes.remove(&rollout.name).and_then(|probe| probe.last_hold);
                    self.memory.probes.insert(rollout.name.clone(), Probe { asked: now, answer: None, last_hold });
                }
                self.memory.lanes.entry(lane.clone()).or_default().in_flight += 1;
                tasks.push(Task { lane: lane.clone(), action });
            }
        }
    }

    pub fn settle(&mut self, Task { lane, action }: &Task, outcome: Outcome, now: Timestamp) {
        let refusal = if let Outcome::Refused(refusal) = &outcome { Some(refusal.clone()) } else { None };
        let remembered = self.rehearsal.is_none() && !matches!(outcome, Outcome::Failed);
        let fingerprint = remembered.then(|| action.fingerprint()).flatten();
        // A refused eviction is that pod's own matter: the rest of the node's work goes on.
        let concerns_one_pod = matches!(action, Action::Evict { .. } | Action::DeletePod { .. });
        let succeeded = match outcome {
            Outcome::Done(object) => {
                object.into_iter().for_each(|object| self.confirm(object, now));
                true
            }
            Outcome::Rechecked(node, pods) => {
                let name = node.key.clone();
                let same_node = self.view.knows(&node);
                self.confirm(node, now);
                let seen = |(key, uid): &(String, String)| {
                    self.view.cluster.pod(key).is_some_and(|pod| pod.uid == *uid && pod.node == name)
                };
                let confirmed = same_node && pods.iter().all(seen);
                self.memory.confirmed.extend(confirmed.then_some(name));
                confirmed
            }
            Outcome::Probed(hold) => {
                if let Lane::Probe(name) = lane
                    && let Some(probe) = self.memory.probes.get_mut(name)
                {
                    (probe.answer, probe.last_hold) = (Some(hold.clone()), hold);
                }
                true
            }
            Outcome::Stale => fingerprint.is_some(),
            Outcome::Refused(_) => concerns_one_pod,
            Outcome::Failed => false,
        };
        if succeeded && matches!(action, Action::Recheck(_)) {
            self.memory.has_read(lane);
        } else if succeeded {
            self.memory.succeeded(lane, now);
            self.memory.sent.extend(fingerprint.map(|fingerprint| (fingerprint, Sent::new(refusal, now))));
        } else {
            self.memory.failed(lane, refusal, now);
        }
        match lane {
            Lane::Node(name) => _ = self.dirty.insert(name.clone()),
            _ => {
                self.fleet_changed = true;
                self.rosters.iter_mut().for_each(|roster| roster.status_due |= !succeeded);
            }
        }
    }

    /// A reply never brings an object into the view: the watch may already have seen it deleted.
    fn confirm(&mut self, object: Object, now: Timestamp) {
        if self.view.knows(&object) {
            self.observe(object, now);
        }
    }
}
