//! The resets: of a rollout, of its batch state, and of some of its nodes.

use anyhow::{Result, ensure};
use refit_api::{Flavor, NodeKey};
use refit_engine::{CORDON_AFTER_KEYS, Ledger, is_later_format, is_readable_record, some_of};
use refit_placement::Node;
use serde_json::{Value, json};

use crate::annotations::{annotation, record, removal, rollouts_on};
use crate::cli::{Confirm, Named, ResetArgs};
use crate::cluster::Cluster;
use crate::output::{did_nothing, list_nodes, say};
use crate::patterns::Patterns;
use crate::prompt::approves;
use crate::rollout::Rollout;
use crate::{history, ledger};

fn garbled_record<'a>(node: &'a Node, rollout: &str) -> Option<(&'a String, &'a String)> {
    record(node, rollout).filter(|(_, text)| !is_readable_record(text) && !is_later_format(text))
}

/// The nodes that have anything to forget. It fails if a newer Refit has one of them, whose record cannot be judged.
fn with_state(mut nodes: Vec<Node>, rollout: &str) -> Result<Vec<Node>> {
    let is_newer = |node: &&Node| record(node, rollout).is_some_and(|(_, text)| is_later_format(text));
    let newer = some_of(nodes.iter().filter(is_newer).map(|node| &node.name), 5);
    ensure!(
        newer.is_empty(),
        "the record of {rollout} has a later format, from a newer Refit, on {newer}; nothing was changed"
    );
    nodes.retain(|node| annotation(node, NodeKey::NodeState, rollout).or(garbled_record(node, rollout)).is_some());
    Ok(nodes)
}

/// Forgets the state. The record stays if it is readable, since it may hold a reboot that is under way.
fn forgetting(node: &Node, rollout: &str, keys: &[NodeKey]) -> Value {
    let mut annotations = removal(keys, rollout);
    if let Some((key, _)) = garbled_record(node, rollout) {
        annotations[key] = Value::Null;
    }
    json!({"metadata": {"annotations": annotations}})
}

/// Drops the cordon claims of a rollout that is gone under those kinds, and the cordon too if nothing else holds it.
fn drop_claims(patch: &mut Value, node: &Node, rollout: &str, gone: &[Flavor]) {
    let claim = |flavor: &Flavor| flavor.node_key(NodeKey::Cordon, rollout);
    let claimants: Vec<_> = Flavor::ALL.into_iter().filter(|it| node.annotations.contains_key(&claim(it))).collect();
    if claimants.is_empty() || !claimants.iter().all(|flavor| gone.contains(flavor)) {
        return;
    }
    for flavor in &claimants {
        patch["metadata"]["annotations"][claim(flavor)] = Value::Null;
    }
    let is_meant_to_stay = CORDON_AFTER_KEYS.iter().any(|key| node.annotations.contains_key(key));
    if rollouts_on(node, NodeKey::Cordon).len() == 1 && !is_meant_to_stay {
        patch["spec"] = json!({"unschedulable": false});
    }
}

pub async fn rollout(cluster: &Cluster<'_>, arguments: &ResetArgs) -> Result<()> {
    let Named { name, confirm } = &arguments.target;
    if let Some(package) = &arguments.package {
        return super::entries::forget_package(cluster, &arguments.target, package).await;
    }
    let nodes = with_state(cluster.all_nodes().await?, name)?;
    let rollout = cluster.find(name).await?;
    if nodes.is_empty() && (rollout.is_none() || arguments.skip_batch_reset) {
        return did_nothing(cluster.global, &format!("No nodes have state for {name:?}"));
    }
    list_nodes(&format!("Reset {name}"), &nodes);
    if !approves(cluster.global, *confirm)? {
        return Ok(());
    }
    // The numbering starts again first, so that no node that is reset goes under the old one.
    if let Some(rollout) = rollout.as_ref().filter(|_| !arguments.skip_batch_reset) {
        reset_ledger(cluster, rollout, |ledger, name| ledger.reset_at(name, jiff::Timestamp::now())).await?;
    }
    // While the rollout exists the cordon is the operator's to keep or lift. Without one, nobody else would.
    let mut gone = Vec::new();
    for flavor in Flavor::ALL {
        if rollout.is_none() && cluster.lacks(flavor, name).await {
            gone.push(flavor);
        }
    }
    let patch = |node: &Node| {
        let mut patch =
            forgetting(node, name, &[NodeKey::NodeState, NodeKey::Status, NodeKey::Version, NodeKey::DrainStart]);
        patch["metadata"]["labels"] = removal(&[NodeKey::Status], name);
        drop_claims(&mut patch, node, name, &gone);
        Some(patch)
    };
    cluster.change_nodes(nodes, "reset", patch).await?;
    if let Some(rollout) = &rollout {
        history::note(cluster, rollout, "reset", "the state of all nodes").await;
    }
    Ok(())
}

pub async fn batches(cluster: &Cluster<'_>, target: &Named) -> Result<()> {
    let rollout = cluster.rollout(&target.name).await?;
    say!("Reset the batch state of {}:", target.name);
    rollout.status.compartment_statuses.keys().for_each(|compartment| say!("  - {compartment}"));
    if approves(cluster.global, target.confirm)? {
        reset_ledger(cluster, &rollout, Ledger::reset_batches).await?;
        history::note(cluster, &rollout, "reset", "the batch state").await;
    }
    Ok(())
}

async fn reset_ledger(cluster: &Cluster<'_>, rollout: &Rollout, reset: fn(&mut Ledger, &str)) -> Result<()> {
    ledger::change(cluster, rollout, |ledger| reset(ledger, &rollout.meta.name)).await?;
    // The operator would do the same within a second, but it may be down.
    let fields =
        ["consecutiveFailures", "completedNodes", "failedNodes", "lastBatchSize", "shouldStop", "lastBatchFailed"];
    let cleared: Value =
        fields.map(|field| (field, Value::Null)).into_iter().chain([("currentBatch", 1.into())]).collect();
    let batched = rollout.status.compartment_statuses.iter().filter(|(_, status)| status.batch_state.is_some());
    let compartments: Value = batched.map(|(name, _)| (name.clone(), json!({"batchState": cleared}))).collect();
    let status = json!({"nodePriority": null, "nodeOrderOffset": null, "compartmentStatuses": compartments});
    cluster.api.merge(&(rollout.path() + "/status"), &json!({"status": status})).await?;
    say!("Successfully reset the batch state of {:?}", rollout.meta.name);
    Ok(())
}

pub async fn nodes(cluster: &Cluster<'_>, patterns: &[String], rollout: &str, confirm: Confirm) -> Result<()> {
    let nodes = with_state(cluster.named_nodes(&Patterns::new(patterns)?, None).await?, rollout)?;
    if nodes.is_empty() {
        return did_nothing(cluster.global, &format!("No nodes matched with state for {rollout:?}"));
    }
    list_nodes(&format!("Reset {rollout}"), &nodes);
    if !approves(cluster.global, confirm)? {
        return Ok(());
    }
    let message = format!("the state of {}", some_of(nodes.iter().map(|node| &node.name), 5));
    let patch = |node: &Node| Some(forgetting(node, rollout, &[NodeKey::NodeState, NodeKey::DrainStart]));
    cluster.change_nodes(nodes, "reset", patch).await?;
    if let Ok(Some(rollout)) = cluster.find(rollout).await {
        history::note(cluster, &rollout, "reset", &message).await;
    }
    Ok(())
}
