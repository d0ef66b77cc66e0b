//! `refit release`: ends a `manual` interrupt, and waits until the nodes are verified and back.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use refit_api::{OneOff, Progress, keys};
use refit_engine::some_of;
use refit_placement::Node;
use serde_json::{Value, json};

use super::{BLOCKED, INTERRUPTED, TIMED_OUT};
use crate::annotations::{progress, releases};
use crate::cli::ReleaseArgs;
use crate::cluster::Cluster;
use crate::output::{counted, plain, say};
use crate::waiting::{ProgressLine, REFRESH, Waited, wait};

/// A node, and the rollout that had it.
type Released = (String, String);

pub async fn run(cluster: &Cluster<'_>, arguments: &ReleaseArgs) -> Result<ExitCode> {
    let nodes = cluster.targets(&arguments.targets).await?;
    let (nodes, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| releases(node).next().is_some());
    let others = some_of(others.iter().map(|node| &node.name), 10);
    ensure!(!nodes.is_empty(), "not waiting for a release: {others}; see refit why NODE");
    if !others.is_empty() {
        eprintln!("warning: not waiting for a release: {others}");
    }
    let of_node = |node: &Node| Vec::from_iter(releases(node).map(|(rollout, _)| (node.name.clone(), rollout.into())));
    let released: Vec<Released> = nodes.iter().flat_map(of_node).collect();
    if cluster.global.dry_run {
        released.iter().for_each(|(node, rollout)| say!("[dry-run] node {node} would be released from {rollout}"));
        return Ok(ExitCode::SUCCESS);
    }
    let patch = |node: &Node| {
        let records: Value = releases(node).map(|(rollout, record)| (keys::record(rollout), record)).collect();
        Some(json!({"metadata": {"annotations": records}}))
    };
    let work = async {
        cluster.change_nodes(nodes, "released", patch).await?;
        anyhow::Ok(follow(cluster, &released).await)
    };
    let (unfinished, code) = match wait(arguments.timeout, work).await {
        Waited::Done(failed) => (failed?, BLOCKED),
        Waited::TimedOut => (released.clone(), TIMED_OUT),
        Waited::Interrupted => (released.clone(), INTERRUPTED),
    };
    if let Some((node, _)) = unfinished.first() {
        eprintln!("The nodes stay released, and each is uncordoned once it is verified; see refit why {node}");
        return Ok(code.into());
    }
    remove_finished_drains(cluster, &released).await?;
    say!("{} verified and given back", counted(released.len(), "node"));
    Ok(ExitCode::SUCCESS)
}

/// Returns those that have failed, once no other is on its way back.
async fn follow(cluster: &Cluster<'_>, released: &[Released]) -> Vec<Released> {
    let (mut pending, mut failed, mut line) = (released.to_vec(), Vec::new(), ProgressLine::default());
    while let Some((name, rollout)) = pending.last() {
        let node = cluster.node(name).await;
        match node.as_ref().map(|node| (progress(node, rollout), releases(node).any(|(other, _)| other == rollout))) {
            // It may have reached the manual interrupt of a further package.
            Ok((None | Some(Progress::Complete), _) | (_, true)) => drop(pending.pop()),
            Ok((Some(Progress::Erroring), _)) => failed.extend(pending.pop()),
            _ => {
                let cause = wait_of(cluster, name, rollout).await.map(|cause| format!(": {cause}")).unwrap_or_default();
                line.show(format!("waiting for {name}{cause}"));
                tokio::time::sleep(REFRESH).await;
            }
        }
    }
    failed
}

async fn wait_of(cluster: &Cluster<'_>, node: &String, rollout: &str) -> Option<String> {
    let rollout = cluster.find(rollout).await.ok()??;
    let wait = rollout.status.waits.iter().find(|wait| wait.nodes.contains(node)).map(|wait| plain(&wait.message));
    cluster.operator_trouble(&rollout).await.map(String::from).or(wait)
}

/// The operator would do the same a minute later.
async fn remove_finished_drains(cluster: &Cluster<'_>, released: &[Released]) -> Result<()> {
    let nodes = cluster.all_nodes().await?;
    for name in released.iter().map(|(_, rollout)| rollout).collect::<BTreeSet<_>>() {
        let Some(rollout) = cluster.find(name).await?.filter(|r| OneOff::of(&r.meta.labels).is_some()) else {
            continue;
        };
        let own: Vec<_> = nodes.iter().filter_map(|node| progress(node, name)).collect();
        let has_all = own.len() == rollout.status.node_counts.values().sum::<usize>();
        if has_all && own.iter().all(|progress| *progress == Progress::Complete) {
            cluster.remove(&rollout).await?;
        }
    }
    Ok(())
}
