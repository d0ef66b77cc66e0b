//! The objects around a rollout: finalizers, ConfigMaps, and replica counts that a surge has raised.

use std::collections::BTreeSet;

use refit_api::{Flavor, Kind, keys, safe_name};
use refit_placement::wire::Meta;
use serde_json::{Value, json};

use super::{Roster, Unavailability};
use crate::digests::changed_keys;
use crate::object::ConfigMap;
use crate::ownership::rollout_label;
use crate::rollout::{Package, policy};
use crate::view::View;
use crate::{Ledger, Resource, Rollout, Settings, Verb, Write};

/// In a rollout's history ConfigMap: `spec.packages` as it last completed, and as it did before that.
pub const HISTORY_KEYS: [&str; 2] = ["latest.json", "previous.json"];

pub fn history_name(rollout: &str) -> String {
    safe_name(253, &[rollout, "history"])
}

pub(crate) fn upkeep(
    rosters: &[Roster],
    view: &View,
    (ledger, unavailability): (&Ledger, &Unavailability),
    settings: &Settings,
) -> Vec<Write> {
    let mut writes = finalizers(rosters, view, ledger);
    let mut wanted = BTreeSet::new();
    for roster in rosters {
        let rollout = &roster.rollout;
        // Until the account exists, the ConfigMaps still say what the upstream operator has delivered.
        let opened = ledger.accounts.get(&rollout.name).is_some_and(|account| account.uid == rollout.uid);
        if !opened || rollout.paused || rollout.is_invalid() {
            let own = view.config_maps.values().filter(|map| rollout_label(&map.meta) == Some(&rollout.name));
            wanted.extend(own.map(|map| map.meta.name.clone()));
            continue;
        }
        for package in &rollout.packages {
            let name = rollout.config_map_name(view, package);
            let stored = view.config_maps.get(&name);
            if !package.config.is_empty() {
                writes.extend(package_files(rollout, package, (&name, stored), settings));
                wanted.insert(name);
            }
        }
        writes.extend(history(roster, view, settings));
    }
    let is_served =
        |map: &ConfigMap| rosters.iter().any(|roster| Some(&roster.rollout.name) == rollout_label(&map.meta));
    let of_package =
        |map: &ConfigMap| Flavor::ALL.iter().any(|f| map.meta.annotations.contains_key(&f.key("Package.Name")));
    let stale =
        view.config_maps.values().filter(|map| of_package(map) && is_served(map) && !wanted.contains(&map.meta.name));
    writes.extend(stale.map(|map| {
        Write::new(Verb::Delete, Resource::ConfigMap, &map.meta.key(), json!({"preconditions": {"uid": map.meta.uid}}))
    }));
    writes.extend(surges(view, unavailability));
    writes
}

fn finalizers(rosters: &[Roster], view: &View, ledger: &Ledger) -> Vec<Write> {
    let in_use = |kind: Kind, name: &str| {
        policy(view, name).is_some_and(|(served, _)| served == kind)
            && rosters.iter().any(|r| r.rollout.spec.policy_name() == Some(name))
    };
    let writes = view.customs.iter().filter_map(|((kind, name), custom)| {
        let (meta, flavor) = (&custom.meta, kind.flavor());
        let deleting = meta.deletion_timestamp.is_some();
        let mut patch = json!({"resourceVersion": meta.resource_version});
        let (finalizer, wanted) = match kind {
            Kind::Policy(_) => (keys::POLICY_IN_USE.into(), in_use(*kind, name)),
            Kind::Rollout(_) => {
                let roster = rosters.iter().find(|roster| roster.rollout.uid == meta.uid);
                if roster.is_some() && !meta.annotations.contains_key(&flavor.key("version")) {
                    patch["annotations"] = json!({flavor.key("version"): flavor.operator_version()});
                }
                // A Skyhook that a NodeWright stands in for is never cleaned up after.
                let held = if deleting {
                    roster.is_some_and(|roster| !is_cleaned_up(roster, ledger))
                } else {
                    roster.is_some() || meta.finalizers.contains(&flavor.finalizer())
                };
                (flavor.finalizer(), held)
            }
        };
        if meta.finalizers.contains(&finalizer) != wanted && !(wanted && deleting) {
            patch["finalizers"] = json!(with_finalizer(meta, finalizer, wanted));
        }
        (patch.as_object()?.len() > 1)
            .then(|| Write::new(Verb::MergePatch, Resource::Custom(*kind), name, json!({"metadata": patch})))
    });
    writes.collect()
}

