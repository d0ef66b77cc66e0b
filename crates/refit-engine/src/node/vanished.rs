//! Rollouts that were removed by force, and have left something of Refit's on a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_api::{Flavor, NodeKey, keys};
use refit_placement::Node;

use crate::Rollout;
use crate::admission::Pool;
use crate::cluster::View;
use crate::compat::unprefixed;

/// Stand-ins for them, which clean up as a deleted rollout does.
pub(crate) fn vanished_rollouts(view: &View, pools: &[Pool], node: &Node) -> Vec<Arc<Rollout>> {
    let is_unknown = |name: &str| pools.iter().all(|pool| pool.rollout.name != name);
    let has = |flavor: Flavor, key, name| node.annotations.contains_key(&flavor.node_key(key, name));
    let mut flavors = BTreeMap::new();
    for (key, value) in &node.annotations {
        if let Some(name) = key.strip_prefix(keys::RECORD).filter(|name| is_unknown(name)) {
            flavors.entry(name).or_insert(None);
        } else if let Some((flavor, name)) = signature(key, value)
            && is_unknown(name)
            && has(flavor, NodeKey::Status, name)
        {
            flavors.entry(name).or_insert(Some(flavor));
        }
    }
    // Conditions go last, in a write of their own.
    for (flavor, name) in node.conditions.iter().filter_map(|condition| owner_of_condition(&condition.r#type)) {
        if is_unknown(name) && !has(flavor, NodeKey::Status, name) {
            flavors.entry(name).or_insert(Some(flavor));
        }
    }
    let stepping = view.package_pods.on(&node.name).filter(|pod| !pod.is_upstreams()).map(|pod| &pod.rollout);
    let pulling = view.pull_pods.on(&node.name).map(|pod| &pod.rollout);
    let checking = view.check_pods.on(&node.name).map(|pod| &pod.rollout);
    for name in stepping.chain(pulling).chain(checking).filter(|name| is_unknown(name)) {
        flavors.entry(name).or_insert(None);
    }
    let stand_in = |(name, flavor): (_, Option<Flavor>)| {
        let by_version =
            if has(Flavor::NodeWright, NodeKey::Version, name) { Flavor::NodeWright } else { Flavor::Skyhook };
        Arc::new(Rollout::vanished(flavor.unwrap_or(by_version), name))
    };
    flavors.into_iter().map(stand_in).collect()
}

/// The rollout of a version annotation that Refit has written.
fn signature<'a>(key: &'a str, value: &str) -> Option<(Flavor, &'a str)> {
    let flavor = Flavor::ALL.into_iter().find(|flavor| value == flavor.operator_version())?;
    let name = unprefixed(key, flavor)?.strip_prefix(NodeKey::Version.as_ref())?.strip_prefix('_')?;
    Some((flavor, name))
}

fn owner_of_condition(kind: &str) -> Option<(Flavor, &str)> {
    let key = kind.strip_suffix("/NotReady")?;
    Flavor::ALL.into_iter().find_map(|flavor| Some((flavor, unprefixed(key, flavor)?)))
}
