//! Events and notifications. They mark batches, holds and failures, not every stage.

use refit_api::{Progress, Reason, Status};

use super::Roster;
use crate::wait::some_of;
use crate::{Milestone, Notice};

/// A fleet-wide failure must not become a flood.
const MOST_PER_WRITE: usize = 3;
/// Holds that are part of a gentle drain: worth an event, but no notification.
const GENTLE: [Reason; 3] = [Reason::LoadBalancerWait, Reason::Surge, Reason::VolumeDetach];

fn notice(roster: &Roster, reason: &'static str, message: String, milestone: Option<Milestone>) -> Notice {
    Notice {
        rollout: roster.rollout.clone(),
        reason,
        message,
        warning: milestone == Some(Milestone::Failure),
        milestone,
    }
}

pub(super) fn of_batch(roster: &Roster, nodes: &[String], first: bool) -> Vec<Notice> {
    let packages = some_of(roster.rollout.packages.iter().map(|p| format!("[{}:{}]", p.name, p.spec.version)), 5);
    let start = format!("{packages} starts on {}", some_of(nodes, 10));
    let mut notices = vec![notice(roster, "Apply", start, first.then_some(Milestone::Start))];
    let drained: Vec<_> = nodes.iter().filter(|node| roster.standings[*node].disruptive).collect();
    if !drained.is_empty() && first {
        notices.push(notice(
            roster,
            "Interrupt",
            format!("nodes are drained and interrupted, beginning with {}", some_of(drained, 10)),
            None,
        ));
    }
    notices
}

pub(super) fn of_status(roster: &Roster, old: &Status, new: &Status) -> Vec<Notice> {
    let mut notices = Vec::new();
    let [before, after] = [old, new].map(|status| status.status.unwrap_or_default());
    // Between batches a rollout flickers to `waiting`, which is no news.
    let flickers = [before, after].iter().all(|status| matches!(status, Progress::Waiting | Progress::InProgress));
    if before != after && !flickers {
        let completes = after == Progress::Complete && roster.size() > 0 && !roster.rollout.deleting;
        let message = format!("[{before}] -> [{after}], {} nodes complete", new.complete_nodes);
        notices.push(notice(roster, "State", message, completes.then_some(Milestone::Completion)));
    }
    let known =
        |wait: &refit_api::Wait| old.waits.iter().any(|old| old.reason == wait.reason && old.since == wait.since);
    for wait in new
        .waits
        .iter()
        .filter(|wait| (wait.reason.is_notable() || GENTLE.contains(&wait.reason)) && !known(wait))
        .take(MOST_PER_WRITE)
    {
        let drains = wait.reason == Reason::DrainTimeout
            || GENTLE.contains(&wait.reason)
            || (Reason::DisruptionBudget..=Reason::EmptyDirData).contains(&wait.reason);
        let fails = wait.reason.is_failure() || wait.reason <= Reason::RolloutStopped;
        let reason = match (drains, fails) {
            (true, true) => "Drain",
            (true, false) => roster.rollout.flavor.drain_event(),
            (false, true) => "Apply",
            (false, false) => "State",
        };
        let message = format!("{}: {} ({})", wait.reason, wait.message, wait.who());
        let milestone = if fails { Milestone::Failure } else { Milestone::Hold };
        notices.push(notice(roster, reason, message, wait.reason.is_notable().then_some(milestone)));
    }
    if let Some(blocked) = new.condition("DeletionBlocked").filter(|_| old.condition("DeletionBlocked").is_none()) {
        notices.push(Notice { warning: true, ..notice(roster, "DeletionBlocked", blocked.message.clone(), None) });
    }
    notices
}
