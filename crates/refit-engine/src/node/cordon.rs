//! Whose cordon it is. A claim is written with the cordon, and the cordon goes with the last claim.

use refit_api::NodeKey;

use super::Draft;
use crate::Rollout;
use crate::compat::{CORDON_AFTER_KEYS, has_claims};

/// Someone else's cordon is worked under, and not claimed.
pub(crate) fn claim(draft: &mut Draft, rollout: &Rollout) {
    let is_foreign = draft.is_cordoned() && !has_claims(draft);
    if !is_foreign {
        draft.annotate(rollout.key(NodeKey::Cordon), Some("true"));
        draft.set_cordoned(true);
    }
}

pub(crate) fn release(draft: &mut Draft, rollout: &Rollout) {
    let was_claimed = draft.annotation(rollout.key(NodeKey::Cordon)).is_some();
    for key in [NodeKey::Cordon, NodeKey::DrainStart, NodeKey::DrainBlocked] {
        draft.annotate(rollout.key(key), None);
    }
    let is_meant_to_stay = CORDON_AFTER_KEYS.iter().any(|key| draft.annotation(key).is_some());
    if was_claimed && !is_meant_to_stay && !has_claims(draft) {
        draft.set_cordoned(false);
    }
}
