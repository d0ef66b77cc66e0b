//! The custom resources, and what the operator stores on nodes.

mod crd;
mod duration;
mod flavor;
mod image;
mod policy;
mod schedule;
mod schema_check;
mod spec;
mod state;
mod status;
mod validate;
mod version;

pub use crd::{Kind, crds};
pub use duration::Duration;
pub use flavor::{Flavor, NodeKey, keys};
pub use image::ImageRef;
pub use policy::{Budget, Compartment, DEFAULT_COMPARTMENT, Growth, Pace, PolicySpec, Strategy};
pub use schedule::{Calendar, Opening, Schedule};
pub use schema_check::{check_object, suggestion};
pub use spec::*;
pub use state::{Entry, NodeState, Stage, State};
pub use status::*;
pub use validate::{Limit, is_package_name};
pub use version::Version;
