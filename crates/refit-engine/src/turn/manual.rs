//! The `manual` interrupt: the drained node is handed to a person, until `refit release`. It has no pod and no timeout.

use refit_api::Reason;

use super::{Effect, Facts};
use crate::stored::{Handover, InterruptOrder};
use crate::wait::Wait;

/// For a node that would get its interrupt's pod now.
pub(super) fn hand_over<'a>(order: &InterruptOrder) -> Effect<'a> {
    Effect::UpdateOrder { order: InterruptOrder { handover: Handover::Given, ..order.clone() }, restarts: 0 }
}

pub(super) fn wait(facts: &Facts) -> Option<Wait> {
    facts.phase.order().filter(|order| order.handover == Handover::Given && order.called_off.is_none())?;
    Some(Wait::new(Reason::AwaitingRelease, "the node is drained, and stays so until refit release"))
}
