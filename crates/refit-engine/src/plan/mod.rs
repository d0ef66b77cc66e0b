//! A rollout run forward in memory by the operator's own engine, on a virtual clock.
//!
//! Every package succeeds at once. What would hold a node is noted as a blocker and then waived,
//! so that the plan shows the whole rollout.

mod evictions;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Kind, Progress, Reason, Stage};
use refit_placement::{Identity, Node, Phase, Pod};

use self::evictions::Evictions;
pub use self::report::{Batch, Finding, Hold, Move, Plan};
use crate::fleet::{Leniency, Roster};
use crate::object::Body;
use crate::package_pod::PackagePod;
use crate::wait::Wait;
use crate::{Action, Engine, Lane, Object, Outcome, PodOrder, Resource, Settings};

/// Spare room costs a pass over the nodes, so only this many batches show it.
const BATCHES_WITH_SPARE: usize = 200;
const ZONE: &str = "topology.kubernetes.io/zone";

pub struct Planner {
    engine: Engine,
    now: Timestamp,
    plan: Plan,
    evictions: Evictions,
    /// Each rollout with the nodes that are in its batches.
    placed: BTreeSet<(String, String)>,
    holds: Vec<Hold>,
}

impl Planner {
    pub fn new(settings: Settings, now: Timestamp) -> Self {
        let mut engine = Engine::new(settings);
        engine.rehearsal = Some(Leniency { gates: true, ..Leniency::default() });
        let (plan, evictions, placed, holds) = Default::default();
        Self { engine, now, plan, evictions, placed, holds }
    }

    /// Adds an object of the cluster, or a rollout to plan. A later one replaces an earlier one of its name.
    pub fn add(&mut self, mut object: Object) {
        if let (Resource::Custom(kind), Body::Custom(custom)) = (object.resource, &mut *object.body) {
            (custom.meta.uid, custom.meta.deletion_timestamp) = (object.key.clone(), None);
            custom.meta.finalizers = vec![kind.flavor().finalizer()];
            if let Kind::Policy(flavor) = kind {
                self.engine.forget(Resource::Custom(Kind::Policy(flavor.other())), &object.key, self.now);
            }
            object.uid = format!("{} {}", object.uid, object.version);
        }
        self.engine.observe(object, self.now);
    }

    /// Fails if a rollout cannot run at all.
    pub fn run(mut self) -> Result<Plan, String> {
        self.evictions = Evictions::new(&self.engine.view.cluster);
        self.work();
        for Roster { rollout, .. } in &self.engine.rosters {
            if let Some(fault) = &rollout.fault {
                return Err(format!("{} {}: {}", rollout.flavor.kind(), rollout.name, fault.message));
            }
        }
        // The first pass only opens the accounts.
        self.engine.decide_fleet(self.now, &mut Vec::new());
        self.work();
        self.note_warnings();
        while self.next_batch() || self.waive() {}
        self.note_the_rest();
        self.evictions.finish(&mut self.plan);
        Ok(self.plan)
    }

    fn next_batch(&mut self) -> bool {
        self.evictions.schedule_pending(&mut self.engine);
        self.engine.decide_fleet(self.now, &mut Vec::new());
        let first = self.plan.batches.len();
        for roster in &self.engine.rosters {
            let rollout = &roster.rollout;
            let mut holds: Vec<_> = self.engine.ledger.accounts[&rollout.name].holds.iter().collect();
            holds.sort_by_key(|(_, hold)| hold.order);
            let is_new = |node: &String| self.placed.insert((rollout.name.clone(), node.clone()));
            let nodes: Vec<_> = holds.into_iter().map(|(node, _)| node.clone()).filter(is_new).collect();
            if nodes.is_empty() {
                continue;
            }
            let mut zones = BTreeMap::new();
            for node in nodes.iter().filter_map(|name| self.engine.view.cluster.node(name)) {
                let zone = node.labels.get(rollout.failure_domain().unwrap_or(ZONE));
                *zones.entry(zone.cloned().unwrap_or_default()).or_default() += 1;
            }
            let earlier =
                self.engine.ledger.accounts[&rollout.name].batches.values().map(|b| b.started).max().unwrap_or(1) - 1;
            let holds = std::mem::take(&mut self.holds).into_iter().chain(report::gates(rollout, earlier)).collect();
            self.plan.batches.push(Batch { rollout: rollout.name.clone(), nodes, zones, holds, ..Batch::default() });
        }
        if first == self.plan.batches.len() {
            return false;
        }
        self.evictions.begin_batch(&mut self.engine, &self.plan.batches[first..], first + 1);
        loop {
            self.work();
            if !self.unstick() {
                break;
            }
        }
        self.evictions.end_batch(&mut self.plan);
        self.now += SignedDuration::from_secs(1);
        true
    }

