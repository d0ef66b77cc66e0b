//! What becomes of the evicted pods in a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use refit_api::Reason;
use refit_placement::{Cluster, EvictionHold, Forecast, Identity, Owner, Pod, Refusal, Resources};

use super::{Batch, Finding, Move, Plan};
use crate::admission::Pool;
use crate::clock::Clock;
use crate::cluster::View;
use crate::fleet::Fleet;
use crate::rollout::Handling;
use crate::turn::{held_by_budget, surging_deployment};
use crate::{Resource, Rollout};

/// How many of a batch's nodes are tried alone, to see whether a smaller batch would do.
const TRIED_ALONE: usize = 10;

type Workload = (String, Owner);

#[derive(Default)]
pub(super) struct Evictions {
    batch: usize,
    replicas: HashMap<Workload, usize>,
    evicted: HashMap<Arc<Identity>, usize>,
    /// By identity and readiness. Budgets are judged as the snapshot has them, since each recovers.
    holds: HashMap<(Arc<Identity>, bool), Option<EvictionHold>>,
    warned: HashSet<(String, &'static str)>,
    missing: Resources,
    most_missing: (usize, Resources),
    /// The fewest nodes that a batch had room for, where each would fit alone.
    smaller_batch: Option<usize>,
}

fn workload(identity: &Identity) -> Option<Workload> {
    Some((identity.namespace.clone(), identity.controller.clone()?))
}

fn holder(fleet: &Fleet, node: &str) -> Option<Arc<Rollout>> {
    let evicts = |pool: &&Pool| pool.members.get(node).is_some_and(|member| member.disruption.evicts());
    fleet.pools.iter().find(evicts).map(|pool| pool.rollout.clone())
}

impl Evictions {
    pub fn new(cluster: &Cluster) -> Self {
        let mut by_identity: HashMap<*const Identity, (&Arc<Pod>, usize)> = HashMap::default();
        let mut holds = HashMap::default();
        let mut judged = HashSet::default();
        for pod in cluster.pods().filter(|pod| !pod.terminating) {
            by_identity.entry(Arc::as_ptr(&pod.identity)).or_insert((pod, 0)).1 += 1;
            if pod.phase != refit_placement::Phase::Pending && judged.insert((Arc::as_ptr(&pod.identity), pod.ready)) {
                holds.insert((pod.identity.clone(), pod.ready), cluster.eviction_hold(pod));
            }
        }
        let mut replicas = HashMap::default();
        for (workload, count) in by_identity.into_values().filter_map(|(pod, n)| Some((workload(&pod.identity)?, n))) {
            *replicas.entry(workload).or_default() += count;
        }
        Self { replicas, holds, ..Self::default() }
    }

    /// Stranded pods find a place once the batch's nodes are back.
    pub fn schedule_pending(&self, fleet: &mut Fleet) {
        let moves = std::mem::take(&mut Forecast::new(&mut fleet.view.cluster).pending_moves);
        moves.iter().for_each(|placed| fleet.view.cluster.rebind(&placed.pod, &placed.to));
    }

    pub fn begin_batch(&mut self, fleet: &mut Fleet, batches: &[Batch], number: usize) {
        self.batch = number;
        for batch in batches {
            let Some(pool) = fleet.pools.iter().find(|pool| pool.rollout.name == batch.rollout) else {
                continue;
            };
            let crowded: Vec<_> = batch.nodes.iter().filter(|node| pool.report.unplaced.contains_key(*node)).collect();
            let mut fits_alone = |node: &&String| {
                Forecast::new(&mut fleet.view.cluster).drain_where(node, pool.rollout.evicts()).stranded.is_empty()
            };
            if crowded.iter().take(TRIED_ALONE).any(&mut fits_alone) {
                let room = (batch.nodes.len() - crowded.len()).max(1);
                self.smaller_batch = Some(self.smaller_batch.map_or(room, |least| least.min(room)));
            }
        }
    }

