//! The packages that a rollback can go back to.

use refit_api::{keys, safe_name};
use refit_placement::Labels;
use serde_json::json;

use crate::admission::Pool;
use crate::fleet::Fleet;
use crate::{Write, manifest};

/// In a rollout's history ConfigMap: `spec.packages` as it last completed, and as it did before that.
pub const HISTORY_KEYS: [&str; 2] = ["latest.json", "previous.json"];
/// Two sets must fit into one ConfigMap.
const LARGEST_PREVIOUS: usize = 400 << 10;

pub fn history_name(rollout: &str) -> String {
    safe_name(253, &[rollout, "history"])
}

pub(super) fn write(fleet: &Fleet, pool: &Pool) -> Option<Write> {
    let rollout = &pool.rollout;
    if !pool.signals().are_all_finished || pool.size() == 0 || rollout.deleting {
        return None;
    }
    let name = history_name(&rollout.name);
    let stored = fleet.view.config_maps.get(&name);
    if stored.is_some_and(|map| map.meta.annotations.get(keys::REVISION) == Some(&rollout.revision)) {
        return None;
    }
    let [latest, previous] = HISTORY_KEYS;
    let mut data = Labels::from([(latest.into(), json!(rollout.spec.packages).to_string())]);
    // After a rollback there is nothing further back, and the set that was undone is no place to return to.
    let before = stored.and_then(|map| map.data.get(latest)).filter(|_| !rollout.is_rolled_back());
    data.extend(before.filter(|text| text.len() < LARGEST_PREVIOUS).map(|text| (previous.into(), text.clone())));
    Some(manifest::history(rollout, &name, data, &fleet.view, &fleet.settings))
}
