//! What a node still needs of a rollout, and in which order.
//!
//! A new kind of work starts here: as a [`Need`] it gets a turn, a drain and a place in the limits like any other.

mod sharing;
mod stages;

use refit_api::{Interrupt, NodeState, Stage};

pub(crate) use self::stages::has_nothing_to_undo;
use crate::rollout::{Package, Rollout};
use crate::stored::{PackageRecord, Record};

/// The next stage of an unfinished package.
#[derive(Clone)]
pub(crate) struct Need<'a> {
    pub package: &'a Package,
    pub stage: Stage,
    /// The interrupt that is still to come. With one, the node is drained first.
    pub interrupt: Option<Interrupt>,
    /// It waits for no other package.
    pub is_due: bool,
    /// The package was finished, and its checks have found that the node has drifted from it.
    pub is_repair: bool,
    /// The packages that its pod installs first. They are not due by themselves.
    pub riders: Vec<&'a Package>,
}

impl Need<'_> {
    pub fn installs(&self) -> bool {
        matches!(self.stage, Stage::Apply | Stage::Upgrade)
    }
}

/// Every unfinished package, in name order.
pub(crate) fn needs<'a>(rollout: &'a Rollout, state: &NodeState, record: &Record) -> Vec<Need<'a>> {
    let mut needs = Vec::new();
    for package in &rollout.packages {
        // A reboot can make the node forget a package that is half installed. It must still be taken off.
        let forgotten = (package.uninstall && record.unchecked.contains(&package.name)).then(PackageRecord::default);
        let next =
            stages::next_stage(rollout, package, state, record.packages.get(&package.name).or(forgotten.as_ref()));
        let is_repair = next.is_none() && needs_repair(rollout, package, record);
        let repair = is_repair.then(|| (Stage::Apply, package.spec.interrupt.clone()));
        if let Some((stage, interrupt)) = next.or(repair) {
            needs.push(Need { package, stage, interrupt, is_due: false, is_repair, riders: Vec::new() });
        }
    }
    for index in 0..needs.len() {
        needs[index].is_due = is_due(rollout, record, &needs[index], &needs);
    }
    sharing::share_a_pod(rollout, record, &mut needs);
    needs
}

fn needs_repair(rollout: &Rollout, package: &Package, record: &Record) -> bool {
    let has_drifted = !package.uninstall && !record.differences(&package.name, &package.content).is_empty();
    has_drifted && rollout.repairs_drift() && record.has_repairs_left(&package.name)
}

fn is_due(rollout: &Rollout, record: &Record, need: &Need, all: &[Need]) -> bool {
    let depends_on = |need: &Need, other: &Need| need.package.spec.depends_on.contains_key(&other.package.name);
    let is_root = |need: &Need| need.package.spec.depends_on.is_empty();
    match need.stage {
        Stage::UninstallInterrupt => true,
        Stage::Uninstall => !all.iter().any(|other| other.stage == Stage::Uninstall && depends_on(other, need)),
        _ if is_root(need) => true,
        _ if removed_parent(rollout, need).is_some() => false,
        _ if all.iter().any(|other| depends_on(need, other)) => false,
        // On a fresh install, all packages without dependencies go first.
        _ if record.packages.contains_key(&need.package.name) => true,
        _ => !all.iter().any(|other| is_root(other) && !other.stage.is_uninstall()),
    }
}

/// A parent that is uninstalled, or on its way out.
pub(crate) fn removed_parent<'a>(rollout: &'a Rollout, need: &Need) -> Option<&'a Package> {
    let mut parents = need.package.spec.depends_on.keys().filter_map(|name| rollout.package(name));
    parents.find(|parent| parent.uninstall && !need.stage.is_uninstall())
}
