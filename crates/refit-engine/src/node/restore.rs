//! Puts back what was stored on a Node that was deleted in mid-change, once its machine has registered again.

use refit_api::{Flavor, NodeKey};
use refit_placement::Node;

use super::{Context, Draft, cordon};
use crate::Rollout;
use crate::compat::ignore_label;
use crate::stored::{Checkpoint, LostNode, Record};

/// `identity` is the digest of the new Node's UID, which the ledger has given the lost node's slot.
pub(super) fn restore(cx: &Context, identity: &str, draft: &mut Draft) {
    let node = draft.stored;
    for rollout in cx.pools.iter().map(|pool| &pool.rollout) {
        let Some(account) = cx.ledger.accounts.get(&rollout.name) else { continue };
        let slot = account.slots.get(&node.name).filter(|slot| slot.node == identity);
        let is_outdated = || cx.is_ledger_behind && is_in_service(node, rollout);
        let in_time = slot.and_then(|slot| slot.checkpoint.as_ref()).filter(|_| !is_outdated());
        let is_over = |lost: &LostNode| (cx.is_ledger_behind || lost.is_doubtful) && is_in_service(node, rollout);
        let late = account.lost.iter().filter(|lost| lost.has_failed && lost.returned([&**node]).is_some());
        // A write that gives it up, and its place to another node, may be on its way.
        let is_given_up = |lost: &LostNode| rollout.deleting || account.retries.contains(&lost.name);
        let mut late = late.filter(|lost| !is_over(lost) && !is_given_up(lost));
        let late = late.find_map(|lost| lost.slot.checkpoint.as_ref()).filter(|_| ignore_label(node).is_none());
        // It is put back once. What another rollout removes afterwards stays away.
        let is_restored = || has_turn(Record::of(node, &rollout.name));
        match (in_time, late) {
            (Some(checkpoint), _) if !is_restored() => put_back(cx, rollout, checkpoint, draft),
            // It waits for `refit retry`, and is no more fit for workloads than it was.
            (None, Some(checkpoint)) if !is_restored() && rollout.is_running() => {
                cordon_again(checkpoint, rollout, draft)
            }
            _ => {}
        }
    }
}

/// Whether the rollout has not cordoned the node since it registered, although it has seen it or has let it go.
/// A ledger from a backup may still have its checkpoint, although it has finished or `refit retry` has given it up.
fn is_in_service(node: &Node, rollout: &Rollout) -> bool {
    let has = |key| node.annotations.contains_key(rollout.key(key));
    !has(NodeKey::Cordon) && (has(NodeKey::Status) || !rollout.spec.selects(node))
}

fn has_turn(record: Result<Record, String>) -> bool {
    record.is_ok_and(|record| record.turn.is_some())
}

/// `holder` is the rollout whose slot has the checkpoint.
fn put_back(cx: &Context, holder: &Rollout, checkpoint: &Checkpoint, draft: &mut Draft) {
    // Checks that have passed since it registered give it a state, which knows nothing of its reboots.
    // So where the holder's turn goes on, the checkpoint replaces such a state, of other rollouts too.
    let goes_on = checkpoint.record(&holder.name).is_some_and(|record| record.turn.is_some());
    let rollouts = cx.pools.iter().map(|pool| &pool.rollout);
    for rollout in rollouts.filter(|rollout| checkpoint.rollouts().any(|name| name == rollout.name)) {
        let has_state = |flavor| draft.annotation(rollout.keys.of(flavor, NodeKey::NodeState)).is_some();
        if has_turn(cx.record(draft, rollout)) || !goes_on && Flavor::ALL.into_iter().any(has_state) {
            continue;
        }
        checkpoint.annotations(&rollout.name).for_each(|(key, value)| draft.annotate(key, Some(value)));
        cordon_again(checkpoint, rollout, draft);
    }
}

/// A cordon that was someone else's comes back as theirs.
fn cordon_again(checkpoint: &Checkpoint, rollout: &Rollout, draft: &mut Draft) {
    if checkpoint.has_foreign_cordon() {
        draft.set_cordoned(true);
    } else if checkpoint.record(&rollout.name).is_some_and(|record| record.drain.is_some()) {
        cordon::claim(draft, rollout);
    }
}
