//! The pods that run packages.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_api::{Entry, Flavor, Interrupt, Stage, digest, keys, safe_name};
use refit_placement::{Labels, Node, Toleration, UNSCHEDULABLE_TAINT};
use serde_json::{Value, json};

use super::agent::{Site, config_map_volume, root_volume, volume_of};
use super::containers::{self, FILES_VOLUME};
use super::{node_metadata, owned_by, to_json};
use crate::rollout::Package;
use crate::stored::Checkpoint;
use crate::{Rollout, Settings};

pub(crate) const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// What a cordon and a reboot bring, and so what every package pod must outlast.
pub(crate) const OWN_TAINTS: [&str; 3] = [UNSCHEDULABLE_TAINT, NOT_READY_TAINT, "node.kubernetes.io/unreachable"];
/// What is left of a pod's 256 KiB of annotations beside the node's metadata.
const LARGEST_CHECKPOINT: usize = 40 << 10;

/// All that is needed to write a pod, which is done only when it is sent.
#[derive(Debug, Clone)]
pub struct PodOrder {
    pub rollout: Arc<Rollout>,
    pub node: Arc<Node>,
    pub stages: Vec<Stage>,
    pub order: u32,
    /// With the first part of its resource ID.
    pub interrupt: Option<(Interrupt, String)>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entry: Entry,
    pub(crate) attempt: String,
    pub(crate) config_map: Option<String>,
    /// Of that ConfigMap.
    pub(crate) edition: Option<String>,
    /// `prePull` has just fetched the package's image, so the registry need not be asked again.
    pub(crate) is_pulled: bool,
    pub(crate) is_repair: bool,
    /// The other `host` packages that it installs first.
    pub(crate) riders: Vec<String>,
}

/// Changes when a live pod no longer matches its packages or the operator's settings.
pub(crate) fn fingerprint(package: &Package, riders: &[&Package], settings: &Settings) -> String {
    riders.iter().fold(own_fingerprint(package, settings), |so_far, rider| {
        let own = own_fingerprint(rider, settings);
        digest(&json!([so_far, own, rider.key, rider.content, rider.uninstall, rider.spec.interrupt]).to_string())
    })
}

fn own_fingerprint(package: &Package, settings: &Settings) -> String {
    let spec = &package.spec;
    let agent = agent_image(Some(package), settings);
    let Settings { copy_dir_root, agent_log_root, image_pull_secret, .. } = settings;
    digest(
        &json!([package.image(), agent, spec.env, spec.resources, copy_dir_root, agent_log_root, image_pull_secret])
            .to_string(),
    )
}

pub(crate) fn agent_image<'a>(package: Option<&'a Package>, settings: &'a Settings) -> &'a str {
    let own = package.and_then(|package| package.spec.agent_image_override.as_deref());
    own.filter(|image| !image.is_empty()).unwrap_or(&settings.agent_image)
}

impl PodOrder {
    pub fn name(&self) -> String {
        let Entry { name, version, .. } = &self.entry;
        safe_name(63, &[&self.rollout.name, name, version, &self.stages[0].to_string(), &self.node.name, &self.attempt])
    }

    pub fn namespace(&self) -> &str {
        &self.settings.namespace
    }

    /// The pod, after the ConfigMap that it needs if the node's metadata is too large for annotations.
    pub fn manifests(&self) -> (Option<Value>, Value) {
        let Self { rollout, node, settings, .. } = self;
        let package = rollout.package(&self.entry.name);
        let (mut annotations, mut config_map) = (self.annotations(), None);
        let mut volumes = vec![root_volume()];
        volumes.extend(self.host_packages().map(|own| config_map_volume(&volume_of(own), own.own_config_map.clone())));
        let is_of_host = volumes.len() > 1;
        if self.interrupt.is_none() && !is_of_host {
            let delivery = node_metadata::deliver(self.site());
            annotations.extend(delivery.annotations);
            volumes.push(delivery.volume);
            volumes.extend(self.config_map.clone().map(|name| config_map_volume(FILES_VOLUME, name)));
            config_map = delivery.config_map;
        }
        let mut init_containers = containers::of(self, package);
        let last = init_containers.pop();
        let reboots = self.interrupt.as_ref().is_some_and(|(interrupt, _)| interrupt.is_reboot());
        let grace = package.and_then(|package| package.spec.graceful_shutdown).filter(|_| self.interrupt.is_none());
        let spec = PodSpec {
            restart_policy: Some(
                if rollout.flavor.supervises_stages() && !reboots { "Never" } else { "OnFailure" }.into(),
            ),
            host_pid: Some(true),
            // Settings such as `kernel.shmmax` belong to an IPC namespace.
            host_ipc: is_of_host.then_some(true),
            termination_grace_period_seconds: grace.map(|grace| grace.secs()),
            volumes: Some(volumes),
            init_containers: Some(init_containers),
            containers: Vec::from_iter(last),
            priority_class_name: settings.priority_class.clone(),
            ..on_node(rollout, settings, node)
        };
        let metadata = ObjectMeta {
            name: Some(self.name()),
            namespace: Some(settings.namespace.clone()),
            labels: Some(self.labels()),
            annotations: Some(annotations),
            owner_references: owned_by(rollout),
            ..ObjectMeta::default()
        };
        (config_map.as_ref().map(to_json), to_json(&Pod { metadata, spec: Some(spec), status: None }))
    }

