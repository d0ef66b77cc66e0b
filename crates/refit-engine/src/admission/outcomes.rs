//! Counts the turns that have ended, and frees their slots.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use refit_api::digest;

use super::lost::{self, Deletion};
use super::{Activity, Member, Pool, probation};
use crate::clock::{Clock, whole_seconds};
use crate::cluster::View;
use crate::stored::{Account, Cause, LostNode, Outcome, Run, Slot};

/// How many nodes' times are kept, to tell whether one more fits into a window.
const DURATIONS_KEPT: usize = 9;

/// By then a node no longer takes up its slot, and a patch that did has landed.
const FORFEIT: SignedDuration = SignedDuration::from_secs(90);

/// Counts the outcome in the run and in the slot's batch, which the node leaves.
pub(super) fn count(run: &mut Run, slot: &mut Slot, outcome: Outcome) {
    *run.outcomes.entry(outcome).or_default() += 1;
    let mut is_in_a_batch = false;
    for (_, batches) in run.batches.iter_mut().filter(|(name, _)| slot.is_in_batch_of(name)) {
        match outcome {
            Outcome::Succeeded => batches.succeeded += 1,
            Outcome::Failed | Outcome::Lost => batches.failed += 1,
            Outcome::AlreadyMatched | Outcome::Withdrawn => {}
        }
        is_in_a_batch = true;
    }
    run.order_offset += u32::from(is_in_a_batch);
    slot.leave_batch();
    slot.outcome = Some(outcome);
}

fn note_success(run: &mut Run, pool: &Pool, name: &str, slot: &Slot, ended: Timestamp) {
    probation::begin(run, pool, name, &slot.node, ended);
    if slot.control_plane {
        run.spend_number(slot.number);
    }
}

fn withdraw(run: &mut Run, slot: &mut Slot) {
    run.take_back_number(slot.number);
    count(run, slot, Outcome::Withdrawn);
}

/// Frees the slots whose turns are over. `bytes_left` is what the ledger may still take.
pub(super) fn close_slots(account: &mut Account, pool: &Pool, view: &View, clock: &Clock, bytes_left: &mut usize) {
    let now = clock.now;
    let mut slots = Vec::from_iter(std::mem::take(&mut account.slots));
    // Only the last number can be given out again.
    slots.sort_by_key(|(_, slot)| Reverse(slot.number));
    for (name, mut slot) in slots {
        if let Some(member) = pool.members.get(&name).filter(|member| member.identity == slot.node) {
            if is_forfeit(member, &slot, clock) {
                withdraw(&mut account.run, &mut slot);
            } else if follow_turn(account, pool, &name, member, &mut slot) {
                account.slots.insert(name, slot);
            }
            continue;
        }
        let is_present = view.nodes.get(&name).is_some_and(|node| digest(&node.uid) == slot.node);
        let deletion =
            if is_present { Deletion::Harmless } else { lost::judge_deletion(&account.run, pool, view, &name, &slot) };
        match deletion {
            Deletion::Harmless if slot.is_active() => withdraw(&mut account.run, &mut slot),
            Deletion::Harmless => {}
            Deletion::Overtaken => close_overtaken(&mut account.run, &mut slot),
            Deletion::AfterSuccess(ended) => {
                note_success(&mut account.run, pool, &name, &slot, ended);
                count(&mut account.run, &mut slot, Outcome::Succeeded);
            }
            Deletion::InMidChange { machine, checkpoint } => {
                slot.machine = machine;
                slot.checkpoint = checkpoint.filter(|checkpoint| checkpoint.bytes() <= *bytes_left);
                *bytes_left -= slot.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.bytes());
                // A retry from before was meant for another failure.
                account.retries.remove(&name);
                account.lost.push(LostNode { name, slot, since: whole_seconds(now), ..LostNode::default() });
            }
        }
    }
    account.durations.drain(..account.durations.len().saturating_sub(DURATIONS_KEPT));
    follow_upstreams_batch(account, pool, now);
    // A retry is over once its node has cleared its failure and has a slot.
    let is_queued =
        |name: &str, member: &Member| member.rank.is_some() && !account.slots.get(name).is_some_and(Slot::is_active);
    account.retries.retain(|name| {
        let is_pending = |member: &Member| member.activity == Activity::Failed || is_queued(name, member);
        pool.members.get(name).is_some_and(is_pending) || account.lost.iter().any(|lost| lost.name == *name)
    });
}

