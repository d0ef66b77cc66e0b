//! `refit release`: ends a `manual` interrupt, and waits until the nodes are verified and back.

use std::collections::{BTreeMap, BTreeSet};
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

/// Where a release has led. Of two for one node, the later in this list counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Verified,
    /// The rollout was deleted, or has done with the node.
    LetGo,
    /// It has reached the manual interrupt of a further package.
    DrainedAgain,
    Failed,
}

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
    let endings = match wait(arguments.timeout, work).await {
        Waited::Done(endings) => endings?,
        Waited::TimedOut => return Ok(leave(&released[0].0, TIMED_OUT)),
        Waited::Interrupted => return Ok(leave(&released[0].0, INTERRUPTED)),
    };
    let with = |ending| Vec::from_iter(endings.iter().filter(|(_, own)| **own == ending).map(|(node, _)| *node));
    if let Some(node) = with(Ending::Failed).first() {
        return Ok(leave(node, BLOCKED));
    }
    let outcomes = [
        (Ending::Verified, "verified and given back"),
        (Ending::LetGo, "no longer in the rollout, and perhaps not verified"),
        (Ending::DrainedAgain, "still drained, for a further package; release again once that is done"),
    ];
    for (ending, text) in outcomes {
        match with(ending) {
            nodes if nodes.is_empty() => {}
            nodes if ending == Ending::Verified => say!("{} {text}", counted(nodes.len(), "node")),
            nodes => say!("{} {text}: {}", counted(nodes.len(), "node"), some_of(nodes, 10)),
        }
    }
    if let Waited::Done(removed) = wait(None, remove_finished_drains(cluster, &released)).await {
        removed?;
    }
    Ok(ExitCode::SUCCESS)
}

fn leave(node: &str, code: u8) -> ExitCode {
    eprintln!("The nodes stay released, and each is uncordoned once it is verified; see refit why {node}");
    code.into()
}

/// `None` while the node is on its way back.
fn ending(node: &Node, rollout: &str) -> Option<Ending> {
    match progress(node, rollout) {
        _ if releases(node).any(|(holder, _)| holder == rollout) => Some(Ending::DrainedAgain),
        None => Some(Ending::LetGo),
        Some(Progress::Complete) => Some(Ending::Verified),
        Some(Progress::Erroring) => Some(Ending::Failed),
        Some(_) => None,
    }
}

/// Returns each node's ending, once all have one. A Node that cannot be read is waited for, as it may register again.
async fn follow<'a>(cluster: &Cluster<'_>, released: &'a [Released]) -> BTreeMap<&'a str, Ending> {
    let (mut endings, mut line) = (BTreeMap::new(), ProgressLine::default());
    let mut pending: Vec<_> = released.iter().collect();
    loop {
        // A finished one-off is deleted within a minute, so all nodes are looked at in each round.
        let mut unended = Vec::new();
        for pair @ (name, rollout) in pending {
            match cluster.node(name).await.ok().and_then(|node| ending(&node, rollout)) {
                Some(ending) => {
                    let known = endings.entry(name.as_str()).or_insert(ending);
                    *known = ending.max(*known);
                }
                None => unended.push(pair),
            }
        }
        pending = unended;
        let Some((name, rollout)) = pending.first() else { return endings };
        let cause = wait_of(cluster, name, rollout).await.map(|cause| format!(": {cause}")).unwrap_or_default();
        line.show(format!("waiting for {name}{cause}"));
        tokio::time::sleep(REFRESH).await;
    }
}

async fn wait_of(cluster: &Cluster<'_>, node: &str, rollout: &str) -> Option<String> {
    let rollout = cluster.find(rollout).await.ok()??;
    let wait = rollout.wait_of(node).map(|wait| plain(&wait.message));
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
        let has_all = own.len() == rollout.size();
        if has_all && own.iter().all(|progress| *progress == Progress::Complete) {
            cluster.delete(&rollout).await?;
            cluster.wait_until_gone(&rollout).await;
        }
    }
    Ok(())
}
