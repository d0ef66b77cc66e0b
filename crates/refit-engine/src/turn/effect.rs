//! What a phase can ask for, and the one place where that changes the node's state, record and draft.

use refit_api::{Entry, NodeKey, NodeState, Stage, State};

use super::facts::Permit;
use super::{Facts, Phase};
use crate::admission::Disruption;
use crate::digests::changed_keys;
use crate::node::{Draft, cordon};
use crate::rollout::Package;
use crate::stored::{Arrivals, Attempt, Baseline, Change, DrainTimes, InterruptOrder, Outcome, PackageRecord, Release};
use crate::stored::{Content, LastChange};
use crate::wait::Wait;
use crate::{Action, Notice, Span};

pub(crate) enum Effect<'a> {
    // These leave the node as it is.
    Request(Action),
    Wait(Wait),
    AskForSlot,
    /// It is published once the node's patch is stored.
    Announce(Notice),
    Signal(Disruption),
    /// Something that took from then until now, for the metrics.
    Time(Span, jiff::Timestamp),

    Enter(Phase),
    EndTurn(Outcome),
    /// The host is known to be as it should, so what was kept to judge it by is forgotten.
    CloseChange,
    SetBaseline(Option<Baseline>),
    /// Someone answers for the packages that have left the spec in mid-change.
    ExcuseDropped,
    /// Digests of images' names.
    NotePulled(Vec<String>),
    SkipPull,

    Cordon,
    Uncordon,
    /// Someone else has lifted the cordon.
    DropClaim {
        ends_drain: bool,
    },
    SetEmptied(bool),
    NoteArrivals(String, Arrivals),
    SetRelease(Option<Release>),
    Annotate(NodeKey, Option<String>),

    /// Begins the first of the attempt's stages.
    Start(&'a Package, Attempt),
    /// The attempt goes on, or has failed after that many restarts.
    Update {
        package: &'a Package,
        attempt: Attempt,
        restarts: u32,
    },
    /// Its pod becomes a stray, and its results are disregarded.
    Drop(String),
    PassStage {
        package: &'a Package,
        stage: Stage,
        restarts: u32,
    },
    /// The files changed under a pod, which may have read either version.
    DoubtFiles(&'a Package),
    SetEntry(&'a Package, Stage, State),
    /// Every version of the package with this state key.
    Forget(String),

    UpdateOrder {
        order: InterruptOrder,
        restarts: u32,
    },
    PassInterrupt(InterruptOrder),
}

/// What the effects have asked for, apart from changes to the node.
#[derive(Default)]
pub(super) struct Output {
    pub actions: Vec<Action>,
    /// The most urgent.
    pub wait: Option<Wait>,
    pub wants_slot: bool,
    pub disruption: Option<Disruption>,
}

/// `effect` if the node has a slot, and otherwise the request for one.
pub(super) fn with_permit<'a>(facts: &Facts, effect: impl FnOnce() -> Effect<'a>) -> Option<Effect<'a>> {
    match facts.permit {
        Permit::Granted => Some(effect()),
        Permit::None => Some(Effect::AskForSlot),
        Permit::Pending | Permit::Expired => None,
    }
}

pub(super) fn recheck<'a>(facts: &Facts) -> Effect<'a> {
    Effect::Request(Action::Recheck(facts.node.name.clone()))
}

pub(super) fn apply<'a>(effects: Vec<Effect<'a>>, facts: &mut Facts<'a>, draft: &mut Draft, output: &mut Output) {
    let mut is_changed = false;
    for effect in effects {
        match effect {
            Effect::Request(Action::Recheck(_)) if output.actions.iter().any(|a| matches!(a, Action::Recheck(_))) => {}
            Effect::Request(action) => output.actions.push(action),
            Effect::Wait(wait) if output.wait.as_ref().is_some_and(|known| known.reason <= wait.reason) => {}
            Effect::Wait(wait) => output.wait = Some(wait),
            Effect::AskForSlot => output.wants_slot = true,
            Effect::Signal(disruption) => output.disruption = Some(disruption),
            Effect::Announce(notice) => draft.announce(notice),
            Effect::Time(span, began) => draft.time(span, began),
            effect => {
                change(effect, facts, draft);
                is_changed = true;
            }
        }
    }
    if is_changed {
        facts.is_cordoned = draft.is_cordoned();
        facts.refresh();
    }
}

