//! Keeps the objects that the watches show, and says what each change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use refit_api::{Kind, keys};
use refit_placement::{Cluster, Labels, Node, Pod};

use super::object::Attachment;
use super::{Body, CheckPod, ConfigMap, Custom, Deployment, Object, OwnPod, PackagePod, PullPod, PullState, Resource};

/// What a change concerns.
pub(crate) enum Touched {
    Nothing,
    Node(String),
    /// The pod before and after; and its node, if it is one of Refit's own.
    Pod([Option<Arc<Pod>>; 2], Option<String>),
    /// Whether pods fit.
    Room,
    /// Whether pods can be evicted.
    Evictions,
    Custom,
    /// Of a rollout or a policy, and nothing else of it.
    Status,
    ConfigMap(String),
}

#[derive(Clone, Default)]
pub(crate) struct View {
    pub cluster: Cluster,
    /// The cluster's nodes, which can be read here while a forecast has borrowed the cluster.
    pub nodes: HashMap<String, Arc<Node>>,
    pub control_plane: BTreeSet<String>,
    /// Nodes as they were last seen before their deletion, until the ledger has accounted for it.
    pub deleted_nodes: Vec<Arc<Node>>,
    pub customs: BTreeMap<(Kind, String), Custom>,
    /// By name; all are in the operator's namespace.
    pub config_maps: BTreeMap<String, ConfigMap>,
    pub deployments: HashMap<String, Deployment>,
    /// The keys of the Deployments that have an extra replica from an earlier release.
    pub surged: BTreeSet<String>,
    /// The keys of the pods that a surge has detached.
    pub detached: BTreeSet<String>,
    pub jobs: HashMap<String, String>,
    pub package_pods: ByNode<PackagePod>,
    pub pull_pods: ByNode<PullPod>,
    pub check_pods: ByNode<CheckPod>,
    pub attachments: ByNode<Attachment>,
    /// Replies to writes overtake the watch, which must then not turn the clock back. Each UID and version.
    written: BTreeMap<Resource, HashMap<String, (String, u64)>>,
}

#[derive(Clone)]
pub(crate) struct ByNode<T> {
    items: HashMap<String, BTreeMap<String, T>>,
    homes: HashMap<String, String>,
}

impl<T> Default for ByNode<T> {
    fn default() -> Self {
        Self { items: HashMap::default(), homes: HashMap::default() }
    }
}

impl<T> ByNode<T> {
    pub fn on(&self, node: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.items.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.items.keys()
    }

    fn insert(&mut self, node: &str, key: &str, item: T) {
        self.homes.insert(key.into(), node.into());
        self.items.entry(node.into()).or_default().insert(key.into(), item);
    }

    fn remove(&mut self, key: &str) -> Option<(String, T)> {
        let node = self.homes.remove(key)?;
        let items = self.items.get_mut(&node)?;
        let item = items.remove(key)?;
        if items.is_empty() {
            self.items.remove(&node);
        }
        Some((node, item))
    }
}

fn is_written(resource: Resource) -> bool {
    matches!(resource, Resource::Node | Resource::Custom(_) | Resource::ConfigMap | Resource::Deployment)
}

impl View {
    /// Whether a reply is about the object that the watch has shown under that name.
    pub fn knows(&self, object: &Object) -> bool {
        self.version_of(object).is_some()
    }

    /// Whether this very version is stored. A write of ours is shown twice: by its reply, and by the watch.
    pub fn has(&self, object: &Object) -> bool {
        self.version_of(object) == Some(object.version)
    }

    fn version_of(&self, object: &Object) -> Option<u64> {
        let (uid, version) = self.written.get(&object.resource)?.get(&object.key)?;
        (*uid == object.uid).then_some(*version)
    }

