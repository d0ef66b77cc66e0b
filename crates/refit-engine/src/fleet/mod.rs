//! The cluster, the rollouts' pools and the ledger, kept in step: whatever has changed is decided again.
//!
//! The operator's engine and the plan each drive one.

mod alarms;
mod changes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;
use refit_api::{Sequencing, digest};
use refit_placement::{Labels, Node};

use self::alarms::Alarms;
use self::changes::Dirty;
use crate::admission::gates::Probe;
use crate::admission::{self, CheckQueue, Pool, Proposal, QueueReport, Rules, Unavailability};
use crate::clock::Clock;
use crate::cluster::{Touched, View};
use crate::node::{self, FindVanished};
use crate::rollout::served;
use crate::stored::{History, history_name};
use crate::turn::Requests;
use crate::{Action, LEDGER_KEY, LEDGER_NAME, Ledger, NodePatch, Object, Resource, Rollout, Settings};

/// How often the nodes' decisions may change each other at one instant. They settle in a few rounds, unless there is a bug.
const MOST_ECHOES: usize = 100;
const UNSETTLED_REST: SignedDuration = SignedDuration::from_secs(10);
/// Fewer nodes than this are decided in less time than it takes to wake other threads.
const WORTH_THREADS: usize = 32;

struct Decided {
    decision: node::Decision,
    /// When the node is worth another look.
    alarm: Option<Timestamp>,
}

pub(crate) struct Fleet {
    pub settings: Arc<Settings>,
    pub view: View,
    /// In the order in which rollouts run.
    pub pools: Vec<Pool>,
    pub ledger: Ledger,
    /// The highest count of writes that a ledger has shown to this process.
    pub ledger_writes: u64,
    /// With an unreadable ledger nothing is safe, so nothing is done.
    pub ledger_fault: Option<String>,
    pub unavailability: Unavailability,
    pub dirty: Dirty,
    pub alarms: Alarms,
    /// The nodes whose decisions have not settled.
    pub unsettled: BTreeSet<String>,
    find_vanished: FindVanished,
}

impl Fleet {
    pub fn new(settings: Settings, find_vanished: FindVanished) -> Self {
        Self {
            settings: Arc::new(settings),
            view: View::default(),
            pools: Vec::new(),
            ledger: Ledger::default(),
            ledger_writes: 0,
            ledger_fault: None,
            unavailability: Unavailability::default(),
            dirty: Dirty { rollouts: true, admission: true, ..Dirty::default() },
            alarms: Alarms::default(),
            unsettled: BTreeSet::new(),
            find_vanished,
        }
    }

    /// A fleet that has been shown the same objects. Nothing may have been decided yet.
    pub fn copy(&self) -> Self {
        let mut copy = Self::new(Settings::clone(&self.settings), self.find_vanished);
        (copy.view, copy.unavailability.down) = (self.view.clone(), self.unavailability.down.clone());
        copy
    }

    pub fn observe(&mut self, object: Object, now: Timestamp) {
        let touched = self.view.store(object, &self.settings.namespace, now);
        self.note(touched);
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let touched = self.view.edit_node(name, edit);
        self.note(touched);
    }

    pub fn forget(&mut self, resource: Resource, key: &str) {
        let touched = self.view.remove(resource, key);
        self.note(touched);
    }

    fn note(&mut self, touched: Touched) {
        match &touched {
            Touched::ConfigMap(name) if name == LEDGER_NAME => return self.read_ledger(),
            Touched::ConfigMap(_) | Touched::Status => self.mark_statuses(),
            Touched::Node(name) if self.unavailability.note(name, self.view.nodes.get(name).map(|node| &**node)) => {
                self.mark_statuses();
            }
            _ => {}
        }
        self.dirty.mark(touched, &self.view, &self.pools, &self.unavailability);
    }

