//! `refit watch`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::{Term, measure_text_width, truncate_str};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use refit_api::{NodeKey, Progress};
use refit_placement::ZONE;

use crate::cli::WatchArgs;
use crate::cluster::Cluster;
use crate::output::say;
use crate::rollout::Rollout;
use crate::view::map::{self, Grouping};
use crate::view::status::{self, Screen};
use crate::waiting::REFRESH;

fn verdict(rollout: &Rollout, keep_going: bool) -> Option<u8> {
    let status = Some(&rollout.status).filter(|_| rollout.is_observed())?;
    match &status.rollback {
        Some(rollback) if rollback.finished => Some(super::BLOCKED),
        None if status.status == Some(Progress::Complete) => Some(0),
        _ => (rollout.has_failed() && !keep_going).then_some(super::BLOCKED),
    }
}

/// How many rows the lines take once the terminal has wrapped them.
fn rows(lines: &[String], width: usize) -> usize {
    lines.iter().map(|line| measure_text_width(line).div_ceil(width.max(1)).max(1)).sum()
}

/// In a small window the ends of long lines go first, and then the map. The last row is the cursor's.
fn fit(Screen { progress, waits }: Screen, map: Vec<String>, height: usize, width: usize) -> Vec<String> {
    let has_room_for_map = progress.len() + map.len() + waits.len().min(2) < height;
    let lines = [progress, if has_room_for_map { map } else { Vec::new() }, waits].concat();
    if rows(&lines, width) < height {
        return lines;
    }
    lines.iter().take(height.saturating_sub(1)).map(|line| truncate_str(line, width.max(2) - 1, "…").into()).collect()
}

async fn grouping<'a>(cluster: &Cluster<'_>, rollout: &Rollout, label: Option<&'a str>) -> Grouping<'a> {
    match label {
        Some(label) => Grouping::Label(label),
        None => cluster.compartmented_policy(rollout).await.map_or(Grouping::Label(ZONE), Grouping::Compartments),
    }
}

pub async fn run(cluster: &Cluster<'_>, arguments: &WatchArgs) -> Result<ExitCode> {
    let mut rollout = match &arguments.name {
        Some(name) => cluster.rollout(name).await?,
        None => match <[Rollout; 1]>::try_from(cluster.rollouts().await?) {
            Ok([only]) => only,
            Err(all) if all.is_empty() => bail!("there is no rollout{}", cluster.what_there_is().await),
            Err(_) => bail!("name a rollout{}", cluster.what_there_is().await),
        },
    };
    let terminal = Term::buffered_stdout();
    let (nodes, writer) = reflector::store();
    if terminal.is_term() {
        let selected = watcher::Config::default().labels(&rollout.flavor.node_key(NodeKey::Status, &rollout.meta.name));
        let events = watcher(kube::Api::<PartialObjectMeta<Node>>::all(cluster.api.client.clone()), selected);
        let events = events.default_backoff().modify(|node| node.metadata.managed_fields = None).reflect(writer);
        tokio::spawn(events.for_each(async |_| ()));
    }
    let deadline = arguments.timeout.map(|limit| Instant::now() + Duration::from(limit));
    let (mut drawn, mut told) = (0, String::new());
    loop {
        let trouble = cluster.operator_trouble(&rollout).await;
        if terminal.is_term() {
            let (height, width) = terminal.size();
            let (nodes, grouping) = (nodes.state(), grouping(cluster, &rollout, arguments.by.as_deref()).await);
            let nodes: Vec<_> = nodes.iter().map(|node| &node.metadata).collect();
            let cells = map::lines(&rollout, &nodes, &grouping, width.into());
            let lines = fit(Screen::new(&rollout, trouble), cells, height.into(), width.into());
            terminal.clear_last_lines(drawn)?;
            drawn = rows(&lines, width.into());
            lines.iter().try_for_each(|line| terminal.write_line(line))?;
            terminal.flush()?;
        } else if let line = status::one_line(&rollout, trouble)
            && line != told
        {
            told = line;
            say!("{} {told}", jiff::Timestamp::now().strftime("%H:%M:%S"));
        }
        let timed_out = deadline.filter(|deadline| Instant::now() >= *deadline).map(|_| super::TIMED_OUT);
        if let Some(code) = verdict(&rollout, arguments.keep_going).or(timed_out) {
            return Ok(code.into());
        }
        tokio::time::sleep(REFRESH).await;
        match cluster.find(&rollout.meta.name).await {
            Ok(Some(newer)) => rollout = newer,
            Ok(None) => bail!("{} was deleted", rollout.meta.name),
            // The rollout may be rebooting the control plane.
            Err(error) => {
                eprintln!("warning: {error}");
                drawn = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_window_keeps_the_waits() {
        let lines = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        for (height, expected) in [
            (6, &["1/6", "map", "key", "a long reason"][..]),
            (5, &["1/6", "map", "key", "a long…"]),
            (4, &["1/6", "a long reason"]),
            (2, &["1/6"]),
        ] {
            let screen = Screen { progress: lines(&["1/6"]), waits: lines(&["a long reason"]) };
            assert_eq!(fit(screen, lines(&["map", "key"]), height, 8), expected, "{height}");
        }
    }
}
