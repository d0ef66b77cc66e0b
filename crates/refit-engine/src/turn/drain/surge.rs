//! `surge`: a Deployment's only pod is evicted once a second one is Ready.
//!
//! The pod is detached from its ReplicaSet, which then starts a replacement. Its Services and its
//! PodDisruptionBudget still select it, and the Deployment is never written to, so GitOps has nothing to undo.

use refit_api::Reason;
use refit_placement::Pod;

use super::budgets::ailment;
use crate::cluster::{Deployment, View, deployment_name};
use crate::turn::Facts;
use crate::wait::Wait;
use crate::{Action, manifest};

/// What the pod's eviction waits for, with the request that brings it about.
pub(super) fn hold(facts: &Facts, pod: &Pod) -> Option<(Option<Action>, Wait)> {
    let view = facts.view;
    if facts.rollout.drain.surge != Some(true) || !pod.ready {
        return None;
    }
    if let Some(deployment) = view.detached_from(pod) {
        let replicas = deployment.replicas_in(&view.cluster);
        let is_replaced =
            deployment.replicas == 0 || replicas.iter().any(|replica| replica.ready && stays(facts, replica));
        let telling = replicas.iter().find(|replica| replica.ready || replica.trouble().is_some());
        return (!is_replaced).then(|| (None, wait(pod, telling.map(|replica| &***replica))));
    }
    // An earlier release has raised its replicas, and they are about to be put back.
    if deployment_of(view, pod)?.old_surge_mark.is_some() {
        return Some((None, wait(pod, None)));
    }
    Some((Some(Action::Write(manifest::detach(pod, surging_deployment(view, pod)?))), wait(pod, None)))
}

/// A replacement that has landed on a node which is drained is evicted too, perhaps just before it became Ready.
fn stays(facts: &Facts, replica: &Pod) -> bool {
    let is_in_the_way = match replica.node == facts.node.name {
        false => facts.view.is_being_drained(&replica.node),
        true => facts.occupants().in_the_way.iter().any(|(pod, _)| pod.uid == replica.uid),
    };
    let is_evicted = facts.requests.last_removal(&replica.uid).is_some_and(|removal| removal.refusal.is_none());
    !is_in_the_way && !is_evicted
}

/// The pod's Deployment, if this is its only replica and a second can run beside it.
pub(crate) fn surging_deployment<'a>(view: &'a View, pod: &Pod) -> Option<&'a Deployment> {
    let has_own_volume = pod.claims.iter().any(|key| view.cluster.claim(key).is_none_or(|claim| !claim.shareable));
    deployment_of(view, pod)
        .filter(|deployment| deployment.replicas == 1 && !deployment.forbids_extra_pods && !has_own_volume)
}

fn deployment_of<'a>(view: &'a View, pod: &Pod) -> Option<&'a Deployment> {
    view.deployments.get(&format!("{}/{}", pod.identity.namespace, deployment_name(pod)?))
}

fn wait(pod: &Pod, replacement: Option<&Pod>) -> Wait {
    let state = match replacement {
        Some(replacement) if replacement.ready => format!("is on node {}, which is being drained", replacement.node),
        Some(replacement) => ailment(replacement),
        None => "has yet to be Ready".into(),
    };
    Wait::new(Reason::Surge, format!("the replacement for pod {} {state}", pod.key))
}
