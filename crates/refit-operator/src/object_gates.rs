//! Gates on any object: it is read, and a CEL expression judges it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList, LabelSelector};
use refit_api::ObjectGate;
use refit_engine::Rollout;
use serde_json::Value;

use crate::api::{Api, Error};

/// For all of a rollout's gates together, as the engine disregards an answer that is much older.
const TIMEOUT: Duration = Duration::from_secs(10);
/// All are held in memory and judged every few seconds.
const MOST_OBJECTS: usize = 500;

/// What holds the rollout's gates, if anything.
pub(crate) async fn hold(api: &Api, rollout: &Rollout) -> Option<String> {
    let deadline = tokio::time::Instant::now() + TIMEOUT;
    for gate in rollout.spec.gates.iter().flat_map(|gates| &gates.objects) {
        let verdict = tokio::time::timeout_at(deadline, check(api, gate)).await;
        if let Err(error) = verdict.unwrap_or_else(|_| Err(anyhow!("the {} gate got no answer in time", gate.kind))) {
            return Some(format!("{error:#}"));
        }
    }
    None
}

async fn check(api: &Api, gate: &ObjectGate) -> Result<()> {
    let resource = discover(api, gate).await?;
    let objects = read(api, gate, &resource).await?;
    let gate = gate.clone();
    tokio::task::spawn_blocking(move || judge(&gate, &objects)).await?
}

fn judge(gate: &ObjectGate, objects: &[Value]) -> Result<()> {
    let (condition, began) = (gate.condition()?, std::time::Instant::now());
    for object in objects {
        let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
        let name = format!("{} {}", gate.kind, key(namespace, name.unwrap_or_default()));
        match condition.evaluate(object) {
            Ok(true) if began.elapsed() < TIMEOUT => {}
            Ok(true) => bail!("the expression for {} objects is too costly, and was cut off", gate.kind),
            Ok(false) => bail!("{name} does not pass: {}", gate.expression),
            Err(error) => bail!("the expression for {name} fails: {error}"),
        }
    }
    Ok(())
}

fn key(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or(name.into(), |namespace| format!("{namespace}/{name}"))
}

fn group_and_version(gate: &ObjectGate) -> (&str, &str) {
    gate.api_version.split_once('/').unwrap_or(("", &gate.api_version))
}

async fn discover(api: &Api, gate: &ObjectGate) -> Result<APIResource> {
    let (group, version) = group_and_version(gate);
    let list = api.get(&Api::path_of([group, version, ""], "")).await?;
    let list: APIResourceList = list.map(serde_json::from_value).transpose()?.unwrap_or_default();
    let found = list.resources.into_iter().find(|resource| resource.kind == gate.kind && !resource.name.contains('/'));
    found.with_context(|| format!("the cluster has no kind {} in {}", gate.kind, gate.api_version))
}

async fn read(api: &Api, gate: &ObjectGate, resource: &APIResource) -> Result<Vec<Value>> {
    let (group, version) = group_and_version(gate);
    let namespace = gate.namespace.as_deref().filter(|_| resource.namespaced);
    let path = |name: &str| Api::path_of([group, version, &resource.name], &key(namespace, name));
    let explain = |verb: &str, error: Error| match error.code() {
        403 => anyhow!(
            "the operator may not {verb} {} in API group {group:?}; add them to the chart's rbac.gateResources",
            resource.name
        ),
        _ => anyhow!("cannot {verb} {}: {error}", resource.name),
    };
    if let Some(name) = &gate.name {
        ensure!(namespace.is_some() || !resource.namespaced, "the gate on {} {name} needs a namespace", gate.kind);
        let object = api.get(&path(name)).await.map_err(|error| explain("get", error))?;
        return Ok(vec![object.with_context(|| format!("{} {} does not exist", gate.kind, key(namespace, name)))?]);
    }
    let selector: LabelSelector = serde_json::from_value(serde_json::to_value(&gate.label_selector)?)?;
    let selector = kube::core::Selector::try_from(selector)?.to_string();
    let query = Api::query(&path(""), &[("labelSelector", &selector), ("limit", &(MOST_OBJECTS + 1).to_string())]);
    let mut list = api.get(&query).await.map_err(|error| explain("list", error))?.unwrap_or_default();
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take()).unwrap_or_default();
    let has_more =
        objects.len() > MOST_OBJECTS || list["metadata"]["continue"].as_str().is_some_and(|next| !next.is_empty());
    ensure!(!has_more, "more than {MOST_OBJECTS} of kind {} have the labels {selector}", gate.kind);
    ensure!(!objects.is_empty(), "no {} has the labels {selector}", gate.kind);
    // The items of a built-in kind's list leave these out.
    for object in &mut objects {
        (object["apiVersion"], object["kind"]) = (gate.api_version.as_str().into(), gate.kind.as_str().into());
    }
    Ok(objects)
}
