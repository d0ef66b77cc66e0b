//! The log files that the agent leaves on a host. The kubelet serves the host's `/var/log`.

use anyhow::{Error, Result, ensure};
use http::Method;
use refit_api::ImageRef;
use refit_engine::Resource;
use refit_operator::Api;
use refit_placement::Node;
use regex_lite::Regex;

use super::lines;
use crate::cli::LogsArgs;
use crate::cluster::Cluster;
use crate::rollout::Rollout;

/// The name and the last `tail` lines of each file that has any, the oldest first.
pub async fn files(
    cluster: &Cluster<'_>,
    rollout: &Rollout,
    arguments: &LogsArgs,
    node: &Node,
) -> Result<Vec<(String, Vec<String>)>> {
    let (name, stage) = (arguments.target.package.as_str(), arguments.stage);
    // A request to a kubelet that is down would only time out.
    ensure!(node.is_ready(), "the node is not Ready");
    let package = rollout.package(name)?;
    let root = format!("{}/proxy/logs/skyhook/{}/", Api::path(Resource::Node, &node.name), rollout.meta.name);
    let link = Regex::new(r#"href="([^"./][^"]*)""#)?;
    let list = async |dir: &str| {
        let page = cluster.api.send(Method::GET, &format!("{root}{dir}"), None).await?;
        anyhow::Ok(link.captures_iter(&page).map(|found| format!("{dir}{}", &found[1])).collect::<Vec<_>>())
    };
    // Step logs are filed under the name in the image's config.json, which is most often the image's.
    let names = [name, ImageRef::parse(&package.image).repository.rsplit('/').next().unwrap_or(name)]
        .map(|name| format!("{name}/"));
    // The spec's version may not have reached this node.
    let state = cluster.state(node, &rollout.meta.name).unwrap_or_default();
    let versions =
        state.entries().filter(|entry| entry.name == name).map(|entry| &entry.version).chain([&package.version]);
    let versions: Vec<_> = versions.map(|version| version.trim_start_matches('v')).collect();
    let mut dirs = list("").await?;
    dirs.retain(|dir| names.contains(dir));
    let mut files = Vec::new();
    while let Some(dir) = dirs.pop() {
        let (deeper, here): (Vec<_>, Vec<_>) = list(&dir).await?.into_iter().partition(|entry| entry.ends_with('/'));
        // Each package has a folder for each version.
        let is_current = |dir: &String| match dir.split_terminator('/').collect::<Vec<_>>()[..] {
            [_, version] => versions.contains(&version.trim_start_matches('v')),
            _ => true,
        };
        dirs.extend(deeper.into_iter().filter(is_current));
        files.extend(here);
    }
    files.retain(|file| stage.is_none_or(|stage| stage.is_interrupt() == file.contains("/interrupts/")));
    files.sort_by_key(|file| {
        file.trim_end_matches(".err").bytes().rev().take("2026-01-01-000000.log".len()).rev().collect::<Vec<_>>()
    });
    let mut logs = Vec::new();
    for file in files {
        let mut log = Vec::new();
        lines::read(cluster, &format!("{root}{file}"), |line| log.push(line)).await.map_err(Error::msg)?;
        let skipped = usize::try_from(arguments.tail).map_or(0, |tail| log.len().saturating_sub(tail));
        if !log.is_empty() {
            logs.push((file, log.split_off(skipped)));
        }
    }
    Ok(logs)
}
