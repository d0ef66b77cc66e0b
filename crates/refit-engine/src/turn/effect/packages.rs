//! How a package's state entry and its record change as it goes through its stages.

use refit_api::{Entry, Interrupt, NodeState, Stage, State};

use crate::digests::changed_keys;
use crate::rollout::Package;
use crate::stored::{Attempt, Change, Content, LastChange, PackageRecord};
use crate::turn::Facts;

pub(super) fn start(facts: &mut Facts, package: &Package, attempt: Attempt) {
    note_change(facts, false);
    let riders = facts.needs.iter().filter(|need| attempt.riders.contains(&need.package.name));
    for (rider, stage) in riders.map(|need| (need.package, need.stage)).collect::<Vec<_>>() {
        begin_stage(facts, rider, stage);
    }
    begin_stage(facts, package, attempt.stages[0]);
    facts.record.packages.entry(package.name.clone()).or_default().attempt = Some(attempt);
    facts.record.turn.iter_mut().for_each(|turn| turn.is_cut_short = false);
    (facts.record.change, facts.record.inherited) = (facts.record.change.max(Change::Begun), false);
}

fn begin_stage(facts: &mut Facts, package: &Package, stage: Stage) {
    // A version that is rolled back must not pass for installed. Any other downgrade of an image leaves it, as
    // upstream's does.
    if stage == Stage::Apply && (facts.rollout.is_rolled_back() || package.is_host()) {
        facts.state.0.retain(|_, entry| entry.name != package.name);
    }
    if facts.need_of(package).is_some_and(|need| need.interrupt.is_some()) {
        facts.record.unchecked.insert(package.name.clone());
    }
    count_repair(facts, package);
    let record = facts.record.packages.entry(package.name.clone()).or_default();
    record.is_spared = false;
    match stage {
        Stage::Apply | Stage::Upgrade => *record = PackageRecord::default(),
        Stage::Config => {
            record.changed.extend(changed_keys(&record.config, &package.config));
            record.interrupted &= !record.changed.is_empty();
        }
        // The uninstall of a version that has not reached this node takes the place of the one that has.
        Stage::Uninstall => _ = facts.state.0.remove(&NodeState::key(&package.name, &record.version)),
        _ => {}
    }
    (record.version, record.config) = (package.spec.version.clone(), package.config.clone());
    set_entry(facts, package, stage, State::InProgress);
}

/// The step answers what was found. The count of repairs is for one content.
fn count_repair(facts: &mut Facts, package: &Package) {
    let is_repair = facts.need_of(package).is_some_and(|need| need.is_repair);
    let record = &mut facts.record;
    let has_it = |own: &PackageRecord| own.version == package.spec.version && own.config == package.config;
    record.findings.remove(&package.name);
    if is_repair {
        *record.repairs.entry(package.name.clone()).or_default() += 1;
    } else if !record.packages.get(&package.name).is_some_and(has_it) {
        record.repairs.remove(&package.name);
    }
}

/// Leaves the package as a whole install would.
pub(super) fn match_already(facts: &mut Facts, package: &Package) {
    note_change(facts, true);
    let (version, config) = (package.spec.version.clone(), package.config.clone());
    let interrupted = package.spec.interrupt.is_some();
    let is_spared = facts.record.packages.get(&package.name).is_none_or(|earlier| earlier.is_spared);
    let record = PackageRecord { version, config, interrupted, is_spared, ..PackageRecord::default() };
    facts.record.packages.insert(package.name.clone(), record);
    facts.state.0.retain(|_, entry| entry.name != package.name);
    set_entry(facts, package, if interrupted { Stage::PostInterrupt } else { Stage::Config }, State::Complete);
}

/// Keeps what the node had before the change, which is what a rollback goes back to.
fn note_change(facts: &mut Facts, is_matched: bool) {
    let (rollout, record) = (facts.rollout, &mut facts.record);
    let goes_on = record.is_touched_by(&rollout.work) || record.is_unverified();
    let change = record.last_change.take().filter(|_| goes_on);
    let change = change.unwrap_or_else(|| LastChange { before: Content::of_record(record), ..LastChange::default() });
    let (revision, work) = (rollout.revision.clone(), rollout.work.clone());
    record.last_change = Some(LastChange { revision, work, is_matched, ..change });
}

