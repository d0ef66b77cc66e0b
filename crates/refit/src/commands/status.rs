//! `refit status`.

use anyhow::Result;
use serde_json::json;

use crate::cluster::Cluster;
use crate::output::say;
use crate::view::status;

pub async fn show(cluster: &Cluster<'_>, name: Option<&str>) -> Result<()> {
    let rollouts = match name {
        Some(name) => vec![cluster.rollout(name).await?],
        None => cluster.rollouts().await?,
    };
    let items: Vec<_> =
        rollouts.iter().map(|r| json!({"kind": r.flavor.kind(), "name": r.meta.name, "status": r.status})).collect();
    if !cluster.global.output.structured(&items)? {
        let mut screens = Vec::new();
        for rollout in &rollouts {
            let screen = status::Screen::new(rollout, cluster.operator_trouble(rollout).await);
            screens.push([screen.progress, screen.waits].concat().join("\n"));
        }
        match screens.len() {
            0 => say!("No rollouts{}", cluster.what_there_is().await),
            _ => say!("{}", screens.join("\n\n")),
        }
    }
    Ok(())
}
