//! Empties a cordoned node.

use std::sync::Arc;

use refit_api::{NodeKey, Reason, keys};
use refit_placement::{EvictionHold, Pod, Treatment};
use serde_json::{Value, json};

use super::timing;
use super::work::Work;
use crate::clock::whole_seconds;
use crate::memory::is_budgets_refusal;
use crate::wait::{Wait, some_of};
use crate::{Action, Resource, Verb, Write};

const BLOCKERS_NOTED: usize = 10;

impl<'a> Work<'a, '_> {
    pub fn in_the_way(&self) -> Vec<(&'a Arc<Pod>, Treatment)> {
        let rules = self.rollout.drain_rules();
        let pods = self.cx.view.cluster.pods_on(&self.node.name).iter().map(|pod| (pod, rules.treatment(pod)));
        let mut pods: Vec<_> = pods.filter(|(_, treatment)| *treatment != Treatment::Leave).collect();
        pods.sort_by_key(|(pod, _)| &pod.key);
        pods
    }

    pub fn is_in_service(&self) -> bool {
        !self.node.unschedulable || !self.in_the_way().is_empty()
    }

    pub fn protected_pods(&self) -> Vec<&'a str> {
        let pods = self.cx.view.cluster.pods_on(&self.node.name).iter().filter(|pod| self.rollout.protects(pod));
        let mut keys: Vec<_> = pods.map(|pod| pod.key.as_str()).collect();
        keys.retain(|key| self.cx.view.package_pods.on(&self.node.name).all(|package| package.key != *key));
        keys.sort_unstable();
        keys
    }

    pub fn is_drain_overdue(&mut self) -> bool {
        let start =
            self.shared.draft.annotation(self.rollout.key(NodeKey::DrainStart)).and_then(|text| text.parse().ok());
        let timeout = self.rollout.drain.timeout.filter(|timeout| !timeout.is_zero());
        start
            .zip(timeout)
            .is_some_and(|(start, timeout)| self.shared.alarm.has_passed(timeout.after(start), self.cx.now))
    }

    pub fn drain(&mut self) -> bool {
        let (rollout, now) = (self.rollout, self.cx.now);
        let protected = self.protected_pods();
        let pods = self.in_the_way();
        if !protected.is_empty() {
            let message = format!("pods that must not be interrupted still run: {}", some_of(protected, 3));
            self.wait(Wait::new(Reason::NonInterruptPod, message));
            return false;
        }
        self.standing.evicts = !pods.is_empty();
        let cordoned = self.record.drain.map_or(now, |times| times.cordoned);
        if rollout.drain.load_balancer_wait.is_some_and(|wait| !self.shared.alarm.has_passed(wait.after(cordoned), now))
        {
            self.wait(Wait::new(Reason::LoadBalancerWait, "load balancers are given time to drop the node"));
            return false;
        }
        let (start, reports) = (rollout.key(NodeKey::DrainStart), rollout.flavor.reports_on_nodes());
        if pods.is_empty() {
            self.shared.draft.annotate(start, None);
        } else if (reports || rollout.drain.timeout.is_some()) && self.shared.draft.annotation(start).is_none() {
            let now = whole_seconds(now);
            self.shared.draft.annotate(start, Some(&now.to_string()));
        }
        let mut blockers = Vec::new();
        if self.is_drain_overdue() {
            let left = some_of(pods.iter().map(|(pod, _)| &pod.key), 3);
            self.wait(Wait::new(Reason::DrainTimeout, format!("the drain timed out, with these pods left: {left}")));
            return false;
        }
        for (pod, treatment) in &pods {
            // A plan empties the whole node at its first eviction.
            if self.cx.trusted && matches!(self.shared.actions.last(), Some(Action::Evict { .. })) {
                break;
            }
            let wait = self.evict(pod, *treatment);
            blockers.extend(blocker(pod, &wait));
            self.wait(wait);
        }
        blockers.truncate(BLOCKERS_NOTED);
        let noted = (reports && !blockers.is_empty()).then(|| json!(blockers).to_string());
        self.shared.draft.annotate(rollout.key(NodeKey::DrainBlocked), noted.as_deref());
        pods.is_empty() && self.node.unschedulable
    }

    /// Asks for the pod's eviction if nothing stands in the way, and says what the drain waits for.
    fn evict(&mut self, pod: &Pod, treatment: Treatment) -> Wait {
        let (key, uid, config) = (pod.key.clone(), pod.uid.clone(), &self.rollout.drain);
        let leaving = Wait::new(Reason::PodsTerminating, "evicted pods have yet to stop");
        let deletes = config.disable_eviction == Some(true);
        if let Some((reason, cause)) = unevictable(treatment) {
            return Wait::new(reason, format!("pod {key} {cause}"));
        }
        if pod.terminating || self.signals.cordons_pending {
            return leaving;
        }
        if let Some(wait) = self.surge(pod) {
            return wait;
        }
        if !deletes
            && !self.cx.trusted
            && let Some(hold) = self.cx.view.cluster.eviction_hold(pod)
        {
            return held(pod, &hold);
        }
        let grace = config.grace_period.map(|grace| grace.secs_rounded_up());
        let action = if deletes { Action::DeletePod { key, uid, grace } } else { Action::Evict { key, uid, grace } };
        let refusal = action.fingerprint().and_then(|sent| self.cx.memory.sent.get(&sent)?.refusal.as_ref());
        self.act(action);
        refusal.map_or(leaving, |refusal| {
            let reason = if is_budgets_refusal(refusal) { Reason::DisruptionBudget } else { Reason::EvictionRefused };
            Wait::new(reason, format!("pod {} was not evicted: {refusal}", pod.key))
        })
    }

    /// Holds the eviction of a Deployment's only pod until a second one is ready.
    fn surge(&mut self, pod: &Pod) -> Option<Wait> {
        let view = self.cx.view;
        let owner = pod.identity.controller.as_ref().filter(|_| self.rollout.drain.surge == Some(true))?;
        let hash = pod.identity.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet")?;
        let key = format!("{}/{}", pod.identity.namespace, owner.name.strip_suffix(hash)?.strip_suffix('-')?);
        let deployment = view.deployments.get(&key)?;
        let mark = format!("{} {}", pod.key, pod.uid);
        let wait = Wait::new(Reason::Surge, format!("a replacement for pod {} has yet to be ready", pod.key));
        if deployment.surge.is_some() {
            return (deployment.surge != Some(mark) || deployment.ready < 2 && deployment.replicas > 1).then_some(wait);
        }
        // Two replicas cannot share a volume of one node, nor run where the owner has ruled that out.
        let single =
            deployment.recreates || pod.claims.iter().any(|key| view.cluster.claim(key).is_none_or(|c| !c.shareable));
        if deployment.replicas != 1 || single || !pod.ready || view.autoscalers.values().any(|target| *target == key) {
            return None;
        }
        let metadata = json!({"resourceVersion": deployment.version.to_string(), "annotations": {keys::SURGE: mark}});
        let body = json!({"metadata": metadata, "spec": {"replicas": 2}});
        self.act(Action::Write(Write::new(Verb::MergePatch, Resource::Deployment, &key, body)));
        Some(wait)
    }

    pub fn are_volumes_detached(&mut self) -> bool {
        let (view, now) = (self.cx.view, self.cx.now);
        let claims =
            view.cluster.pods_on(&self.node.name).iter().flat_map(|pod| pod.claims.iter().chain(&pod.ephemeral_claims));
        let in_use: Vec<_> = claims.filter_map(|key| view.cluster.claim(key)?.volume.as_ref()).collect();
        let attached = view.attachments.on(&self.node.name).map(|attachment| &attachment.volume);
        let lingering: Vec<_> = attached.filter(|volume| !volume.is_empty() && !in_use.contains(volume)).collect();
        let emptied = self.record.drain.and_then(|times| times.emptied).unwrap_or(now);
        if lingering.is_empty() || self.shared.alarm.has_passed(emptied + timing::DETACH, now) {
            return true;
        }
        self.wait(Wait::new(Reason::VolumeDetach, format!("volumes have yet to detach: {}", some_of(lingering, 3))));
        false
    }
}

