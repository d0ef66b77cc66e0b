//! Decides again whatever has changed.

mod changes;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Sequencing, keys};
use refit_placement::Node;
use serde_json::json;

use crate::clock::Alarm;
use crate::fleet::{Admission, Leniency, Roster, Unavailability, status_write, upkeep};
use crate::ledger::Account;
use crate::memory::Memory;
use crate::view::View;
use crate::{Action, Gauges, LEDGER_KEY, LEDGER_NAME, Lane, Ledger, Resource, Settings, Task, Verb, Write, node};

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
                    // A failed node has no hold, and may have to be drained again all the same.
                    let concerned = holds
                        .chain(self.unavailability.engaged.keys())
                        .filter(|node| roster.standings.get(*node).is_some_and(|s| s.evicts || s.owes_cordon));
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
            if ledger != self.ledger {
                self.set_ledger(ledger);
            }
            return;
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
            let body = json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {LEDGER_KEY: ledger.to_text()},
            });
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
}
