//! A node's history. An entry only ever joins a patch that is written anyway.

use refit_api::keys;
use serde_json::json;

use crate::node::Draft;
use crate::stored::{Content, HistoryEntry, Outcome, journal};
use crate::turn::{Decision, Facts, drift};
use crate::wait::some_of;

const MOST_ENTRIES: usize = 10;

pub(crate) fn note(draft: &mut Draft, decisions: &[Option<Decision>]) {
    let new: Vec<_> = decisions.iter().flatten().filter_map(entry).collect();
    if new.is_empty() {
        return;
    }
    let mut entries = HistoryEntry::of_node(draft.stored);
    for entry in new {
        let last = entries.iter().rfind(|last| last.rollout == entry.rollout);
        // A failure lasts for many patches, and is told once.
        let is_told = last.is_some_and(|last| last.revision == entry.revision && last.event == entry.event);
        if !is_told || entry.event == Outcome::Succeeded.to_string() {
            journal::append(&mut entries, entry, MOST_ENTRIES);
        }
    }
    draft.annotate(keys::HISTORY, Some(&json!(entries).to_string()));
}

/// The node's failure, the end of a turn that has changed it, or news from its checks.
fn entry(decision: &Decision) -> Option<HistoryEntry> {
    let facts = &decision.facts;
    let rollout = facts.rollout;
    let has_just_ended = facts.record.outcome() != decision.stored.outcome();
    let has_just_matched = facts.record.last_change != decision.stored.last_change && facts.is_done();
    let new_drift = drift(facts).filter(|_| facts.record.findings != decision.stored.findings);
    let told = |outcome: Outcome, message| (outcome.to_string(), message);
    let (event, message) = match (&decision.failure, facts.record.outcome().filter(|_| has_just_ended)) {
        (Some(failure), _) => told(Outcome::Failed, format!("{}: {}", change(facts), failure.message)),
        (None, Some(Outcome::Succeeded)) => told(Outcome::Succeeded, change(facts)),
        (None, Some(Outcome::Withdrawn)) if decision.custody.is_unverified || facts.record.is_unverified() => {
            told(Outcome::Withdrawn, "the node was left in mid-change".into())
        }
        _ if has_just_matched => told(Outcome::AlreadyMatched, change(facts)),
        _ => ("drifted".into(), new_drift?),
    };
    let by = rollout.rollback.as_ref().map_or(&rollout.declared.by, |rollback| &rollback.mark.by);
    let entry = HistoryEntry::new(facts.clock.now, &event, &message, if event == "drifted" { "" } else { by });
    Some(HistoryEntry { rollout: rollout.name.clone(), revision: rollout.revision.clone(), ..entry })
}

fn change(facts: &Facts) -> String {
    let rollout = facts.rollout;
    if let Some(command) = rollout.one_off {
        let report = facts.pods.iter().find_map(|pod| pod.report.as_ref());
        return format!("refit {command}{}", report.map(|report| format!(": {report}")).unwrap_or_default());
    }
    if !facts.record.repairs.is_empty() && !rollout.deleting {
        return format!("repair of {}", some_of(facts.record.repairs.keys(), 5));
    }
    let before = match &facts.record.last_change {
        Some(change) if change.work == rollout.work => change.before.clone(),
        _ => Content::of_record(&facts.record),
    };
    let changes = before.changes_to(&Content::of_spec(&rollout.spec.packages));
    match &rollout.rollback {
        _ if rollout.deleting => "uninstall".into(),
        Some(rollback) if !before.is_empty() => format!("rolled back: {}", rollback.mark.changes),
        _ if changes.is_empty() => "the same packages again".into(),
        _ => changes,
    }
}
