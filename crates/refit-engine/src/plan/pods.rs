//! What a plan says of each pod that is evicted, wherever it goes: what holds it, and what it loses.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use refit_api::{Duration, OnTimeout, Reason};
use refit_placement::{Cluster, EvictionHold, Identity, Owner, Phase, Pod, address};

use super::{Finding, Plan};
use crate::Rollout;
use crate::clock::Clock;
use crate::cluster::View;
use crate::rollout::Handling;
use crate::turn::{held_by_budget, surging_deployment};

/// The pods that share an identity, as the plan has found them.
struct Replicas {
    /// Keeps its address from being used again.
    _identity: Arc<Identity>,
    /// For those that are not Ready, and for those that are. A budget recovers between two evictions.
    holds: [Option<Option<EvictionHold>>; 2],
    /// A place in [`Judge::workloads`].
    workload: Option<usize>,
}

struct Workload {
    name: String,
    replicas: usize,
}

#[derive(Default)]
pub(super) struct Judge {
    /// By the address of their identity.
    replicas: HashMap<usize, Replicas>,
    workloads: Vec<Workload>,
    /// How many pods each workload loses in the batch at hand.
    evicted: HashMap<usize, usize>,
    /// The judge reports a pod or a workload once for each reason, however often it moves.
    reported: HashSet<(String, &'static str)>,
}

impl Judge {
    pub fn new(cluster: &Cluster) -> Self {
        let (mut judge, mut places) = (Self::default(), HashMap::<(&str, &Owner), usize>::default());
        for pod in cluster.pods().filter(|pod| !pod.terminating) {
            let Identity { namespace, controller, .. } = &*pod.identity;
            let replicas = judge.replicas.entry(address(&pod.identity)).or_insert_with(|| {
                let workload = controller.as_ref().map(|owner| {
                    *places.entry((namespace, owner)).or_insert_with(|| {
                        let name = format!("{} {namespace}/{}", owner.kind, owner.name);
                        judge.workloads.push(Workload { name, replicas: 0 });
                        judge.workloads.len() - 1
                    })
                });
                Replicas { _identity: pod.identity.clone(), holds: [None, None], workload }
            });
            if pod.phase != Phase::Pending {
                replicas.holds[usize::from(pod.ready)].get_or_insert_with(|| cluster.eviction_hold(pod));
            }
            if let Some(workload) = replicas.workload {
                judge.workloads[workload].replicas += 1;
            }
        }
        judge
    }

    pub fn judge(&mut self, view: &View, now: Timestamp, pod: &Pod, rollout: &Rollout, plan: &mut Plan) {
        let replicas = self.replicas.get(&address(&pod.identity));
        let workload = replicas.and_then(|replicas| replicas.workload);
        let surges = rollout.drain.surge == Some(true) && self.can_surge(view, pod, workload);
        let hold = replicas.and_then(|replicas| replicas.holds[usize::from(pod.ready)].as_ref()?.as_ref());
        let applies = |hold: &&EvictionHold| {
            rollout.drain.disable_eviction != Some(true)
                && pod.phase != Phase::Pending
                && !(surges && matches!(hold, EvictionHold::Exhausted(_)))
        };
        if let Some(wait) = hold.filter(applies).map(|hold| held_by_budget(&view.cluster, &Clock::at(now), pod, hold)) {
            self.block(plan, pod, wait.reason, wait.message);
        }
        match workload {
            None => self.warn(plan, pod, "NoController", || "it has no controller, so nothing replaces it".into()),
            Some(workload) if !surges && pod.job().is_none() => *self.evicted.entry(workload).or_default() += 1,
            Some(_) => {}
        }
        if pod.has_empty_dir {
            self.warn(plan, pod, "EmptyDir", || "the data in its emptyDir is lost".into());
        }
        self.judge_times(pod, rollout, Handling::of(rollout, &view.cluster, pod), plan);
        note_holds(plan, &view.cluster, pod, rollout, surges);
    }

    /// A snapshot that has no Deployments leaves only a guess.
    fn can_surge(&self, view: &View, pod: &Pod, workload: Option<usize>) -> bool {
        if !view.deployments.is_empty() {
            return surging_deployment(view, pod).is_some();
        }
        let is_of_replica_set = pod.identity.controller.as_ref().is_some_and(|owner| owner.kind == "ReplicaSet");
        pod.claims.is_empty() && is_of_replica_set && workload.is_some_and(|place| self.workloads[place].replicas == 1)
    }

