//! A blocking client that speaks JSON, for tests that read top to bottom.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use refit_operator::Api;
use serde_json::Value;
use tokio::runtime::Runtime;

const IN_FLIGHT: u16 = 32;
/// Generous, as it only bounds how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(180);
const CLUSTER_SCOPED: &[&str] = &[
    "PriorityClass",
    "ValidatingWebhookConfiguration",
    "Node",
    "Namespace",
    "PersistentVolume",
    "Skyhook",
    "NodeWright",
    "DeploymentPolicy",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "VolumeAttachment",
    "CSINode",
    "DeviceClass",
    "ResourceSlice",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "FlowSchema",
    "PriorityLevelConfiguration",
];

pub struct Client {
    pub(crate) api: Api,
    pub(crate) runtime: Runtime,
}

/// Where objects like this one are created.
fn collection(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let plural = plural.to_lowercase();
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    Api::path_of(
        [group, version, &plural],
        &if CLUSTER_SCOPED.contains(&kind.as_str()) { String::new() } else { format!("{namespace}/") },
    )
}

impl Client {
    pub(crate) fn new(kubeconfig: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let api = runtime.block_on(async {
            let config =
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default())
                    .await?;
            Api::new(config, IN_FLIGHT)
        })?;
        Ok(Self { api, runtime })
    }

    pub fn path_of(object: &Value) -> String {
        format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap_or_default())
    }

    pub fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<String> {
        Ok(self.runtime.block_on(self.api.send(method, path, body))?)
    }

    /// Null if there is no such object, or no answer.
    pub fn get(&self, path: &str) -> Value {
        self.runtime.block_on(self.api.get(path)).ok().flatten().unwrap_or_default()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap_or_default()
    }

    /// As `kubectl` does, this has the server refuse unknown fields.
    pub fn create(&self, object: &Value) -> Result<Value> {
        Ok(self.runtime.block_on(self.api.create(&(collection(object) + "?fieldValidation=Strict"), object))?)
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let create = async |object: Value| {
            self.api.send(Method::POST, &collection(&object), Some(("json", &object))).await.map(drop)
        };
        Ok(self
            .runtime
            .block_on(stream::iter(objects).map(&create).buffer_unordered(IN_FLIGHT.into()).try_collect())?)
    }

    pub fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        Ok(self.runtime.block_on(self.api.merge(path, patch))?)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None).map(drop)
    }

    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds() {
            if began.elapsed() > PATIENCE {
                bail!("timed out waiting until {what}");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}
