//! Takes a fleet through its rollouts, batch by batch.
//!
//! Every package succeeds at once. What would hold a node is noted as a blocker and then taken out of the
//! way, so that the plan shows the whole rollout.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Duration, Placement, Reason, Stage};
use refit_placement::ZONE;
use serde_json::json;

use super::evictions::Evictions;
use super::rehearsal::{self, Immediate};
use super::times::Times;
use super::{Batch, Finding, Hold, Plan, Premises, changes, findings, report};
use crate::admission::gates::{self, Gate};
use crate::admission::{Pool, Rules, constraints};
use crate::clock::{Clock, earliest};
use crate::fleet::Fleet;
use crate::turn::waits_for_another_node;
use crate::wait::Wait;
use crate::{Action, Resource, Rollout, Verb};

/// Spare room costs a pass over the nodes, so only this many batches show it.
const BATCHES_WITH_SPARE: usize = 200;
/// Early in the year 9000. The clock stops here, so that no timeout runs past the last time there is.
const END_OF_TIME: Timestamp = Timestamp::constant(221_845_392_000, 0);
const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub(super) struct Forward<'a> {
    fleet: Fleet,
    now: Timestamp,
    times: Times<'a>,
    gates: &'static [Gate],
    assumes_room: bool,
    /// The blockers that have been reported and taken out of the way.
    cleared: BTreeSet<Obstacle>,
    plan: Plan,
    evictions: Evictions<'a>,
    /// Each rollout with the nodes that are in its batches.
    placed: BTreeSet<(String, String)>,
    /// What the next batch has waited for.
    holds: Vec<Hold>,
    /// The rollouts whose windows have been waited for since the last batch.
    awaited: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Schedule,
    Placement,
    UnavailableNodes,
}

impl<'a> Forward<'a> {
    /// Fails if a rollout cannot run at all.
    pub fn begin(fleet: Fleet, premises: &'a Premises) -> Result<Self, String> {
        let mut forward = Self {
            evictions: Evictions::new(&fleet.view.cluster, &premises.jobs),
            fleet,
            now: premises.start.min(END_OF_TIME),
            times: Times::new(premises),
            gates: gates::FORESEEABLE,
            assumes_room: false,
            cleared: BTreeSet::new(),
            plan: Plan::default(),
            placed: BTreeSet::new(),
            holds: Vec::new(),
            awaited: BTreeSet::new(),
        };
        forward.work();
        for Pool { rollout, .. } in &forward.fleet.pools {
            if let Some(fault) = &rollout.fault {
                return Err(format!("{} {}: {}", rollout.flavor.kind(), rollout.name, fault.message));
            }
        }
        // The first admission only opens the accounts.
        forward.admit();
        rehearsal::store_files(&mut forward.fleet, forward.now);
        forward.work();
        Ok(forward)
    }

    /// Places each pod once, when it is evicted, and not a second time when its node is admitted. Gives up at the
    /// first pod that has nowhere to go, since the operator might have chosen other nodes then.
    pub fn finish_if_there_is_room(mut self) -> Option<Plan> {
        self.assumes_room = true;
        self.describe();
        let plan = (!self.strands_a_pod()).then(|| self.sum_up())?;
        // A large cluster takes a while to free, and the plan need not wait for that.
        rayon::spawn(move || drop(self.fleet));
        Some(plan)
    }

    pub fn finish(mut self) -> Plan {
        self.describe();
        while self.next_batch() || self.clear_obstacle() {}
        self.sum_up()
    }

    fn describe(&mut self) {
        self.plan.warnings.extend(findings::warnings(&self.fleet));
        self.plan.changes = changes::of(&self.fleet);
    }

