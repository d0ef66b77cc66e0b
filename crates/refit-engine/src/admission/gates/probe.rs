//! `gates.prometheus` and `gates.objects`, which the operator asks together.

use jiff::{SignedDuration, Timestamp};
use refit_api::Reason;

use super::{Closed, Facts, Health, Next};
use crate::wait::Wait;

/// How long an answer counts.
const FRESH: SignedDuration = SignedDuration::from_secs(15);
/// How soon they are asked again after an answer that holds the gate.
const AGAIN: SignedDuration = SignedDuration::from_secs(5);

/// The last time that a rollout's gates were asked.
pub(crate) struct Probe {
    pub asked: Timestamp,
    pub is_answered: bool,
    /// What held the gate in the last answer, which may be that to an earlier probe.
    pub hold: Option<Wait>,
}

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let gates = facts.unwaived_spec().filter(|gates| !gates.prometheus.is_empty() || !gates.objects.is_empty())?;
    if facts.is_first_batch && gates.before_first_batch != Some(true) {
        return None;
    }
    // An answer counts only if it was asked for after the last node finished.
    let turns = facts.pool.members.values().filter_map(|member| member.turn_in(facts.account.run.epoch));
    let last_finish = turns.filter_map(|turn| turn.ended).max().unwrap_or(Timestamp::MIN);
    let fresh = facts.probe.filter(|probe| probe.asked >= last_finish && !facts.clock.has_passed(probe.asked + FRESH));
    let next = match fresh {
        Some(probe) if !probe.is_answered => Next::Unknown,
        Some(probe) if probe.hold.is_none() => return None,
        Some(probe) if !facts.clock.has_passed(probe.asked + AGAIN) => Next::Unknown,
        _ => Next::Probe,
    };
    let hold = facts.probe.and_then(|probe| probe.hold.clone());
    let health = if hold.is_some() { Health::Bad } else { Health::Unknown };
    Some(Closed { wait: hold.unwrap_or(Wait::new(Reason::Batch, "the gates are being asked")), next, health })
}
