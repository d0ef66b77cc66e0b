//! Follows nodes that an edit of the policy has moved to another compartment.
//!
//! Batches are counted by a compartment's name. A new name must neither lift a stop, nor give the nodes a second
//! first batch, which no gate holds.

use super::Pool;
use crate::stored::{Account, Run};

pub(super) fn follow_policy(account: &mut Account, pool: &Pool) {
    let compartments = &pool.rollout.compartments;
    if pool.rollout.fault.is_some() {
        return;
    }
    let exists = |name: &str| compartments.iter().any(|compartment| compartment.name == name);
    let tallies = compartments.iter().zip(&pool.tallies).filter(|(_, tally)| tally.nodes > 0);
    let filled: Vec<&str> = tallies.clone().map(|(compartment, _)| &*compartment.name).collect();
    // With no nodes there is nobody to inherit yet.
    let Some((largest, _)) = tallies.max_by_key(|(_, tally)| tally.nodes) else { return };
    hand_on_batches(&mut account.run, &filled, exists);
    account.run.batches.retain(|name, _| exists(name));

    for (node, slot) in account.slots.iter_mut().filter(|(_, slot)| !filled.contains(&slot.compartment())) {
        if let Some(member) = pool.members.get(node) {
            slot.move_to(&compartments[member.group.compartment].name);
        }
    }
    // A lost node has no labels to go by.
    for lost in account.lost.iter_mut().filter(|lost| !exists(lost.slot.compartment())) {
        lost.slot.move_to(&largest.name);
    }
}

/// Each compartment that has nodes and has yet to start goes on from the furthest that has lost all of its own.
fn hand_on_batches(run: &mut Run, filled: &[&str], exists: impl Fn(&str) -> bool) {
    let vacated = run.batches.iter().filter(|(name, batches)| {
        let is_emptied = !filled.contains(&name.as_str()) && batches.started > 0;
        is_emptied || !exists(name)
    });
    let furthest = vacated.map(|(_, batches)| batches).max_by_key(|it| (it.state.should_stop, it.started));
    let Some(mut legacy) = furthest.cloned() else { return };
    // The size of its batches was earned under another strategy.
    (legacy.state.last_batch_size, legacy.is_carried_over) = (0, true);
    for name in filled {
        let batches = run.batches.entry(name.to_string()).or_default();
        if batches.started == 0 && !batches.state.should_stop {
            *batches = legacy.clone();
        }
    }
}
