//! `drainConfig`.

use refit_placement::{Fault, LabelSelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::spec_structs;
use super::{Duration, wording};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Placement {
    #[default]
    Prefer,
    Require,
    Ignore,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    #[default]
    Fail,
    Release,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainAction {
    #[default]
    Evict,
    Wait,
    Leave,
}

spec_structs! {
    pub struct DrainConfig {
        /// Delete pods instead of evicting them, which passes over PodDisruptionBudgets.
        pub disable_eviction: Option<bool>,
        /// Evict pods that have no controller. Default true.
        pub force: Option<bool>,
        /// Evict pods that have an `emptyDir`. Default true.
        pub delete_empty_dir_data: Option<bool>,
        /// Leave DaemonSet pods. Default true.
        pub ignore_daemon_sets: Option<bool>,
        /// Replaces each pod's own grace period.
        pub grace_period: Option<Duration>,
        /// After this long the node has failed, and evictions stop. Default none.
        pub timeout: Option<Duration>,
        /// With `Release`, a node that times out before any change is uncordoned, and tried again last.
        pub on_timeout: Option<OnTimeout>,
        /// What to do with certain pods. The first rule that matches a pod counts.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 32))]
        pub rules: Vec<DrainRule>,
        /// Nodes whose pods have nowhere to go are taken last (`Prefer`, the default), or wait (`Require`).
        pub placement: Option<Placement>,
        /// Exclude the node from external load balancers this long before evicting.
        pub load_balancer_wait: Option<Duration>,
        /// Put a `PreferNoSchedule` taint on nodes still to do, so that pods move once.
        pub steer_pods: Option<bool>,
        /// Start the replacement of a one-replica Deployment before evicting it.
        pub surge: Option<bool>,
    }

    pub struct DrainRule {
        /// The pods that the rule is for; empty selects all.
        pub pod_selector: Option<LabelSelector>,
        /// The labels of their namespaces; empty selects all.
        pub namespace_selector: Option<LabelSelector>,
        /// `Evict` them, `Wait` for them to end, or `Leave` them on the node.
        pub action: DrainAction,
        /// With `Wait`: how long after the cordon they are evicted. Default never.
        pub timeout: Option<Duration>,
        /// They are evicted once the pods of lower orders are gone. Default 0.
        pub order: Option<i64>,
    }
}

impl DrainConfig {
    pub(super) fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.on_timeout == Some(OnTimeout::Release) && self.timeout.is_none_or(Duration::is_zero) {
            faults.push(Fault::new("onTimeout", wording::RELEASE_NEEDS_TIMEOUT));
        }
        for (index, rule) in self.rules.iter().enumerate() {
            faults.extend(rule.faults().into_iter().map(|fault| fault.under(&format!("rules[{index}]"))));
        }
        faults
    }
}

impl DrainRule {
    fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (field, selector) in [("podSelector", &self.pod_selector), ("namespaceSelector", &self.namespace_selector)]
        {
            faults.extend(selector.as_ref().and_then(LabelSelector::fault).map(|fault| fault.under(field)));
        }
        if self.timeout.is_some() && self.action != DrainAction::Wait {
            faults.push(Fault::new("timeout", wording::TIMEOUT_NEEDS_WAIT));
        }
        if self.order.is_some() && self.action == DrainAction::Leave {
            faults.push(Fault::new("order", wording::LEAVE_HAS_NO_ORDER));
        }
        faults
    }
}
