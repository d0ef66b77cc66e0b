//! Puts back what was stored on a Node that was deleted in mid-change, once its machine has registered again.

use refit_api::{Flavor, NodeKey};

use super::{Context, Draft, cordon};

/// `identity` is the digest of the new Node's UID, which the ledger has given the lost node's slot.
pub(super) fn restore(cx: &Context, identity: &str, draft: &mut Draft) {
    let slots = cx.ledger.accounts.values().filter_map(|account| account.slots.get(&draft.stored.name));
    let checkpoints: Vec<_> =
        slots.filter(|slot| slot.node == identity).filter_map(|slot| slot.checkpoint.as_ref()).collect();
    for checkpoint in checkpoints {
        for name in checkpoint.rollouts() {
            let Some(pool) = cx.pools.iter().find(|pool| pool.rollout.name == name) else { continue };
            let has_state = |flavor| draft.annotation(pool.rollout.keys.of(flavor, NodeKey::NodeState)).is_some();
            let has_turn = cx.record(draft, &pool.rollout).is_ok_and(|record| record.turn.is_some());
            if has_turn || Flavor::ALL.into_iter().any(has_state) {
                continue;
            }
            checkpoint.annotations(name).for_each(|(key, value)| draft.annotate(key, Some(value)));
            if checkpoint.record(name).is_some_and(|record| record.drain.is_some()) {
                cordon::claim(draft, &pool.rollout);
            }
        }
    }
}