    /// Carries out tasks until there are none.
    fn work(&mut self) {
        loop {
            let tasks = self.engine.decide(self.now);
            if tasks.is_empty() {
                return;
            }
            let mut draining = BTreeSet::new();
            for task in &tasks {
                match (&task.action, &task.lane) {
                    (Action::PatchNode(patch), _) => self.change_node(&patch.name, |node| patch.apply(node)),
                    (Action::CreatePod(order), _) => self.succeed(order),
                    (Action::Evict { key, .. } | Action::DeletePod { key, .. }, Lane::Node(node)) => {
                        match self
                            .engine
                            .view
                            .cluster
                            .pod(key)
                            .filter(|_| self.engine.view.package_pods.on(node).all(|p| p.key != *key))
                        {
                            Some(_) => _ = draining.insert(node.clone()),
                            None => self.engine.forget(Resource::Pod, key, self.now),
                        }
                    }
                    _ => {}
                }
                self.engine.settle(task, Outcome::Done(None), self.now);
            }
            let measures = tasks.iter().any(
                |task| matches!(&task.action, Action::CreatePod(order) if order.stages[0] != Stage::PostInterrupt),
            );
            self.evictions.drain(&mut self.engine, &draining, &mut self.plan, self.now);
            if measures && self.plan.batches.len() <= BATCHES_WITH_SPARE {
                let spare = self.engine.view.cluster.spare();
                self.plan.batches.last_mut().into_iter().for_each(|batch| batch.note_spare(&spare));
            }
        }
    }

    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.engine.view.cluster.node(name) {
            let mut node = Node::clone(node);
            change(&mut node);
            node.version += 1;
            self.engine.observe(Object::from_node(node), self.now);
        }
    }

    fn succeed(&mut self, order: &PodOrder) {
        let mut pod = Pod::default();
        pod.key = format!("{}/{}", order.namespace(), order.run);
        (pod.uid, pod.node, pod.phase) = (order.run.clone(), order.node.name.clone(), Phase::Succeeded);
        pod.identity = Arc::new(Identity { namespace: order.namespace().into(), ..Identity::default() });
        let package = PackagePod {
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            rollout: order.rollout.name.clone(),
            run: Some(order.run.clone()),
            stages: order.stages.clone(),
            passed: order.stages.clone(),
            phase: Phase::Succeeded,
            ..PackagePod::default()
        };
        self.engine.observe(Object::from_pod(pod, Some(package)), self.now);
        if order.interrupt.as_ref().is_some_and(|(interrupt, _)| interrupt.is_reboot()) {
            self.change_node(&order.node.name, |node| node.boot_id.push('+'));
        }
    }

    /// Gets the nodes that are stuck in their turn going again. Returns whether there were any.
    fn unstick(&mut self) -> bool {
        let stuck = self.engine.rosters.iter().flat_map(|roster| {
            let holds = self.engine.ledger.accounts[&roster.rollout.name].holds.keys();
            let open =
                holds.filter_map(|node| Some((node, roster.standings.get(node).filter(|s| s.engaged && !s.finished)?)));
            open.map(|(node, standing)| (roster.rollout.clone(), node.clone(), standing.wait.clone()))
        });
        let stuck: Vec<_> = stuck.collect();
        for (rollout, node, wait) in &stuck {
            let wait = wait.clone().unwrap_or(Wait::new(Reason::Batch, "the node does not finish"));
            match wait.reason {
                Reason::LoadBalancerWait => {
                    self.plan
                        .batches
                        .last_mut()
                        .into_iter()
                        .for_each(|batch| batch.note_hold(wait.reason, &wait.message));
                    self.now =
                        self.engine.next_alarm().unwrap_or(self.now + SignedDuration::from_secs(1)).max(self.now);
                }
                Reason::NodeNotReady
                    if self.engine.view.cluster.node(node).is_some_and(|node| node.boot_id.is_empty()) =>
                {
                    self.change_node(node, |node| node.boot_id.push('+'));
                }
                _ if self.evictions.clear(&mut self.engine, rollout, node, &mut self.plan, self.now) => {}
                _ => {
                    self.plan.blockers.push(Finding::of_wait(node, &wait));
                    self.engine.forget(Resource::Node, node, self.now);
                }
            }
        }
        !stuck.is_empty()
    }

    /// No node could start. Notes why, and lifts that check if it can. Returns whether it did.
    fn waive(&mut self) -> bool {
        let Some(mut leniency) = self.engine.rehearsal else { return false };
        for roster in &self.engine.rosters {
            let queues =
                roster.tallies.iter().filter_map(|tally| Some((&tally.queue.first()?.node, tally.wait.as_ref()?)));
            for (node, wait) in queues {
                let waived = match wait.reason {
                    Reason::Freeze | Reason::OutsideWindow if let Some(opening) = roster.next_window => {
                        self.holds.push(Hold { reason: wait.reason.to_string(), message: wait.message.clone() });
                        self.now = opening;
                        return true;
                    }
                    Reason::Freeze | Reason::OutsideWindow => &mut leniency.schedule,
                    _ if !roster.unplaced.is_empty() && !leniency.placement => {
                        // The drains themselves report each pod that is stranded.
                        self.engine.rehearsal = Some(Leniency { placement: true, ..leniency });
                        return true;
                    }
                    Reason::MaxUnavailable | Reason::FailureDomain | Reason::ControlPlane => {
                        &mut leniency.unavailability
                    }
                    _ => continue,
                };
                if !std::mem::replace(waived, true) {
                    self.plan.blockers.push(Finding::of_wait(node, wait));
                    self.engine.rehearsal = Some(leniency);
                    return true;
                }
            }
        }
        false
    }

    fn note_warnings(&mut self) {
        let cluster = &self.engine.view.cluster;
        let hosts: BTreeSet<_> = cluster.pods().map(|pod| &pod.node).collect();
        let unknown = crate::some_of(hosts.iter().filter(|node| !node.is_empty() && cluster.node(node).is_none()), 5);
        if !unknown.is_empty() {
            self.plan
                .warnings
                .push(Finding::new("UnknownNodes", format!("pods run on nodes that are not known: {unknown}")));
        }
        for roster in &self.engine.rosters {
            let rollout = &roster.rollout;
            let unlimited =
                rollout.spec.warnings().into_iter().filter(|_| self.engine.settings.max_unavailable.is_none());
            self.plan
                .warnings
                .extend(unlimited.map(|warning| Finding::new("NoLimit", format!("{}: {warning}", rollout.name))));
            if roster.size() == 0 {
                self.plan.warnings.push(Finding::new("NoNodes", format!("{} selects no node", rollout.name)));
            }
        }
    }

    /// Nodes that are in no batch are skipped; or blocked, if it is only their turn that never comes.
    fn note_the_rest(&mut self) {
        for roster in &self.engine.rosters {
            let name = &roster.rollout.name;
            let waits: BTreeMap<_, _> =
                roster.waits(&self.engine.ledger.accounts[name]).map(|(node, wait, _)| (node, wait)).collect();
            let mut blocked = Vec::new();
            for (node, standing) in
                roster.selected().filter(|(node, _)| !self.placed.contains(&(name.clone(), (*node).clone())))
            {
                let done = Finding {
                    node: Some(node.clone()),
                    ..Finding::new("AlreadyComplete", "it has all the packages".into())
                };
                let wait = waits.get(node.as_str()).filter(|_| !standing.finished);
                let finding = wait.map_or(done, |wait| Finding::of_wait(node, wait));
                if !standing.finished && (standing.rank.is_some() || standing.progress == Progress::Erroring) {
                    blocked.push(node.clone());
                    self.plan.blockers.push(finding);
                } else {
                    self.plan.skipped.push(finding);
                }
            }
            self.plan.batches.extend((!blocked.is_empty()).then(|| Batch {
                rollout: name.clone(),
                nodes: blocked,
                ..Batch::default()
            }));
        }
    }
}
