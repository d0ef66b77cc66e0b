//! The entries that `refit history` prints. A node has its own in an annotation, and a rollout in its history.

use jiff::Timestamp;
use refit_api::keys;
use refit_placement::Node;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::clock::whole_seconds;

const LONGEST_MESSAGE: usize = 400;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryEntry {
    pub time: Timestamp,
    /// Set in a node's entries.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: String,
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// What happened to a rollout, or how a node's turn went.
    pub event: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Who asked for it, as far as that is known.
    #[serde(skip_serializing_if = "is_default")]
    pub by: String,
}

impl HistoryEntry {
    pub fn new(time: Timestamp, event: &str, message: &str, by: &str) -> Self {
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].into();
        Self { time: whole_seconds(time), event: event.into(), message, by: by.into(), ..Self::default() }
    }

    /// The oldest first. No decision rests on them, so an annotation that does not parse counts as empty.
    pub fn of_node(node: &Node) -> Vec<Self> {
        node.annotations.get(keys::HISTORY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// Adds an entry, and drops the oldest beyond `most`.
pub(crate) fn append(entries: &mut Vec<HistoryEntry>, entry: HistoryEntry, most: usize) {
    entries.push(entry);
    entries.drain(..entries.len().saturating_sub(most));
}
