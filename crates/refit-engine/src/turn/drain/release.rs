//! `onTimeout: Release`: a node whose drain times out goes back into service, and is tried again later.

use jiff::{SignedDuration, Timestamp};
use refit_api::{Duration, OnTimeout, Reason};

use crate::clock::{doubled, to_the_second};
use crate::stored::{Baseline, Change, Release};
use crate::turn::{Effect, Facts, verifying};
use crate::wait::Wait;

/// Each try evicts the node's other pods once more, so there is an end to them.
const MOST_TRIES: u32 = 10;
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(3600);

/// Whether a timeout gives the node back. One that may be unfit for workloads has failed instead.
pub(super) fn is_allowed(facts: &Facts) -> bool {
    let is_wanted = facts.rollout.drain.on_timeout == Some(OnTimeout::Release);
    is_wanted && !facts.is_unfit_for_workloads() && !verifying::has_lost_something(facts)
}

/// Those of another version of the packages do not count.
pub(in crate::turn) fn last<'f>(facts: &'f Facts) -> Option<&'f Release> {
    facts.record.release.as_ref().filter(|release| release.work == facts.rollout.work)
}

/// What is stored as the node is given back.
pub(in crate::turn) fn begin<'a>(facts: &Facts<'a>, timeout: &Wait) -> Vec<Effect<'a>> {
    let release = Release {
        count: last(facts).map_or(0, |release| release.count) + 1,
        time: facts.clock.now,
        work: facts.rollout.work.clone(),
        cause: timeout.message.clone(),
        ..Release::default()
    };
    // The packages that needed no drain have passed their own checks, and `verify` judges them after the next try.
    let baseline = facts.record.baseline.clone().filter(|baseline| baseline.is_kept || facts.record.is_unverified());
    let baseline = baseline.map(|baseline| Baseline { is_kept: true, ..baseline });
    vec![Effect::CloseChange, Effect::SetBaseline(baseline), Effect::SetRelease(Some(release))]
}

/// The pause is as long as the drain's timeout, and doubles with each try.
fn next_try(facts: &Facts, release: &Release) -> Timestamp {
    let timeout = facts.rollout.drain.timeout.map_or(0, Duration::secs_rounded_up);
    release.time + doubled(SignedDuration::from_secs(timeout), release.count.saturating_sub(1), LONGEST_PAUSE)
}

/// Why a node that was given back does not ask for a slot.
pub(in crate::turn) fn pause(facts: &Facts) -> Option<Wait> {
    let release = last(facts).filter(|_| !facts.record.has_open_turn() && facts.is_disruptive())?;
    let outlook = match next_try(facts, release) {
        _ if release.count >= MOST_TRIES => format!("after {MOST_TRIES} tries it waits for refit retry"),
        time if facts.clock.has_passed(time) => return None,
        time => format!("it is tried again from {}", to_the_second(time)),
    };
    Some(Wait::new(Reason::DrainReleased, format!("the node is back in service, and {outlook}; {}", release.cause)))
}

pub(super) fn review<'a>(facts: &Facts<'a>) -> Option<Effect<'a>> {
    let is_over = facts.is_retried() || facts.record.change > Change::Begun || facts.needs.is_empty();
    (facts.record.release.is_some() && is_over).then_some(Effect::SetRelease(None))
}