    pub fn mark_statuses(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.is_status_due = true);
    }

    fn read_ledger(&mut self) {
        let text = self.view.config_maps.get(LEDGER_NAME).and_then(|map| map.data.get(LEDGER_KEY));
        match text.map_or(Ok(Ledger::default()), |text| Ledger::parse(text)) {
            Ok(ledger) => self.set_ledger(ledger),
            Err(cause) => self.ledger_fault = Some(format!("ConfigMap {LEDGER_NAME} cannot be read: {cause}")),
        }
    }

    /// Whether it was lost or put back, and has yet to be rebuilt.
    fn is_ledger_behind(&self) -> bool {
        // The commands of format 1 drop the count.
        (1..self.ledger_writes).contains(&self.ledger.writes) || admission::is_behind(&self.ledger, &self.pools)
    }

    pub fn set_ledger(&mut self, ledger: Ledger) {
        let was_behind = self.is_ledger_behind();
        self.ledger_writes = self.ledger_writes.max(ledger.writes);
        let old = std::mem::replace(&mut self.ledger, ledger);
        self.ledger_fault = None;
        self.dirty.mark_ledger(&old, &self.ledger, &self.view);
        // A node whose turn has ended may have been ahead of one whose pods stay.
        self.dirty.mark(Touched::Evictions, &self.view, &self.pools, &self.unavailability);
        if self.is_ledger_behind() != was_behind {
            self.dirty.mark_all_nodes(&self.view);
        }
        for pool in &mut self.pools {
            let account = self.ledger.accounts.get(&pool.rollout.name);
            pool.is_status_due |= old.accounts.get(&pool.rollout.name) != account;
            account.into_iter().for_each(|account| pool.note_ledger(account));
        }
    }

    /// Takes in the rollouts that have changed, and returns the names of those that are new or different.
    pub fn read_rollouts(&mut self) -> Vec<String> {
        if !std::mem::take(&mut self.dirty.rollouts) {
            return Vec::new();
        }
        let mut known: HashMap<_, _> = self.pools.drain(..).map(|pool| (pool.rollout.name.clone(), pool)).collect();
        let mut changed = Vec::new();
        for (name, (flavor, custom)) in served(&self.view) {
            let data = self.view.data_of(&history_name(name));
            let history = History::read(data.unwrap_or(&Labels::new()), &custom.meta.uid, flavor);
            let mut pool = match known.remove(name) {
                Some(pool) if pool.rollout.is_current(&self.view, flavor, custom, &history) => pool,
                earlier => {
                    changed.push(name.to_owned());
                    let checks = earlier.map_or_else(|| CheckQueue::new(self.checked_nodes(name)), |pool| pool.checks);
                    Pool::new(Rollout::new(&self.view, flavor, custom, &history), checks)
                }
            };
            pool.history = history;
            self.pools.push(pool);
        }
        self.pools.sort_by_key(|pool| pool.rollout.precedence());
        if !changed.is_empty() || !known.is_empty() {
            self.dirty.mark_all_nodes(&self.view);
        }
        self.dirty.admission = true;
        self.mark_statuses();
        changed
    }

    /// The nodes that have a pod for the rollout's checks.
    fn checked_nodes(&self, rollout: &str) -> BTreeSet<String> {
        let pods = &self.view.check_pods;
        pods.nodes().filter(|node| pods.on(node).any(|pod| pod.rollout == rollout)).cloned().collect()
    }

    /// The actions for each node that has been decided again.
    ///
    /// One node's decision can change what others should do, so this goes on until none does.
    pub fn decide_nodes(&mut self, requests: &dyn Requests, now: Timestamp) -> BTreeMap<String, Vec<Action>> {
        while let Some(node) = self.alarms.pop_due(now) {
            self.dirty.nodes.insert(node);
        }
        let (mut decided, mut echoes) = (BTreeMap::new(), 0);
        loop {
            let was_behind = self.is_ledger_behind();
            self.decide_round(requests, was_behind, now, &mut decided);
            if self.is_ledger_behind() != was_behind {
                self.dirty.mark_all_nodes(&self.view);
            }
            self.spread_signals();
            echoes += usize::from(!self.dirty.nodes.is_empty());
            if echoes > MOST_ECHOES {
                // These nodes do nothing for now, and the other rollouts go on.
                for name in std::mem::take(&mut self.dirty.nodes) {
                    decided.remove(&name);
                    self.alarms.bring_forward(&name, now + UNSETTLED_REST);
                    self.unsettled.insert(name);
                }
                return decided;
            }
            // These rounds are no echoes: each of these nodes leaves the queue for checks, unless that is full again.
            self.dirty.nodes.extend(self.pools.iter().flat_map(|pool| pool.checks.next()).cloned());
            if self.dirty.nodes.is_empty() {
                return decided;
            }
        }
    }

    /// Decides each node that is marked.
    fn decide_round(
        &mut self,
        requests: &dyn Requests,
        is_ledger_behind: bool,
        now: Timestamp,
        decided: &mut BTreeMap<String, Vec<Action>>,
    ) {
        let names = Vec::from_iter(std::mem::take(&mut self.dirty.nodes));
        let decide = |fleet: &Self, name: &str| fleet.decide_node(name, requests, is_ledger_behind, now);
        // Within a round, only the queue for checks passes from one node's decision to the next.
        if names.len() >= WORTH_THREADS && !requests.can_run_checks() {
            let decisions: Vec<_> = names.par_iter().map(|name| decide(self, name)).collect();
            for (name, decision) in names.into_iter().zip(decisions) {
                let actions = self.take_in(&name, decision, requests, now);
                decided.insert(name, actions);
            }
        } else {
            for name in names {
                let actions = self.take_in(&name, decide(self, &name), requests, now);
                decided.insert(name, actions);
            }
        }
    }

    fn decide_node(&self, name: &str, requests: &dyn Requests, is_ledger_behind: bool, now: Timestamp) -> Decided {
        let Self { settings, view, pools, ledger, find_vanished, .. } = self;
        let clock = &Clock::at(now);
        let cx = node::Context {
            clock,
            view,
            settings,
            requests,
            ledger,
            is_ledger_behind,
            pools,
            find_vanished: *find_vanished,
        };
        Decided { decision: node::decide(&cx, name), alarm: clock.alarm() }
    }

    fn take_in(&mut self, name: &str, decided: Decided, requests: &dyn Requests, now: Timestamp) -> Vec<Action> {
        let node::Decision { mut actions, members, checks, holder } = decided.decision;
        for (pool, checking) in self.pools.iter_mut().zip(checks) {
            pool.checks.put(name, checking, now);
        }
        for (pool, member) in self.pools.iter_mut().zip(members) {
            self.dirty.admission |= pool.put(name, member, now);
        }
        let (holders, node) = (&mut self.unavailability.holders, self.view.nodes.get(name));
        // The patch that takes the node may still be on its way, whatever has become of its slot.
        let is_being_patched = node.is_some_and(|node| requests.is_being_patched(node));
        // Or it got no answer, and only another write tells whether it has landed or can land.
        let is_let_go = holder.is_none() && holders.contains_key(name) && !is_being_patched;
        let in_doubt = node.filter(|node| is_let_go && requests.may_be_outdated(node));
        if let Some(node) = in_doubt.filter(|_| !actions.iter().any(|action| matches!(action, Action::PatchNode(_)))) {
            // The other actions rest on a version that may be outdated. They are decided again on the next.
            actions = vec![Action::PatchNode(NodePatch::touching(node, now))];
        }
        self.dirty.admission |= match holder {
            Some(rollout) if holders.get(name) == Some(&rollout) => false,
            Some(rollout) => {
                holders.insert(name.into(), rollout);
                true
            }
            None if is_being_patched || in_doubt.is_some() => false,
            None => holders.remove(name).is_some(),
        };
        self.alarms.set(name, decided.alarm);
        actions
    }

    /// Marks the nodes that must learn of a change in their pool's signals.
    fn spread_signals(&mut self) {
        for pool in &mut self.pools {
            let account = self.ledger.accounts.get(&pool.rollout.name);
            let (before, is_reordered) = pool.refresh(account);
            let (after, rollout) = (pool.signals(), &pool.rollout);
            let concerns_all = rollout.spec.sequencing == Sequencing::All || rollout.disabled;
            if is_reordered || concerns_all && before.are_all_finished != after.are_all_finished {
                self.dirty.mark_all_nodes(&self.view);
            }
            if before == after {
                continue;
            }
            (self.dirty.admission, pool.is_status_due) = (true, true);
            let is_barrier_changed = before.control_plane_goes_first != after.control_plane_goes_first
                || before.free_nodes_wait != after.free_nodes_wait;
            let waits_for_batch = |name: &&String| {
                let disruption = pool.members.get(*name).map(|member| member.disruption);
                is_barrier_changed
                    || disruption.is_some_and(|disruption| disruption.evicts() || disruption.owes_cordon())
            };
            self.dirty.nodes.extend(self.unavailability.holders.keys().filter(waits_for_batch).cloned());
        }
    }

    /// The next ledger. Nothing has changed until it is stored, or given to [`Self::set_ledger`].
    pub fn propose(&mut self, rules: Rules, probes: &HashMap<String, Probe>, clock: &Clock) -> Proposal {
        let is_ledger_behind = self.is_ledger_behind();
        let Self { settings, pools, unavailability, ledger, view, .. } = self;
        let has_slot = |node: &Node| {
            let mut slots = ledger.accounts.values().filter_map(|account| account.slots.get(&node.name));
            slots.any(|slot| slot.node == digest(&node.uid))
        };
        // A ledger that is being rebuilt may have slots that this one lacks.
        let is_being_rebuilt = ledger.writes < self.ledger_writes || ledger.accounts.is_empty() && !pools.is_empty();
        view.deleted_nodes.retain(|node| has_slot(node) || is_being_rebuilt);
        let cx = admission::Context { clock, settings, pools, unavailability, is_ledger_behind, rules, probes };
        let mut proposal = admission::propose(&cx, ledger, view);
        proposal.ledger.writes = self.ledger_writes;
        proposal
    }

    pub fn keep_reports(&mut self, reports: Vec<QueueReport>) {
        for (pool, report) in self.pools.iter_mut().zip(reports) {
            pool.is_status_due |= pool.report != report;
            pool.report = report;
        }
    }
}
