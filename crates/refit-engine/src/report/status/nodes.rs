//! The maps of a status that have an entry for each node, within bounds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{NodeKey, NodeState, Progress, Status};

use crate::cluster::View;
use crate::report::Survey;
use crate::stored::Account;

/// The maps are whole up to this many nodes.
pub const MOST_LISTED_NODES: usize = 250;
/// Beyond that they list this many unfinished nodes.
const MOST_UNFINISHED: usize = 100;
const STATE_BYTES: usize = 600 << 10;

/// `nodePriority`: the lost nodes and the unfinished members of the batch, with when each joined.
pub(super) fn batch(account: &Account) -> BTreeMap<String, Timestamp> {
    let lost = account.lost.iter().map(|lost| (&lost.name, &lost.slot));
    let members = account.slots.iter().filter(|(_, slot)| slot.batch.is_some());
    lost.chain(members).take(MOST_LISTED_NODES).map(|(node, slot)| (node.clone(), slot.since)).collect()
}

pub(super) fn list(survey: &Survey, view: &View, status: &mut Status) {
    let groups = survey.groups.iter().flat_map(|(progress, nodes)| nodes.iter().map(|name| (*name, *progress)));
    let mut listed: Vec<_> = groups.collect();
    if listed.len() > MOST_LISTED_NODES {
        listed.retain(|(name, _)| !survey.pool.members.get(*name).is_some_and(|member| member.is_finished()));
        listed.sort_by_key(|(_, progress)| (*progress != Progress::Erroring, *progress));
        listed.truncate(MOST_UNFINISHED);
    }
    let mut bytes = 0;
    for (name, progress) in listed {
        status.node_status.insert(name.into(), progress);
        let Some(node) = view.nodes.get(name) else { continue };
        status.node_boot_ids.insert(name.into(), node.boot_id.clone());
        let state = node.annotations.get(survey.pool.rollout.key(NodeKey::NodeState));
        bytes += state.map_or(0, String::len);
        if let Some(state) = state.filter(|_| bytes < STATE_BYTES).and_then(|text| NodeState::parse(text).ok()) {
            status.node_state.insert(name.into(), state);
        }
    }
}
