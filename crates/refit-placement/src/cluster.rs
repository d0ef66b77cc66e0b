//! The nodes, pods and volumes of a cluster, indexed for placement and kept current by each change.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::pod::Demands;
use crate::spread::SpreadScope;
use crate::topology::{BySelector, Topology};
use crate::{Claim, DisruptionBudget, Identity, LabelSelector, Labels, Node, Pod, Resources, Volume};

/// A node's name with what is on it. Pods may be known before their node, or outlive it.
#[derive(Debug, Default)]
pub(crate) struct Slot {
    pub node: Option<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub used: Resources,
    /// The part of `used` that a forecast has added.
    pub promised: Resources,
    /// Cordoned by a forecast.
    pub closed: bool,
}

/// Lets equal values share one allocation.
#[derive(Debug, Default)]
struct Pool<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Hash + Eq> Pool<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len() + 256;
        }
        self.values.insert(value.clone());
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    pub(crate) slots: Vec<Slot>,
    pub(crate) slot_of: HashMap<String, usize>,
    free_slots: Vec<usize>,
    pods: HashMap<String, Arc<Pod>>,
    pub(crate) pending: BTreeSet<String>,
    pub(crate) topology: Topology,
    /// How many domains each spread scope has; dropped when a node's labels or taints change.
    pub(crate) domain_counts: RefCell<HashMap<SpreadScope, usize>>,
    pub(crate) namespaces: HashMap<String, Labels>,
    pub(crate) claims: HashMap<String, Claim>,
    pub(crate) volumes: HashMap<String, Volume>,
    budgets: HashMap<String, DisruptionBudget>,
    budgets_by_selector: BySelector<String>,
    identities: Pool<Identity>,
    demands: Pool<Demands>,
}

fn put<T>(map: &mut HashMap<String, T>, key: &str, value: Option<T>) -> Option<T> {
    match (value, map.get_mut(key)) {
        (Some(value), Some(known)) => Some(std::mem::replace(known, value)),
        (Some(value), None) => map.insert(key.into(), value),
        (None, _) => map.remove(key),
    }
}

/// Each `set_` method stores an object under its key, or with `None` removes it.
impl Cluster {
    pub fn set_node(&mut self, name: &str, node: Option<Node>) {
        let slot = self.slot(name);
        let old = std::mem::replace(&mut self.slots[slot].node, node.map(Arc::new));
        match (old, &self.slots[slot].node) {
            (Some(old), Some(new)) => {
                let retainted = old.taints != new.taints;
                self.domain_counts.get_mut().retain(|scope, _| !scope.is_affected(&old, new, retainted));
            }
            _ => self.domain_counts.get_mut().clear(),
        }
        self.vacate(name, slot);
    }

    /// Returns the pod that was there before. Finished pods take no room, so they are not kept.
    pub fn set_pod(&mut self, key: &str, pod: Option<Pod>) -> Option<Arc<Pod>> {
        let pod = pod.filter(|pod| !pod.phase.is_finished()).map(|mut pod| {
            self.identities.share(&mut pod.identity);
            self.demands.share(&mut pod.demands);
            Arc::new(pod)
        });
        self.replace_pod(key, pod)
    }

    fn replace_pod(&mut self, key: &str, pod: Option<Arc<Pod>>) -> Option<Arc<Pod>> {
        let old = put(&mut self.pods, key, pod.clone());
        self.pending.remove(key);
        match pod {
            Some(pod) if pod.node.is_empty() => drop(self.pending.insert(key.into())),
            Some(pod) => {
                let slot = self.slot(&pod.node);
                self.put_on(slot, pod);
            }
            None => {}
        }
        if let Some(old) = old.as_ref().filter(|old| !old.node.is_empty()) {
            let slot = self.slot(&old.node);
            self.take_off(slot, old);
            self.vacate(&old.node, slot);
        }
        old
    }

    /// Puts the replacement of one of this cluster's pods in its place: on `node`, or pending if that is empty.
    pub fn rebind(&mut self, pod: &Pod, node: &str) {
        let mut replacement = pod.clone();
        (replacement.node, replacement.terminating) = (node.into(), false);
        self.replace_pod(&pod.key, Some(Arc::new(replacement)));
    }

