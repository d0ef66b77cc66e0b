//! A new slot. It records enough to go on counting when the node's labels or the Node itself are gone.

use refit_placement::Node;

use super::{Context, Member, Pool, Rank, Role};
use crate::clock::whole_seconds;
use crate::cluster::View;
use crate::stored::{Account, Outcome, Slot, machine_ids, stored_compartment};

/// A slot for the node, with no ticket and no number yet, in no batch.
pub(super) fn new_slot(cx: &Context, pool: &Pool, node: &Node) -> Slot {
    let member = &pool.members[&node.name];
    let others = cx.pools.iter().filter(|other| other.rollout.name != pool.rollout.name);
    let earlier_turn = member.turn.as_ref().filter(|_| !member.custody.is_over());
    let peers = others.filter(|other| {
        let was_a_peer = earlier_turn.is_some_and(|turn| turn.peers.contains(&other.rollout.name));
        was_a_peer || other.members.get(&node.name).is_some_and(Member::counts)
    });
    let compartment = &pool.rollout.compartments[member.group.compartment].name;
    Slot {
        node: member.identity.clone(),
        machine: machine_ids(node).next().unwrap_or_default(),
        since: whole_seconds(cx.clock.now),
        compartment: stored_compartment(compartment),
        domain: member.group.domain.clone(),
        control_plane: member.role == Role::ControlPlane,
        peers: peers.map(|other| other.rollout.name.clone()).collect(),
        ..Slot::default()
    }
}

/// A rollout that comes to select a node which is out counts it from then on, whatever becomes of its labels.
pub(super) fn add_peers(cx: &Context, account: &mut Account, pool: &Pool) {
    for other in cx.pools.iter().filter(|other| other.rollout.name != pool.rollout.name) {
        for (node, slot) in account.slots.iter_mut().filter(|(_, slot)| slot.is_active()) {
            if other.members.get(node).is_some_and(Member::counts) && !slot.peers.contains(&other.rollout.name) {
                slot.peers.push(other.rollout.name.clone());
            }
        }
    }
}

/// Gives the slot of a node that is admitted its number in the run, and its place in a batch.
pub(super) fn enrol(account: &mut Account, member: &Member, rank: &Rank, slot: &mut Slot) {
    let run = &mut account.run;
    let earlier_turn = member.turn_in(run.epoch);
    let outcome = earlier_turn.and_then(|turn| turn.outcome);
    let has_left_unchanged = outcome.is_some_and(|outcome| outcome != Outcome::Succeeded) && !member.is_changed;
    let own_number =
        earlier_turn.map(|turn| turn.number).filter(|number| !has_left_unchanged || run.keeps_number(*number));
    let upstreams_number = account.inherited.as_mut().and_then(|inherited| inherited.batch.remove(&rank.node));
    slot.number = own_number.or(upstreams_number).unwrap_or_else(|| run.take_number(slot.control_plane));

    // A node that has failed in this run is not judged twice, unless someone has asked for that.
    let has_failed = outcome == Some(Outcome::Failed);
    let has_been_judged = has_failed && !account.retries.contains(&rank.node);
    if has_failed {
        account.retries.remove(&rank.node);
    }
    if rank.start.needs_batch() || !has_been_judged {
        slot.join_batch();
    }
    if rank.start.needs_batch() {
        return;
    }
    // No gate was asked, so it opens no new batch. But the gates apply after it.
    let batches = run.batches.entry(slot.compartment().into()).or_default();
    let upstreams_batch = upstreams_number.map_or(0, |_| batches.state.current_batch);
    batches.started = batches.started.max(upstreams_batch).max(1);
    batches.is_carried_over |= own_number.is_none() && upstreams_number.is_none();
}

/// Gives every unverified node an entry, also one that has no slot, so that its deletion would be noticed.
pub(super) fn watch_unverified(cx: &Context, account: &mut Account, pool: &Pool, view: &View, bytes_left: &mut usize) {
    for node in pool.unverified.iter().filter_map(|name| view.nodes.get(name)) {
        if account.slots.contains_key(&node.name) {
            continue;
        }
        let member = &pool.members[&node.name];
        let slot = Slot {
            ticket: member.turn.as_ref().map_or(0, |turn| turn.ticket),
            number: member.turn.as_ref().map_or(0, |turn| turn.number),
            outcome: Some(member.outcome.unwrap_or(Outcome::Withdrawn)),
            is_counted_early: member.has_open_turn(),
            ..new_slot(cx, pool, node)
        };
        let Some(left) = bytes_left.checked_sub(slot.bytes(&node.name)) else { return };
        *bytes_left = left;
        account.slots.insert(node.name.clone(), slot);
    }
}
