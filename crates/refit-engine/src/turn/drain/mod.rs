//! Cordons and empties a node, and keeps it so for as long as an interrupt is due.

mod arrivals;
mod budgets;
mod evictions;
mod occupants;
pub(super) mod release;
mod surge;
pub(super) mod timeout;

use refit_api::Reason;

pub(super) use self::budgets::ailment;
pub(crate) use self::budgets::{held_by_budget, waits_for_another_node};
pub(crate) use self::occupants::Occupants;
pub(crate) use self::surge::surging_deployment;
use super::facts::Permit;
use super::{Effect, Facts, steps};
use crate::Span;
use crate::admission::Disruption;
use crate::cluster::Quorum;
use crate::compat::ignore_label;
use crate::node::cordon::{is_claimed, is_cordoned_by_someone_else};
use crate::stored::{Change, Outcome};
use crate::wait::{Wait, some_of};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Drain {
    /// No interrupt is to come, or the node is blocked, or its images come first.
    NotNeeded,
    /// The node may be drained, but other packages run first.
    Later,
    NeedsSlot,
    /// The ledger or a ConfigMap has yet to catch up, or the control plane cannot spare the node.
    Withheld(Option<Wait>),
    /// Cordoned, and not to be emptied yet.
    Waiting(Wait),
    Evicting,
    TimedOut(Wait),
    /// It has timed out, and the node is to be given back.
    GivenBack(Wait),
    /// The cordon is stored, and the pods are gone.
    Done,
}

impl Drain {
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Evicting | Self::TimedOut(_) | Self::GivenBack(_))
    }

    pub fn is_due(&self) -> bool {
        !matches!(self, Self::NotNeeded | Self::Later)
    }
}

/// Whether the next thing to happen on the node needs it drained.
fn is_imminent(facts: &Facts) -> bool {
    match facts.phase.order() {
        Some(order) => order.called_off.is_none(),
        None => facts.due_needs().any(|need| need.interrupt.is_some()),
    }
}

pub(super) fn state(facts: &Facts) -> Drain {
    if !facts.is_disruptive() || facts.blocker.is_some() || facts.pull.is_needed() {
        return Drain::NotNeeded;
    }
    // A failed node that is still out goes on counting, so it needs no new slot to stay drained.
    let stays_out = facts.record.drain.is_some() && super::failures::remain(facts);
    let refusal = match facts.permit {
        Permit::None if !stays_out => Some(Drain::NeedsSlot),
        Permit::Pending | Permit::Expired if !stays_out => Some(Drain::Withheld(None)),
        // A step that could not run for lack of its files is no reason to empty the node.
        _ if facts.record.drain.is_none() && steps::missing_files(facts).next().is_some() => {
            Some(Drain::Withheld(None))
        }
        _ => quorum_wait(facts).map(|wait| Drain::Withheld(Some(wait))),
    };
    if !is_imminent(facts) {
        return if refusal.is_none() { Drain::Later } else { Drain::NotNeeded };
    }
    if let Some(refusal) = refusal {
        return refusal;
    }
    if let Some(wait) = protected_wait(facts).or_else(|| load_balancer_wait(facts)) {
        return Drain::Waiting(wait);
    }
    if let Some(ending) = timeout::ending(facts) {
        return ending;
    }
    if facts.occupants().allow_an_interrupt() && facts.node.unschedulable { Drain::Done } else { Drain::Evicting }
}

fn quorum_wait(facts: &Facts) -> Option<Wait> {
    let name = &facts.node.name;
    if !facts.node.is_control_plane() {
        return None;
    }
    let has_the_turn = facts.ledger.control_plane.as_ref() == Some(name);
    let turn = (!has_the_turn).then(|| "control-plane nodes are interrupted one at a time".to_owned());
    Quorum::of(facts.view).objection(name).or(turn).map(|message| Wait::new(Reason::ControlPlane, message))
}

/// The pods that match `podNonInterruptLabels`, by name.
pub(super) fn protected_pods<'a>(facts: &Facts<'a>) -> Vec<&'a str> {
    let (view, node) = (facts.view, &facts.node.name);
    let pods = view.cluster.pods_on(node).iter().filter(|pod| facts.rollout.protects(pod));
    let mut keys: Vec<_> = pods.map(|pod| pod.key.as_str()).collect();
    keys.retain(|key| view.package_pods.on(node).all(|package| package.key != *key));
    keys.sort_unstable();
    keys
}

/// Whether a drain of the node would have to let some pod run to its end.
pub(super) fn would_wait_for_pods(facts: &Facts) -> bool {
    !protected_pods(facts).is_empty() || facts.rollout.may_wait_for_pods() && is_held_by_a_rule(facts)
}

fn is_held_by_a_rule(facts: &Facts) -> bool {
    let mut pods = facts.occupants().in_the_way.iter();
    pods.any(|(pod, handling)| evictions::awaited(facts, pod, *handling).is_some())
}

fn protected_wait(facts: &Facts) -> Option<Wait> {
    let pods = Some(protected_pods(facts)).filter(|pods| !pods.is_empty())?;
    Some(Wait::new(
        Reason::NonInterruptPod,
        format!("pods that must not be interrupted still run: {}", some_of(pods, 3)),
    ))
}

