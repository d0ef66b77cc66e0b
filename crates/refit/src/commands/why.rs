//! `refit why NODE`.

use anyhow::Result;
use refit_api::{NodeKey, Progress, Reason, Wait};
use refit_engine::compartments_of;
use refit_placement::Node;
use serde::Serialize;

use super::logs;
use crate::annotations::{annotation, record};
use crate::cluster::{Cluster, Rollout};
use crate::output::{plain, say};
use crate::patterns::Patterns;

const LOG_LINES: i64 = 15;

#[derive(Serialize)]
struct Answer {
    rollout: String,
    status: Progress,
    packages: Vec<String>,
    reason: Option<Reason>,
    message: Option<String>,
    remedy: Option<String>,
}

pub async fn run(cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let node = cluster.node(name).await?;
    let mut rollouts = cluster.rollouts().await?;
    rollouts.retain(|rollout| rollout.spec.selects(&node));
    let mut answers = Vec::<Answer>::new();
    for rollout in &rollouts {
        let name = &rollout.meta.name;
        let status =
            annotation(&node, NodeKey::Status, name).and_then(|(_, status)| status.parse().ok()).unwrap_or_default();
        let state = cluster.state(&node, name).unwrap_or_default();
        let failing = state
            .entries()
            .find(|entry| entry.state == refit_api::State::Erroring)
            .map_or("PACKAGE", |entry| &entry.name);
        let behind = answers.iter().any(|earlier| !matches!(earlier.status, Progress::Complete | Progress::Disabled));
        let compartment = if status == Progress::Waiting { compartment(cluster, rollout, &node).await? } else { None };
        let cause = cause(rollout, &node, (status, compartment.as_deref()), behind);
        answers.push(Answer {
            rollout: name.clone(),
            status,
            packages: state.entries().map(|e| format!("{} {} {}/{}", e.name, e.version, e.stage, e.state)).collect(),
            remedy: cause.as_ref().and_then(|(reason, _)| remedy(*reason, rollout, &node.name, failing)),
            reason: cause.as_ref().map(|(reason, _)| *reason),
            message: cause.map(|(_, message)| message),
        });
    }
    if cluster.global.output.structured(&answers)? {
        return Ok(());
    }
    if answers.is_empty() {
        say!("No rollout selects node {name}.");
    }
    for (rollout, answer) in rollouts.iter().zip(answers) {
        say!("{name} is {} in rollout {}.", answer.status.to_string().replace('_', " "), answer.rollout);
        answer.packages.iter().for_each(|package| say!("  Package: {}", plain(package)));
        if let Some((reason, message)) = answer.reason.zip(answer.message) {
            say!("  Why:     {} ({reason})", plain(&message));
        } else if !rollout.is_observed() {
            say!("  Why:     the operator has not seen this spec; is it running?");
        }
        if answer.reason == Some(Reason::StageFailed) {
            let here = Patterns::new(&[regex_lite::escape(name)])?;
            for container in
                logs::containers(cluster, rollout, None, &here).await?.iter().filter(|c| c.has_failed).take(1)
            {
                say!("  Last lines of {}:", container.name);
                container.print(cluster, LOG_LINES, false, "    | ").await;
            }
        }
        answer.remedy.iter().for_each(|remedy| say!("  To clear it: {remedy}"));
    }
    Ok(())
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
    (status, compartment): (Progress, Option<&str>),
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
        Reason::EarlierRollout => status == Progress::Waiting && behind,
        _ => false,
    };
    let of_queue = |wait: &&Wait| {
        let is_its_queue = !wait.compartment.is_empty() && compartment.is_none_or(|name| name == wait.compartment);
        status == Progress::Waiting && (is_its_queue || wait.reason == Reason::EarlierRollout)
    };
    let stored = || refit_engine::recorded_failure(record(node, &rollout.meta.name)?.1);
    let told = |wait: &Wait| (wait.reason, wait.message.clone());
    let named = waits().find(|wait| wait.nodes.contains(&node.name)).map(told);
    named.or_else(stored).or_else(|| {
        waits().find(fits).or_else(|| waits().find(of_queue)).filter(|_| status != Progress::Complete).map(told)
    })
}

fn remedy(reason: Reason, rollout: &Rollout, node: &str, package: &str) -> Option<String> {
    let (name, kind) = (&rollout.meta.name, rollout.flavor.singular());
    let edit = |what: &str| format!("{what}: kubectl edit {kind} {name}");
    let rerun = |more: &str| format!("refit package rerun {package} --rollout {name} --node {node}{more}");
    Some(match reason {
        Reason::StageFailed => format!("mend the cause, then {}; or refit rollback {name}", rerun("")),
        Reason::ImagePullFailed => edit("correct the image, or the operator's IMAGE_PULL_SECRET"),
        Reason::RebootTimeout => format!("bring the node back; if it never went down, {}", rerun(" --stage interrupt")),
        Reason::DrainTimeout | Reason::NodeStateMalformed => format!("refit node reset {node} --rollout {name}"),
        Reason::InvalidSpec | Reason::DependencyUninstalled => edit("correct the spec"),
        Reason::DeploymentPolicyNotFound => edit("create the policy, or name another"),
        Reason::RolloutStopped => format!("refit deployment-policy reset {name}"),
        Reason::DisruptionBudget => "add a replica or loosen the budget: kubectl get pdb -A".into(),
        Reason::MultipleDisruptionBudgets => "let one budget select the pod: kubectl get pdb -A".into(),
        Reason::NonInterruptPod => format!("let the pod end, or pass the node over: refit node ignore {node}"),
        Reason::UnmanagedPod | Reason::EmptyDirData => edit("delete the pod, or allow its eviction in drainConfig"),
        Reason::NoPlacement => edit("add room, or set drainConfig.placement to Prefer"),
        Reason::ApprovalRequired => format!("refit approve {name}"),
        Reason::PrometheusGate | Reason::NodeConditionGate => format!("mend the cause, or refit rollback {name}"),
        Reason::Freeze | Reason::OutsideWindow => edit("wait, or change the schedule"),
        Reason::TaintNotTolerated => edit("remove the taint, or add to additionalTolerations"),
        Reason::NodeIgnored => format!("refit node unignore {node}"),
        Reason::UnsupportedOS => edit("select kubernetes.io/os=linux"),
        Reason::NodeNotReady => format!("kubectl describe node {node}"),
        Reason::Paused => format!("refit resume {name}"),
        Reason::Disabled => format!("refit enable {name}"),
        Reason::MaxUnavailable => edit("bring the named nodes back, or raise the limit"),
        _ => return None,
    })
}