fn with_finalizer(meta: &Meta, finalizer: String, present: bool) -> Vec<String> {
    let mut finalizers: Vec<_> = meta.finalizers.iter().filter(|other| **other != finalizer).cloned().collect();
    finalizers.extend(present.then_some(finalizer));
    finalizers
}

fn is_cleaned_up(roster: &Roster, ledger: &Ledger) -> bool {
    roster.standings.values().all(|standing| standing.retired && !standing.has_traces)
        && ledger.accounts.get(&roster.rollout.name).is_none_or(|account| account.holds.is_empty())
}

fn store(
    rollout: &Rollout,
    (name, stored): (&str, Option<&ConfigMap>),
    settings: &Settings,
    mut metadata: Value,
    data: Value,
) -> Write {
    metadata["name"] = name.into();
    metadata["ownerReferences"] = rollout.owner_reference();
    metadata["resourceVersion"] = json!(stored.map(|map| &map.meta.resource_version));
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    let verb = if stored.is_some() { Verb::Replace } else { Verb::Create };
    Write::new(verb, Resource::ConfigMap, &format!("{}/{name}", settings.namespace), body)
}

fn package_files(
    rollout: &Rollout,
    package: &Package,
    (name, stored): (&str, Option<&ConfigMap>),
    settings: &Settings,
) -> Option<Write> {
    let key = |suffix| rollout.flavor.key(suffix);
    let owned = |map: &ConfigMap| map.meta.owner_references.iter().any(|owner| owner.kind == rollout.flavor.kind());
    if stored.is_some_and(|map| map.digests == package.config && owned(map)) {
        return None;
    }
    let mut metadata = json!({
        "labels": {key("name"): rollout.name},
        "annotations": {
            key("name"): rollout.name, key("Package.Name"): package.name, key("Package.Version"): package.spec.version,
        },
    });
    if let Some(map) = stored.filter(|map| map.digests != package.config) {
        metadata["annotations"][keys::CHANGED] =
            Vec::from_iter(changed_keys(&map.digests, &package.config)).join(",").into();
    }
    Some(store(rollout, (name, stored), settings, metadata, json!(package.spec.config_map)))
}

fn history(roster: &Roster, view: &View, settings: &Settings) -> Option<Write> {
    let rollout = &roster.rollout;
    let name = history_name(&rollout.name);
    let stored = view.config_maps.get(&name);
    let current = stored.is_some_and(|map| map.meta.annotations.get(keys::REVISION) == Some(&rollout.revision));
    if current || !roster.signals().all_finished || roster.size() == 0 || rollout.deleting {
        return None;
    }
    let [latest, previous] = HISTORY_KEYS;
    let mut data = json!({latest: json!(rollout.spec.packages).to_string()});
    // After a rollback there is nothing further back, and the set that was undone is no place to return to.
    let before =
        stored.and_then(|map| map.data.get(latest)).filter(|text| !rollout.rolling_back && text.len() < 400 << 10);
    before.into_iter().for_each(|text| data[previous] = text.as_str().into());
    let metadata = json!({"labels": {keys::ROLE: "history"}, "annotations": {keys::REVISION: rollout.revision}});
    Some(store(rollout, (&name, stored), settings, metadata, data))
}

/// The extra replica goes once its pod is evicted, or once nothing drains that pod's node.
fn surges(view: &View, unavailability: &Unavailability) -> Vec<Write> {
    let ended = view.surged.iter().filter(|(_, mark)| {
        let pod = mark.split_once(' ').and_then(|(key, uid)| view.cluster.pod(key).filter(|pod| pod.uid == uid));
        !pod.is_some_and(|pod| !pod.terminating && unavailability.engaged.contains_key(&pod.node))
    });
    let writes = ended.map(|(key, _)| {
        let deployment = &view.deployments[key];
        let mut body = json!({"metadata": {
            "resourceVersion": deployment.version.to_string(), "annotations": {keys::SURGE: null},
        }});
        // Any other count is someone's choice since.
        if deployment.replicas == 2 {
            body["spec"] = json!({"replicas": 1});
        }
        Write::new(Verb::MergePatch, Resource::Deployment, key, body)
    });
    writes.collect()
}
