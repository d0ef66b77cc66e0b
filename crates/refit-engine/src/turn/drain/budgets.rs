//! PodDisruptionBudgets: why one allows nothing, and how it is kept for pods that stay through an interrupt.
//!
//! The API server guards evictions. For a pod that stays there is no request to refuse, so Refit counts by itself.
//! Nodes go in the order of their tickets: each takes the pods on those before it for down.

use jiff::SignedDuration;
use refit_api::{InterruptKind, Reason};
use refit_placement::{BudgetHealth, Cluster, EvictionHold, Pod, PodTrouble, is_image_trouble};

use crate::clock::Clock;
use crate::stored::Record;
use crate::turn::Facts;
use crate::wait::Wait;

/// A pod that is younger than this is taken to be starting, and is not named as a cause.
const STARTUP: SignedDuration = SignedDuration::from_secs(120);

const GOES_FIRST: &str = "goes first";

/// Whether one of this file's waits passes once another node has had its turn.
pub(crate) fn waits_for_another_node(wait: &Wait) -> bool {
    wait.message.ends_with(GOES_FIRST)
}

/// Why the API server would refuse the pod's eviction.
pub(crate) fn held_by_budget(cluster: &Cluster, clock: &Clock, pod: &Pod, hold: &EvictionHold) -> Wait {
    let key = &pod.key;
    match hold {
        EvictionHold::Exhausted(budget) => {
            let cause = cluster.budget_health(pod).first().and_then(|health| cause(health, pod, clock));
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            Wait::new(
                Reason::DisruptionBudget,
                format!("PodDisruptionBudget {budget} allows no disruption of pod {key}{cause}"),
            )
        }
        EvictionHold::Ambiguous(budgets) => {
            let budgets = budgets.join(", ");
            let message = format!("pod {key} has several PodDisruptionBudgets, so it cannot be evicted: {budgets}");
            Wait::new(Reason::MultipleDisruptionBudgets, message)
        }
    }
}

/// What is wrong with the budget or its pods; `None` if a replacement is merely starting.
fn cause(budget: &BudgetHealth, pod: &Pod, clock: &Clock) -> Option<String> {
    let BudgetHealth { desired, expected, .. } = budget;
    if let Some(failure) = budget.failure {
        return Some(format!("its controller fails: {failure}"));
    }
    if !pod.ready {
        return Some(format!("the pod {}, and unhealthyPodEvictionPolicy is not AlwaysAllow", ailment(pod)));
    }
    if desired >= expected {
        return Some(format!("it needs {desired} Ready of {expected}, so it never will"));
    }
    let mut unready = budget.pods.iter().filter(|other| !other.ready && !other.terminating);
    let ill = unready.find(|other| other.trouble().is_some() || clock.has_passed(other.created() + STARTUP))?;
    Some(format!("pod {} {}", ill.key, ailment(ill)))
}

/// Why a pod is not Ready, in words that follow its name.
pub(in crate::turn) fn ailment(pod: &Pod) -> String {
    match pod.trouble() {
        Some(PodTrouble::Unschedulable) => "cannot be scheduled".into(),
        Some(PodTrouble::Waiting(reason)) if is_image_trouble(reason) => "cannot pull its image".into(),
        Some(PodTrouble::Waiting(reason)) => format!("is in {reason}"),
        Some(PodTrouble::Terminating { .. }) | None => "is not Ready".into(),
    }
}

/// Why the pod, which stays on the node, must not go down with it now.
pub(super) fn cannot_spare_staying(facts: &Facts, pod: &Pod) -> Option<Wait> {
    if !pod.ready || pod.terminating || !is_at_risk(facts) {
        return None;
    }
    facts.view.cluster.budget_health(pod).iter().find_map(|budget| {
        let (healthy, ahead) = count(facts, budget, |other| other.node == facts.node.name);
        if healthy >= budget.desired {
            return None;
        }
        let cause = match ahead {
            Some(node) => format!("node {node} {GOES_FIRST}"),
            None => {
                cause(budget, pod, facts.clock).unwrap_or(format!("it needs {} Ready on other nodes", budget.desired))
            }
        };
        let (budget, pod) = (&budget.key, &pod.key);
        let message = format!("PodDisruptionBudget {budget} cannot spare pod {pod}, which stays on the node: {cause}");
        Some(Wait::new(Reason::DisruptionBudget, message))
    })
}

/// Why the pod's eviction must wait although the API server may allow it: others of its budget are about to go down.
pub(super) fn cannot_spare_evicted(facts: &Facts, pod: &Pod) -> Option<Wait> {
    facts.view.cluster.budget_health(pod).iter().filter(|_| pod.ready).find_map(|budget| {
        let (healthy, ahead) = count(facts, budget, |other| other.uid == pod.uid);
        let node = ahead.filter(|_| healthy < budget.desired)?;
        let message =
            format!("PodDisruptionBudget {} cannot spare pod {}: node {node} {GOES_FIRST}", budget.key, pod.key);
        Some(Wait::new(Reason::DisruptionBudget, message))
    })
}

/// Whether an interrupt is to come that may take pods down, and their budgets matter.
fn is_at_risk(facts: &Facts) -> bool {
    let has_begun = facts.pods.iter().any(|pod| pod.is_interrupt() && pod.started && facts.phase.order().is_some());
    let ordered = facts.phase.order().filter(|order| order.called_off.is_none()).and_then(|it| it.interrupt.as_ref());
    let mut interrupts = facts.needs.iter().filter_map(|need| need.interrupt.as_ref()).chain(ordered);
    let is_real = interrupts.any(|interrupt| interrupt.kind != InterruptKind::Noop);
    is_real && !has_begun && facts.rollout.drain.disable_eviction != Some(true)
}

/// How many of the budget's pods can be relied on, without those that `goes` picks; and a node whose pods cannot.
fn count<'a>(facts: &Facts, budget: &BudgetHealth<'a>, goes: impl Fn(&Pod) -> bool) -> (usize, Option<&'a String>) {
    let is_up = |pod: &Pod| {
        pod.ready && !pod.terminating && facts.view.nodes.get(&pod.node).is_some_and(|node| node.is_ready())
    };
    let up = budget.pods.iter().copied().filter(|pod| is_up(pod) && !goes(pod));
    let (doubtful, reliable): (Vec<_>, Vec<_>) = up.partition(|pod| is_ahead(facts, &pod.node));
    (reliable.len(), doubtful.first().map(|pod| &pod.node))
}

/// Whether the other node is being interrupted, or may be without regard for this one.
fn is_ahead(facts: &Facts, other: &str) -> bool {
    if other == facts.node.name {
        return false;
    }
    let is_interrupted = facts.view.package_pods.on(other).any(|pod| pod.is_interrupt() && pod.is_live());
    let own = oldest_ticket(facts, &facts.node.name).unwrap_or(u64::MAX);
    is_interrupted || oldest_ticket(facts, other).is_some_and(|ticket| ticket < own)
}

/// Of the node's turns that have yet to end.
fn oldest_ticket(facts: &Facts, name: &str) -> Option<u64> {
    let node = facts.view.nodes.get(name)?;
    let open = facts.ledger.accounts.iter().filter_map(|(rollout, account)| {
        let slot = account.slots.get(name).filter(|slot| slot.is_active())?;
        let turn = Record::of(node, rollout).ok().and_then(|record| record.turn);
        let has_ended = turn.is_some_and(|turn| turn.ticket >= slot.ticket && turn.outcome.is_some());
        (!has_ended).then_some(slot.ticket)
    });
    open.min()
}
