//! A rollout's status on one screen, or on one line.

use console::style;
use jiff::Timestamp;
use refit_api::{Duration, Progress, Status};
use refit_engine::some_of;

use crate::cluster::Rollout;
use crate::output::plain;

const BAR: usize = 30;
const MOST_WAITS: usize = 8;
const MOST_COMPARTMENTS: usize = 6;

fn count(status: &Status, progress: Progress) -> usize {
    status.node_counts.get(&progress.to_string()).copied().unwrap_or(0)
}

/// Rounded, since it is a guess.
fn roughly(seconds: i64) -> Duration {
    Duration::from_secs(if seconds < 120 { seconds } else { seconds / 60 * 60 })
}

/// As many rounds as the slowest compartment needs at its ceiling, each as long as a node takes.
fn time_left(rollout: &Rollout) -> Option<Duration> {
    let status = &rollout.status;
    let cap = status.unavailable.as_ref().map_or(usize::MAX, |unavailable| unavailable.limit);
    let rounds = status
        .compartment_statuses
        .values()
        .map(|c| c.matched.saturating_sub(c.completed).div_ceil(c.ceiling.min(cap).max(1)));
    let soak = rollout.spec.gates.as_ref().and_then(|gates| gates.soak).map_or(0, Duration::secs);
    let rounds = rounds.max().filter(|rounds| *rounds > 0 && status.seconds_per_node > 0)? as i64;
    Some(roughly(rounds * status.seconds_per_node + (rounds - 1) * soak))
}

fn fault(status: &Status) -> Option<String> {
    let ready = status
        .condition("Ready")
        .filter(|ready| ["InvalidSpec", "DeploymentPolicyNotFound"].contains(&ready.reason.as_str()))?;
    Some(format!("{}: {}", ready.reason, plain(&ready.message)))
}

pub fn one_line(rollout: &Rollout) -> String {
    let status = &rollout.status;
    if !rollout.is_observed() {
        return format!("{}: waiting for the operator", rollout.meta.name);
    }
    let batch =
        (!status.node_priority.is_empty()).then(|| format!("; at work: {}", some_of(status.node_priority.keys(), 4)));
    let wait = status.waits.iter().find(|wait| wait.reason.is_notable());
    let wait = fault(status).or(wait.map(|wait| format!("{} ({}): {}", wait.reason, wait.who(), plain(&wait.message))));
    let (progress, wait) =
        (status.status.unwrap_or_default(), wait.map(|wait| format!("; {wait}")).unwrap_or_default());
    format!(
        "{}: {progress}, {} nodes complete{}{wait}",
        rollout.meta.name,
        status.complete_nodes,
        batch.unwrap_or_default()
    )
}

/// `map` goes between the progress and the waits.
pub fn lines(rollout: &Rollout, map: Vec<String>) -> Vec<String> {
    let status = &rollout.status;
    let progress = status.status.unwrap_or_default();
    let word = style(progress.to_string().replace('_', " ")).bold();
    let word = match progress {
        Progress::Complete => word.green(),
        Progress::Erroring | Progress::Blocked => word.red(),
        _ => word.yellow(),
    };
    let mut lines = vec![format!(
        "{} {}  {word}  {}",
        rollout.flavor.kind(),
        style(&rollout.meta.name).bold(),
        plain(&status.package_list)
    )];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<11} {text}"));
    if !rollout.is_observed() {
        row("Operator", "has not yet seen this spec".into());
    }
    let total: usize = status.node_counts.values().sum();
    let filled = (count(status, Progress::Complete) * BAR).checked_div(total).unwrap_or(0);
    let others = status
        .node_counts
        .iter()
        .filter(|(name, _)| *name != "complete")
        .map(|(name, n)| format!(", {n} {}", name.replace('_', " ")));
    let bar = format!("{}{}", style("█".repeat(filled)).green(), style("░".repeat(BAR - filled)).dim());
    row("Progress", format!("{bar} {} complete{}", status.complete_nodes, others.collect::<String>()));
    for (name, c) in status.compartment_statuses.iter().filter(|(_, c)| c.completed < c.matched).take(MOST_COMPARTMENTS)
    {
        let number = c.batch_state.as_ref().map(|state| format!("batch {}, ", state.current_batch)).unwrap_or_default();
        let name = if status.compartment_statuses.len() > 1 {
            format!("{}: {}/{}, ", plain(name), c.completed, c.matched)
        } else {
            String::new()
        };
        if rollout.spec.budget().is_some() || rollout.spec.policy_name().is_some() {
            row("Batch", format!("{name}{number}at most {} at a time", c.ceiling));
        }
    }
    if !status.node_priority.is_empty() {
        row("At work", some_of(status.node_priority.keys(), 6));
    }
    if let Some(unavailable) = &status.unavailable {
        row(
            "Unavailable",
            format!("{} of at most {}  {}", unavailable.count, unavailable.limit, some_of(&unavailable.nodes, 3)),
        );
    }
    time_left(rollout).into_iter().for_each(|left| row("Time left", format!("about {left}, holds aside")));
    status.next_window.into_iter().for_each(|opening| row("Next window", opening.to_string()));
    fault(status).into_iter().for_each(|fault| row("Fault", style(fault).red().to_string()));
    status.warnings.iter().take(3).for_each(|warning| row("Warning", plain(warning)));
    lines.extend(map);
    for wait in status.waits.iter().take(MOST_WAITS) {
        let reason = style(wait.reason.to_string());
        let reason = if wait.reason.is_failure() {
            reason.red()
        } else if wait.reason.is_notable() {
            reason.yellow()
        } else {
            reason.dim()
        };
        let age = roughly(Timestamp::now().duration_since(wait.since).as_secs());
        lines.push(format!("  {reason} for {age} ({}): {}", wait.who(), plain(&wait.message)));
    }
    lines
}
