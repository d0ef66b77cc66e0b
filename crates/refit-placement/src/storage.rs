//! Volume claims and the nodes that their volumes can reach.

use crate::node::HOSTNAME;
use crate::{Labels, Node, NodeSelector, NodeSelectorTerm, Refusal, Requirement, wire};

/// Each zone or region label, with the newer name under which a node may carry it.
const TOPOLOGY_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    /// `namespace/name`.
    pub key: String,
    /// The volume, once the claim is bound.
    pub volume: Option<String>,
    /// Whether several pods on several nodes can mount it at once.
    pub shareable: bool,
    pub(crate) usable: bool,
}

impl From<wire::Claim> for Claim {
    fn from(wire::Claim { metadata, spec, status }: wire::Claim) -> Self {
        let bound = metadata.annotations.contains_key("pv.kubernetes.io/bind-completed") || status.phase == "Bound";
        Self {
            key: metadata.namespaced_key(),
            shareable: spec.access_modes.iter().any(|mode| mode.ends_with("Many")),
            volume: Some(spec.volume_name).filter(|name| bound && !name.is_empty()),
            usable: status.phase != "Lost" && metadata.deletion_timestamp.is_none(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    pub name: String,
    affinity: Option<NodeSelector>,
    labels: Labels,
    pub(crate) attachable: Option<Attachable>,
}

/// A volume as its CSI driver knows it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Attachable {
    pub driver: String,
    pub handle: String,
}

impl From<wire::Volume> for Volume {
    fn from(wire::Volume { mut metadata, spec }: wire::Volume) -> Self {
        metadata.labels.retain(|key, _| TOPOLOGY_LABELS.iter().any(|(known, _)| known == key));
        let migrated = [
            (spec.aws_elastic_block_store, "ebs.csi.aws.com"),
            (spec.azure_disk, "disk.csi.azure.com"),
            (spec.gce_persistent_disk, "pd.csi.storage.gke.io"),
        ];
        let migrated = migrated.into_iter().find_map(|(source, driver)| source.map(|_| (driver.into(), None)));
        let attachable = spec.csi.map(|csi| (csi.driver, csi.volume_handle)).or(migrated);
        Self {
            attachable: attachable
                .map(|(driver, handle)| Attachable { driver, handle: handle.unwrap_or_else(|| metadata.name.clone()) }),
            name: metadata.name,
            affinity: spec.node_affinity.required,
            labels: metadata.labels,
        }
    }
}

impl Volume {
    /// Whether its affinity names this node alone. Drivers use labels of their own for that, so any key will do.
    pub(crate) fn is_local_to(&self, node: &Node) -> bool {
        let is_its_name = |value: &String| *value == node.name || Some(value) == node.labels.get(HOSTNAME);
        let names_it = |test: &Requirement| test.operator == "In" && test.values.iter().all(is_its_name);
        let is_pinned = |term: &NodeSelectorTerm| term.match_expressions.iter().any(names_it);
        self.affinity.as_ref().is_some_and(|terms| terms.node_selector_terms.iter().all(is_pinned))
            && self.refusal(node).is_none()
    }

    pub(crate) fn refusal(&self, node: &Node) -> Option<Refusal> {
        if self.affinity.as_ref().is_some_and(|terms| !terms.matches(None, &node.labels)) {
            return Some(Refusal::VolumeAffinity);
        }
        let elsewhere = |(key, newer): &(&str, &str)| {
            let own = node.labels.get(*key).or_else(|| node.labels.get(*newer));
            self.labels.get(*key).is_some_and(|zones| !own.is_some_and(|own| zones.split("__").any(|z| z == own)))
        };
        let zoned = || TOPOLOGY_LABELS.iter().any(|(key, _)| node.labels.contains_key(*key));
        (!self.labels.is_empty() && zoned() && TOPOLOGY_LABELS.iter().any(elsewhere)).then_some(Refusal::VolumeZone)
    }
}
