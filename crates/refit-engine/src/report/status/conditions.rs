//! The conditions of a rollout's status.

use jiff::Timestamp;
use refit_api::{Progress, Reason, RollbackStatus, State, Status, StatusCondition};

use super::NAMED;
use crate::report::Survey;
use crate::wait::{Wait, some_of};

/// These have a twin under the group's prefix.
const TWINNED: [&str; 5] = ["Ready", "TaintNotTolerable", "NodesIgnored", "ApplyPackage", "DeploymentPolicyNotFound"];

struct Condition {
    kind: String,
    holds: bool,
    reason: String,
    message: String,
}

fn condition(kind: &str, holds: bool, reason: &str, message: String) -> Condition {
    Condition { kind: kind.into(), holds, reason: reason.into(), message }
}

pub(super) fn of(survey: &Survey, status: &Status, old: &Status, now: Timestamp) -> Vec<StatusCondition> {
    let Survey { pool, account, .. } = survey;
    let rollout = &pool.rollout;
    let progress = status.status.unwrap_or_default();
    let waits: Vec<_> = survey.waits().map(|waiting| (waiting.node, waiting.wait)).collect();
    let summary = summary(survey);
    let ready = rollout.fault.is_none()
        && status.rollback.is_none()
        && (progress == Progress::Complete || progress == Progress::Paused && pool.signals().are_all_finished);
    let transition = rollout.flavor.key("Transition");
    let mut conditions = vec![
        match &rollout.fault {
            Some(fault) => condition("Ready", false, fault.reason.into(), fault.message.clone()),
            None if let Some(rollback) = &status.rollback => {
                condition("Ready", false, "RolledBack", rolled_back(rollback))
            }
            None => condition("Ready", ready, ready_reason(progress), summary.clone()),
        },
        condition(&transition, ready, progress.into(), summary),
    ];
    for (kind, reason, what) in [
        ("TaintNotTolerable", Reason::TaintNotTolerated, "have taints that are not tolerated"),
        ("NodesIgnored", Reason::NodeIgnored, "are ignored"),
    ] {
        let nodes = nodes_with(&waits, reason);
        conditions.push(condition(
            kind,
            !nodes.is_empty(),
            kind,
            format!("{} nodes {what}{}", nodes.len(), names(&nodes)),
        ));
    }
    if account.run.next_number > 0 || old.condition("ApplyPackage").is_some() {
        conditions.push(condition("ApplyPackage", true, "ApplyPackage", format!("applying {}", status.package_list)));
    }
    conditions.extend(troubles(survey, status, &waits));

    let twins = conditions.iter().filter(|own| TWINNED.contains(&own.kind.as_str()));
    let twins: Vec<_> = twins
        .map(|own| condition(&rollout.flavor.key(&own.kind), own.holds, &own.reason, own.message.clone()))
        .collect();
    let dated = conditions.into_iter().chain(twins).map(|Condition { kind, holds, reason, message }| {
        let status = if holds { "True" } else { "False" }.to_owned();
        let same = |old: &&StatusCondition| {
            old.status == status && (kind != transition || (&old.reason, &old.message) == (&reason, &message))
        };
        let last_transition_time = old.condition(&kind).filter(same).map_or(now, |old| old.last_transition_time);
        StatusCondition { observed_generation: rollout.generation, kind, status, reason, message, last_transition_time }
    });
    dated.collect()
}

