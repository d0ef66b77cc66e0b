//! Asks for the eviction of each pod in a drain's way, or says why it cannot.

use refit_api::{NodeKey, Reason, keys};
use refit_placement::{EvictionHold, Pod, Treatment};
use serde_json::{Value, json};

use super::{Effect, Facts};
use crate::wait::{Wait, is_budgets_refusal};
use crate::{Action, Resource, Verb, Write};

/// How many pods NodeWright's `drainBlocked` annotation lists.
const BLOCKERS_NOTED: usize = 10;

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = Vec::new();
    let mut blockers = Vec::new();
    for (pod, treatment) in facts.in_the_way() {
        let (action, obstacle) = evict(facts, pod, *treatment);
        effects.extend(action.map(Effect::Request));
        blockers.extend(obstacle.as_ref().and_then(|wait| blocker(pod, wait)));
        effects.extend(obstacle.map(Effect::Wait));
    }
    if !facts.in_the_way().is_empty() {
        effects.push(Effect::Wait(Wait::new(Reason::PodsTerminating, "evicted pods have yet to stop")));
    }
    blockers.truncate(BLOCKERS_NOTED);
    let noted = (facts.rollout.flavor.reports_on_nodes() && !blockers.is_empty()).then(|| json!(blockers).to_string());
    if noted.as_ref() != facts.node.annotations.get(facts.rollout.key(NodeKey::DrainBlocked)) {
        effects.push(Effect::Annotate(NodeKey::DrainBlocked, noted));
    }
    effects
}

/// The request to send for the pod, and what keeps it where it is.
fn evict(facts: &Facts, pod: &Pod, treatment: Treatment) -> (Option<Action>, Option<Wait>) {
    let config = &facts.rollout.drain;
    if let Some((reason, cause)) = unevictable(treatment) {
        return (None, Some(Wait::new(reason, format!("pod {} {cause}", pod.key))));
    }
    if pod.terminating || facts.signals.are_cordons_pending || !facts.node.unschedulable {
        return (None, None);
    }
    match surge(facts, pod) {
        Surge::None => {}
        Surge::Begin(write) => return (Some(Action::Write(write)), Some(surge_wait(pod))),
        Surge::Await => return (None, Some(surge_wait(pod))),
    }
    let (key, uid) = (pod.key.clone(), pod.uid.clone());
    let grace = config.grace_period.map(|grace| grace.secs_rounded_up());
    let action = if config.disable_eviction == Some(true) {
        Action::DeletePod { key, uid, grace }
    } else if let Some(hold) = facts.view.cluster.eviction_hold(pod) {
        return (None, Some(held_by_budget(pod, &hold)));
    } else {
        Action::Evict { key, uid, grace }
    };
    let refusal = facts.requests.eviction_refusal(&pod.uid).map(|refusal| {
        let reason = if is_budgets_refusal(refusal) { Reason::DisruptionBudget } else { Reason::EvictionRefused };
        Wait::new(reason, format!("pod {} was not evicted: {refusal}", pod.key))
    });
    (Some(action), refusal)
}

enum Surge {
    None,
    Begin(Write),
    Await,
}

/// Holds the eviction of a Deployment's only pod until a second one is ready.
fn surge(facts: &Facts, pod: &Pod) -> Surge {
    let view = facts.view;
    let key = deployment_of(pod).filter(|_| facts.rollout.drain.surge == Some(true));
    let Some((key, deployment)) = key.and_then(|key| view.deployments.get_key_value(&key)) else { return Surge::None };
    let mark = format!("{} {}", pod.key, pod.uid);
    if let Some(surging_for) = &deployment.surge {
        let is_ready = *surging_for == mark && (deployment.ready > 1 || deployment.replicas < 2);
        return if is_ready { Surge::None } else { Surge::Await };
    }
    // Two replicas cannot share a volume of one node, nor run where the owner has ruled that out.
    let has_own_volume = pod.claims.iter().any(|key| view.cluster.claim(key).is_none_or(|claim| !claim.shareable));
    let is_autoscaled = view.autoscalers.values().any(|target| target == key);
    if deployment.replicas != 1 || !pod.ready || deployment.recreates || has_own_volume || is_autoscaled {
        return Surge::None;
    }
    let metadata = json!({"resourceVersion": deployment.version.to_string(), "annotations": {keys::SURGE: mark}});
    let patch = json!({"metadata": metadata, "spec": {"replicas": 2}});
    Surge::Begin(Write::new(Verb::MergePatch, Resource::Deployment, key, patch))
}

/// A Deployment names its ReplicaSets after itself and their template's hash.
fn deployment_of(pod: &Pod) -> Option<String> {
    let owner = pod.identity.controller.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    let name = owner.name.strip_suffix(pod.identity.labels.get("pod-template-hash")?)?.strip_suffix('-')?;
    Some(format!("{}/{name}", pod.identity.namespace))
}

fn surge_wait(pod: &Pod) -> Wait {
    Wait::new(Reason::Surge, format!("a replacement for pod {} has yet to be ready", pod.key))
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

pub(crate) fn held_by_budget(pod: &Pod, hold: &EvictionHold) -> Wait {
    let key = &pod.key;
    match hold {
        EvictionHold::Exhausted(budget) => {
            let message = format!("PodDisruptionBudget {budget} allows no disruption of pod {key}");
            Wait::new(Reason::DisruptionBudget, message)
        }
        EvictionHold::Ambiguous(budgets) => {
            let budgets = budgets.join(", ");
            let message = format!("pod {key} has several PodDisruptionBudgets, so it cannot be evicted: {budgets}");
            Wait::new(Reason::MultipleDisruptionBudgets, message)
        }
    }
}

fn blocker(pod: &Pod, wait: &Wait) -> Option<Value> {
    let reason = wait.drain_cause()?;
    Some(json!({"namespace": pod.identity.namespace, "name": pod.name(), "reason": reason, "detail": wait.message}))
}
