//! The devices that a pod needs, wherever it goes.

use std::sync::Arc;

use super::claim::Source;
use super::wire::{Choice, Request, Requests};
use super::{Claim, ClaimChanges, Inventory, allocator};
use crate::{Node, Pod, Unpredictable};

pub(crate) struct Needs<'a> {
    inventory: &'a Inventory,
    pod: &'a Pod,
    claims: Vec<(&'a str, &'a Arc<Requests>)>,
    /// Each extended resource that a class stands behind, with that class and the number of devices.
    extended: Vec<(&'a str, &'a String, usize)>,
}

/// The key of the claim that a forecast makes for the pod's extended resources.
pub(super) fn extended_key(pod: &Pod) -> String {
    format!("{}/(extended)", pod.key)
}

impl<'a> Needs<'a> {
    /// `None` for a pod that needs no device.
    pub fn of(inventory: &'a Inventory, pod: &'a Pod) -> Result<Option<Self>, Unpredictable> {
        if inventory.classes.is_empty() {
            return if pod.device_claims.is_empty() { Ok(None) } else { Err(Unpredictable::ResourceClaims) };
        }
        let extended = pod.requests().iter().filter(|(name, _)| name.contains('/'));
        let extended: Vec<_> = extended
            .filter_map(|(name, count)| Some((name, inventory.class_behind(name)?, count.try_into().ok()?)))
            .collect();
        let mut claims = Vec::new();
        for claim in &pod.device_claims {
            let own = inventory.claims.get(&claim.key).map(|claim| &claim.requests);
            let (requests, name) = match &claim.source {
                Source::Named => (own, &claim.key),
                Source::Template(template) => (inventory.templates.get(template).or(own), template),
                Source::ExtendedResources if extended.is_empty() => return Err(Unpredictable::ResourceClaims),
                Source::ExtendedResources => continue,
            };
            let unknown = || Unpredictable::Devices(format!("its device claim {name} is not known"));
            let requests = requests.ok_or_else(unknown)?;
            check(inventory, requests).map_err(|cause| Unpredictable::Devices(format!("its claim {name} {cause}")))?;
            if claims.iter().all(|(key, _)| *key != claim.key) {
                claims.push((claim.key.as_str(), requests));
            }
        }
        Ok((!claims.is_empty() || !extended.is_empty()).then_some(Self { inventory, pod, claims, extended }))
    }

    /// The pod's claims as they would be on the node, or `None` if the node does not have the devices.
    pub fn on(&self, node: &Node) -> Result<Option<ClaimChanges>, Unpredictable> {
        let (mut settled, mut open) = (Vec::new(), Vec::new());
        for (key, requests) in &self.claims {
            match self.inventory.claims.get(*key) {
                Some(claim @ Claim { allocation: Some(allocation), .. }) if allocation.is_available_on(node) => {
                    settled.push((key.to_string(), claim.clone()));
                }
                Some(Claim { allocation: Some(_), .. }) => return Ok(None),
                _ => open.push((key.to_string(), Arc::clone(requests))),
            }
        }
        open.extend(self.extended_requests(node).map(|requests| (extended_key(self.pod), Arc::new(requests))));

        let requests: Vec<_> = open.iter().map(|(_, requests)| &**requests).collect();
        let allocations = allocator::allocate(self.inventory, node, &requests).map_err(Unpredictable::Devices)?;
        let Some(allocations) = allocations else { return Ok(None) };
        for ((key, requests), allocation) in open.into_iter().zip(allocations) {
            settled.push((key, Claim { requests, allocation: Some(allocation), consumers: Vec::new() }));
        }
        let reserve = |(key, mut claim): (String, Claim)| {
            claim.consumers.push(self.pod.name().into());
            (key, Some(claim))
        };
        Ok(Some(settled.into_iter().map(reserve).collect()))
    }

    /// A node with a device plugin for a resource counts it like any other.
    fn extended_requests(&self, node: &Node) -> Option<Requests> {
        let by_class = self.extended.iter().filter(|(resource, ..)| node.allocatable.get(resource) == 0);
        let requests = by_class.map(|(_, class, count)| {
            let choice = Choice { device_class_name: (*class).clone(), count: Some(*count), ..Choice::default() };
            Request { exactly: Some(choice), ..Request::default() }
        });
        Some(Requests { requests: requests.collect(), constraints: Vec::new() }).filter(|all| !all.requests.is_empty())
    }
}

/// Fails with the end of a sentence about the claim, if it asks for something that is not modelled.
fn check(inventory: &Inventory, requests: &Requests) -> Result<(), String> {
    if requests.constraints.iter().any(|constraint| constraint.match_attribute.is_none()) {
        return Err("has a constraint other than matchAttribute".into());
    }
    for request in &requests.requests {
        if request.exactly.is_none() && request.first_available.is_empty() {
            return Err("has a request with neither exactly nor firstAvailable".into());
        }
        if request.first_available.iter().any(|choice| choice.allocation_mode == "All") {
            // Kubernetes 1.34 applies the selectors of the choice before it, and later releases its own.
            return Err("has allocationMode All within firstAvailable, on which schedulers differ".into());
        }
        for choice in request.exactly.iter().chain(&request.first_available) {
            if !inventory.classes.contains_key(&choice.device_class_name) {
                return Err(format!("names the DeviceClass {}, which is not known", choice.device_class_name));
            }
            if choice.admin_access || choice.capacity.is_some() {
                return Err("asks for adminAccess, or for a share of a device's capacity".into());
            }
            if !["", "ExactCount", "All"].contains(&choice.allocation_mode.as_str()) {
                return Err(format!("has the allocationMode {}", choice.allocation_mode));
            }
        }
    }
    Ok(())
}