/// The conditions that are true or absent.
fn troubles(survey: &Survey, status: &Status, waits: &[(&str, &Wait)]) -> Vec<Condition> {
    let (pool, rollout) = (survey.pool, &survey.pool.rollout);
    let mut conditions = Vec::new();
    let mut add = |kind: &str, reason: &str, message: Option<String>| {
        if conditions.iter().all(|known: &Condition| known.kind != kind) {
            conditions.extend(message.map(|message| condition(kind, true, reason, message)));
        }
    };
    let first = |reason| waits.iter().find(|(_, wait)| wait.reason == reason).map(|(_, wait)| wait.message.clone());
    let on_nodes = |reason| Some(format!("{}{}", first(reason)?, names(&nodes_with(waits, reason))));
    let fault = |wanted: fn(&Wait) -> bool| rollout.fault.clone().filter(wanted).map(|fault| fault.message);
    add(
        "DeploymentPolicyNotFound",
        "DeploymentPolicyNotFound",
        fault(|fault| fault.reason == Reason::DeploymentPolicyNotFound),
    );
    add("DependencyGraphInvalid", "InvalidDependencies", fault(|fault| fault.message.contains(".dependsOn")));
    add("Blocked", "DependencyUninstalled", on_nodes(Reason::DependencyUninstalled));
    add("Blocked", "NonInterruptPodsRunning", on_nodes(Reason::NonInterruptPod));
    add("ImagePullFailed", "ImagePullFailed", on_nodes(Reason::ImagePullFailed));
    let stop = if survey.account.run.failed_gate.is_some() { "GateTimedOut" } else { "FailureThresholdReached" };
    add("RolloutStopped", stop, first(Reason::RolloutStopped));
    // Flux and Helm stop waiting when they see this one. A missing policy may be next in the same release.
    add("Stalled", "InvalidSpec", fault(|fault| fault.reason == Reason::InvalidSpec));
    add("Stalled", "RollbackFailed", rollback_failure(survey, waits));
    add("Stalled", "RolledBack", status.rollback.as_ref().map(rolled_back));
    add("Stalled", "RolloutStopped", first(Reason::RolloutStopped));
    add("NodeStateMalformed", "ParseError", on_nodes(Reason::NodeStateMalformed));
    let drifted: Vec<_> = survey.drift().map(|(node, _)| node.as_str()).collect();
    let differing = format!("{} nodes differ from the packages{}", drifted.len(), names(&drifted));
    add("Drifted", "ChecksFail", (!drifted.is_empty()).then_some(differing));

    let entries = || pool.nodes().flat_map(|(_, member)| member.shown.entries.iter().flatten());
    let uninstalls = || entries().filter(|(stage, ..)| stage.is_uninstall());
    let counted = |count: usize, what: &str| (count > 0).then(|| format!("{count} uninstalls {what}"));
    add("UninstallInProgress", "UninstallInProgress", counted(uninstalls().count(), "are under way"));
    add(
        "UninstallFailed",
        "UninstallPodFailing",
        counted(uninstalls().filter(|entry| entry.1 == State::Erroring).count(), "fail"),
    );
    if rollout.deleting {
        let pending = |what: &str| {
            (!pool.signals().are_all_finished)
                .then(|| format!("packages must be uninstalled, and the rollout is {what}"))
        };
        add("DeletionBlocked", "MalformedNodeState", on_nodes(Reason::NodeStateMalformed));
        add("DeletionBlocked", "PausedWithPendingUninstall", first(Reason::Paused).and(pending("paused")));
        add("DeletionBlocked", "DisabledWithPendingUninstall", first(Reason::Disabled).and(pending("disabled")));
    }

    let blocked: Vec<_> =
        waits.iter().filter_map(|(node, wait)| Some((*node, wait.drain_cause()?, &wait.message))).collect();
    if let Some((_, cause, _)) = blocked.first() {
        let nodes: Vec<_> = blocked.iter().map(|(node, ..)| *node).collect();
        let causes: Vec<_> =
            blocked.iter().take(NAMED).map(|(node, _, message)| format!("on {node}: {message}")).collect();
        let message =
            format!("{}/{} nodes blocked draining{}; {}", nodes.len(), survey.size(), names(&nodes), causes.join("; "));
        add(
            "DrainBlocked",
            if blocked.iter().all(|other| other.1 == *cause) { cause } else { "MultipleCauses" },
            Some(message),
        );
    }
    conditions
}

fn rolled_back(rollback: &RollbackStatus) -> String {
    format!("revision {} has been rolled back: {}", rollback.revision, rollback.message)
}

/// A node that a rollback cannot take back: its own steps fail there, or the node has not come back.
fn rollback_failure(survey: &Survey, waits: &[(&str, &Wait)]) -> Option<String> {
    let is_beyond_help = |reason| matches!(reason, Reason::RebootTimeout | Reason::NodeLost | Reason::RollbackFailed);
    let has_failed = |(node, wait): &&(&str, &Wait)| {
        let is_queued =
            survey.pool.members.get(*node).is_some_and(|member| member.custody.is_over() && !member.has_failed());
        survey.pool.failing.contains_key(*node) || is_beyond_help(wait.reason) && !is_queued
    };
    let is_rolling_back = survey.pool.rollout.is_rolled_back() && survey.account.run.waives_gates;
    let (node, wait) = waits.iter().find(has_failed).filter(|_| is_rolling_back)?;
    Some(format!("the rollback has failed on node {node}: {}", wait.message))
}

fn nodes_with<'a>(waits: &[(&'a str, &Wait)], reason: Reason) -> Vec<&'a str> {
    waits.iter().filter(|(_, wait)| wait.reason == reason).map(|(node, _)| *node).collect()
}

fn names(nodes: &[&str]) -> String {
    match nodes.len() {
        0 => String::new(),
        1..=NAMED => format!(" ({})", some_of(nodes, NAMED)),
        _ => " (list truncated)".into(),
    }
}

fn ready_reason(progress: Progress) -> &'static str {
    match progress {
        Progress::Complete => "NodesConverged",
        Progress::InProgress => "Progressing",
        Progress::Blocked => "Blocked",
        Progress::Erroring => "Erroring",
        Progress::Waiting => "Waiting",
        Progress::Paused => "Paused",
        Progress::Disabled => "Disabled",
        Progress::Unknown => "Unknown",
    }
}

fn summary(survey: &Survey) -> String {
    let (groups, total) = (&survey.groups, survey.size());
    let complete = groups.get(&Progress::Complete).map_or(&[][..], Vec::as_slice);
    let others = groups.iter().filter(|(progress, _)| **progress != Progress::Complete);
    let others = others.map(|(progress, nodes)| {
        format!(", {} {}{}", nodes.len(), progress.to_string().replace('_', " "), names(nodes))
    });
    let skipped = match survey.skipped().count() {
        0 => String::new(),
        count => format!("; {count} skipped as unavailable"),
    };
    format!("{}/{total} nodes complete{}{}", complete.len(), names(complete), others.collect::<String>()) + &skipped
}
