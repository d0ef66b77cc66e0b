//! What a slot records of its node, so that it can go on counting when the node's labels or the Node itself are gone.

use refit_api::{DEFAULT_COMPARTMENT, digest};
use refit_placement::Node;

use super::{Context, Custody, Member, Pool, Role};
use crate::clock::whole_seconds;
use crate::stored::Slot;

/// The names by which the node's machine is known, the surer one first.
pub(super) fn machine_ids(node: &Node) -> impl Iterator<Item = String> {
    let ids = [("provider", &node.provider_id), ("machine", &node.machine_id)];
    ids.into_iter().filter(|(_, id)| !id.is_empty()).map(|(kind, id)| digest(&format!("{kind} {id}")))
}

/// A slot for the node, with no ticket and no number yet, in no batch.
pub(super) fn new_slot(cx: &Context, pool: &Pool, node: &Node) -> Slot {
    let member = &pool.members[&node.name];
    let others = cx.pools.iter().filter(|other| other.rollout.name != pool.rollout.name);
    let earlier_turn = member.turn.as_ref().filter(|_| member.custody != Custody::None);
    let peers = others.filter(|other| {
        let was_a_peer = earlier_turn.is_some_and(|turn| turn.peers.contains(&other.rollout.name));
        was_a_peer || other.members.get(&node.name).is_some_and(Member::counts)
    });
    let compartment = &pool.rollout.compartments[member.group.compartment].name;
    Slot {
        node: member.identity.clone(),
        machine: machine_ids(node).next().unwrap_or_default(),
        since: whole_seconds(cx.clock.now),
        compartment: if compartment == DEFAULT_COMPARTMENT { String::new() } else { compartment.clone() },
        domain: member.group.domain.clone(),
        control_plane: member.role == Role::ControlPlane,
        peers: peers.map(|other| other.rollout.name.clone()).collect(),
        ..Slot::default()
    }
}
