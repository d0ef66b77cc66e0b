//! The containers of a package pod, which run one after the other.

use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource, ResourceRequirements, SecurityContext, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use refit_api::agent::{self, Payload, ResourceId};
use refit_api::{Entry, Interrupt};
use serde::Deserialize;

use super::{PodOrder, agent_image, node_metadata};
use crate::Settings;
use crate::cluster::last_container;
use crate::rollout::Package;

pub(super) const ROOT_VOLUME: &str = "root-mount";
pub(super) const FILES_VOLUME: &str = "package-config";
const ROOT_MOUNT: &str = "/root";
const FILES_MOUNT: &str = "/skyhook-package/configmaps";
/// The CPU request and limit, and the memory request and limit, of the interrupt of a package that gives none.
/// It requests nothing, so that it fits wherever the package's steps did.
const INTERRUPT_RESOURCES: [&str; 4] = ["0", "500m", "0", "256Mi"];
/// Needs only `sh`, `mkdir` and `cp`. The mounted folders are made of links, which cannot be copied twice.
const COPY: &str = r#"set -e; to="/root$SKYHOOK_DIR"; mkdir -p "$to"; cd /skyhook-package
for entry in *; do
  case $entry in
    configmaps|node-metadata)
      mkdir -p "$to/$entry"
      for file in "$entry"/* "$entry"/.[!.]*; do [ ! -e "$file" ] || cp -RLf "$file" "$to/$entry/"; done ;;
    *) cp -Rf "./$entry" "$to/" ;;
  esac
done"#;

pub(super) fn of(order: &PodOrder, package: Option<&Package>) -> Vec<Container> {
    match &order.interrupt {
        Some((interrupt, serial)) => vec![interrupt_container(order, package, interrupt, serial)],
        None => step_containers(order, package),
    }
}

fn interrupt_container(order: &PodOrder, package: Option<&Package>, interrupt: &Interrupt, serial: &str) -> Container {
    let mut env = agent_env(order, serial.into());
    if interrupt.is_reboot() {
        env.push(variable(agent::BOOT_ID, order.node.boot_id.clone()));
    }
    Container {
        name: "interrupt".into(),
        args: Some(vec!["interrupt".into(), ROOT_MOUNT.into(), copy_dir(order), Payload::new(interrupt).encode()]),
        env: Some(env),
        resources: Some(resources(package.and_then(amounts).unwrap_or(INTERRUPT_RESOURCES.map(String::from)))),
        volume_mounts: Some(vec![root_mount()]),
        ..privileged(order, agent_image(package, &order.settings), false)
    }
}

/// One that copies the package to the host, and then each stage with its check.
fn step_containers(order: &PodOrder, package: Option<&Package>) -> Vec<Container> {
    let PodOrder { rollout, entry, .. } = order;
    let Some(package) = package else { return Vec::new() };
    let step = |image: &str, may_have_moved: bool| Container {
        resources: amounts(package).map(resources),
        volume_mounts: Some(step_mounts(order, package)),
        ..privileged(order, image, may_have_moved)
    };
    let mut containers = vec![Container {
        name: format!("{}-init", entry.name),
        command: Some(vec!["/bin/sh".into()]),
        args: Some(vec!["-c".into(), COPY.into()]),
        env: Some(vec![variable("SKYHOOK_DIR", copy_dir(order))]),
        ..step(&package.image(), package.sha.is_empty() && !order.is_pulled)
    }];
    let mut fixed = agent_env(order, format!("{}-{}", rollout.name, rollout.serial()));
    // The host has flags for the earlier version's steps, whose work the later one may have undone in part.
    if rollout.is_rolled_back() {
        fixed.push(variable("OVERLAY_ALWAYS_RUN_STEP", "true".into()));
    }
    let own = package.spec.env.iter().filter(|own| fixed.iter().all(|fixed| fixed.name != own.name));
    let env: Vec<_> = own.map(own_variable).chain(fixed.iter().cloned()).collect();
    for stage in &order.stages {
        let modes = [
            (format!("{}-{stage}", entry.name), stage.to_string()),
            (last_container(&entry.name, *stage), format!("{stage}-check")),
        ];
        containers.extend(modes.map(|(name, mode)| Container {
            name,
            args: Some(vec![mode, ROOT_MOUNT.into(), copy_dir(order)]),
            env: Some(env.clone()),
            ..step(agent_image(Some(package), &order.settings), false)
        }));
    }
    containers
}

fn privileged(order: &PodOrder, image: &str, may_have_moved: bool) -> Container {
    Container {
        image: Some(image.into()),
        image_pull_policy: Some(pull_policy(&order.settings, may_have_moved)),
        security_context: Some(SecurityContext { privileged: Some(true), ..SecurityContext::default() }),
        ..Container::default()
    }
}

/// `may_have_moved` is for a package's tag.
pub(super) fn pull_policy(settings: &Settings, may_have_moved: bool) -> String {
    settings.image_pull_policy.as_deref().unwrap_or(if may_have_moved { "Always" } else { "IfNotPresent" }).into()
}

fn amounts(package: &Package) -> Option<[String; 4]> {
    package.spec.resources.as_ref()?.amounts().ok()?
}

pub(super) fn resources([cpu, cpu_limit, memory, memory_limit]: [String; 4]) -> ResourceRequirements {
    let amounts = |cpu, memory| Some([("cpu".into(), Quantity(cpu)), ("memory".into(), Quantity(memory))].into());
    ResourceRequirements { requests: amounts(cpu, memory), limits: amounts(cpu_limit, memory_limit), claims: None }
}

/// Where the rollout's packages, flags and history are kept on the host.
fn root_dir(order: &PodOrder) -> String {
    format!("{}/{}", order.settings.copy_dir_root.trim_end_matches('/'), order.rollout.name)
}

fn copy_dir(order: &PodOrder) -> String {
    let PodOrder { rollout, entry: Entry { name, version, .. }, .. } = order;
    format!("{}/{name}-{version}-{}", root_dir(order), rollout.serial())
}

fn variable(name: &str, value: String) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value), value_from: None }
}

/// A rollout whose `valueFrom` does not fit is invalid, and makes no pods.
fn own_variable(own: &refit_api::EnvVar) -> EnvVar {
    let value_from = own.value_from.as_ref().and_then(|source| EnvVarSource::deserialize(source).ok());
    EnvVar { name: own.name.clone(), value: own.value.clone(), value_from }
}

/// `request` is the first part of the resource ID.
fn agent_env(order: &PodOrder, request: String) -> Vec<EnvVar> {
    let PodOrder { rollout, entry, settings, .. } = order;
    let id = ResourceId { request, package: entry.name.clone(), version: entry.version.clone() };
    vec![
        variable(agent::LOG_DIR, format!("{}/{}", settings.agent_log_root.trim_end_matches('/'), rollout.name)),
        variable(agent::ROOT_DIR, root_dir(order)),
        variable(agent::COPY_RESOLV, "false".into()),
        variable(agent::RESOURCE_ID, id.to_string()),
        variable(agent::NODE_ORDER, order.order.to_string()),
    ]
}

fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

fn root_mount() -> VolumeMount {
    VolumeMount { mount_propagation: Some("HostToContainer".into()), ..mount(ROOT_VOLUME, ROOT_MOUNT) }
}

fn step_mounts(order: &PodOrder, package: &Package) -> Vec<VolumeMount> {
    let mut mounts = vec![root_mount(), mount(node_metadata::VOLUME, "/skyhook-package/node-metadata")];
    if order.rollout.flavor.mounts_config_by_key() {
        let file = |key: &String| VolumeMount {
            sub_path: Some(key.clone()),
            ..mount(FILES_VOLUME, &format!("{FILES_MOUNT}/{key}"))
        };
        mounts.extend(package.config.keys().map(file));
    } else if order.config_map.is_some() {
        mounts.push(mount(FILES_VOLUME, FILES_MOUNT));
    }
    mounts
}
