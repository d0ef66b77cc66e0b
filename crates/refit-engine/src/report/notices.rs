//! Events and notifications. They mark batches, holds and failures, not every stage.

use refit_api::{Progress, Reason, Status, Wait};

use crate::admission::{NewBatch, Pool};
use crate::stored::Cause;
use crate::wait::{blocks_a_drain, some_of};
use crate::{Milestone, Notice};

/// A fleet-wide failure must not become a flood.
const MOST_PER_WRITE: usize = 3;
/// Holds that are part of a gentle drain: worth an event, but no notification.
const GENTLE: [Reason; 4] = [Reason::LoadBalancerWait, Reason::DrainRule, Reason::Surge, Reason::VolumeDetach];

/// A sliding window has no batches to speak of, so only its start is told.
pub(crate) fn of_batch(pool: &Pool, NewBatch { nodes, is_first, .. }: &NewBatch) -> Vec<Notice> {
    let rollout = &pool.rollout;
    if !is_first && rollout.is_sliding() {
        return Vec::new();
    }
    let packages = some_of(rollout.packages.iter().map(|p| format!("[{}:{}]", p.name, p.spec.version)), 5);
    let start = format!("{packages} starts on {}", some_of(nodes, 10));
    let mut notices = vec![Notice::new(rollout, "Apply", start, is_first.then_some(Milestone::Start))];
    let drained = some_of(nodes.iter().filter(|node| pool.members[*node].is_disruptive()), 10);
    if *is_first && !drained.is_empty() {
        let message = format!("nodes are drained and interrupted, beginning with {drained}");
        notices.push(Notice::new(rollout, "Interrupt", message, None));
    }
    notices
}

pub(super) fn of_status(pool: &Pool, old: &Status, new: &Status) -> Vec<Notice> {
    let (rollout, mut notices) = (&pool.rollout, Vec::new());
    let [before, after] = [old, new].map(|status| status.status.unwrap_or_default());
    // Between batches a rollout flickers to `waiting`, which is no news.
    let flickers = [before, after].iter().all(|status| matches!(status, Progress::Waiting | Progress::InProgress));
    if before != after && !flickers {
        let completes = after == Progress::Complete && pool.size() > 0 && !rollout.deleting;
        let message = format!("[{before}] -> [{after}], {} nodes complete", new.complete_nodes);
        notices.push(Notice::new(rollout, "State", message, completes.then_some(Milestone::Completion)));
    }
    let is_known = |wait: &Wait| old.waits.iter().any(|old| old.reason == wait.reason && old.since == wait.since);
    let is_told = |reason: Reason| reason.is_notable() && reason != Reason::Drifted || GENTLE.contains(&reason);
    let is_news = |wait: &&Wait| is_told(wait.reason) && !is_known(wait);
    notices.extend(new.waits.iter().filter(is_news).take(MOST_PER_WRITE).map(|wait| of_wait(pool, wait)));
    notices.extend(of_rollback(pool, old, new));
    notices.extend(of_drift(pool, old, new));
    if let Some(blocked) = new.condition("DeletionBlocked").filter(|_| old.condition("DeletionBlocked").is_none()) {
        notices.push(Notice::warning(rollout, "DeletionBlocked", blocked.message.clone()));
    }
    notices
}

/// One for all the nodes that a status lists for the first time. Once that list is full, no more are told.
fn of_drift(pool: &Pool, old: &Status, new: &Status) -> Option<Notice> {
    let is_full = old.drifted_nodes > old.drift.len();
    let fresh: Vec<_> = new.drift.iter().filter(|(node, _)| !is_full && !old.drift.contains_key(*node)).collect();
    let ((first, how), nodes) = (fresh.first()?, some_of(fresh.iter().map(|(node, _)| node), 3));
    let message = if fresh.len() == 1 {
        format!("drift on {first}: {how}")
    } else {
        format!("drift on {nodes}; on {first}: {how}")
    };
    Some(Notice { milestone: Some(Milestone::Drift), ..Notice::warning(&pool.rollout, "Drift", message) })
}

/// Its start, and its end in either way.
fn of_rollback(pool: &Pool, old: &Status, new: &Status) -> Vec<Notice> {
    let notice = |message, milestone| Notice::new(&pool.rollout, "Rollback", message, Some(milestone));
    let mut notices = Vec::new();
    let is_rollback = |status: &Status| status.run.as_ref().is_some_and(|run| run.cause == Cause::Rollback.to_string());
    if let Some(rollback) = pool.rollout.rollback.as_ref().filter(|_| is_rollback(new) && !is_rollback(old)) {
        let message = format!("revision {} is rolled back: {}", rollback.mark.from, rollback.mark.summary());
        notices.push(notice(message, Milestone::Rollback));
    }
    let is_finished = |status: &Status| status.rollback.as_ref().is_some_and(|rollback| rollback.finished);
    if let Some(mark) = pool.rollout.held_rollback().filter(|_| is_finished(new) && !is_finished(old)) {
        let message = format!("{}; it serves [{}] until the packages are edited", mark.result(), new.package_list);
        notices.push(notice(message, Milestone::Rollback));
    }
    let failure =
        |status: &'_ Status| status.condition("Stalled").filter(|stalled| stalled.reason == "RollbackFailed").cloned();
    if let Some(failure) = failure(new).filter(|_| failure(old).is_none()) {
        notices.push(notice(failure.message, Milestone::Failure));
    }
    notices
}

fn of_wait(pool: &Pool, wait: &Wait) -> Notice {
    use Reason::*;
    let is_of_drain = matches!(wait.reason, DrainTimeout | DrainReleased)
        || GENTLE.contains(&wait.reason)
        || blocks_a_drain(wait.reason);
    let fails = wait.reason.is_failure()
        || matches!(wait.reason, InvalidSpec | DeploymentPolicyNotFound | RolloutStopped | DriftPersists);
    let reason = match (is_of_drain, fails) {
        (true, true) => "Drain",
        (true, false) => pool.rollout.flavor.drain_event(),
        (false, true) => "Apply",
        (false, false) => "State",
    };
    let message = format!("{}: {} ({})", wait.reason, wait.message, wait.who());
    let milestone = if fails { Milestone::Failure } else { Milestone::Hold };
    Notice::new(&pool.rollout, reason, message, wait.reason.is_notable().then_some(milestone))
}
