//! The demo and the benchmarks.

mod bench_plan;
mod bench_rollout;
mod demo;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Parser;

/// A local Kubernetes for trying and measuring Refit
#[derive(Parser)]
enum Cli {
    /// Roll an example over a dozen simulated nodes
    Demo {
        /// Use three real nodes instead; needs root
        #[arg(long)]
        real: bool,
    },
    /// Measure an operator from outside, over simulated nodes
    BenchRollout(bench_rollout::Arguments),
    /// Measure refit plan on generated snapshots
    BenchPlan {
        #[arg(long, default_values = ["500", "5000"])]
        nodes: Vec<usize>,
        /// The rollout's maxUnavailable
        #[arg(long, default_value = "10%")]
        limit: String,
    },
}

/// Builds `refit` beside this program.
fn refit() -> Result<PathBuf> {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--bin", "refit"]).args((!cfg!(debug_assertions)).then_some("--release"));
    // What `cargo run` sets for this program would make the build think that it is out of date.
    let of_package = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(name, _)| name).filter(of_package).for_each(|name| _ = build.env_remove(name));
    ensure!(build.current_dir(refit_lab::repository()).status()?.success(), "cannot build refit");
    Ok(std::env::current_exe()?.with_file_name("refit"))
}

fn main() -> Result<()> {
    match Cli::parse() {
        Cli::Demo { real } => demo::run(&refit()?, real),
        Cli::BenchRollout(arguments) => bench_rollout::run(&refit()?, &arguments),
        Cli::BenchPlan { nodes, limit } => bench_plan::run(&refit()?, &nodes, &limit),
    }
}
