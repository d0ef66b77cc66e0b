//! Which nodes a topology spread constraint counts.

use crate::pod::Demands;
use crate::wire::Spread;
use crate::{Labels, Node, NodeSelector, Toleration};

/// All that decides which nodes a spread constraint counts.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadScope {
    key: String,
    all_keys: Vec<String>,
    selection: Option<(Labels, Option<NodeSelector>)>,
    tolerations: Option<Vec<Toleration>>,
}

impl SpreadScope {
    pub fn new(spread: &Spread, demands: &Demands) -> Self {
        Self {
            key: spread.topology_key.clone(),
            all_keys: demands.spread.iter().map(|spread| spread.topology_key.clone()).collect(),
            selection: honours_affinity(spread).then(|| (demands.node_selector.clone(), demands.node_affinity.clone())),
            tolerations: honours_taints(spread).then(|| demands.tolerations.clone()),
        }
    }

    pub fn reads_taints(&self) -> bool {
        self.tolerations.is_some()
    }

    pub fn is_affected(&self, old: &Node, new: &Node, retainted: bool) -> bool {
        let differs = |key: &String| old.labels.get(key) != new.labels.get(key);
        let reselected = |(labels, affinity): &(Labels, Option<NodeSelector>)| {
            let matches = |node: &Node| affinity.as_ref().map(|terms| terms.matches(Some(&node.name), &node.labels));
            labels.keys().any(differs) || matches(old) != matches(new)
        };
        retainted && self.reads_taints()
            || self.all_keys.iter().any(differs)
            || self.selection.as_ref().is_some_and(reselected)
    }
}

pub(crate) fn honours_affinity(spread: &Spread) -> bool {
    spread.node_affinity_policy.as_deref() != Some("Ignore")
}

pub(crate) fn honours_taints(spread: &Spread) -> bool {
    spread.node_taints_policy.as_deref() == Some("Honor")
}
