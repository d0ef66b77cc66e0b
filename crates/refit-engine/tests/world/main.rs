//! The engine in a cluster that lives in memory, on a virtual clock. Every test runs under the
//! checks of `safety`; what touches a real API server is tested in the `refit` crate.

mod batches;
mod checks;
mod cluster;
mod compartments;
mod drains;
mod edits;
mod holds;
mod host_packages;
mod lifecycle;
mod lost;
mod one_offs;
mod order;
mod permission;
mod plans;
mod rebuilt_runs;
mod recovery;
mod rollback;
mod safety;
mod simulation;
mod stuck;
mod takeover;
mod uninstalls;
mod verification;

/// The simulation spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
