//! Rebuilds an account from the nodes, when the ledger has been lost or put back from a backup.
//!
//! What cannot be told is taken at its most cautious: approvals are void, batches start small, and a stop holds.

use refit_api::{Progress, Status, digest};

use super::slots::new_slot;
use super::{Context, Pool, Role, probation};
use crate::Rollout;
use crate::clock::whole_seconds;
use crate::cluster::View;
use crate::stored::{Account, Cause, LostNode, Outcome, Run, Slot, Turn, UNKNOWN_COMPARTMENT};

/// The status that Refit wrote last, which is the one other copy of what the ledger had.
pub(super) fn own_status<'a>(view: &'a View, rollout: &Rollout) -> Option<&'a Status> {
    let custom = view.object_of(rollout)?;
    Some(&custom.status).filter(|status| !status.operator_namespace.is_empty())
}

fn turns(pool: &Pool) -> impl Iterator<Item = &Turn> {
    pool.members.values().filter_map(|member| member.turn.as_ref())
}

/// Whether the rollout has had an account before.
pub(super) fn has_evidence(pool: &Pool, view: &View) -> bool {
    turns(pool).next().is_some() || own_status(view, &pool.rollout).is_some()
}

/// Keeps turns from before upstream had the rollout from passing for this run's.
pub(super) fn skip_known_epochs(account: &mut Account, pool: &Pool) {
    account.run.epoch = turns(pool).map(|turn| turn.epoch + 1).fold(account.run.epoch, u32::max);
}

/// Whether the turn is of a run that comes after the ledger's.
fn is_of_a_later_run(turn: &Turn, run: &Run, tickets: u64) -> bool {
    // A ledger that is rebuilt knows of no run that left no trace, so it may count fewer than the one before it.
    turn.epoch > run.epoch || turn.epoch < run.epoch && turn.ticket > tickets
}

pub(super) fn recover(cx: &Context, account: &mut Account, pool: &Pool, view: &View, tickets: u64) {
    let rollout = &pool.rollout;
    let newest = turns(pool).max_by_key(|turn| (turn.epoch, turn.ticket));
    let run = &mut account.run;
    if let Some(newest) = newest.filter(|newest| is_of_a_later_run(newest, run, tickets) || pool.is_past(run)) {
        skip_to(run, newest.epoch, &newest.work);
    }
    // The packages of an invalid spec are not the run's. `follow_spec` fills them in once it is mended.
    let can_tell_work = run.work.is_empty() && !rollout.is_invalid();
    if can_tell_work || pool.is_past(run) {
        run.work.clone_from(&rollout.work);
    }
    run.epoch = run.epoch.max(pool.newest_epoch).max(1);
    // The nodes of the newest run may all be gone. It must not begin again, with a first batch that no gate holds.
    let status = own_status(view, rollout);
    let is_under_way = status.is_some_and(|status| status.revision == rollout.revision && has_finished_any(status));
    if run.work != rollout.work && is_under_way && rollout.fault.is_none() {
        skip_to(run, run.epoch + 1, &rollout.work);
    }
    (run.cause, run.waives_gates, run.is_complete) = (Some(Cause::Recovery), false, false);
    run.revision.clone_from(&rollout.revision);
    run.change_id(&cx.clock.now.to_string());
    account.spent_rollback.clone_from(&rollout.restored);
    count_turns(account, pool);
    doubt_deleted_nodes(cx, account, view);
    rebuild_slots(cx, account, pool, view);
    if let Some(status) = status {
        read_status(cx, account, pool, status, view);
        add_lost_nodes(cx, account, pool, status, view);
    }
}

/// Forgets the run for a later one.
fn skip_to(run: &mut Run, epoch: u32, work: &str) {
    (run.epoch, run.work) = (epoch, work.into());
    (run.next_number, run.is_zero_spent) = (0, false);
    run.batches.clear();
    run.probation.clear();
}

fn has_finished_any(status: &Status) -> bool {
    status.run.as_ref().is_some_and(|run| !run.outcomes.is_empty()) || status.node_order_offset > 0
}

fn count_turns(account: &mut Account, pool: &Pool) {
    let run = &mut account.run;
    run.outcomes.clear();
    let mut members: Vec<_> =
        pool.members.iter().filter_map(|(name, member)| Some((member.turn_in(run.epoch)?, name, member))).collect();
    members.sort_by_key(|(turn, ..)| turn.ticket);
    for (turn, name, member) in members {
        run.next_number = run.next_number.max(turn.number + 1);
        if turn.number == 0 {
            run.forget_skipped_zero();
        }
        let batches = run.batches.entry(pool.rollout.compartments[member.group.compartment].name.clone()).or_default();
        (batches.started, batches.is_carried_over) = (turn.batch.max(1), true);
        batches.state.last_batch_size = 0;
        if let Some(outcome) = turn.outcome {
            *run.outcomes.entry(outcome).or_default() += 1;
        }
        // Those that have passed are struck off again at once.
        if let Some(ended) = turn.ended.filter(|_| turn.outcome == Some(Outcome::Succeeded)) {
            probation::begin(run, pool, name, &member.identity, ended);
            if member.role == Role::ControlPlane {
                run.spend_number(turn.number);
            }
        }
    }
    run.probation.values_mut().for_each(|probation| probation.is_recovered = true);
}

