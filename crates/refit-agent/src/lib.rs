//! The agent, and its checks of a package's `config.json`, which `refit package check` makes too.

mod capture;
mod config;
mod files;
mod flags;
mod history;
mod host;
mod interrupt;
mod process;
mod program;
mod settings;
mod steps;

pub use config::{Config, Problem, Step};
#[doc(hidden)]
pub use program::main;
