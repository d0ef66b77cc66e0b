//! The command line. It also runs as `kubectl-refit`, `kubectl-skyhook` and `kubectl-nodewright`, and is the agent
//! under the name `refit-agent`.

mod allocator;
mod annotations;
mod cli;
mod cluster;
mod commands;
mod config_map;
mod connection;
mod history;
mod image;
mod input;
mod installation;
mod ledger;
mod output;
mod patterns;
mod prompt;
mod rollout;
mod user;
mod view;
mod waiting;

use std::path::PathBuf;
use std::process::ExitCode;

use crate::cli::{Cli, Persona};

fn main() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    if name == "refit-agent" {
        return refit_agent::main();
    }
    let result = Cli::read(Persona::of_program(&name)).and_then(|cli| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(commands::run(cli))
    });
    result.unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
