//! Where the evicted pods go in a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::Reason;
use refit_placement::{Cluster, Drain, Forecast, Pod, Refusal, Resources, Stranded};

use super::jobs::Jobs;
use super::pods::{self, Judge};
use super::{Finding, Move, Namespace, Plan};
use crate::admission::Pool;
use crate::cluster;
use crate::fleet::Fleet;
use crate::rollout::Handling;
use crate::{Resource, Rollout};

pub(super) struct Evictions<'a> {
    pub has_stranded: bool,
    /// The number of the first of the batches that run side by side now. They count from 1.
    pub batch: usize,
    judge: Judge,
    jobs: Jobs<'a>,
    namespaces: BTreeMap<String, Namespace>,
    /// What the stranded pods request: in the batch at hand, and in the batch where that is most.
    missing: Resources,
    most_missing: (usize, Resources),
}

fn holder(fleet: &Fleet, node: &str) -> Option<Arc<Rollout>> {
    let evicts = |pool: &&Pool| pool.members.get(node).is_some_and(|member| member.disruption.evicts());
    fleet.pools.iter().find(evicts).map(|pool| pool.rollout.clone())
}

/// The pod is gone for good, and its devices are free.
fn end(fleet: &mut Fleet, pod: &Pod) {
    fleet.view.cluster.rebind(pod, "");
    fleet.forget(Resource::Pod, &pod.key);
}

impl<'a> Evictions<'a> {
    pub fn new(cluster: &Cluster, jobs: &'a BTreeMap<String, cluster::Job>) -> Self {
        Self {
            has_stranded: false,
            batch: 0,
            judge: Judge::new(cluster),
            jobs: Jobs::new(cluster, jobs),
            namespaces: BTreeMap::new(),
            missing: Resources::default(),
            most_missing: (0, Resources::default()),
        }
    }

    /// Pods that were stranded, or wait for their node, find a place once the batch's nodes are back.
    pub fn schedule_pending(&self, fleet: &mut Fleet) {
        let mut forecast = Forecast::new(&mut fleet.view.cluster);
        let moves = std::mem::take(&mut forecast.pending_moves);
        forecast.commit();
        let with_jobs = moves.iter().filter(|placed| placed.pod.job().is_some());
        fleet.dirty.nodes.extend(with_jobs.map(|placed| placed.to.clone()));
    }

    pub fn drain(&mut self, fleet: &mut Fleet, nodes: &BTreeSet<String>, now: Timestamp, plan: &mut Plan) {
        let nodes: Vec<_> = nodes.iter().filter_map(|node| Some((node, holder(fleet, node)?))).collect();
        if nodes.is_empty() {
            return;
        }
        let mut unplaced = Vec::new();
        for (node, rollout) in &nodes {
            for pod in fleet.view.cluster.pods_on(node).to_vec() {
                unplaced.extend(self.evict(fleet, &pod, rollout, now, plan).then_some(pod));
            }
        }
        let drains = self.move_pods(fleet, &nodes, now, plan);
        for pod in unplaced {
            if pod.is_replaced() && fleet.view.cluster.has_local_volume(&pod) {
                self.judge.warn(plan, &pod, "WaitsForNode", || {
                    "its volume is local, so it is down until its node is back".into()
                });
                self.namespace(&pod).waiting += 1;
            } else if fleet.view.cluster.pod(&pod.key).is_some_and(|now| now.node.is_empty()) {
                fleet.forget(Resource::Pod, &pod.key);
            }
        }
        drains.iter().for_each(|drain| self.report_unplaced(fleet, drain, plan));
    }

    /// Empties the nodes. Each drain's moves are taken out of it, and added to the plan.
    fn move_pods(
        &mut self,
        fleet: &mut Fleet,
        nodes: &[(&String, Arc<Rollout>)],
        now: Timestamp,
        plan: &mut Plan,
    ) -> Vec<Drain> {
        let mut forecast = Forecast::new(&mut fleet.view.cluster);
        nodes.iter().for_each(|(node, _)| forecast.cordon(node));
        let (mut drains, mut tolerant) = (Vec::new(), Vec::new());
        for (node, rollout) in nodes {
            let mut drain = forecast.drain_where(node, rollout.evicts());
            forecast.commit_so_far();
            let batch = plan.batch_number(rollout);
            for refit_placement::Move { pod, to } in std::mem::take(&mut drain.moves) {
                if pod.node.is_empty() {
                    continue;
                }
                if pod.job().is_some() {
                    fleet.dirty.nodes.extend([pod.node.clone(), to.clone()]);
                }
                tolerant.extend(pod.tolerates_cordon().then(|| pod.key.clone()));
                if to != pod.node {
                    plan.moves.push(Move { pod: pod.key.clone(), from: pod.node.clone(), to, batch });
                }
            }
            drains.push(drain);
        }
        forecast.commit();
        tolerant.iter().for_each(|key| self.note_return(fleet, key, now, plan));
        drains
    }

