//! Which stage a package needs next on a node, and in which order packages go.

use refit_api::{Entry, Interrupt, NodeState, Stage, State, Version};

use crate::Rollout;
use crate::digests::changed_keys;
use crate::record::{Note, Record};
use crate::rollout::Package;

/// The next stage of an unfinished package.
#[derive(Clone)]
pub(super) struct Need<'a> {
    pub package: &'a Package,
    pub stage: Stage,
    /// The interrupt that is still to come. With one, the node is drained first.
    pub interrupt: Option<Interrupt>,
    pub runnable: bool,
}

fn owed_interrupt(package: &Package, note: &Note, reconfigures: bool) -> Option<Interrupt> {
    let mut changed = changed_keys(&note.config, &package.config);
    changed.extend(note.changed.iter().cloned());
    // A config stage with no change behind it is a rerun, which ends like an install.
    let own = package.spec.interrupt.iter().filter(|_| !note.interrupted || reconfigures && changed.is_empty());
    own.chain(changed.iter().flat_map(|key| package.spec.interrupts_for(key))).cloned().reduce(Interrupt::merge)
}

pub(super) fn next_stage(
    rollout: &Rollout,
    package: &Package,
    state: &NodeState,
    note: Option<&Note>,
) -> Option<(Stage, Option<Interrupt>)> {
    let own = || package.spec.interrupt.clone();
    let position = state.0.get(&package.key).map(|entry| (entry.stage, entry.state == State::Complete));
    if position == Some((Stage::UninstallInterrupt, false)) {
        return Some((Stage::UninstallInterrupt, note.and_then(|note| note.uninstall_interrupt.clone()).or_else(own)));
    }
    if package.uninstall {
        return note.map(|_| (Stage::Uninstall, own()));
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
    let Some((position, note)) = position.zip(note.filter(|note| note.version == package.spec.version)) else {
        return Some((Stage::Apply, own()));
    };
    match position {
        (stage @ (Stage::Apply | Stage::Upgrade), false) => Some((stage, own())),
        (Stage::Uninstall | Stage::UninstallInterrupt, _) => Some((Stage::Apply, own())),
        (Stage::Apply | Stage::Upgrade, true) | (Stage::Config, false) => {
            Some((Stage::Config, owed_interrupt(package, note, true)))
        }
        _ if note.config != package.config => Some((Stage::Config, owed_interrupt(package, note, true))),
        (Stage::Config, true) => match owed_interrupt(package, note, false) {
            None => note.owes_post_interrupt.then_some((Stage::PostInterrupt, None)),
            owed => Some((Stage::Interrupt, owed)),
        },
        (Stage::Interrupt, false) => match owed_interrupt(package, note, false).or_else(own) {
            None => Some((Stage::PostInterrupt, None)),
            owed => Some((Stage::Interrupt, owed)),
        },
        (Stage::Interrupt, true) | (Stage::PostInterrupt, false) => Some((Stage::PostInterrupt, None)),
        (Stage::PostInterrupt, true) => {
            let dropped = note.interrupted && package.spec.interrupt.is_none();
            (dropped && rollout.flavor.reapplies_without_interrupt()).then_some((Stage::Apply, None))
        }
    }
}

/// Every unfinished package, in name order.
pub(super) fn needs<'a>(rollout: &'a Rollout, state: &NodeState, record: &Record) -> Vec<Need<'a>> {
    let need = |package: &'a Package| {
        let (stage, interrupt) = next_stage(rollout, package, state, record.packages.get(&package.name))?;
        Some(Need { package, stage, interrupt, runnable: false })
    };
    let mut needs: Vec<_> = rollout.packages.iter().filter_map(need).collect();
    let is_root = |need: &Need| need.package.spec.depends_on.is_empty();
    let first_wave_open = needs.iter().any(|need| is_root(need) && !need.stage.is_uninstall());
    let is_runnable = |need: &Need| {
        let Package { name, spec, .. } = need.package;
        match need.stage {
            Stage::UninstallInterrupt => true,
            Stage::Uninstall => {
                !needs.iter().any(|o| o.stage == Stage::Uninstall && o.package.spec.depends_on.contains_key(name))
            }
            _ => {
                let fresh = !record.packages.contains_key(name);
                let parent_open = needs.iter().any(|other| spec.depends_on.contains_key(&other.package.name));
                is_root(need) || !(parent_open || fresh && first_wave_open || removed_parent(rollout, need).is_some())
            }
        }
    };
    let runnable: Vec<_> = needs.iter().map(is_runnable).collect();
    needs.iter_mut().zip(runnable).for_each(|(need, runnable)| need.runnable = runnable);
    needs
}

/// A parent that is uninstalled, or on its way out.
pub(super) fn removed_parent<'a>(rollout: &'a Rollout, need: &Need) -> Option<&'a Package> {
    let mut parents = need.package.spec.depends_on.keys().filter_map(|name| rollout.package(name));
    parents.find(|parent| parent.uninstall && !need.stage.is_uninstall())
}
