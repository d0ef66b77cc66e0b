//! `refit snapshot`: a Kubernetes `List` of only the fields that a plan reads.

use anyhow::{Context, Result};
use refit_api::{Flavor, Kind};
use refit_engine::Resource;
use refit_operator::Api;
use refit_placement::{DeviceKind, is_read_pod_annotation, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::input::snapshot::{Origin, resources};
use crate::output::{Format, say};

const READ_ANNOTATIONS: [&str; 3] =
    ["kubernetes.io/config.mirror", "pv.kubernetes.io/bind-completed", refit_api::keys::RECORD];
/// Where an empty value means something.
const MEANINGFUL: [&str; 8] = [
    "labelSelector",
    "namespaceSelector",
    "selector",
    "emptyDir",
    "ephemeral",
    "awsElasticBlockStore",
    "azureDisk",
    "gcePersistentDisk",
];
const VERBATIM: [&str; 6] = ["attributes", "labels", "annotations", "matchLabels", "nodeSelector", "values"];

pub async fn list(cluster: &Cluster<'_>, mut each: impl FnMut(Resource, &str) -> serde_json::Result<()>) -> Result<()> {
    for resource in resources() {
        let filter = if resource == Resource::Pod { "status.phase!=Succeeded,status.phase!=Failed" } else { "" };
        match cluster
            .api
            .list(&Api::path(resource, ""), &[("fieldSelector", filter)], |json| each(resource, json))
            .await
        {
            Err(error) if !is_essential(resource) && matches!(error.code(), 403 | 404) => {}
            result => result.with_context(|| format!("cannot list {}", resource.names()[3]))?,
        }
    }
    Ok(())
}

/// A plan can be made before Refit is installed, and by someone who may not list everything.
fn is_essential(resource: Resource) -> bool {
    use Resource::*;
    matches!(resource, Node | Pod | Budget | Volume | Claim | Namespace)
}

pub fn origin(cluster: &Cluster) -> Origin {
    let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second());
    Origin { cluster: Some(cluster.server.clone()), taken: now.ok() }
}

pub async fn run(cluster: &Cluster<'_>) -> Result<()> {
    let mut items = Vec::new();
    list(cluster, |resource, json| cut_down(resource, json).map(|item| items.push(item.to_string()))).await?;
    let (metadata, items) = (json!({"annotations": origin(cluster)}), items.join(",\n"));
    let text = format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"metadata\":{metadata},\"items\":[\n{items}\n]}}");
    match cluster.global.output {
        Format::Yaml | Format::Html => _ = cluster.global.output.structured(&serde_json::from_str::<Value>(&text)?)?,
        _ => say!("{text}"),
    }
    Ok(())
}

fn cut_down(resource: Resource, json: &str) -> serde_json::Result<Value> {
    fn through<T: DeserializeOwned + Serialize>(json: &str) -> serde_json::Result<Value> {
        let mut object = serde_json::to_value(serde_json::from_str::<T>(json)?)?;
        drop_empty(&mut object);
        Ok(object)
    }
    let mut object = match resource {
        Resource::Node => through::<wire::Node>(json)?,
        Resource::Pod => through::<wire::Pod>(json)?,
        Resource::Budget => through::<wire::DisruptionBudget>(json)?,
        Resource::Volume => through::<wire::Volume>(json)?,
        Resource::Claim => through::<wire::Claim>(json)?,
        Resource::CsiNode => through::<wire::CsiNode>(json)?,
        Resource::Devices(DeviceKind::Class) => through::<wire::DeviceClass>(json)?,
        Resource::Devices(DeviceKind::Slice) => through::<wire::ResourceSlice>(json)?,
        Resource::Devices(DeviceKind::Claim) => through::<wire::ResourceClaim>(json)?,
        Resource::Devices(DeviceKind::Template) => through::<wire::ResourceClaimTemplate>(json)?,
        _ => through::<wire::Named>(json)?,
    };
    let copied: &[(&str, &str)] = match resource {
        Resource::Custom(Kind::Rollout(_)) => &[("status", "secondsPerNode")],
        Resource::Custom(Kind::Policy(_)) => {
            &[("spec", "default"), ("spec", "compartments"), ("spec", "resetBatchStateOnCompletion")]
        }
        Resource::Deployment => &[("spec", "replicas"), ("spec", "selector"), ("spec", "strategy")],
        Resource::Attachment => &[("spec", "nodeName")],
        Resource::Job => &[
            ("spec", "backoffLimit"),
            ("spec", "backoffLimitPerIndex"),
            ("spec", "podFailurePolicy"),
            ("status", "failed"),
        ],
        _ => &[],
    };
    let whole = if copied.is_empty() { Value::Null } else { serde_json::from_str(json)? };
    for (part, field) in copied.iter().filter(|(part, field)| !whole[part][field].is_null()) {
        object[part][field] = whole[part][field].clone();
    }
    if let Some(volume) = whole.pointer("/spec/source/persistentVolumeName") {
        object["spec"]["source"]["persistentVolumeName"] = volume.clone();
    }
    if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        let of_rollout =
            |key: &str| resource == Resource::Node && Flavor::ALL.iter().any(|flavor| key.starts_with(&flavor.key("")));
        let of_pod = |key: &str| resource == Resource::Pod && is_read_pod_annotation(key);
        annotations.retain(|key, _| {
            of_rollout(key) || of_pod(key) || READ_ANNOTATIONS.iter().any(|read| key.starts_with(read))
        });
    }
    let [group, version, kind, _] = resource.names();
    object["apiVersion"] = json!(format!("{group}/{version}").trim_start_matches('/'));
    object["kind"] = kind.into();
    Ok(object)
}

fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(fields) => fields.retain(|key, field| {
            if !VERBATIM.contains(&key.as_str()) {
                drop_empty(field);
            }
            match field {
                Value::Null => false,
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => !items.is_empty() || key == "nodeSelectorTerms",
                Value::Object(inner) => !inner.is_empty() || MEANINGFUL.contains(&key.as_str()),
                _ => true,
            }
        }),
        _ => {}
    }
}
