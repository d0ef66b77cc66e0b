//! A node's phases, and every transition between them.
//!
//! ```text
//! Queued -> Preparing -> Draining -> Applying -> Interrupting -> Verifying -> Ended(outcome)
//! ```
//!
//! A package with no interrupt needs only `Applying`. Packages that depend on one with an interrupt take
//! the node round again. A pause or any other blocker holds it in the phase that it is in.

use super::drain::Drain;
use super::{Effect, Facts, applying, draining, ended, failures, interrupting, preparing, queued, verifying};
use crate::stored::{InterruptOrder, Outcome, Record};

#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
pub(crate) enum Phase {
    /// It has work to do, and no slot.
    Queued,
    /// Its images are pulled, while it is still in service.
    Preparing,
    /// It is cordoned, or about to be, and its pods are evicted.
    Draining,
    /// Its packages' steps run.
    Applying,
    /// An interrupt has been ordered. Only proof or a timeout ends this phase, as the host may have had it.
    Interrupting(InterruptOrder),
    /// The checks that follow an interrupt run.
    Verifying,
    Ended(Outcome),
}

impl Phase {
    /// The phase that a stored record is in; [`next`] then tells the other phases of a turn from `Applying`.
    pub fn take_from(record: &mut Record) -> Self {
        match (record.interrupt.take(), &record.turn) {
            (Some(order), _) => Self::Interrupting(order),
            (None, Some(turn)) => turn.outcome.map_or(Self::Applying, Self::Ended),
            (None, None) => Self::Queued,
        }
    }

    pub fn order(&self) -> Option<&InterruptOrder> {
        if let Self::Interrupting(order) = self { Some(order) } else { None }
    }
}

/// The phase that follows, or `None` if the node stays where it is.
pub(super) fn next(facts: &Facts) -> Option<Phase> {
    use Phase::*;
    let next = match &facts.phase {
        Queued | Ended(_) if facts.record.has_open_turn() => Applying,

        Queued if facts.is_done() => Ended(ended::outcome_when_done(facts)),
        Queued if ended::must_withdraw(facts) => Ended(Outcome::Withdrawn),
        Queued => return None,

        Preparing | Draining | Applying | Verifying => within_the_turn(facts),

        Interrupting(order) if interrupting::is_proven(facts, order) => Verifying,
        Interrupting(order) if interrupting::can_abandon(facts, order) => Applying,
        Interrupting(_) => return None,

        // A node that has failed goes on trying, and may get through.
        Ended(Outcome::Failed) if facts.is_done() => Ended(ended::outcome_when_done(facts)),
        Ended(Outcome::Failed) if failures::remain(facts) => return None,
        Ended(_) if facts.is_done() && facts.record.is_unverified() => Ended(ended::outcome_when_done(facts)),
        Ended(_) if facts.needs.is_empty() && facts.record.attempts().next().is_none() => return None,
        Ended(Outcome::Withdrawn) if ended::must_withdraw(facts) => return None,
        Ended(_) => Queued,
    };
    let changes = next != facts.phase || matches!(next, Ended(_)) && facts.record.is_unverified();
    changes.then_some(next)
}

/// In these phases nothing is under way that binds the node, so the facts alone say where it stands.
fn within_the_turn(facts: &Facts) -> Phase {
    use Phase::*;
    match &facts.drain {
        _ if facts.is_done() => Ended(ended::outcome_when_done(facts)),
        _ if !facts.record.has_open_turn() => Queued,
        _ if failures::ends_the_turn(facts) => Ended(Outcome::Failed),
        _ if ended::must_withdraw(facts) => Ended(Outcome::Withdrawn),
        _ if facts.pull.is_needed() && facts.attempts().next().is_none() => Preparing,
        Drain::GivenBack(_) if facts.attempts().next().is_none() => Ended(Outcome::Withdrawn),
        drain if drain.is_under_way() => Draining,
        _ => match applying::interrupt_to_order(facts) {
            Some(Ok(order)) => Interrupting(order),
            _ if verifying::is_owed(facts) => Verifying,
            _ => Applying,
        },
    }
}

/// What a transition stores.
pub(super) fn enter<'a>(next: Phase, facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = match (&facts.phase, &next) {
        (Phase::Interrupting(order), Phase::Verifying) => vec![Effect::PassInterrupt(order.clone())],
        (_, Phase::Interrupting(order)) => interrupting::begin(facts, order),
        (_, Phase::Ended(outcome)) => ended::begin(facts, *outcome),
        _ => Vec::new(),
    };
    effects.push(Effect::Enter(next));
    effects
}

/// What is done while the node stays in its phase.
pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    match &facts.phase {
        Phase::Queued => queued::work(facts),
        Phase::Preparing => preparing::work(facts),
        Phase::Draining => draining::work(facts),
        Phase::Applying => applying::work(facts),
        Phase::Interrupting(order) => interrupting::work(facts, order),
        Phase::Verifying => verifying::work(facts),
        Phase::Ended(outcome) => ended::work(facts, *outcome),
    }
}
