//! The stored objects that a rollout is read from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVarSource;
use refit_api::{Flavor, Kind, Spec, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::{Custom, View};
use crate::stored::{History, history_name};

/// The CRD leaves the shape of `valueFrom` open in places where a pod's does not.
pub(super) fn unusable_variable(spec: &Spec) -> Option<String> {
    spec.packages.iter().find_map(|(name, package)| {
        package.env.iter().enumerate().find_map(|(index, variable)| {
            let error = EnvVarSource::deserialize(variable.value_from.as_ref()?).err()?;
            Some(format!("spec.packages.{name}.env[{index}].valueFrom: {error}"))
        })
    })
}

/// Of two objects with one name, the NodeWright is served.
pub(crate) fn served(view: &View) -> BTreeMap<&str, (Flavor, &Custom)> {
    let rollouts = view.customs.iter().filter(|((kind, _), _)| matches!(kind, Kind::Rollout(_)));
    rollouts.map(|((kind, name), custom)| (name.as_str(), (kind.flavor(), custom))).collect()
}

pub(crate) fn policy<'a>(view: &'a View, name: &str) -> Option<(Kind, &'a Custom)> {
    let mut kinds = [Flavor::NodeWright, Flavor::Skyhook].map(Kind::Policy).into_iter();
    kinds.find_map(|kind| Some((kind, view.customs.get(&(kind, name.into()))?)))
}

pub(super) fn policy_of<'a>(view: &'a View, custom: &Custom) -> Option<&'a Custom> {
    Some(policy(view, custom.spec["deploymentPolicy"].as_str()?)?.1)
}

/// All that a rollout is made from, to tell when it must be made again.
pub(super) fn source(view: &View, flavor: Flavor, custom: &Custom, history: &Result<History, String>) -> Value {
    let meta = &custom.meta;
    let steering = [&flavor.key("pause"), &flavor.key("disable"), keys::APPROVED, keys::ROLLBACK];
    let policy = policy_of(view, custom).map(|policy| (&policy.meta.uid, policy.meta.generation));
    let annotations = steering.map(|key| meta.annotations.get(key));
    let rollback = history.as_ref().map(|history| {
        let mark = history.rollback.as_ref()?;
        let is_stored = history.packages(&meta.name, &mark.to, &|name| view.data_of(name)).is_some();
        Some((&mark.from, &mark.to, is_stored))
    });
    let identity = (flavor, &meta.uid, meta.generation, meta.labels.get(keys::ONE_OFF));
    json!([identity, meta.deletion_timestamp, meta.finalizers, annotations, policy, rollback, namesake(view, custom)])
}

/// Another rollout whose name differs only in dots and dashes, so that their ConfigMaps would have the same names.
/// The one that has the history keeps it, and otherwise the older.
pub(super) fn namesake<'a>(view: &'a View, custom: &Custom) -> Option<&'a str> {
    let dashed = |custom: &Custom| custom.meta.name.replace('.', "-");
    let rank = |custom: &Custom| {
        let meta = &custom.meta;
        let history = view.config_maps.get(&history_name(&meta.name));
        let is_owner = history.is_some_and(|map| map.meta.owner_references.iter().any(|owner| owner.name == meta.name));
        (!is_owner, meta.creation_timestamp, meta.name.clone())
    };
    let mut others = served(view).into_iter().filter(|(name, _)| *name != custom.meta.name);
    others.find(|(_, (_, other))| dashed(other) == dashed(custom) && rank(other) < rank(custom)).map(|(name, _)| name)
}
