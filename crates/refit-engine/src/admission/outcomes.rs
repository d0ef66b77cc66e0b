//! Counts the turns that have ended, frees their slots, and judges the batches that are over.

use jiff::{SignedDuration, Timestamp};
use refit_api::digest;

use super::lost::{self, Deletion};
use super::slots::new_slot;
use super::{Activity, Context, Member, Pool, batch, probation};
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
    if let Some(batches) = slot.batch.as_ref().and_then(|name| run.batches.get_mut(name)) {
        match outcome {
            Outcome::Succeeded => batches.succeeded += 1,
            Outcome::Failed | Outcome::Lost => batches.failed += 1,
            Outcome::AlreadyMatched | Outcome::Withdrawn => {}
        }
        run.order_offset += 1;
    }
    slot.leave_batch();
    slot.outcome = Some(outcome);
}

/// `room` is how many more bytes the ledger may take.
pub(super) fn close_slots(account: &mut Account, pool: &Pool, view: &View, clock: &Clock, room: &mut usize) {
    let now = clock.now;
    for (name, mut slot) in std::mem::take(&mut account.slots) {
        if let Some(member) = pool.members.get(&name).filter(|member| member.identity == slot.node) {
            if is_forfeit(member, &slot, clock) {
                account.run.take_back_number(slot.number);
                count(&mut account.run, &mut slot, Outcome::Withdrawn);
            } else if follow_turn(account, pool, &name, member, &mut slot) {
                account.slots.insert(name, slot);
            }
            continue;
        }
        let is_present = view.nodes.get(&name).is_some_and(|node| digest(&node.uid) == slot.node);
        match if is_present { Deletion::Harmless } else { lost::judge_deletion(pool, view, &name, &slot) } {
            Deletion::Harmless if slot.is_active() => {
                account.run.take_back_number(slot.number);
                count(&mut account.run, &mut slot, Outcome::Withdrawn);
            }
            Deletion::Harmless => {}
            Deletion::AfterSuccess(ended) => {
                probation::begin(&mut account.run, pool, &name, &slot.node, ended);
                count(&mut account.run, &mut slot, Outcome::Succeeded);
            }
            Deletion::InMidChange { machine, checkpoint } => {
                slot.machine = machine;
                slot.checkpoint = checkpoint.filter(|checkpoint| checkpoint.bytes() <= *room);
                *room -= slot.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.bytes());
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
    is_untouched && (member.is_abandoned || has_lapsed())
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
    if turn.is_some_and(|turn| turn.epoch == account.run.epoch) && success.is_some() && slot.is_counted_early {
        account.run.note_started(slot.compartment());
        count(&mut account.run, slot, Outcome::Succeeded);
    }
    slot.is_counted_early = !slot.is_active() && member.has_open_turn();
    let is_needed = slot.is_active() || slot.is_counted_early || member.custody.is_unverified;
    if let Some(ended) = success.filter(|_| !is_needed || slot.outcome == Some(Outcome::Succeeded)) {
        probation::begin(&mut account.run, pool, name, &slot.node, ended);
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

/// Gives every unverified node an entry, also one that has no slot, so that its deletion would be noticed.
pub(super) fn watch_unverified(cx: &Context, account: &mut Account, pool: &Pool, view: &View, room: &mut usize) {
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
        let Some(left) = room.checked_sub(slot.bytes(&node.name)) else { return };
        *room = left;
        account.slots.insert(node.name.clone(), slot);
    }
}

pub(super) fn judge_batches(account: &mut Account, pool: &Pool) {
    let rollout = &pool.rollout;
    if rollout.fault.is_some() {
        return;
    }
    account.run.batches.retain(|name, _| rollout.compartments.iter().any(|compartment| compartment.name == *name));
    for (index, compartment) in rollout.compartments.iter().enumerate() {
        if is_batch_open(account, pool, index) {
            continue;
        }
        let progress = pool.progress(index, account);
        let Some(batches) = account.run.batches.get_mut(&compartment.name) else { continue };
        let pace = compartment.strategy.map(|(_, pace)| pace).filter(|_| !pool.signals().are_all_finished);
        if let Some(state) = pace.and_then(|pace| batch::judge(batches, &pace, progress)) {
            batches.state = state;
        }
        (batches.succeeded, batches.failed, batches.is_carried_over) = (0, 0, false);
    }
    // If every node has stepped back, nothing has been tried, and the next batch is the first again.
    let run = &account.run;
    let has_tried = [Outcome::Succeeded, Outcome::Failed, Outcome::Lost].iter().any(|outcome| run.count(*outcome) > 0);
    let is_idle = account.active_slots().next().is_none() && account.lost.is_empty() && run.probation.is_empty();
    let knows_all_turns = account.inherited.is_none() && run.cause != Some(Cause::Recovery);
    if is_idle && !has_tried && run.count(Outcome::Withdrawn) > 0 && knows_all_turns {
        account.run.batches.values_mut().for_each(|batches| batches.started = 0);
    }
}

/// Whether a member of the compartment's batch has yet to have an outcome.
pub(super) fn is_batch_open(account: &Account, pool: &Pool, compartment: usize) -> bool {
    let name = &pool.rollout.compartments[compartment].name;
    let mut slots = account.slots.values().chain(account.lost.iter().map(|lost| &lost.slot));
    let mut inherited = account.inherited.iter().flat_map(|inherited| inherited.batch.keys());
    slots.any(|slot| slot.batch.as_ref() == Some(name))
        || inherited.any(|node| pool.members.get(node).is_some_and(|member| member.group.compartment == compartment))
}
