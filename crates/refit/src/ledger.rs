//! Changes the operator's ledger.

use anyhow::{Result, anyhow, ensure};
use refit_engine::{LEDGER_KEY, LEDGER_NAME, Ledger};
use serde_json::json;

use crate::cluster::Cluster;
use crate::config_map;
use crate::rollout::Rollout;

/// Returns what `change` does, or `None` if no operator has made a ledger yet. A dry run stores nothing.
pub async fn change<T>(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    change: impl Fn(&mut Ledger) -> T,
) -> Result<Option<T>> {
    let result = config_map::change(cluster, rollout, LEDGER_NAME, |data| {
        let mut ledger = Ledger::parse(data.get(LEDGER_KEY).map_or("{}", String::as_str))
            .map_err(|cause| anyhow!("ConfigMap {LEDGER_NAME} cannot be read: {cause}; nothing was changed"))?;
        Ok((change(&mut ledger), Some(json!({LEDGER_KEY: ledger.to_text()}))))
    })
    .await?;
    let is_served = !rollout.status.operator_namespace.is_empty();
    ensure!(result.is_some() || !is_served, "there is no ConfigMap {LEDGER_NAME} in {}", cluster.namespace(rollout));
    Ok(result)
}
