//! The custom resources, and what the operator stores on nodes.

mod constraints;
mod crd;
mod duration;
mod fields;
mod flavor;
mod image;
pub mod keys;
mod kind;
mod limit;
mod policy;
mod reason;
mod revision;
mod schedule;
mod schema_check;
mod spec;
mod state;
mod status;
mod validate;
mod version;
mod wording;

pub use crd::crds;
pub use duration::Duration;
pub use flavor::{Flavor, NodeKey};
pub use image::ImageRef;
pub use kind::Kind;
pub use limit::Limit;
pub use policy::{Budget, Compartment, DEFAULT_COMPARTMENT, Growth, Pace, PolicySpec, Strategy};
pub use reason::Reason;
pub use schedule::{Calendar, Opening, Schedule};
pub use schema_check::{check_object, suggestion};
pub use spec::*;
pub use state::{Entry, NodeState, Stage, State};
pub use status::*;
pub use validate::is_package_name;
pub use version::Version;
