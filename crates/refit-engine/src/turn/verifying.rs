//! `Verifying`: the packages' post-interrupt steps and checks run, while the node is still cordoned.

use refit_api::Stage;

use super::{Effect, Facts, drain, steps};

pub(super) fn is_owed(facts: &Facts) -> bool {
    facts.due_needs().any(|need| need.stage == Stage::PostInterrupt)
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    // Another package may be waiting for an interrupt of its own.
    let mut effects = drain::work(facts);
    effects.extend(steps::work(facts));
    effects
}
