//! Added to the constraints while the view of the nodes is not known to be current.

use super::{Candidate, Constraint, Level, Situation, Verdict};
use crate::wait::Wait;

pub(crate) struct StaleView;

impl Constraint for StaleView {
    fn check(&self, _: &Situation, candidate: &Candidate) -> Verdict {
        Verdict::refuse_if(candidate.level < Level::Held, Verdict::Full)
    }

    fn explain(&self, _: &Situation, _: &Candidate) -> Wait {
        Wait::stale_view()
    }
}
