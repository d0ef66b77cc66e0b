//! Which pods a drain evicts, and what a PodDisruptionBudget says to it.

use crate::{Cluster, IntOrString, Phase, Pod, UNSCHEDULABLE_TAINT, wire};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DrainRules {
    pub spare_kube_system: bool,
    pub spare_daemon_sets: bool,
    pub evict_unmanaged: bool,
    pub evict_empty_dir: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Leave,
    Evict,
    /// Left alone, and in the drain's way: the pod has no controller.
    BlockUnmanaged,
    /// Left alone, and in the drain's way: the pod has an `emptyDir`.
    BlockEmptyDir,
}

impl DrainRules {
    pub fn treatment(&self, pod: &Pod) -> Treatment {
        // A pod that tolerates the cordon could come straight back.
        let stays = pod.demands.tolerates_cordon()
            || pod.demands.tolerations.iter().any(|toleration| toleration.key == UNSCHEDULABLE_TAINT);
        if pod.phase.is_finished()
            || stays
            || pod.mirror
            || pod.daemon && self.spare_daemon_sets
            || self.spare_kube_system && pod.identity.namespace == "kube-system"
        {
            Treatment::Leave
        } else if pod.terminating {
            Treatment::Evict
        } else if !self.evict_unmanaged && pod.identity.controller.is_none() {
            Treatment::BlockUnmanaged
        } else if !self.evict_empty_dir && pod.has_empty_dir {
            Treatment::BlockEmptyDir
        } else {
            Treatment::Evict
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DisruptionBudget {
    pub namespace: String,
    pub name: String,
    spec: wire::BudgetSpec,
    status: wire::BudgetStatus,
}

impl From<wire::DisruptionBudget> for DisruptionBudget {
    fn from(wire::DisruptionBudget { metadata, spec, status }: wire::DisruptionBudget) -> Self {
        Self { namespace: metadata.namespace_or_default().into(), name: metadata.name, spec, status }
    }
}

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

impl DisruptionBudget {
    pub(crate) fn selector(&self) -> Option<&crate::LabelSelector> {
        self.spec.selector.as_ref()
    }

    fn selects(&self, pod: &Pod) -> bool {
        self.selector().is_some_and(|selector| selector.matches(&pod.identity.labels))
    }
}
