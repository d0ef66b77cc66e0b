//! Commands that rewrite state: the resets, `package rerun` and `update-state`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use refit_api::{Entry, Flavor, ImageRef, NodeKey, NodeState, Stage, State, keys};
use refit_engine::{LEDGER_KEY, LEDGER_NAME, Ledger, Resource};
use refit_operator::Api;
use refit_placement::Node;
use serde_json::{Value, json};

use crate::cli::{Confirm, Named, OnNodes, ResetArgs, UpdateStateArgs};
use crate::cluster::{Cluster, Patterns, Rollout, annotation, rollouts_on};
use crate::output::say;

const LISTED: usize = 50;

fn show(what: &str, nodes: &[Node]) {
    say!("{what} on {} node(s):", nodes.len());
    nodes.iter().take(LISTED).for_each(|node| say!("  - {}", node.name));
    if nodes.len() > LISTED {
        say!("  and {} more", nodes.len() - LISTED);
    }
}

/// Both prefixes are cleared, or the older state would return.
fn removal(keys: &[NodeKey], rollout: &str) -> Value {
    keys.iter().flat_map(|key| Flavor::ALL.map(|flavor| (flavor.node_key(*key, rollout), Value::Null))).collect()
}

/// Forgets the state. The record stays if it is readable, since it may hold a reboot that is under way.
fn forgetting(node: &Node, rollout: &str, keys: &[NodeKey]) -> Value {
    let mut annotations = removal(keys, rollout);
    let record = format!("{}{rollout}", keys::RECORD);
    if node.annotations.get(&record).is_some_and(|text| !refit_engine::is_readable_record(text)) {
        annotations[record] = Value::Null;
    }
    json!({"metadata": {"annotations": annotations}})
}

pub async fn rollout(cluster: &Cluster<'_>, arguments: &ResetArgs) -> Result<()> {
    let Named { name, confirm } = &arguments.target;
    let mut nodes = cluster.nodes(&Patterns::new(&[])?, None).await?;
    if let Some(package) = &arguments.package {
        let (package, version) =
            package.split_once(':').map_or((package.as_str(), None), |(name, version)| (name, Some(version)));
        let forget =
            |state: &mut NodeState| state.0.retain(|_, e| e.name != package || version.is_some_and(|v| v != e.version));
        return edit_states(cluster, name, nodes, (&format!("Reset package {package}"), "reset"), *confirm, forget)
            .await;
    }
    let rollout = cluster.find(name).await?;
    nodes.retain(|node| annotation(node, NodeKey::NodeState, name).is_some());
    if nodes.is_empty() && (rollout.is_none() || arguments.skip_batch_reset) {
        say!("No nodes have state for {name:?}");
        return Ok(());
    }
    show(&format!("Reset {name}"), &nodes);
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
        let patch = json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "data": {LEDGER_KEY: ledger.to_text()}});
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
    show(&format!("Reset {rollout}"), &nodes);
    if cluster.approves(confirm)? {
        cluster
            .change_nodes(nodes, "reset", |node| {
                Some(forgetting(node, rollout, &[NodeKey::NodeState, NodeKey::DrainStart]))
            })
            .await?;
    }
    Ok(())
}

pub async fn rerun(cluster: &Cluster<'_>, target: &OnNodes, stage: Option<Stage>, confirm: Confirm) -> Result<()> {
    ensure!(!target.nodes.is_empty(), "--node is required");
    let patterns = Patterns::new(&target.nodes)?;
    let rollout = cluster.rollout(&target.of.rollout).await?;
    let key = NodeState::key(&target.package, &rollout.package(&target.package)?.version);
    let edit = |state: &mut NodeState| match state.0.get_mut(&key).zip(stage) {
        Some((entry, stage)) => (entry.stage, entry.state) = (stage, State::InProgress),
        None => _ = state.0.remove(&key),
    };
    let what = format!("Rerun package {}", target.package);
    edit_states(cluster, &target.of.rollout, cluster.nodes(&patterns, None).await?, (&what, "reset"), confirm, edit)
        .await
}

pub async fn update_state(cluster: &Cluster<'_>, arguments: &UpdateStateArgs) -> Result<()> {
    let UpdateStateArgs { target, package: name, version, stage, state: new_state, add, .. } = arguments;
    ensure!(!add || !arguments.nodes.is_empty() || arguments.selector.is_some(), "--add needs --node or --selector");
    let rollout = cluster.rollout(&target.name).await?;
    let package = Some(rollout.package(name)?).filter(|package| package.version == *version);
    let package = package.with_context(|| format!("version {version:?} of package {name:?} is not in the spec"))?;
    let fresh = Entry {
        name: name.clone(),
        version: version.clone(),
        image: ImageRef::parse(&package.image).repository.into(),
        container_sha: package.container_sha.clone().unwrap_or_default(),
        stage: *stage,
        state: *new_state,
        restarts: 0,
        interrupt_pending: false,
    };
    let edit = |state: &mut NodeState| match state.0.get_mut(&NodeState::key(name, version)) {
        Some(entry) if !add => (entry.stage, entry.state) = (*stage, *new_state),
        None if *add => state.insert(fresh.clone()),
        _ => {}
    };
    let nodes = cluster.nodes(&Patterns::new(&arguments.nodes)?, arguments.selector.as_deref()).await?;
    edit_states(
        cluster,
        &target.name,
        nodes,
        (&format!("Set {name} to {stage}/{new_state}"), "updated"),
        target.confirm,
        edit,
    )
    .await
}

async fn edit_states(
    cluster: &Cluster<'_>,
    rollout: &str,
    mut nodes: Vec<Node>,
    (what, done): (&str, &str),
    confirm: Confirm,
    edit: impl Fn(&mut NodeState),
) -> Result<()> {
    let flavor = cluster.find(rollout).await?.map(|rollout| rollout.flavor).unwrap_or_default();
    let patch = |node: &Node| {
        let (key, before) = match annotation(node, NodeKey::NodeState, rollout) {
            Some((key, _)) => (key.clone(), cluster.state(node, rollout)?),
            None => (flavor.node_key(NodeKey::NodeState, rollout), NodeState::default()),
        };
        let mut state = before.clone();
        edit(&mut state);
        let mut annotations = removal(&[NodeKey::NodeState], rollout);
        annotations[key] = json!((!state.0.is_empty()).then(|| state.to_annotation()));
        (state != before).then(|| json!({"metadata": {"annotations": annotations}}))
    };
    nodes.retain(|node| patch(node).is_some());
    if nodes.is_empty() {
        say!("No nodes matched: nothing to change");
        return Ok(());
    }
    show(what, &nodes);
    if cluster.approves(confirm)? {
        cluster.change_nodes(nodes, done, patch).await?;
    }
    Ok(())
}
