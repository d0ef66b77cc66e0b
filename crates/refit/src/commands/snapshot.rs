//! `refit snapshot`: a Kubernetes `List` of only the fields that a plan reads.

use anyhow::{Context, Result};
use refit_api::Flavor;
use refit_engine::Resource;
use refit_operator::Api;
use refit_placement::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::input::snapshot::RESOURCES;
use crate::output::{Format, say};

const READ_ANNOTATIONS: [&str; 3] =
    ["kubernetes.io/config.mirror", "pv.kubernetes.io/bind-completed", "refit.dev/record_"];
/// Where an empty value means something.
const MEANINGFUL: [&str; 5] = ["labelSelector", "namespaceSelector", "selector", "emptyDir", "ephemeral"];
const VERBATIM: [&str; 5] = ["labels", "annotations", "matchLabels", "nodeSelector", "values"];

pub async fn list(cluster: &Cluster<'_>, mut each: impl FnMut(Resource, &str) -> serde_json::Result<()>) -> Result<()> {
    for resource in RESOURCES {
        let filter = if resource == Resource::Pod { "status.phase!=Succeeded,status.phase!=Failed" } else { "" };
        match cluster
            .api
            .list(&Api::path(resource, ""), &[("fieldSelector", filter)], |json| each(resource, json))
            .await
        {
            // A plan can be made before Refit is installed.
            Err(error) if matches!(resource, Resource::Custom(_)) && matches!(error.code(), 403 | 404) => {}
            // Only `surge` is planned better for them.
            Err(error) if resource == Resource::Deployment && error.code() == 403 => {}
            result => result.with_context(|| format!("cannot list {}", resource.names()[3]))?,
        }
    }
    Ok(())
}

pub async fn run(cluster: &Cluster<'_>) -> Result<()> {
    let mut items = Vec::new();
    list(cluster, |resource, json| cut_down(resource, json).map(|item| items.push(item.to_string()))).await?;
    let text = format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}", items.join(",\n"));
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
        _ => through::<wire::Named>(json)?,
    };
    if matches!(resource, Resource::Custom(_) | Resource::Deployment) {
        let mut spec = serde_json::from_str::<Value>(json)?["spec"].take();
        spec.as_object_mut().map(|fields| fields.remove("template"));
        object["spec"] = spec;
    }
    if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        let of_rollout =
            |key: &str| resource == Resource::Node && Flavor::ALL.iter().any(|flavor| key.starts_with(&flavor.key("")));
        annotations.retain(|key, _| of_rollout(key) || READ_ANNOTATIONS.iter().any(|read| key.starts_with(read)));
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
