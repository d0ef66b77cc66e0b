//! `refit status` and `refit watch`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::Term;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use refit_api::{NodeKey, Progress, Reason};
use serde_json::json;

use crate::cli::WatchArgs;
use crate::cluster::{Cluster, Rollout};
use crate::output::say;
use crate::view::{map, status};

const REFRESH: Duration = Duration::from_millis(500);

pub async fn show(cluster: &Cluster<'_>, name: Option<&str>) -> Result<()> {
    let rollouts = match name {
        Some(name) => vec![cluster.rollout(name).await?],
        None => cluster.rollouts().await?,
    };
    let items: Vec<_> =
        rollouts.iter().map(|r| json!({"kind": r.flavor.kind(), "name": r.meta.name, "status": r.status})).collect();
    if !cluster.global.output.structured(&items)? {
        let screens: Vec<_> = rollouts.iter().map(|rollout| status::lines(rollout, Vec::new()).join("\n")).collect();
        say!("{}", if screens.is_empty() { "No rollouts".into() } else { screens.join("\n\n") });
    }
    Ok(())
}

fn verdict(rollout: &Rollout, keep_going: bool) -> Option<u8> {
    let status = Some(&rollout.status).filter(|_| rollout.is_observed())?;
    let is_fatal =
        |reason: &str| [Reason::InvalidSpec, Reason::RolloutStopped].iter().any(|fatal| fatal.to_string() == reason);
    let failed = status.status == Some(Progress::Erroring)
        || status.waits.iter().any(|wait| is_fatal(wait.reason.into()))
        || status.condition("Ready").is_some_and(|ready| is_fatal(&ready.reason));
    (status.status == Some(Progress::Complete)).then_some(0).or((failed && !keep_going).then_some(super::BLOCKED))
}

pub async fn watch(cluster: &Cluster<'_>, arguments: &WatchArgs) -> Result<ExitCode> {
    let mut rollout = match &arguments.name {
        Some(name) => cluster.rollout(name).await?,
        None => match <[Rollout; 1]>::try_from(cluster.rollouts().await?) {
            Ok([only]) => only,
            Err(all) => bail!("name a rollout; there are {}", all.len()),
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
    let deadline =
        arguments.timeout.map(|limit| Instant::now() + Duration::from_secs(limit.secs_rounded_up().unsigned_abs()));
    let (mut drawn, mut told) = (0, String::new());
    loop {
        if terminal.is_term() {
            let (height, width) = terminal.size();
            let cells =
                map::lines(&rollout, nodes.state().iter().map(|node| &node.metadata), &arguments.by, width.into());
            let lines = status::lines(&rollout, cells);
            terminal.clear_last_lines(drawn)?;
            drawn = lines.len().min(usize::from(height).saturating_sub(1));
            lines[..drawn]
                .iter()
                .try_for_each(|line| terminal.write_line(&console::truncate_str(line, usize::from(width) - 1, "…")))?;
            terminal.flush()?;
        } else if status::one_line(&rollout) != told {
            told = status::one_line(&rollout);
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