/// Whether a node will never take up its slot, and cannot give it back either.
fn is_forfeit(member: &Member, slot: &Slot, clock: &Clock) -> bool {
    let is_untouched =
        slot.is_active() && !member.has_taken(slot) && member.custody.is_over() && !slot.is_for_returned();
    let has_lapsed = || member.activity == Activity::Suspended && clock.has_passed(slot.since + FORFEIT);
    is_untouched && (member.cannot_store_its_end || has_lapsed())
}

/// The run has numbered the slot as that of a node at work, but its turn was over by then.
fn close_overtaken(run: &mut Run, slot: &mut Slot) {
    if std::mem::take(&mut slot.is_counted_early) || slot.is_active() {
        run.take_back_unused_number(slot.number);
    }
    if slot.is_active() {
        count(run, slot, Outcome::Withdrawn);
    }
}

/// Takes in what the node says of the slot's turn. Returns whether the slot is still needed.
fn follow_turn(account: &mut Account, pool: &Pool, name: &str, member: &Member, slot: &mut Slot) -> bool {
    let turn = member.turn.as_ref().filter(|turn| turn.ticket >= slot.ticket);
    if turn.is_none() && slot.is_active() {
        return true;
    }
    slot.checkpoint = None;
    // The patch that took a later slot may have landed after that slot was dropped.
    slot.ticket = turn.map_or(slot.ticket, |turn| turn.ticket);
    let success = turn.filter(|turn| turn.outcome == Some(Outcome::Succeeded)).and_then(|turn| turn.ended);
    if turn.is_some_and(|turn| account.run.has_overtaken(turn)) {
        // A failed node goes on trying in its old turn. If that gives it this run's packages, the gates judge it.
        let is_judged = !slot.is_active() && member.is_finished() && account.run.cause != Some(Cause::Reset);
        if let Some(ended) = success.filter(|_| is_judged) {
            probation::begin(&mut account.run, pool, name, &slot.node, ended);
        }
        close_overtaken(&mut account.run, slot);
        return member.custody.is_unverified;
    }
    if let Some(outcome) = member.outcome.filter(|_| slot.is_active()) {
        let took = success.filter(|_| slot.batch.is_some()).map(|ended| ended.duration_since(slot.since));
        account.durations.extend(took.map(|took| took.as_secs().max(0) + 1));
        count(&mut account.run, slot, outcome);
    }
    // An interrupt that is retried, or no longer blocked, goes on in its old turn. The next batch waits for it.
    let is_retried = account.retries.contains(name) && !member.has_failed();
    let is_unblocked = slot.outcome == Some(Outcome::Withdrawn) && member.activity == Activity::Working;
    if (is_retried || is_unblocked) && member.outcome.is_none() && slot.is_counted_early && member.awaits_interrupt {
        slot.outcome = None;
        slot.join_batch();
        account.run.note_started(slot.compartment());
    }
    // It has been counted as failed or withdrawn, and has got through after all.
    if success.is_some() && slot.is_counted_early {
        account.run.note_started(slot.compartment());
        count(&mut account.run, slot, Outcome::Succeeded);
    }
    slot.is_counted_early = !slot.is_active() && member.has_open_turn();
    let is_needed = slot.is_active() || slot.is_counted_early || member.custody.is_unverified;
    if let Some(ended) = success.filter(|_| !is_needed || slot.outcome == Some(Outcome::Succeeded)) {
        note_success(&mut account.run, pool, name, slot, ended);
    }
    if !is_needed && !member.is_changed && success.is_none() && turn.is_some_and(|turn| turn.epoch == account.run.epoch)
    {
        account.run.take_back_number(slot.number);
    }
    is_needed
}

/// A member of upstream's batch that has finished by itself is this run's canary all the same.
fn follow_upstreams_batch(account: &mut Account, pool: &Pool, now: Timestamp) {
    let Account { inherited: Some(inherited), run, .. } = account else { return };
    if !pool.rollout.is_running() {
        return;
    }
    inherited.batch.retain(|name, _| {
        let Some(member) = pool.members.get(name) else { return false };
        if member.activity == Activity::Finished {
            let compartment = pool.rollout.compartments[member.group.compartment].name.clone();
            let batches = run.batches.entry(compartment.clone()).or_default();
            batches.started = batches.started.max(batches.state.current_batch).max(1);
            count(run, &mut Slot { batch: Some(compartment), ..Slot::default() }, Outcome::Succeeded);
            probation::begin(run, pool, name, &member.identity, now);
        }
        member.rank.is_some() || matches!(member.activity, Activity::Suspended | Activity::Working)
    });
}
