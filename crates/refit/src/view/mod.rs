//! Plans and statuses as people read them.

pub mod map;
pub mod page;
pub mod plan;
pub mod status;
mod timeline;
