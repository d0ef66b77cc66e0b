//! Reads what a rollout has stored on a node into [`Facts`], and writes it back.

use refit_api::{Flavor, NodeKey, NodeState, Reason, Stage};

use super::facts::Permit;
use super::{Facts, Phase, Scene, reapply, timing};
use crate::admission::Activity;
use crate::compat::{self, Origin};
use crate::need::needs;
use crate::node::{Draft, cordon};
use crate::rollout::{Package, Rollout};
use crate::stored::{Change, InterruptOrder, Outcome, Record, Turn, is_later_format, stored_compartment};
use crate::wait::Wait;

/// What is on the node before the decision. A part that does not parse is empty here.
pub(super) struct Stored {
    pub state: NodeState,
    /// Without its interrupt, like that of the facts.
    pub record: Record,
    pub order: Option<InterruptOrder>,
    is_state_readable: bool,
    /// The state has fields that an earlier rollout left in it.
    has_leftovers: bool,
}

pub(super) struct Loaded<'a> {
    pub facts: Facts<'a>,
    pub stored: Stored,
    /// Why the rollout can do nothing here at all. The node then stays as it is, and goes on counting.
    pub hindrance: Option<(Activity, Option<Wait>)>,
}

pub(super) fn has_traces(scene: &Scene) -> bool {
    let (keys, node) = (&scene.rollout.keys, scene.node);
    let is_marked = |flavor| {
        [NodeKey::Status, NodeKey::Cordon].iter().any(|key| node.annotations.contains_key(keys.of(flavor, *key)))
    };
    Flavor::ALL.into_iter().any(is_marked)
        || node.annotations.contains_key(&keys.record)
        || node.condition(&keys.not_ready).is_some()
        || !scene.pods.is_empty()
        || scene.pull_pods().next().is_some()
        || scene.check_pods().next().is_some()
        || scene.slot().is_some()
}

pub(super) fn load<'a>(scene: Scene<'a>, record: Result<Record, String>, draft: &mut Draft) -> Loaded<'a> {
    let rollout = scene.rollout;
    // Nothing is done to a node until a deletion is sure to wait for the cleanup.
    let can_act = rollout.deleting || !rollout.is_invalid() && scene.account.is_some() && rollout.has_finalizer;
    if can_act {
        compat::rename_keys(draft, rollout);
    }
    let state = draft.annotation(rollout.key(NodeKey::NodeState)).map_or(Ok(NodeState::default()), NodeState::parse);
    let state = state.map_err(|error| error.to_string());
    let malformed = malformed(&scene, draft, &state, &record);
    let is_record_readable = record.is_ok();
    let is_state_readable = state.is_ok();
    let (mut state, mut record) = (state.unwrap_or_default(), record.unwrap_or_default());
    let mut stored =
        Stored { state: state.clone(), record: record.clone(), order: None, is_state_readable, has_leftovers: false };
    stored.order = stored.record.interrupt.take();
    if is_record_readable {
        reapply::note_boot(&scene, &mut record);
    }
    let hindrance = match malformed {
        _ if !can_act => Some((Activity::Suspended, rollout.fault.clone())),
        // Its machine is back too late. `refit retry` puts back what it had.
        _ if record.turn.is_none() && scene.is_lost_machine() => Some((Activity::Idle, None)),
        Some(wait) => Some((Activity::Unreadable, Some(wait))),
        None => None,
    };
    if hindrance.is_some() {
        // Whoever has lifted the cordon may set their own before the spec is mended.
        if rollout.is_invalid() && record.drain.is_some() && !draft.is_cordoned() {
            draft.annotate(rollout.key(NodeKey::Cordon), None);
        }
        let phase = Phase::take_from(&mut record);
        return Loaded { facts: Facts::new(scene, phase, state, record), stored, hindrance };
    }

    let origin = Origin::of(draft, rollout);
    stored.has_leftovers = matches!(&origin, Origin::EarlierRollout(left) if !left.is_empty());
    compat::adopt(&scene, origin, &mut state, &mut record);
    reapply::forget_what_was_undone(&scene, &mut state, &mut record, draft);
    let phase = Phase::take_from(&mut record);
    carry_success_over(&scene, &state, &mut record);
    let permit = take_slot(&scene, &phase, &mut record);
    let mut facts = Facts::new(scene, phase, state, record);
    facts.permit = permit;
    facts.is_cordoned = draft.is_cordoned();
    facts.drain_started = draft.annotation(rollout.key(NodeKey::DrainStart)).and_then(|text| text.parse().ok());
    facts.record.change = facts.record.change.max(evident_change(&facts));
    facts.refresh();
    Loaded { facts, stored, hindrance: None }
}

