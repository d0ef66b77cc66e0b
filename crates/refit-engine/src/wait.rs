//! Why a node is not moving.

use std::fmt::Display;

use refit_api::Reason;

/// The message leaves out the node's name and anything that ticks, so that like waits group and stay put.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Wait {
    pub reason: Reason,
    pub message: String,
}

impl Wait {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        const LONGEST: usize = 600;
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST));
        Self { reason, message }
    }

    pub fn stale_view() -> Self {
        Self::new(Reason::StaleView, "the operator is making sure that its view of the nodes is current")
    }

    /// NodeWright's name for what blocks a drain.
    pub fn drain_cause(&self) -> Option<&'static str> {
        match self.reason {
            Reason::DisruptionBudget | Reason::MultipleDisruptionBudgets => Some("PodDisruptionBudget"),
            Reason::UnmanagedPod | Reason::EmptyDirData => Some(self.reason.into()),
            _ => None,
        }
    }
}

/// `a, b and 3 more`.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether a refused eviction's message is that of a PodDisruptionBudget.
pub fn is_budgets_refusal(refusal: &str) -> bool {
    refusal.contains("disruption budget")
}

/// Whether the reason is a pod that a drain cannot or must not evict.
pub(crate) fn blocks_a_drain(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        DisruptionBudget
            | MultipleDisruptionBudgets
            | EvictionRefused
            | PodStuck
            | NonInterruptPod
            | UnmanagedPod
            | EmptyDirData
    )
}
