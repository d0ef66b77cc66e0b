//! Dynamic resource allocation: which devices there are, who has them, and which a pod would get on a node.

mod allocator;
mod claim;
mod needs;
mod slice;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::claim::{Claim, PodClaim};
pub(crate) use self::needs::Needs;
use self::slice::{DeviceId, Selectors, Slice};
use self::wire::{ClassSpec, Requests};
use crate::sharing::Interner;
use crate::{Node, Pod};

/// Every class can also be asked for as an extended resource, under this prefix.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceKind {
    Class,
    Slice,
    Claim,
    Template,
}

/// An object of `resource.k8s.io`, cut down to the fields in use.
#[derive(Debug, Clone)]
pub struct DeviceObject(Body);

#[derive(Debug, Clone)]
enum Body {
    Class(ClassSpec),
    Slice(Slice),
    Claim(Claim),
    Template(Arc<Requests>),
}

impl From<wire::DeviceClass> for DeviceObject {
    fn from(class: wire::DeviceClass) -> Self {
        Self(Body::Class(class.spec))
    }
}

impl From<wire::ResourceSlice> for DeviceObject {
    fn from(slice: wire::ResourceSlice) -> Self {
        Self(Body::Slice(slice.spec.into()))
    }
}

impl From<wire::ResourceClaim> for DeviceObject {
    fn from(claim: wire::ResourceClaim) -> Self {
        Self(Body::Claim(claim.into()))
    }
}

impl From<wire::ResourceClaimTemplate> for DeviceObject {
    fn from(template: wire::ResourceClaimTemplate) -> Self {
        Self(Body::Template(Arc::new(template.spec.spec.devices)))
    }
}

/// Claims by their keys, as they are to be or as they were. `None` is a claim that does not exist.
pub(crate) type ClaimChanges = Vec<(String, Option<Claim>)>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Inventory {
    classes: BTreeMap<String, ClassSpec>,
    templates: HashMap<String, Arc<Requests>>,
    claims: HashMap<String, Claim>,
    /// By node and name. Those that are local to no node are under the empty name.
    slices: HashMap<String, BTreeMap<String, Slice>>,
    node_of_slice: HashMap<String, String>,
    /// How many claims have each device: two, for a moment, when the watch shows the new one first.
    taken: HashMap<DeviceId, u32>,
    requests: Interner<Requests>,
    selectors: Selectors,
}

impl Inventory {
    pub fn store(&mut self, key: &str, DeviceObject(body): DeviceObject) {
        match body {
            Body::Class(class) => _ = self.classes.insert(key.into(), class),
            Body::Template(requests) => _ = self.templates.insert(key.into(), requests),
            Body::Claim(mut claim) => {
                self.requests.share(&mut claim.requests);
                self.set_claim(key, Some(claim));
            }
            Body::Slice(slice) => {
                self.remove(DeviceKind::Slice, key);
                self.node_of_slice.insert(key.into(), slice.node.clone());
                self.slices.entry(slice.node.clone()).or_default().insert(key.into(), slice);
            }
        }
    }

    pub fn remove(&mut self, kind: DeviceKind, key: &str) {
        match kind {
            DeviceKind::Class => _ = self.classes.remove(key),
            DeviceKind::Template => _ = self.templates.remove(key),
            DeviceKind::Claim => _ = self.set_claim(key, None),
            DeviceKind::Slice => {
                let Some(node) = self.node_of_slice.remove(key) else { return };
                let slices = self.slices.get_mut(&node).expect("a slice is filed under its node");
                slices.remove(key);
                if slices.is_empty() {
                    self.slices.remove(&node);
                }
            }
        }
    }

    fn set_claim(&mut self, key: &str, claim: Option<Claim>) -> Option<Claim> {
        let old = self.claims.remove(key);
        for device in old.iter().flat_map(|claim| &claim.allocation).flat_map(|allocation| &allocation.devices) {
            match self.taken.get_mut(device) {
                Some(claims @ 2..) => *claims -= 1,
                _ => _ = self.taken.remove(device),
            }
        }
        for device in claim.iter().flat_map(|claim| &claim.allocation).flat_map(|allocation| &allocation.devices) {
            *self.taken.entry(*device).or_default() += 1;
        }
        self.claims.extend(claim.map(|claim| (key.into(), claim)));
        old
    }

    /// Returns the changes that undo these.
    pub fn apply(&mut self, changes: ClaimChanges) -> ClaimChanges {
        let mut undo = Vec::new();
        for (key, claim) in changes {
            let old = self.set_claim(&key, claim);
            undo.insert(0, (key, old));
        }
        undo
    }

    /// What becomes of the pod's claims once it is gone.
    pub fn release(&self, pod: &Pod) -> ClaimChanges {
        if self.claims.is_empty() {
            return Vec::new();
        }
        let keys = pod.device_claims.iter().map(|claim| claim.key.clone()).chain([needs::extended_key(pod)]);
        let released = keys.filter_map(|key| {
            let mut claim = self.claims.get(&key)?.clone();
            claim.consumers.retain(|consumer| consumer != pod.name());
            claim.allocation.take_if(|_| claim.consumers.is_empty());
            Some((key, Some(claim)))
        });
        released.collect()
    }

    /// The class whose devices are offered as this extended resource.
    pub fn class_behind(&self, resource: &str) -> Option<&String> {
        let is_behind = |(name, class): &(&String, &ClassSpec)| {
            class.extended_resource_name.as_deref() == Some(resource)
                || resource.strip_prefix(IMPLICIT_RESOURCE) == Some(name)
        };
        self.classes.iter().find(is_behind).map(|(name, _)| name)
    }

    fn slices_for<'a>(&'a self, node: &Node) -> Vec<&'a Slice> {
        let slices = [node.name.as_str(), ""].into_iter().filter_map(|name| self.slices.get(name));
        slices.flat_map(BTreeMap::values).filter(|slice| slice.selects(node)).collect()
    }
}
