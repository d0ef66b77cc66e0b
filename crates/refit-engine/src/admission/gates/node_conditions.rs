//! `gates.nodeConditions`: every finished node has them.

use refit_api::Reason;

use super::{Closed, Facts};
use crate::admission::probation::{finished_nodes, meets};

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let gates = Some(&facts.spec()?.node_conditions).filter(|gates| !gates.is_empty())?;
    if let Some(closed) = facts.deleted_node(Reason::NodeConditionGate) {
        return Some(closed);
    }
    let finished = finished_nodes(facts.pool, &facts.account.run, facts.nodes);
    gates.iter().find_map(|gate| {
        let (node, _) = finished.iter().find(|(node, _)| !meets(node, gate))?;
        let status = node.condition(&gate.kind).map_or("absent", |condition| &condition.status);
        let message =
            format!("condition {} of finished node {} is {status}, not {}", gate.kind, node.name, gate.status);
        Some(Closed::unhealthy(Reason::NodeConditionGate, message))
    })
}
