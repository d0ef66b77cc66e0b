//! Carries out the engine's actions.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use parking_lot::Mutex;
use refit_engine::{Action, NodePatch, Notice, PodOrder, Reply, Resource, Rollout, Verb, Write};
use refit_placement::wire;
use serde_json::json;

use crate::api::{Api, Error, Seeded};
use crate::metrics::Metrics;
use crate::notify::Notifier;
use crate::{object_gates, prometheus};

/// The engine expects a create that got no answer to land within 30 seconds or never, so the server must give up sooner.
const CREATE_TIMEOUT: &str = "20s";

pub(crate) struct Executor {
    api: Api,
    namespace: String,
    notifier: Notifier,
    metrics: Arc<Metrics>,
    /// By rollout, the queries whose metrics have been looked for.
    vetted: Mutex<HashMap<String, Vec<String>>>,
}

impl Executor {
    pub fn new(api: Api, namespace: &str, metrics: Arc<Metrics>) -> Self {
        Self {
            notifier: Notifier::new(api.clone(), namespace),
            api,
            namespace: namespace.into(),
            metrics,
            vetted: Mutex::default(),
        }
    }

    pub async fn run(&self, action: &Action) -> Reply {
        let (name, target, result) = match action {
            Action::PatchNode(patch) => ("patch_node", &patch.name, self.patch_node(patch).await),
            Action::CreatePod(order) => ("create_pod", &order.node.name, self.create_pod(order).await),
            Action::DeletePod { key, uid, grace } => {
                ("delete_pod", key, self.delete_pod(key, delete_options(uid, *grace)).await)
            }
            Action::Evict { key, uid, grace } => ("evict", key, self.evict(key, delete_options(uid, *grace)).await),
            Action::Recheck(node) => ("recheck", node, self.recheck(node).await),
            Action::Write(write) => ("write", &write.key, self.write(write).await),
            Action::Probe(rollout) => return self.probe(rollout).await,
        };
        let error = match result {
            Ok(outcome) => {
                tracing::debug!(action = name, target, "done");
                return outcome;
            }
            Err(error) => error,
        };
        self.metrics.count_error(name, error.code());
        let creates = matches!(action, Action::CreatePod(_) | Action::Write(Write { verb: Verb::Create, .. }));
        let outcome = match error.code() {
            409 => Reply::Stale,
            404 if !creates => Reply::Stale,
            // An eviction's 500 is a verdict too: several budgets, or a webhook that is down.
            429 | 500 if name == "evict" && !error.is_throttling() => Reply::Refused(error.to_string()),
            // The webhook's own pods may be among those that the drain has evicted.
            500 if error.to_string().contains("failed calling webhook") => Reply::Refused(error.to_string()),
            400..500 if !matches!(error.code(), 401 | 408 | 429) => Reply::Refused(error.to_string()),
            _ => Reply::Failed,
        };
        match outcome {
            Reply::Stale => tracing::debug!(action = name, target, %error, "overtaken"),
            _ => tracing::warn!(action = name, target, %error, "a request failed"),
        }
        outcome
    }

    async fn probe(&self, rollout: &Arc<Rollout>) -> Reply {
        let (queries, objects) =
            tokio::join!(prometheus::hold(&self.api, &self.namespace, rollout), object_gates::hold(&self.api, rollout));
        if queries.is_none() {
            self.warn_of_unknown_metrics(rollout).await;
        }
        objects.map_or(Reply::Probed(queries), Reply::ObjectHolds)
    }

    /// Once for each edit of the queries. It holds nothing, as some metrics exist only while something is wrong.
    async fn warn_of_unknown_metrics(&self, rollout: &Arc<Rollout>) {
        let gates = rollout.spec.gates.iter().flat_map(|gates| &gates.prometheus);
        let queries: Vec<_> = gates.clone().map(|gate| gate.query.clone()).collect();
        let before = self.vetted.lock().insert(rollout.name.clone(), queries.clone());
        for gate in gates.filter(|_| before.as_ref() != Some(&queries)) {
            if let Ok(Some(message)) = prometheus::unknown_metrics(&self.api, &self.namespace, gate).await {
                let rollout = rollout.clone();
                self.notifier.publish(&[Notice {
                    rollout,
                    reason: "UnknownMetric",
                    message,
                    warning: true,
                    milestone: None,
                }]);
            }
        }
    }

    async fn delete_pod(&self, key: &str, options: DeleteOptions) -> Result<Reply, Error> {
        self.api.send(Method::DELETE, &Api::path(Resource::Pod, key), Some(("json", &json!(options)))).await?;
        if !key.starts_with(&format!("{}/", self.namespace)) {
            tracing::info!(pod = key, "deleted");
        }
        Ok(Reply::Done(None))
    }

