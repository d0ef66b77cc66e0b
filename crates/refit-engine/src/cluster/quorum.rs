//! Whether the control plane can spare a node.

use refit_placement::{Node, Pod};

use super::View;
use crate::node::cordon::is_cordoned_by_someone_else;

const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// The control-plane nodes that cannot be counted on.
#[derive(Default)]
pub(crate) struct Quorum {
    /// Each with what is wrong, in words that follow its name.
    unfit: Vec<(String, String)>,
    /// Whoever cordoned these may be about to take them down.
    cordoned: Vec<String>,
}

pub(crate) fn is_static_control_plane_pod(pod: &Pod) -> bool {
    let label = |key: &str| pod.identity.labels.get(key).map_or("", String::as_str);
    let is_component = |name: &&str| label("component") == *name || pod.name().starts_with(name);
    pod.mirror && (label("tier") == "control-plane" || COMPONENTS.iter().any(is_component))
}

fn unfitness(view: &View, node: &Node) -> Option<String> {
    if !node.is_ready() {
        return Some("is not Ready".into());
    }
    let pods = view.cluster.pods_on(&node.name).iter();
    let unready = pods.filter(|pod| is_static_control_plane_pod(pod) && !pod.ready).map(|pod| &pod.key).min()?;
    Some(format!("has the static pod {unready}, which is not Ready"))
}

impl Quorum {
    pub fn of(view: &View) -> Self {
        let mut quorum = Self::default();
        for node in view.control_plane.iter().filter_map(|name| view.nodes.get(name)) {
            quorum.unfit.extend(unfitness(view, node).map(|cause| (node.name.clone(), cause)));
            quorum.cordoned.extend(is_cordoned_by_someone_else(node).then(|| node.name.clone()));
        }
        quorum
    }

    /// Why this control-plane node must not be interrupted now.
    pub fn objection(&self, node: &str) -> Option<String> {
        let unfit = self.unfit.iter().find(|(other, _)| other != node);
        let is_cordoned_too = self.cordoned.iter().any(|other| other == node);
        let (other, cause) = match (unfit, self.cordoned.first()) {
            (Some((other, cause)), _) => (other, cause.as_str()),
            (None, Some(other)) if !is_cordoned_too => (other, "is cordoned by someone else"),
            _ => return None,
        };
        Some(format!("control-plane nodes go one at a time, and {other} {cause}"))
    }
}
