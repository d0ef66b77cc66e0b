//! `refit rollback`: marks the spec's packages as rolled back, and then restores the spec where it can.
//!
//! The mark alone takes the nodes back, and holds when a GitOps tool applies the same packages again.

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use jiff::Timestamp;
use refit_api::{Package, Progress, Spec, keys};
use refit_engine::{RollbackPlan, some_of};
use serde_json::json;

use crate::annotations::record;
use crate::cli::Named;
use crate::cluster::Cluster;
use crate::history;
use crate::output::{counted, say};
use crate::prompt::approves;
use crate::rollout::Rollout;
use crate::user;

/// What a rollback would do, or why there can be none.
pub async fn plan(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<RollbackPlan> {
    let name = &rollout.meta.name;
    let is_restored = rollout.meta.annotations.get(keys::ROLLBACK) == Some(&rollout.spec.revision());
    ensure!(!is_restored, "{name} has been rolled back already");
    ensure!(rollout.meta.deletion_timestamp.is_none(), "{name} is being deleted");
    let history = history::read(cluster, rollout).await?.with_context(|| format!("{name} has no history yet"))?;
    let maps = history::package_maps(cluster, rollout, &history).await?;
    let mut nodes = cluster.all_nodes().await?;
    nodes.retain(|node| record(node, name).is_some());
    let plan = RollbackPlan::new(&history, name, &rollout.spec, &nodes, &|name| maps.get(name))
        .map_err(|cause| anyhow!("{name} cannot be rolled back: {cause}"))?;
    ensure!(!plan.packages.is_empty(), "{name} has no earlier set of packages, and none that can be uninstalled");
    Ok(plan)
}

pub async fn run(cluster: &Cluster<'_>, Named { name, confirm }: &Named) -> Result<()> {
    let rollout = cluster.rollout(name).await?;
    let plan = plan(cluster, &rollout).await?;
    show(&rollout, &plan);
    if !approves(cluster.global, *confirm)? {
        return Ok(());
    }
    // The answer may have taken a while.
    let generation = cluster.rollout(name).await?.meta.generation;
    ensure!(generation == rollout.meta.generation, "{name} has been edited meanwhile; nothing was changed");
    let user = user::name(&cluster.api).await;
    let mark = |history: &mut _| plan.begin(history, generation.unwrap_or_default(), &user, Timestamp::now());
    history::change(cluster, &rollout, mark).await?.with_context(|| format!("{name} has lost its history"))?;
    say!("{} {name:?} rolled back; applying the same packages again does not undo this", rollout.flavor.kind());

    if matches!(rollout.status.status, Some(Progress::Paused | Progress::Disabled)) {
        say!("No node goes back while it is {}", rollout.status.status.unwrap_or_default());
    }

    // A restored spec would take the nodes along that the rollback leaves as they are.
    if !plan.left.is_empty() {
        say!("Its spec still names them; correct it when you know what all nodes should have");
    } else if let Err(error) = restore_spec(cluster, &rollout, &plan).await {
        say!("Its spec still names them, until you correct it: {error}");
    }
    Ok(())
}

fn show(rollout: &Rollout, plan: &RollbackPlan) {
    say!("Roll {} back to what its nodes had:", rollout.meta.name);
    let (current, earlier) = (&rollout.spec.packages, &plan.packages);
    for (name, package) in earlier.iter().filter(|(name, package)| current.get(*name) != Some(package)) {
        say!("  {name}: {}", describe(current.get(name), package));
    }
    for name in current.keys().filter(|name| !earlier.contains_key(*name)) {
        let lack = if current[name].host.is_some() { "an undo script" } else { "uninstall.enabled" };
        say!("  {name}: cannot be undone, as it lacks {lack}. Its changes stay on the nodes, and they are uncordoned");
    }
    match &plan.touched[..] {
        [] => say!("No node has been touched"),
        nodes => say!("This concerns {}, within the budget: {}", counted(nodes.len(), "node"), some_of(nodes, 10)),
    }
    if !plan.left.is_empty() {
        say!("It leaves {} with later packages alone: {}", counted(plan.left.len(), "node"), some_of(&plan.left, 10));
    }
}

/// What going back to `earlier` does.
fn describe(current: Option<&Package>, earlier: &Package) -> String {
    let Some(current) = current else { return format!("{} returns", earlier.version) };
    let (from, to) = (&current.version, &earlier.version);
    if earlier.is_marked_for_uninstall() && !current.is_marked_for_uninstall() {
        let has_no_undo = current.host.as_ref().is_some_and(|host| host.lacks_undo());
        let caveat = if has_no_undo { ", but it has no undo script, so what its apply has done stays" } else { "" };
        format!("is uninstalled{caveat}")
    } else if earlier.host.is_some() && current.files() != earlier.files() {
        let has_script = earlier.host.as_ref().is_some_and(|host| host.apply.is_some());
        let script = if has_script { ", and its earlier apply script runs" } else { "" };
        format!("its earlier files and settings go back{script}")
    } else if from != to {
        format!("{from} -> {to}; its steps run again, and what only {from} changed is not undone")
    } else if current.config_map != earlier.config_map {
        "its configMap goes back, and its config stage runs again".into()
    } else {
        "its settings go back; finished nodes run nothing".into()
    }
}

async fn restore_spec(cluster: &Cluster<'_>, rollout: &Rollout, plan: &RollbackPlan) -> Result<()> {
    let spec = Spec { packages: plan.packages.clone(), ..rollout.spec.clone() };
    let mut patch = vec![
        json!({"op": "test", "path": "/metadata/generation", "value": rollout.meta.generation}),
        json!({"op": "add", "path": "/spec/packages", "value": spec.packages}),
    ];
    if rollout.meta.annotations.is_empty() {
        patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
    }
    let annotation = format!("/metadata/annotations/{}", keys::ROLLBACK.replace('/', "~1"));
    patch.push(json!({"op": "add", "path": annotation, "value": spec.revision()}));
    let path = user::signed(&cluster.api, &rollout.path()).await;
    cluster.api.send(Method::PATCH, &path, Some(("json-patch+json", &json!(patch)))).await?;
    Ok(())
}
