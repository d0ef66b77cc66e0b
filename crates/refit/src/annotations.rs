//! What rollouts have noted on a node, under either prefix.

use std::collections::BTreeSet;

use refit_api::{Flavor, NodeKey, Progress, keys};
use refit_engine::{RecordedFinding, record_given_back, recorded_findings};
use refit_placement::Node;
use serde_json::Value;

/// An annotation of a rollout on a node, with its key. NodeWright's wins.
pub fn annotation<'a>(node: &'a Node, key: NodeKey, rollout: &str) -> Option<(&'a String, &'a String)> {
    Flavor::ALL.iter().rev().find_map(|flavor| node.annotations.get_key_value(&flavor.node_key(key, rollout)))
}

/// The names of the rollouts that have such an annotation on the node.
pub fn rollouts_on(node: &Node, key: NodeKey) -> BTreeSet<&str> {
    let prefixes = Flavor::ALL.map(|flavor| flavor.node_key(key, ""));
    node.annotations.keys().filter_map(|key| prefixes.iter().find_map(|prefix| key.strip_prefix(prefix))).collect()
}

/// The rollout's record on the node, with its key.
pub fn record<'a>(node: &'a Node, rollout: &str) -> Option<(&'a String, &'a String)> {
    node.annotations.get_key_value(&keys::record(rollout))
}

/// Both prefixes are cleared, or the older state would return.
pub fn removal(keys: &[NodeKey], rollout: &str) -> Value {
    keys.iter().flat_map(|key| Flavor::ALL.map(|flavor| (flavor.node_key(*key, rollout), Value::Null))).collect()
}

/// The rollouts that wait for the node's release, each with the record that would release it.
pub fn releases(node: &Node) -> impl Iterator<Item = (&str, String)> {
    let records = node.annotations.iter().filter_map(|(key, text)| Some((key.strip_prefix(keys::RECORD)?, text)));
    records.filter_map(|(rollout, text)| Some((rollout, record_given_back(text)?)))
}

/// What the rollout's checks have found on the node.
pub fn findings(node: &Node, rollout: &str) -> Vec<RecordedFinding> {
    record(node, rollout).map(|(_, text)| recorded_findings(text)).unwrap_or_default()
}

/// `None` if the rollout has nothing to do with the node.
pub fn progress(node: &Node, rollout: &str) -> Option<Progress> {
    annotation(node, NodeKey::Status, rollout).and_then(|(_, status)| status.parse().ok())
}

pub fn is_ignored(node: &Node) -> bool {
    Flavor::ALL.iter().any(|flavor| node.labels.get(&flavor.key("ignore")).is_some_and(|value| value == "true"))
}
