//! Which nodes and pods a topology spread constraint counts.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::cluster::Slot;
use crate::domains::{Domain, domain};
use crate::pod::Demands;
use crate::sharing::address;
use crate::wire::Spread;
use crate::{Identity, Labels, Node, NodeSelector, Pod, Toleration};

/// One constraint of one pod.
#[derive(Debug, Clone)]
pub(crate) struct Spreading {
    demands: Arc<Demands>,
    identity: Arc<Identity>,
    index: usize,
}

impl Spreading {
    pub fn all_of(pod: &Pod) -> impl Iterator<Item = Self> {
        let spreading = |index| Self { demands: pod.demands.clone(), identity: pod.identity.clone(), index };
        (0..pod.demands.spread.len()).map(spreading)
    }

    pub fn constraint(&self) -> &Spread {
        &self.demands.spread[self.index]
    }

    pub fn scope(&self) -> SpreadScope {
        SpreadScope::new(self.constraint(), &self.demands)
    }

    /// The pod's own values of `matchLabelKeys`.
    fn shared_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.constraint().match_label_keys.iter().filter_map(|key| self.identity.labels.get_key_value(key))
    }

    /// An empty selector counts no pod.
    pub fn counts(&self, other: &Identity) -> bool {
        let Some(selector) = &self.constraint().label_selector else { return false };
        other.namespace == self.identity.namespace
            && (!selector.is_empty() || self.shared_labels().next().is_some())
            && self.shared_labels().all(|(key, value)| other.labels.get(key) == Some(value))
            && selector.matches(&other.labels)
    }

    /// `None` for a node that is not counted.
    pub fn domain_of(&self, slot: &Slot) -> Option<Domain> {
        let (node, spread, demands) = (slot.node.as_ref()?, self.constraint(), &self.demands);
        // A cordon that is still to come will bring its taint.
        let is_tainted = || demands.untolerated(node).is_some() || slot.closed && !demands.tolerates_cordon;
        let is_counted = demands.spread.iter().all(|spread| node.labels.contains_key(&spread.topology_key))
            && (!honours_affinity(spread) || demands.selects(node))
            && !(honours_taints(spread) && is_tainted());
        domain(node, &spread.topology_key).filter(|_| is_counted)
    }
}

/// Replicas whose other labels differ, as a StatefulSet's do, count the same pods.
impl Hash for Spreading {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (address(&self.demands), self.index, &self.identity.namespace).hash(state);
        self.shared_labels().for_each(|label| label.hash(state));
    }
}

/// All that decides which nodes a spread constraint counts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SpreadScope {
    key: String,
    all_keys: Vec<String>,
    selection: Option<(Labels, Option<NodeSelector>)>,
    tolerations: Option<Vec<Toleration>>,
}

impl SpreadScope {
    fn new(spread: &Spread, demands: &Demands) -> Self {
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

fn honours_affinity(spread: &Spread) -> bool {
    spread.node_affinity_policy.as_deref() != Some("Ignore")
}

fn honours_taints(spread: &Spread) -> bool {
    spread.node_taints_policy.as_deref() == Some("Honor")
}
