//! `gates.soak`: every finished node has been Ready that long, unbroken.

use jiff::Timestamp;
use refit_api::Reason;

use super::{Closed, Facts};
use crate::admission::probation::{self, finished_nodes, steady_since};
use crate::clock::to_the_second;
use crate::wait::Wait;

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let soak = probation::soak(facts.spec()?)?;
    if let Some(closed) = facts.deleted_node(Reason::Soak) {
        return Some(closed);
    }
    let mut latest = Timestamp::MIN;
    for (node, finished) in finished_nodes(facts.pool, &facts.account.run, facts.nodes) {
        let Some(since) = steady_since(node, finished) else {
            return Some(Wait::new(Reason::Soak, format!("finished node {} is not Ready", node.name)).into());
        };
        latest = latest.max(since);
    }
    let end = soak.after(latest);
    let is_over = facts.clock.has_passed(end);
    (!is_over)
        .then(|| Wait::new(Reason::Soak, format!("finished nodes must stay Ready until {}", to_the_second(end))).into())
}
