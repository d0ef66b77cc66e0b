//! Follows an edit of the policy that may have moved nodes to other compartments.
//!
//! Batches are counted by a compartment's name, and nothing tells where a finished node was before. So after such an
//! edit every compartment goes on from the furthest. No stop is lifted, and no nodes get a second first batch, which
//! no gate would hold.

use super::Pool;
use crate::stored::{Account, Run, UNKNOWN_COMPARTMENT};

pub(super) fn follow_policy(account: &mut Account, pool: &Pool) {
    let rollout = &pool.rollout;
    if rollout.fault.is_some() {
        return;
    }
    let exists = |name: &str| rollout.compartments.iter().any(|compartment| compartment.name == name);
    let is_redivided = account.division.replace(rollout.division.clone()).is_some_and(|old| old != rollout.division);
    let is_edited = is_redivided || !account.run.batches.keys().all(|name| exists(name) || name == UNKNOWN_COMPARTMENT);
    if is_edited || has_changed_hands(&account.run, pool) {
        level(&mut account.run, pool);
    }
    if is_edited {
        // A deleted Node has no labels to go by.
        let deleted = account.slots.iter_mut().filter(|(node, _)| !pool.members.contains_key(*node));
        let lost = account.lost.iter_mut().map(|lost| &mut lost.slot);
        deleted.map(|(_, slot)| slot).chain(lost).for_each(|slot| slot.move_to(UNKNOWN_COMPARTMENT));
    }
    let is_empty = |name: &str| pool.tallies[rollout.compartment_index(name)].nodes == 0;
    move_slots(account, pool, |name| !exists(name) || is_empty(name));
    account.run.batches.retain(|name, _| exists(name));
}

/// Whether one compartment has lost all its nodes in mid-run, while another has nodes and has yet to start. New labels
/// can do that, and so can a budget or a strategy, which settle overlaps.
fn has_changed_hands(run: &Run, pool: &Pool) -> bool {
    let states = pool.rollout.compartments.iter().zip(&pool.tallies).map(|(compartment, tally)| {
        (tally.nodes > 0, run.batches.get(&compartment.name).is_some_and(|batches| batches.started > 0))
    });
    states.clone().any(|(has_nodes, has_started)| has_started && !has_nodes)
        && states.clone().any(|(has_nodes, has_started)| has_nodes && !has_started)
}

fn level(run: &mut Run, pool: &Pool) {
    let started = run.batches.values().map(|batches| batches.started).max().unwrap_or(0);
    let stop = run.batches.values().map(|batches| &batches.state).find(|state| state.should_stop).cloned();
    for compartment in pool.rollout.compartments.iter().filter(|_| started > 0 || stop.is_some()) {
        let batches = run.batches.entry(compartment.name.clone()).or_default();
        batches.started = started;
        if let Some(stop) = &stop {
            (batches.state.should_stop, batches.state.consecutive_failures) = (true, stop.consecutive_failures);
        }
    }
}

/// Moves the nodes at work out of the compartments that pass `is_vacated`. The last to leave a batch takes its
/// outcomes along, so that no batch is judged by a part of it.
fn move_slots(account: &mut Account, pool: &Pool, is_vacated: impl Fn(&str) -> bool) {
    let mut moves = Vec::new();
    for (node, slot) in account.slots.iter_mut().filter(|(_, slot)| is_vacated(slot.compartment())) {
        let Some(member) = pool.members.get(node) else { continue };
        let to = &pool.rollout.compartments[member.group.compartment].name;
        moves.extend(slot.batch.clone().map(|from| (from, to)));
        slot.move_to(to);
    }
    moves.retain(|(from, _)| account.slots.values().all(|slot| slot.batch.as_ref() != Some(from)));
    for (from, to) in moves {
        let Some(left) = account.run.batches.get_mut(&from) else { continue };
        let (succeeded, failed) = (std::mem::take(&mut left.succeeded), std::mem::take(&mut left.failed));
        let joined = account.run.batches.entry(to.clone()).or_default();
        joined.succeeded += succeeded;
        joined.failed += failed;
        // Its size was earned under another strategy.
        joined.is_carried_over = true;
    }
}
