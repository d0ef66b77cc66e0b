//! Commands that set one annotation or label: pause, disable, approve and ignore.

use anyhow::{Context, Result};
use refit_api::{Flavor, keys};
use refit_placement::Node;
use serde_json::{Value, json};

use crate::cli::Named;
use crate::cluster::Cluster;
use crate::output::{did_nothing, say};
use crate::patterns::Patterns;
use crate::prompt::agrees_to_switch;
use crate::rollout::Rollout;
use crate::user;

async fn annotate(cluster: &Cluster<'_>, rollout: &Rollout, key: &str, value: Option<&str>, done: &str) -> Result<()> {
    let (kind, name) = (rollout.flavor.kind(), &rollout.meta.name);
    if cluster.global.dry_run {
        say!("[dry-run] {kind} {name:?} would be {done}");
    } else {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        cluster.api.merge(&user::signed(&cluster.api, &rollout.path()).await, &patch).await?;
        say!("{kind} {name:?} {done}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Switch {
    Pause,
    Resume,
    Disable,
    Enable,
}

pub async fn switch(cluster: &Cluster<'_>, target: &Named, switch: Switch) -> Result<()> {
    let (verb, annotation, value) = match switch {
        Switch::Pause => ("pause", "pause", Some("true")),
        Switch::Resume => ("resume", "pause", None),
        Switch::Disable => ("disable", "disable", Some("true")),
        Switch::Enable => ("enable", "disable", None),
    };
    let rollout = cluster.rollout(&target.name).await?;
    let question = format!("This will {verb} {} {:?}. Continue?", rollout.flavor.kind(), target.name);
    if target.confirm.confirm || cluster.global.dry_run || agrees_to_switch(cluster.global, &question)? {
        annotate(cluster, &rollout, &rollout.flavor.key(annotation), value, &format!("{verb}d")).await?;
    }
    Ok(())
}

pub async fn approve(cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let rollout = cluster.rollout(name).await?;
    let batch = rollout.status.awaiting_approval.filter(|_| rollout.is_observed());
    let batch = batch.with_context(|| format!("{name} is not waiting for approval; see refit status {name}"))?;
    // An operator from before runs had IDs knows them by their revision.
    let run = rollout.status.run.as_ref().map_or(&rollout.status.revision, |run| &run.id);
    let approval = format!("{run}:{batch}");
    annotate(cluster, &rollout, keys::APPROVED, Some(&approval), &format!("approved past batch {batch}")).await
}

pub async fn ignore(cluster: &Cluster<'_>, patterns: &[String], on: bool) -> Result<()> {
    let nodes = cluster.named_nodes(&Patterns::new(patterns)?, None).await?;
    let done = if on { "ignored" } else { "unignored" };
    if nodes.is_empty() {
        return did_nothing(cluster.global, "No nodes matched");
    }
    if cluster.global.dry_run {
        nodes.iter().for_each(|node| say!("[dry-run] node {} would be {done}", node.name));
        return Ok(());
    }
    // The operator honours the label under either prefix.
    let labels: Value = match on {
        true => json!({cluster.global.persona.0.unwrap_or_default().key("ignore"): "true"}),
        false => Flavor::ALL.iter().map(|flavor| (flavor.key("ignore"), Value::Null)).collect(),
    };
    cluster.change_nodes(nodes, done, |_: &Node| Some(json!({"metadata": {"labels": labels}}))).await
}