pub(super) fn set_entry(facts: &mut Facts, package: &Package, stage: Stage, state: State) {
    let is_before_interrupt = matches!(stage, Stage::Apply | Stage::Upgrade | Stage::Config | Stage::Interrupt);
    let owes_interrupt = package.spec.interrupt.is_some()
        && facts.record.packages.get(&package.name).is_some_and(|record| !record.interrupted);
    facts.state.insert(Entry {
        name: package.name.clone(),
        version: package.spec.version.clone(),
        image: package.repository.clone(),
        container_sha: package.sha.clone(),
        stage,
        state,
        restarts: 0,
        interrupt_pending: is_before_interrupt && owes_interrupt && facts.rollout.flavor.reports_on_nodes(),
    });
}

/// Makes the entry say whether its attempt is failing.
pub(super) fn show(facts: &mut Facts, key: &str, attempt: &Attempt, restarts: u32) {
    let Some(entry) = facts.state.0.get_mut(key) else { return };
    if attempt.failure.is_some() {
        (entry.state, entry.restarts) = (State::Erroring, restarts.max(attempt.failed_attempts));
    } else if entry.state == State::Erroring {
        entry.state = State::InProgress;
    }
}

pub(super) fn pass_stage(facts: &mut Facts, package: &Package, stage: Stage, restarts: u32) {
    if let Some(entry) = facts.state.0.get_mut(&package.key) {
        (entry.stage, entry.state, entry.restarts) = (stage, State::Complete, restarts);
    }
    let Some(record) = facts.record.packages.get_mut(&package.name) else { return };
    match stage {
        Stage::Upgrade => facts.state.0.retain(|key, entry| entry.name != package.name || *key == package.key),
        Stage::Config => record.changed.retain(|key| package.spec.interrupts_for(key).next().is_some()),
        Stage::PostInterrupt => {
            record.owes_post_interrupt = false;
            facts.record.unchecked.remove(&package.name);
        }
        Stage::Uninstall if package.spec.interrupt.is_some() => {
            record.uninstall_interrupt.clone_from(&package.spec.interrupt);
            set_entry(facts, package, Stage::UninstallInterrupt, State::InProgress);
        }
        Stage::Uninstall => forget(facts, &package.key),
        _ => {}
    }
}

pub(super) fn pass_interrupt(facts: &mut Facts, key: &str, interrupt: Option<&Interrupt>) {
    let rollout = facts.rollout;
    let Some(entry) = facts.state.0.get_mut(key) else { return };
    if entry.stage == Stage::UninstallInterrupt {
        forget(facts, key);
    } else if entry.stage == Stage::Interrupt {
        (entry.state, entry.interrupt_pending) = (State::Complete, false);
        let package = rollout.package(&entry.name);
        facts.record.turn.iter_mut().for_each(|turn| turn.is_cut_short |= package.is_none());
        if let Some(record) = facts.record.packages.get_mut(&entry.name) {
            // An `interrupt` that was added since the order may ask for more than has been done.
            let is_for_files = !record.changed.is_empty() && !record.interrupted;
            let is_served = |own: &Interrupt| !is_for_files || interrupt.is_none_or(|done| done.kind >= own.kind);
            // A rollout that was removed by force has no spec to ask.
            record.interrupted = package.is_none_or(|package| package.spec.interrupt.as_ref().is_some_and(is_served));
            record.had_config_interrupt = is_for_files && !record.interrupted;
            record.owes_post_interrupt = true;
            record.changed.clear();
        }
    }
}

/// Every version goes: one left by a failed upgrade or a downgrade would later pass for installed.
pub(super) fn forget(facts: &mut Facts, key: &str) {
    if let Some(entry) = facts.state.0.remove(key) {
        facts.state.0.retain(|_, other| other.name != entry.name);
        facts.record.packages.remove(&entry.name);
        facts.record.unchecked.remove(&entry.name);
    }
}
