//! `refit status`.

use anyhow::Result;
use refit_api::Reason;
use refit_operator::is_leaderless;
use serde_json::json;

use crate::cluster::Cluster;
use crate::installation;
use crate::output::{plain, say};
use crate::view::status;

pub async fn show(cluster: &Cluster<'_>, name: Option<&str>) -> Result<()> {
    let rollouts = match name {
        Some(name) => vec![cluster.rollout(name).await?],
        None => cluster.rollouts().await?,
    };
    let items: Vec<_> =
        rollouts.iter().map(|r| json!({"kind": r.flavor.kind(), "name": r.meta.name, "status": r.status})).collect();
    if cluster.global.output.structured(&items)? {
        return Ok(());
    }
    let (mut screens, mut may_be_broken) = (Vec::new(), rollouts.is_empty());
    for rollout in &rollouts {
        let trouble = cluster.operator_trouble(rollout).await;
        may_be_broken |= trouble.is_some() || rollout.status.waits.iter().any(|w| w.reason == Reason::RequestRefused);
        may_be_broken = may_be_broken || is_leaderless(&cluster.api, &cluster.namespace(rollout)).await;
        let screen = status::Screen::new(rollout, trouble);
        screens.push([screen.progress, screen.waits].concat().join("\n"));
    }
    match screens.len() {
        0 => say!("No rollouts{}", cluster.what_there_is().await),
        _ => say!("{}", screens.join("\n\n")),
    }
    if may_be_broken {
        installation::faults(&cluster.api).await.iter().for_each(|fault| eprintln!("warning: {}", plain(fault)));
    }
    Ok(())
}