    /// What the drain's own timeouts and grace period cut short.
    fn judge_times(&mut self, pod: &Pod, rollout: &Rollout, handling: Handling, plan: &mut Plan) {
        let is_endless = |owner: &Owner| ["ReplicaSet", "StatefulSet"].contains(&owner.kind.as_str());
        if let Handling::Wait(_, timeout) = handling {
            note_wait(plan, pod, rollout, timeout);
            match timeout {
                Some(timeout) => self.warn(plan, pod, "WaitCutShort", || {
                    format!("it is evicted if it has not ended {timeout} after its node is cordoned")
                }),
                None if pod.identity.controller.as_ref().is_some_and(is_endless) => {
                    let message = "a rule waits for it with no timeout, and such a pod does not end by itself".into();
                    self.block(plan, pod, Reason::DrainRule, message);
                }
                None => {}
            }
        }
        let (drain, Some(own)) = (&rollout.drain, pod.grace_seconds().map(Duration::from_secs)) else { return };
        let grace = drain.grace_period.unwrap_or(own);
        if grace.secs() < own.secs() {
            self.warn(plan, pod, "GraceCutShort", || {
                format!("it asks for {own} to stop, and drainConfig.gracePeriod gives it {grace}")
            });
        }
        if let Some(timeout) = drain.timeout.filter(|timeout| !timeout.is_zero() && timeout.secs() < grace.secs()) {
            let end = if drain.on_timeout == Some(OnTimeout::Release) { "is given back" } else { "fails" };
            self.warn(plan, pod, "DrainTimeout", || {
                format!("it may take {grace} to stop, and after drainConfig.timeout of {timeout} its node {end}")
            });
        }
    }

    fn block(&mut self, plan: &mut Plan, pod: &Pod, reason: Reason, message: String) {
        if self.reported.insert((pod.key.clone(), reason.into())) {
            plan.blockers.push(Finding::of_pod(&pod.node, &pod.key, reason.into(), message));
        }
    }

    pub fn warn(&mut self, plan: &mut Plan, pod: &Pod, reason: &'static str, message: impl FnOnce() -> String) {
        if self.reported.insert((pod.key.clone(), reason)) {
            plan.warnings.push(Finding::of_pod(&pod.node, &pod.key, reason, message()));
        }
    }

    pub fn end_batch(&mut self, batch: usize, plan: &mut Plan) {
        let evicted = self.evicted.drain().map(|(place, count)| (&self.workloads[place], count));
        let whole = evicted.filter(|(workload, count)| workload.replicas == *count);
        let whole: BTreeSet<_> = whole.map(|(workload, count)| (&workload.name, count)).collect();
        for (name, count) in
            whole.into_iter().filter(|(name, _)| self.reported.insert((name.to_string(), "AllReplicas")))
        {
            let replicas = if count == 1 { "the only replica".into() } else { format!("all {count} replicas") };
            plan.warnings.push(Finding::new("AllReplicas", format!("batch {batch} evicts {replicas} of {name}")));
        }
    }
}

pub(super) fn note_wait(plan: &mut Plan, pod: &Pod, rollout: &Rollout, timeout: Option<Duration>) {
    let limit = timeout.map(|timeout| format!(", for up to {timeout}")).unwrap_or_default();
    plan.note_hold(rollout, Reason::DrainRule, &format!("pod {} may run to its end{limit}", pod.key));
}

fn note_holds(plan: &mut Plan, cluster: &Cluster, pod: &Pod, rollout: &Rollout, surges: bool) {
    if surges {
        plan.note_hold(rollout, Reason::Surge, "one-replica Deployments get a replacement first");
    }
    let mut interrupts = rollout.packages.iter().filter_map(|package| package.spec.interrupt.as_ref());
    if !pod.claims.is_empty() && !cluster.has_local_volume(pod) && interrupts.any(|interrupt| interrupt.is_reboot()) {
        plan.note_hold(rollout, Reason::VolumeDetach, "the volumes of evicted pods detach before the reboot");
    }
}
