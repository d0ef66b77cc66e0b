//! What each package changes, against what the nodes have.

use std::collections::BTreeMap;

use refit_api::{NodeKey, NodeState};

use super::Change;
use crate::admission::Pool;
use crate::fleet::Fleet;
use crate::need::{Need, needs};
use crate::stored::Record;

pub(super) fn of(fleet: &Fleet) -> Vec<Change> {
    fleet.pools.iter().flat_map(|pool| of_pool(fleet, pool)).collect()
}

/// Each of the pool's nodes, with what the rollout has stored on it. A part that does not parse is empty.
pub(super) fn stored<'a>(fleet: &'a Fleet, pool: &'a Pool) -> impl Iterator<Item = (&'a String, NodeState, Record)> {
    pool.nodes().filter_map(|(name, _)| {
        let node = fleet.view.nodes.get(name)?;
        let state =
            node.annotations.get(pool.rollout.key(NodeKey::NodeState)).and_then(|text| NodeState::parse(text).ok());
        Some((name, state.unwrap_or_default(), Record::of(node, &pool.rollout.name).unwrap_or_default()))
    })
}

fn of_pool(fleet: &Fleet, pool: &Pool) -> Vec<Change> {
    let rollout = &pool.rollout;
    let changes = rollout.packages.iter().map(|package| Change {
        rollout: rollout.name.clone(),
        package: package.name.clone(),
        version: package.spec.version.clone(),
        image: (!package.is_host()).then(|| package.image()),
        interrupt: None,
        nodes: BTreeMap::new(),
    });
    let mut changes: Vec<_> = changes.collect();
    for (_, state, record) in stored(fleet, pool) {
        let needs = needs(rollout, &state, &record);
        for change in &mut changes {
            let need = needs.iter().find(|need| need.package.name == change.package);
            *change.nodes.entry(need.map_or("unchanged".into(), |need| describe(need, &state))).or_default() += 1;
            if let Some(interrupt) = need.and_then(|need| need.interrupt.as_ref()) {
                change.interrupt.get_or_insert_with(|| interrupt.clone());
            }
        }
    }
    changes
}

fn describe(need: &Need, state: &NodeState) -> String {
    let package = need.package;
    let mut entries = state.0.values().filter(|entry| entry.name == package.name);
    match entries.find(|entry| entry.version != package.spec.version) {
        _ if package.uninstall => "uninstalled".into(),
        _ if need.is_repair => "repaired".into(),
        Some(entry) => format!("from {}", entry.version),
        None if state.0.contains_key(&package.key) => "changed within this version".into(),
        None => "new".into(),
    }
}