    pub fn store(&mut self, object: Object, namespace: &str, now: Timestamp) -> Touched {
        let Object { resource, key, version, uid, body } = object;
        if is_written(resource) {
            let known = self.written.entry(resource).or_default().entry(key.clone()).or_default();
            if known.0 == uid && known.1 > version {
                return Touched::Nothing;
            }
            *known = (uid, version);
        }
        match *body {
            Body::Node(node) => return self.store_node(node),
            // Anyone can put the labels on a pod, so they count only in the operator's namespace.
            Body::Pod(pod, own) => {
                let own = own.filter(|_| pod.identity.namespace == namespace);
                return self.store_pod(&key, pod, own, now);
            }
            Body::Budget(budget) => self.cluster.set_budget(&key, Some(budget)),
            Body::Claim(claim) => self.cluster.set_claim(&key, Some(claim)),
            Body::Volume(volume) => self.cluster.set_volume(&key, Some(volume)),
            Body::Namespace(labels) => self.cluster.set_namespace(&key, Some(labels)),
            Body::Custom(custom) if let Resource::Custom(kind) = resource => return self.store_custom(kind, custom),
            Body::ConfigMap(map) if map.meta.namespace == namespace => {
                _ = self.config_maps.insert(map.meta.name.clone(), map)
            }
            Body::Custom(_) | Body::ConfigMap(_) | Body::Unused => return Touched::Nothing,
            Body::AttachLimits(limits) => self.cluster.set_attach_limits(&key, Some(limits)),
            Body::Devices(kind, object) => self.cluster.set_device_object(kind, &key, Some(object)),
            Body::Job(job) => {
                let Some(node) = job.upstreams_node else { return self.remove(resource, &key) };
                self.jobs.insert(key, node.clone());
                return Touched::Node(node);
            }
            Body::Attachment(attachment) => {
                let node = attachment.node.clone();
                self.cluster.set_attached(&node, &attachment.volume, true);
                self.attachments.insert(&node, &key, attachment);
                return Touched::Node(node);
            }
            Body::Deployment(deployment) => {
                match &deployment.old_surge_mark {
                    Some(_) => self.surged.insert(key.clone()),
                    None => self.surged.remove(&key),
                };
                self.deployments.insert(key.clone(), deployment);
            }
        }
        touched(resource, &key)
    }

    fn store_custom(&mut self, kind: Kind, custom: Custom) -> Touched {
        let key = (kind, custom.meta.name.clone());
        let is_only_status = self.customs.get(&key).is_some_and(|old| old.is_same_but_for_status(&custom));
        self.customs.insert(key, custom);
        if is_only_status { Touched::Status } else { Touched::Custom }
    }

    fn store_pod(&mut self, key: &str, pod: Pod, own: Option<OwnPod>, now: Timestamp) -> Touched {
        let (old, old_pull) = (self.package_pods.remove(key), self.pull_pods.remove(key));
        let was_own = self.check_pods.remove(key).is_some() || old.is_some() || old_pull.is_some();
        let home = (own.is_some() || was_own).then(|| pod.node.clone());
        match own {
            Some(OwnPod::Package(mut package)) => {
                let before = old.filter(|(_, old)| old.uid == package.uid).and_then(|(_, old)| old.stuck_since);
                package.stuck_since = package.is_stuck().then(|| before.unwrap_or(now));
                self.package_pods.insert(&pod.node, key, *package);
            }
            Some(OwnPod::Pull(mut pull)) => {
                let before = old_pull.filter(|(_, old)| old.uid == pull.uid).and_then(|(_, old)| old.failing_since);
                pull.failing_since = matches!(pull.state, PullState::Failing(..)).then(|| before.unwrap_or(now));
                self.pull_pods.insert(&pod.node, key, pull);
            }
            Some(OwnPod::Check(check)) => self.check_pods.insert(&pod.node, key, check),
            None => {}
        }
        match pod.identity.labels.contains_key(keys::DETACHED_FROM) {
            true => self.detached.insert(key.into()),
            false => self.detached.remove(key),
        };
        let pods = [self.cluster.set_pod(key, Some(pod)), self.cluster.pod(key).cloned()];
        if pods[0] == pods[1] && home.is_none() { Touched::Nothing } else { Touched::Pod(pods, home) }
    }

    /// The Skyhook or NodeWright as it is stored.
    pub fn object_of(&self, rollout: &crate::Rollout) -> Option<&Custom> {
        self.customs.get(&(Kind::Rollout(rollout.flavor), rollout.name.clone()))
    }

    /// The data of one of the operator's own ConfigMaps.
    pub fn data_of(&self, name: &str) -> Option<&Labels> {
        self.config_maps.get(name).map(|map| &map.data)
    }

