//! The benchmarks. Each measures from outside: by the audit log, the objects and `/proc`.

pub mod cordon;
pub mod drift;
mod fleet;
pub mod jobs;
pub mod plan;
pub mod rollout;
mod workload;
