//! `gates`, which stand between batches, and `verify`, which stands before each node's uncordon.

use refit_cel::{CompileError, Condition};
use refit_placement::{Fault, LabelSelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::spec_structs;
use super::{Duration, SecretKey, wording};

spec_structs! {
    pub struct Gates {
        /// Finished nodes stay Ready this long, unbroken.
        pub soak: Option<Duration>,
        /// Conditions that every finished node must have.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub node_conditions: Vec<ConditionGate>,
        /// Queries that must return nothing. An error or a warning holds too.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub prometheus: Vec<PrometheusGate>,
        /// Objects for which an expression must be true. A missing object or an error holds too.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 32))]
        pub objects: Vec<ObjectGate>,
        /// `prometheus` and `objects` hold the first batch too.
        pub before_first_batch: Option<bool>,
        /// Hold after these batches until `refit approve`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(inner(range(min = 1)))]
        pub approve_after_batches: Vec<u32>,
        /// A health gate that holds this long after a batch has failed, and stops the rollout. Default none.
        pub timeout: Option<Duration>,
    }

    pub struct ConditionGate {
        #[serde(rename = "type")]
        pub kind: String,
        #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
        pub status: String,
    }

    pub struct PrometheusGate {
        /// The server's base URL.
        pub url: String,
        /// An instant query.
        #[schemars(length(min = 1))]
        pub query: String,
        /// A bearer token.
        pub bearer_token_secret_ref: Option<SecretKey>,
        /// The PEM certificate of the authority to trust.
        pub ca_secret_ref: Option<SecretKey>,
    }

    pub struct ObjectGate {
        /// Such as `apps/v1`.
        pub api_version: String,
        #[schemars(length(min = 1, max = 63))]
        pub kind: String,
        /// Needed with `name`, for a kind that has namespaces. With `labelSelector` the default is all of them.
        pub namespace: Option<String>,
        /// Give this or `labelSelector`.
        pub name: Option<String>,
        /// There must be at least one such object, and all must pass.
        pub label_selector: Option<LabelSelector>,
        /// In CEL, over the variable `object`.
        #[schemars(length(min = 1, max = 4096))]
        pub expression: String,
    }

    pub struct Verify {
        /// The node's DaemonSet pods that were Ready before the change are Ready again.
        pub daemon_sets: Option<bool>,
        /// Resources of which the node has at least as much as before, such as `nvidia.com/gpu`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub allocatable: Vec<String>,
        /// Conditions that the node has.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub node_conditions: Vec<ConditionGate>,
        /// After this long the node has failed. Default 10m.
        pub timeout: Option<Duration>,
    }
}

impl ObjectGate {
    pub fn condition(&self) -> Result<Condition, CompileError> {
        Condition::compile(&self.expression, "object")
    }

    pub(super) fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.name.is_some() == self.label_selector.is_some() {
            faults.push(Fault::new("", wording::NAME_OR_SELECTOR));
        }
        faults.extend(
            self.label_selector.as_ref().and_then(LabelSelector::fault).map(|fault| fault.under("labelSelector")),
        );
        faults.extend(self.condition().err().map(|error| Fault::new("expression", error.to_string())));
        faults
    }
}
