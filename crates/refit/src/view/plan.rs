//! A plan as text. Each section is cut to a screenful, however large the cluster is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::Duration;
use refit_engine::plan::{Change, Finding, Job, Plan};
use refit_engine::some_of;

use crate::output::{counted, plain};

pub fn summary(plan: &Plan) -> String {
    let nodes = plan.batches.iter().map(|batch| batch.nodes.len()).sum();
    let [nodes, batches, moves, blockers, warnings] = [
        counted(nodes, "node"),
        counted(plan.batches.len(), "batch"),
        counted(plan.moves.len(), "pod move"),
        counted(plan.blockers.len(), "blocker"),
        counted(plan.warnings.len(), "warning"),
    ];
    format!("{nodes} in {batches}, {} skipped; {moves}; {blockers}, {warnings}", plan.skipped.len())
}

pub fn time(time: Timestamp) -> String {
    time.strftime("%a %Y-%m-%d %H:%M UTC").to_string()
}

/// When it is over, and how fast it could safely go.
pub fn outlook(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    if let (Some(seconds), Some(end), Some(each)) = (plan.seconds, plan.finishes, plan.seconds_per_node) {
        let windows = plan.windows.map(|count| format!(" in {}", counted(count, "window"))).unwrap_or_default();
        let (all, each) = (Duration::from_secs(seconds), Duration::from_secs(each));
        lines.push(format!("It takes {all}{windows} at {each} a node, and finishes {}.", time(end)));
    } else if !plan.batches.is_empty() && plan.seconds_per_node.is_none() {
        lines.push("For times, say how long a node takes: --node-time 10m.".into());
    }
    lines.extend(
        plan.largest_limit.map(|limit| format!("The largest limit with no blocker is {}.", counted(limit, "node"))),
    );
    lines
}

/// Such as `from 1.0.0 on 2 nodes, new on 1 node`.
pub fn difference(change: &Change) -> String {
    let parts: Vec<_> =
        change.nodes.iter().map(|(what, nodes)| format!("{what} on {}", counted(*nodes, "node"))).collect();
    parts.join(", ")
}

pub fn worst_first(jobs: &[Job]) -> impl Iterator<Item = &Job> {
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| std::cmp::Reverse((job.fails, job.restarts)));
    jobs.into_iter()
}

pub fn fate(job: &Job) -> String {
    match job.restarts {
        _ if job.fails => "fails".into(),
        0 => "is waited for".into(),
        1 => "restarts once".into(),
        times => format!("restarts {times} times"),
    }
}

/// A skipped node that is not finished is no blocker, as the others go on. But the rollout goes on waiting for it.
pub fn shortfall(plan: &Plan) -> Option<String> {
    let unfinished = plan.skipped.iter().filter(|node| node.reason != "AlreadyComplete").count();
    let remedy = "Mend the cause, or leave them out in nodeSelectors.";
    (unfinished > 0)
        .then(|| format!("The rollout stays short of complete by {}. {remedy}", counted(unfinished, "node")))
}

/// Findings with one reason and message, as that line and the subjects it is about.
pub fn grouped(findings: &[Finding]) -> BTreeMap<&str, Vec<(&str, Vec<String>)>> {
    let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for Finding { node, pod, reason, message } in findings {
        let subject = pod.as_ref().zip(node.as_ref()).map(|(pod, node)| format!("{pod} on {node}")).or(node.clone());
        groups.entry(reason.as_str()).or_default().entry(message.as_str()).or_default().extend(subject);
    }
    groups.into_iter().map(|(reason, messages)| (reason, messages.into_iter().collect())).collect()
}

pub fn lines(plan: &Plan, everything: bool) -> Vec<String> {
    let most = |usual: usize| if everything { usize::MAX } else { usual };
    let cut = |mut lines: Vec<String>, usual: usize| {
        let more = lines.len().saturating_sub(most(usual));
        lines.truncate(most(usual));
        lines.extend((more > 0).then(|| format!("... and {more} more (-v shows all)")));
        lines
    };
    let findings = |findings| -> Vec<String> {
        let reasons = grouped(findings).into_iter().flat_map(|(reason, messages)| {
            let line = |(message, subjects): (&str, Vec<String>)| match subjects.len() {
                0 => format!("{reason}: {message}"),
                _ => format!("{reason}: {}: {message}", some_of(subjects, most(3))),
            };
            cut(messages.into_iter().map(line).collect(), 8)
        });
        reasons.collect()
    };
    let several = plan.batches.iter().any(|batch| batch.rollout != plan.batches[0].rollout);
    let batches = plan.batches.iter().zip(1..).flat_map(|(batch, number)| {
        let holds = batch.holds.iter().map(|hold| format!("     waits, {}: {}", hold.reason, hold.message));
        let of = if several { format!("{}: ", batch.rollout) } else { String::new() };
        let starts = batch.starts.map(|start| time(start) + "  ").unwrap_or_default();
        [format!("{number:>3}  {starts}{of}{}", some_of(&batch.nodes, most(6)))].into_iter().chain(holds)
    });
    let moves =
        plan.moves.iter().take(most(21)).map(|m| format!("{}: {} -> {} (batch {})", m.pod, m.from, m.to, m.batch));
    let mut moves: Vec<_> = moves.collect();
    if plan.moves.len() > most(21) {
        moves[20] = format!("... and {} more (-v shows all)", plan.moves.len() - 20);
    }
    let changes = plan.changes.iter().filter(|change| !change.nodes.is_empty()).map(|change| {
        let interrupt = change.interrupt.as_ref().map(|it| format!("; interrupt: {}", it.kind)).unwrap_or_default();
        format!("{} {}: {}{interrupt}", change.package, change.version, difference(change))
    });
    let jobs =
        worst_first(&plan.jobs).map(|job| format!("{} on {} {}", job.job, counted(job.nodes, "node"), fate(job)));
    let sections = [
        ("Blockers", findings(&plan.blockers)),
        ("What would clear them", plan.advice.clone()),
        ("Changes", cut(changes.collect(), 6)),
        ("Jobs", cut(jobs.collect(), 8)),
        ("Batches", cut(batches.collect(), 24)),
        ("Moves", moves),
        ("Skipped", [findings(&plan.skipped), Vec::from_iter(shortfall(plan))].concat()),
        ("Warnings", findings(&plan.warnings)),
    ];
    let mut lines = [vec![summary(plan)], outlook(plan)].concat();
    for (title, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
        lines.push(format!("\n{}", console::style(title).bold()));
        lines.extend(section.iter().map(|line| format!("  {}", plain(line))));
    }
    lines
}