    pub fn is_being_drained(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.annotations.contains_key(keys::MARKS))
    }

    pub fn detached_pods(&self) -> impl Iterator<Item = &Pod> {
        self.detached.iter().filter_map(|key| self.cluster.pod(key)).map(|pod| &**pod)
    }

    /// The Deployment of a pod that a surge has detached.
    pub fn detached_from(&self, pod: &Pod) -> Option<&Deployment> {
        let uid = pod.identity.labels.get(keys::DETACHED_FROM)?;
        self.deployments
            .values()
            .find(|deployment| deployment.uid == *uid && deployment.namespace == pod.identity.namespace)
    }

    fn store_node(&mut self, mut node: Node) -> Touched {
        let (name, version) = (node.name.clone(), node.version);
        let unchanged = self.cluster.node(&name).is_some_and(|old| {
            node.version = old.version;
            **old == node
        });
        self.set_node(&name, Some(Node { version, ..node }));
        if unchanged { Touched::Nothing } else { Touched::Node(name) }
    }

    /// For a plan, whose changes leave a node its name, its UID and its role.
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) -> Touched {
        let Some(name) = self.nodes.remove_entry(name).map(|(name, _)| name) else { return Touched::Nothing };
        let edit = |node: &mut Node| {
            edit(node);
            node.version += 1;
        };
        let node = self.cluster.edit_node(&name, edit).expect("both have the same nodes");
        self.nodes.insert(name.clone(), node.clone());
        Touched::Node(name)
    }

    fn set_node(&mut self, name: &str, node: Option<Node>) {
        match node.as_ref().is_some_and(Node::is_control_plane) {
            true => self.control_plane.insert(name.into()),
            false => self.control_plane.remove(name),
        };
        self.cluster.set_node(name, node);
        let new = self.cluster.node(name);
        let old = match new {
            Some(new) => self.nodes.insert(name.into(), new.clone()),
            None => self.nodes.remove(name),
        };
        self.deleted_nodes.extend(old.filter(|old| new.is_none_or(|new| new.uid != old.uid)));
    }

    pub fn remove(&mut self, resource: Resource, key: &str) -> Touched {
        if let Some(versions) = self.written.get_mut(&resource) {
            versions.remove(key);
        }
        let node = |node: Option<String>| node.map_or(Touched::Nothing, Touched::Node);
        match resource {
            Resource::Node => self.set_node(key, None),
            Resource::Pod => {
                self.detached.remove(key);
                let pulled_on = self.pull_pods.remove(key).map(|(node, _)| node);
                let checked_on = self.check_pods.remove(key).map(|(node, _)| node);
                let home = self.package_pods.remove(key).map(|(node, _)| node).or(pulled_on).or(checked_on);
                return Touched::Pod([self.cluster.set_pod(key, None), None], home);
            }
            Resource::Budget => self.cluster.set_budget(key, None),
            Resource::Claim => self.cluster.set_claim(key, None),
            Resource::Volume => self.cluster.set_volume(key, None),
            Resource::Namespace => self.cluster.set_namespace(key, None),
            Resource::Custom(kind) => _ = self.customs.remove(&(kind, key.into())),
            Resource::ConfigMap => _ = self.config_maps.remove(name_of(key)),
            Resource::Job => return node(self.jobs.remove(key)),
            Resource::Attachment => {
                let Some((node, attachment)) = self.attachments.remove(key) else { return Touched::Nothing };
                self.cluster.set_attached(&node, &attachment.volume, false);
                return Touched::Node(node);
            }
            Resource::CsiNode => self.cluster.set_attach_limits(key, None),
            Resource::Devices(kind) => self.cluster.set_device_object(kind, key, None),
            Resource::Deployment => _ = (self.deployments.remove(key), self.surged.remove(key)),
            Resource::Autoscaler => return Touched::Nothing,
        }
        touched(resource, key)
    }
}

fn name_of(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn touched(resource: Resource, key: &str) -> Touched {
    match resource {
        Resource::Node => Touched::Node(key.into()),
        Resource::Budget | Resource::Deployment => Touched::Evictions,
        Resource::Custom(_) => Touched::Custom,
        Resource::ConfigMap => Touched::ConfigMap(name_of(key).into()),
        _ => Touched::Room,
    }
}
