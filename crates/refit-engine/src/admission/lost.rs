//! Nodes that are deleted in their turn. One that was in mid-change is lost: it keeps its place, and its turn
//! goes on if the same machine registers again in time.

use jiff::Timestamp;
use refit_api::{Reason, digest};
use refit_placement::Node;

use super::{Pool, outcomes};
use crate::Rollout;
use crate::clock::{Clock, to_the_second};
use crate::cluster::View;
use crate::compat::ignore_label;
use crate::stored::{Account, Change, Checkpoint, Handover, LostNode, Outcome, Run, Slot, machine_ids};
use crate::wait::Wait;

pub(super) enum Deletion {
    Harmless,
    /// Its turn had ended at that time, and the ledger had yet to hear of it.
    AfterSuccess(Timestamp),
    /// It is harmless, and its turn had ended before the run began.
    Overtaken,
    /// Without a checkpoint it is not known how far it had come, and its turn is replayed.
    InMidChange {
        machine: String,
        checkpoint: Option<Checkpoint>,
    },
}

pub(super) fn judge_deletion(run: &Run, pool: &Pool, view: &View, name: &str, slot: &Slot) -> Deletion {
    let rollout = &pool.rollout.name;
    let last_seen = view.deleted_nodes.iter().find(|node| node.name == name && digest(&node.uid) == slot.node);
    let Some(node) = last_seen else {
        // No operator saw it go. When unsure, it is lost.
        let checkpoint = checkpoint_on_pods(view, name, rollout, slot).or(slot.checkpoint.clone());
        return Deletion::InMidChange { machine: slot.machine.clone(), checkpoint };
    };
    let checkpoint = Checkpoint::of(node);
    let record = checkpoint.record(rollout).unwrap_or_default();
    let turn = record.turn.as_ref().filter(|turn| turn.ticket >= slot.ticket);
    let machine = machine_ids(node).next().unwrap_or(slot.machine.clone());
    if turn.is_none() && slot.checkpoint.is_some() {
        return Deletion::InMidChange { machine, checkpoint: slot.checkpoint.clone() };
    }
    let success = turn.filter(|turn| turn.outcome == Some(Outcome::Succeeded) && slot.outcome != turn.outcome);
    let is_overtaken = turn.is_some_and(|turn| run.has_overtaken(turn));
    if let Some(ended) = success.and_then(|turn| turn.ended) {
        return if is_overtaken { Deletion::Overtaken } else { Deletion::AfterSuccess(ended) };
    }
    let is_in_mid_change = match record.change {
        Change::Interrupted => true,
        Change::Begun => !node.is_ready(),
        Change::None => record.interrupt.is_some(),
    };
    match is_in_mid_change && ignore_label(node).is_none() {
        true => Deletion::InMidChange { machine, checkpoint: Some(checkpoint) },
        false if is_overtaken => Deletion::Overtaken,
        false => Deletion::Harmless,
    }
}

/// Pods outlive their Node for a while, and those from the interrupt on carry a checkpoint.
fn checkpoint_on_pods(view: &View, node: &str, rollout: &str, slot: &Slot) -> Option<Checkpoint> {
    let pods = view.package_pods.on(node).filter(|pod| pod.rollout == rollout);
    let checkpoints = pods.filter_map(|pod| {
        let checkpoint: Checkpoint = serde_json::from_str(pod.checkpoint.as_ref()?).ok()?;
        let record = checkpoint.record(rollout)?;
        let is_of_this_turn = record.turn.as_ref()?.ticket == slot.ticket;
        let attempts = record.attempts().map(|(_, attempt)| attempt).chain(record.interrupt.iter().map(|o| &o.attempt));
        let ordered = attempts.map(|attempt| attempt.since).max();
        is_of_this_turn.then_some((ordered, checkpoint))
    });
    checkpoints.max_by_key(|(ordered, _)| *ordered).map(|(_, checkpoint)| checkpoint)
}

/// Takes back the lost nodes that have returned, fails those that are late, and gives up on those that are retried.
pub(super) fn review(
    account: &mut Account,
    pool: &Pool,
    view: &View,
    clock: &Clock,
    tickets: &mut u64,
    control_plane_turn: &mut Option<String>,
) {
    for mut lost in std::mem::take(&mut account.lost) {
        let is_retried = account.retries.remove(&lost.name);
        let node = lost.returned(view.nodes.values().map(|node| &**node));
        let node = node.filter(|node| !account.slots.contains_key(&node.name));
        // A doubtful one may have had other turns since its checkpoint, so it can only start over.
        if let Some(node) = node.filter(|_| !lost.is_doubtful && (is_retried || !lost.has_failed)) {
            if control_plane_turn.as_ref() == Some(&lost.name) {
                *control_plane_turn = Some(node.name.clone());
            }
            *tickets += 1;
            let slot = slot_for_returned(lost.slot, node, *tickets);
            account.run.note_started(slot.compartment());
            account.slots.insert(node.name.clone(), slot);
            continue;
        }
        if is_retried {
            account.run.take_back_number(lost.slot.number);
            if !lost.has_failed {
                outcomes::count(&mut account.run, &mut lost.slot, Outcome::Withdrawn);
            }
            continue;
        }
        lost.is_back = node.is_some();
        if !lost.has_failed && deadline(&lost, &pool.rollout).is_some_and(|deadline| clock.has_passed(deadline)) {
            lost.has_failed = true;
            outcomes::count(&mut account.run, &mut lost.slot, Outcome::Lost);
        }
        // A rollout that is being deleted waits for an ordered reboot only until it times out.
        if !(lost.has_failed && pool.rollout.deleting) {
            account.lost.push(lost);
        }
    }
}

fn slot_for_returned(slot: Slot, node: &Node, ticket: u64) -> Slot {
    let identity = digest(&node.uid);
    // The same Node is back only if it was missing from the view, and then it has all that it had.
    let starts_over = slot.checkpoint.is_none() && identity != slot.node;
    let replays = starts_over.then(|| slot.replays.unwrap_or(slot.ticket));
    Slot { node: identity, ticket, replays, outcome: None, is_counted_early: false, ..slot }
}

/// A machine that has been handed to a person may be off for any time.
fn deadline(lost: &LostNode, rollout: &Rollout) -> Option<Timestamp> {
    let order = lost.slot.checkpoint.as_ref().and_then(|checkpoint| checkpoint.record(&rollout.name)?.interrupt);
    let is_handed_over = order.is_some_and(|order| order.handover == Handover::Given) && !rollout.deleting;
    (!is_handed_over).then(|| rollout.reboot_timeout().after(lost.since))
}

pub(crate) fn wait_of(lost: &LostNode, rollout: &Rollout) -> Wait {
    let name = &rollout.name;
    if !lost.has_failed {
        let message = match deadline(lost, rollout).map(to_the_second) {
            Some(until) => {
                format!("the Node was deleted in mid-change, and is lost unless its machine is back by {until}")
            }
            None => "the Node was deleted before its release, and keeps its place until its machine is back".into(),
        };
        return Wait::new(Reason::NodeDeleted, message);
    }
    let (state, node) = match lost.is_back {
        true if lost.is_doubtful => ("is back, but must start over, as the ledger is from a backup", String::new()),
        true => ("is back too late", String::new()),
        false if lost.slot.control_plane => ("is lost", format!(" {}", lost.name)),
        false => ("is lost", String::new()),
    };
    let message = format!("the Node was deleted in mid-change and {state}; to go on: refit retry {name}{node}");
    Wait::new(Reason::NodeLost, message)
}
