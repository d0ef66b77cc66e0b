//! A node, cut down to the fields in use.

use jiff::Timestamp;

use crate::{Condition, Labels, Resources, Taint, wire};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const CONTROL_PLANE_ROLES: [&str; 3] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub created: Timestamp,
    pub labels: Labels,
    pub annotations: Labels,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub conditions: Vec<Condition>,
    pub boot_id: String,
    pub provider_id: String,
    pub machine_id: String,
    pub os: String,
}

impl From<wire::Node> for Node {
    fn from(wire::Node { metadata, spec, status }: wire::Node) -> Self {
        Self {
            version: metadata.version(),
            os: metadata.labels.get("kubernetes.io/os").cloned().unwrap_or(status.node_info.operating_system),
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            annotations: metadata.annotations,
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            allocatable: Resources::rounded_up(status.allocatable.unwrap_or(status.capacity)),
            conditions: status.conditions,
            boot_id: status.node_info.boot_id,
            provider_id: spec.provider_id,
            machine_id: status.node_info.machine_id,
        }
    }
}

impl Node {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// Since when the node has been Ready, if it is.
    pub fn ready_since(&self) -> Option<Timestamp> {
        let ready = self.condition("Ready").filter(|ready| ready.status == "True")?;
        Some(ready.last_transition_time.unwrap_or(self.created))
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since().is_some()
    }

    /// A node that does not say what it runs is taken for one.
    pub fn is_linux(&self) -> bool {
        matches!(self.os.as_str(), "" | "linux")
    }

    /// Whether it has a share in the control plane or in etcd's quorum.
    pub fn is_control_plane(&self) -> bool {
        CONTROL_PLANE_ROLES.iter().any(|role| self.labels.contains_key(*role))
    }
}
