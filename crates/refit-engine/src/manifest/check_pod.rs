//! The pod that only runs checks. Each package has a container, and they run side by side.
//!
//! It requests no resources, as it must fit on a node that is in service.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_api::agent::{self, HostMode};
use refit_api::{keys, safe_name};

use super::agent::{ROOT_MOUNT, Site, config_map_volume, privileged, report_variable, root_mount};
use super::agent::{root_volume, volume_of};
use super::pod::on_node;
use super::{containers, create_pod, node_metadata};
use crate::Write;
use crate::cluster::CHECK_CONTAINER;
use crate::rollout::Package;
use crate::turn::Facts;

/// `occasion` tells the pod's name from that of the last pod with this ID.
pub(crate) fn check_pod(facts: &Facts, id: &str, occasion: &str, packages: &[&Package]) -> Write {
    let (rollout, settings, node) = (facts.rollout, facts.settings, facts.node);
    let site = Site { rollout, settings, node, number: facts.record.turn.as_ref().map_or(0, |turn| turn.number) };
    let images: Vec<_> = packages.iter().filter(|package| !package.is_host()).collect();
    let metadata = (!images.is_empty()).then(|| node_metadata::deliver_in_annotations(site));
    let (annotations, metadata_volume) = metadata.map(|delivery| (delivery.annotations, delivery.volume)).unzip();
    let with_files = packages.iter().filter(|package| !package.config.is_empty());
    let files =
        with_files.map(|own| config_map_volume(&volume_of(own), rollout.config_map_name(facts.view, own).clone()));
    let spec = PodSpec {
        restart_policy: Some("Never".into()),
        host_pid: Some(true),
        host_ipc: (images.len() < packages.len()).then_some(true),
        volumes: Some([root_volume()].into_iter().chain(metadata_volume).chain(files).collect()),
        init_containers: Some(images.iter().map(|package| copier(site, package)).collect()),
        containers: packages.iter().map(|package| inspector(site, package)).collect(),
        ..on_node(rollout, settings, node)
    };
    let name = safe_name(63, &[&rollout.name, "check", &node.name, id, occasion]);
    let labels = [(keys::CHECKS_FOR.into(), rollout.name.clone()), (keys::RUN.into(), id.into())].into();
    create_pod(
        rollout,
        settings,
        &name,
        ObjectMeta { labels: Some(labels), annotations, ..ObjectMeta::default() },
        spec,
    )
}

/// It is apart from the copy that the steps use, as the agent removes it.
fn copy_dir(site: Site, package: &Package) -> String {
    format!("{}/checks/{}", site.root_dir(), package.name)
}

/// The registry is not asked at each check whether the tag has moved.
fn copier(site: Site, package: &Package) -> Container {
    Container {
        volume_mounts: Some(containers::image_mounts(site, package, &volume_of(package))),
        ..containers::copier(site, package, &copy_dir(site, package), false)
    }
}

/// An image package's own agent may not have this mode, so the operator's runs it.
fn inspector(site: Site, package: &Package) -> Container {
    let container = match package.is_host() {
        true => containers::of_host(site, package, HostMode::HostInspect),
        false => Container {
            args: Some(vec![agent::INSPECT.into(), ROOT_MOUNT.into(), copy_dir(site, package)]),
            env: Some(site.step_env(package, [report_variable()])),
            volume_mounts: Some(vec![root_mount()]),
            ..privileged(site.settings, &site.settings.agent_image, false)
        },
    };
    Container { name: format!("{}{CHECK_CONTAINER}", package.name), ..container }
}
