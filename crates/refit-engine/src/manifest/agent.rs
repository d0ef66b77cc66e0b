//! What every container that runs the agent has: its privileges, its folders on the host, and its variables.

use k8s_openapi::api::core::v1::{self as core, Container, EnvVar, EnvVarSource, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use refit_api::agent::{self, ResourceId};
use refit_placement::Node;
use serde::Deserialize;

use crate::rollout::Package;
use crate::{Rollout, Settings};

pub(super) const ROOT_MOUNT: &str = "/root";
const ROOT_VOLUME: &str = "root-mount";
/// The rollouts of commands share a folder, under a name that no rollout can have, so that it stays bounded.
const ONE_OFF_FOLDER: &str = "_commands";

/// One rollout on one node.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub rollout: &'a Rollout,
    pub settings: &'a Settings,
    pub node: &'a Node,
    /// The node's number in the run.
    pub number: u32,
}

impl Site<'_> {
    fn folder_in(&self, root: &str) -> String {
        let name = if self.rollout.one_off.is_some() { ONE_OFF_FOLDER } else { &self.rollout.name };
        format!("{}/{name}", root.trim_end_matches('/'))
    }

    /// Where the rollout's packages, flags and history are kept on the host.
    pub fn root_dir(&self) -> String {
        self.folder_in(&self.settings.copy_dir_root)
    }

    pub fn env(&self, id: &ResourceId) -> Vec<EnvVar> {
        vec![
            variable(agent::LOG_DIR, self.folder_in(&self.settings.agent_log_root)),
            variable(agent::ROOT_DIR, self.root_dir()),
            variable(agent::COPY_RESOLV, "false".into()),
            variable(agent::RESOURCE_ID, id.to_string()),
            variable(agent::NODE_ORDER, self.number.to_string()),
        ]
    }

    /// The package's own variables, but for those that the agent's and `more` replace.
    pub fn step_env(&self, package: &Package, more: impl IntoIterator<Item = EnvVar>) -> Vec<EnvVar> {
        // A command runs once for its ID, so no edit of its rollout may change that.
        let serial = if self.rollout.one_off.is_some() { self.rollout.uid.clone() } else { self.rollout.serial() };
        let request = format!("{}-{serial}", self.rollout.name);
        let id = ResourceId { request, package: package.name.clone(), version: package.spec.version.clone() };
        let fixed: Vec<_> = self.env(&id).into_iter().chain(more).collect();
        let own = package.spec.env.iter().filter(|own| fixed.iter().all(|fixed| fixed.name != own.name));
        own.map(own_variable).chain(fixed.iter().cloned()).collect()
    }
}

pub(super) fn privileged(settings: &Settings, image: &str, may_have_moved: bool) -> Container {
    Container {
        image: Some(image.into()),
        image_pull_policy: Some(pull_policy(settings, may_have_moved)),
        security_context: Some(core::SecurityContext { privileged: Some(true), ..Default::default() }),
        ..Container::default()
    }
}

/// `may_have_moved` is for a package's tag.
pub(super) fn pull_policy(settings: &Settings, may_have_moved: bool) -> String {
    settings.image_pull_policy.as_deref().unwrap_or(if may_have_moved { "Always" } else { "IfNotPresent" }).into()
}

pub(super) fn amounts(package: &Package) -> Option<[String; 4]> {
    package.spec.resources.as_ref()?.amounts().ok()?
}

pub(super) fn resources([cpu, cpu_limit, memory, memory_limit]: [String; 4]) -> core::ResourceRequirements {
    let amounts = |cpu, memory| Some([("cpu".into(), Quantity(cpu)), ("memory".into(), Quantity(memory))].into());
    core::ResourceRequirements {
        requests: amounts(cpu, memory),
        limits: amounts(cpu_limit, memory_limit),
        claims: None,
    }
}

pub(super) fn variable(name: &str, value: String) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value), value_from: None }
}

/// Has the agent's report become the container's termination message.
pub(super) fn report_variable() -> EnvVar {
    variable(agent::REPORT, "/dev/termination-log".into())
}

/// A rollout whose `valueFrom` does not fit is invalid, and makes no pods.
fn own_variable(own: &refit_api::EnvVar) -> EnvVar {
    let value_from = own.value_from.as_ref().and_then(|source| EnvVarSource::deserialize(source).ok());
    EnvVar { name: own.name.clone(), value: own.value.clone(), value_from }
}

pub(super) fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

pub(super) fn root_mount() -> VolumeMount {
    VolumeMount { mount_propagation: Some("HostToContainer".into()), ..mount(ROOT_VOLUME, ROOT_MOUNT) }
}

pub(super) fn root_volume() -> Volume {
    let source = core::HostPathVolumeSource { path: "/".into(), type_: None };
    Volume { name: ROOT_VOLUME.into(), host_path: Some(source), ..Volume::default() }
}

pub(super) fn config_map_volume(volume: &str, config_map: String) -> Volume {
    let source = core::ConfigMapVolumeSource { name: config_map, ..Default::default() };
    Volume { name: volume.into(), config_map: Some(source), ..Volume::default() }
}

/// The volume of a package's ConfigMap, in a pod that may have several packages.
pub(super) fn volume_of(package: &Package) -> String {
    format!("files-{}", package.name)
}
