//! `gates.soak`: every finished node has been Ready that long, unbroken.

use jiff::{SignedDuration, Timestamp};
use refit_api::Reason;

use super::{Closed, Facts};
use crate::admission::probation::{self, finished_nodes, steady_since};
use crate::clock::to_the_second;
use crate::wait::Wait;

/// A node's last reboot may have been stamped a moment after it finished, by a clock of its own.
const SLACK: SignedDuration = SignedDuration::from_secs(5);

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let soak = probation::soak(facts.spec()?)?;
    if let Some(closed) = facts.deleted_node(Reason::Soak) {
        return Some(closed);
    }
    let (mut last_finish, mut last_recovery) = (Timestamp::MIN, Timestamp::MIN);
    for (node, finished) in finished_nodes(facts.pool, &facts.account.run, facts.nodes) {
        let Some(since) = steady_since(node, finished) else {
            return Some(Closed::unhealthy(Reason::Soak, format!("finished node {} is not Ready", node.name)));
        };
        (last_finish, last_recovery) = (last_finish.max(finished), last_recovery.max(since));
    }
    let end = soak.after(last_recovery);
    if facts.clock.has_passed(end) {
        return None;
    }
    let message = format!("finished nodes must stay Ready until {}", to_the_second(end));
    // A soak that outlasts its time has been started again by a node that did not stay Ready.
    let is_overdue = facts.clock.has_passed(soak.after(last_finish + SLACK));
    Some(if is_overdue { Closed::unhealthy(Reason::Soak, message) } else { Wait::new(Reason::Soak, message).into() })
}