    /// Takes the plan out, so it is the last thing that is done.
    fn sum_up(&mut self) -> Plan {
        debug_assert!(self.fleet.unsettled.is_empty(), "decisions do not settle: those of {:?}", self.fleet.unsettled);
        findings::note_the_rest(&self.fleet, &self.placed, &mut self.plan);
        let node_time = self.plan.batches.first().and_then(|batch| self.times.node_time(&batch.rollout));
        self.plan.seconds_per_node = node_time.map(Duration::secs);
        // Times outside every window would mislead.
        match self.cleared.contains(&Obstacle::Schedule) {
            true => self.plan.batches.iter_mut().for_each(|batch| (batch.starts, batch.ends) = (None, None)),
            false => self.times.finish(&mut self.plan),
        }
        self.evictions.finish(&mut self.plan);
        findings::advise(&mut self.plan);
        std::mem::take(&mut self.plan)
    }

    /// It stops at the first pod that has nowhere to go.
    pub fn strands_a_pod(&mut self) -> bool {
        while !self.evictions.has_stranded && (self.next_batch() || self.clear_obstacle()) {}
        self.evictions.has_stranded
    }

    pub fn has_blockers(mut self) -> bool {
        !self.sum_up().blockers.is_empty()
    }

    fn admit(&mut self) {
        if self.cleared.contains(&Obstacle::UnavailableNodes) {
            self.fleet.unavailability.down.clear();
        }
        for pool in &mut self.fleet.pools {
            pool.node_time = self.times.node_time(&pool.rollout.name);
        }
        let rules = Rules {
            gates: self.gates,
            constraints: constraints::ALL,
            is_view_current: true,
            assumes_room: self.assumes_room,
        };
        let proposal = self.fleet.propose(rules, &HashMap::new(), &Clock::at(self.now));
        self.fleet.keep_reports(proposal.reports);
        self.fleet.set_ledger(proposal.ledger);
    }

    /// Admits nodes and takes them through their turns. Returns whether there were any.
    fn next_batch(&mut self) -> bool {
        self.now = self.times.after_soaks(&self.fleet.pools, self.now).min(END_OF_TIME);
        self.evictions.schedule_pending(&mut self.fleet);
        self.work();
        self.admit();
        let (first, start) = (self.plan.batches.len(), self.now);
        let started: Vec<_> = (0..self.fleet.pools.len()).filter_map(|index| self.note_batch(index)).collect();
        if started.is_empty() {
            return false;
        }
        self.awaited.clear();
        self.evictions.batch = first + 1;
        loop {
            self.work();
            if !self.unstick() {
                break;
            }
        }
        self.evictions.end_batch(&mut self.plan);
        let worked_until = self.now;
        for (rollout, batch) in started.iter().zip(&mut self.plan.batches[first..]) {
            self.now = self.now.max(self.times.note_batch(rollout, batch, start, worked_until));
        }
        true
    }

    /// Returns the pool's rollout, if it has started a batch.
    fn note_batch(&mut self, pool: usize) -> Option<Arc<Rollout>> {
        let rollout = &self.fleet.pools[pool].rollout;
        let account = &self.fleet.ledger.accounts[&rollout.name];
        let mut slots: Vec<_> = account.active_slots().collect();
        slots.sort_by_key(|(_, slot)| slot.number);
        let is_new = |node: &String| self.placed.insert((rollout.name.clone(), node.clone()));
        let nodes: Vec<_> = slots.into_iter().map(|(node, _)| node.clone()).filter(is_new).collect();
        if nodes.is_empty() {
            return None;
        }
        let mut zones = BTreeMap::new();
        for node in nodes.iter().filter_map(|name| self.fleet.view.nodes.get(name)) {
            let zone = node.labels.get(rollout.keep_together().or(rollout.failure_domain()).unwrap_or(ZONE));
            *zones.entry(zone.cloned().unwrap_or_default()).or_default() += 1;
        }
        let started = account.run.batches.values().map(|batches| batches.started).max().unwrap_or(0);
        let holds = self.holds.drain(..).chain(report::gates(rollout, started.saturating_sub(1))).collect();
        self.plan.batches.push(Batch { rollout: rollout.name.clone(), nodes, zones, holds, ..Batch::default() });
        Some(rollout.clone())
    }

