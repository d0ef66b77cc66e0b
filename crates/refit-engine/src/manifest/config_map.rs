//! The ConfigMaps that Refit keeps: a package's files, a rollout's history, and the ledger.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_api::keys;
use refit_placement::Labels;

use super::{owned_by, to_json};
use crate::cluster::View;
use crate::digests::changed_keys;
use crate::rollout::Package;
use crate::{LEDGER_KEY, LEDGER_NAME, Ledger, Resource, Rollout, Settings, Verb, Write};

/// Creates the ConfigMap, or replaces the version of it that the view has.
fn store(view: &View, settings: &Settings, name: &str, metadata: ObjectMeta, data: Labels) -> Write {
    let resource_version = view.config_maps.get(name).map(|stored| stored.meta.resource_version.clone());
    let verb = if resource_version.is_some() { Verb::Replace } else { Verb::Create };
    let namespace = &settings.namespace;
    let metadata =
        ObjectMeta { name: Some(name.into()), namespace: Some(namespace.clone()), resource_version, ..metadata };
    let map = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
    Write::new(verb, Resource::ConfigMap, &format!("{namespace}/{name}"), to_json(&map))
}

fn role(role: &str) -> Option<Labels> {
    Some([(keys::ROLE.into(), role.into())].into())
}

pub(crate) fn ledger(ledger: &Ledger, view: &View, settings: &Settings) -> Write {
    let metadata = ObjectMeta { labels: role("ledger"), ..ObjectMeta::default() };
    store(view, settings, LEDGER_NAME, metadata, [(LEDGER_KEY.into(), ledger.to_text())].into())
}

/// The history itself, or a part of one of its sets.
pub(crate) fn history(rollout: &Rollout, name: &str, data: Labels, view: &View, settings: &Settings) -> Write {
    let metadata = ObjectMeta { labels: role("history"), owner_references: owned_by(rollout), ..ObjectMeta::default() };
    store(view, settings, name, metadata, data)
}

pub(crate) fn package_files(rollout: &Rollout, package: &Package, view: &View, settings: &Settings) -> Write {
    let (name, key) = (rollout.config_map_name(view, package), |suffix| rollout.flavor.key(suffix));
    let mut annotations = Labels::from([
        (key("name"), rollout.name.clone()),
        (key("Package.Name"), package.name.clone()),
        (key("Package.Version"), package.spec.version.clone()),
    ]);
    if let Some(stored) = view.config_maps.get(name).filter(|stored| stored.digests != package.config) {
        annotations
            .insert(keys::CHANGED.into(), Vec::from_iter(changed_keys(&stored.digests, &package.config)).join(","));
        annotations.insert(keys::EDITION.into(), stored.meta.resource_version.clone());
    }
    let metadata = ObjectMeta {
        labels: Some([(key("name"), rollout.name.clone())].into()),
        annotations: Some(annotations),
        owner_references: owned_by(rollout),
        ..ObjectMeta::default()
    };
    store(view, settings, name, metadata, package.spec.files().into_owned())
}