/// What does not parse is left alone, unless it is only in the way of a cleanup.
fn malformed(
    scene: &Scene,
    draft: &Draft,
    state: &Result<NodeState, String>,
    record: &Result<Record, String>,
) -> Option<Wait> {
    let rollout = scene.rollout;
    let (key, cause) = match (state, record) {
        (_, Err(cause)) => (rollout.keys.record.as_str(), cause),
        (Err(cause), _) => (rollout.key(NodeKey::NodeState), cause),
        _ => return None,
    };
    let is_member = scene.is_selected || record.as_ref().is_ok_and(Record::is_unverified);
    let has_work = !rollout.deleting || rollout.packages.iter().any(|package| package.uninstall);
    let is_newer = draft.annotation(&rollout.keys.record).is_some_and(is_later_format);
    let wait = Wait::new(Reason::NodeStateMalformed, format!("annotation {key} does not parse: {cause}"));
    (is_member && has_work || is_newer).then_some(wait)
}

/// A node may finish in the moment that it gets a new slot. An empty turn must not take the place of its success.
fn carry_success_over(scene: &Scene, state: &NodeState, record: &mut Record) {
    let Some((account, slot)) = scene.account.zip(scene.slot()) else { return };
    let is_overtaken = record.turn.as_ref().is_some_and(|turn| {
        turn.outcome == Some(Outcome::Succeeded) && turn.epoch == account.run.epoch && turn.ticket < slot.ticket
    });
    if is_overtaken && !scene.is_ledger_behind && needs(scene.rollout, state, record).is_empty() {
        record.turn.iter_mut().for_each(|turn| turn.ticket = slot.ticket);
    }
}

/// Opens a turn for a new slot, and keeps an open one in step with its slot.
fn take_slot(scene: &Scene, phase: &Phase, record: &mut Record) -> Permit {
    let Some((account, slot)) = scene.account.zip(scene.slot()) else { return Permit::None };
    let is_new = slot.is_active() && record.turn.as_ref().is_none_or(|turn| turn.ticket < slot.ticket);
    let is_ours = record.has_open_turn() && record.turn.as_ref().is_some_and(|turn| turn.ticket == slot.ticket);
    if !is_new && !is_ours {
        return Permit::None;
    }
    // A slot whose outcome has been counted is good only for a node that goes on counting without it.
    let counts_by_itself = phase.order().is_some() || record.drain.is_some() && scene.node.unschedulable;
    if !slot.is_active() && !counts_by_itself {
        return Permit::None;
    }
    if scene.is_ledger_behind {
        return Permit::Pending;
    }
    let (run, compartment) = (&account.run, slot.compartment());
    record.turn = Some(Turn {
        ticket: slot.ticket,
        epoch: run.epoch,
        number: slot.number,
        work: run.work.clone(),
        batch: match &record.turn {
            Some(turn) if is_ours && turn.epoch == run.epoch => turn.batch,
            _ => run.batches.get(compartment).map_or(0, |batches| batches.started),
        },
        compartment: stored_compartment(compartment),
        domain: slot.domain.clone(),
        peers: slot.peers.clone(),
        is_cut_short: is_ours && record.turn.as_ref().is_some_and(|turn| turn.is_cut_short),
        reboots: record.turn.as_ref().filter(|_| is_ours).map_or(0, |turn| turn.reboots),
        outcome: None,
        ended: None,
        unknown: record.turn.take().map(|turn| turn.unknown).unwrap_or_default(),
    });
    if is_new && slot.replays.is_some() {
        let in_doubt = scene.rollout.packages.iter().filter(|package| may_be_half_done(scene.rollout, package));
        record.unchecked.extend(in_doubt.map(|package| package.name.clone()));
        record.change = record.change.max(Change::Begun);
    }
    let is_late = scene.rollout.paused || slot.since + timing::SLOT < scene.clock.now;
    let is_untouched = !record.is_unverified() && (record.drain.is_none() || !scene.node.unschedulable);
    match () {
        () if is_new && is_late && is_untouched => Permit::Expired,
        () if run.work != scene.rollout.work => Permit::Pending,
        () => Permit::Granted,
    }
}