    /// Carries out what the nodes need until they need nothing.
    fn work(&mut self) {
        self.fleet.read_rollouts();
        loop {
            let mut decided = self.fleet.decide_nodes(&Immediate, self.now);
            decided.retain(|_, actions| !actions.is_empty());
            if decided.is_empty() {
                return;
            }
            let (mut draining, mut cordoned, mut has_stepped) = (BTreeSet::new(), Vec::new(), false);
            for (node, actions) in decided {
                for action in actions {
                    match action {
                        Action::PatchNode(patch) => {
                            cordoned.extend((patch.unschedulable == Some(true)).then(|| node.clone()));
                            self.fleet.edit_node(&node, |node| patch.apply(node));
                        }
                        Action::CreatePod(order) => {
                            has_stepped |= order.stages[0] != Stage::PostInterrupt;
                            rehearsal::run_pod(&mut self.fleet, order, self.now);
                        }
                        Action::Write(write) if (write.verb, write.resource) == (Verb::Create, Resource::Pod) => {
                            rehearsal::pull_images(&mut self.fleet, write, self.now)
                        }
                        Action::DeletePod { key, .. } if rehearsal::is_own_pod(&self.fleet, &node, &key) => {
                            self.fleet.forget(Resource::Pod, &key);
                        }
                        // The first eviction, or the surge before it, empties the whole node.
                        Action::Write(write) if write.resource == Resource::Pod => _ = draining.insert(node.clone()),
                        action if action.removes_a_pod() && !draining.contains(&node) => {
                            draining.insert(node.clone());
                        }
                        _ => {}
                    }
                }
            }
            if !cordoned.is_empty() && self.is_about_to_evict() {
                draining.extend(cordoned);
            }
            self.evictions.drain(&mut self.fleet, &draining, self.now, &mut self.plan);
            self.fleet.dirty.nodes.extend(draining);
            let under_way = self.evictions.batch.saturating_sub(1);
            if has_stepped && under_way < BATCHES_WITH_SPARE {
                let spare = self.fleet.view.cluster.spare();
                self.plan.batches[under_way..].iter_mut().for_each(|batch| batch.note_spare(&spare));
            }
        }
    }

    /// Whether every node at work is cordoned, and has nothing before it but its evictions. Then the engine need not
    /// be asked for each of them.
    fn is_about_to_evict(&self) -> bool {
        self.fleet.pools.iter().all(|pool| {
            let drain = &pool.rollout.drain;
            let is_plain = drain.rules.is_empty() && drain.load_balancer_wait.is_none();
            self.fleet.ledger.accounts[&pool.rollout.name].active_slots().all(|(name, _)| {
                let is_cordoned = self.fleet.view.nodes.get(name).is_some_and(|node| node.unschedulable);
                is_plain && is_cordoned
            })
        })
    }

    /// The nodes that are in their turn and do nothing, each with its rollout and its wait.
    fn stuck(&self) -> Vec<(Arc<Rollout>, String, Wait)> {
        let mut stuck = Vec::new();
        for pool in &self.fleet.pools {
            for (node, _) in self.fleet.ledger.accounts[&pool.rollout.name].active_slots() {
                let Some(member) = pool.members.get(node).filter(|member| member.has_open_turn()) else { continue };
                let wait = member.shown.wait.clone().unwrap_or(Wait::new(Reason::Batch, "the node does not finish"));
                stuck.push((pool.rollout.clone(), node.clone(), wait));
            }
        }
        stuck
    }

