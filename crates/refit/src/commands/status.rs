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
        let screens: Vec<_> = rollouts.iter().map(|rollout| status::lines(rollout, Vec::new()).join("\n")).collect();
        say!("{}", if screens.is_empty() { "No rollouts".into() } else { screens.join("\n\n") });
    }
    Ok(())
}
