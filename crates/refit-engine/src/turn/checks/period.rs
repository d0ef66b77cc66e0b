//! When a node's drift check is due.
//!
//! Each node's periods begin at a time of its own, which follows from its identity. So the checks are spread evenly,
//! and nothing has to be stored to know when the next one is.

use jiff::{SignedDuration, Timestamp};
use refit_api::digest;

use crate::turn::Facts;

/// In milliseconds.
fn length(facts: &Facts) -> Option<i64> {
    let drift = facts.rollout.spec.drift.as_ref().filter(|_| facts.requests.can_run_checks())?;
    Some(drift.check_every.secs().max(1) * 1000)
}

/// When the node's present period began. It sets the alarm for the next.
pub(super) fn current(facts: &Facts) -> Option<Timestamp> {
    let length = length(facts)?;
    let offset = i64::from_str_radix(&digest(&format!("{} {}", facts.identity, facts.rollout.name)), 16).ok()?;
    let now = facts.clock.now.as_millisecond();
    let began = now - (now - offset).rem_euclid(length);
    facts.clock.wake_at(Timestamp::from_millisecond(began + length).ok()?);
    Timestamp::from_millisecond(began).ok()
}

/// An operator that has just started does not know which nodes were checked. It makes up only for the last hundredth
/// of a period, which is what a restart may have missed.
pub(super) fn is_owed(facts: &Facts, period: Timestamp) -> bool {
    match facts.checks.last_period(&facts.node.name) {
        Some(checked) => checked < period,
        None => facts.clock.now <= period + SignedDuration::from_millis(length(facts).unwrap_or(0) / 100),
    }
}
