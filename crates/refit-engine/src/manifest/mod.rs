//! The objects that Refit creates, in Kubernetes' own types.

mod agent;
mod check_pod;
mod config_map;
mod containers;
mod node_metadata;
mod pod;
mod pull_pod;
mod surge;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::check_pod::check_pod;
pub(crate) use self::config_map::{history, ledger, package_files};
pub use self::pod::PodOrder;
pub(crate) use self::pod::{NOT_READY_TAINT, OWN_TAINTS, agent_image, fingerprint};
pub(crate) use self::pull_pod::pull_pod;
pub(crate) use self::surge::{detach, reattach};
use crate::{Resource, Rollout, Settings, Verb, Write};

/// Creates a pod of the rollout's in the operator's namespace, with the labels and annotations of `meta`.
fn create_pod(rollout: &Rollout, settings: &Settings, name: &str, meta: ObjectMeta, spec: PodSpec) -> Write {
    let namespace = &settings.namespace;
    let metadata = ObjectMeta {
        name: Some(name.into()),
        namespace: Some(namespace.clone()),
        owner_references: owned_by(rollout),
        ..meta
    };
    let pod = Pod { metadata, spec: Some(spec), status: None };
    Write::new(Verb::Create, Resource::Pod, &format!("{namespace}/{name}"), to_json(&pod))
}

fn owned_by(rollout: &Rollout) -> Option<Vec<OwnerReference>> {
    Some(vec![OwnerReference {
        api_version: rollout.flavor.api_version(),
        kind: rollout.flavor.kind().into(),
        name: rollout.name.clone(),
        uid: rollout.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }])
}

fn to_json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).expect("Kubernetes' objects are plain data")
}
