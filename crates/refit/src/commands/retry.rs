//! `refit retry`: one write to the ledger, which the operator then carries out on the nodes.

use anyhow::{Result, bail};
use refit_api::{NodeKey, Progress, Reason};
use refit_engine::{Retried, RetryScope, recorded_failure, some_of, was_released};
use refit_placement::Node;

use crate::annotations::{annotation, record};
use crate::cluster::{Cluster, Rollout};
use crate::ledger;
use crate::output::{counted, say};
use crate::patterns::Patterns;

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
    let Retried { returned, given_up, kept, stopped, gone } = retried.unwrap_or_default();

    let prefix = if cluster.global.dry_run { "[dry-run] " } else { "" };
    let lines = [
        (&failed, "failed node", "to be tried again"),
        (&returned, "lost node", "back, and to go on"),
        (&given_up, "lost node", "given up; a machine that comes back now starts over, reboot included"),
        (
            &kept,
            "lost node",
            "still waited for, as one that is not late or is of the control plane is given up only by name",
        ),
        (&gone, "deleted node", "no longer waited for by the gates"),
        (&stopped, "stopped compartment", "to go on"),
    ];
    for (names, noun, what) in lines.iter().filter(|(names, ..)| !names.is_empty()) {
        say!("{prefix}{} {what}: {}", counted(names.len(), noun), some_of(*names, 10));
    }
    if lines.iter().any(|(names, ..)| !names.is_empty()) {
        return Ok(());
    }
    if named.count() == 0 && !arguments.is_empty() {
        bail!("no node matches {}", arguments.join(" "));
    }
    say!("Nothing of {name} has failed or stopped; see refit status {name}");
    Ok(())
}

fn has_failed(rollout: &Rollout, node: &Node) -> bool {
    let name = &rollout.meta.name;
    let is_erroring =
        annotation(node, NodeKey::Status, name).is_some_and(|(_, status)| status == <&str>::from(Progress::Erroring));
    let has_recorded_failure = record(node, name).and_then(|(_, text)| recorded_failure(text)).is_some();
    // A retry cannot mend these two, which show as erroring too.
    let cannot_be_retried = rollout.status.waits.iter().any(|wait| {
        matches!(wait.reason, Reason::NodeStateMalformed | Reason::RequestRefused) && wait.nodes.contains(&node.name)
    });
    let is_released = record(node, name).is_some_and(|(_, text)| was_released(text));
    has_recorded_failure || is_released || is_erroring && !cannot_be_retried
}
