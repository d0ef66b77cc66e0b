//! What has become of each node of a command, and how that is printed.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use futures::{StreamExt, stream};
use refit_api::{Progress, Report};
use refit_engine::some_of;
use serde::Serialize;

use crate::annotations::{progress, releases};
use crate::cluster::Cluster;
use crate::commands::logs::{self, Container};
use crate::output::{counted, plain, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;

/// Of all different outputs together. The agent keeps 64 KiB for each node.
const MOST_BYTES: usize = 32 << 20;
const LOGS_AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Rc<str>>,
    /// Why the node has not got what was asked for, or why that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl NodeResult {
    pub fn done(node: &str) -> Self {
        Self { node: node.into(), ..Self::default() }
    }

    pub fn failed(node: &str, error: String) -> Self {
        Self { node: node.into(), error: Some(error), ..Self::default() }
    }

    pub fn is_good(&self) -> bool {
        self.error.is_none() && self.exit_code.is_none_or(|code| code == 0)
    }
}

fn why_unfinished(rollout: &Rollout, node: &str) -> String {
    rollout.wait_of(node).map_or("it has not finished".into(), |wait| format!("{} ({})", wait.message, wait.reason))
}

/// Of a reboot or a drain.
pub async fn of_nodes(cluster: &Cluster<'_>, rollout: &Rollout, names: &[String]) -> Result<Vec<NodeResult>> {
    let (nodes, name) = (cluster.all_nodes().await?, &rollout.meta.name);
    let done = nodes.iter().filter(|node| {
        progress(node, name) == Some(Progress::Complete) || releases(node).any(|(holder, _)| holder == name)
    });
    let done: HashSet<_> = done.map(|node| &node.name).collect();
    let result = |node: &String| match done.contains(node) {
        true => NodeResult::done(node),
        false => NodeResult::failed(node, why_unfinished(rollout, node)),
    };
    Ok(names.iter().map(result).collect())
}

/// Of `refit run`. The exit code is in its pod's status, and the output is that pod's log.
pub async fn of_command(cluster: &Cluster<'_>, rollout: &Rollout, names: &[String]) -> Result<Vec<NodeResult>> {
    let containers = logs::containers(cluster, rollout, None, &Patterns::new(&[])?).await?;
    // The newest of a node comes first, and so is put in last.
    let told = containers.iter().rev().filter(|container| container.report.is_some());
    let by_node: BTreeMap<_, _> = told.map(|container| (&container.node, container)).collect();
    let read = async |node: &String| match by_node.get(node) {
        Some(container) => read(cluster, container).await,
        None => NodeResult::failed(node, why_unfinished(rollout, node)),
    };
    let (mut outputs, mut bytes) = (HashSet::<Rc<str>>::new(), 0);
    let share = |mut result: NodeResult| {
        match result.output.take() {
            Some(output) if outputs.contains(&output) => result.output = outputs.get(&output).cloned(),
            Some(output) if bytes + output.len() <= MOST_BYTES => {
                bytes += output.len();
                outputs.insert(output.clone());
                result.output = Some(output);
            }
            Some(_) => result.output = Some("[left out: the nodes have printed more than 32 MiB]\n".into()),
            None => {}
        }
        result
    };
    Ok(stream::iter(names).map(&read).buffered(LOGS_AT_ONCE).map(share).collect().await)
}

async fn read(cluster: &Cluster<'_>, container: &Container) -> NodeResult {
    let mut output = String::new();
    let read = container.read(cluster, -1, false, |line| output.extend([&line, "\n"])).await;
    let unread = read.err().map(|cause| format!("its output cannot be read: {cause}"));
    let (exit_code, error) = match &container.report {
        Some(Report::Exited(code)) => (Some(*code), unread),
        other => (None, other.as_ref().map(Report::to_string)),
    };
    NodeResult { node: container.node.clone(), exit_code, output: Some(output.into()), error }
}

/// Nodes with the same result are printed together. `done` is what is said of one that has no exit code.
pub fn print(results: &[NodeResult], done: &str, names_all: bool) {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for result in results {
        let key = (!result.is_good(), result.exit_code, &result.error, &result.output);
        groups.entry(key).or_default().push(&result.node);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((has_failed, ..), nodes)| (*has_failed, std::cmp::Reverse(nodes.len()), nodes[0]));
    for ((_, exit_code, error, output), nodes) in groups {
        let parts = exit_code.map(|code| format!("exit code {code}")).into_iter().chain(error.as_deref().map(plain));
        let verdict = parts.reduce(|code, error| format!("{code}; {error}")).unwrap_or(done.into());
        let names = some_of(&nodes, if names_all { usize::MAX } else { 20 });
        say!("== {names} ({}): {verdict}", counted(nodes.len(), "node"));
        output.iter().flat_map(|output| output.lines()).for_each(|line| say!("{}", plain(line)));
    }
}
