//! A rollout's status on one screen, or on one line.

use console::style;
use jiff::Timestamp;
use refit_api::{CompartmentStatus, Duration, Progress, Reason, Status, Unavailable, Wait};
use refit_engine::{MOST_LISTED_NODES, Timetable, some_of};

use crate::output::{counted, plain};
use crate::rollout::Rollout;

const BAR: usize = 30;
const MOST_WAITS: usize = 8;
const MOST_COMPARTMENTS: usize = 6;
const MOST_DRIFTED: usize = 5;

/// Rounded, since it is a guess.
fn roughly(seconds: i64) -> Duration {
    Duration::from_secs(if seconds < 120 { seconds } else { seconds / 60 * 60 })
}

/// By the plan's timetable, with as many batches as the slowest compartment needs at its ceiling.
fn time_left(rollout: &Rollout) -> Option<Duration> {
    let status = &rollout.status;
    let cap = status.unavailable.as_ref().map_or(usize::MAX, |unavailable| unavailable.limit);
    let rounds = status
        .compartment_statuses
        .values()
        .map(|c| c.matched.saturating_sub(c.completed).div_ceil(c.ceiling.min(cap).max(1)));
    let rounds = rounds.max().filter(|rounds| *rounds > 0 && status.seconds_per_node > 0)?;
    let calendar = rollout.spec.schedule.as_ref().and_then(|schedule| schedule.calendar().ok());
    let timetable = Timetable::new(&rollout.spec, calendar.as_ref(), Duration::from_secs(status.seconds_per_node));
    let is_under_way = status.compartment_statuses.values().any(|compartment| compartment.in_progress > 0);
    let now = Timestamp::now();
    Some(roughly(timetable.finish(now, rounds, is_under_way)?.duration_since(now).as_secs()))
}

fn fault(status: &Status) -> Option<String> {
    let ready = status.condition("Ready").filter(|ready| {
        ["InvalidSpec", "DeploymentPolicyNotFound", "LedgerUnusable"].contains(&ready.reason.as_str())
    })?;
    Some(format!("{}: {}", ready.reason, plain(&ready.message)))
}

fn rollback(status: &Status) -> Option<String> {
    let rollback = status.rollback.as_ref()?;
    let state = if rollback.finished { "rolled back" } else { "rolling back" };
    Some(format!("{state} (by {}): {}", plain(&rollback.by), plain(&rollback.message)))
}

/// How many nodes are complete, and of how many. While a rollout is paused, its own count is zero, as upstream's is.
fn complete(rollout: &Rollout) -> (usize, usize) {
    let status = &rollout.status;
    let complete = match status.status {
        Some(Progress::Paused) => status.compartment_statuses.values().map(|compartment| compartment.completed).sum(),
        _ => rollout.count(Progress::Complete),
    };
    (complete, rollout.size())
}

/// The first few nodes of the batch. The status lists only so many, so the rest are counted by other means.
fn at_work(status: &Status, most: usize) -> String {
    let listed = status.node_priority.keys().map(String::as_str);
    let unlisted =
        if listed.len() < MOST_LISTED_NODES { 0 } else { status.nodes_in_progress.saturating_sub(listed.len()) };
    some_of(listed.chain(std::iter::repeat_n("", unlisted)), most)
}