fn change<'a>(effect: Effect<'a>, facts: &mut Facts<'a>, draft: &mut Draft) {
    let (rollout, now) = (facts.rollout, facts.clock.now);
    match effect {
        Effect::Enter(phase) => {
            if let Some(order) = phase.order() {
                (facts.record.change, facts.record.inherited) = (Change::Interrupted, false);
                facts.record.turn.iter_mut().for_each(|turn| turn.reboots += u32::from(order.is_reboot()));
            }
            facts.phase = phase;
        }
        Effect::EndTurn(outcome) => {
            facts.permit = Permit::None;
            if let Some(turn) = &mut facts.record.turn {
                (turn.outcome, turn.ended) = (Some(outcome), Some(now));
            }
        }
        Effect::CloseChange => {
            let record = &mut facts.record;
            (record.change, record.inherited, record.baseline) = (Change::None, false, None);
            (record.unchecked, record.pulled, record.skips_pull) = Default::default();
        }
        Effect::SetBaseline(baseline) => facts.record.baseline = baseline,
        Effect::ExcuseDropped => facts.record.unchecked.retain(|name| rollout.package(name).is_some()),
        Effect::NotePulled(images) => facts.record.pulled.extend(images),
        Effect::SkipPull => facts.record.skips_pull = true,
        Effect::NoteArrivals(workload, arrivals) => {
            _ = facts.record.drain.as_mut().map(|times| times.arrivals.insert(workload, arrivals))
        }
        Effect::SetRelease(release) => facts.record.release = release,
        Effect::Cordon => {
            cordon::claim(draft, rollout);
            let times = facts.record.drain.get_or_insert(DrainTimes { cordoned: now, ..DrainTimes::default() });
            // The pods that came while the cordon was lifted had every right to.
            if !facts.is_cordoned {
                (times.cordoned, times.arrivals) = (now, Default::default());
            }
        }
        Effect::Uncordon => {
            cordon::release(draft, rollout);
            (facts.record.drain, facts.drain_started) = (None, None);
        }
        Effect::DropClaim { ends_drain } => {
            draft.annotate(rollout.key(NodeKey::Cordon), None);
            if ends_drain {
                facts.record.drain = None;
                draft.annotate(rollout.key(NodeKey::DrainBlocked), None);
            }
        }
        Effect::SetEmptied(is_empty) => {
            if let Some(times) = &mut facts.record.drain {
                times.emptied = is_empty.then_some(now);
            }
        }
        Effect::Annotate(key, value) => {
            if key == NodeKey::DrainStart {
                facts.drain_started = value.as_ref().and_then(|text| text.parse().ok());
            }
            draft.annotate(rollout.key(key), value.as_deref());
        }
        Effect::Start(package, attempt) => start(facts, package, attempt),
        Effect::Update { package, attempt, restarts } => {
            show(facts, &package.key, &attempt, restarts);
            facts.record.packages.entry(package.name.clone()).or_default().attempt = Some(attempt);
        }
        Effect::Drop(package) => {
            facts.record.turn.iter_mut().for_each(|turn| turn.is_cut_short |= rollout.package(&package).is_none());
            facts.record.packages.entry(package).and_modify(|record| record.attempt = None);
        }
        Effect::PassStage { package, stage, restarts } => pass_stage(facts, package, stage, restarts),
        Effect::DoubtFiles(package) => {
            let files = &mut facts.record.packages.entry(package.name.clone()).or_default().config;
            files.extend(changed_keys(files, &package.config).into_iter().map(|key| (key, String::new())));
        }
        Effect::SetEntry(package, stage, state) => set_entry(facts, package, stage, state),
        Effect::Forget(key) => forget(facts, &key),
        Effect::UpdateOrder { order, restarts } => {
            if let Some(key) = order.sharers.first().filter(|_| order.called_off.is_none()) {
                show(facts, key, &order.attempt, restarts);
            }
            facts.phase = Phase::Interrupting(order);
        }
        Effect::PassInterrupt(order) => order.sharers.iter().for_each(|key| pass_interrupt(facts, key)),
        Effect::Request(_)
        | Effect::Wait(_)
        | Effect::AskForSlot
        | Effect::Announce(_)
        | Effect::Signal(_)
        | Effect::Time(..) => {}
    }
}

