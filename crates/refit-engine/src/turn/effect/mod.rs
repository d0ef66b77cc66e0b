//! What a phase can ask for, and the one place where that changes the node's state, record and draft.

mod packages;

use std::collections::BTreeSet;
use std::mem::discriminant;

use refit_api::{NodeKey, Stage, State};

use super::facts::Permit;
use super::{Facts, Phase};
use crate::admission::{Checking, Disruption};
use crate::node::{Draft, cordon};
use crate::rollout::Package;
use crate::stored::Finding;
use crate::stored::{Arrivals, Attempt, Baseline, Change, DrainTimes, InterruptOrder, Outcome, Release};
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
    Checking(Checking),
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
    /// Packages no longer share a pod.
    GoSingly,

    /// By the name of a package.
    SetFinding(String, Option<Finding>),
    ForgetRepairs(String),
    /// Its checks have passed, so it is finished with no step.
    Match(&'a Package),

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

    /// Begins the first of the attempt's stages, and the installs of its riders.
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
    /// These files changed under a pod, which may have read either version.
    DoubtFiles(&'a Package, BTreeSet<String>),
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
    pub checking: Checking,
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
            // One serves all of the node's steps.
            Effect::Request(action @ (Action::Recheck(_) | Action::PatchNode(_)))
                if output.actions.iter().any(|known| discriminant(known) == discriminant(&action)) => {}
            Effect::Request(action) => output.actions.push(action),
            Effect::Wait(wait) if output.wait.as_ref().is_some_and(|known| known.reason <= wait.reason) => {}
            Effect::Wait(wait) => output.wait = Some(wait),
            Effect::AskForSlot => output.wants_slot = true,
            Effect::Signal(disruption) => output.disruption = Some(disruption),
            Effect::Checking(checking) => output.checking = checking,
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
            (record.unchecked, record.pulled, record.skips_pull, record.goes_singly) = Default::default();
        }
        Effect::SetBaseline(baseline) => facts.record.baseline = baseline,
        Effect::ExcuseDropped => facts.record.unchecked.retain(|name| rollout.package(name).is_some()),
        Effect::NotePulled(images) => facts.record.pulled.extend(images),
        Effect::SkipPull => facts.record.skips_pull = true,
        Effect::GoSingly => facts.record.goes_singly = true,
        Effect::SetFinding(package, Some(finding)) => _ = facts.record.findings.insert(package, finding),
        Effect::SetFinding(package, None) => _ = facts.record.findings.remove(&package),
        Effect::ForgetRepairs(package) => _ = facts.record.repairs.remove(&package),
        Effect::Match(package) => packages::match_already(facts, package),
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
            cordon::lift(draft, rollout);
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
        Effect::Start(package, attempt) => packages::start(facts, package, attempt),
        Effect::Update { package, attempt, restarts } => {
            packages::show(facts, &package.key, &attempt, restarts);
            facts.record.packages.entry(package.name.clone()).or_default().attempt = Some(attempt);
        }
        Effect::Drop(package) => {
            facts.record.turn.iter_mut().for_each(|turn| turn.is_cut_short |= rollout.package(&package).is_none());
            facts.record.packages.entry(package).and_modify(|record| record.attempt = None);
        }
        Effect::PassStage { package, stage, restarts } => packages::pass_stage(facts, package, stage, restarts),
        Effect::DoubtFiles(package, keys) => {
            let files = &mut facts.record.packages.entry(package.name.clone()).or_default().config;
            files.extend(keys.into_iter().map(|key| (key, String::new())));
        }
        Effect::SetEntry(package, stage, state) => packages::set_entry(facts, package, stage, state),
        Effect::Forget(key) => packages::forget(facts, &key),
        Effect::UpdateOrder { order, restarts } => {
            if let Some(key) = order.sharers.first().filter(|_| order.called_off.is_none()) {
                packages::show(facts, key, &order.attempt, restarts);
            }
            facts.phase = Phase::Interrupting(order);
        }
        Effect::PassInterrupt(order) => {
            order.sharers.iter().for_each(|key| packages::pass_interrupt(facts, key, order.interrupt.as_ref()))
        }
        Effect::Request(_)
        | Effect::Wait(_)
        | Effect::AskForSlot
        | Effect::Announce(_)
        | Effect::Signal(_)
        | Effect::Checking(_)
        | Effect::Time(..) => {}
    }
}
