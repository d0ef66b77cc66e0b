//! ResourceClaims, and how pods name them.

use std::sync::Arc;

use super::slice::DeviceId;
use super::wire::{self, Requests};
use crate::wire::{Meta, PodSpec, PodStatus};
use crate::{Node, NodeSelector};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Claim {
    pub requests: Arc<Requests>,
    pub allocation: Option<Allocation>,
    /// The names of the pods that it is reserved for. It loses its devices with the last of them.
    pub consumers: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Allocation {
    pub devices: Vec<DeviceId>,
    /// A node reaches the devices if it has this name, and matches all of the selectors.
    pub node: Option<String>,
    pub selectors: Vec<NodeSelector>,
}

impl Allocation {
    pub fn is_available_on(&self, node: &Node) -> bool {
        self.node.as_ref().is_none_or(|name| *name == node.name)
            && self.selectors.iter().all(|selector| selector.matches(Some(&node.name), &node.labels))
    }
}

impl From<wire::ResourceClaim> for Claim {
    fn from(wire::ResourceClaim { spec, status, .. }: wire::ResourceClaim) -> Self {
        let allocation = status.allocation.map(|allocation| {
            // An administrator's access takes the device from nobody.
            let taken = allocation.devices.results.iter().filter(|result| !result.admin_access);
            Allocation {
                devices: taken.map(|result| DeviceId::new(&result.driver, &result.pool, &result.device)).collect(),
                node: None,
                selectors: allocation.node_selector.into_iter().collect(),
            }
        });
        let consumers = status.reserved_for.into_iter().map(|consumer| consumer.name).collect();
        Self { requests: Arc::new(spec.devices), allocation, consumers }
    }
}

/// One of a pod's claims.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PodClaim {
    /// The `namespace/name` of the ResourceClaim. One that is yet to be made has a name that no real one can have.
    pub key: String,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Source {
    /// The pod's replacement uses the same claim.
    Named,
    /// It gets a new one, from the template of this `namespace/name`.
    Template(String),
    /// The scheduler has made it for resources such as `example.com/gpu`, which the node offers as devices.
    ExtendedResources,
}

impl PodClaim {
    pub fn all_of(metadata: &Meta, spec: &PodSpec, status: &PodStatus) -> Box<[Self]> {
        let key = |name: &str| format!("{}/{name}", metadata.namespace_or_default());
        let mut claims = Vec::new();
        for claim in &spec.resource_claims {
            let made = status.resource_claim_statuses.iter().find(|made| made.name == claim.name);
            let name = claim.resource_claim_name.clone().or_else(|| made?.resource_claim_name.clone());
            let template = claim.resource_claim_template_name.as_deref().map(key);
            claims.push(Self {
                key: key(&name.unwrap_or_else(|| format!("{}/{}", metadata.name, claim.name))),
                source: template.map_or(Source::Named, Source::Template),
            });
        }
        if let Some(name) = &status.extended_resource_claim_status.resource_claim_name {
            claims.push(Self { key: key(name), source: Source::ExtendedResources });
        }
        claims.into()
    }
}
