//! The ConfigMaps that hold the packages' files.

use std::collections::BTreeSet;

use refit_api::Flavor;
use serde_json::json;

use super::may_write_for;
use crate::cluster::{ConfigMap, rollout_label};
use crate::fleet::Fleet;
use crate::{Resource, Verb, Write, manifest};

pub(crate) fn writes(fleet: &Fleet) -> Vec<Write> {
    let Fleet { view, settings, .. } = fleet;
    let mut writes = Vec::new();
    for rollout in fleet.pools.iter().filter(|pool| may_write_for(fleet, pool)).map(|pool| &pool.rollout) {
        let mut wanted = BTreeSet::new();
        for package in rollout.packages.iter().filter(|package| !package.config.is_empty()) {
            let name = rollout.config_map_name(view, package);
            let is_owned = |map: &ConfigMap| map.meta.owner_references.iter().any(|o| o.kind == rollout.flavor.kind());
            if !view.config_maps.get(name).is_some_and(|map| map.digests == package.config && is_owned(map)) {
                writes.push(manifest::package_files(rollout, package, view, settings));
            }
            wanted.insert(name);
        }
        let own = view.config_maps.values().filter(|map| rollout_label(&map.meta) == Some(&rollout.name));
        writes.extend(own.filter(|map| is_of_a_package(map) && !wanted.contains(&map.meta.name)).map(deletion));
    }
    writes
}

fn is_of_a_package(map: &ConfigMap) -> bool {
    Flavor::ALL.iter().any(|flavor| map.meta.annotations.contains_key(&flavor.key("Package.Name")))
}

pub(super) fn deletion(map: &ConfigMap) -> Write {
    Write::new(Verb::Delete, Resource::ConfigMap, &map.meta.key(), json!({"preconditions": {"uid": map.meta.uid}}))
}
