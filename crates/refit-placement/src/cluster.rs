//! The nodes, pods and volumes of a cluster, indexed for placement and kept current by each change.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::devices::{ClaimChanges, Inventory, Needs};
use crate::domains::Domains;
use crate::pod::Demands;
use crate::pod_table::PodTable;
use crate::sharing::Interner;
use crate::surveys::Surveys;
use crate::topology::{BySelector, Namespaces, Topology};
use crate::{
    Allowance, BudgetHealth, EvictionHold, Node, Pod, Refusal, Refusals, Resources, Volume, eviction, filters,
};
use crate::{AttachLimits, Claim, DeviceKind, DeviceObject, DisruptionBudget, Identity, LabelSelector, Labels};

/// A node's name with what is on it. Pods may be known before their node, or outlive it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Slot {
    pub node: Option<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub used: Resources,
    /// Cordoned by a forecast.
    pub closed: bool,
    pub outline: Outline,
}

/// What most pods ask of a node. A copy in the slot spares them a look at the node, which is seldom in the cache.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outline {
    pub allocatable: Resources,
    pub is_cordoned: bool,
    pub has_taints: bool,
}

impl Outline {
    fn of(node: &Node) -> Self {
        Self {
            allocatable: node.allocatable.clone(),
            is_cordoned: node.unschedulable,
            has_taints: !node.taints.is_empty(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub(crate) slots: Vec<Slot>,
    pub(crate) slot_of: HashMap<String, usize>,
    free_slots: Vec<usize>,
    pub(crate) pods: PodTable,
    pub(crate) pending: BTreeSet<String>,
    pub(crate) topology: Topology,
    pub(crate) domains: Domains,
    pub(crate) surveys: Surveys,
    pub(crate) devices: Inventory,
    pub(crate) attach_limits: HashMap<String, AttachLimits>,
    /// The volumes that are attached to each node.
    pub(crate) attachments: HashMap<String, BTreeSet<String>>,
    pub(crate) namespaces: Namespaces,
    pub(crate) claims: HashMap<String, Claim>,
    pub(crate) volumes: HashMap<String, Volume>,
    budgets: HashMap<String, DisruptionBudget>,
    budgets_by_selector: BySelector<String>,
    identities: Interner<Identity>,
    demands: Interner<Demands>,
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
        self.slots[slot].outline = node.as_ref().map(Outline::of).unwrap_or_default();
        let old = std::mem::replace(&mut self.slots[slot].node, node.map(Arc::new));
        match (old, &self.slots[slot].node) {
            (Some(old), Some(new)) => self.domains.note_node(&old, new),
            _ => self.domains = Domains::default(),
        }
        self.surveys.note_change(slot);
        self.vacate(name, slot);
    }

    /// Changes a node, but not its name. It is copied only if someone else holds it.
    #[doc(hidden)]
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) -> Option<&Arc<Node>> {
        let index = *self.slot_of.get(name)?;
        let slot = &mut self.slots[index];
        let node = Arc::make_mut(slot.node.as_mut()?);
        let old =
            Node { name: name.into(), labels: node.labels.clone(), taints: node.taints.clone(), ..Node::default() };
        edit(node);
        self.domains.note_node(&old, node);
        self.surveys.note_change(index);
        slot.outline = Outline::of(node);
        slot.node.as_ref()
    }

    /// Returns the pod that was there before. Finished pods take no room, so they are not kept.
    pub fn set_pod(&mut self, key: &str, pod: Option<Pod>) -> Option<Arc<Pod>> {
        let pod = pod.filter(|pod| !pod.phase.is_finished()).map(|mut pod| {
            key.clone_into(&mut pod.key);
            self.identities.share(&mut pod.identity);
            self.demands.share(&mut pod.demands);
            pod
        });
        self.replace_pod(key, pod)
    }

    fn replace_pod(&mut self, key: &str, pod: Option<Pod>) -> Option<Arc<Pod>> {
        let old = self.pods.remove(key);
        self.pending.remove(key);
        match pod.map(|pod| self.pods.insert(pod)) {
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
    /// Its devices and attachments go with it.
    pub fn rebind(&mut self, pod: &Pod, node: &str) {
        self.devices.apply(self.devices.release(pod));
        if let Some(slot) = self.slot_of.get(node) {
            self.devices.apply(self.claims_on(*slot, pod));
        }
        self.detach_volumes(pod);
        self.replace_pod(&pod.key, Some(pod.replacement_on(node)));
    }

    /// The same for a pod that a trial has put on a slot, or on none. Its room and devices have been counted already.
    pub(crate) fn settle(&mut self, pod: &Arc<Pod>, slot: Option<usize>) {
        let node = slot.and_then(|slot| self.slots[slot].node.as_ref());
        let replacement = Arc::new(pod.replacement_on(node.map_or("", |node| &node.name)));
        match slot {
            // Topology spread does not count a terminating pod, and does count its replacement.
            Some(slot) if pod.terminating => {
                self.take_off(slot, pod);
                self.put_on(slot, replacement.clone());
            }
            Some(slot) => {
                let place = self.slots[slot].pods.iter_mut().rfind(|other| Arc::ptr_eq(other, pod));
                *place.expect("the trial has put it there") = replacement.clone();
            }
            None => _ = self.pending.insert(pod.key.clone()),
        }
        if pod.node.is_empty() && slot.is_some() {
            self.pending.remove(&pod.key);
        }
        self.detach_volumes(pod);
        self.pods.replace(replacement);
    }

    fn detach_volumes(&mut self, pod: &Pod) {
        for claim in pod.claims.iter().chain(&pod.ephemeral_claims) {
            if let Some(volume) = self.claims.get(claim).and_then(|claim| claim.volume.clone()) {
                self.set_attached(&pod.node, &volume, false);
            }
        }
    }

    /// Like [`Self::rebind`], for a replacement that is told apart from the pod before it.
    pub fn rebind_as_new(&mut self, pod: &Pod, node: &str, now: jiff::Timestamp) {
        self.rebind(&pod.successor(now), node);
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        put(&mut self.namespaces, name, labels);
        self.domains = Domains::default();
    }

    pub fn set_claim(&mut self, key: &str, claim: Option<Claim>) {
        put(&mut self.claims, key, claim);
    }

    pub fn set_volume(&mut self, name: &str, volume: Option<Volume>) {
        put(&mut self.volumes, name, volume);
    }

    pub fn set_attach_limits(&mut self, node: &str, limits: Option<AttachLimits>) {
        put(&mut self.attach_limits, node, limits);
    }

    /// Whether there is a VolumeAttachment. It counts against the node's limit even when no pod uses the volume.
    pub fn set_attached(&mut self, node: &str, volume: &str, is_attached: bool) {
        let mut volumes = self.attachments.remove(node).unwrap_or_default();
        match is_attached {
            true => volumes.insert(volume.into()),
            false => volumes.remove(volume),
        };
        put(&mut self.attachments, node, Some(volumes).filter(|volumes| !volumes.is_empty()));
    }

    pub fn set_device_object(&mut self, kind: DeviceKind, key: &str, object: Option<DeviceObject>) {
        match object {
            Some(object) => self.devices.store(key, object),
            None => self.devices.remove(kind, key),
        }
        // A class may stand behind a resource that nodes were found to lack.
        if kind == DeviceKind::Class {
            self.surveys = Surveys::default();
        }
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

    /// The names that pods give for their nodes, and that no node has.
    #[doc(hidden)]
    pub fn unknown_nodes(&self) -> BTreeSet<&str> {
        self.slot_of.iter().filter(|(_, slot)| self.slots[**slot].node.is_none()).map(|(name, _)| &**name).collect()
    }

    pub fn pod(&self, key: &str) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    /// In no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter()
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

    /// The pods of the same controller, this one included, in no particular order.
    pub fn replicas(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Pod>> {
        pod.controller_id().into_iter().flat_map(|id| self.pods.group(id))
    }

    /// Whether it has a volume that only its own node reaches, so that its replacement waits for that node.
    pub fn has_local_volume(&self, pod: &Pod) -> bool {
        let mut volumes = pod.claims.iter().filter_map(|claim| self.volume_of(claim).ok());
        volumes.any(|volume| self.node(&pod.node).is_some_and(|node| volume.is_local_to(node)))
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

    /// The nodes that would take `pod` as things stand, or why none does.
    pub fn fitting_nodes(&self, pod: &Pod) -> Result<Vec<&str>, Refusals> {
        filters::fitting_nodes(self, pod)
    }

    /// All but one of the replicas of the pod's controller, if it has several.
    pub fn replica_allowance(&self, pod: &Pod) -> Option<Allowance> {
        eviction::replica_allowance(self, pod)
    }

    /// What the first budget that selects the pod allows when all its pods are well.
    pub fn budget_allowance(&self, pod: &Pod) -> Option<Allowance> {
        eviction::budget_allowance(self, pod)
    }

    /// The `namespace/name` of the first budget that selects the pod.
    pub fn budget_of(&self, pod: &Pod) -> Option<String> {
        eviction::budget_of(self, pod)
    }

    /// The budgets that select the pod, by name. It takes a pass over their pods.
    pub fn budget_health(&self, pod: &Pod) -> Vec<BudgetHealth<'_>> {
        eviction::budget_health(self, pod)
    }

    pub fn eviction_hold(&self, pod: &Pod) -> Option<EvictionHold> {
        eviction::eviction_hold(self, pod)
    }

    pub(crate) fn budgets_of(&self, pod: &Arc<Identity>) -> Vec<&DisruptionBudget> {
        let shelves = self.topology.shelves(pod);
        let candidates = self.budgets_by_selector.candidates(&shelves).map(|key| &self.budgets[key]);
        let mut budgets: Vec<_> = candidates
            .filter(|b| b.namespace == pod.namespace && b.selector().is_some_and(|s| s.matches(&pod.labels)))
            .collect();
        budgets.sort_by_key(|budget| &budget.name);
        budgets
    }

    pub(crate) fn volume_of(&self, claim: &str) -> Result<&Volume, Refusal> {
        let name = self.claims.get(claim).filter(|claim| claim.usable).and_then(|claim| claim.volume.as_ref());
        name.and_then(|name| self.volumes.get(name)).ok_or_else(|| Refusal::UnusableClaim(claim.into()))
    }

    /// What becomes of the pod's device claims when it is bound to a node that it fits.
    pub(crate) fn claims_on(&self, slot: usize, pod: &Pod) -> ClaimChanges {
        let needs = Needs::of(&self.devices, pod).ok().flatten();
        let claims = needs.and_then(|needs| needs.on(self.slots[slot].node.as_ref()?).ok()?);
        claims.unwrap_or_default()
    }

    pub(crate) fn set_closed(&mut self, slot: usize, closed: bool) {
        self.slots[slot].closed = closed;
        self.domains.note_cordon();
        self.surveys.note_change(slot);
    }

    fn count(&mut self, slot: usize, pod: &Pod, change: i32) {
        let follow = |shelves: &_| self.domains.follow(&self.namespaces, &self.slots[slot], pod, shelves, change);
        self.topology.count(slot, pod, change, follow);
        self.surveys.note_change(slot);
        self.slots[slot].used.add(&pod.demands.occupied, change.into());
    }

    pub(crate) fn put_on(&mut self, slot: usize, pod: Arc<Pod>) {
        self.count(slot, &pod, 1);
        self.slots[slot].pods.push(pod);
    }

    pub(crate) fn take_off(&mut self, slot: usize, pod: &Arc<Pod>) {
        self.count(slot, pod, -1);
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
