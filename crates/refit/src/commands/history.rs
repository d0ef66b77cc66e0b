//! `refit history`: what has changed on a node, or happened to a rollout.

use anyhow::Result;
use refit_engine::HistoryEntry;

use crate::cli::HistoryArgs;
use crate::cluster::Cluster;
use crate::history;
use crate::output::{say, table};

pub async fn run(cluster: &Cluster<'_>, HistoryArgs { node, rollout }: &HistoryArgs) -> Result<()> {
    let entries = match node {
        Some(node) => of_node(cluster, node, rollout.as_deref()).await?,
        None => of_rollout(cluster, rollout.as_deref().unwrap_or_default()).await?,
    };
    if cluster.global.output.structured(&entries)? {
        return Ok(());
    }
    if entries.is_empty() {
        say!("Nothing has been noted yet");
        return Ok(());
    }
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let rows = entries.into_iter().map(|entry| {
        let cells = [entry.time.to_string(), entry.rollout, entry.revision, entry.event, entry.by, entry.message];
        cells.map(or_dash).into()
    });
    table(&["TIME", "ROLLOUT", "REVISION", "EVENT", "BY", "WHAT"], rows);
    Ok(())
}

async fn of_node(cluster: &Cluster<'_>, node: &str, rollout: Option<&str>) -> Result<Vec<HistoryEntry>> {
    let node = match cluster.node(node).await {
        Err(error) if let Ok(Some(_)) = cluster.find(node).await => {
            anyhow::bail!("{error}; for the rollout of that name: refit history --rollout {node}")
        }
        found => found?,
    };
    let mut entries = HistoryEntry::of_node(&node);
    entries.retain(|entry| rollout.is_none_or(|name| entry.rollout == name));
    Ok(entries)
}

async fn of_rollout(cluster: &Cluster<'_>, name: &str) -> Result<Vec<HistoryEntry>> {
    let history = history::read(cluster, &cluster.rollout(name).await?).await?.unwrap_or_default();
    Ok(history.entries().iter().map(|entry| HistoryEntry { rollout: name.into(), ..entry.clone() }).collect())
}
