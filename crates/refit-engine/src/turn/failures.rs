//! A failing pod: what it says, how often it is tried, and when its node has failed.

use jiff::SignedDuration;
use refit_api::{Duration, Reason, Report, digest};
use refit_placement::is_image_trouble;

use super::drain::{self, Drain};
use super::preparing::Pull;
use super::verifying::Proof;
use super::{Facts, steps, timing};
use crate::clock::doubled;
use crate::cluster::{PackagePod, Trouble};
use crate::compat::ignore_label;
use crate::manifest::agent_image;
use crate::rollout::Package;
use crate::stored::Attempt;
use crate::wait::Wait;

/// A pod that the kubelet evicts is no failure of its package, but after this many the node rests.
const MOST_EVICTIONS: u32 = 6;

/// Why the node has failed. Where tries are limited, it has failed only once they are used up.
pub(super) fn of<'f>(facts: &'f Facts) -> Option<&'f Wait> {
    let is_final = |attempt: &&Attempt| {
        let has_tries_left = facts.rollout.flavor.supervises_stages() && !is_exhausted(facts, attempt);
        attempt.failure.as_ref().is_some_and(|failure| !has_tries_left || failure.reason != Reason::StageFailed)
    };
    match (facts.attempts().find(is_final), &facts.pull, &facts.drain, &facts.proof) {
        (Some(attempt), ..) => attempt.failure.as_ref(),
        (_, Pull::Failed(_, wait), ..) | (_, _, Drain::TimedOut(wait), _) | (.., Proof::Failed(wait)) => Some(wait),
        _ => None,
    }
}

/// The same from the first failed try on, unless it may be left from other packages or someone has dealt with it.
pub(super) fn of_present_work<'f>(facts: &'f Facts) -> Option<&'f Wait> {
    let is_present = facts.record.is_touched_by(&facts.rollout.work) || !facts.record.is_unverified();
    let is_dealt_with = facts.is_retried() || ignore_label(facts.node).is_some();
    let failure = of(facts).or_else(|| facts.attempts().find_map(|attempt| attempt.failure.as_ref()));
    failure.filter(|_| is_present && !is_dealt_with)
}

/// Whether anything that has gone wrong is still wrong.
pub(super) fn remain(facts: &Facts) -> bool {
    facts.attempts().any(|attempt| attempt.failure.is_some())
        || matches!(facts.pull, Pull::Failed(..))
        || drain::timeout::has_failed(facts)
        || facts.proof.is_missing()
}

/// Under a policy a failed node gives up its slot, once it has done all else that it needs one for.
pub(super) fn ends_the_turn(facts: &Facts) -> bool {
    if !facts.rollout.goes_on_after_failures() {
        return false;
    }
    if !facts.is_usable() && facts.attempts().any(|attempt| attempt.failure.is_some()) {
        return true;
    }
    let has_timed_out = matches!(facts.drain, Drain::TimedOut(_));
    let can_start_more = steps::unstarted(facts).iter().any(|need| need.interrupt.is_none() || !has_timed_out);
    let owes_cordon = facts.drain.is_due() && facts.record.drain.is_none();
    let has_more_to_do = facts.blocker.is_none() && (can_start_more || owes_cordon);
    of(facts).is_some() && facts.attempts().all(|attempt| attempt.failure.is_some()) && !has_more_to_do
}

pub(super) fn stage_timeout(facts: &Facts, package: Option<&Package>) -> Option<Duration> {
    let default = facts.rollout.flavor.supervises_stages().then_some(facts.settings.stage_timeout);
    package.and_then(|package| package.spec.stage_timeout).or(default).and_then(Duration::non_zero)
}

fn is_exhausted(facts: &Facts, attempt: &Attempt) -> bool {
    let has_no_tries_left = attempt.failed_attempts > facts.settings.backoff_limit;
    facts.rollout.flavor.supervises_stages() && has_no_tries_left || attempt.evictions >= MOST_EVICTIONS
}

/// Whether the attempt may get its pod now.
pub(super) fn is_due(facts: &Facts, attempt: &Attempt) -> bool {
    facts.blocker.is_none() && !is_exhausted(facts, attempt) && facts.clock.has_passed(attempt.since)
}