    pub fn drain(&mut self, fleet: &mut Fleet, nodes: &BTreeSet<String>, now: Timestamp, plan: &mut Plan) {
        let nodes: Vec<_> = nodes.iter().filter_map(|node| Some((node, holder(fleet, node)?))).collect();
        if nodes.is_empty() {
            return;
        }
        let mut leaving = Vec::new();
        for (node, rollout) in &nodes {
            let cluster = &fleet.view.cluster;
            for pod in cluster.pods_on(node).iter().filter(|pod| rollout.evicts()(cluster, pod)) {
                self.judge(&fleet.view, now, pod, rollout, plan);
                leaving.extend((!pod.is_replaced() || pod.terminating).then(|| pod.key.clone()));
            }
        }
        let mut forecast = Forecast::new(&mut fleet.view.cluster);
        let drains: Vec<_> =
            nodes.iter().map(|(node, rollout)| (*node, forecast.drain_where(node, rollout.evicts()))).collect();
        drop(forecast);
        for (node, drain) in &drains {
            for moved in drain.moves.iter().filter(|moved| moved.pod.node == **node) {
                // It tolerates the cordon. The engine must see it come back, to stop evicting it.
                if fleet.view.nodes.get(&moved.to).is_some_and(|to| to.unschedulable) {
                    fleet.view.cluster.rebind_as_new(&moved.pod, &moved.to, now);
                    fleet.dirty.nodes.insert(moved.to.clone());
                    self.warn(plan, &moved.pod, "ToleratesCordon", || {
                        "its replacement may land on a cordoned node, and stay through the interrupt".into()
                    });
                    continue;
                }
                plan.moves.push(Move {
                    pod: moved.pod.key.clone(),
                    from: (*node).clone(),
                    to: moved.to.clone(),
                    batch: self.batch,
                });
                fleet.view.cluster.rebind(&moved.pod, &moved.to);
            }
            for stranded in drain.stranded.iter().filter(|stranded| stranded.pod.node == **node) {
                let (pod, refusals) = (&stranded.pod, &stranded.refusals);
                plan.blockers.push(Finding::of_pod(node, &pod.key, Reason::NoPlacement.into(), refusals.to_string()));
                if refusals.counts.keys().any(|refusal| matches!(refusal, Refusal::Resource(_))) {
                    self.missing.add(pod.requests(), 1);
                }
                fleet.view.cluster.rebind(pod, "");
            }
            for (pod, cause) in &drain.unpredictable {
                leaving.push(pod.key.clone());
                self.warn(plan, pod, "Unpredictable", || format!("where it can go cannot be told: {cause}"));
            }
        }
        // What has not been placed elsewhere is gone.
        leaving.retain(|key| {
            fleet
                .view
                .cluster
                .pod(key)
                .is_some_and(|pod| nodes.binary_search_by_key(&&pod.node, |(node, _)| node).is_ok())
        });
        leaving.iter().for_each(|key| fleet.forget(Resource::Pod, key));
    }

    /// A snapshot that has no Deployments leaves only a guess.
    fn can_surge(&self, view: &View, pod: &Pod) -> bool {
        if !view.deployments.is_empty() {
            return surging_deployment(view, pod).is_some();
        }
        let is_single =
            |workload: Workload| workload.1.kind == "ReplicaSet" && self.replicas.get(&workload) == Some(&1);
        pod.claims.is_empty() && workload(&pod.identity).is_some_and(is_single)
    }

    fn judge(&mut self, view: &View, now: Timestamp, pod: &Pod, rollout: &Rollout, plan: &mut Plan) {
        if pod.terminating {
            return;
        }
        let cluster = &view.cluster;
        let surges = rollout.drain.surge == Some(true) && self.can_surge(view, pod);
        let hold = self.holds.get(&(pod.identity.clone(), pod.ready)).and_then(Option::as_ref);
        let applies = |hold: &&EvictionHold| {
            rollout.drain.disable_eviction != Some(true)
                && pod.phase != refit_placement::Phase::Pending
                && !(surges && matches!(hold, EvictionHold::Exhausted(_)))
        };
        if let Some(wait) = hold.filter(applies).map(|hold| held_by_budget(cluster, &Clock::at(now), pod, hold)) {
            plan.blockers.push(Finding::of_pod(&pod.node, &pod.key, wait.reason.into(), wait.message));
        }
        if pod.identity.controller.is_none() {
            self.warn(plan, pod, "NoController", || "it has no controller, so nothing replaces it".into());
        } else if !surges {
            *self.evicted.entry(pod.identity.clone()).or_default() += 1;
        }
        let handling = Handling::of(rollout, cluster, pod);
        let is_endless = |owner: &Owner| ["ReplicaSet", "StatefulSet"].contains(&owner.kind.as_str());
        if matches!(handling, Handling::Wait(_, None)) && pod.identity.controller.as_ref().is_some_and(is_endless) {
            let message = "a rule waits for it with no timeout, and such a pod does not end by itself".into();
            plan.blockers.push(Finding::of_pod(&pod.node, &pod.key, Reason::DrainRule.into(), message));
        }
        if let Some(batch) = plan.batches.last_mut() {
            if let Handling::Wait(_, timeout) = handling {
                let limit = timeout.map(|timeout| format!(", for up to {timeout}")).unwrap_or_default();
                batch.note_hold(Reason::DrainRule, &format!("pod {} may run to its end{limit}", pod.key));
            }
            if surges {
                batch.note_hold(Reason::Surge, "one-replica Deployments get a replacement first");
            }
            if !pod.claims.is_empty()
                && rollout.packages.iter().any(|p| p.spec.interrupt.as_ref().is_some_and(|i| i.is_reboot()))
            {
                batch.note_hold(Reason::VolumeDetach, "the volumes of evicted pods detach before the reboot");
            }
        }
        if pod.has_empty_dir {
            self.warn(plan, pod, "EmptyDir", || "the data in its emptyDir is lost".into());
        }
    }

