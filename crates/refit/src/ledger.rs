//! Changes the operator's ledger, by the same conditional write that the operator uses.

use anyhow::{Result, anyhow, bail, ensure};
use refit_engine::{LEDGER_KEY, LEDGER_NAME, Ledger, Resource};
use refit_operator::Api;
use serde_json::json;

use crate::cluster::{Cluster, Rollout};

const ATTEMPTS: usize = 100;

/// Returns what `change` does, or `None` if no operator has made a ledger yet. A dry run stores nothing.
pub async fn change<T>(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    change: impl Fn(&mut Ledger) -> T,
) -> Result<Option<T>> {
    let namespace = cluster.namespace(rollout);
    let path = Api::path(Resource::ConfigMap, &format!("{namespace}/{LEDGER_NAME}"));
    for _ in 0..ATTEMPTS {
        let Some(stored) = cluster.api.get(&path).await? else {
            ensure!(rollout.status.operator_namespace.is_empty(), "there is no ConfigMap {LEDGER_NAME} in {namespace}");
            return Ok(None);
        };
        let text = stored["data"][LEDGER_KEY].as_str().unwrap_or("{}");
        let mut ledger = Ledger::parse(text)
            .map_err(|cause| anyhow!("ConfigMap {LEDGER_NAME} cannot be read: {cause}; nothing was changed"))?;
        let result = change(&mut ledger);
        if cluster.global.dry_run {
            return Ok(Some(result));
        }
        let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
        match cluster.api.merge(&path, &json!({"metadata": metadata, "data": {LEDGER_KEY: ledger.to_text()}})).await {
            Ok(_) => return Ok(Some(result)),
            Err(error) if error.code() == 409 => {}
            Err(error) => bail!("cannot change ConfigMap {LEDGER_NAME}: {error}"),
        }
    }
    bail!("cannot change ConfigMap {LEDGER_NAME}: it keeps changing")
}
