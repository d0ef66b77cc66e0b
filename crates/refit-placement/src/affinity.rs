//! Node affinity.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, first_fault};
use crate::labels::{Labels, Requirement, is_subdomain};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Chooses nodes as a pod's node affinity does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NodeAffinity {
    /// Only nodes that match are selected.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "Option::is_none")]
    pub required: Option<NodeSelector>,
    /// A node with a higher total weight goes earlier.
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<PreferredTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelector {
    /// A node must match at least one term.
    #[schemars(length(min = 1))]
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    /// Tests of the node's labels, which must all pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    /// Tests of `metadata.name`, which must all pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PreferredTerm {
    /// What a matching node gains.
    #[schemars(range(min = 1, max = 100))]
    pub weight: i32,
    /// The nodes that gain it.
    pub preference: NodeSelectorTerm,
}

impl NodeAffinity {
    pub fn admits(&self, name: &str, labels: &Labels) -> bool {
        self.required.as_ref().is_none_or(|required| required.matches(Some(name), labels))
    }

    pub fn weight(&self, name: &str, labels: &Labels) -> i64 {
        let matching = self.preferred.iter().filter(|term| term.preference.matches(Some(name), labels));
        matching.map(|term| i64::from(term.weight)).sum()
    }

    pub fn fault(&self) -> Option<Fault> {
        let required = self.required.as_ref().and_then(NodeSelector::fault);
        required.map(|fault| fault.under(REQUIRED)).or_else(|| {
            first_fault(PREFERRED, &self.preferred, |term| Some(term.preference.fault()?.under("preference")))
        })
    }
}

impl NodeSelector {
    /// Without a `name`, as for a volume's affinity, field tests pass.
    pub fn matches(&self, name: Option<&str>, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(name, labels))
    }

    pub fn fault(&self) -> Option<Fault> {
        if self.node_selector_terms.is_empty() {
            return Some(Fault::new("nodeSelectorTerms", "needs at least one term"));
        }
        first_fault("nodeSelectorTerms", &self.node_selector_terms, NodeSelectorTerm::fault)
    }
}

impl NodeSelectorTerm {
    fn matches(&self, name: Option<&str>, labels: &Labels) -> bool {
        let field_matches = |test: &Requirement| {
            let field = name.map(|name| if test.key == "metadata.name" { name } else { "" });
            match (test.operator.as_str(), test.values.as_slice()) {
                ("In", [value]) => field.is_none_or(|field| field == value),
                ("NotIn", [value]) => field.is_none_or(|field| field != value),
                _ => false,
            }
        };
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|test| test.matches(labels) && test.fault(true).is_none())
            && self.match_fields.iter().all(field_matches)
    }

    fn fault(&self) -> Option<Fault> {
        let field_fault = |test: &Requirement| match (test.key.as_str(), test.operator.as_str(), &test.values[..]) {
            ("metadata.name", "In" | "NotIn", [name]) if is_subdomain(name) => None,
            ("metadata.name", "In" | "NotIn", _) => Some(Fault::new("values", "takes exactly one node name")),
            ("metadata.name", ..) => Some(Fault::new("operator", "must be In or NotIn")),
            _ => Some(Fault::new("key", "the only field is metadata.name")),
        };
        first_fault("matchExpressions", &self.match_expressions, |test| test.fault(true))
            .or_else(|| first_fault("matchFields", &self.match_fields, field_fault))
    }
}