fn start(facts: &mut Facts, package: &Package, attempt: Attempt) {
    let stage = attempt.stages[0];
    note_change(facts);
    // A version that is rolled back must not pass for installed. Any other downgrade leaves it, as upstream's does.
    if stage == Stage::Apply && facts.rollout.is_rolled_back() {
        facts.state.0.retain(|_, entry| entry.name != package.name);
    }
    if facts.needs.iter().any(|need| need.package.name == package.name && need.interrupt.is_some()) {
        facts.record.unchecked.insert(package.name.clone());
    }
    let record = facts.record.packages.entry(package.name.clone()).or_default();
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
    record.attempt = Some(attempt);
    facts.record.turn.iter_mut().for_each(|turn| turn.is_cut_short = false);
    (facts.record.change, facts.record.inherited) = (facts.record.change.max(Change::Begun), false);
    set_entry(facts, package, stage, State::InProgress);
}

/// Keeps what the node had before the change, which is what a rollback goes back to.
fn note_change(facts: &mut Facts) {
    let (rollout, record) = (facts.rollout, &mut facts.record);
    let goes_on = record.is_touched_by(&rollout.work) || record.is_unverified();
    let change = record.last_change.take().filter(|_| goes_on);
    let change = change.unwrap_or_else(|| LastChange { before: Content::of_record(record), ..LastChange::default() });
    record.last_change = Some(LastChange { revision: rollout.revision.clone(), work: rollout.work.clone(), ..change });
}

fn set_entry(facts: &mut Facts, package: &Package, stage: Stage, state: State) {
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
fn show(facts: &mut Facts, key: &str, attempt: &Attempt, restarts: u32) {
    let Some(entry) = facts.state.0.get_mut(key) else { return };
    if attempt.failure.is_some() {
        (entry.state, entry.restarts) = (State::Erroring, restarts.max(attempt.failed_attempts));
    } else if entry.state == State::Erroring {
        entry.state = State::InProgress;
    }
}

fn pass_stage(facts: &mut Facts, package: &Package, stage: Stage, restarts: u32) {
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

fn pass_interrupt(facts: &mut Facts, key: &str) {
    let rollout = facts.rollout;
    let Some(entry) = facts.state.0.get_mut(key) else { return };
    if entry.stage == Stage::UninstallInterrupt {
        forget(facts, key);
    } else if entry.stage == Stage::Interrupt {
        (entry.state, entry.interrupt_pending) = (State::Complete, false);
        if let Some(record) = facts.record.packages.get_mut(&entry.name) {
            // A rollout that was removed by force has no spec to ask.
            record.interrupted = rollout.package(&entry.name).is_none_or(|package| package.spec.interrupt.is_some());
            record.owes_post_interrupt = true;
            record.changed.clear();
        }
    }
}

/// Every version goes: one left by a failed upgrade or a downgrade would later pass for installed.
fn forget(facts: &mut Facts, key: &str) {
    if let Some(entry) = facts.state.0.remove(key) {
        facts.state.0.retain(|_, other| other.name != entry.name);
        facts.record.packages.remove(&entry.name);
        facts.record.unchecked.remove(&entry.name);
    }
}
