//! The fields that are read from Kubernetes' objects, in Kubernetes' own layout.
//!
//! Every other field is skipped unseen. So newer clusters' fields do no harm, and writing these
//! types out again gives a snapshot without environment values, commands or other secrets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use crate::devices::wire::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use crate::{Condition, IntOrString, LabelSelector, Labels, NodeAffinity, NodeSelector, Owner, Phase};
use crate::{Quantity, Taint, Toleration};

/// Declares structs whose fields are all optional and spelt in camel case.
#[macro_export]
macro_rules! wire_structs {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident $body:tt)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, ::serde::Serialize, ::serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $vis struct $name $body
    )*};
}

pub(crate) type Amounts = BTreeMap<String, Quantity>;

/// An object whose presence is all that matters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Present {}

/// The one variable that is read: the number that a package pod of the upstream operator has given its node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum VariableName {
    #[serde(rename = "SKYHOOK_NODE_ORDER")]
    NodeOrder,
    #[default]
    #[serde(other)]
    Other,
}

wire_structs! {
    pub struct Meta {
        pub name: String,
        pub namespace: String,
        pub uid: String,
        pub resource_version: String,
        pub generation: Option<i64>,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
        pub labels: Labels,
        pub annotations: Labels,
        pub finalizers: Vec<String>,
        pub owner_references: Vec<Owner>,
    }

    /// Any object, of which only the metadata is read.
    pub struct Named { pub metadata: Meta }

    pub struct Node { pub metadata: Meta, pub(crate) spec: NodeSpec, pub(crate) status: NodeStatus }
    pub(crate) struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
        #[serde(rename = "providerID", skip_serializing)]
        pub provider_id: String,
    }
    pub(crate) struct NodeStatus {
        pub allocatable: Option<Amounts>,
        pub capacity: Amounts,
        pub conditions: Vec<Condition>,
        pub node_info: NodeInfo,
    }
    pub(crate) struct NodeInfo {
        #[serde(rename = "bootID")]
        pub boot_id: String,
        #[serde(rename = "machineID", skip_serializing)]
        pub machine_id: String,
        pub operating_system: String,
    }

    pub struct Pod { pub metadata: Meta, pub(crate) spec: PodSpec, pub status: PodStatus }
    pub(crate) struct PodSpec {
        pub node_name: String,
        pub scheduler_name: String,
        pub priority: Option<i32>,
        pub node_selector: Labels,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<Spread>,
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub resources: Requests,
        pub overhead: Amounts,
        pub host_network: bool,
        pub volumes: Vec<PodVolume>,
        pub resource_claims: Vec<PodClaim>,
        pub scheduling_gates: Vec<Present>,
        pub scheduling_group: SchedulingGroup,
        pub termination_grace_period_seconds: Option<i64>,
    }
    pub(crate) struct SchedulingGroup { pub pod_group_name: Option<String> }
    pub(crate) struct PodClaim {
        pub name: String,
        pub resource_claim_name: Option<String>,
        pub resource_claim_template_name: Option<String>,
    }
    pub(crate) struct Affinity {
        pub node_affinity: Option<NodeAffinity>,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }
    pub(crate) struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodTerm>,
    }
    #[derive(Eq, Hash)]
    pub(crate) struct PodTerm {
        pub label_selector: Option<LabelSelector>,
        pub namespaces: Vec<String>,
        pub namespace_selector: Option<LabelSelector>,
        pub topology_key: String,
    }
    #[derive(Eq, Hash)]
    pub(crate) struct Spread {
        pub max_skew: i64,
        pub topology_key: String,
        pub when_unsatisfiable: String,
        pub label_selector: Option<LabelSelector>,
        pub min_domains: Option<usize>,
        pub node_affinity_policy: Option<String>,
        pub node_taints_policy: Option<String>,
        pub match_label_keys: Vec<String>,
    }
    pub(crate) struct Container {
        pub name: String,
        pub resources: Requests,
        pub ports: Vec<Port>,
        pub restart_policy: Option<String>,
        #[serde(skip_serializing)]
        pub env: Vec<Variable>,
    }
    pub(crate) struct Variable { pub name: VariableName, pub value: Option<String> }
    pub(crate) struct Requests { pub requests: Amounts, pub limits: Amounts }
    #[derive(Eq, Hash)]
    pub(crate) struct Port {
        pub container_port: i32,
        pub host_port: i32,
        pub protocol: String,
        #[serde(rename = "hostIP")]
        pub host_ip: String,
    }
    pub(crate) struct PodVolume {
        pub name: String,
        pub empty_dir: Option<Present>,
        pub ephemeral: Option<Present>,
        pub persistent_volume_claim: Option<ClaimName>,
    }
    pub(crate) struct ClaimName { pub claim_name: String }
    pub struct PodStatus {
        pub phase: Phase,
        #[serde(skip_serializing)]
        pub reason: String,
        #[serde(skip_serializing)]
        pub message: String,
        pub(crate) conditions: Vec<PodCondition>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
        pub(crate) resource_claim_statuses: Vec<PodClaim>,
        pub(crate) extended_resource_claim_status: PodClaim,
    }
    pub(crate) struct PodCondition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        #[serde(skip_serializing)]
        pub last_transition_time: Option<Timestamp>,
    }
    pub struct ContainerStatus {
        pub name: String,
        #[serde(skip_serializing)]
        pub restart_count: u32,
        #[serde(skip_serializing)]
        pub state: ContainerState,
        #[serde(skip_serializing)]
        pub last_state: ContainerState,
        pub(crate) resources: Option<Requests>,
        pub(crate) allocated_resources: Amounts,
    }
    pub struct ContainerState {
        pub waiting: Option<StateDetail>,
        pub running: Option<StateDetail>,
        pub terminated: Option<StateDetail>,
    }
    pub struct StateDetail {
        pub reason: String,
        pub message: String,
        pub exit_code: i32,
        pub finished_at: Option<Timestamp>,
    }

    pub struct DisruptionBudget { pub metadata: Meta, pub(crate) spec: BudgetSpec, pub(crate) status: BudgetStatus }
    pub(crate) struct BudgetSpec {
        pub selector: Option<LabelSelector>,
        pub min_available: Option<IntOrString>,
        pub max_unavailable: Option<IntOrString>,
        pub unhealthy_pod_eviction_policy: Option<String>,
    }
    pub(crate) struct BudgetStatus {
        pub disruptions_allowed: Option<i64>,
        pub current_healthy: i64,
        pub desired_healthy: i64,
        pub expected_pods: Option<i64>,
        #[serde(skip_serializing)]
        pub conditions: Vec<BudgetCondition>,
    }
    pub(crate) struct BudgetCondition { pub reason: String, pub message: String }

    pub struct Claim { pub metadata: Meta, pub(crate) spec: ClaimSpec, pub(crate) status: ClaimStatus }
    pub(crate) struct ClaimSpec { pub volume_name: String, pub access_modes: Vec<String> }
    pub(crate) struct ClaimStatus { pub phase: String }

    pub struct Volume { pub metadata: Meta, pub(crate) spec: VolumeSpec }
    pub(crate) struct VolumeSpec {
        pub node_affinity: VolumeAffinity,
        pub csi: Option<CsiSource>,
        pub aws_elastic_block_store: Option<Present>,
        pub azure_disk: Option<Present>,
        pub gce_persistent_disk: Option<Present>,
    }
    pub(crate) struct CsiSource {
        pub driver: String,
        /// It may name a storage account, so a snapshot takes the volume's own name for it.
        #[serde(skip_serializing)]
        pub volume_handle: Option<String>,
    }
    pub(crate) struct VolumeAffinity { pub required: Option<NodeSelector> }

    pub struct CsiNode { pub metadata: Meta, pub(crate) spec: CsiNodeSpec }
    pub(crate) struct CsiNodeSpec { pub drivers: Option<Vec<CsiDriver>> }
    pub(crate) struct CsiDriver { pub name: String, pub allocatable: CsiAllocatable }
    pub(crate) struct CsiAllocatable { pub count: Option<usize> }
}

impl Pod {
    /// Like its `Deserialize`, but compiled in this crate, which is optimised for speed.
    #[doc(hidden)]
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        Self::deserialize(&mut serde_json::Deserializer::from_str(json))
    }

    #[doc(hidden)]
    pub fn node_order(&self) -> Option<u32> {
        let mut variables = self.spec.init_containers.iter().flat_map(|container| &container.env);
        variables.find(|variable| variable.name == VariableName::NodeOrder)?.value.as_ref()?.parse().ok()
    }
}

impl Meta {
    /// `namespace/name`, or the name of a cluster-scoped object.
    pub fn key(&self) -> String {
        match self.namespace.as_str() {
            "" => self.name.clone(),
            namespace => format!("{namespace}/{}", self.name),
        }
    }

    /// Resource versions of one kind grow with every write.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// Hand-written snapshots may leave the namespace out, as manifests do.
    pub(crate) fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    pub(crate) fn namespaced_key(&self) -> String {
        [self.namespace_or_default(), &self.name].join("/")
    }
}
