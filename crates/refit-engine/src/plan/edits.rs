//! What a plan says of the packages themselves: edits that will not reach the hosts, and what it cannot foresee.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{NodeState, is_install_script};

use super::{Finding, changes};
use crate::admission::Pool;
use crate::digests::changed_keys;
use crate::fleet::Fleet;
use crate::stored::Record;
use crate::{Rollout, some_of};

pub(super) fn warnings(fleet: &Fleet, pool: &Pool) -> Vec<Finding> {
    let (rollout, name) = (&pool.rollout, &pool.rollout.name);
    let mut nodes_by_edit = BTreeMap::<_, Vec<_>>::new();
    for (node, state, record) in changes::stored(fleet, pool) {
        for edit in lost_edits(rollout, &state, &record) {
            nodes_by_edit.entry(edit).or_default().push(node);
        }
    }
    let lost = nodes_by_edit.into_iter().map(|((what, remedy), nodes)| {
        Finding::new("EditNotApplied", format!("{name}: {what} will not reach {}; {remedy}", some_of(nodes, 3)))
    });
    let mut warnings: Vec<_> = lost.collect();

    let skipping = rollout.packages.iter().filter(|package| package.spec.skip_if_checks_pass == Some(true));
    let skipping = some_of(skipping.map(|package| &package.name), 5);
    if !skipping.is_empty() && pool.queued().next().is_some() {
        let message = format!(
            "{name}: this is the most that happens; a node that passes the checks of {skipping} skips its steps"
        );
        warnings.push(Finding::new("ChecksFirst", message));
    }
    if let Some(drift) = &rollout.spec.drift {
        let then = if rollout.repairs_drift() { "given its packages again" } else { "reported" };
        let message =
            format!("{name}: each node is checked every {}, and one that differs is {then}", drift.check_every);
        warnings.push(Finding::new("Drift", message));
    }
    warnings.extend(clashes(fleet, pool));
    warnings
}

/// How the spec differs from what a node has been given, in ways that give it no step; each with a remedy.
fn lost_edits(rollout: &Rollout, state: &NodeState, record: &Record) -> BTreeSet<(String, &'static str)> {
    const RAISE: &str = "raise the package's version, or write it as host";
    let mut edits = BTreeSet::new();
    for package in rollout.packages.iter().filter(|package| !package.is_host() && !package.uninstall) {
        let Some((entry, given)) = state.0.get(&package.key).zip(record.packages.get(&package.name)) else { continue };
        if !entry.image.is_empty() && (&entry.image, &entry.container_sha) != (&package.repository, &package.sha) {
            edits.insert((format!("the new image of {}", package.name), RAISE));
        }
        for key in changed_keys(&given.config, &package.config).iter().filter(|key| is_install_script(key)) {
            edits.insert((
                format!("the edit of {key} in {}, which the config stage does not run,", package.name),
                RAISE,
            ));
        }
    }
    for package in rollout.packages.iter().filter(|package| package.spec.skip_if_checks_pass == Some(true)) {
        let is_unchecked = package.spec.host.as_ref().is_some_and(|host| host.apply.is_some() && host.check.is_none());
        if is_unchecked && record.packages.get(&package.name).is_some_and(|given| given.config != package.config) {
            edits.insert((
                format!("an edit of only the apply script of {}", package.name),
                "add a check for what it does",
            ));
        }
    }
    let is_same_work = record.last_change.as_ref().filter(|change| change.work == rollout.work);
    if edits.is_empty() && is_same_work.is_some_and(|change| change.revision != rollout.revision) {
        edits.insert(("an edit of the packages' env or other settings".into(), RAISE));
    }
    for gone in record.packages.keys().filter(|name| rollout.package(name).is_none()) {
        edits.insert((format!("the removal of {gone}"), "put it back with uninstall: {enabled: true, apply: true}"));
    }
    edits
}

/// With the rollouts that come after this one.
fn clashes(fleet: &Fleet, pool: &Pool) -> Vec<Finding> {
    let own: BTreeSet<_> = pool.rollout.spec.claims().into_iter().map(|(_, path)| path).collect();
    let later = fleet.pools.iter().skip_while(|other| other.rollout.name != pool.rollout.name).skip(1);
    let clashes = later.filter_map(|other| {
        let (_, path) = other.rollout.spec.claims().into_iter().find(|(_, path)| own.contains(path))?;
        let (node, _) =
            other.nodes().find(|(node, _)| pool.members.get(*node).is_some_and(|member| member.counts()))?;
        let message = format!("{} and {} both claim {path}, as on {node}", pool.rollout.name, other.rollout.name);
        Some(Finding::new("ClaimedTwice", message))
    });
    clashes.collect()
}
