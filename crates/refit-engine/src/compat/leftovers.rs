//! What a deleted rollout leaves on a node for the next one of its name.
//!
//! As with upstream, only the state and version annotations stay. The state alone does not say which files or
//! interrupts a package has had, so each entry takes that along, in a field that upstream disregards.

use std::collections::BTreeMap;

use refit_api::{Entry, NodeKey, NodeState, Stage, State};
use serde::Deserialize;
use serde_json::json;

use crate::Rollout;
use crate::node::Draft;
use crate::stored::PackageRecord;

const FIELD: &str = "refit";

/// Who wrote the state entries that the node's record does not know.
pub(crate) enum Origin {
    /// The upstream operator or a person, who are taken at their word.
    Others,
    /// An earlier rollout of this name, with what it left of its records.
    EarlierRollout(BTreeMap<String, PackageRecord>),
}

impl Origin {
    pub fn of(draft: &Draft, rollout: &Rollout) -> Self {
        #[derive(Deserialize)]
        struct LeftEntry {
            refit: Option<PackageRecord>,
        }
        let annotation = |key| draft.annotation(rollout.key(key));
        let is_refits = annotation(NodeKey::Version).is_some_and(|version| version.ends_with("+refit"));
        // A status may have been written while the state could not be taken in.
        let has_records = || annotation(NodeKey::NodeState).is_some_and(|text| text.contains(r#""refit":{"#));
        if !is_refits || annotation(NodeKey::Status).is_some() && !has_records() {
            return Self::Others;
        }
        let entries: BTreeMap<String, LeftEntry> =
            annotation(NodeKey::NodeState).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Self::EarlierRollout(entries.into_iter().filter_map(|(key, entry)| Some((key, entry.refit?))).collect())
    }
}

/// What an entry stands for if it comes with no record.
pub(super) fn implied_record(entry: &Entry) -> PackageRecord {
    let interrupted = entry.stage == Stage::PostInterrupt;
    PackageRecord { version: entry.version.clone(), interrupted, ..PackageRecord::default() }
}

/// The state annotation, with the records that say more than their entries.
pub(crate) fn state_with_records(state: &NodeState, records: &BTreeMap<String, PackageRecord>) -> Option<String> {
    let mut entries = json!(state);
    let mut has_any = false;
    for (name, record) in records {
        let key = NodeState::key(name, &record.version);
        let Some(entry) = state.0.get(&key) else { continue };
        let has_other_versions = state.entries().any(|other| other.name == *name && other.version != entry.version);
        if *record != implied_record(entry) || entry.state != State::Complete || has_other_versions {
            entries[&key][FIELD] = json!(record);
            has_any = true;
        }
    }
    has_any.then(|| entries.to_string())
}
