//! Which stage a package needs next on a node.

use refit_api::agent::HOST_FILE;
use refit_api::{Entry, Interrupt, NodeState, Stage, State, Version};

use crate::digests::changed_keys;
use crate::rollout::{Package, Rollout};
use crate::stored::PackageRecord;

fn owed_interrupt(package: &Package, record: &PackageRecord, reconfigures: bool) -> Option<Interrupt> {
    let mut changed = changed_keys(&record.config, &package.config);
    changed.extend(record.changed.iter().cloned());
    // A config stage with no change behind it is a rerun, which ends like an install.
    let own = package.spec.interrupt.iter().filter(|_| !record.interrupted || reconfigures && changed.is_empty());
    own.chain(changed.iter().flat_map(|key| package.spec.interrupts_for(key))).cloned().reduce(Interrupt::merge)
}

/// A rollback takes back the package, and the node had what it gives before it came.
pub(crate) fn has_nothing_to_undo(rollout: &Rollout, package: &Package, record: &PackageRecord) -> bool {
    package.uninstall && record.is_spared && rollout.is_rolled_back()
}

/// The stage, with the interrupt that is still to come; `None` if the package is finished.
pub(super) fn next_stage(
    rollout: &Rollout,
    package: &Package,
    state: &NodeState,
    record: Option<&PackageRecord>,
) -> Option<(Stage, Option<Interrupt>)> {
    let own = || package.spec.interrupt.clone();
    let position = state.0.get(&package.key).map(|entry| (entry.stage, entry.state == State::Complete));
    if position == Some((Stage::UninstallInterrupt, false)) {
        return Some((
            Stage::UninstallInterrupt,
            record.and_then(|record| record.uninstall_interrupt.clone()).or_else(own),
        ));
    }
    if package.uninstall {
        return record
            .filter(|record| !has_nothing_to_undo(rollout, package, record))
            .map(|_| (Stage::Uninstall, own()));
    }
    if rollout.deleting {
        return None;
    }
    let is_lower = |entry: &Entry| {
        entry.name == package.name
            && entry.version != package.spec.version
            && Version::parse(&entry.version) < package.version
    };
    if state.entries().any(is_lower) {
        return Some((Stage::Upgrade, own()));
    }
    let record = record.filter(|record| record.version == package.spec.version && !record.is_undone);
    let Some((position, record)) = position.zip(record) else {
        return Some((Stage::Apply, own()));
    };
    let is_or_was_host = package.is_host() || record.config.contains_key(HOST_FILE);
    match position {
        (stage @ (Stage::Apply | Stage::Upgrade), false) => Some((stage, own())),
        (Stage::Uninstall | Stage::UninstallInterrupt, _) => Some((Stage::Apply, own())),
        // Such a package has no config stage of its own.
        _ if is_or_was_host && record.config != package.config => Some((Stage::Apply, own())),
        (Stage::Apply | Stage::Upgrade, true) | (Stage::Config, false) => {
            Some((Stage::Config, owed_interrupt(package, record, true)))
        }
        _ if record.config != package.config => Some((Stage::Config, owed_interrupt(package, record, true))),
        (Stage::Config, true) => match owed_interrupt(package, record, false) {
            None => record.owes_post_interrupt.then_some((Stage::PostInterrupt, None)),
            owed => Some((Stage::Interrupt, owed)),
        },
        (Stage::Interrupt, false) => match owed_interrupt(package, record, false).or_else(own) {
            None => Some((Stage::PostInterrupt, None)),
            owed => Some((Stage::Interrupt, owed)),
        },
        (Stage::Interrupt, true) | (Stage::PostInterrupt, false) => Some((Stage::PostInterrupt, None)),
        (Stage::PostInterrupt, true) if record.had_config_interrupt && package.spec.interrupt.is_some() => {
            Some((Stage::Interrupt, own()))
        }
        (Stage::PostInterrupt, true) => {
            let dropped = record.interrupted && package.spec.interrupt.is_none();
            (dropped && rollout.flavor.reapplies_without_interrupt()).then_some((Stage::Apply, None))
        }
    }
}
