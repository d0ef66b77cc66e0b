//! Labels and label selectors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, first_fault};

pub type Labels = BTreeMap<String, String>;

pub fn is_label_value(text: &str) -> bool {
    let ends_well = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text.starts_with(ends_well)
            && text.ends_with(ends_well)
            && text.chars().all(|c| ends_well(c) || "-_.".contains(c))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(p, n)| (Some(p), n));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Whether it can name an object of most kinds.
pub fn is_subdomain(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text
            .split('.')
            .all(|part| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-'))
}

/// A test of one label.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`.
    pub operator: String,
    /// The values to compare with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    /// Assumes that [`Self::fault`] found none.
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        let label = labels.get(&self.key);
        let listed = || label.is_some_and(|value| self.values.contains(value));
        let order = || Some(label?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }

    pub(crate) fn fault(&self, comparisons: bool) -> Option<Fault> {
        let operator = self.operator.as_str();
        let values = |cause: &str| Some(Fault::new("values", format!("{operator} {cause}")));
        match (operator, self.values.as_slice()) {
            ("In" | "NotIn", []) => return values("needs at least one value"),
            ("Exists" | "DoesNotExist", [_, ..]) => return values("takes no values"),
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
            ("Gt" | "Lt", [bound]) if comparisons && bound.parse::<i64>().is_ok() => {}
            ("Gt" | "Lt", _) if comparisons => return values("takes exactly one integer"),
            _ => {
                let more = if comparisons { ", Gt, Lt" } else { "" };
                let cause = format!("{operator:?} is not one of In, NotIn, Exists, DoesNotExist{more}");
                return Some(Fault::new("operator", cause));
            }
        }
        key_fault("key", &self.key).or_else(|| self.values.iter().find_map(|value| value_fault("values", value)))
    }
}

pub(crate) fn key_fault(field: &str, key: &str) -> Option<Fault> {
    (!is_label_key(key)).then(|| Fault::new(field, format!("{key:?} is not a valid label key")))
}

pub(crate) fn value_fault(field: &str, value: &str) -> Option<Fault> {
    (!is_label_value(value)).then(|| Fault::new(field, format!("{value:?} is not a valid label value")))
}

/// Selects objects by their labels.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: Labels,
    /// Tests that must all pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        has_all(labels, &self.match_labels) && self.match_expressions.iter().all(|test| test.matches(labels))
    }

    pub fn fault(&self) -> Option<Fault> {
        let mut pairs = self.match_labels.iter();
        pairs
            .find_map(|(key, value)| key_fault("matchLabels", key).or_else(|| value_fault("matchLabels", value)))
            .or_else(|| first_fault("matchExpressions", &self.match_expressions, |test| test.fault(false)))
    }

    /// The pairs that every selected object has.
    pub(crate) fn required_pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        let single = self.match_expressions.iter().filter(|test| test.operator == "In" && test.values.len() == 1);
        self.match_labels.iter().chain(single.map(|test| (&test.key, &test.values[0])))
    }
}

pub(crate) fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}
