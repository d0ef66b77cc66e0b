//! Refit's contract: the resources, what is stored on nodes, and how the agent is started.

pub mod agent;
mod digest;
mod interrupt;

pub use digest::{digest, safe_name, sha256};
pub use interrupt::{Interrupt, InterruptKind};

#[cfg(feature = "resources")]
mod resources;
#[cfg(feature = "resources")]
pub use resources::*;
