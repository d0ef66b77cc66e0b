//! The command line. It also runs as `kubectl-refit`, `kubectl-skyhook` and `kubectl-nodewright`.

mod annotations;
mod cli;
mod cluster;
mod commands;
mod connection;
mod history;
mod input;
mod ledger;
mod output;
mod patterns;
mod view;
mod waiting;

use std::process::ExitCode;

use crate::cli::{Cli, Persona};

/// A large plan spends a quarter of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = Cli::read(Persona::of_program()).and_then(|cli| {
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
