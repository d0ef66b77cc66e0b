//! `drainConfig.timeout`. It runs from the first pod that is found in the way, while the drain is free to evict.

use refit_api::{Duration, NodeKey, Reason};

use super::{Drain, Occupants, evictions, is_held_by_a_rule, is_imminent, release};
use crate::clock::to_the_second;
use crate::turn::{Effect, Facts};
use crate::wait::{Wait, some_of};

/// The time that a rule gives a pod is not counted.
fn is_timed(facts: &Facts) -> bool {
    !facts.occupants().allow_an_interrupt() && !is_held_by_a_rule(facts)
}

fn is_overdue(facts: &Facts) -> bool {
    let timeout = facts.rollout.drain.timeout.and_then(Duration::non_zero);
    let Some((started, timeout)) = facts.drain_started.zip(timeout) else { return false };
    is_imminent(facts) && is_timed(facts) && facts.clock.has_passed(timeout.after(started))
}

pub(in crate::turn) fn has_failed(facts: &Facts) -> bool {
    is_overdue(facts) && !release::is_allowed(facts)
}

/// The state of a drain that has run out of time.
pub(super) fn ending(facts: &Facts) -> Option<Drain> {
    if !is_overdue(facts) {
        return None;
    }
    let Occupants { in_the_way, unspared } = facts.occupants();
    let left = some_of(in_the_way.iter().map(|(pod, _)| &pod.key).chain(unspared.iter().map(|(pod, _)| &pod.key)), 3);
    let cause = evictions::obstacle(facts).map(|wait| format!("; {}", wait.message)).unwrap_or_default();
    let message = format!("the drain timed out, with these pods left: {left}{cause}");
    Some(match release::is_allowed(facts) {
        true => Drain::GivenBack(Wait::new(Reason::DrainReleased, message)),
        false => Drain::TimedOut(Wait::new(Reason::DrainTimeout, message)),
    })
}

/// For a drain that evicts.
pub(super) fn start_or_stop<'a>(facts: &Facts) -> Option<Effect<'a>> {
    let is_noted = facts.rollout.flavor.reports_on_nodes() || facts.rollout.drain.timeout.is_some();
    match (facts.drain_started, is_timed(facts)) {
        (Some(_), false) => Some(Effect::Annotate(NodeKey::DrainStart, None)),
        (None, true) if is_noted => Some(Effect::Annotate(NodeKey::DrainStart, Some(to_the_second(facts.clock.now)))),
        _ => None,
    }
}

/// The time starts afresh after a retry, and after a while in which the drain could evict nothing.
pub(super) fn review<'a>(facts: &Facts) -> Option<Effect<'a>> {
    facts.drain_started?;
    let is_suspended =
        !facts.rollout.is_running() || matches!(facts.drain, Drain::Waiting(_) | Drain::Withheld(Some(_)));
    let starts_afresh = if is_overdue(facts) { facts.is_retried() } else { is_suspended };
    starts_afresh.then_some(Effect::Annotate(NodeKey::DrainStart, None))
}
