//! `refit why NODE`.

mod remedy;

use anyhow::Result;
use refit_api::{NodeKey, Progress, Reason, Wait};
use refit_engine::{RecordedFinding, compartments_of};
use refit_placement::Node;
use serde::Serialize;

use self::remedy::{Situation, after_rollback};
use super::{logs, rollback};
use crate::annotations::{annotation, findings, is_ignored, progress, record, releases};
use crate::cluster::Cluster;
use crate::output::{plain, say};
use crate::patterns::Patterns;
use crate::rollout::Rollout;

const LOG_LINES: i64 = 15;

#[derive(Serialize)]
struct Answer {
    rollout: String,
    status: Progress,
    packages: Vec<String>,
    reason: Option<Reason>,
    message: Option<String>,
    remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollback: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    findings: Vec<RecordedFinding>,
}

pub async fn run(cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let mut rollouts = cluster.rollouts().await?;
    let node = match cluster.node(name).await {
        Ok(node) => node,
        Err(_) if rollouts.iter().any(|rollout| has_lost(rollout, name)) => {
            Node { name: name.into(), ..Node::default() }
        }
        Err(error) => return Err(error),
    };
    // A node that has begun to change stays in a rollout that no longer selects it.
    let has_it = |rollout: &Rollout| {
        rollout.spec.selects(&node) || annotation(&node, NodeKey::Status, &rollout.meta.name).is_some()
    };
    rollouts.retain(|rollout| has_lost(rollout, name) || !node.uid.is_empty() && has_it(rollout));
    let mut answers = Vec::<Answer>::new();
    for rollout in &rollouts {
        let name = &rollout.meta.name;
        let status = match has_lost(rollout, &node.name) {
            true => rollout.status.node_status.get(&node.name).copied(),
            false => progress(&node, name),
        };
        let status = status.unwrap_or_default();
        let state = cluster.state(&node, name).unwrap_or_default();
        let failing = state
            .entries()
            .find(|entry| entry.state == refit_api::State::Erroring)
            .map_or("PACKAGE", |entry| &entry.name);
        let earlier = answers.iter().find(|earlier| !matches!(earlier.status, Progress::Complete | Progress::Disabled));
        // Finding the compartment lists every node, which a node that the status names can do without.
        let is_named = rollout.wait_of(&node.name).is_some();
        let compartment =
            if status == Progress::Waiting && !is_named { compartment(cluster, rollout, &node).await? } else { None };
        let cause = cause(rollout, &node, status, compartment.as_deref(), earlier.is_some());
        let has_failed = cause.as_ref().is_some_and(|(reason, _)| remedy::may_call_for_rollback(*reason));
        let situation = Situation {
            rollout,
            namespace: &cluster.namespace(rollout),
            node: &node.name,
            failing_package: failing,
            earlier: earlier.map(|earlier| earlier.rollout.as_str()),
            can_roll_back: has_failed && rollback::plan(cluster, rollout).await.is_ok(),
        };
        answers.push(Answer {
            rollout: name.clone(),
            status,
            packages: state.entries().map(|e| format!("{} {} {}/{}", e.name, e.version, e.stage, e.state)).collect(),
            remedy: match &cause {
                Some((reason, message)) => situation.remedy(*reason, message),
                None => {
                    rollout.status.rollback.iter().find(|rollback| rollback.finished).map(|_| after_rollback(rollout))
                }
            },
            reason: cause.as_ref().map(|(reason, _)| *reason),
            message: cause.map(|(_, message)| message),
            rollback: rollout.status.rollback.as_ref().map(|rollback| rollback.message.clone()),
            findings: findings(&node, name),
        });
    }
    if cluster.global.output.structured(&answers)? {
        return Ok(());
    }
    if answers.is_empty() {
        say!("No rollout selects node {name}.");
    }
    // Another reason, such as a failure, can hide this one.
    if is_ignored(&node) && answers.iter().all(|answer| answer.reason != Some(Reason::NodeIgnored)) {
        say!("{name} is ignored, so no rollout works on it until: refit node unignore {name}");
    }
    for (rollout, answer) in rollouts.iter().zip(answers) {
        say!("{name} is {} in rollout {}.", answer.status.to_string().replace('_', " "), answer.rollout);
        answer.packages.iter().for_each(|package| say!("  Package: {}", plain(package)));
        for RecordedFinding { package, differences, .. } in &answer.findings {
            differences.iter().for_each(|difference| say!("  Differs: {package}: {}", plain(difference)));
        }
        answer.rollback.iter().for_each(|rollback| say!("  Rolled back: {}", plain(rollback)));
        if let Some((reason, message)) = answer.reason.zip(answer.message) {
            say!("  Why:     {} ({reason})", plain(&message));
        }
        cluster.operator_trouble(rollout).await.into_iter().for_each(|trouble| say!("  Warning: {trouble}"));
        if answer.reason == Some(Reason::StageFailed) {
            let here = Patterns::new(&[regex_lite::escape(name)])?;
            for container in
                logs::containers(cluster, rollout, None, &here).await?.iter().filter(|c| c.has_failed).take(1)
            {
                say!("  Last lines of {}:", container.name);
                container.print(cluster, LOG_LINES, false, "    | ").await;
            }
        }
        answer.remedy.iter().for_each(|remedy| say!("  To clear it: {}", plain(remedy)));
    }
    Ok(())
}

