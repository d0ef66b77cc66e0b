//! `Interrupting`: the one interrupt that a node's packages share. A reboot is proven by the boot ID alone.

use jiff::Timestamp;
use refit_api::{Reason, Stage, State, digest};

use super::attempts::is_edited;
use super::drain::Drain;
use super::effect::recheck;
use super::{Effect, Facts, blocker, drain, failures, manual, queued, steps, strays, timing};
use crate::Span;
use crate::clock::to_the_second;
use crate::cluster::{PackagePod, Trouble};
use crate::stored::{Attempt, Handover, InterruptOrder, Outcome};
use crate::wait::Wait;

/// Marks the sharers' entries as upstream does: the first is in progress, and the others stand by.
pub(super) fn begin<'a>(facts: &Facts<'a>, order: &InterruptOrder) -> Vec<Effect<'a>> {
    let entries = facts.due_needs().filter(|need| order.sharers.contains(&need.package.key)).map(|need| {
        let stands_by = order.sharers[0] != need.package.key && need.stage == Stage::Interrupt;
        Effect::SetEntry(need.package, need.stage, if stands_by { State::Skipped } else { State::InProgress })
    });
    drain::work(facts).into_iter().chain(entries).collect()
}

fn pod_of<'a>(facts: &Facts<'a>, order: &InterruptOrder) -> Option<&'a PackagePod> {
    let upstreams =
        facts.pods.iter().copied().filter(|pod| order.inherited && pod.is_upstreams() && pod.is_interrupt());
    let upstreams = upstreams.filter(|pod| pod.is_live() || pod.succeeded());
    facts.pod_of(&order.attempt).or_else(|| upstreams.max_by_key(|pod| pod.created))
}

fn has_rebooted(facts: &Facts, order: &InterruptOrder) -> bool {
    order.is_reboot() && !facts.node.boot_id.is_empty() && facts.node.boot_id != order.boot
}

pub(super) fn is_proven(facts: &Facts, order: &InterruptOrder) -> bool {
    let finished = pod_of(facts, order).filter(|pod| pod.succeeded());
    // The reboot may have happened already, and then no earlier boot ID is known.
    let has_settled =
        |pod: &PackagePod| facts.clock.has_passed(pod.ended.unwrap_or(pod.created) + timing::INHERITED_REBOOT);
    let has_happened = match order.is_reboot() {
        true => has_rebooted(facts, order) || order.inherited && finished.is_some_and(has_settled),
        false => finished.is_some() || order.handover == Handover::Released,
    };
    // A node that is let go while it is down keeps its proof, or it would be rebooted again on its return.
    has_happened && (facts.is_usable() || blocker::is_ignored_and_down(facts))
}

/// Takes in what has become of the interrupt, short of its proof.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let Some(order) = facts.phase.order() else { return Vec::new() };
    if let Some(called_off) = order.called_off {
        return Vec::from_iter(review_called_off(facts, order, called_off));
    }
    if is_proven(facts, order) {
        let span = if order.is_reboot() { Span::Reboot } else { Span::Stage(Stage::Interrupt) };
        return vec![Effect::Time(span, order.attempt.since)];
    }
    let (pod, now) = (pod_of(facts, order), facts.clock.now);
    let mut next = order.clone();
    if should_call_off(facts, order, pod) {
        next.called_off = Some(now);
    } else if order.attempt.failure.is_some() && facts.is_retried() && !facts.may_get_late_pod() {
        next = retried(order, now);
    } else if order.is_reboot() {
        next.attempt = supervise_reboot(facts, order, pod);
    } else {
        let package = facts.rollout.packages.iter().find(|package| order.sharers.first() == Some(&package.key));
        next.attempt =
            failures::supervise(facts, &order.attempt, pod, package, failures::stage_timeout(facts, package));
    }
    let is_news = next != *order || next.attempt.failure.is_some();
    Vec::from_iter(is_news.then(|| Effect::UpdateOrder { order: next, restarts: pod.map_or(0, |pod| pod.restarts) }))
}

/// The pod of a failing reboot may outlast its calling off, as under an invalid spec, and get through after all.
fn review_called_off<'a>(facts: &Facts<'a>, order: &InterruptOrder, called_off: Timestamp) -> Option<Effect<'a>> {
    order.attempt.failure.as_ref().filter(|failure| order.is_reboot() && failure.reason != Reason::RebootTimeout)?;
    let pod = facts.pod_of(&order.attempt).filter(|pod| !pod.terminating)?;
    let mut next = InterruptOrder { called_off: Some(facts.clock.now), ..order.clone() };
    if pod.succeeded() {
        next.attempt.failure = None;
    } else if !pod.is_live() || !facts.clock.has_passed(called_off + timing::FAILING_REBOOT) {
        return None;
    }
    Some(Effect::UpdateOrder { order: next, restarts: 0 })
}

