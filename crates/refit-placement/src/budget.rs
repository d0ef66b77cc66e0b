//! A PodDisruptionBudget, cut down to the fields in use.

use crate::{LabelSelector, wire};

#[derive(Debug, Clone, PartialEq)]
pub struct DisruptionBudget {
    pub namespace: String,
    pub name: String,
    pub(crate) spec: wire::BudgetSpec,
    pub(crate) status: wire::BudgetStatus,
}

impl From<wire::DisruptionBudget> for DisruptionBudget {
    fn from(wire::DisruptionBudget { metadata, spec, status }: wire::DisruptionBudget) -> Self {
        Self { namespace: metadata.namespace_or_default().into(), name: metadata.name, spec, status }
    }
}

impl DisruptionBudget {
    pub(crate) fn selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_ref()
    }
}
