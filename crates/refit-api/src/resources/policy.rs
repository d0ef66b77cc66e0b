//! The spec of a DeploymentPolicy.

use refit_placement::{Fault, LabelSelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{parse_spec, spec_structs, yes};
use super::validate;

/// The compartment of nodes that no other claims.
pub const DEFAULT_COMPARTMENT: &str = "__default__";

fn number<const N: u32>() -> u32 {
    N
}

spec_structs! {
    /// Splits a rollout's nodes into compartments, each with its own budget and pace.
    pub struct PolicySpec {
        /// For nodes in no compartment.
        pub default: DefaultCompartment,
        /// Groups of nodes that advance on their own.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub compartments: Vec<Compartment>,
        /// Start from the first batch size again after completion and on a new version.
        #[serde(default = "yes")]
        pub reset_batch_state_on_completion: bool,
    }

    pub struct DefaultCompartment {
        /// The ceiling of a batch.
        pub budget: Budget,
        /// How batches grow.
        pub strategy: Strategy,
    }

    pub struct Compartment {
        /// Unique within the policy.
        #[schemars(length(min = 1, max = 253))]
        pub name: String,
        /// Its nodes, among those that the rollout selects.
        pub selector: LabelSelector,
        /// The ceiling of a batch.
        pub budget: Budget,
        /// How batches grow; without one, each is as large as the ceiling.
        pub strategy: Option<Strategy>,
    }

    pub struct Budget {
        /// A share of the compartment's nodes, rounded down, at least one.
        #[schemars(range(min = 1, max = 100))]
        pub percent: Option<u32>,
        /// A number of nodes.
        #[schemars(range(min = 1))]
        pub count: Option<u32>,
    }

    pub struct Strategy {
        /// Every batch has `initialBatch` nodes.
        pub fixed: Option<Pace>,
        /// Batches grow by `delta`.
        pub linear: Option<Linear>,
        /// Batches grow by `growthFactor`.
        pub exponential: Option<Exponential>,
    }

    pub struct Linear {
        #[serde(flatten)]
        pub pace: Pace,
        /// What each batch adds.
        #[serde(default = "number::<1>")]
        #[schemars(range(min = 1))]
        pub delta: u32,
    }

    pub struct Exponential {
        #[serde(flatten)]
        pub pace: Pace,
        /// What each batch is multiplied by.
        #[serde(default = "number::<2>")]
        #[schemars(range(min = 2))]
        pub growth_factor: u32,
    }

    #[derive(Copy)]
    pub struct Pace {
        /// The size of the first batch.
        #[serde(default = "number::<1>")]
        #[schemars(range(min = 1))]
        pub initial_batch: u32,
        /// A batch fails if fewer than this percentage of its nodes succeed.
        #[serde(default = "number::<100>")]
        #[schemars(range(min = 1, max = 100))]
        pub batch_threshold: u32,
        /// Stop after this many failed batches in a row.
        #[schemars(range(min = 1))]
        pub failure_threshold: Option<u32>,
        /// From this percentage of progress on, failures neither slow nor stop the rollout.
        #[serde(default = "number::<50>")]
        #[schemars(range(min = 1, max = 100))]
        pub safety_limit: u32,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Growth {
    Fixed,
    Linear(u32),
    Exponential(u32),
}

impl PolicySpec {
    /// Reads the `spec` of a stored object. Its code is large, and so is compiled only here.
    #[doc(hidden)]
    pub fn parse(spec: &Value) -> Result<Self, Fault> {
        parse_spec(spec)
    }

    pub fn faults(&self) -> Vec<Fault> {
        validate::policy_faults(self)
    }

    /// What is allowed, but probably not intended.
    pub fn warnings(&self) -> Vec<Fault> {
        validate::policy_warnings(self)
    }
}

impl Strategy {
    pub(super) fn choices(&self) -> impl Iterator<Item = (Growth, Pace)> {
        let linear = self.linear.as_ref().map(|linear| (Growth::Linear(linear.delta), linear.pace));
        let exponential = self.exponential.as_ref().map(|e| (Growth::Exponential(e.growth_factor), e.pace));
        [self.fixed.map(|pace| (Growth::Fixed, pace)), linear, exponential].into_iter().flatten()
    }

    pub fn chosen(&self) -> Option<(Growth, Pace)> {
        self.choices().next()
    }
}
