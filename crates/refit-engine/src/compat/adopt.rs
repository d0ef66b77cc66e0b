//! Makes sense of state that others wrote: the upstream operator, an earlier rollout, the CLI, or a person.

use refit_api::{Entry, Interrupt, NodeState, Stage, State};

use super::Origin;
use super::leftovers::implied_record;
use crate::digests::Digests;
use crate::need::needs;
use crate::rollout::Package;
use crate::stored::{Inheritance, InterruptOrder, PackageRecord, Record};
use crate::turn::{Effect, Facts, Scene, new_attempt};

/// Gives each entry of the spec its record, and drops the records whose entry is gone.
pub(crate) fn adopt(scene: &Scene, origin: Origin, state: &mut NodeState, record: &mut Record) {
    let rollout = scene.rollout;
    let is_uninstalled = |entry: &Entry| entry.stage.is_uninstall() && entry.state == State::Complete;
    state.0.retain(|_, entry| !is_uninstalled(entry) || rollout.package(&entry.name).is_none());
    // An attempt is called off first, as its pod may be on its way.
    record.packages.retain(|name, package| {
        package.attempt.is_some() || state.0.contains_key(&NodeState::key(name, &package.version))
    });
    match origin {
        Origin::Others => adopt_from_others(scene, state, record),
        Origin::EarlierRollout(left) => {
            for (entry, package) in left.into_iter().filter_map(|(key, package)| Some((state.0.get(&key)?, package))) {
                record.packages.entry(entry.name.clone()).or_insert(package);
            }
            // It would have left a record of any files, so these have had none.
            for (package, entry) in unrecorded(scene, state, record) {
                record.packages.insert(package.name.clone(), record_of(package, entry, Digests::new(), &[]));
            }
            // So have those that the spec does not name now. It may name them later, and with files.
            for entry in state.entries() {
                record.packages.entry(entry.name.clone()).or_insert_with(|| implied_record(entry));
            }
        }
    }
}

fn unrecorded<'a, 's>(scene: &Scene<'a>, state: &'s NodeState, record: &Record) -> Vec<(&'a Package, &'s Entry)> {
    let packages = scene.rollout.packages.iter().filter(|package| !record.packages.contains_key(&package.name));
    packages.filter_map(|package| Some((package, state.0.get(&package.key)?))).collect()
}

fn adopt_from_others(scene: &Scene, state: &NodeState, record: &mut Record) {
    let inheritance = scene.account.and_then(|account| account.inherited.as_ref());
    let mut interrupting = Vec::new();
    for (package, entry) in unrecorded(scene, state, record) {
        let config = inheritance.and_then(|inherited| inherited.configs.get(&package.key)).unwrap_or(&package.config);
        let updates = inheritance.and_then(|inherited| inherited.config_updates.get(&package.name));
        let adopted = record_of(package, entry, config.clone(), updates.map_or(&[], Vec::as_slice));
        record.packages.insert(package.name.clone(), adopted);
        record.inherited |= entry.state != State::Complete && record.turn.is_none();
        if record.inherited && entry.stage.is_interrupt() && matches!(entry.state, State::InProgress | State::Erroring)
        {
            interrupting.push(package.key.clone());
        }
    }
    if !interrupting.is_empty() && record.interrupt.is_none() {
        record.interrupt = adopt_interrupt(scene, state, record, interrupting, inheritance);
    }
}

/// `updates` has the keys of the config change that upstream lists for the package.
fn record_of(package: &Package, entry: &Entry, config: Digests, updates: &[String]) -> PackageRecord {
    let is_past_interrupt =
        entry.stage == Stage::PostInterrupt || entry.stage == Stage::Interrupt && entry.state == State::Complete;
    // While a config change is listed, upstream uses its interrupts in place of the package's own.
    let is_reconfiguring = matches!(entry.stage, Stage::Config | Stage::Interrupt) && !is_past_interrupt;
    let changed = if is_reconfiguring { updates } else { &[] };
    let has_had_interrupt = (is_past_interrupt || !changed.is_empty()) && !entry.interrupt_pending;
    PackageRecord {
        version: entry.version.clone(),
        config,
        interrupted: package.spec.interrupt.is_some() && has_had_interrupt,
        changed: changed.iter().cloned().collect(),
        ..PackageRecord::default()
    }
}

/// Upstream's interrupt as an order of Refit's. It keeps upstream's serial, so that the host's flag is found.
fn adopt_interrupt(
    scene: &Scene,
    state: &NodeState,
    record: &Record,
    mut sharers: Vec<String>,
    inheritance: Option<&Inheritance>,
) -> Option<InterruptOrder> {
    let Scene { rollout, node, .. } = scene;
    let standing_by = state.0.iter().filter(|(_, e)| e.state == State::Skipped && e.stage == Stage::Interrupt);
    sharers.extend(standing_by.map(|(key, _)| key.clone()));
    let owing = needs(rollout, state, record).into_iter().filter(|need| sharers.contains(&need.package.key));
    let interrupt = owing.filter_map(|need| need.interrupt).reduce(Interrupt::merge)?;
    let serial = match inheritance {
        Some(inherited) => inherited.serial.clone(),
        None => format!("{}-{}-{}", rollout.name, rollout.uid, rollout.generation),
    };
    let has_rebooted = inheritance.is_some_and(|inherited| inherited.rebooted.contains(&node.name));
    Some(InterruptOrder {
        attempt: new_attempt(scene, "interrupt", vec![state.0[&sharers[0]].stage], rollout.revision.clone()),
        serial,
        interrupt: Some(interrupt),
        sharers,
        boot: if has_rebooted { "earlier".into() } else { node.boot_id.clone() },
        inherited: true,
        ..InterruptOrder::default()
    })
}

/// The stages that upstream's pods have passed since it stopped.
pub(crate) fn upstream_results<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    if !facts.record.inherited {
        return Vec::new();
    }
    let pods = facts.pods.iter().filter(|pod| pod.is_upstreams() && pod.succeeded() && !pod.is_interrupt());
    let results = pods.filter_map(|pod| {
        let package = facts.rollout.package(&pod.package).filter(|package| package.spec.version == pod.version)?;
        let entry = facts.state.0.get(&package.key)?;
        let is_open = entry.stage == pod.stages[0] && entry.state != State::Complete;
        let is_unclaimed = facts.record.attempt(&package.name).is_none();
        (is_open && is_unclaimed).then_some(Effect::PassStage { package, stage: entry.stage, restarts: pod.restarts })
    });
    results.collect()
}
