//! The containers of a package pod, which run one after the other.

use k8s_openapi::api::core::v1::{Container, VolumeMount};
use refit_api::agent::{self, HostMode, Payload, ResourceId};
use refit_api::{Entry, Interrupt, OneOff, Stage};

use super::agent::{ROOT_MOUNT, Site, amounts, mount, privileged, report_variable, resources, root_mount};
use super::agent::{variable, volume_of};
use super::{PodOrder, agent_image, node_metadata};
use crate::cluster::{host_container, last_container};
use crate::rollout::Package;

pub(super) const FILES_VOLUME: &str = "package-config";
const FILES_MOUNT: &str = "/skyhook-package/configmaps";
const HOST_MOUNT: &str = "/refit-package";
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
    match (&order.interrupt, package) {
        (Some((interrupt, serial)), _) => vec![interrupt_container(order, package, interrupt, serial)],
        (None, Some(package)) if package.is_host() => {
            let container = |package| Container {
                resources: amounts(package).map(resources),
                ..of_host(order.site(), package, host_mode(order, package))
            };
            order.host_packages().map(container).collect()
        }
        (None, Some(package)) => step_containers(order, package),
        (None, None) => Vec::new(),
    }
}

fn interrupt_container(order: &PodOrder, package: Option<&Package>, interrupt: &Interrupt, serial: &str) -> Container {
    let Entry { name, version, .. } = &order.entry;
    let mut env =
        order.site().env(&ResourceId { request: serial.into(), package: name.clone(), version: version.clone() });
    if interrupt.is_reboot() {
        env.push(variable(agent::BOOT_ID, order.node.boot_id.clone()));
    }
    Container {
        name: "interrupt".into(),
        args: Some(vec!["interrupt".into(), ROOT_MOUNT.into(), copy_dir(order), Payload::new(interrupt).encode()]),
        env: Some(env),
        resources: Some(resources(package.and_then(amounts).unwrap_or(INTERRUPT_RESOURCES.map(String::from)))),
        volume_mounts: Some(vec![root_mount()]),
        ..privileged(&order.settings, agent_image(package, &order.settings), false)
    }
}

/// Its checks run last: after its interrupt, if it has one.
fn host_mode(order: &PodOrder, package: &Package) -> HostMode {
    match order.stages[0] {
        Stage::Uninstall => HostMode::HostUninstall,
        Stage::PostInterrupt => HostMode::HostVerify,
        _ if order.rollout.one_off == Some(OneOff::Run) => HostMode::HostRun,
        _ if package.spec.interrupt.is_some() => HostMode::HostApply,
        _ => HostMode::HostApplyAndVerify,
    }
}

pub(super) fn of_host(site: Site, package: &Package, mode: HostMode) -> Container {
    let node_name = variable("REFIT_NODE_NAME", site.node.name.clone());
    Container {
        name: host_container(&package.name),
        args: Some(vec![mode.to_string(), ROOT_MOUNT.into(), HOST_MOUNT.into()]),
        env: Some(site.step_env(package, [report_variable(), node_name])),
        volume_mounts: Some(vec![root_mount(), mount(&volume_of(package), HOST_MOUNT)]),
        ..privileged(site.settings, agent_image(Some(package), site.settings), false)
    }
}

/// One that copies the package to the host, and then each stage with its check.
fn step_containers(order: &PodOrder, package: &Package) -> Vec<Container> {
    let (site, dir) = (order.site(), copy_dir(order));
    let mounts = image_mounts(site, package, FILES_VOLUME);
    let step = |container: Container| Container {
        resources: amounts(package).map(resources),
        volume_mounts: Some(mounts.clone()),
        ..container
    };
    let mut containers = vec![step(copier(site, package, &dir, package.sha.is_empty() && !order.is_pulled))];
    // The host has flags for steps whose work has been undone in part: by a later version, or by drift.
    let runs_again = order.rollout.is_rolled_back() || order.is_repair;
    let env = site.step_env(package, runs_again.then(|| variable("OVERLAY_ALWAYS_RUN_STEP", "true".into())));
    for stage in &order.stages {
        let modes = [
            (format!("{}-{stage}", package.name), stage.to_string()),
            (last_container(&package.name, *stage), format!("{stage}-check")),
        ];
        containers.extend(modes.map(|(name, mode)| Container {
            name,
            args: Some(vec![mode, ROOT_MOUNT.into(), dir.clone()]),
            env: Some(env.clone()),
            ..step(privileged(site.settings, agent_image(Some(package), site.settings), false))
        }));
    }
    containers
}

/// Copies an image package to `dir` on the host. It needs the package's mounts.
pub(super) fn copier(site: Site, package: &Package, dir: &str, may_have_moved: bool) -> Container {
    Container {
        name: format!("{}-init", package.name),
        command: Some(vec!["/bin/sh".into()]),
        args: Some(vec!["-c".into(), COPY.into()]),
        env: Some(vec![variable("SKYHOOK_DIR", dir.into())]),
        ..privileged(site.settings, &package.image(), may_have_moved)
    }
}

fn copy_dir(order: &PodOrder) -> String {
    let PodOrder { rollout, entry: Entry { name, version, .. }, .. } = order;
    format!("{}/{name}-{version}-{}", order.site().root_dir(), rollout.serial())
}

/// `files` is the volume of the package's ConfigMap.
pub(super) fn image_mounts(site: Site, package: &Package, files: &str) -> Vec<VolumeMount> {
    let mut mounts = vec![root_mount(), mount(node_metadata::VOLUME, "/skyhook-package/node-metadata")];
    if site.rollout.flavor.mounts_config_by_key() {
        let file =
            |key: &String| VolumeMount { sub_path: Some(key.clone()), ..mount(files, &format!("{FILES_MOUNT}/{key}")) };
        mounts.extend(package.config.keys().map(file));
    } else if !package.config.is_empty() {
        mounts.push(mount(files, FILES_MOUNT));
    }
    mounts
}
