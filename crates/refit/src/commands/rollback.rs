//! `refit rollback`: puts the last completed packages back into the spec. Nodes that never left them have no work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::Method;
use refit_api::{Package, Spec, Uninstall, Version, keys};
use refit_engine::{HISTORY_KEYS, Resource, history_name, some_of};
use refit_operator::Api;
use serde_json::json;

use crate::annotations::record;
use crate::cli::Named;
use crate::cluster::{Cluster, Rollout};
use crate::output::{counted, say};

type Packages = BTreeMap<String, Package>;

/// The packages that a rollback would restore, or why there are none.
pub async fn earlier_packages(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<Packages> {
    let name = &rollout.meta.name;
    let rolled_back = rollout.meta.annotations.get(keys::ROLLBACK) == Some(&rollout.spec.revision());
    ensure!(!rolled_back, "{name} has been rolled back already");
    let path = Api::path(Resource::ConfigMap, &format!("{}/{}", cluster.namespace(rollout), history_name(name)));
    let history = cluster.api.get(&path).await?.unwrap_or_default();
    let mut completed =
        HISTORY_KEYS.iter().filter_map(|key| serde_json::from_str::<Packages>(history["data"][key].as_str()?).ok());
    let earlier = completed.find(|packages| *packages != rollout.spec.packages);
    earlier.with_context(|| format!("{name} has no earlier set of packages that completed"))
}

pub async fn run(cluster: &Cluster<'_>, Named { name, confirm }: &Named) -> Result<()> {
    let rollout = cluster.rollout(name).await?;
    let (current, mut target) = (&rollout.spec.packages, earlier_packages(cluster, &rollout).await?);

    say!("Roll {name} back to the last packages that completed:");
    let mut refused = false;
    for (package, old) in target.iter().filter(|(package, old)| current.get(*package) != Some(old)) {
        let (line, possible) = describe(
            current.get(package),
            old,
            rollout.status.installed_packages.iter().any(|key| key.starts_with(&format!("{package}|"))),
        );
        say!("  {package}: {line}");
        refused |= !possible;
    }
    for (package, added) in current.iter().filter(|(package, _)| !target.contains_key(*package)).collect::<Vec<_>>() {
        if added.can_uninstall() {
            say!("  {package}: is uninstalled");
            let uninstall = Some(Uninstall { enabled: true, apply: true });
            target.insert(package.clone(), Package { uninstall, depends_on: BTreeMap::new(), ..added.clone() });
        } else {
            say!(
                "  {package}: cannot be undone, as it lacks uninstall.enabled. \
                 It leaves the spec, and its changes stay on the nodes"
            );
        }
    }
    ensure!(!refused, "nothing was changed");
    let spec = Spec { packages: target, ..rollout.spec.clone() };
    let mut touched = cluster.all_nodes().await?;
    touched.retain(|node| {
        spec.selects(node) && record(node, name).is_none_or(|(_, text)| refit_engine::record_differs(text, &spec))
    });
    say!(
        "This concerns {}, within the budget: {}",
        counted(touched.len(), "node"),
        some_of(touched.iter().map(|node| &node.name), 10)
    );
    if cluster.approves(*confirm)? {
        let mut annotations = rollout.meta.annotations.clone();
        annotations.insert(keys::ROLLBACK.into(), spec.revision());
        let patch = json!([
            {"op": "test", "path": "/metadata/generation", "value": rollout.meta.generation},
            {"op": "add", "path": "/metadata/annotations", "value": annotations},
            {"op": "add", "path": "/spec/packages", "value": spec.packages},
        ]);
        cluster.api.send(Method::PATCH, &rollout.path(), Some(("json-patch+json", &patch))).await?;
        say!("{} {name:?} rolled back; change its manifest too, or the next apply undoes this", rollout.flavor.kind());
    }
    Ok(())
}

/// What going back to `old` does, and whether the API server allows it.
fn describe(current: Option<&Package>, old: &Package, installed: bool) -> (String, bool) {
    let Some(current) = current else { return (format!("{} returns to the spec", old.version), true) };
    let versions = format!("{} -> {}", current.version, old.version);
    if Version::parse(&old.version) < Version::parse(&current.version)
        && current.can_uninstall()
        && (installed || !current.is_marked_for_uninstall())
    {
        (
            format!(
                "{versions} cannot be undone in one step, as it has uninstall.enabled: \
                 set uninstall.apply=true first, then roll back"
            ),
            false,
        )
    } else if current.version != old.version {
        (format!("{versions}; its steps run again, and what only {} changed is not undone", current.version), true)
    } else if current.config_map != old.config_map {
        ("its configMap goes back, and its config stage runs again".into(), true)
    } else {
        ("its settings go back; finished nodes run nothing".into(), true)
    }
}
