//! Puts back what was stored on a Node that was deleted in mid-change, once its machine has registered again.

use refit_api::{Flavor, NodeKey, keys};

use super::{Context, Draft, cordon};
use crate::stored::Record;

/// `identity` is the digest of the new Node's UID, which the ledger has given the lost node's slot.
pub(super) fn restore(cx: &Context, identity: &str, draft: &mut Draft) {
    for (owner, account) in &cx.ledger.accounts {
        let slot = account.slots.get(&draft.stored.name).filter(|slot| slot.node == identity);
        let Some(checkpoint) = slot.and_then(|slot| slot.checkpoint.as_ref()) else { continue };
        // It is put back once. What another rollout removes afterwards stays away.
        let stored = draft.stored.annotations.get(&[keys::RECORD, owner].concat());
        if Record::parse(stored.map(String::as_str)).is_ok_and(|record| record.turn.is_some()) {
            continue;
        }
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
