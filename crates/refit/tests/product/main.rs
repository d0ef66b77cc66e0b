//! The `refit` binary as users run it: on files, and against real API servers.

mod admission;
mod chaos;
mod commands;
mod drains;
mod files;
mod gates;
mod packaging;
mod placement;
mod real_nodes;
mod released;
mod rollouts;
mod support;
mod upstream;
