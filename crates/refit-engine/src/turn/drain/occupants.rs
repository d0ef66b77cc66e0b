//! The pods on a node, as its drain sees them.

use std::sync::Arc;

use refit_placement::Pod;

use super::{arrivals, budgets};
use crate::rollout::{Handling, is_package_pod};
use crate::turn::Facts;
use crate::wait::Wait;

#[derive(Default)]
pub(crate) struct Occupants<'a> {
    /// Those that must be gone before an interrupt, by name.
    pub in_the_way: Vec<(&'a Arc<Pod>, Handling)>,
    /// Those that stay, and that their PodDisruptionBudgets cannot spare now.
    pub unspared: Vec<(&'a Arc<Pod>, Wait)>,
}

impl<'a> Occupants<'a> {
    pub fn of(facts: &Facts<'a>) -> Self {
        let mut occupants = Self::default();
        for &(pod, handling) in facts.handlings() {
            if handling != Handling::Leave && !arrivals::is_pinned(facts, pod, handling) {
                occupants.in_the_way.push((pod, handling));
            } else if !pod.daemon && !pod.mirror && !is_package_pod(pod) {
                // `kubectl drain` never asks for DaemonSet and mirror pods, so their budgets are seldom made to be met.
                occupants.unspared.extend(budgets::cannot_spare_staying(facts, pod).map(|wait| (pod, wait)));
            }
        }
        occupants
    }

    pub fn allow_an_interrupt(&self) -> bool {
        self.in_the_way.is_empty() && self.unspared.is_empty()
    }
}
