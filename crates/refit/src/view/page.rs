//! A plan as one page that needs nothing else. The template escapes every value.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_engine::plan::{Batch, Finding, Plan};
use refit_engine::some_of;
use refit_placement::Resources;
use serde_json::{Value, json};

use super::plan::{grouped, shortfall, summary};

/// The timeline's columns; the engine measures spare room for as many batches.
const COLUMNS: usize = 200;
const ROWS: usize = 500;
const ROWS_OF_A_REASON: usize = 100;

fn findings(findings: &[Finding]) -> Value {
    let mut rows = Vec::new();
    for (reason, messages) in grouped(findings) {
        let more = messages.len().saturating_sub(ROWS_OF_A_REASON);
        for (message, subjects) in messages.into_iter().take(ROWS_OF_A_REASON) {
            rows.push(json!({"reason": reason, "message": message, "subjects": some_of(subjects, 20)}));
        }
        rows.extend((more > 0).then(|| json!({"reason": reason, "message": format!("and {more} more")})));
    }
    rows.into()
}

fn spare_row(batches: &[Batch], name: &str) -> Value {
    let amount = |batch: &Batch| batch.spare.get(name).copied();
    let most = batches.iter().filter_map(amount).max().unwrap_or(0).max(1);
    let cells = batches.iter().map(|batch| match amount(batch) {
        Some(amount) => json!({
            "text": Resources::show(name, amount.into()), "percent": i128::from(amount) * 100 / i128::from(most),
            "none": amount == 0,
        }),
        None => json!({"text": "", "percent": 0}),
    });
    json!({"name": name, "cells": cells.collect::<Value>()})
}

pub fn render(plan: &Plan) -> Result<String> {
    let batches = &plan.batches[..plan.batches.len().min(COLUMNS)];
    let blocked: BTreeSet<_> = plan.blockers.iter().filter_map(|blocker| blocker.node.as_ref()).collect();
    let zones: BTreeSet<_> = batches.iter().flat_map(|batch| batch.zones.keys()).collect();
    let zones = zones.into_iter().take(ROWS).map(
        |zone| json!({"name": zone, "cells": batches.iter().map(|b| json!(b.zones.get(zone))).collect::<Value>()}),
    );
    let resources: BTreeSet<_> = batches.iter().flat_map(|batch| batch.spare.keys()).collect();
    let resources =
        resources.into_iter().filter(|name| ["cpu", "memory"].contains(&name.as_str()) || name.contains('/'));
    let listed = plan.batches.iter().map(|batch| {
        json!({
            "rollout": batch.rollout, "nodes": batch.nodes, "holds": batch.holds,
            "blocked": batch.nodes.iter().any(|n| blocked.contains(n)),
        })
    });
    let context = json!({
        "title": some_of(plan.batches.iter().map(|batch| &batch.rollout).collect::<BTreeSet<_>>(), 3),
        "summary": summary(plan),
        "advice": plan.advice,
        "blockers": findings(&plan.blockers),
        "warnings": findings(&plan.warnings),
        "skipped": findings(&plan.skipped),
        "shortfall": shortfall(plan),
        "batches": listed.collect::<Value>(),
        "columns": batches.len(),
        "zones": zones.collect::<Value>(),
        "spare": resources.map(|name| spare_row(batches, name)).collect::<Value>(),
        "moves": plan.moves[..plan.moves.len().min(ROWS)],
        "move_count": plan.moves.len(),
    });
    Ok(minijinja::Environment::new().render_named_str("plan.html", include_str!("../../assets/plan.html"), context)?)
}
