//! `package logs`: from its pods on the nodes that have any, and from the host's files on the others.

mod host;
mod lines;
mod pods;

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt, stream};
use refit_api::{NodeKey, Stage};
use refit_placement::Node;
use serde::Serialize;

pub use self::pods::{Container, containers};
use crate::annotations::annotation;
use crate::cli::LogsArgs;
use crate::cluster::Cluster;
use crate::output::{Format, did_nothing, plain, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;

const HOSTS_AT_ONCE: usize = 8;

/// Of a container or of a file. One that has neither says why a host's files cannot be read.
#[derive(Default, Serialize)]
struct Log {
    node: String,
    pod: Option<String>,
    container: Option<String>,
    state: Option<String>,
    file: Option<String>,
    lines: Vec<String>,
    error: Option<String>,
}

pub async fn run(cluster: &Cluster<'_>, arguments: &LogsArgs) -> Result<()> {
    let (package, nodes) = (&arguments.target.package, Patterns::new(&arguments.target.nodes)?);
    let rollout = cluster.rollout(&arguments.target.of.rollout).await?;
    let containers = of_stage(containers(cluster, &rollout, Some(package), &nodes).await?, package, arguments.stage);
    let mut hosts = cluster.nodes(&nodes, None).await?;
    hosts.retain(|node| {
        let has_a_pod = containers.iter().any(|container| container.node == node.name);
        !has_a_pod && annotation(node, NodeKey::NodeState, &rollout.meta.name).is_some()
    });
    let of_hosts = host_logs(cluster, &rollout, arguments, &hosts);
    let has_found_any = match cluster.global.output {
        Format::Table | Format::Wide => print(cluster, arguments, &containers, of_hosts).await,
        format => {
            ensure!(!arguments.follow, "--follow prints plain text; leave out -o");
            let of_pods = stream::iter(&containers).then(|container| pod_log(cluster, container, arguments.tail));
            let logs: Vec<_> = of_pods.chain(of_hosts).collect().await;
            format.structured(&logs)?;
            ensure!(logs.iter().any(|log| log.error.is_none()), "no log of package {package:?} can be read");
            true
        }
    };
    match has_found_any {
        true => Ok(()),
        false if containers.is_empty() => {
            did_nothing(cluster.global, &format!("No pods found for package {package:?}"))
        }
        false => did_nothing(cluster.global, &format!("No log of package {package:?} can be read")),
    }
}

/// Without a stage, all but the container that only copies the package, unless a pod has got no further.
fn of_stage(mut containers: Vec<Container>, package: &str, stage: Option<Stage>) -> Vec<Container> {
    let copy = format!("{package}-init");
    let has_more: Vec<_> =
        containers.iter().filter(|container| container.name != copy).map(|container| container.pod.clone()).collect();
    containers.retain(|container| match stage {
        Some(stage) if stage.is_interrupt() => container.name == "interrupt",
        // A `host` package has one container for all its stages, in a pod that it may share.
        _ if let Some(own) = container.name.strip_suffix("-host") => own == package,
        Some(stage) => [format!("{package}-{stage}"), format!("{package}-{stage}check")].contains(&container.name),
        None => container.name != copy || !has_more.contains(&container.pod),
    });
    containers
}

async fn pod_log(cluster: &Cluster<'_>, container: &Container, tail: i64) -> Log {
    let mut lines = Vec::new();
    let error = container.read(cluster, tail, false, |line| lines.push(line)).await.err();
    let [pod, name, state] = [&container.pod, &container.name, &container.state].map(|text| Some(text.clone()));
    Log { node: container.node.clone(), pod, container: name, state, file: None, lines, error }
}

fn host_logs<'a>(
    cluster: &'a Cluster<'_>,
    rollout: &'a Rollout,
    arguments: &'a LogsArgs,
    hosts: &'a [Node],
) -> impl Stream<Item = Log> + 'a {
    let of_host = move |host: &'a Node| async move {
        let log = || Log { node: host.name.clone(), ..Log::default() };
        match host::files(cluster, rollout, arguments, host).await {
            Ok(files) => files.into_iter().map(|(file, lines)| Log { file: Some(file), lines, ..log() }).collect(),
            Err(error) => vec![Log { error: Some(error.to_string()), ..log() }],
        }
    };
    stream::iter(hosts).map(of_host).buffered(HOSTS_AT_ONCE).flat_map(stream::iter)
}

/// Returns whether there was any log. The pods come last, since following one may never end.
async fn print(
    cluster: &Cluster<'_>,
    arguments: &LogsArgs,
    containers: &[Container],
    of_hosts: impl Stream<Item = Log>,
) -> bool {
    let (package, mut has_found_any) = (&arguments.target.package, false);
    let mut of_hosts = std::pin::pin!(of_hosts);
    while let Some(Log { node, file, lines, error, .. }) = of_hosts.next().await {
        if let Some(error) = error {
            say!("No pods of {package:?} on {node}, and its host's logs cannot be read: {}", plain(&error));
            continue;
        }
        has_found_any = true;
        say!("==> File: {}, Node: {node} <==", plain(&file.unwrap_or_default()));
        lines.iter().for_each(|line| say!("{}", plain(line)));
    }
    for (i, container) in containers.iter().enumerate() {
        if i > 0 && containers[i - 1].pod != container.pod {
            say!("---");
        }
        let Container { pod, name, state, node, .. } = container;
        say!("==> Pod: {pod}, Container: {name} [{state}], Node: {node} <==");
        has_found_any |= container.print(cluster, arguments.tail, arguments.follow, "").await;
    }
    has_found_any
}
