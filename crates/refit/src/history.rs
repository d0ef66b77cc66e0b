//! Reads and changes a rollout's history, by the same conditional write that the operator uses.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use refit_engine::{History, HistoryEntry, Resource, history_name};
use refit_operator::Api;
use refit_placement::Labels;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Rollout};

const ATTEMPTS: usize = 20;

fn path(cluster: &Cluster<'_>, rollout: &Rollout, name: &str) -> String {
    Api::path(Resource::ConfigMap, &format!("{}/{name}", cluster.namespace(rollout)))
}

fn data_of(map: &Value) -> Labels {
    serde_json::from_value(map["data"].clone()).unwrap_or_default()
}

/// The history with its ConfigMap; `None` if no operator has made one yet.
async fn fetch(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<Option<(History, Value)>> {
    let name = history_name(&rollout.meta.name);
    let Some(map) = cluster.api.get(&path(cluster, rollout, &name)).await? else { return Ok(None) };
    let history = History::read(&data_of(&map), &rollout.meta.uid, rollout.flavor)
        .map_err(|cause| anyhow!("ConfigMap {name} cannot be read: {cause}"))?;
    Ok(Some((history, map)))
}

pub async fn read(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<Option<History>> {
    Ok(fetch(cluster, rollout).await?.map(|(history, _)| history))
}

/// The data of the ConfigMaps that hold the history's packages, by name.
pub async fn package_maps(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    history: &History,
) -> Result<BTreeMap<String, Labels>> {
    let mut maps = BTreeMap::new();
    for name in history.part_names(&rollout.meta.name).into_iter().chain([history_name(&rollout.meta.name)]) {
        if let Some(map) = cluster.api.get(&path(cluster, rollout, &name)).await? {
            maps.insert(name, data_of(&map));
        }
    }
    Ok(maps)
}

/// Returns what `change` does, or `None` if there is no history. A dry run stores nothing.
pub async fn change<T>(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    change: impl Fn(&mut History) -> T,
) -> Result<Option<T>> {
    let name = history_name(&rollout.meta.name);
    for _ in 0..ATTEMPTS {
        let Some((stored, map)) = fetch(cluster, rollout).await? else { return Ok(None) };
        let mut history = stored.clone();
        let result = change(&mut history);
        if cluster.global.dry_run || history == stored {
            return Ok(Some(result));
        }
        let patch =
            json!({"metadata": {"resourceVersion": map["metadata"]["resourceVersion"]}, "data": history.to_data()});
        match cluster.api.merge(&path(cluster, rollout, &name), &patch).await {
            Ok(_) => return Ok(Some(result)),
            Err(error) if error.code() == 409 => {}
            Err(error) => bail!("cannot change ConfigMap {name}: {error}"),
        }
    }
    bail!("cannot change ConfigMap {name}: it keeps changing")
}

/// Notes what a command has done. That stands, so an entry that cannot be stored is only a warning.
pub async fn note(cluster: &Cluster<'_>, rollout: &Rollout, event: &str, message: &str) {
    let entry = HistoryEntry::new(Timestamp::now(), event, message, &cluster.user().await);
    let entry = HistoryEntry { revision: rollout.spec.revision(), ..entry };
    if let Err(error) = change(cluster, rollout, |history| history.note(entry.clone())).await {
        eprintln!("warning: this is not noted in the rollout's history: {error:#}");
    }
}