fn has_lost(rollout: &Rollout, node: &str) -> bool {
    let mut losses =
        rollout.status.waits.iter().filter(|wait| matches!(wait.reason, Reason::NodeLost | Reason::NodeDeleted));
    losses.any(|wait| wait.nodes.iter().any(|lost| lost == node))
}

/// `None` where the rollout has only one.
async fn compartment(cluster: &Cluster<'_>, rollout: &Rollout, node: &Node) -> Result<Option<String>> {
    let Some(policy) = cluster.compartmented_policy(rollout).await else { return Ok(None) };
    let mut nodes = cluster.all_nodes().await?;
    nodes.retain(|other| other.name != node.name && rollout.spec.selects(other));
    Ok(compartments_of(&policy, nodes.iter().chain([node]).map(|node| &node.labels)).pop())
}

/// The status names only the first few nodes of each wait; for the others, the node itself tells which is theirs.
fn cause(
    rollout: &Rollout,
    node: &Node,
    status: Progress,
    compartment: Option<&str>,
    behind: bool,
) -> Option<(Reason, String)> {
    let waits = || rollout.status.waits.iter();
    let fits = |wait: &&Wait| match wait.reason {
        _ if wait.count <= wait.nodes.len() => false,
        Reason::Paused | Reason::Disabled | Reason::InvalidSpec | Reason::DeploymentPolicyNotFound => true,
        Reason::NodeIgnored => {
            status == Progress::Blocked && node.labels.keys().any(|key| wait.message.contains(&format!(" {key}=")))
        }
        Reason::TaintNotTolerated => node.taints.iter().any(|taint| wait.message.contains(&format!(" {taint} "))),
        Reason::UnsupportedOS => !node.is_linux(),
        Reason::NodeNotReady => !node.is_ready(),
        Reason::NodeCordoned => status == Progress::Blocked && node.unschedulable,
        Reason::RolledBack => status == Progress::Blocked && node.is_ready() && !node.unschedulable,
        Reason::EarlierRollout => status == Progress::Waiting && behind,
        Reason::AwaitingRelease => releases(node).any(|(holder, _)| holder == rollout.meta.name),
        Reason::Checking => status == Progress::Waiting && findings(node, &rollout.meta.name).is_empty(),
        _ => false,
    };
    let of_queue = |wait: &&Wait| {
        let is_its_queue = !wait.compartment.is_empty() && compartment.is_none_or(|name| name == wait.compartment);
        status == Progress::Waiting && (is_its_queue || wait.reason == Reason::EarlierRollout)
    };
    let stored = || refit_engine::recorded_failure(record(node, &rollout.meta.name)?.1);
    let told = |wait: &Wait| (wait.reason, wait.message.clone());
    let named = rollout.wait_of(&node.name).map(told);
    named.or_else(stored).or_else(|| of_findings(node, rollout, status)).or_else(|| {
        waits().find(fits).or_else(|| waits().find(of_queue)).filter(|_| status != Progress::Complete).map(told)
    })
}

fn of_findings(node: &Node, rollout: &Rollout, status: Progress) -> Option<(Reason, String)> {
    let findings = findings(node, &rollout.meta.name);
    if let Some((package, error)) = findings.iter().find_map(|found| Some((&found.package, found.error.as_ref()?))) {
        return Some((Reason::CheckFailed, format!("the checks of {package} cannot run: {error}")));
    }
    let reason = if findings.iter().any(|found| found.is_given_up) { Reason::DriftPersists } else { Reason::Drifted };
    (status == Progress::Complete && !findings.is_empty())
        .then(|| (reason, "the node differs from the packages".into()))
}
