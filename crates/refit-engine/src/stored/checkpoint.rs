//! A copy of what rollouts have stored on a node, which outlives the Node.

use std::collections::BTreeMap;

use refit_api::{Flavor, NodeKey, keys};
use refit_placement::Node;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::node::cordon::is_cordoned_by_someone_else;

/// An entry that is no annotation.
const FOREIGN_CORDON: &str = "foreignCordon";

/// The record and state annotations of every rollout. The others' are there so that a machine which
/// registers again is not put through the rollouts that it had finished.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint(BTreeMap<String, String>);

impl Checkpoint {
    pub fn of(node: &Node) -> Self {
        let mut annotations = BTreeMap::new();
        for rollout in node.annotations.keys().filter_map(|key| rollout_of(key)) {
            let stored = keys_of(rollout).into_iter().filter_map(|key| node.annotations.get_key_value(&key));
            annotations.extend(stored.map(|(key, value)| (key.clone(), value.clone())));
        }
        if is_cordoned_by_someone_else(node) {
            annotations.insert(FOREIGN_CORDON.into(), String::new());
        }
        Self(annotations)
    }

    pub fn has_foreign_cordon(&self) -> bool {
        self.0.contains_key(FOREIGN_CORDON)
    }

    pub fn rollouts(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|key| rollout_of(key))
    }

    pub fn annotations(&self, rollout: &str) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        keys_of(rollout).into_iter().filter_map(|key| self.0.get_key_value(&key))
    }

    pub fn record(&self, rollout: &str) -> Option<Record> {
        Record::parse(Some(self.0.get(&keys::record(rollout))?)).ok()
    }

    /// About what it takes as JSON, in which the quotes of the annotations are escaped.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.len() * 5 / 4).sum()
    }
}

/// A rollout that no longer selects the node has left only its state there.
fn rollout_of(key: &str) -> Option<&str> {
    let of_state = |flavor: &Flavor| key.strip_prefix(flavor.group())?.strip_prefix("/nodeState_");
    key.strip_prefix(keys::RECORD).or_else(|| Flavor::ALL.iter().find_map(of_state))
}

fn keys_of(rollout: &str) -> Vec<String> {
    let shared =
        [NodeKey::NodeState, NodeKey::Version].map(|key| Flavor::ALL.map(|flavor| flavor.node_key(key, rollout)));
    shared.into_iter().flatten().chain([keys::record(rollout)]).collect()
}