fn load_balancer_wait(facts: &Facts) -> Option<Wait> {
    let cordoned = facts.record.drain.as_ref().map_or(facts.clock.now, |times| times.cordoned);
    let is_over = facts.clock.has_passed(facts.rollout.drain.load_balancer_wait?.after(cordoned));
    (!is_over).then(|| Wait::new(Reason::LoadBalancerWait, "load balancers are given time to drop the node"))
}

/// Whether the node is in mid-change, and no drain that is due would cordon it. Only `refit node ignore` lets it go.
fn must_stay_out(facts: &Facts) -> bool {
    let is_unchecked = facts.record.change == Change::Interrupted && !is_imminent(facts) && !facts.is_done();
    let is_half_changed = facts.is_unfit_for_workloads() && !facts.drain.is_due() && facts.phase.order().is_none();
    let is_let_go = ignore_label(facts.node).is_some() || !facts.rollout.is_running();
    facts.record.drain.is_some() && (is_unchecked || is_half_changed) && !is_let_go
}

/// Takes in what people have done to the drain.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = Vec::new();
    // Whoever lifted the cordon may set their own later. If ours is set again, so is the claim.
    if !facts.is_cordoned && must_stay_out(facts) {
        effects.push(Effect::Cordon);
    } else if !facts.is_cordoned && (facts.record.drain.is_some() || is_claimed(facts.node, facts.rollout)) {
        let has_stepped_back = facts.record.outcome() == Some(Outcome::Withdrawn) && !facts.record.is_unverified();
        effects.push(Effect::DropClaim { ends_drain: !is_imminent(facts) || has_stepped_back });
    }
    // Another rollout has set it again, and would lift it when its own work is done.
    let is_unclaimed = facts.record.drain.is_some() && !is_claimed(facts.node, facts.rollout);
    if is_unclaimed && facts.is_cordoned && !is_cordoned_by_someone_else(facts.node) {
        effects.push(Effect::Cordon);
    }
    effects.extend(timeout::review(facts));
    effects.extend(arrivals::review(facts));
    effects.extend(release::review(facts));
    effects
}

pub(super) fn disruption_ahead(facts: &Facts) -> Disruption {
    if facts.is_disruptive() { Disruption::Ahead } else { Disruption::None }
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = match &facts.drain {
        Drain::NotNeeded | Drain::Withheld(None) => return Vec::new(),
        Drain::NeedsSlot => return vec![Effect::AskForSlot],
        Drain::Withheld(Some(wait)) => return vec![Effect::Wait(wait.clone())],
        // Once a batch begins to evict, all its nodes are cordoned, so that no replacement lands on one.
        Drain::Later if facts.signals.is_evicting => cordon(facts),
        Drain::Later => Vec::new(),
        Drain::Waiting(wait) | Drain::TimedOut(wait) | Drain::GivenBack(wait) => {
            cordon(facts).into_iter().chain(progress(facts)).chain([Effect::Wait(wait.clone())]).collect()
        }
        Drain::Evicting | Drain::Done => cordon(facts)
            .into_iter()
            .chain(progress(facts))
            .chain(timeout::start_or_stop(facts))
            .chain(evictions::work(facts))
            .collect(),
    };
    effects.push(Effect::Signal(disruption(facts)));
    effects
}

fn cordon<'a>(facts: &Facts) -> Vec<Effect<'a>> {
    let is_in_place = facts.node.unschedulable && facts.record.drain.is_some();
    if is_in_place { Vec::new() } else { vec![Effect::Cordon] }
}

/// Whether all that the drain may still lack is its cordon, which goes with the node's next patch.
pub(super) fn is_empty(facts: &Facts) -> bool {
    facts.drain == Drain::Done || facts.drain == Drain::Evicting && facts.occupants().allow_an_interrupt()
}

/// Notes when the node became empty, or that it no longer is.
fn progress<'a>(facts: &Facts) -> Vec<Effect<'a>> {
    let times = facts.record.drain.as_ref();
    let was_empty = times.is_some_and(|times| times.emptied.is_some());
    match (was_empty, is_empty(facts)) {
        (false, true) => {
            let cordoned = times.map_or(facts.clock.now, |times| times.cordoned);
            vec![Effect::SetEmptied(true), Effect::Time(Span::Drain, cordoned)]
        }
        (true, false) => vec![Effect::SetEmptied(false)],
        _ => Vec::new(),
    }
}

fn disruption(facts: &Facts) -> Disruption {
    let is_protected = matches!(&facts.drain, Drain::Waiting(wait) if wait.reason == Reason::NonInterruptPod);
    let evicts = facts.drain.is_under_way() && !is_protected && !facts.occupants().in_the_way.is_empty();
    // A node that cannot be written to must not hold up the others' evictions.
    let owes_cordon = !facts.node.unschedulable && facts.requests.refusal(&facts.node.name).is_none();
    match (owes_cordon, evicts) {
        (true, true) => Disruption::CordonThenEvict,
        (true, false) => Disruption::Cordon,
        (false, true) => Disruption::Evict,
        (false, false) => Disruption::Ahead,
    }
}