/// Why the drain rules keep a pod where it is, in words that follow its name.
pub(crate) fn unevictable(treatment: Treatment) -> Option<(Reason, &'static str)> {
    match treatment {
        Treatment::BlockUnmanaged => Some((Reason::UnmanagedPod, "has no controller, and drainConfig.force is false")),
        Treatment::BlockEmptyDir => {
            Some((Reason::EmptyDirData, "has an emptyDir, and drainConfig.deleteEmptyDirData is false"))
        }
        Treatment::Leave | Treatment::Evict => None,
    }
}

pub(crate) fn held(pod: &Pod, hold: &EvictionHold) -> Wait {
    match hold {
        EvictionHold::Exhausted(budget) => Wait::new(
            Reason::DisruptionBudget,
            format!("PodDisruptionBudget {budget} allows no disruption of pod {}", pod.key),
        ),
        EvictionHold::Ambiguous(budgets) => Wait::new(
            Reason::MultipleDisruptionBudgets,
            format!(
                "pod {} has several PodDisruptionBudgets, so it cannot be evicted: {}",
                pod.key,
                budgets.join(", ")
            ),
        ),
    }
}

fn blocker(pod: &Pod, wait: &Wait) -> Option<Value> {
    let reason = wait.drain_cause()?;
    Some(json!({"namespace": pod.identity.namespace, "name": pod.name(), "reason": reason, "detail": wait.message}))
}
