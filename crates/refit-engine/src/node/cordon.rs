//! Whose cordon it is. A claim is written with the cordon, and the cordon goes with the last claim.

use std::sync::LazyLock;

use refit_api::{Flavor, NodeKey};
use refit_placement::Node;

use super::Draft;
use crate::Rollout;
use crate::compat::suffix;

/// The annotation that marks a cordon made by `runtimeRequiredCordonAfter`.
pub(crate) const CORDON_AFTER: &str = "runtimeRequiredCordon";
/// The same, under each prefix.
pub static CORDON_AFTER_KEYS: LazyLock<[String; 2]> =
    LazyLock::new(|| Flavor::ALL.map(|flavor| flavor.key(CORDON_AFTER)));

fn is_claim(key: &str) -> bool {
    suffix(key).is_some_and(|suffix| suffix.starts_with("cordon_"))
}

/// Whether this rollout says that the node's cordon is its own.
pub(crate) fn is_claimed(node: &Node, rollout: &Rollout) -> bool {
    Flavor::ALL.iter().any(|flavor| node.annotations.contains_key(rollout.keys.of(*flavor, NodeKey::Cordon)))
}

/// Whether any rollout does, once the draft is stored.
fn has_claims(draft: &Draft) -> bool {
    draft.annotation_keys().any(is_claim)
}

pub(crate) fn is_cordoned_by_someone_else(node: &Node) -> bool {
    let is_ours = |key: &String| is_claim(key) || suffix(key) == Some(CORDON_AFTER);
    node.unschedulable && !node.annotations.keys().any(is_ours)
}

/// Someone else's cordon is worked under, and not claimed.
pub(crate) fn claim(draft: &mut Draft, rollout: &Rollout) {
    let is_foreign = draft.is_cordoned() && !has_claims(draft);
    if !is_foreign {
        draft.annotate(rollout.key(NodeKey::Cordon), Some("true"));
        draft.set_cordoned(true);
    }
}

pub(crate) fn lift(draft: &mut Draft, rollout: &Rollout) {
    let was_claimed = draft.annotation(rollout.key(NodeKey::Cordon)).is_some();
    for key in [NodeKey::Cordon, NodeKey::DrainStart, NodeKey::DrainBlocked] {
        draft.annotate(rollout.key(key), None);
    }
    let is_meant_to_stay = CORDON_AFTER_KEYS.iter().any(|key| draft.annotation(key).is_some());
    if was_claimed && !is_meant_to_stay && !has_claims(draft) {
        draft.set_cordoned(false);
    }
}