/// Whether a turn that has left no trace is taken to have been at work on the package. One that the spec takes off may
/// have been gone for long. One that a rollback takes off may have just been installed.
fn may_be_half_done(rollout: &Rollout, package: &Package) -> bool {
    if package.uninstall { rollout.is_rolled_back() } else { package.spec.interrupt.is_some() }
}

/// How far the host has been changed, as far as can be told without `Record::change`: in what upstream
/// has left, and in records from before that field.
fn evident_change(facts: &Facts) -> Change {
    let is_upstreams = facts.record.turn.is_none()
        && (cordon::is_claimed(facts.node, facts.rollout)
            || facts.pods.iter().any(|p| p.is_upstreams() && p.is_live()));
    if facts.phase.order().is_some() {
        return Change::Interrupted;
    }
    if !is_upstreams && facts.record.drain.is_none() {
        return if facts.attempts().next().is_some() { Change::Begun } else { Change::None };
    }
    let needs = needs(facts.rollout, &facts.state, &facts.record);
    let has_an_entry = needs.iter().any(|need| facts.state.0.contains_key(&need.package.key));
    if needs.iter().any(|need| need.stage == Stage::PostInterrupt) {
        Change::Interrupted
    } else if facts.attempts().next().is_some() || is_upstreams && has_an_entry {
        Change::Begun
    } else {
        Change::None
    }
}

pub(super) fn save(facts: &Facts, stored: &Stored, activity: Activity, draft: &mut Draft) {
    let rollout = facts.rollout;
    if activity == Activity::Retired {
        return erase(facts, stored, draft);
    }
    if facts.state != stored.state || stored.has_leftovers {
        draft.annotate(rollout.key(NodeKey::NodeState), Some(&facts.state.to_annotation()));
    }
    if facts.record != stored.record || facts.phase.order() != stored.order.as_ref() {
        let record = Record { interrupt: facts.phase.order().cloned(), ..facts.record.clone() };
        draft.annotate(&rollout.keys.record, record.into_annotation().as_deref());
    }
}

/// The state stays if it has entries, as a sign that files may remain. A command leaves none.
fn erase(facts: &Facts, stored: &Stored, draft: &mut Draft) {
    let rollout = facts.rollout;
    draft.annotate(&rollout.keys.record, None);
    if !stored.is_state_readable {
        return;
    }
    if facts.state.0.is_empty() || rollout.one_off.is_some() {
        draft.annotate(rollout.key(NodeKey::NodeState), None);
        draft.annotate(rollout.key(NodeKey::Version), None);
    } else if let Some(text) = compat::state_with_records(&facts.state, &facts.record.packages) {
        draft.annotate(rollout.key(NodeKey::NodeState), Some(&text));
        // The next rollout of this name looks for records only where Refit has signed.
        draft.annotate(rollout.key(NodeKey::Version), Some(rollout.flavor.operator_version()));
    } else if facts.state != stored.state {
        draft.annotate(rollout.key(NodeKey::NodeState), Some(&facts.state.to_annotation()));
    }
}
