//! The objects that the engine reads, each cut down as it is parsed.

use std::borrow::Borrow;

use refit_api::{Kind, Status, keys};
use refit_placement::{AttachLimits, Claim, DeviceKind, DeviceObject, DisruptionBudget, LabelSelector, Labels};
use refit_placement::{Node, Pod, Volume, wire, wire_structs};
use serde::de::{Deserialize, DeserializeSeed, Deserializer};
use serde_json::{Value, json};

use super::managers::Managers;
use super::{CheckPod, Deployment, Job, PackagePod, PullPod, rollout_label};
use crate::digests::{Digests, digests};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Node,
    Pod,
    Budget,
    Claim,
    Volume,
    Namespace,
    Custom(Kind),
    ConfigMap,
    Job,
    Attachment,
    Deployment,
    /// No longer watched.
    Autoscaler,
    CsiNode,
    Devices(DeviceKind),
}

impl Resource {
    pub fn all() -> impl Iterator<Item = Self> {
        use Resource::*;
        let built_in = [Node, Pod, Budget, Claim, Volume, Namespace, ConfigMap, Job, Attachment, Deployment];
        built_in.into_iter().chain(Self::OPTIONAL).chain(Kind::ALL.map(Custom))
    }

    /// Without these, where some pods can go is told less well. A cluster may lack them, or deny them.
    pub const OPTIONAL: [Self; 5] = [
        Self::CsiNode,
        Self::Devices(DeviceKind::Class),
        Self::Devices(DeviceKind::Slice),
        Self::Devices(DeviceKind::Claim),
        Self::Devices(DeviceKind::Template),
    ];

    /// Group, version, kind and plural.
    pub fn names(self) -> [&'static str; 4] {
        match self {
            Self::Node => ["", "v1", "Node", "nodes"],
            Self::Pod => ["", "v1", "Pod", "pods"],
            Self::Budget => ["policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"],
            Self::Claim => ["", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
            Self::Volume => ["", "v1", "PersistentVolume", "persistentvolumes"],
            Self::Namespace => ["", "v1", "Namespace", "namespaces"],
            Self::Custom(kind) => [kind.flavor().group(), "v1alpha1", kind.name(), kind.plural()],
            Self::ConfigMap => ["", "v1", "ConfigMap", "configmaps"],
            Self::Job => ["batch", "v1", "Job", "jobs"],
            Self::Attachment => ["storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments"],
            Self::Deployment => ["apps", "v1", "Deployment", "deployments"],
            Self::Autoscaler => ["autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"],
            Self::CsiNode => ["storage.k8s.io", "v1", "CSINode", "csinodes"],
            Self::Devices(kind) => {
                let (kind, plural) = match kind {
                    DeviceKind::Class => ("DeviceClass", "deviceclasses"),
                    DeviceKind::Slice => ("ResourceSlice", "resourceslices"),
                    DeviceKind::Claim => ("ResourceClaim", "resourceclaims"),
                    DeviceKind::Template => ("ResourceClaimTemplate", "resourceclaimtemplates"),
                };
                ["resource.k8s.io", "v1", kind, plural]
            }
        }
    }

    /// Whether only the operator's namespace matters.
    pub fn is_local(self) -> bool {
        matches!(self, Self::ConfigMap | Self::Job)
    }
}

#[derive(Debug, Clone)]
pub struct Object {
    pub resource: Resource,
    /// `namespace/name`, or the name alone.
    pub key: String,
    pub version: u64,
    pub(crate) uid: String,
    pub(crate) body: Box<Body>,
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "it is boxed, and taken apart as soon as it is stored")]
pub(crate) enum Body {
    Node(Node),
    Pod(Pod, Option<OwnPod>),
    Budget(DisruptionBudget),
    Claim(Claim),
    Volume(Volume),
    Namespace(Labels),
    Custom(Custom),
    ConfigMap(ConfigMap),
    Job(Job),
    AttachLimits(AttachLimits),
    Devices(DeviceKind, DeviceObject),
    Attachment(Attachment),
    Deployment(Deployment),
    Unused,
}

/// A pod of a rollout's making.
#[derive(Debug, Clone)]
pub(crate) enum OwnPod {
    Package(Box<PackagePod>),
    Pull(PullPod),
    Check(CheckPod),
}