    /// The same for a replacement that is told apart from the pod before it.
    pub fn rebind_as_new(&mut self, pod: &Pod, node: &str, now: jiff::Timestamp) {
        self.rebind(&pod.successor(now), node);
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        put(&mut self.namespaces, name, labels);
    }

    pub fn set_claim(&mut self, key: &str, claim: Option<Claim>) {
        put(&mut self.claims, key, claim);
    }

    pub fn set_volume(&mut self, name: &str, volume: Option<Volume>) {
        put(&mut self.volumes, name, volume);
    }

    pub fn set_budget(&mut self, key: &str, budget: Option<DisruptionBudget>) {
        let old = put(&mut self.budgets, key, budget);
        if let Some(selector) = old.as_ref().and_then(DisruptionBudget::selector) {
            self.budgets_by_selector.remove(selector, &key.to_owned());
        }
        if let Some(selector) = self.budgets.get(key).and_then(DisruptionBudget::selector) {
            self.budgets_by_selector.insert(selector, key.into());
        }
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.slots[*self.slot_of.get(name)?].node.as_ref()
    }

    /// In the order of their slots.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.slots.iter().filter_map(|slot| slot.node.as_ref())
    }

    pub fn pod(&self, key: &str) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    /// In no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.slot_of.get(node).map_or(&[], |slot| &self.slots[*slot].pods)
    }

    /// Those that wait for a node come last.
    pub fn pods_matching(&self, namespace: &str, selector: &LabelSelector) -> Vec<&Arc<Pod>> {
        let mut slots = BTreeSet::new();
        self.topology.visit(selector, |pod| pod.namespace == namespace, |slot, _| _ = slots.insert(slot));
        let placed = slots.into_iter().flat_map(|slot| &self.slots[slot].pods);
        let pods = placed.chain(self.pending.iter().filter_map(|key| self.pod(key)));
        pods.filter(|pod| pod.identity.namespace == namespace && selector.matches(&pod.identity.labels)).collect()
    }

    pub fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        self.namespaces.get(name)
    }

    pub fn claim(&self, key: &str) -> Option<&Claim> {
        self.claims.get(key)
    }

    /// What is allocatable and not requested, on the nodes that take pods.
    pub fn spare(&self) -> Resources {
        let mut spare = Resources::default();
        for slot in &self.slots {
            if let Some(node) = slot.node.as_ref().filter(|node| !node.unschedulable && node.is_ready()) {
                spare.add(&node.allocatable, 1);
                spare.add(&slot.used, -1);
            }
        }
        spare
    }

    pub(crate) fn budgets_of(&self, pod: &Identity) -> Vec<&DisruptionBudget> {
        let candidates = self.budgets_by_selector.candidates(&pod.labels).map(|key| &self.budgets[key]);
        let mut budgets: Vec<_> = candidates
            .filter(|b| b.namespace == pod.namespace && b.selector().is_some_and(|s| s.matches(&pod.labels)))
            .collect();
        budgets.sort_by_key(|budget| &budget.name);
        budgets
    }

    pub(crate) fn put_on(&mut self, slot: usize, pod: Arc<Pod>) {
        self.topology.count(slot, &pod, 1);
        self.slots[slot].used.add(&pod.demands.occupied, 1);
        self.slots[slot].pods.push(pod);
    }

    pub(crate) fn take_off(&mut self, slot: usize, pod: &Arc<Pod>) {
        self.topology.count(slot, pod, -1);
        self.slots[slot].used.add(&pod.demands.occupied, -1);
        self.slots[slot].pods.retain(|other| !Arc::ptr_eq(other, pod));
    }

    fn slot(&mut self, name: &str) -> usize {
        if let Some(slot) = self.slot_of.get(name) {
            return *slot;
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.slot_of.insert(name.into(), slot);
        slot
    }

    fn vacate(&mut self, name: &str, slot: usize) {
        if self.slots[slot].node.is_none() && self.slots[slot].pods.is_empty() {
            self.slot_of.remove(name);
            self.free_slots.push(slot);
        }
    }
}
