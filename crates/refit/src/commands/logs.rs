//! `package logs`: from pods while they exist, and after that from the files that the agent left on the host.

use anyhow::Result;
use futures::{AsyncBufReadExt, TryStreamExt};
use http::Method;
use refit_api::{ImageRef, NodeKey, Stage};
use refit_engine::Resource;
use refit_operator::Api;
use regex_lite::Regex;
use serde_json::Value;

use crate::annotations::annotation;
use crate::cli::LogsArgs;
use crate::cluster::{Cluster, Rollout};
use crate::output::{plain, say};
use crate::patterns::Patterns;

/// Each node costs several requests to its kubelet.
const MOST_HOSTS: usize = 10;

pub struct Container {
    pub pod: String,
    pub node: String,
    pub name: String,
    pub state: String,
    pub has_failed: bool,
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
        package.is_none_or(|name| purpose.is_ok_and(|purpose| purpose["name"] == name))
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
                has_failed: state != "Completed" && (state != "Running" || before.is_object()),
                state,
            });
        }
    }
    Ok(containers)
}

impl Container {
    /// Errors are printed in line, so that one dead node does not hide the others' logs.
    pub async fn print(&self, cluster: &Cluster<'_>, tail: i64, follow: bool, indent: &str) {
        let (tail, follow) = (tail.to_string(), follow.to_string());
        let pairs = [("container", &*self.name), ("follow", &follow), ("tailLines", &tail)];
        let path = Api::query(&self.path, &pairs[..if tail.starts_with('-') { 2 } else { 3 }]);
        let copy = async {
            let mut log =
                Box::pin(cluster.api.client.request_stream(http::Request::get(path).body(Vec::new())?).await?).lines();
            while let Some(line) = log.try_next().await? {
                say!("{indent}{}", plain(&line));
            }
            anyhow::Ok(())
        };
        if let Err(error) = copy.await {
            let cause = error
                .downcast_ref::<kube::Error>()
                .and_then(|e| if let kube::Error::Api(status) = e { Some(status.message.clone()) } else { None });
            say!("{indent}Error getting logs: {}", plain(&cause.unwrap_or_else(|| error.to_string())));
        }
    }
}

pub async fn run(cluster: &Cluster<'_>, LogsArgs { target, stage, follow, tail }: &LogsArgs) -> Result<()> {
    let (package, nodes) = (&target.package, Patterns::new(&target.nodes)?);
    let rollout = cluster.rollout(&target.of.rollout).await?;
    let mut found = containers(cluster, &rollout, Some(package), &nodes).await?;
    let copy = format!("{package}-init");
    let has_more: Vec<_> =
        found.iter().filter(|container| container.name != copy).map(|container| container.pod.clone()).collect();
    found.retain(|container| match stage {
        Some(stage) if stage.is_interrupt() => container.name == "interrupt",
        Some(stage) => [format!("{package}-{stage}"), format!("{package}-{stage}check")].contains(&container.name),
        None => container.name != copy || !has_more.contains(&container.pod),
    });
    for (i, container) in found.iter().enumerate() {
        if i > 0 && found[i - 1].pod != container.pod {
            say!("---");
        }
        say!(
            "==> Pod: {}, Container: {} [{}], Node: {} <==",
            container.pod,
            container.name,
            container.state,
            container.node
        );
        container.print(cluster, *tail, *follow, "").await;
    }
    if !found.is_empty() {
        return Ok(());
    }
    let mut hosts = cluster.nodes(&nodes, None).await?;
    hosts.retain(|node| annotation(node, NodeKey::NodeState, &rollout.meta.name).is_some());
    for host in hosts.iter().take(MOST_HOSTS) {
        if let Err(error) = print_host_logs(cluster, &rollout, (package, *stage), &host.name, *tail).await {
            say!(
                "No pods of {package:?} on {}, and its host's logs cannot be read: {}",
                host.name,
                plain(&error.to_string())
            );
        }
    }
    match hosts.len() {
        0 => say!("No pods found for package {package:?}"),
        count if count > MOST_HOSTS => say!("{} more nodes; choose with --node", count - MOST_HOSTS),
        _ => {}
    }
    Ok(())
}

/// The kubelet serves the host's `/var/log`.
async fn print_host_logs(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    (name, stage): (&str, Option<Stage>),
    node: &str,
    tail: i64,
) -> Result<()> {
    let package = rollout.package(name)?;
    let root = format!("{}/proxy/logs/skyhook/{}/", Api::path(Resource::Node, node), rollout.meta.name);
    let link = Regex::new(r#"href="([^"./][^"]*)""#)?;
    let list = async |dir: &str| {
        let page = cluster.api.send(Method::GET, &format!("{root}{dir}"), None).await?;
        anyhow::Ok(link.captures_iter(&page).map(|found| format!("{dir}{}", &found[1])).collect::<Vec<_>>())
    };
    // Step logs are filed under the name in the image's config.json, which is most often the image's.
    let names = [name, ImageRef::parse(&package.image).repository.rsplit('/').next().unwrap_or(name)]
        .map(|name| format!("{name}/"));
    let mut dirs = list("").await?;
    dirs.retain(|dir| names.contains(dir));
    let mut files = Vec::new();
    while let Some(dir) = dirs.pop() {
        let (deeper, here): (Vec<_>, Vec<_>) = list(&dir).await?.into_iter().partition(|entry| entry.ends_with('/'));
        let is_current = |dir: &String| {
            dir.matches('/').count() != 2 || dir.contains(&format!("/{}", package.version.trim_start_matches('v')))
        };
        dirs.extend(deeper.into_iter().filter(is_current));
        files.extend(here);
    }
    files.retain(|file| stage.is_none_or(|stage| stage.is_interrupt() == file.contains("/interrupts/")));
    files.sort_by_key(|file| {
        file.trim_end_matches(".err").bytes().rev().take("2026-01-01-000000.log".len()).rev().collect::<Vec<_>>()
    });
    for file in files {
        let text = cluster.api.send(Method::GET, &format!("{root}{file}"), None).await?;
        let lines: Vec<_> = text.lines().collect();
        if !lines.is_empty() {
            say!("==> File: {file}, Node: {node} <==");
            let skipped = usize::try_from(tail).map_or(0, |tail| lines.len().saturating_sub(tail));
            lines[skipped..].iter().for_each(|line| say!("{}", plain(line)));
        }
    }
    Ok(())
}
