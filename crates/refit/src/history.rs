//! Reads and changes a rollout's history.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use refit_engine::{History, HistoryEntry, history_name};
use refit_placement::Labels;
use serde_json::json;

use crate::cluster::Cluster;
use crate::config_map;
use crate::rollout::Rollout;
use crate::user;

fn parse(data: &Labels, rollout: &Rollout) -> Result<History> {
    History::read(data, &rollout.meta.uid, rollout.flavor)
        .map_err(|cause| anyhow!("ConfigMap {} cannot be read: {cause}", history_name(&rollout.meta.name)))
}

/// `None` if no operator has made one yet.
pub async fn read(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<Option<History>> {
    let map = config_map::read(cluster, rollout, &history_name(&rollout.meta.name)).await?;
    map.map(|map| parse(&map.data, rollout)).transpose()
}

/// The data of the ConfigMaps that hold the history's packages, by name.
pub async fn package_maps(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    history: &History,
) -> Result<BTreeMap<String, Labels>> {
    let mut maps = BTreeMap::new();
    for name in history.part_names(&rollout.meta.name).into_iter().chain([history_name(&rollout.meta.name)]) {
        if let Some(map) = config_map::read(cluster, rollout, &name).await? {
            maps.insert(name, map.data);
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
    config_map::change(cluster, rollout, &history_name(&rollout.meta.name), |data| {
        let stored = parse(data, rollout)?;
        let mut history = stored.clone();
        Ok((change(&mut history), (history != stored).then(|| json!(history.to_data()))))
    })
    .await
}

/// Notes what a command has done. That stands, so an entry that cannot be stored is only a warning.
pub async fn note(cluster: &Cluster<'_>, rollout: &Rollout, event: &str, message: &str) {
    let entry = HistoryEntry::new(Timestamp::now(), event, message, &user::name(&cluster.api).await);
    let entry = HistoryEntry { revision: rollout.spec.revision(), ..entry };
    if let Err(error) = change(cluster, rollout, |history| history.note(entry.clone())).await {
        eprintln!("warning: this is not noted in the rollout's history: {error:#}");
    }
}
