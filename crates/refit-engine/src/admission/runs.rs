//! When a run begins and ends.

use jiff::Timestamp;

use super::{Context, Member, Pool, recovery};
use crate::Rollout;
use crate::cluster::View;
use crate::compat::{inherit, upstream_status};
use crate::stored::{Account, Cause, Outcome, Run};

/// Makes the account that of this rollout, whether the rollout is new, the ledger is, or upstream had it so far.
/// `tickets` is how many the stored ledger has given out.
pub(super) fn open(cx: &Context, account: &mut Account, pool: &Pool, view: &View, tickets: u64) {
    let (rollout, is_behind) = (&pool.rollout, cx.is_ledger_behind);
    // A NodeWright that takes a Skyhook's place goes on with its run.
    let is_recreated = !account.uid.is_empty() && account.uid != rollout.uid && account.flavor == rollout.flavor;
    if account.uid.is_empty() {
        match upstream_status(view, rollout) {
            None if recovery::has_evidence(pool, view) => recovery::recover(cx, account, pool, view, tickets),
            upstream => {
                begin(account, pool, Cause::Create, cx.clock.now);
                recovery::skip_known_epochs(account, pool);
                upstream.into_iter().for_each(|custom| inherit(account, rollout, view, custom));
            }
        }
    } else {
        name_the_cause(account, rollout);
        if is_behind {
            recovery::recover(cx, account, pool, view, tickets);
        }
        // A ledger from a backup can be older than a rollout that has been at work since.
        if is_recreated && !(is_behind && recovery::own_status(view, rollout).is_some()) {
            drop_unused_slots(account, pool);
            account.run.reset_batch_state();
            begin(account, pool, Cause::Create, cx.clock.now);
        }
    }
    (account.uid, account.flavor) = (rollout.uid.clone(), rollout.flavor);
}

/// What an earlier rollout of the name was allowed to start is not allowed to this one.
fn drop_unused_slots(account: &mut Account, pool: &Pool) {
    account.slots.retain(|name, slot| {
        let member = pool.members.get(name).filter(|member| member.identity == slot.node);
        slot.is_for_returned() || member.is_none_or(|member| member.has_taken(slot))
    });
}

/// Fills in a run that was stored before runs had causes. Its ID is its revision, so its approval holds.
fn name_the_cause(account: &mut Account, rollout: &Rollout) {
    if account.run.cause.is_some() {
        return;
    }
    let is_rollback = rollout.is_rolled_back() && account.run.work == rollout.work;
    let ended = (account.run.next_number as usize).saturating_sub(account.slots.len());
    let run = &mut account.run;
    (run.cause, run.waives_gates) = (Some(if is_rollback { Cause::Rollback } else { Cause::Create }), is_rollback);
    run.revision.clone_from(&rollout.revision);
    run.outcomes.extend((ended > 0).then_some((Outcome::Succeeded, ended)));
}

fn begin(account: &mut Account, pool: &Pool, cause: Cause, now: Timestamp) {
    let rollout = &pool.rollout;
    account.run.keep_zero_for_control_plane(rollout.takes_control_plane_first() && !pool.control_plane.is_empty());
    account.begin_run(cause, &now.to_string());
    (account.run.work, account.run.revision) = (rollout.work.clone(), rollout.revision.clone());
    // The approval lies on the object that was just read, so if there is none, none can be left from before.
    if rollout.approval.is_none() {
        account.run.tag.clear();
    }
}

/// An edit that gives finished nodes new work begins a new run.
pub(super) fn follow_spec(account: &mut Account, pool: &Pool, now: Timestamp) {
    let rollout = &pool.rollout;
    if rollout.fault.is_some() {
        return;
    }
    account.run.keep_zero_for_control_plane(rollout.takes_control_plane_first() && !pool.control_plane.is_empty());
    take_zero_from_workers(account, pool);
    // It was recovered while the spec could not be read. A new run would have a first batch that no gate holds.
    if account.run.work.is_empty() && account.run.cause == Some(Cause::Recovery) {
        account.run.work.clone_from(&rollout.work);
    }
    let is_rollback = rollout.is_rolled_back() && account.spent_rollback != rollout.restored;
    if account.run.work != rollout.work || is_rollback && account.run.revision != rollout.revision {
        if rollout.resets_batches || is_rollback {
            account.run.reset_batch_state();
        }
        begin(account, pool, if is_rollback { Cause::Rollback } else { Cause::Edit }, now);
    } else if account.run.revision != rollout.revision {
        // Finished nodes do not get another image or variable, but those to come have had no canary for it.
        account.run.void_permission(rollout.resets_batches);
        account.run.revision.clone_from(&rollout.revision);
    }
    if let Some(rollback) = rollout.rollback.as_ref().filter(|_| account.run.waives_gates) {
        account.run.undoes.clone_from(&rollback.mark.work);
    }
    if rollout.is_rolled_back() || rollout.restored.is_none() {
        account.spent_rollback.clone_from(&rollout.restored);
    }
}

/// A worker may have been given number 0 while the spec could not be read. It keeps it only if it has used it.
fn take_zero_from_workers(account: &mut Account, pool: &Pool) {
    let run = &mut account.run;
    for (name, slot) in &mut account.slots {
        let is_unused = || pool.members.get(name).is_some_and(|member| member.turn_in(run.epoch).is_none());
        if slot.is_active() && !slot.control_plane && !run.keeps_number(slot.number) && is_unused() {
            run.take_back_number(0);
            slot.number = run.take_number(false);
        }
    }
}

/// Ends the run's waiver when it completes, and its approvals when its nodes are made to do it again.
pub(super) fn follow_completion(account: &mut Account, pool: &Pool, now: Timestamp) {
    let (rollout, run) = (&pool.rollout, &mut account.run);
    if rollout.fault.is_some() {
        return;
    }
    if pool.signals().are_all_finished && account.slots.is_empty() && account.lost.is_empty() {
        (run.is_complete, run.waives_gates) = (true, false);
        if rollout.resets_batches {
            run.reset_batch_state();
        }
    }
    // Someone has cleared these nodes' state. They keep their numbers, so that no single node becomes number 0.
    let reruns = pool.queued().filter(|rank| rank.finished_in == run.epoch && !rank.is_repair).count();
    if reruns > 0 && run.is_complete {
        run.begin(Cause::Reset, &now.to_string());
    } else if reruns > run.reruns {
        run.change_id(&now.to_string());
        run.void_permission(rollout.resets_batches);
    } else if run.is_complete && pool.queued().any(|rank| rank.is_repair) {
        begin_repair(run, pool, now);
    }
    run.reruns = reruns;
}

/// Nodes that are found later join it, as they would join any run.
fn begin_repair(run: &mut Run, pool: &Pool, now: Timestamp) {
    let batches = run.batches.clone();
    run.begin(Cause::Repair, &now.to_string());
    // A node that was skipped, or has joined, has yet to pass an approval. A first batch would let it through.
    // One that is blocked does not say what it needs.
    let asks_for_repair = |member: &Member| member.rank.as_ref().is_some_and(|rank| rank.is_repair);
    if pool.nodes().any(|(_, member)| !member.is_finished() && !asks_for_repair(member)) {
        run.batches = batches;
    }
}
