//! Refit's contract: the resources, what is stored on nodes, and how the agent is started.

pub mod agent;
mod digest;
mod host;
mod interrupt;
mod report;

pub use digest::{digest, safe_name, sha256};
pub use host::{Host, HostFile, sysctl_path};
pub use interrupt::{Interrupt, InterruptKind};
pub use report::Report;

#[cfg(feature = "resources")]
mod resources;
#[cfg(feature = "resources")]
pub use resources::*;
