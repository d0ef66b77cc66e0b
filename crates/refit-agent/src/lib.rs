//! A package's `config.json` and its checks, shared by the agent and `refit package check`.

mod config;

pub use config::{Config, Problem, Step};
