//! Undoes a surge whose drain has ended without the eviction.

use refit_api::keys;
use refit_placement::Pod;
use serde_json::json;

use crate::cluster::View;
use crate::fleet::Fleet;
use crate::{Resource, Verb, Write, manifest};

pub(super) fn writes(Fleet { view, unavailability, .. }: &Fleet) -> Vec<Write> {
    let abandoned =
        view.detached_pods().filter(|pod| !pod.terminating && !unavailability.holders.contains_key(&pod.node));
    let writes = abandoned.map(|pod| {
        let replicas = view.detached_from(pod).map(|deployment| deployment.replicas_in(&view.cluster));
        let replaces = |replica: &Pod| replica.ready && !view.is_being_drained(&replica.node);
        // Its own ReplicaSet may be gone by now, and then nothing else would end it.
        match replicas.is_some_and(|replicas| replicas.iter().any(|replica| replaces(replica))) {
            true => Write::pod_deletion(pod, None),
            false => manifest::reattach(pod),
        }
    });
    writes.chain(view.surged.iter().map(|key| lower_replicas(view, key))).collect()
}

/// Takes back the second replica that an earlier release has given a Deployment.
fn lower_replicas(view: &View, key: &str) -> Write {
    let deployment = &view.deployments[key];
    let metadata = json!({"resourceVersion": deployment.version.to_string(), "annotations": {keys::SURGE: null}});
    let mut patch = json!({"metadata": metadata});
    // Any other count is someone's choice since.
    if deployment.replicas == 2 {
        patch["spec"] = json!({"replicas": 1});
    }
    Write::new(Verb::MergePatch, Resource::Deployment, key, patch)
}
