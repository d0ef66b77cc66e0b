//! `surge`: a Deployment's only pod is evicted once a second one is Ready.
//!
//! The pod is detached from its ReplicaSet, which then starts a replacement. Its Services and its
//! PodDisruptionBudget still select it, and the Deployment is never written to, so GitOps has nothing to undo.

use refit_api::Reason;
use refit_placement::Pod;

use super::budgets::ailment;
use crate::cluster::{Deployment, TEMPLATE_HASH};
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
        let is_replaced = deployment.replicas == 0 || replicas.iter().any(|replica| replica.ready);
        return (!is_replaced)
            .then(|| (None, wait(pod, replicas.iter().find(|replica| replica.trouble().is_some()).map(|r| &***r))));
    }
    let deployment = view.deployments.get(&deployment_of(pod)?)?;
    // An earlier release has raised its replicas, and they are about to be put back.
    if deployment.surge.is_some() {
        return Some((None, wait(pod, None)));
    }
    can_surge(facts, deployment, pod).then(|| (Some(Action::Write(manifest::detach(pod, deployment))), wait(pod, None)))
}

/// Two replicas cannot share a volume of one node, nor run where the owner has ruled that out.
fn can_surge(facts: &Facts, deployment: &Deployment, pod: &Pod) -> bool {
    let has_own_volume =
        pod.claims.iter().any(|key| facts.view.cluster.claim(key).is_none_or(|claim| !claim.shareable));
    deployment.replicas == 1 && !deployment.recreates && !has_own_volume
}

/// A Deployment names its ReplicaSets after itself and their template's hash.
fn deployment_of(pod: &Pod) -> Option<String> {
    let owner = pod.identity.controller.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    let name = owner.name.strip_suffix(pod.identity.labels.get(TEMPLATE_HASH)?)?.strip_suffix('-')?;
    Some(format!("{}/{name}", pod.identity.namespace))
}

fn wait(pod: &Pod, ill_replacement: Option<&Pod>) -> Wait {
    let state = ill_replacement.map_or("has yet to be Ready".into(), ailment);
    Wait::new(Reason::Surge, format!("the replacement for pod {} {state}", pod.key))
}