impl OwnPod {
    fn read(pod: &wire::Pod) -> Option<Self> {
        let package = PackagePod::read(pod).map(Box::new).map(Self::Package);
        package.or_else(|| PullPod::read(pod).map(Self::Pull)).or_else(|| CheckPod::read(pod).map(Self::Check))
    }
}

/// A rollout or a policy. Its spec is parsed later, so that a bad one is reported rather than lost.
#[derive(Debug, Clone)]
pub(crate) struct Custom {
    pub meta: wire::Meta,
    pub managers: Managers,
    pub spec: Value,
    pub status: Status,
}

impl Custom {
    pub fn is_same_but_for_status(&self, other: &Self) -> bool {
        let resource_version = self.meta.resource_version.clone();
        self.spec == other.spec && self.meta == wire::Meta { resource_version, ..other.meta.clone() }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ConfigMap {
    pub meta: wire::Meta,
    pub digests: Digests,
    /// Kept only for the operator's own records.
    pub data: Labels,
}

/// These are for the ConfigMap of a package's files.
impl ConfigMap {
    pub fn edition(&self) -> Option<&String> {
        self.meta.annotations.get(keys::EDITION)
    }

    /// The keys of its latest change, if it has had one.
    pub fn changed_keys(&self) -> Option<Vec<String>> {
        self.meta.annotations.get(keys::CHANGED).map(|keys| keys.split(',').map(String::from).collect())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Attachment {
    pub node: String,
    pub volume: String,
}

wire_structs! {
    struct Loose { metadata: ManagedMeta, spec: Value, status: Value }
    struct ManagedMeta { #[serde(flatten)] meta: wire::Meta, #[serde(flatten)] managers: Managers }
    struct Data { metadata: wire::Meta, data: Labels }
    struct Workload { metadata: wire::Meta, spec: WorkloadSpec }
    struct WorkloadSpec {
        replicas: Option<i64>,
        strategy: Strategy,
        selector: LabelSelector,
        node_name: String,
        source: Reference,
    }
    struct Strategy { r#type: String, rolling_update: RollingUpdate }
    struct RollingUpdate { max_surge: Value }
    struct Reference { persistent_volume_name: String }
}

impl Borrow<wire::Meta> for ManagedMeta {
    fn borrow(&self) -> &wire::Meta {
        &self.meta
    }
}

impl Object {
    /// Quicker than [`Resource::Pod`] as a seed.
    #[doc(hidden)]
    pub fn pod_from_json(json: &str) -> serde_json::Result<Self> {
        wire::Pod::from_json(json).map(Self::from_wire_pod)
    }

    /// [`Resource::ConfigMap`] as a seed would have this crate compile the readers of all other kinds too.
    pub(crate) fn config_map_from(json: &Value) -> serde_json::Result<Self> {
        Data::deserialize(json).map(Self::from_config_map)
    }

    fn from_config_map(Data { metadata: meta, mut data }: Data) -> Self {
        let digests = if rollout_label(&meta).is_some() { digests(&data) } else { Digests::new() };
        if !meta.labels.contains_key(keys::ROLE) {
            data.clear();
        }
        let (key, uid, version) = (meta.key(), meta.uid.clone(), meta.version());
        let body = Box::new(Body::ConfigMap(ConfigMap { meta, digests, data }));
        Self { resource: Resource::ConfigMap, key, uid, version, body }
    }

    /// Lists are in the order of names, so a pod is most often a replica of the one before it.
    #[doc(hidden)]
    pub fn share_with(&mut self, previous: &Self) {
        if let (Body::Pod(pod, _), Body::Pod(previous, _)) = (&mut *self.body, &*previous.body) {
            pod.share_with(previous);
        }
    }

    fn from_wire_pod(pod: wire::Pod) -> Self {
        let (uid, version, own) = (pod.metadata.uid.clone(), pod.metadata.version(), OwnPod::read(&pod));
        let pod = Pod::from(pod);
        Self { resource: Resource::Pod, key: pod.key.clone(), uid, version, body: Box::new(Body::Pod(pod, own)) }
    }

    pub fn from_node(node: Node) -> Self {
        let (key, uid) = (node.name.clone(), node.uid.clone());
        Self { resource: Resource::Node, key, version: node.version, uid, body: Box::new(Body::Node(node)) }
    }

    pub(crate) fn from_pod(pod: Pod, package: Option<PackagePod>) -> Self {
        let (key, uid) = (pod.key.clone(), pod.uid.clone());
        Self {
            resource: Resource::Pod,
            key,
            version: 0,
            uid,
            body: Box::new(Body::Pod(pod, package.map(Box::new).map(OwnPod::Package))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Resource {
    type Value = Object;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Object, D::Error> {
        macro_rules! read {
            ($wire:ty, |$object:ident| $body:expr) => {{
                let $object = <$wire>::deserialize(from)?;
                let meta: &wire::Meta = $object.metadata.borrow();
                let (key, uid, version) = (meta.key(), meta.uid.clone(), meta.version());
                Object { resource: self, key, uid, version, body: Box::new($body) }
            }};
        }
        let mut object = match self {
            Self::Node => read!(wire::Node, |node| Body::Node(node.into())),
            Self::Pod => Object::from_wire_pod(wire::Pod::deserialize(from)?),
            Self::Budget => read!(wire::DisruptionBudget, |budget| Body::Budget(budget.into())),
            Self::Claim => read!(wire::Claim, |claim| Body::Claim(claim.into())),
            Self::Volume => read!(wire::Volume, |volume| Body::Volume(volume.into())),
            Self::Namespace => read!(wire::Named, |namespace| Body::Namespace(namespace.metadata.labels)),
            Self::Custom(_) => read!(Loose, |custom| {
                let status = Status::deserialize(custom.status).unwrap_or_default();
                Body::Custom(Custom {
                    meta: custom.metadata.meta,
                    managers: custom.metadata.managers,
                    spec: custom.spec,
                    status,
                })
            }),
            Self::ConfigMap => Object::from_config_map(Data::deserialize(from)?),
            Self::CsiNode => read!(wire::CsiNode, |node| Body::AttachLimits(node.into())),
            Self::Devices(kind) => match kind {
                DeviceKind::Class => read!(wire::DeviceClass, |class| Body::Devices(kind, class.into())),
                DeviceKind::Slice => read!(wire::ResourceSlice, |slice| Body::Devices(kind, slice.into())),
                DeviceKind::Claim => read!(wire::ResourceClaim, |claim| Body::Devices(kind, claim.into())),
                DeviceKind::Template => read!(wire::ResourceClaimTemplate, |claim| Body::Devices(kind, claim.into())),
            },
            Self::Job => read!(super::job::Wire, |job| Body::Job(job.into())),
            Self::Attachment | Self::Deployment | Self::Autoscaler => {
                read!(Workload, |workload| workload.into_body(self))
            }
        };
        match &*object.body {
            Body::Claim(Claim { key, .. }) => object.key.clone_from(key),
            Body::Custom(custom) => object.key.clone_from(&custom.meta.name),
            // Hand-written snapshots may leave the namespace out, as manifests do.
            Body::Job(_) | Body::Devices(DeviceKind::Claim | DeviceKind::Template, _) if !object.key.contains('/') => {
                object.key.insert_str(0, "default/");
            }
            _ => {}
        }
        Ok(object)
    }
}

impl Workload {
    fn into_body(self, resource: Resource) -> Body {
        let Self { metadata, spec } = self;
        match resource {
            Resource::Attachment => {
                Body::Attachment(Attachment { node: spec.node_name, volume: spec.source.persistent_volume_name })
            }
            Resource::Autoscaler => Body::Unused,
            _ => Body::Deployment(Deployment {
                version: metadata.version(),
                replicas: spec.replicas.unwrap_or(1),
                selector: spec.selector,
                forbids_extra_pods: spec.strategy.r#type == "Recreate"
                    || [json!(0), json!("0%")].contains(&spec.strategy.rolling_update.max_surge),
                old_surge_mark: metadata.annotations.get(keys::SURGE).cloned(),
                namespace: metadata.namespace,
                name: metadata.name,
                uid: metadata.uid,
            }),
        }
    }
}
