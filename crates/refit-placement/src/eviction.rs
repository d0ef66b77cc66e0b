//! What the PodDisruptionBudgets say to an eviction.

use crate::{Cluster, DisruptionBudget, IntOrString, Phase, Pod, wire};

/// Why the API server would refuse an eviction. Budgets are named `namespace/name`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EvictionHold {
    Exhausted(String),
    Ambiguous(Vec<String>),
}

impl Cluster {
    pub fn eviction_hold(&self, pod: &Pod) -> Option<EvictionHold> {
        if pod.terminating || pod.phase == Phase::Pending || pod.phase.is_finished() {
            return None;
        }
        let name = |budget: &DisruptionBudget| format!("{}/{}", budget.namespace, budget.name);
        match self.budgets_of(&pod.identity)[..] {
            [] => None,
            [budget] => {
                let status = self.budget_status(budget);
                let always = budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
                let healthy = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
                let free = !pod.ready && (always || healthy);
                (!free && status.disruptions_allowed.unwrap_or(0) <= 0).then(|| EvictionHold::Exhausted(name(budget)))
            }
            ref several => Some(EvictionHold::Ambiguous(several.iter().copied().map(name).collect())),
        }
    }

    /// A budget that was saved without a status is worked out from the pods that it selects.
    fn budget_status(&self, budget: &DisruptionBudget) -> wire::BudgetStatus {
        if budget.status.disruptions_allowed.is_some() {
            return budget.status.clone();
        }
        let mut slots = std::collections::HashSet::new();
        if let Some(selector) = budget.selector() {
            self.topology.visit(selector, |pod| pod.namespace == budget.namespace, |slot, _| _ = slots.insert(slot));
        }
        let placed = slots.iter().flat_map(|slot| &self.slots[*slot].pods);
        let selected = placed
            .chain(self.pending.iter().filter_map(|key| self.pod(key)))
            .filter(|pod| pod.identity.namespace == budget.namespace && budget.selects(pod));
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
        }
    }
}