    /// Gets those nodes going again. Returns whether there were any.
    fn unstick(&mut self) -> bool {
        let stuck = self.stuck();
        let mut wake = None;
        for (rollout, node, wait) in &stuck {
            let has_no_boot_id = self.fleet.view.nodes.get(node).is_some_and(|node| node.boot_id.is_empty());
            match wait.reason {
                Reason::LoadBalancerWait => {
                    self.plan.note_hold(rollout, wait.reason, &wait.message);
                    wake = earliest(wake, self.fleet.alarms.next()).or(Some(self.now + SECOND));
                }
                Reason::Verifying => {
                    self.plan.note_hold(rollout, wait.reason, "each node must pass verify before it is uncordoned");
                    rehearsal::meet_conditions(&mut self.fleet, rollout, node);
                    wake = earliest(wake, Some(self.now + SECOND));
                }
                Reason::AwaitingRelease => {
                    self.plan.note_hold(rollout, wait.reason, "each node stays drained until refit release");
                    rehearsal::release(&mut self.fleet, rollout, node);
                }
                Reason::NodeNotReady if has_no_boot_id => rehearsal::reboot(&mut self.fleet, node),
                _ if self.evictions.clear(&mut self.fleet, rollout, node, &mut self.plan) => {}
                Reason::DrainRule => {
                    self.evictions.drain(&mut self.fleet, &[node.clone()].into(), self.now, &mut self.plan)
                }
                Reason::DisruptionBudget if waits_for_another_node(wait) => {
                    self.plan.note_hold(
                        rollout,
                        wait.reason,
                        "pods that stay on their nodes share a budget, so those nodes take turns",
                    );
                }
                _ => self.give_up_on(node, wait),
            }
            self.fleet.dirty.nodes.insert(node.clone());
        }
        self.now = self.now.max(wake.unwrap_or(self.now));
        !stuck.is_empty()
    }

    /// The plan goes on as if the node had never been there.
    fn give_up_on(&mut self, node: &str, wait: &Wait) {
        self.plan.blockers.push(Finding::of_wait(node, wait));
        self.fleet.forget(Resource::Node, node);
        let mut ledger = self.fleet.ledger.clone();
        ledger.accounts.values_mut().for_each(|account| _ = account.slots.remove(node));
        self.fleet.set_ledger(ledger);
    }

    /// No node could start. Notes why, and takes that out of the way if it can. Returns whether it did.
    fn clear_obstacle(&mut self) -> bool {
        for pool in &self.fleet.pools {
            for (compartment, wait) in &pool.report.waits {
                let obstacle = match wait.reason {
                    Reason::Freeze | Reason::OutsideWindow if pool.report.next_window.is_some() => continue,
                    Reason::Freeze | Reason::OutsideWindow => Obstacle::Schedule,
                    _ if !pool.report.unplaced.is_empty() && !self.cleared.contains(&Obstacle::Placement) => {
                        Obstacle::Placement
                    }
                    Reason::MaxUnavailable | Reason::FailureDomain | Reason::ControlPlane => Obstacle::UnavailableNodes,
                    _ => continue,
                };
                let Some(first) = pool.tallies[*compartment].queue.first().filter(|_| self.cleared.insert(obstacle))
                else {
                    continue;
                };
                match obstacle {
                    // The drains themselves report each pod that is stranded.
                    Obstacle::Placement => {
                        self.prefer_placement();
                        return true;
                    }
                    Obstacle::Schedule => self.gates = gates::WITHOUT_SCHEDULE,
                    Obstacle::UnavailableNodes => {}
                }
                self.plan.blockers.push(Finding::of_wait(&first.node, wait));
                return true;
            }
        }
        self.wait_for_a_window()
    }

    /// Goes to the earliest opening. A rollout that has started nothing in its last one is held by something else.
    fn wait_for_a_window(&mut self) -> bool {
        let pools = self.fleet.pools.iter().filter(|pool| !self.awaited.contains(&pool.rollout.name));
        let openings = pools.filter_map(|pool| Some((pool.report.next_window?, pool)));
        let Some((opening, pool)) = openings.min_by_key(|(opening, _)| *opening) else { return false };
        let wait =
            pool.report.waits.values().find(|wait| matches!(wait.reason, Reason::Freeze | Reason::OutsideWindow));
        self.holds.extend(wait.map(|wait| Hold { reason: wait.reason.to_string(), message: wait.message.clone() }));
        self.awaited.insert(pool.rollout.name.clone());
        self.now = opening;
        true
    }

    /// Edits the rollouts that require placement, so that their nodes are drained all the same.
    fn prefer_placement(&mut self) {
        for custom in self.fleet.view.customs.values_mut() {
            if custom.spec["drainConfig"]["placement"] == json!(Placement::Require) {
                custom.spec["drainConfig"]["placement"] = json!(Placement::Prefer);
                custom.meta.generation = Some(custom.meta.generation.unwrap_or(1) + 1);
            }
        }
        self.fleet.dirty.rollouts = true;
        self.work();
    }
}
