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
    pub recreates: bool,
    /// The mark of an earlier release, which raised `replicas` for a surge.
    pub surge: Option<String>,
}

impl Deployment {
    /// The pods that its ReplicaSets have, and are not ending.
    pub fn replicas_in<'a>(&self, cluster: &'a Cluster) -> Vec<&'a Arc<Pod>> {
        let mut pods = cluster.pods_matching(&self.namespace, &self.selector);
        let is_own = |owner: &refit_placement::Owner| owner.kind == "ReplicaSet" && owner.name.starts_with(&self.name);
        pods.retain(|pod| !pod.terminating && pod.identity.controller.as_ref().is_some_and(is_own));
        pods
    }
}
