//! The files in which a package's steps find their node's labels and annotations, and the rollout's packages.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, ConfigMapVolumeSource, DownwardAPIVolumeFile, DownwardAPIVolumeSource};
use k8s_openapi::api::core::v1::{ObjectFieldSelector, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_api::{ImageRef, keys, safe_name};
use refit_placement::Labels;
use serde_json::{Value, json};

use super::agent::Site;
use super::owned_by;
use crate::rollout::Package;

pub(super) const VOLUME: &str = "node-metadata";
/// A pod's annotations hold 256 KiB in all.
const LARGEST_IN_ANNOTATIONS: usize = 200 << 10;

/// How the files get to the pod.
pub(super) struct Delivery {
    pub volume: Volume,
    /// For the pod.
    pub annotations: Labels,
    /// Needed only if they are too large for annotations.
    pub config_map: Option<ConfigMap>,
}

pub(super) fn deliver(site: Site) -> Delivery {
    let files = files(site);
    if is_small(&files) { in_annotations(files) } else { in_config_map(site, files) }
}

/// For a pod that is worth no further write. It goes without the node's annotations if they are too large.
pub(super) fn deliver_in_annotations(site: Site) -> Delivery {
    let mut files = files(site);
    if !is_small(&files) {
        files.remove("annotations.json");
    }
    in_annotations(files)
}

fn is_small(files: &Labels) -> bool {
    files.values().map(String::len).sum::<usize>() <= LARGEST_IN_ANNOTATIONS
}

fn in_annotations(files: Labels) -> Delivery {
    let item = |file: &String| DownwardAPIVolumeFile {
        path: file.clone(),
        field_ref: Some(ObjectFieldSelector {
            field_path: format!("metadata.annotations['refit.dev/{file}']"),
            api_version: None,
        }),
        ..DownwardAPIVolumeFile::default()
    };
    let source = DownwardAPIVolumeSource { items: Some(files.keys().map(item).collect()), default_mode: None };
    Delivery {
        volume: Volume { name: VOLUME.into(), downward_api: Some(source), ..Volume::default() },
        annotations: files.into_iter().map(|(file, text)| (format!("refit.dev/{file}"), text)).collect(),
        config_map: None,
    }
}

fn in_config_map(Site { rollout, node, settings, .. }: Site, files: Labels) -> Delivery {
    let (name, key) = (safe_name(253, &[&rollout.name, &node.name, "metadata"]), |suffix| rollout.flavor.key(suffix));
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        namespace: Some(settings.namespace.clone()),
        labels: Some([(key("skyhook-node-meta"), rollout.name.clone())].into()),
        annotations: Some([(key("name"), rollout.name.clone()), (key("Node.name"), node.name.clone())].into()),
        owner_references: owned_by(rollout),
        ..ObjectMeta::default()
    };
    let source = ConfigMapVolumeSource { name, ..ConfigMapVolumeSource::default() };
    Delivery {
        volume: Volume { name: VOLUME.into(), config_map: Some(source), ..Volume::default() },
        annotations: Labels::new(),
        config_map: Some(ConfigMap { metadata, data: Some(files), ..ConfigMap::default() }),
    }
}

fn files(Site { rollout, node, settings, .. }: Site) -> Labels {
    let annotations: BTreeMap<_, _> =
        node.annotations.iter().filter(|(key, _)| !key.starts_with(keys::RECORD) && *key != keys::HISTORY).collect();
    let packages: Value = rollout.packages.iter().map(|package| (package.name.clone(), describe(package))).collect();
    let agent_version = ImageRef::parse(&settings.agent_image).tag.unwrap_or_default();
    Labels::from([
        ("labels.json".into(), json!(node.labels).to_string()),
        ("annotations.json".into(), json!(annotations).to_string()),
        ("packages.json".into(), json!({"agentVersion": agent_version, "packages": packages}).to_string()),
    ])
}

fn describe(Package { name, spec, repository, .. }: &Package) -> Value {
    let fields = [
        ("name", json!(name)),
        ("version", json!(spec.version)),
        ("image", json!(repository)),
        ("agentImageOverride", json!(spec.agent_image_override)),
        ("interrupt", json!(spec.interrupt)),
        ("configInterrupts", json!(Some(&spec.config_interrupts).filter(|all| !all.is_empty()))),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
