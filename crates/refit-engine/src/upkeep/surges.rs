//! Takes back the extra replica that a drain has given a Deployment.

use refit_api::keys;
use serde_json::json;

use crate::fleet::Fleet;
use crate::{Resource, Verb, Write};

/// It goes once its pod is evicted, or once nothing drains that pod's node.
pub(super) fn writes(Fleet { view, unavailability, .. }: &Fleet) -> Vec<Write> {
    let mut writes = Vec::new();
    for (key, mark) in &view.surged {
        let pod = mark.split_once(' ').and_then(|(key, uid)| view.cluster.pod(key).filter(|pod| pod.uid == uid));
        if pod.is_some_and(|pod| !pod.terminating && unavailability.holders.contains_key(&pod.node)) {
            continue;
        }
        let deployment = &view.deployments[key];
        let metadata = json!({"resourceVersion": deployment.version.to_string(), "annotations": {keys::SURGE: null}});
        let mut patch = json!({"metadata": metadata});
        // Any other count is someone's choice since.
        if deployment.replicas == 2 {
            patch["spec"] = json!({"replicas": 1});
        }
        writes.push(Write::new(Verb::MergePatch, Resource::Deployment, key, patch));
    }
    writes
}