/// The attempt with its pod's failure noted, and set up for a new pod where the kubelet makes no more tries.
pub(super) fn supervise(
    facts: &Facts,
    attempt: &Attempt,
    pod: Option<&PackagePod>,
    package: Option<&Package>,
    timeout: Option<Duration>,
) -> Attempt {
    let (clock, mut next) = (facts.clock, attempt.clone());
    if is_exhausted(facts, attempt) && clock.has_passed(facts.settings.keep_failed.after(attempt.since)) {
        (next.failed_attempts, next.evictions, next.since) = (0, 0, clock.now);
    }
    let Some(pod) = pod.filter(|pod| !pod.terminating && !attempt.stages.is_empty()) else { return next };
    let began = next.since.max(pod.created);
    // Even where a stage may take for ever, its pod must start.
    let is_pending = !pod.started && pod.trouble.is_none() && package.is_some();
    let longest = timeout.or(is_pending.then_some(timing::PENDING));
    let exceeded = longest.filter(|timeout| pod.is_live() && clock.has_passed(timeout.after(began)));
    let failure = match exceeded {
        Some(timeout) if is_pending => {
            Some(stage_failed(attempt, pod, format!("its pod was still Pending after {timeout}")))
        }
        Some(timeout) => Some(stage_failed(attempt, pod, format!("it took longer than {timeout}"))),
        None => failure_of(facts, attempt, pod, package),
    };
    next.failure = failure.or(next.failure);

    let is_limited = facts.rollout.flavor.supervises_stages() && timeout.is_some();
    let is_spent = exceeded.is_some() || is_limited && pod.restarts > facts.settings.backoff_limit;
    if pod.phase == refit_placement::Phase::Failed || is_spent && !facts.may_get_late_pod() {
        let is_displaced = |reason: &str| ["Evicted", "Preempting"].contains(&reason);
        let is_blameless = matches!(&pod.trouble, Some(Trouble::Rejected { reason, .. }) if is_displaced(reason));
        match is_blameless {
            true => next.evictions += 1,
            false => next.failed_attempts += pod.restarts.max(1),
        }
        next.since = clock.now + back_off(next.failed_attempts + next.evictions);
        next.id = digest(&attempt.id);
    }
    next
}

fn back_off(failures: u32) -> SignedDuration {
    doubled(SignedDuration::from_secs(5), failures.saturating_sub(1), SignedDuration::from_mins(5))
}

fn stage_failed(attempt: &Attempt, pod: &PackagePod, cause: String) -> Wait {
    Wait::new(Reason::StageFailed, format!("{} of {} failed: {cause}", attempt.stages[0], pod.package))
}

fn failure_of(facts: &Facts, attempt: &Attempt, pod: &PackagePod, package: Option<&Package>) -> Option<Wait> {
    let has_lasted = || facts.clock.has_passed(pod.stuck_since.unwrap_or(facts.clock.now) + timing::STUCK);
    let cause = match pod.trouble.as_ref()? {
        Trouble::Exited { .. } if let Some(Report::Error(cause)) = &pod.report => cause.clone(),
        Trouble::Exited { container, code } => format!("container {container} exited with {code}"),
        Trouble::Rejected { reason, message } => format!("the kubelet ended its pod: {reason} {message}"),
        Trouble::Stuck { .. } if !has_lasted() => return None,
        Trouble::Stuck { container, reason, message } if is_image_trouble(reason) => {
            // A failing pull alternates between two reasons; the first one stays, to save writes.
            let known = attempt.failure.clone().filter(|failure| failure.reason == Reason::ImagePullFailed);
            let copies = package.filter(|package| *container == format!("{}-init", package.name));
            let image = copies.map_or_else(|| agent_image(package, facts.settings).into(), Package::image);
            let message = format!("cannot pull image {image}: {reason} {message}");
            return known.or(Some(Wait::new(Reason::ImagePullFailed, message)));
        }
        Trouble::Stuck { container, reason, message } => {
            format!("container {container} cannot start: {reason} {message}")
        }
    };
    Some(stage_failed(attempt, pod, cause))
}
