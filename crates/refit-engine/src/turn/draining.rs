//! `Draining`: the node is cordoned and emptied. Packages that need no drain run meanwhile.

use super::{Effect, Facts, drain, steps};

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = drain::work(facts);
    effects.extend(steps::work(facts));
    effects
}
