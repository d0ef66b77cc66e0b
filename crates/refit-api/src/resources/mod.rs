//! The custom resources, and what the operator stores on nodes.

mod constraints;
mod crd;
mod drain;
mod duration;
mod fields;
mod flavor;
mod health;
mod image;
pub mod keys;
mod kind;
mod limit;
mod one_off;
mod policy;
mod reason;
mod revision;
mod schedule;
mod schema_check;
mod spec;
mod state;
mod status;
mod validate;
mod validate_host;
mod version;
mod wording;

pub use crd::crds;
pub use drain::{DrainAction, DrainConfig, DrainRule, OnTimeout, Placement};
pub use duration::Duration;
pub use flavor::{Flavor, NodeKey};
pub use health::{ConditionGate, Gates, ObjectGate, PrometheusGate, Verify};
pub use image::ImageRef;
pub use kind::Kind;
#[doc(hidden)]
pub use kind::LONGEST_ROLLOUT_NAME;
pub use limit::Limit;
pub use one_off::OneOff;
pub use policy::{Budget, Compartment, DEFAULT_COMPARTMENT, Growth, Pace, PolicySpec, Strategy};
pub use reason::Reason;
pub use schedule::{Calendar, Opening, Schedule};
pub use schema_check::{check_object, suggestion};
pub use spec::*;
pub use state::{Entry, NodeState, Stage, State};
pub use status::*;
pub use validate::{is_install_script, is_package_name};
pub use version::Version;