    async fn patch_node(&self, patch: &NodePatch) -> Result<Reply, Error> {
        let path = Api::path(Resource::Node, &patch.name) + if patch.is_for_status() { "/status" } else { "" };
        let body = patch.body().to_string();
        let text = self.api.send_text(Method::PATCH, &path, Some(("strategic-merge-patch+json", body))).await?;
        if let Some(cordoned) = patch.unschedulable {
            tracing::info!(node = patch.name, "{}", if cordoned { "cordoned" } else { "uncordoned" });
        }
        patch.spans.iter().for_each(|(phase, seconds)| self.metrics.observe(*phase, *seconds));
        self.notifier.publish(&patch.notices);
        Ok(Reply::Done(Resource::Node.read(&text).ok()))
    }

    async fn create_pod(&self, order: &PodOrder) -> Result<Reply, Error> {
        let collection = |resource| Api::path(resource, &format!("{}/", self.namespace));
        let (metadata, pod) = {
            let (metadata, pod) = order.manifests();
            (metadata, pod.to_string())
        };
        if let Some(map) = metadata {
            let path =
                format!("{}/{}", collection(Resource::ConfigMap), map["metadata"]["name"].as_str().unwrap_or_default());
            match self.api.merge(&path, &map).await {
                Err(error) if error.code() == 404 => self.api.create(&collection(Resource::ConfigMap), &map).await?,
                other => other?,
            };
        }
        let pods = Api::query(&collection(Resource::Pod), &[("timeout", CREATE_TIMEOUT)]);
        self.api.send_text(Method::POST, &pods, Some(("json", pod))).await?;
        let (rollout, node) = (&order.rollout.name, &order.node.name);
        tracing::info!(rollout, node, stage = %order.stages[0], pod = order.name(), "started a pod");
        Ok(Reply::Done(None))
    }

    async fn evict(&self, key: &str, options: DeleteOptions) -> Result<Reply, Error> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let metadata =
            ObjectMeta { name: Some(name.into()), namespace: Some(namespace.into()), ..ObjectMeta::default() };
        let eviction = json!(Eviction { metadata, delete_options: Some(options) });
        self.api.send(Method::POST, &(Api::path(Resource::Pod, key) + "/eviction"), Some(("json", &eviction))).await?;
        tracing::info!(pod = key, "evicted");
        Ok(Reply::Done(None))
    }

    async fn recheck(&self, node: &str) -> Result<Reply, Error> {
        let mut pods = Vec::new();
        let on_node = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let note = |json: &str| {
            serde_json::from_str(json).map(|pod: wire::Named| pods.push((pod.metadata.key(), pod.metadata.uid)))
        };
        // The server's cache is indexed by node, and kubelets learn of their pods from it too. A read
        // from etcd would scan every pod of the cluster.
        let filters = [("fieldSelector", &*on_node), ("resourceVersion", "0")];
        self.api.list(&Api::path(Resource::Pod, ""), &filters, note).await?;
        let text = self.api.send(Method::GET, &Api::path(Resource::Node, node), None).await?;
        Ok(Resource::Node.read(&text).map_or(Reply::Failed, |node| Reply::Rechecked(node, pods)))
    }

    async fn write(&self, Write { verb, resource, key, body, notices }: &Write) -> Result<Reply, Error> {
        let path = Api::path(*resource, key);
        let text = match verb {
            Verb::Create => {
                self.api.send(Method::POST, path.rsplit_once('/').unwrap_or_default().0, Some(("json", body))).await?
            }
            Verb::Replace => self.api.send(Method::PUT, &path, Some(("json", body))).await?,
            Verb::MergePatch => self.api.send(Method::PATCH, &path, Some(("merge-patch+json", body))).await?,
            Verb::Delete => self.api.send(Method::DELETE, &path, Some(("json", body))).await?,
            Verb::ReplaceStatus => {
                let patch = json!([
                    {"op": "test", "path": "/metadata/uid", "value": body["uid"]},
                    {"op": "add", "path": "/status", "value": body["status"]},
                ]);
                self.api.send(Method::PATCH, &(path + "/status"), Some(("json-patch+json", &patch))).await?
            }
        };
        self.notifier.publish(notices);
        Ok(Reply::Done(resource.read(&text).ok().filter(|_| *verb != Verb::Delete)))
    }
}

/// The UID keeps a pod that has taken over the name safe.
fn delete_options(uid: &str, grace: Option<i64>) -> DeleteOptions {
    let preconditions = Some(Preconditions { uid: Some(uid.into()), resource_version: None });
    DeleteOptions { preconditions, grace_period_seconds: grace, ..DeleteOptions::default() }
}
