//! Asks for the eviction of each pod in a drain's way, or says why it cannot.

use jiff::{SignedDuration, Timestamp};
use refit_api::{NodeKey, Reason};
use refit_placement::{Pod, PodTrouble};
use serde_json::{Value, json};

use super::{arrivals, budgets, surge};
use crate::clock::{doubled, to_the_second};
use crate::rollout::{Handling, Wave};
use crate::turn::{Effect, Facts};
use crate::wait::{Wait, is_budgets_refusal};
use crate::{Action, Notice, Write};

/// How many pods NodeWright's `drainBlocked` annotation lists.
const BLOCKERS_NOTED: usize = 10;
/// An eviction that has come to nothing is asked for again after the first pause, which doubles up to the longest.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(30);
/// How long after its grace period a pod is taken to be stuck.
const SLOW_TO_STOP: SignedDuration = SignedDuration::from_secs(30);

/// The request to send for a pod, and what keeps it where it is.
type Step = (Option<Action>, Option<Wait>);

fn steps<'a>(facts: &Facts<'a>) -> Vec<(&'a Pod, Step)> {
    let occupants = facts.occupants();
    let wave = occupants.in_the_way.iter().filter_map(|(_, handling)| handling.wave()).min();
    let leaving = occupants.in_the_way.iter().map(|(pod, handling)| (&***pod, step(facts, pod, *handling, wave)));
    leaving.chain(occupants.unspared.iter().map(|(pod, wait)| (&***pod, (None, Some(wait.clone()))))).collect()
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = Vec::new();
    let mut blockers = Vec::new();
    for (pod, (action, obstacle)) in steps(facts) {
        effects.extend(action.map(Effect::Request));
        blockers.extend(obstacle.as_ref().and_then(|wait| blocker(pod, wait)));
        effects.extend(obstacle.map(Effect::Wait));
    }
    if !facts.occupants().in_the_way.is_empty() {
        effects.push(Effect::Wait(Wait::new(Reason::PodsTerminating, "evicted pods have yet to stop")));
    }
    blockers.truncate(BLOCKERS_NOTED);
    let noted = (facts.rollout.flavor.reports_on_nodes() && !blockers.is_empty()).then(|| json!(blockers).to_string());
    if noted.as_ref() != facts.node.annotations.get(facts.rollout.key(NodeKey::DrainBlocked)) {
        effects.push(Effect::Annotate(NodeKey::DrainBlocked, noted));
    }
    effects
}

/// The most urgent of the things that keep pods on the node.
pub(super) fn obstacle(facts: &Facts) -> Option<Wait> {
    steps(facts).into_iter().filter_map(|(_, (_, obstacle))| obstacle).min_by_key(|wait| wait.reason)
}

/// `current` is the earliest wave that still has a pod.
fn step(facts: &Facts, pod: &Pod, handling: Handling, current: Option<Wave>) -> Step {
    if let Handling::Block(reason, cause) = handling {
        return (None, Some(Wait::new(reason, format!("pod {} {cause}", pod.key))));
    }
    if pod.terminating {
        return (None, stuck_terminating(facts, pod));
    }
    if let Some(wait) = awaited(facts, pod, handling) {
        return (None, Some(wait));
    }
    if handling.wave() != current || facts.signals.are_cordons_pending || !facts.node.unschedulable {
        return (None, None);
    }
    if let Some((action, wait)) = surge::hold(facts, pod) {
        return (action, Some(wait));
    }
    if facts.rollout.drain.disable_eviction == Some(true) { delete(facts, pod) } else { evict(facts, pod) }
}

/// Why a rule has the drain wait for the pod to end, if it still does.
pub(super) fn awaited(facts: &Facts, pod: &Pod, handling: Handling) -> Option<Wait> {
    let Handling::Wait(_, timeout) = handling else { return None };
    let cordoned = facts.record.drain.as_ref().map_or(facts.clock.now, |times| times.cordoned);
    let message = match timeout.map(|timeout| timeout.after(cordoned)) {
        Some(deadline) if facts.clock.has_passed(deadline) => return None,
        Some(deadline) => format!("pod {} may run to its end, until {}", pod.key, to_the_second(deadline)),
        None => format!("pod {} may run to its end", pod.key),
    };
    Some(Wait::new(Reason::DrainRule, message))
}

