//! Kubernetes' rules for selecting nodes, placing pods and evicting them.
//!
//! [`wire`] objects are cut down to a [`Node`], a [`Pod`] and so on as they are read. A
//! [`Cluster`] indexes them, and a [`Forecast`] tries drains on it and then undoes them.

mod affinity;
mod cluster;
mod drain;
mod filters;
mod forecast;
mod labels;
mod node;
mod pod;
mod quantity;
mod refusal;
mod storage;
mod taints;
mod topology;
pub mod wire;

pub use affinity::{NodeAffinity, NodeSelector, NodeSelectorTerm, PreferredTerm};
pub use cluster::Cluster;
pub use drain::{DisruptionBudget, DrainRules, EvictionHold, Treatment};
pub use forecast::{Drain, Forecast, Move, Stranded};
pub use labels::{Fault, LabelSelector, Labels, Requirement, is_label_key, is_label_value};
pub use node::{Condition, Node};
pub use pod::{Identity, Owner, Phase, Pod, Unpredictable};
pub use quantity::{IntOrString, Quantity, QuantityError, Resources};
pub use refusal::{Refusal, Refusals};
pub use storage::{Claim, Volume};
pub use taints::{Effect, Taint, Toleration, UNSCHEDULABLE_TAINT};
