//! Rollouts that were removed by force, and have left something of Refit's on a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_api::{Flavor, NodeKey, keys};
use refit_placement::Node;

use crate::Rollout;
use crate::admission::Pool;
use crate::cluster::View;

/// Stand-ins for them, which clean up as a deleted rollout does.
pub(crate) fn vanished_rollouts(view: &View, pools: &[Pool], node: &Node) -> Vec<Arc<Rollout>> {
    let mut names = BTreeMap::new();
    for (key, value) in &node.annotations {
        let signed = Flavor::ALL.into_iter().find(|flavor| value == flavor.operator_version());
        let by_version = signed.and_then(|flavor| {
            let name = key.strip_prefix(&flavor.node_key(NodeKey::Version, ""))?;
            node.annotations.contains_key(&flavor.node_key(NodeKey::Status, name)).then_some(name)
        });
        if let Some(name) = key.strip_prefix(keys::RECORD).or(by_version) {
            names.entry(name).or_insert(signed);
        }
    }
    // Conditions go last, in a write of their own.
    for (condition, flavor) in
        node.conditions.iter().flat_map(|condition| Flavor::ALL.map(|flavor| (condition, flavor)))
    {
        let name = condition
            .r#type
            .strip_suffix("/NotReady")
            .and_then(|rest| rest.strip_prefix(flavor.group())?.strip_prefix('/'));
        if let Some(name) = name.filter(|name| !node.annotations.contains_key(&flavor.node_key(NodeKey::Status, name)))
        {
            names.entry(name).or_insert(Some(flavor));
        }
    }
    for pod in view.package_pods.on(&node.name).filter(|pod| !pod.is_upstreams()) {
        names.entry(&pod.rollout).or_insert(None);
    }
    let pulling = view.pull_pods.on(&node.name).map(|pod| &pod.rollout);
    for name in pulling.chain(view.check_pods.on(&node.name).map(|pod| &pod.rollout)) {
        names.entry(name).or_insert(None);
    }
    names.retain(|name, _| pools.iter().all(|pool| pool.rollout.name != *name));
    let flavor_of = |name: &str| {
        let newer = node.annotations.contains_key(&Flavor::NodeWright.node_key(NodeKey::Version, name));
        if newer { Flavor::NodeWright } else { Flavor::Skyhook }
    };
    names
        .into_iter()
        .map(|(name, flavor)| Arc::new(Rollout::vanished(flavor.unwrap_or(flavor_of(name)), name)))
        .collect()
}
