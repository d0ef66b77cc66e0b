//! The labels and annotations that Refit shares with upstream, under either group's prefix.

use refit_api::{Flavor, NodeKey};
use refit_placement::Node;

use crate::Rollout;
use crate::node::Draft;

/// What follows the group's prefix.
pub(crate) fn unprefixed(key: &str, flavor: Flavor) -> Option<&str> {
    key.strip_prefix(flavor.group())?.strip_prefix('/')
}

/// What follows the prefix of either group.
pub(crate) fn suffix(key: &str) -> Option<&str> {
    Flavor::ALL.into_iter().find_map(|flavor| unprefixed(key, flavor))
}

/// The label by which the node is ignored, if it is.
pub(crate) fn ignore_label(node: &Node) -> Option<&String> {
    node.labels.iter().find(|(key, value)| *value == "true" && suffix(key) == Some("ignore")).map(|(key, _)| key)
}

/// Moves the rollout's keys under the prefix of the kind that is served. Where both exist, NodeWright's wins.
pub(crate) fn rename_keys(draft: &mut Draft, rollout: &Rollout) {
    let (keys, own) = (&rollout.keys, rollout.flavor);
    if NodeKey::ALL.iter().all(|key| draft.annotation(keys.of(own.other(), *key)).is_none()) {
        return;
    }
    let was_copied = draft.annotation(keys.of(Flavor::NodeWright, NodeKey::Version)).is_some();
    for key in NodeKey::ALL {
        // After the copy, an old cordon mark without its twin is of a cordon that has been lifted.
        let is_stale = was_copied && matches!(key, NodeKey::Cordon | NodeKey::DrainStart);
        let old = draft.annotation(keys.of(Flavor::Skyhook, key)).filter(|_| !is_stale);
        let value = draft.annotation(keys.of(Flavor::NodeWright, key)).or(old).map(String::from);
        draft.annotate(keys.of(own, key), value.as_deref());
        draft.annotate(keys.of(own.other(), key), None);
    }
    draft.set_label(keys.of(own.other(), NodeKey::Status), None);
}
