//! A plan as one page that needs nothing else. The template escapes every value.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_engine::plan::{Finding, Plan};
use refit_engine::some_of;
use serde_json::{Value, json};

use super::plan::{difference, fate, grouped, outlook, shortfall, summary, time, worst_first};
use super::timeline::Timeline;
use crate::input::snapshot::Origin;

/// The page is for reading and printing. The JSON has everything.
const ROWS: usize = 200;
const ROWS_OF_A_REASON: usize = 20;
const NODES_OF_A_BATCH: usize = 12;

fn findings(findings: &[Finding]) -> Value {
    let mut rows = Vec::new();
    for (reason, messages) in grouped(findings) {
        let more = messages.len().saturating_sub(ROWS_OF_A_REASON);
        for (message, subjects) in messages.into_iter().take(ROWS_OF_A_REASON) {
            rows.push(json!({"reason": reason, "message": message, "subjects": some_of(subjects, 6)}));
        }
        rows.extend((more > 0).then(|| json!({"reason": reason, "message": format!("and {more} more")})));
    }
    rows.into()
}

/// The first rows, and how many more there are.
fn table(rows: impl Iterator<Item = Value>) -> Value {
    let mut rows = rows.fuse();
    json!({"rows": rows.by_ref().take(ROWS).collect::<Value>(), "more": rows.count()})
}

pub fn render(plan: &Plan, origin: &Origin) -> Result<String> {
    let batches = plan.batches.iter().map(|batch| {
        json!({
            "rollout": batch.rollout, "count": batch.nodes.len(), "nodes": some_of(&batch.nodes, NODES_OF_A_BATCH),
            "holds": batch.holds, "starts": batch.starts.map(time),
        })
    });
    let changes = plan.changes.iter().map(|change| json!({"of": change, "difference": difference(change)}));
    let jobs = worst_first(&plan.jobs).map(|job| json!({"of": job, "fate": fate(job)}));
    let mut namespaces: Vec<_> = plan.namespaces.iter().collect();
    namespaces.sort_by_key(|namespace| std::cmp::Reverse((namespace.stranded, namespace.evictions)));
    let namespaces = namespaces.into_iter().map(|namespace| {
        let prefix = format!("{}/", namespace.namespace);
        let jobs = plan.jobs.iter().filter(|job| job.job.starts_with(&prefix));
        let restarts: usize = jobs.clone().filter(|job| !job.fails).map(|job| job.restarts).sum();
        json!({"of": namespace, "restarts": restarts, "failures": jobs.filter(|job| job.fails).count()})
    });
    let rollouts: BTreeSet<_> = plan.changes.iter().map(|change| &change.rollout).collect();
    let context = json!({
        "title": some_of(&rollouts, 3),
        "has_several_rollouts": rollouts.len() > 1,
        "cluster": origin.cluster,
        "taken": origin.taken.map(time),
        "made": time(jiff::Timestamp::now()),
        "summary": summary(plan),
        "outlook": outlook(plan),
        "advice": plan.advice,
        "blockers": findings(&plan.blockers),
        "warnings": findings(&plan.warnings),
        "skipped": findings(&plan.skipped),
        "shortfall": shortfall(plan),
        "changes": table(changes),
        "jobs": table(jobs),
        "namespaces": table(namespaces),
        "timeline": Timeline::of(plan),
        "batches": table(batches),
        "moves": plan.moves[..plan.moves.len().min(ROWS)],
        "move_count": plan.moves.len(),
    });
    Ok(minijinja::Environment::new().render_named_str("plan.html", include_str!("../../assets/plan.html"), context)?)
}