/// The serial stays, so that the agent interrupts only if it has not done so, unless a reboot has come to nothing.
fn retried(order: &InterruptOrder, now: Timestamp) -> InterruptOrder {
    let has_timed_out = order.attempt.failure.as_ref().is_some_and(|failure| failure.reason == Reason::RebootTimeout);
    let id = digest(&order.attempt.id);
    let serial = if has_timed_out { format!("retry-{id}") } else { order.serial.clone() };
    let attempt = Attempt { id, since: now, failed_attempts: 0, evictions: 0, failure: None, ..order.attempt.clone() };
    InterruptOrder { attempt, serial, inherited: false, ..order.clone() }
}

fn supervise_reboot(facts: &Facts, order: &InterruptOrder, pod: Option<&PackagePod>) -> Attempt {
    // The reboot itself ends the container, with any exit code, and the next boot starts it once more.
    let is_failing = |pod: &&PackagePod| match pod.trouble {
        Some(Trouble::Exited { .. }) => pod.restarts > 2,
        Some(Trouble::Rejected { .. }) => pod.ended.is_none(),
        _ => pod.is_stuck(),
    };
    let mut attempt = match facts.is_usable() {
        true => failures::supervise(facts, &order.attempt, pod.filter(is_failing), None, None),
        false => order.attempt.clone(),
    };
    // The time runs from the pod's creation, so a node that is up and has yet to get one is not late.
    if pod.is_none() && (facts.is_usable() || facts.may_have_unseen_pod(&attempt)) {
        return attempt;
    }
    let timeout = facts.rollout.reboot_timeout();
    let began = pod.map_or(attempt.since, |pod| pod.created.max(attempt.since));
    if facts.clock.has_passed(timeout.after(began)) {
        let message = format!("the node is not Ready with a new boot ID {timeout} after its reboot was ordered");
        attempt.failure.get_or_insert(Wait::new(Reason::RebootTimeout, message));
    }
    attempt
}

/// An interrupt that is no longer wanted still plays out while its pod is healthy.
fn should_call_off(facts: &Facts, order: &InterruptOrder, pod: Option<&PackagePod>) -> bool {
    let (rollout, attempt) = (facts.rollout, &order.attempt);
    let entry = order.sharers.first().and_then(|key| facts.state.0.get(key));
    let is_withdrawn = entry.is_none_or(|entry| !entry.stage.is_interrupt() || is_edited(entry, attempt));
    let is_outdated =
        attempt.fingerprint != rollout.revision || rollout.deleting && attempt.stages == [Stage::Interrupt];
    let has_failed = attempt.failure.is_some();
    let is_healthy = pod.is_some() && !has_failed;
    if facts.is_leaving {
        return !is_healthy || blocker::is_ignored_and_down(facts);
    }
    // A node that is down may be in this very reboot, and must not be given another.
    (is_withdrawn || is_outdated && has_failed) && !is_healthy && facts.is_usable()
}

/// Until when a reboot that was called off may still take the node down.
fn last_chance(facts: &Facts, order: &InterruptOrder, called_off: Timestamp) -> Timestamp {
    let failure = order.attempt.failure.as_ref().map(|failure| failure.reason);
    match failure {
        _ if !order.is_reboot() || blocker::is_ignored_and_down(facts) => called_off,
        // The pod may have run only now: a kubelet that has been away starts it when it returns.
        // And a node that has only just gone down may be in this very reboot.
        Some(Reason::RebootTimeout) => {
            let changed = facts.node.condition("Ready").and_then(|ready| ready.last_transition_time);
            let least = if facts.node.is_ready() { called_off + timing::FAILING_REBOOT } else { called_off };
            least.max(facts.rollout.reboot_timeout().after(changed.unwrap_or(facts.node.created)))
        }
        Some(_) if facts.is_usable() => called_off + timing::FAILING_REBOOT,
        _ => facts.rollout.reboot_timeout().after(called_off),
    }
}

/// However late it is back, its boot ID must be compared, or it would be rebooted again.
fn is_down_in_its_reboot(facts: &Facts, order: &InterruptOrder) -> bool {
    let is_let_go = facts.is_leaving || facts.needs.is_empty() && blocker::is_ignored_and_down(facts);
    order.is_reboot() && !facts.is_usable() && !is_let_go
}

/// Whether all that is missing for [`can_abandon`] is a fresh look at the node's pods.
fn has_waited_out(facts: &Facts, order: &InterruptOrder) -> bool {
    let Some(called_off) = order.called_off.filter(|_| !is_down_in_its_reboot(facts, order)) else { return false };
    let may_still_run = |pod: &PackagePod| pod.is_live() && (facts.is_usable() || !pod.terminating);
    let has_pod = facts.pod_of(&order.attempt).is_some_and(may_still_run);
    facts.clock.has_passed(last_chance(facts, order, called_off)) && !has_pod && !facts.may_get_late_pod()
}

