//! The demo, the benchmarks, and what needs another operator's binary: recording fixtures, and switching back.

mod bench;
mod demo;
mod operator;
mod playground;
mod record;
mod scene;
mod switch_back;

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
        /// Use this build of refit [default: build it]
        #[arg(long)]
        refit: Option<PathBuf>,
    },
    /// Run the operator over simulated nodes until standard input ends, to try things by hand
    Up {
        #[arg(long, default_value = "6")]
        nodes: usize,
        /// How long each pod takes to run or to stop, and each node to reboot
        #[arg(long, default_value = "1s")]
        pace: refit_api::Duration,
        /// Use this build of refit [default: build it]
        #[arg(long)]
        refit: Option<PathBuf>,
    },
    /// Measure an operator from outside, over simulated nodes
    BenchRollout {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        arguments: bench::rollout::Arguments,
    },
    /// Measure a period of drift checks, over simulated nodes
    BenchDrift {
        #[command(flatten)]
        subject: Subject,
        #[arg(long, default_value = "5000")]
        nodes: usize,
        /// The rollout's drift.checkEvery
        #[arg(long, default_value = "5m")]
        period: refit_api::Duration,
    },
    /// Measure how long real nodes are cordoned, with image and with host packages; needs root
    BenchCordon {
        #[command(flatten)]
        subject: Subject,
        #[arg(long, default_value = "3")]
        rounds: usize,
    },
    /// Measure refit plan on generated snapshots
    BenchPlan {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        arguments: bench::plan::Arguments,
    },
    /// Count how often an operator stops the training jobs of a pool, over simulated nodes
    BenchJobs {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        arguments: bench::jobs::Arguments,
    },
    /// Record the clusters that a release of Refit leaves, as fixtures
    RecordRelease {
        /// That release's refit
        refit: PathBuf,
        #[command(flatten)]
        output: record::Output,
    },
    /// Record the clusters that upstream's operator leaves, as fixtures
    RecordUpstream {
        #[command(flatten)]
        upstream: operator::Upstream,
        #[command(flatten)]
        output: record::Output,
    },
    /// Switch from upstream's operator to Refit and back, and check what ran on the hosts
    SwitchBack {
        #[command(flatten)]
        upstream: operator::Upstream,
        /// The build of refit to switch to
        #[arg(long)]
        refit: PathBuf,
        /// Run only the trials whose name has this text
        #[arg(long, default_value = "")]
        only: String,
    },
}

#[derive(clap::Args)]
struct Subject {
    /// Measure this build of refit [default: build it as it is shipped]
    #[arg(long)]
    refit: Option<PathBuf>,
}

impl Subject {
    fn program(self) -> Result<PathBuf> {
        self.refit.map_or_else(|| build("dist"), Ok)
    }
}

/// Builds `refit` in this program's target folder.
fn build(profile: &str) -> Result<PathBuf> {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--bin", "refit", "--profile", profile]);
    // What `cargo run` sets for this program would make the build think that it is out of date.
    let of_package = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(name, _)| name).filter(of_package).for_each(|name| _ = build.env_remove(name));
    ensure!(build.current_dir(refit_lab::repository()).status()?.success(), "cannot build refit");
    let folder = if profile == "dev" { "debug" } else { profile };
    Ok(std::env::current_exe()?.with_file_name("..").join(folder).join("refit").canonicalize()?)
}

fn main() -> Result<()> {
    match Cli::parse() {
        Cli::Demo { real, refit } => demo::run(&refit.map_or_else(|| build("dev"), Ok)?, real),
        Cli::Up { nodes, pace, refit } => playground::run(&refit.map_or_else(|| build("dev"), Ok)?, nodes, pace.into()),
        Cli::BenchRollout { subject, arguments } => bench::rollout::run(&subject.program()?, &arguments),
        Cli::BenchDrift { subject, nodes, period } => bench::drift::run(&subject.program()?, nodes, period),
        Cli::BenchCordon { subject, rounds } => bench::cordon::run(&subject.program()?, rounds),
        Cli::BenchPlan { subject, arguments } => bench::plan::run(&subject.program()?, &arguments),
        Cli::BenchJobs { subject, arguments } => bench::jobs::run(&subject.program()?, &arguments),
        Cli::RecordRelease { refit, output } => record::release(&refit, &output),
        Cli::RecordUpstream { upstream, output } => record::upstream(upstream, &output),
        Cli::SwitchBack { upstream, refit, only } => switch_back::run(upstream, refit, &only),
    }
}