    pub(super) fn site(&self) -> Site<'_> {
        Site { rollout: &self.rollout, settings: &self.settings, node: &self.node, number: self.order }
    }

    /// Those whose steps it runs, in their order.
    pub(super) fn host_packages(&self) -> impl Iterator<Item = &Package> {
        let packages = self.riders.iter().chain([&self.entry.name]).filter_map(|name| self.rollout.package(name));
        packages.filter(|package| package.is_host() && self.interrupt.is_none())
    }

    fn labels(&self) -> Labels {
        let Self { rollout, entry, node, .. } = self;
        let key = |suffix| rollout.flavor.key(suffix);
        let mut labels = Labels::from([
            (key("name"), rollout.name.clone()),
            (key("package"), format!("{}-{}", entry.name, entry.version)),
            (keys::RUN.into(), self.attempt.clone()),
        ]);
        if self.interrupt.is_some() {
            labels.insert(key("interrupt"), "True".into());
        }
        if rollout.flavor == Flavor::NodeWright {
            labels.insert(key("stage"), self.stages[0].to_string());
            labels.insert(
                key("node"),
                if node.name.len() <= 63 { node.name.clone() } else { safe_name(63, &[&node.name]) },
            );
            labels.insert(key("generation"), rollout.generation.to_string());
        }
        labels
    }

    fn annotations(&self) -> Labels {
        let Self { rollout, entry, .. } = self;
        let mut purpose = json!({
            "name": entry.name, "version": entry.version, "skyhook": rollout.name, "stage": self.stages[0],
            "image": entry.image,
        });
        if !entry.container_sha.is_empty() {
            purpose["containerSHA"] = entry.container_sha.as_str().into();
        }
        let stages: Vec<_> = self.stages.iter().map(Stage::to_string).collect();
        let mut annotations = Labels::from([
            (rollout.flavor.key("package"), purpose.to_string()),
            (keys::STAGES.into(), stages.join(",")),
        ]);
        annotations.extend(self.edition.clone().map(|edition| (keys::EDITION.into(), edition)));
        if !self.riders.is_empty() {
            let names: Vec<_> = self.host_packages().map(|package| package.name.as_str()).collect();
            annotations.insert(keys::PACKAGES.into(), names.join(","));
        }
        // If the Node is deleted while no operator watches, this pod is all that says how far it had come.
        if self.interrupt.is_some() || self.stages[0] == Stage::PostInterrupt {
            let checkpoint = to_json(&Checkpoint::of(&self.node)).to_string();
            annotations.extend((checkpoint.len() <= LARGEST_CHECKPOINT).then(|| (keys::CHECKPOINT.into(), checkpoint)));
        }
        annotations
    }
}

/// What all of a rollout's pods on a node have in common.
pub(super) fn on_node(rollout: &Rollout, settings: &Settings, node: &Node) -> PodSpec {
    let pull_secret = settings.image_pull_secret.clone().map(|name| core::LocalObjectReference { name });
    PodSpec {
        node_name: Some(node.name.clone()),
        // No network plugin need work for it, and no service mesh adds a sidecar.
        host_network: Some(true),
        automount_service_account_token: Some(false),
        image_pull_secrets: Some(Vec::from_iter(pull_secret)),
        tolerations: Some(tolerations(rollout, settings, node).into_iter().map(as_written).collect()),
        ..PodSpec::default()
    }
}

fn tolerations(rollout: &Rollout, settings: &Settings, node: &Node) -> Vec<Toleration> {
    let present = node.taints.iter().filter(|taint| settings.is_runtime_taint(taint)).cloned();
    let runtime = settings.runtime_taints(rollout.flavor).into_iter().chain(present).map(|t| Toleration::of_taint(&t));
    let own = rollout.spec.additional_tolerations.iter().flat_map(|toleration| toleration.portable(&node.taints));
    let mut unique = Vec::new();
    for toleration in OWN_TAINTS.map(Toleration::of_key).into_iter().chain(runtime).chain(own) {
        if !unique.contains(&toleration) {
            unique.push(toleration);
        }
    }
    unique
}

fn as_written(Toleration { key, operator, value, effect, toleration_seconds }: Toleration) -> core::Toleration {
    let [key, operator, value, effect] =
        [key, operator, value, effect].map(|text| Some(text).filter(|text| !text.is_empty()));
    core::Toleration { key, operator, value, effect, toleration_seconds }
}
