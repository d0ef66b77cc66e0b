//! The patches that take a pod from its ReplicaSet, and give it back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use refit_api::keys;
use refit_placement::Pod;
use serde_json::{Value, json};

use crate::cluster::{Deployment, TEMPLATE_HASH};
use crate::{Resource, Verb, Write};

/// The Deployment becomes its owner, though not its controller, so that it goes if the Deployment does.
pub(crate) fn detach(pod: &Pod, deployment: &Deployment) -> Write {
    let owner = OwnerReference {
        api_version: "apps/v1".into(),
        kind: "Deployment".into(),
        name: deployment.name.clone(),
        uid: deployment.uid.clone(),
        ..OwnerReference::default()
    };
    let hash = pod.identity.labels.get(TEMPLATE_HASH);
    let labels = json!({TEMPLATE_HASH: null, keys::TEMPLATE_HASH: hash, keys::DETACHED_FROM: deployment.uid});
    patch(pod, labels, json!([owner]))
}

/// Its ReplicaSet adopts it again.
pub(crate) fn reattach(pod: &Pod) -> Write {
    let hash = pod.identity.labels.get(keys::TEMPLATE_HASH);
    patch(pod, json!({TEMPLATE_HASH: hash, keys::TEMPLATE_HASH: null, keys::DETACHED_FROM: null}), Value::Null)
}

fn patch(pod: &Pod, labels: Value, owners: Value) -> Write {
    let metadata = json!({"uid": pod.uid, "labels": labels, "ownerReferences": owners});
    Write::new(Verb::MergePatch, Resource::Pod, &pod.key, json!({"metadata": metadata}))
}
