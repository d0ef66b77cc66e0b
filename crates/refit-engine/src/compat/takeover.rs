//! Opens a rollout's account from what the upstream operator left in its status.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Flavor, Kind, Progress, Status};

use crate::Rollout;
use crate::cluster::{Custom, View, rollout_label};
use crate::stored::{Account, Batches, Inheritance};

/// The ledger must stay small, and upstream reboots far fewer nodes at once.
const MOST_REBOOTS: usize = 1000;

/// The object whose status upstream wrote last. A NodeWright that has none yet stands for its Skyhook.
pub(crate) fn upstream_status<'a>(view: &'a View, rollout: &Rollout) -> Option<&'a Custom> {
    let objects =
        [rollout.flavor, Flavor::Skyhook].map(|f| view.customs.get(&(Kind::Rollout(f), rollout.name.clone())));
    let written = objects.into_iter().flatten().find(|custom| custom.status.status.is_some())?;
    written.status.operator_namespace.is_empty().then_some(written)
}

pub(crate) fn inherit(account: &mut Account, rollout: &Rollout, view: &View, Custom { meta, status, .. }: &Custom) {
    // Until Refit writes them, the ConfigMaps say what upstream has delivered.
    let configs = rollout.packages.iter().filter_map(|package| {
        let map = view.config_maps.get(rollout.config_map_name(view, package))?;
        let differs = rollout_label(&map.meta).is_some() && map.digests != package.config;
        differs.then(|| (package.key.clone(), map.digests.clone()))
    });
    let boots = status.node_boot_ids.iter().filter(|(_, boot)| !boot.is_empty());
    let rebooted = boots.filter(|(name, boot)| view.nodes.get(*name).is_some_and(|node| node.boot_id != **boot));
    let is_under_way = status.status != Some(Progress::Complete);
    let batch = if is_under_way { numbered_batch(status, rollout, view) } else { BTreeMap::new() };

    let run = &mut account.run;
    run.order_offset = status.node_order_offset;
    run.next_number = match is_under_way {
        true => batch.values().map(|number| number + 1).fold(status.node_order_offset + batch.len() as u32, u32::max),
        false => status.node_status.values().filter(|node| **node == Progress::Complete).count() as u32,
    };
    for (name, compartment) in status.compartment_statuses.iter().filter(|_| is_under_way) {
        let state = compartment.batch_state.clone().unwrap_or_default();
        let started = state.current_batch.saturating_sub(1);
        run.batches.insert(name.clone(), Batches { started, state, ..Batches::default() });
    }
    account.inherited = Some(Inheritance {
        serial: format!("{}-{}-{}", meta.name, meta.uid, meta.generation.unwrap_or(1)),
        configs: configs.collect(),
        config_updates: status.config_updates.clone(),
        rebooted: rebooted.map(|(name, _)| name.clone()).take(MOST_REBOOTS).collect(),
        batch,
        ..Inheritance::default()
    });
}

/// Upstream numbers a node by its rank in `nodePriority`, by time and then name, after the offset. That shifts
/// as other nodes leave the batch, so where a node has a pod, the number that its steps have seen counts.
fn numbered_batch(status: &Status, rollout: &Rollout, view: &View) -> BTreeMap<String, u32> {
    let mut members: Vec<_> = status.node_priority.iter().map(|(name, joined)| (joined, name)).collect();
    members.sort();
    let seen_by_steps = |node: &str| {
        let pods = view.package_pods.on(node).filter(|pod| pod.rollout == rollout.name && pod.is_upstreams());
        pods.max_by_key(|pod| pod.created)?.node_order
    };
    let (mut numbers, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for (_, node) in &members {
        numbers
            .extend(seen_by_steps(node).filter(|number| taken.insert(*number)).map(|number| ((*node).clone(), number)));
    }
    let mut free = (status.node_order_offset..).filter(|number| !taken.contains(number));
    for (_, node) in members {
        numbers.entry(node.clone()).or_insert_with(|| free.next().unwrap_or_default());
    }
    numbers
}
