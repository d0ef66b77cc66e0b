//! The `refit` binary as users run it: on files, and against real API servers.

mod admission;
mod care;
mod chaos;
mod commands;
mod content;
mod currency;
mod drains;
mod files;
mod formats;
mod gates;
mod gentleness;
mod leaders;
mod limits;
mod lost;
mod packaging;
mod permission;
mod placement;
mod proxy;
mod real_nodes;
mod released;
mod retry;
mod rollouts;
mod support;
mod upstream;
mod workloads;
