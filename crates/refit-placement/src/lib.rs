//! Kubernetes' rules for selecting nodes, placing pods and evicting them.
//!
//! [`wire`] objects are cut down to a [`Node`], a [`Pod`] and so on as they are read. A
//! [`Cluster`] indexes them, and a [`Forecast`] tries drains on it and then undoes them.

mod affinity;
mod attach_limits;
mod budget;
mod cluster;
mod devices;
mod domains;
mod drain;
mod eviction;
mod fault;
mod filters;
mod forecast;
mod int_or_string;
mod job;
mod labels;
mod node;
mod node_fit;
mod parts;
mod pod;
mod pod_table;
mod quantity;
mod refusal;
mod resources;
mod restart;
mod scoring;
mod sharing;
mod spread;
mod storage;
mod surveys;
mod taints;
mod topology;
mod trial;
pub mod wire;

pub use affinity::{NodeAffinity, NodeSelector, NodeSelectorTerm, PreferredTerm};
pub use attach_limits::AttachLimits;
pub use budget::DisruptionBudget;
pub use cluster::Cluster;
pub use devices::{DeviceKind, DeviceObject};
pub use drain::{DrainRules, Treatment};
pub use eviction::{Allowance, BudgetHealth, EvictionHold};
pub use fault::Fault;
pub use forecast::{Drain, Forecast, Move, Stranded};
pub use int_or_string::IntOrString;
pub use job::is_read_pod_annotation;
pub use labels::{LabelSelector, Labels, Requirement, is_label_key, is_label_value, is_subdomain};
pub use node::{HOSTNAME, Node, ZONE};
pub use parts::{Condition, Owner, Phase};
pub use pod::{Identity, Pod, PodTrouble, Unpredictable};
#[doc(hidden)]
pub use pod::{is_image_trouble, is_starting};
pub use quantity::{Quantity, QuantityError};
pub use refusal::{Refusal, Refusals};
pub use resources::Resources;
#[doc(hidden)]
pub use sharing::address;
pub use storage::{Claim, Volume};
pub use taints::{Effect, Taint, Toleration, UNSCHEDULABLE_TAINT};
