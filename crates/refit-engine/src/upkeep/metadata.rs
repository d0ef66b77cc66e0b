//! The finalizers and annotations that Refit keeps on rollouts and policies.

use refit_api::{Kind, keys};
use refit_placement::wire::Meta;
use serde_json::{Map, Value, json};

use crate::admission::{Activity, Pool};
use crate::fleet::Fleet;
use crate::rollout::policy;
use crate::{Resource, Verb, Write};

pub(super) fn writes(fleet: &Fleet) -> Vec<Write> {
    let mut writes = Vec::new();
    for ((kind, name), custom) in &fleet.view.customs {
        let meta = &custom.meta;
        let mut patch = match kind {
            Kind::Policy(_) => finalizer(meta, keys::POLICY_IN_USE.into(), is_in_use(fleet, *kind, name)),
            Kind::Rollout(_) => of_rollout(fleet, *kind, meta),
        };
        if !patch.is_empty() {
            patch.insert("resourceVersion".into(), meta.resource_version.as_str().into());
            writes.push(Write::new(Verb::MergePatch, Resource::Custom(*kind), name, json!({"metadata": patch})));
        }
    }
    writes
}

fn is_in_use(fleet: &Fleet, kind: Kind, name: &str) -> bool {
    let is_served = policy(&fleet.view, name).is_some_and(|(served, _)| served == kind);
    is_served && fleet.pools.iter().any(|pool| pool.rollout.spec.policy_name() == Some(name))
}

fn of_rollout(fleet: &Fleet, kind: Kind, meta: &Meta) -> Map<String, Value> {
    let (flavor, is_deleting) = (kind.flavor(), meta.deletion_timestamp.is_some());
    // A Skyhook that a NodeWright stands in for is never cleaned up after.
    let Some(pool) = fleet.pools.iter().find(|pool| pool.rollout.uid == meta.uid) else {
        return if is_deleting { finalizer(meta, flavor.finalizer(), false) } else { Map::new() };
    };
    let mut patch = finalizer(meta, flavor.finalizer(), !is_deleting || !is_cleaned_up(fleet, pool));
    let mut annotations = Map::new();
    if !meta.annotations.contains_key(&flavor.key("version")) {
        annotations.insert(flavor.key("version"), flavor.operator_version().into());
    }
    // Once the spec has moved on, an edit back to these packages is no rollback.
    let rollout = &pool.rollout;
    if rollout.restored.is_some() && !rollout.is_rolled_back() && !rollout.is_invalid() {
        annotations.insert(keys::ROLLBACK.into(), Value::Null);
    }
    if !annotations.is_empty() {
        patch.insert("annotations".into(), annotations.into());
    }
    patch
}

/// The patch of the metadata that adds or removes the finalizer; empty if there is nothing to do.
fn finalizer(meta: &Meta, finalizer: String, is_wanted: bool) -> Map<String, Value> {
    // None can be added to an object that is being deleted.
    if meta.finalizers.contains(&finalizer) == is_wanted || is_wanted && meta.deletion_timestamp.is_some() {
        return Map::new();
    }
    let mut finalizers: Vec<_> = meta.finalizers.iter().filter(|other| **other != finalizer).cloned().collect();
    finalizers.extend(is_wanted.then_some(finalizer));
    Map::from_iter([("finalizers".into(), json!(finalizers))])
}

fn is_cleaned_up(fleet: &Fleet, pool: &Pool) -> bool {
    let account = fleet.ledger.accounts.get(&pool.rollout.name);
    pool.members.values().all(|member| member.activity == Activity::Retired)
        && account.is_none_or(|account| account.slots.is_empty() && account.lost.is_empty())
}
