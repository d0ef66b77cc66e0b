//! The logs of package pods, while they exist.

use anyhow::Result;
use refit_api::{Report, keys};
use refit_engine::Resource;
use refit_operator::Api;
use serde_json::Value;

use super::lines;
use crate::cluster::Cluster;
use crate::output::{plain, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;

pub struct Container {
    pub pod: String,
    pub node: String,
    pub name: String,
    pub state: String,
    pub has_failed: bool,
    /// What the agent has told at its end.
    pub report: Option<Report>,
    path: String,
}

/// The containers that have started, of the newest pod first.
pub async fn containers(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    package: Option<&str>,
    nodes: &Patterns,
) -> Result<Vec<Container>> {
    let namespace = cluster.namespace(rollout);
    let mut pods = Vec::<Value>::new();
    let selector = format!("{}={}", rollout.flavor.key("name"), rollout.meta.name);
    let keep = |json: &str| serde_json::from_str(json).map(|pod| pods.push(pod));
    cluster
        .api
        .list(&Api::path(Resource::Pod, &format!("{namespace}/")), &[("labelSelector", &selector)], keep)
        .await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    pods.retain(|pod| {
        let purpose =
            serde_json::from_str::<Value>(&text(&pod["metadata"]["annotations"][rollout.flavor.key("package")]));
        let is_shared_by =
            |name| text(&pod["metadata"]["annotations"][keys::PACKAGES]).split(',').any(|own| own == name);
        package.is_none_or(|name| purpose.is_ok_and(|purpose| purpose["name"] == name) || is_shared_by(name))
            && nodes.matches(&text(&pod["spec"]["nodeName"]))
    });
    pods.sort_by_key(|pod| std::cmp::Reverse(text(&pod["metadata"]["creationTimestamp"])));
    let mut containers = Vec::new();
    for pod in &pods {
        let name = text(&pod["metadata"]["name"]);
        let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
        for status in statuses.into_iter().flatten().flatten() {
            let (now, before) = (&status["state"], &status["lastState"]["terminated"]);
            let state = match now["terminated"]["exitCode"].as_i64() {
                Some(0) => "Completed".into(),
                Some(code) => format!("Exit: {code}"),
                None if now["running"].is_object() => "Running".into(),
                None if before.is_object() => text(&now["waiting"]["reason"]),
                None => continue,
            };
            containers.push(Container {
                path: Api::path(Resource::Pod, &format!("{namespace}/{name}")) + "/log",
                pod: name.clone(),
                node: text(&pod["spec"]["nodeName"]),
                name: text(&status["name"]),
                report: Report::parse(&text(&now["terminated"]["message"])),
                has_failed: state != "Completed" && (state != "Running" || before.is_object()),
                state,
            });
        }
    }
    Ok(containers)
}

impl Container {
    /// Hands over each line as it arrives. Fails with the cause.
    pub async fn read(
        &self,
        cluster: &Cluster<'_>,
        tail: i64,
        follow: bool,
        each: impl FnMut(String),
    ) -> Result<(), String> {
        let (tail, follow) = (tail.to_string(), follow.to_string());
        let pairs = [("container", &*self.name), ("follow", &follow), ("tailLines", &tail)];
        let path = Api::query(&self.path, &pairs[..if tail.starts_with('-') { 2 } else { 3 }]);
        lines::read(cluster, &path, each).await
    }

    /// Errors are printed in line, so that one dead node does not hide the others' logs. Returns whether none was.
    pub async fn print(&self, cluster: &Cluster<'_>, tail: i64, follow: bool, indent: &str) -> bool {
        let result = self.read(cluster, tail, follow, |line| say!("{indent}{}", plain(&line))).await;
        result.inspect_err(|cause| say!("{indent}Error getting logs: {}", plain(cause))).is_ok()
    }
}