/// What an old ledger says of a Node that is gone may be long over, so that one waits for `refit retry`, and starts over.
fn doubt_deleted_nodes(cx: &Context, account: &mut Account, view: &View) {
    let is_gone =
        |name: &String, slot: &mut Slot| view.nodes.get(name).is_none_or(|node| digest(&node.uid) != slot.node);
    for (name, slot) in account.slots.extract_if(.., is_gone) {
        account.lost.push(LostNode { name, slot, since: whole_seconds(cx.clock.now), ..LostNode::default() });
    }
    for lost in &mut account.lost {
        lost.slot.leave_batch();
        (lost.has_failed, lost.is_doubtful, lost.slot.outcome) = (true, true, Some(Outcome::Lost));
    }
}

/// An open turn has a slot, and a node that is there has none without one.
fn rebuild_slots(cx: &Context, account: &mut Account, pool: &Pool, view: &View) {
    account.slots.clear();
    for (name, member) in pool.members.iter().filter(|(_, member)| member.has_open_turn()) {
        let Some((node, turn)) = view.nodes.get(name).zip(member.turn.as_ref()) else { continue };
        let mut slot = new_slot(cx, pool, node);
        let number =
            if turn.epoch == account.run.epoch { turn.number } else { account.run.take_number(slot.control_plane) };
        slot.join_batch();
        account.run.note_started(slot.compartment());
        account.slots.insert(name.clone(), Slot { ticket: turn.ticket, number, ..slot });
    }
}

fn read_status(cx: &Context, account: &mut Account, pool: &Pool, status: &Status, view: &View) {
    let (rollout, run) = (&pool.rollout, &mut account.run);
    run.order_offset = status.node_order_offset;
    if status.revision == run.revision {
        run.next_number = run.next_number.max(status.node_order_offset);
    }
    // The nodes that showed how far the run had come may be gone.
    if let Some(started) = status.awaiting_approval.or(has_finished_any(status).then_some(1)) {
        for compartment in &rollout.compartments {
            let batches = run.batches.entry(compartment.name.clone()).or_default();
            batches.started = batches.started.max(started);
        }
    }
    for (name, compartment) in &status.compartment_statuses {
        let Some(state) = compartment.batch_state.as_ref().filter(|state| state.should_stop) else { continue };
        run.batches.entry(name.clone()).or_default().state = state.clone();
    }
    let of_this_run = status.run.as_ref().filter(|_| status.revision == run.revision);
    // A deletion has no gates, and the revision of the run before it.
    run.failed_gate = of_this_run.and_then(|run| run.failed_gate.clone()).filter(|_| !rollout.deleting);
    let finished = status.node_status.iter().filter(|(_, progress)| **progress == Progress::Complete);
    let deleted = finished.map(|(name, _)| name).chain(of_this_run.into_iter().flat_map(|run| &run.deleted_nodes));
    for name in deleted.filter(|name| !view.nodes.contains_key(*name)) {
        probation::begin(run, pool, name, "", cx.clock.now);
    }
}

/// The nodes that the status alone knows to have been deleted in their turn. It has only their names, so each may be
/// of the control plane, and a machine that returns cannot be told from a new one. Only `refit retry` lets them go.
fn add_lost_nodes(cx: &Context, account: &mut Account, pool: &Pool, status: &Status, view: &View) {
    for (name, admitted) in &status.node_priority {
        let has_no_turn = pool.members.get(name).is_none_or(|member| member.turn.is_none());
        let is_lost = view.nodes.get(name).is_none_or(|node| whole_seconds(node.created) > *admitted && has_no_turn);
        if !is_lost || account.all_slots().any(|(known, _)| known == name) {
            continue;
        }
        let slot = Slot {
            number: account.run.take_number(false),
            compartment: UNKNOWN_COMPARTMENT.into(),
            peers: cx
                .pools
                .iter()
                .map(|other| other.rollout.name.clone())
                .filter(|other| *other != pool.rollout.name)
                .collect(),
            control_plane: !view.control_plane.is_empty(),
            outcome: Some(Outcome::Lost),
            ..Slot::default()
        };
        let lost = LostNode { name: name.clone(), slot, since: whole_seconds(cx.clock.now), ..LostNode::default() };
        account.lost.push(LostNode { has_failed: true, is_doubtful: true, ..lost });
    }
}
