//! Changes one of the operator's ConfigMaps, by the same conditional write that the operator uses.

use anyhow::{Result, bail};
use refit_engine::Resource;
use refit_operator::Api;
use refit_placement::Labels;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::rollout::Rollout;

/// In a large rollout the operator writes the ledger every second, so many writes can lose the race.
const ATTEMPTS: usize = 100;

pub struct ConfigMap {
    pub data: Labels,
    version: Value,
}

fn path(cluster: &Cluster<'_>, rollout: &Rollout, name: &str) -> String {
    Api::path(Resource::ConfigMap, &format!("{}/{name}", cluster.namespace(rollout)))
}

pub async fn read(cluster: &Cluster<'_>, rollout: &Rollout, name: &str) -> Result<Option<ConfigMap>> {
    let stored = cluster.api.get(&path(cluster, rollout, name)).await?;
    Ok(stored.map(|mut stored| ConfigMap {
        data: serde_json::from_value(stored["data"].take()).unwrap_or_default(),
        version: stored["metadata"]["resourceVersion"].take(),
    }))
}

/// `change` gives its result, and a merge patch of the data if it has changed any. Returns that result, or `None` if
/// there is no such ConfigMap. A dry run stores nothing.
pub async fn change<T>(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    name: &str,
    change: impl Fn(&Labels) -> Result<(T, Option<Value>)>,
) -> Result<Option<T>> {
    for _ in 0..ATTEMPTS {
        let Some(stored) = read(cluster, rollout, name).await? else { return Ok(None) };
        let (result, data) = change(&stored.data)?;
        if data.is_none() || cluster.global.dry_run {
            return Ok(Some(result));
        }
        let patch = json!({"metadata": {"resourceVersion": stored.version}, "data": data});
        match cluster.api.merge(&path(cluster, rollout, name), &patch).await {
            Ok(_) => return Ok(Some(result)),
            Err(error) if error.code() == 409 => {}
            Err(error) => bail!("cannot change ConfigMap {name}: {error}"),
        }
    }
    bail!("cannot change ConfigMap {name}: it keeps changing")
}