fn grace(facts: &Facts) -> Option<i64> {
    facts.rollout.drain.grace_period.map(|grace| grace.secs_rounded_up())
}

/// It is asked for even where a budget is sure to refuse, as that is how some webhooks learn to move the pod.
fn evict(facts: &Facts, pod: &Pod) -> Step {
    let may_have_peers_that_stay = arrivals::may_come_back(facts, pod) || facts.rollout.may_leave_pods();
    if may_have_peers_that_stay && let Some(wait) = budgets::cannot_spare_evicted(facts, pod) {
        return (None, Some(wait));
    }
    let cluster = &facts.view.cluster;
    let hold = cluster.eviction_hold(pod);
    let last = facts.requests.last_removal(&pod.uid);
    let refusal = last.as_ref().and_then(|last| last.refusal);
    // Pods that race for a budget's last disruption lose all the time, and soon get their turn.
    let has_opened = hold.is_none() && refusal.is_some_and(is_budgets_refusal);
    let is_due =
        has_opened || last.as_ref().is_none_or(|last| facts.clock.has_passed(next_try(last.answered, last.count)));
    let action = is_due.then(|| Action::Evict { key: pod.key.clone(), uid: pod.uid.clone(), grace: grace(facts) });
    let wait = match hold {
        Some(hold) if !refusal.is_some_and(|refusal| refusal.contains("admission webhook")) => {
            Some(budgets::held_by_budget(cluster, facts.clock, pod, &hold))
        }
        _ => refusal.map(|refusal| refused(pod, refusal)),
    };
    (action, wait)
}

fn next_try(last: Timestamp, tries: u32) -> Timestamp {
    last + doubled(FIRST_PAUSE, tries.saturating_sub(1), LONGEST_PAUSE)
}

fn refused(pod: &Pod, refusal: &str) -> Wait {
    let reason = if is_budgets_refusal(refusal) { Reason::DisruptionBudget } else { Reason::EvictionRefused };
    Wait::new(reason, format!("pod {} was not evicted: {refusal}", pod.key))
}

fn delete(facts: &Facts, pod: &Pod) -> Step {
    let (key, uid, grace) = (pod.key.clone(), pod.uid.clone(), grace(facts));
    let refusal = facts.requests.last_removal(&uid).and_then(|last| last.refusal).map(|refusal| refused(pod, refusal));
    let Some(budget) = facts.view.cluster.budget_of(pod) else {
        return (Some(Action::DeletePod { key, uid, grace }), refusal);
    };
    let message =
        format!("pod {key} was deleted past PodDisruptionBudget {budget}, as drainConfig.disableEviction is set");
    let notice = Notice::warning(facts.rollout, facts.rollout.flavor.drain_event(), message);
    (Some(Action::Write(Write { notices: vec![notice], ..Write::pod_deletion(pod, grace) })), refusal)
}

fn stuck_terminating(facts: &Facts, pod: &Pod) -> Option<Wait> {
    let Some(PodTrouble::Terminating { deadline, finalizers }) = pod.trouble() else { return None };
    if !facts.clock.has_passed(deadline.checked_add(SLOW_TO_STOP).ok()?) {
        return None;
    }
    let cause = match finalizers.join(", ").as_str() {
        "" => "its kubelet has not ended it".into(),
        finalizers => format!("it has the finalizers {finalizers}"),
    };
    Some(Wait::new(Reason::PodStuck, format!("pod {} was to be gone by {deadline}, and {cause}", pod.key)))
}

fn blocker(pod: &Pod, wait: &Wait) -> Option<Value> {
    let reason = wait.drain_cause()?;
    Some(json!({"namespace": pod.identity.namespace, "name": pod.name(), "reason": reason, "detail": wait.message}))
}