    fn warn(&mut self, plan: &mut Plan, pod: &Pod, reason: &'static str, message: impl FnOnce() -> String) {
        if self.warned.insert((pod.key.clone(), reason)) {
            plan.warnings.push(Finding::of_pod(&pod.node, &pod.key, reason, message()));
        }
    }

    /// Reports the pods that a drain would wait for, and takes them as ended. Returns whether there were any.
    pub fn clear(&self, fleet: &mut Fleet, rollout: &Rollout, node: &str, plan: &mut Plan) -> bool {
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
            Some((pod.key.clone(), blocker))
        });
        let stuck: Vec<_> = stuck.collect();
        for (key, blocker) in &stuck {
            plan.blockers.extend(
                blocker.map(|(reason, cause)| Finding::of_pod(node, key, reason.into(), format!("it {cause}"))),
            );
            fleet.forget(Resource::Pod, key);
        }
        !stuck.is_empty()
    }

    pub fn end_batch(&mut self, plan: &mut Plan) {
        let mut evicted = HashMap::<Workload, usize>::default();
        for (workload, count) in self.evicted.drain().filter_map(|(identity, n)| Some((workload(&identity)?, n))) {
            *evicted.entry(workload).or_default() += count;
        }
        let whole = evicted.into_iter().filter(|(workload, count)| self.replicas.get(workload) == Some(count));
        let whole: BTreeSet<_> = whole
            .map(|((namespace, owner), count)| (format!("{} {namespace}/{}", owner.kind, owner.name), count))
            .collect();
        for (name, count) in whole.into_iter().filter(|(name, _)| self.warned.insert((name.clone(), "AllReplicas"))) {
            let replicas = if count == 1 { "the only replica".into() } else { format!("all {count} replicas") };
            plan.warnings
                .push(Finding::new("AllReplicas", format!("batch {} evicts {replicas} of {name}", self.batch)));
        }
        let missing = std::mem::take(&mut self.missing);
        let size = |resources: &Resources| {
            (
                resources.iter().count(),
                resources.get("cpu"),
                resources.get("memory"),
                resources.iter().map(|(_, n)| n).sum::<i128>(),
            )
        };
        if size(&missing) > size(&self.most_missing.1) {
            self.most_missing = (self.batch, missing);
        }
    }

    pub fn finish(&self, plan: &mut Plan) {
        let has = |reason: Reason| plan.blockers.iter().any(|blocker| blocker.reason == reason.to_string());
        let (batch, missing) = &self.most_missing;
        let smaller = self.smaller_batch.filter(|_| has(Reason::NoPlacement)).map(|size| {
            let remedy = format!("try a smaller budget of {size}, or drainConfig.placement: Require");
            format!("Some pods fit when fewer nodes are out: {remedy}.")
        });
        let room = (*batch > 0).then(|| {
            format!("Room is missing: the pods stranded in batch {batch}, the tightest, request {missing} in all.")
        });
        let fixed = [
            (
                Reason::DisruptionBudget,
                "Add a replica or loosen the PodDisruptionBudget; for a one-replica Deployment, set drainConfig.surge.",
            ),
            (
                Reason::MultipleDisruptionBudgets,
                "Change the selectors so that one PodDisruptionBudget covers each pod.",
            ),
            (Reason::MaxUnavailable, "Bring the unavailable nodes back, or raise the limit above their number."),
        ];
        let fixed: Vec<_> =
            fixed.into_iter().filter(|(reason, _)| has(*reason)).map(|(_, advice)| advice.to_owned()).collect();
        plan.advice = smaller.into_iter().chain(room).chain(fixed).collect();
    }
}
