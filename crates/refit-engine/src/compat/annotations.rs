//! The labels and annotations that Refit shares with upstream, under either group's prefix.

use std::sync::LazyLock;

use refit_api::{Flavor, NodeKey};
use refit_placement::Node;

use crate::Rollout;
use crate::node::Draft;

/// The annotation that marks a cordon made by `runtimeRequiredCordonAfter`.
pub(crate) const CORDON_AFTER: &str = "runtimeRequiredCordon";
/// The same, under each prefix.
pub(crate) static CORDON_AFTER_KEYS: LazyLock<[String; 2]> =
    LazyLock::new(|| Flavor::ALL.map(|flavor| flavor.key(CORDON_AFTER)));

/// What follows the group's prefix.
pub(crate) fn unprefixed(key: &str, flavor: Flavor) -> Option<&str> {
    key.strip_prefix(flavor.group())?.strip_prefix('/')
}

/// What follows the prefix of either group.
fn suffix(key: &str) -> Option<&str> {
    Flavor::ALL.into_iter().find_map(|flavor| unprefixed(key, flavor))
}

fn is_claim(key: &str) -> bool {
    suffix(key).is_some_and(|suffix| suffix.starts_with("cordon_"))
}

/// The label by which the node is ignored, if it is.
pub(crate) fn ignore_label(node: &Node) -> Option<&String> {
    node.labels.iter().find(|(key, value)| *value == "true" && suffix(key) == Some("ignore")).map(|(key, _)| key)
}

/// Whether this rollout says that the node's cordon is its own.
pub(crate) fn is_claimed(node: &Node, rollout: &Rollout) -> bool {
    Flavor::ALL.iter().any(|flavor| node.annotations.contains_key(rollout.keys.of(*flavor, NodeKey::Cordon)))
}

/// Whether any rollout does, once the draft is stored.
pub(crate) fn has_claims(draft: &Draft) -> bool {
    draft.annotation_keys().any(is_claim)
}

pub(crate) fn is_cordoned_by_someone_else(node: &Node) -> bool {
    let is_ours = |key: &String| is_claim(key) || suffix(key) == Some(CORDON_AFTER);
    node.unschedulable && !node.annotations.keys().any(is_ours)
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
