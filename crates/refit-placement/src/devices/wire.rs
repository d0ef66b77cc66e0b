//! The fields that are read from the objects of `resource.k8s.io/v1`.

use std::collections::BTreeMap;

use crate::wire::{Meta, Present};
use crate::{NodeSelector, Quantity, wire_structs};

wire_structs! {
    pub struct DeviceClass { pub metadata: Meta, pub(crate) spec: ClassSpec }
    pub(crate) struct ClassSpec { pub selectors: Vec<Selector>, pub extended_resource_name: Option<String> }
    #[derive(Eq, Hash)]
    pub(crate) struct Selector { pub cel: Cel }
    #[derive(Eq, Hash)]
    pub(crate) struct Cel { pub expression: String }

    pub struct ResourceClaimTemplate { pub metadata: Meta, pub(crate) spec: TemplateSpec }
    pub(crate) struct TemplateSpec { pub spec: ClaimSpec }

    pub struct ResourceClaim { pub metadata: Meta, pub(crate) spec: ClaimSpec, pub(crate) status: ClaimStatus }
    pub(crate) struct ClaimSpec { pub devices: Requests }
    #[derive(Eq, Hash)]
    pub(crate) struct Requests { pub requests: Vec<Request>, pub constraints: Vec<Constraint> }
    #[derive(Eq, Hash)]
    pub(crate) struct Request { pub name: String, pub exactly: Option<Choice>, pub first_available: Vec<Choice> }
    #[derive(Eq, Hash)]
    pub(crate) struct Choice {
        /// Set in `firstAvailable` only.
        pub name: String,
        pub device_class_name: String,
        pub selectors: Vec<Selector>,
        pub allocation_mode: String,
        pub count: Option<usize>,
        pub admin_access: bool,
        pub capacity: Option<Present>,
    }
    #[derive(Eq, Hash)]
    pub(crate) struct Constraint { pub requests: Vec<String>, pub match_attribute: Option<String> }
    pub(crate) struct ClaimStatus { pub allocation: Option<Allocation>, pub reserved_for: Vec<Consumer> }
    pub(crate) struct Allocation { pub devices: Results, pub node_selector: Option<NodeSelector> }
    pub(crate) struct Results { pub results: Vec<Allocated> }
    pub(crate) struct Allocated { pub driver: String, pub pool: String, pub device: String, pub admin_access: bool }
    pub(crate) struct Consumer { pub name: String }

    pub struct ResourceSlice { pub metadata: Meta, pub(crate) spec: SliceSpec }
    pub(crate) struct SliceSpec {
        pub driver: String,
        pub pool: Pool,
        pub node_name: String,
        pub node_selector: Option<NodeSelector>,
        pub per_device_node_selection: bool,
        pub devices: Vec<Device>,
    }
    pub(crate) struct Pool { pub name: String, pub generation: i64, pub resource_slice_count: usize }
    pub(crate) struct Device {
        pub name: String,
        pub attributes: BTreeMap<String, Attribute>,
        pub capacity: BTreeMap<String, Capacity>,
        pub consumes_counters: Vec<Present>,
        pub taints: Vec<Present>,
        pub binding_conditions: Vec<String>,
        pub allow_multiple_allocations: bool,
    }
    pub(crate) struct Attribute {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub int: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bool: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub string: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub version: Option<String>,
    }
    pub(crate) struct Capacity { pub value: Quantity }
}