pub(super) fn can_abandon(facts: &Facts, order: &InterruptOrder) -> bool {
    has_waited_out(facts, order) && facts.is_confirmed()
}

/// The outcome of a turn that cannot end yet, as its interrupt is outstanding, and must not hold up its batch.
pub(super) fn early_outcome(facts: &Facts) -> Option<Outcome> {
    facts.phase.order()?;
    if failures::of(facts).is_some() && facts.rollout.goes_on_after_failures() {
        return Some(Outcome::Failed);
    }
    let is_going_nowhere = blocker::is_ignored_and_down(facts) || failures::of(facts).is_some();
    (blocker::yields(facts) && is_going_nowhere).then_some(Outcome::Withdrawn)
}

pub(super) fn work<'a>(facts: &Facts<'a>, order: &InterruptOrder) -> Vec<Effect<'a>> {
    if let Some(called_off) = order.called_off {
        return vec![wait_out(facts, order, called_off)];
    }
    let mut effects = drain::work(facts);
    if order.attempt.failure.is_none() && queued::wants_slot(facts) {
        effects.push(Effect::AskForSlot);
    }
    let pod = pod_of(facts, order);
    if order.is_reboot() && (pod.is_some() || !facts.is_usable()) {
        effects.push(Effect::Wait(Wait::new(Reason::Rebooting, "the node is rebooting")));
    }
    match pod {
        _ if has_rebooted(facts, order) || order.handover != Handover::NotYet => {}
        Some(pod) => effects.extend(must_recall(facts, order, pod).then(|| strays::deletion(pod, None))),
        None => effects.extend(launch(facts, order)),
    }
    effects
}

fn wait_out<'a>(facts: &Facts<'a>, order: &InterruptOrder, called_off: Timestamp) -> Effect<'a> {
    let until = last_chance(facts, order, called_off);
    if has_waited_out(facts, order) {
        recheck(facts)
    } else if !facts.clock.has_passed(until) {
        let message = format!("its reboot was ordered, so it waits for a new boot ID until {}", to_the_second(until));
        Effect::Wait(Wait::new(Reason::Rebooting, message))
    } else if is_down_in_its_reboot(facts, order) {
        Effect::Wait(Wait::new(
            Reason::NodeNotReady,
            "the node is not Ready, and may be in the reboot that was ordered",
        ))
    } else {
        Effect::Wait(Wait::new(Reason::PodsTerminating, "its package pods have yet to stop"))
    }
}

/// Someone has lifted the cordon, or a pod has landed: what has not begun must not begin now.
fn must_recall(facts: &Facts, order: &InterruptOrder, pod: &PackagePod) -> bool {
    let is_between_tries = order.attempt.failure.is_some() && pod.trouble.is_some();
    let can_be_recalled = pod.is_live() && !pod.terminating && !pod.of_job && (!pod.started || is_between_tries);
    let is_in_service = !facts.node.unschedulable || !facts.occupants().allow_an_interrupt();
    can_be_recalled && (is_in_service || matches!(facts.drain, Drain::Withheld(Some(_)) | Drain::Waiting(_)))
}

fn launch<'a>(facts: &Facts<'a>, order: &InterruptOrder) -> Option<Effect<'a>> {
    if facts.drain != Drain::Done || !failures::is_due(facts, &order.attempt) {
        return None;
    }
    if let Some(wait) = other_packages(facts) {
        return Some(Effect::Wait(wait));
    }
    // The quorum is judged by other nodes, and only the watch tells of those.
    if facts.node.is_control_plane() && !facts.requests.has_watched(facts.node) {
        return Some(Effect::Wait(Wait::stale_view()));
    }
    if !facts.is_confirmed() {
        return Some(recheck(facts));
    }
    if order.is_manual() {
        return Some(manual::hand_over(order));
    }
    let interrupt = order.interrupt.clone().map(|interrupt| (interrupt, order.serial.clone()));
    steps::create_pod(facts, order.sharers.first()?, &order.attempt, interrupt)
}

pub(super) fn waits_for(rollout: &str) -> Wait {
    Wait::new(Reason::OtherPackages, format!("the interrupt waits for a package of rollout {rollout}"))
}

/// An interrupt would cut short any package that is at work on the node, whichever rollout it is of.
pub(super) fn other_packages(facts: &Facts) -> Option<Wait> {
    let mut pods = facts.view.package_pods.on(&facts.node.name);
    let at_work = pods.find(|pod| pod.is_live() && !(pod.is_interrupt() && pod.terminating));
    let upstreams = facts.has_upstream_work().then_some(facts.rollout.name.as_str());
    at_work.map(|pod| pod.rollout.as_str()).or(facts.neighbours.stepping).or(upstreams).map(waits_for)
}