pub fn one_line(rollout: &Rollout, operator_trouble: Option<&str>) -> String {
    let (name, status) = (&rollout.meta.name, &rollout.status);
    if !rollout.is_observed() {
        return format!("{name}: waiting for the operator; if that lasts, see refit status");
    }
    let (progress, (complete, total)) = (status.status.unwrap_or_default(), complete(rollout));
    let is_idle = status.node_priority.is_empty();
    let is_news = |reason: Reason| reason.is_notable() || is_idle && reason != Reason::Batch;
    let wait = status.waits.iter().find(|wait| is_news(wait.reason));
    let parts = [
        Some(format!("{name}: {progress}, {complete}/{total} nodes complete")),
        rollback(status),
        (!is_idle).then(|| format!("at work: {}", at_work(status, 4))),
        fault(status).or(wait.map(|wait| format!("{} ({}): {}", wait.reason, wait.who(), plain(&wait.message)))),
        status.warnings.first().filter(|_| total == 0).map(|warning| plain(warning)),
        operator_trouble.map(String::from),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// In two parts, as the live view draws its map between them.
pub struct Screen {
    pub progress: Vec<String>,
    pub waits: Vec<String>,
}

impl Screen {
    pub fn new(rollout: &Rollout, operator_trouble: Option<&str>) -> Self {
        let trouble = operator_trouble.map(|trouble| ("Warning", style(trouble).red().to_string()));
        let rows = trouble.into_iter().chain(rows(rollout)).map(|(label, text)| format!("  {label:<11} {text}"));
        // Drift has rows of its own.
        let waits = rollout.status.waits.iter().filter(|wait| wait.reason != Reason::Drifted);
        Self {
            progress: [heading(rollout)].into_iter().chain(rows).collect(),
            waits: waits.take(MOST_WAITS).map(wait_line).collect(),
        }
    }
}

fn heading(Rollout { flavor, meta, status, .. }: &Rollout) -> String {
    let progress = status.status.unwrap_or_default();
    let word = style(progress.to_string().replace('_', " ")).bold();
    let word = match progress {
        Progress::Complete => word.green(),
        Progress::Erroring | Progress::Blocked => word.red(),
        _ => word.yellow(),
    };
    format!("{} {}  {word}  {}", flavor.kind(), style(&meta.name).bold(), plain(&status.package_list))
}

fn progress_bar(rollout: &Rollout) -> String {
    let status = &rollout.status;
    let (complete, total) = complete(rollout);
    let filled = (complete * BAR).checked_div(total).unwrap_or(0).min(BAR);
    let others = status.node_counts.iter().filter(|(name, _)| !["complete", "paused"].contains(&name.as_str()));
    let others: String = others.map(|(name, count)| format!(", {count} {}", name.replace('_', " "))).collect();
    let (done, left) = (style("█".repeat(filled)).green(), style("░".repeat(BAR - filled)).dim());
    format!("{done}{left} {complete}/{total} complete{others}")
}

fn batch(name: Option<&str>, compartment: &CompartmentStatus) -> String {
    let CompartmentStatus { batch_state, completed, matched, ceiling, .. } = compartment;
    let name = name.map(|name| format!("{}: {completed}/{matched}, ", plain(name))).unwrap_or_default();
    let number = batch_state.as_ref().map(|state| format!("batch {}, ", state.current_batch)).unwrap_or_default();
    format!("{name}{number}at most {ceiling} at a time")
}

fn rows(rollout: &Rollout) -> Vec<(&'static str, String)> {
    let status = &rollout.status;
    let mut rows = Vec::from_iter(status.status.map(|_| ("Progress", progress_bar(rollout))));
    if rollout.spec.budget().is_some() || rollout.spec.policy_name().is_some() {
        let several = status.compartment_statuses.len() > 1;
        let open = status.compartment_statuses.iter().filter(|(_, c)| c.completed < c.matched).take(MOST_COMPARTMENTS);
        rows.extend(open.map(|(name, compartment)| ("Batch", batch(several.then_some(name), compartment))));
    }
    rows.extend((!status.node_priority.is_empty()).then(|| ("At work", at_work(status, 6))));
    rows.extend(status.unavailable.iter().map(|Unavailable { count, limit, nodes }| {
        ("Unavailable", format!("{count} of at most {limit}  {}", some_of(nodes, 3)))
    }));
    rows.extend((status.inherited_nodes > 0).then(|| {
        let nodes = counted(status.inherited_nodes, "node");
        ("Inherited", format!("{nodes} complete by what upstream or an earlier rollout of this name had done"))
    }));
    let drift = status.drift.iter().take(MOST_DRIFTED).map(|(node, how)| format!("{node}: {}", plain(how)));
    let unlisted = status.drifted_nodes.saturating_sub(MOST_DRIFTED);
    let unlisted =
        (unlisted > 0).then(|| format!("and {} more; -o yaml lists the first 100", counted(unlisted, "node")));
    rows.extend(drift.chain(unlisted).map(|line| ("Drift", style(line).yellow().to_string())));
    let matched = status.run.as_ref().and_then(|run| run.outcomes.get("alreadyMatched")).copied().unwrap_or(0);
    let spared = matched.saturating_sub(status.inherited_nodes);
    rows.extend(
        (spared > 0).then(|| ("Matched", format!("{} passed the checks, and needed no step", counted(spared, "node")))),
    );
    rows.extend(rollback(status).map(|rollback| ("Rollback", style(rollback).red().to_string())));
    rows.extend(
        status
            .rollback
            .iter()
            .find(|rollback| rollback.finished)
            .map(|_| ("To go on", format!("edit the packages, or try them again: refit retry {}", rollout.meta.name))),
    );
    rows.extend(
        (!status.skipped_nodes.is_empty())
            .then(|| ("Skipped", format!("{}, until they are available", some_of(&status.skipped_nodes, 6)))),
    );
    rows.extend(time_left(rollout).map(|left| ("Time left", format!("about {left}, holds aside"))));
    rows.extend(status.next_window.map(|opening| ("Next window", opening.to_string())));
    rows.extend(fault(status).map(|fault| ("Fault", style(fault).red().to_string())));
    rows.extend(status.warnings.iter().take(3).map(|warning| ("Warning", plain(warning))));
    rows
}

fn wait_line(wait: &Wait) -> String {
    let reason = match style(wait.reason.to_string()) {
        text if wait.reason.is_failure() => text.red(),
        text if wait.reason.is_notable() => text.yellow(),
        text => text.dim(),
    };
    let age = roughly(Timestamp::now().duration_since(wait.since).as_secs());
    format!("  {reason} for {age} ({}): {}", wait.who(), plain(&wait.message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_counted_beyond_the_nodes_that_the_status_lists() {
        for (listed, nodes_in_progress, text) in [(3, 9, "n000 and 2 more"), (250, 500, "n000 and 499 more")] {
            let node_priority = (0..listed).map(|index| (format!("n{index:03}"), Timestamp::UNIX_EPOCH)).collect();
            assert_eq!(at_work(&Status { node_priority, nodes_in_progress, ..Status::default() }, 1), text);
        }
    }
}