    /// The engine must see a pod come back to a cordoned node, to stop evicting it.
    fn note_return(&mut self, fleet: &mut Fleet, key: &str, now: Timestamp, plan: &mut Plan) {
        let is_on_cordoned_node =
            |pod: &&Arc<Pod>| fleet.view.nodes.get(&pod.node).is_some_and(|node| node.unschedulable);
        let Some(pod) = fleet.view.cluster.pod(key).filter(is_on_cordoned_node).cloned() else { return };
        fleet.view.cluster.rebind_as_new(&pod, &pod.node, now);
        fleet.dirty.nodes.insert(pod.node.clone());
        self.judge.warn(plan, &pod, "ToleratesCordon", || {
            "its replacement may land on a cordoned node, and stay through the interrupt".into()
        });
    }

    /// Notes what it costs, if the pod leaves. Returns whether it leaves with no other node to look for.
    fn evict(&mut self, fleet: &mut Fleet, pod: &Pod, rollout: &Rollout, now: Timestamp, plan: &mut Plan) -> bool {
        let is_of_a_job_object = || pod.identity.controller.as_ref().is_some_and(|owner| owner.kind == "Job");
        match Handling::of(rollout, &fleet.view.cluster, pod) {
            Handling::Leave | Handling::Block(..) => false,
            _ if pod.terminating => true,
            Handling::Wait(_, None) if is_of_a_job_object() => {
                pods::note_wait(plan, pod, rollout, None);
                self.jobs.note_wait(pod);
                end(fleet, pod);
                false
            }
            Handling::Evict(_) | Handling::Wait(..) => {
                self.judge.judge(&fleet.view, now, pod, rollout, plan);
                self.jobs.note_eviction(pod, rollout, self.batch);
                self.namespace(pod).evictions += 1;
                !pod.is_replaced() || fleet.view.cluster.has_local_volume(pod)
            }
        }
    }

    fn report_unplaced(&mut self, fleet: &mut Fleet, drain: &Drain, plan: &mut Plan) {
        for Stranded { pod, refusals } in drain.stranded.iter().filter(|stranded| !stranded.pod.node.is_empty()) {
            let message = match pod.job() {
                Some(job) => format!("job {job} does not fit as a whole: {refusals}"),
                None => refusals.to_string(),
            };
            plan.blockers.push(Finding::of_pod(&pod.node, &pod.key, Reason::NoPlacement.into(), message));
            if refusals.counts.keys().any(|refusal| matches!(refusal, Refusal::Resource(_))) {
                self.missing.add(pod.requests(), 1);
            }
            self.namespace(pod).stranded += 1;
            self.has_stranded = true;
        }
        for (pod, cause) in drain.unpredictable.iter().filter(|(pod, _)| !pod.node.is_empty()) {
            self.judge.warn(plan, pod, "Unpredictable", || format!("where it can go cannot be told: {cause}"));
            self.namespace(pod).unpredictable += 1;
            fleet.forget(Resource::Pod, &pod.key);
        }
    }

    fn namespace(&mut self, pod: &Pod) -> &mut Namespace {
        let name = &pod.identity.namespace;
        if !self.namespaces.contains_key(name) {
            self.namespaces.insert(name.clone(), Namespace { namespace: name.clone(), ..Namespace::default() });
        }
        self.namespaces.get_mut(name).expect("it is there")
    }

    /// Reports the pods that a drain would wait for, and takes them as ended. Returns whether there were any.
    pub fn clear(&mut self, fleet: &mut Fleet, rollout: &Rollout, node: &str, plan: &mut Plan) -> bool {
        let cluster = &fleet.view.cluster;
        let stuck = cluster.pods_on(node).iter().filter_map(|pod| {
            let blocker = match Handling::of(rollout, cluster, pod) {
                _ if pod.terminating => None,
                _ if rollout.protects(pod) => {
                    Some((Reason::NonInterruptPod, "matches podNonInterruptLabels, so the node waits until it ends"))
                }
                Handling::Block(reason, cause) => Some((reason, cause)),
                _ => return None,
            };
            Some((pod.clone(), blocker))
        });
        let stuck: Vec<_> = stuck.collect();
        for (pod, blocker) in &stuck {
            if let Some((reason, cause)) = blocker {
                plan.blockers.push(Finding::of_pod(node, &pod.key, reason.into(), format!("it {cause}")));
                self.jobs.note_wait(pod);
            }
            end(fleet, pod);
        }
        !stuck.is_empty()
    }

    pub fn end_batch(&mut self, plan: &mut Plan) {
        self.judge.end_batch(self.batch, plan);
        let missing = std::mem::take(&mut self.missing);
        let size = |resources: &Resources| {
            let sum: i128 = resources.iter().map(|(_, amount)| amount).sum();
            (resources.iter().count(), resources.get("cpu"), resources.get("memory"), sum)
        };
        if size(&missing) > size(&self.most_missing.1) {
            self.most_missing = (self.batch, missing);
        }
    }

    pub fn finish(&mut self, plan: &mut Plan) {
        self.jobs.finish(plan);
        plan.namespaces = std::mem::take(&mut self.namespaces).into_values().collect();
        let (batch, missing) = &self.most_missing;
        plan.advice.extend((*batch > 0).then(|| {
            format!("Room is missing: the pods stranded in batch {batch}, the tightest, request {missing} in all.")
        }));
    }
}
