//! `refit retry`: one write to the ledger, which the operator then carries out on the nodes. It also lifts a rollback.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use refit_api::{Progress, Reason};
use refit_engine::{History, Retried, RetryScope, recorded_failure, some_of, was_released};
use refit_placement::Node;

use crate::annotations::{findings, progress, record};
use crate::cluster::Cluster;
use crate::output::{counted, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;
use crate::user;
use crate::waiting::REFRESH;
use crate::{history, ledger};

pub async fn run(cluster: &Cluster<'_>, name: &str, arguments: &[String]) -> Result<()> {
    let patterns = Patterns::new(arguments)?;
    let rollout = cluster.rollout(name).await?;
    let nodes = cluster.all_nodes().await?;
    let named = nodes.iter().filter(|node| patterns.matches(&node.name));
    let failed: Vec<_> =
        named.clone().filter(|node| has_failed(&rollout, node)).map(|node| node.name.clone()).collect();

    let is_named = |node: &str| patterns.matches(node);
    let scope = if arguments.is_empty() { RetryScope::All } else { RetryScope::Named(&is_named) };
    let retried = ledger::change(cluster, &rollout, |ledger| ledger.retry(name, &failed, &nodes, scope)).await?;
    let Retried { returned, given_up, kept, stopped, gone, gate } = retried.unwrap_or_default();

    let prefix = if cluster.global.dry_run { "[dry-run] " } else { "" };
    let how_to_give_up =
        format!("still waited for (not yet late, or of the control plane; refit retry {name} NODE gives one up)");
    let lines = [
        (&failed, "failed node", "to be tried again"),
        (&returned, "lost node", "back, and to go on"),
        (&given_up, "lost node", "given up; a machine that is back, or comes back, starts over, reboot included"),
        (&kept, "node", &how_to_give_up),
        (&gone, "deleted node", "no longer waited for by the gates"),
        (&stopped, "stopped compartment", "to go on"),
    ];
    let lines = lines.iter().filter(|(names, ..)| !names.is_empty());
    let lines =
        lines.map(|(names, noun, what)| format!("{} {what}: {}", counted(names.len(), noun), some_of(*names, 10)));
    let mut lines: Vec<_> = lines.collect();
    lines.extend(gate.then(|| "the gate that timed out is asked again".into()));
    if !lines.is_empty() {
        history::note(cluster, &rollout, "retried", &lines.join("; ")).await;
    }
    // Lifting a rollback is never a side effect of retrying something else.
    if let Some(rollback) = rollout.status.rollback.as_ref().filter(|_| arguments.is_empty() && lines.is_empty()) {
        ensure!(rollback.finished, "the rollback of {name} has not finished, so it stays; see refit status {name}");
        if lift_rollback(cluster, &rollout).await? {
            lines.push("the rollback is lifted, and the spec's packages are tried again".into());
        }
    }
    lines.iter().for_each(|line| say!("{prefix}{line}"));
    if !lines.is_empty() {
        if arguments.is_empty() && !cluster.global.dry_run {
            let_status_catch_up(cluster, name).await;
        }
        return Ok(());
    }
    if named.count() == 0 && !arguments.is_empty() {
        bail!("no node matches {}", arguments.join(" "));
    }
    say!("Nothing of {name} has failed or stopped; see refit status {name}");
    Ok(())
}

/// A `refit watch` that follows at once would take the old failure, or the old rollback, for a new one.
async fn let_status_catch_up(cluster: &Cluster<'_>, name: &str) {
    const POLLS: usize = 8;
    let is_over = |rollout: &Rollout| rollout.has_failed() || rollout.status.rollback.iter().any(|it| it.finished);
    for _ in 0..POLLS {
        if !matches!(cluster.find(name).await, Ok(Some(rollout)) if is_over(&rollout)) {
            return;
        }
        tokio::time::sleep(REFRESH).await;
    }
}

/// Whether the spec's packages were held back.
async fn lift_rollback(cluster: &Cluster<'_>, rollout: &Rollout) -> Result<bool> {
    let user = user::name(&cluster.api).await;
    let lift = |history: &mut History| {
        let is_held = history.holds_back(&rollout.spec);
        if is_held {
            history.lift_rollback(Timestamp::now(), &user);
        }
        is_held
    };
    Ok(history::change(cluster, rollout, lift).await?.unwrap_or(false))
}

fn has_failed(rollout: &Rollout, node: &Node) -> bool {
    let name = &rollout.meta.name;
    let is_erroring = progress(node, name) == Some(Progress::Erroring);
    let has_recorded_failure = record(node, name).and_then(|(_, text)| recorded_failure(text)).is_some();
    // A retry cannot mend these two, which show as erroring too.
    let cannot_be_retried = rollout.status.waits.iter().any(|wait| {
        matches!(wait.reason, Reason::NodeStateMalformed | Reason::RequestRefused) && wait.nodes.contains(&node.name)
    });
    let was_given_back = record(node, name).is_some_and(|(_, text)| was_released(text));
    let is_left_alone = findings(node, name).iter().any(|finding| finding.is_given_up);
    has_recorded_failure || was_given_back || is_left_alone || is_erroring && !cannot_be_retried
}
