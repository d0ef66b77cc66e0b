//! The resets: of a rollout, of its batch state, and of some of its nodes.

use anyhow::{Result, anyhow, bail, ensure};
use refit_api::{Flavor, NodeKey};
use refit_engine::{LEDGER_KEY, LEDGER_NAME, Ledger, Resource};
use refit_operator::Api;
use refit_placement::Node;
use serde_json::{Value, json};

use crate::annotations::{annotation, record, removal, rollouts_on};
use crate::cli::{Confirm, Named, ResetArgs};
use crate::cluster::{Cluster, Rollout};
use crate::output::{list_nodes, say};
use crate::patterns::Patterns;

/// Forgets the state. The record stays if it is readable, since it may hold a reboot that is under way.
fn forgetting(node: &Node, rollout: &str, keys: &[NodeKey]) -> Value {
    let mut annotations = removal(keys, rollout);
    if let Some((key, _)) = record(node, rollout).filter(|(_, text)| !refit_engine::is_readable_record(text)) {
        annotations[key] = Value::Null;
    }
    json!({"metadata": {"annotations": annotations}})
}

pub async fn rollout(cluster: &Cluster<'_>, arguments: &ResetArgs) -> Result<()> {
    let Named { name, confirm } = &arguments.target;
    if let Some(package) = &arguments.package {
        return super::entries::forget_package(cluster, &arguments.target, package).await;
    }
    let mut nodes = cluster.all_nodes().await?;
    let rollout = cluster.find(name).await?;
    nodes.retain(|node| annotation(node, NodeKey::NodeState, name).is_some());
    if nodes.is_empty() && (rollout.is_none() || arguments.skip_batch_reset) {
        say!("No nodes have state for {name:?}");
        return Ok(());
    }
    list_nodes(&format!("Reset {name}"), &nodes);
    if !cluster.approves(*confirm)? {
        return Ok(());
    }
    // The numbering starts again first, so that no node that is reset goes under the old one.
    if let Some(rollout) = rollout.as_ref().filter(|_| !arguments.skip_batch_reset) {
        reset_ledger(cluster, rollout, Ledger::reset).await?;
    }
    let patch = |node: &Node| {
        let mut patch =
            forgetting(node, name, &[NodeKey::NodeState, NodeKey::Status, NodeKey::Version, NodeKey::DrainStart]);
        patch["metadata"]["labels"] = removal(&[NodeKey::Status], name);
        // While the rollout exists the cordon is the operator's to keep or lift. Without one, nobody else would.
        let mut claims = rollouts_on(node, NodeKey::Cordon);
        if rollout.is_none() && claims.remove(name.as_str()) {
            Flavor::ALL.iter().for_each(|flavor| {
                patch["metadata"]["annotations"][flavor.node_key(NodeKey::Cordon, name)] = Value::Null
            });
            if claims.is_empty() && !node.annotations.keys().any(|key| key.ends_with("/runtimeRequiredCordon")) {
                patch["spec"] = json!({"unschedulable": false});
            }
        }
        Some(patch)
    };
    cluster.change_nodes(nodes, "reset", patch).await
}

pub async fn batches(cluster: &Cluster<'_>, target: &Named) -> Result<()> {
    let rollout = cluster.rollout(&target.name).await?;
    say!("Reset the batch state of {}:", target.name);
    rollout.status.compartment_statuses.keys().for_each(|compartment| say!("  - {compartment}"));
    if cluster.approves(target.confirm)? {
        reset_ledger(cluster, &rollout, Ledger::reset_batches).await?;
    }
    Ok(())
}

async fn reset_ledger(cluster: &Cluster<'_>, rollout: &Rollout, reset: fn(&mut Ledger, &str)) -> Result<()> {
    let path = Api::path(Resource::ConfigMap, &format!("{}/{LEDGER_NAME}", cluster.namespace(rollout)));
    for attempt in 0.. {
        let Some(stored) = cluster.api.get(&path).await? else {
            ensure!(
                rollout.status.operator_namespace.is_empty(),
                "there is no ConfigMap {LEDGER_NAME} in {}",
                cluster.namespace(rollout)
            );
            break;
        };
        let text = stored["data"][LEDGER_KEY].as_str().unwrap_or("{}");
        let mut ledger =
            Ledger::parse(text).map_err(|cause| anyhow!("ConfigMap {LEDGER_NAME} cannot be read: {cause}"))?;
        reset(&mut ledger, &rollout.meta.name);
        let patch = json!({
            "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
            "data": {LEDGER_KEY: ledger.to_text()},
        });
        match cluster.api.merge(&path, &patch).await {
            Ok(_) => break,
            Err(error) if error.code() == 409 && attempt < 100 => {}
            Err(error) => bail!("cannot reset the ledger: {error}"),
        }
    }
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
    let mut nodes = cluster.nodes(&Patterns::new(patterns)?, None).await?;
    nodes.retain(|node| annotation(node, NodeKey::NodeState, rollout).is_some());
    if nodes.is_empty() {
        say!("No nodes matched with state for {rollout:?}");
        return Ok(());
    }
    list_nodes(&format!("Reset {rollout}"), &nodes);
    if cluster.approves(confirm)? {
        cluster
            .change_nodes(nodes, "reset", |node| {
                Some(forgetting(node, rollout, &[NodeKey::NodeState, NodeKey::DrainStart]))
            })
            .await?;
    }
    Ok(())
}
