//! A rollout's entries. Each is made by comparing the rollout with what the entries have told so far.

use jiff::Timestamp;
use refit_api::keys;

use crate::Rollout;
use crate::admission::Pool;
use crate::cluster::View;
use crate::stored::{Account, History, HistoryEntry};
use crate::wait::some_of;

fn note(history: &mut History, now: Timestamp, event: &str, message: &str, by: &str) {
    history
        .note(HistoryEntry { revision: history.seen.revision.clone(), ..HistoryEntry::new(now, event, message, by) });
}

/// What people and their tools have done to the object.
pub(super) fn note_steering(history: &mut History, rollout: &Rollout, view: &View, now: Timestamp) {
    let Some(custom) = view.object_of(rollout) else { return };
    let (old, declared) = (history.seen.clone(), &rollout.declared);
    history.seen.generation = rollout.generation;
    if old.revision != declared.revision {
        let seen = &mut history.seen;
        (seen.revision, seen.content, seen.is_complete) = (declared.revision.clone(), declared.content.clone(), false);
        let removed = old.content.dropped_by(&declared.content).into_iter().map(|name| format!("{name} removed"));
        let changes = Some(old.content.changes_to(&declared.content)).filter(|changes| !changes.is_empty());
        let message = Some(some_of(changes.into_iter().chain(removed), 5)).filter(|message| !message.is_empty());
        let event = if rollout.generation == 1 { "created" } else { "edited" };
        note(history, now, event, message.as_deref().unwrap_or("the packages' settings"), &declared.by);
    } else if old.generation != rollout.generation {
        note(history, now, "edited", "settings other than the packages", custom.managers.of(&["spec"]));
    }

    let manager = |key: &str| custom.managers.of(&["metadata", "annotations", key]);
    history.seen.approval = custom.meta.annotations.get(keys::APPROVED).cloned();
    if let Some((_, batch)) = rollout.approval.as_ref().filter(|_| history.seen.approval != old.approval) {
        note(history, now, "approved", &format!("past batch {batch}"), manager(keys::APPROVED));
    }
    (history.seen.is_paused, history.seen.is_disabled) = (rollout.paused, rollout.disabled);
    if rollout.paused != old.is_paused {
        note(
            history,
            now,
            if rollout.paused { "paused" } else { "resumed" },
            "",
            manager(&rollout.flavor.key("pause")),
        );
    }
    if rollout.disabled != old.is_disabled {
        let event = if rollout.disabled { "disabled" } else { "enabled" };
        note(history, now, event, "", manager(&rollout.flavor.key("disable")));
    }
}

/// How the run has gone. Of its failures only the first is noted, as the nodes have their own.
pub(super) fn note_progress(history: &mut History, pool: &Pool, account: &Account, now: Timestamp) {
    let (rollout, run) = (&pool.rollout, &account.run);
    if run.revision != rollout.revision || rollout.fault.is_some() {
        return;
    }
    let id = format!("{} {}", run.id(&rollout.revision), run.epoch);
    let failure = pool.failing.keys().find_map(|node| Some((node, pool.members[node].failure.as_ref()?)));
    if let Some((node, failure)) = failure.filter(|_| history.seen.failed_run != id) {
        history.seen.failed_run = id;
        let event = if run.waives_gates { "rollbackFailed" } else { "failed" };
        note(history, now, event, &format!("node {node}: {}", failure.message), "");
    }

    let stopped = run.batches.iter().find(|(_, batches)| batches.state.should_stop);
    let stopped = stopped.map(|(name, _)| format!("failureThreshold was reached in compartment {name}"));
    let stop = run.failed_gate.as_ref().map(|cause| format!("a gate has timed out: {cause}")).or(stopped);
    if let Some(stop) = stop.as_ref().filter(|_| !history.seen.is_stopped) {
        note(history, now, "stopped", stop, "");
    }
    history.seen.is_stopped = stop.is_some();

    if rollout.rollback.is_some() {
        let mark = history.rollback.as_mut().filter(|mark| !mark.is_finished && pool.has_rolled_back(account));
        if let Some(mark) = mark {
            mark.is_finished = true;
            let result = mark.result();
            note(history, now, "rollbackFinished", &result, "");
        }
    } else if !history.seen.is_complete && has_reached_its_nodes(pool, account) {
        history.seen.is_complete = true;
        let finished = pool.nodes().filter(|(_, member)| member.is_finished()).count();
        note(history, now, "completed", &format!("on {finished} of {} nodes", pool.size()), "");
    }
}

/// Whether most nodes are finished, and the rest cannot be had. In a large fleet some node never can.
fn has_reached_its_nodes(pool: &Pool, account: &Account) -> bool {
    let finished: usize = pool.tallies.iter().map(|tally| tally.finished).sum();
    let is_idle = account.slots.is_empty() && account.lost.is_empty() && pool.queued().next().is_none();
    if !is_idle || finished * 2 <= pool.size() {
        return false;
    }

    pool.nodes().all(|(_, member)| member.is_finished() || member.is_out_of_reach)
}
