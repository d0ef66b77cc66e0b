//! A Deployment, as far as a surge needs it.

use std::sync::Arc;

use refit_placement::{Cluster, LabelSelector, Pod};

/// The label by which a ReplicaSet tells its pods from those of its Deployment's other templates.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Deployment {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub selector: LabelSelector,
    pub replicas: i64,
    /// Its strategy is `Recreate`, or has `maxSurge: 0`.
    pub forbids_extra_pods: bool,
    /// The mark of an earlier release, which raised `replicas` for a surge.
    pub old_surge_mark: Option<String>,
}

impl Deployment {
    /// The pods that its ReplicaSets have, and are not ending.
    pub fn replicas_in<'a>(&self, cluster: &'a Cluster) -> Vec<&'a Arc<Pod>> {
        let mut pods = cluster.pods_matching(&self.namespace, &self.selector);
        pods.retain(|pod| !pod.terminating && deployment_name(pod) == Some(&self.name));
        pods
    }
}

/// A Deployment names its ReplicaSets after itself and their template's hash.
pub(crate) fn deployment_name(pod: &Pod) -> Option<&str> {
    let owner = pod.identity.controller.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(pod.identity.labels.get(TEMPLATE_HASH)?)?.strip_suffix('-')
}
