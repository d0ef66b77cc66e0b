//! What the commands read from a node's record, and the one thing that they change in it.

use serde::Serialize;

use super::{Finding, Handover, Record};
use crate::digests::digests;

/// The record annotation as `refit release` leaves it; `None` unless the node waits for that.
pub fn record_given_back(annotation: &str) -> Option<String> {
    let mut record = Record::parse(Some(annotation)).ok()?;
    let order =
        record.interrupt.as_mut().filter(|order| order.handover == Handover::Given && order.called_off.is_none())?;
    order.handover = Handover::Released;
    record.into_annotation()
}

/// What the checks have found on the node of this record annotation.
pub fn recorded_findings(annotation: &str) -> Vec<RecordedFinding> {
    let record = Record::parse(Some(annotation)).unwrap_or_default();
    let recorded = record.findings.iter().map(|(package, Finding { differences, error, .. })| RecordedFinding {
        package: package.clone(),
        differences: differences.clone(),
        error: error.clone(),
        is_given_up: !differences.is_empty() && !record.has_repairs_left(package),
    });
    recorded.collect()
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RecordedFinding {
    pub package: String,
    pub differences: Vec<String>,
    /// Why the checks could not run.
    pub error: Option<String>,
    /// Repairs have not helped, and no other follows.
    pub is_given_up: bool,
}

/// Whether the operator can use this record annotation.
pub fn is_readable_record(annotation: &str) -> bool {
    Record::parse(Some(annotation)).is_ok()
}

/// Whether the node of this record annotation was given back when its drain timed out.
pub fn was_released(annotation: &str) -> bool {
    Record::parse(Some(annotation)).is_ok_and(|record| record.release.is_some() && !record.has_open_turn())
}

/// The failure that a record annotation holds.
pub fn recorded_failure(annotation: &str) -> Option<(refit_api::Reason, String)> {
    let record = Record::parse(Some(annotation)).ok()?;
    let steps = record.attempts().map(|(_, attempt)| attempt);
    let mut attempts = steps.chain(record.interrupt.iter().map(|order| &order.attempt));
    attempts.find_map(|attempt| attempt.failure.clone()).map(|failure| (failure.reason, failure.message))
}

/// Whether the node of this record annotation has other packages, versions or files than `spec` asks for.
pub fn record_differs(annotation: &str, spec: &refit_api::Spec) -> bool {
    let record = Record::parse(Some(annotation)).unwrap_or_default();
    spec.packages.iter().any(|(name, package)| match record.packages.get(name) {
        stored if package.is_marked_for_uninstall() => stored.is_some(),
        Some(stored) => stored.version != package.version || stored.config != digests(&package.files()),
        None => true,
    })
}
