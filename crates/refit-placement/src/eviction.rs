//! What the PodDisruptionBudgets say to an eviction.

use std::sync::Arc;

use crate::sharing::fingerprint;
use crate::{Cluster, DisruptionBudget, IntOrString, Phase, Pod, wire};

/// Why the API server would refuse an eviction. Budgets are named `namespace/name`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EvictionHold {
    Exhausted(String),
    Ambiguous(Vec<String>),
}

/// A PodDisruptionBudget with the pods that it selects.
pub struct BudgetHealth<'a> {
    /// `namespace/name`.
    pub key: String,
    /// How many pods must be Ready.
    pub desired: usize,
    /// How many there should be.
    pub expected: usize,
    pub pods: Vec<&'a Arc<Pod>>,
    /// Why its controller cannot work out its status, and so allows nothing.
    pub failure: Option<&'a str>,
}

/// How many of a set of pods can be away at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    /// The same for all pods of the set.
    pub id: u64,
    /// At least 1.
    pub pods: usize,
}

fn key(budget: &DisruptionBudget) -> String {
    format!("{}/{}", budget.namespace, budget.name)
}

pub(crate) fn replica_allowance(cluster: &Cluster, pod: &Pod) -> Option<Allowance> {
    let id = pod.controller_id()?;
    Some(Allowance { id, pods: cluster.pods.group_size(id).checked_sub(1).filter(|pods| *pods > 0)? })
}

pub(crate) fn budget_allowance(cluster: &Cluster, pod: &Pod) -> Option<Allowance> {
    let budget = *cluster.budgets_of(&pod.identity).first()?;
    let status = budget_status(cluster, budget);
    let when_well = status.expected_pods.map(|expected| expected.saturating_sub(status.desired_healthy));
    let pods = when_well.max(status.disruptions_allowed).unwrap_or(0).try_into().unwrap_or(0);
    Some(Allowance { id: fingerprint((&budget.namespace, &budget.name)), pods: pods.max(1) })
}

pub(crate) fn budget_of(cluster: &Cluster, pod: &Pod) -> Option<String> {
    cluster.budgets_of(&pod.identity).first().copied().map(key)
}

pub(crate) fn budget_health<'a>(cluster: &'a Cluster, pod: &Pod) -> Vec<BudgetHealth<'a>> {
    let health = cluster.budgets_of(&pod.identity).into_iter().map(|budget| {
        let (status, pods) = (budget_status(cluster, budget), pods_of(cluster, budget));
        let failure = budget.status.conditions.iter().find(|condition| condition.reason == "SyncFailed");
        BudgetHealth {
            key: key(budget),
            desired: status.desired_healthy.try_into().unwrap_or(0),
            expected: status.expected_pods.and_then(|count| count.try_into().ok()).unwrap_or(pods.len()),
            pods,
            failure: failure.map(|condition| condition.message.as_str()),
        }
    });
    health.collect()
}

fn pods_of<'a>(cluster: &'a Cluster, budget: &DisruptionBudget) -> Vec<&'a Arc<Pod>> {
    budget.selector().map(|selector| cluster.pods_matching(&budget.namespace, selector)).unwrap_or_default()
}

pub(crate) fn eviction_hold(cluster: &Cluster, pod: &Pod) -> Option<EvictionHold> {
    if pod.terminating || pod.phase == Phase::Pending || pod.phase.is_finished() {
        return None;
    }
    match cluster.budgets_of(&pod.identity)[..] {
        [] => None,
        [budget] => {
            let status = budget_status(cluster, budget);
            let always = budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
            let healthy = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
            let free = !pod.ready && (always || healthy);
            (!free && status.disruptions_allowed.unwrap_or(0) <= 0).then(|| EvictionHold::Exhausted(key(budget)))
        }
        ref several => Some(EvictionHold::Ambiguous(several.iter().copied().map(key).collect())),
    }
}

/// A budget that was saved without a status is worked out from the pods that it selects.
fn budget_status(cluster: &Cluster, budget: &DisruptionBudget) -> wire::BudgetStatus {
    if budget.status.disruptions_allowed.is_some() {
        return budget.status.clone();
    }
    let selected = pods_of(cluster, budget).into_iter();
    let (expected, healthy) = selected.fold((0, 0), |(all, ready), pod| (all + 1, ready + i64::from(pod.ready)));
    let scaled = |value: &IntOrString| match value {
        IntOrString::Int(count) => *count,
        IntOrString::String(text) => {
            (i64::from(text.trim_end_matches('%').parse::<u8>().unwrap_or(0)) * expected + 99) / 100
        }
    };
    let by_max = budget.spec.max_unavailable.as_ref().map(|most| expected.saturating_sub(scaled(most)));
    let desired = budget.spec.min_available.as_ref().map(scaled).or(by_max).unwrap_or(0).max(0);
    wire::BudgetStatus {
        disruptions_allowed: Some(healthy - desired),
        current_healthy: healthy,
        desired_healthy: desired,
        expected_pods: Some(expected),
        conditions: Vec::new(),
    }
}
