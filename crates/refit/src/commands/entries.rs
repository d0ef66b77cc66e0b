//! Commands that edit single entries of nodes' state: `package rerun`, `update-state` and `reset --package`.

use anyhow::{Context, Result, ensure};
use refit_api::{Entry, ImageRef, NodeKey, NodeState, Stage, State};
use refit_engine::some_of;
use refit_placement::Node;
use serde_json::json;

use crate::annotations::{annotation, removal};
use crate::cli::{Confirm, Named, OnNodes, UpdateStateArgs};
use crate::cluster::Cluster;
use crate::history;
use crate::output::{did_nothing, list_nodes};
use crate::patterns::Patterns;
use crate::prompt::approves;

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
    let nodes = cluster.named_nodes(&patterns, None).await?;
    edit_states(cluster, &target.of.rollout, nodes, &what, "reset", confirm, edit).await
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
    let nodes = cluster.named_nodes(&Patterns::new(&arguments.nodes)?, arguments.selector.as_deref()).await?;
    let what = format!("Set {name} to {stage}/{new_state}");
    edit_states(cluster, &target.name, nodes, &what, "updated", target.confirm, edit).await
}

/// `package` is `NAME` or `NAME:VERSION`.
pub async fn forget_package(cluster: &Cluster<'_>, Named { name, confirm }: &Named, package: &str) -> Result<()> {
    let (package, version) = package.split_once(':').map_or((package, None), |(name, version)| (name, Some(version)));
    let forget =
        |state: &mut NodeState| state.0.retain(|_, e| e.name != package || version.is_some_and(|v| v != e.version));
    let nodes = cluster.all_nodes().await?;
    edit_states(cluster, name, nodes, &format!("Reset package {package}"), "reset", *confirm, forget).await
}

async fn edit_states(
    cluster: &Cluster<'_>,
    rollout: &str,
    mut nodes: Vec<Node>,
    what: &str,
    done: &str,
    confirm: Confirm,
    edit: impl Fn(&mut NodeState),
) -> Result<()> {
    let found = cluster.find(rollout).await?;
    let flavor = found.as_ref().map(|rollout| rollout.flavor).unwrap_or_default();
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
        return did_nothing(cluster.global, "No nodes matched: nothing to change");
    }
    list_nodes(what, &nodes);
    if approves(cluster.global, confirm)? {
        let message = format!("{what} on {}", some_of(nodes.iter().map(|node| &node.name), 5));
        cluster.change_nodes(nodes, done, patch).await?;
        if let Some(rollout) = &found {
            history::note(cluster, rollout, "stateEdited", &message).await;
        }
    }
    Ok(())
}
