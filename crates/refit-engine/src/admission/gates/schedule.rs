//! `schedule`: a node starts only where its whole turn fits into a window, outside any freeze.

use refit_api::{Duration, Opening, Reason};

use super::{Closed, Facts, Next};
use crate::wait::Wait;

pub(in crate::admission) fn check(facts: &Facts) -> Option<Closed> {
    let needed = facts.pool.node_time.unwrap_or_else(|| Duration::from_secs(facts.account.seconds_per_node()));
    let (reason, why, opening) = match facts.pool.rollout.timetable(needed).opening(facts.clock.now) {
        Opening::Open => return None,
        Opening::Frozen(next) => (Reason::Freeze, "a freeze is in force".into(), next),
        Opening::Shut(next) => (Reason::OutsideWindow, "no window is open".into(), next),
        Opening::Closing(next) => {
            (Reason::OutsideWindow, format!("a node takes {needed}, which is more than is left of the window"), next)
        }
    };
    let Some(opening) = opening else {
        let message = format!("{why}; no window to come is as long as the {needed} that a node takes");
        return Some(Wait::new(reason, message).into());
    };
    facts.clock.wake_at(opening);
    Some(Closed::new(Wait::new(reason, format!("{why}; the next opening is {opening}")), Next::WindowOpens(opening)))
}
