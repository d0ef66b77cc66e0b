//! Drives an operator into each of a list of states, and keeps the cluster that it leaves as a fixture.

mod release;
mod upstream;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::operator::{Operator, Upstream};
use crate::scene::Scene;

#[derive(clap::Args)]
pub struct Output {
    /// The folder to write to
    #[arg(long)]
    into: PathBuf,
    /// Record only this fixture; may be repeated
    #[arg(long)]
    only: Vec<String>,
}

struct Scenario {
    name: &'static str,
    description: &'static str,
    nodes: usize,
    /// Returns once the cluster is in the state to record, and can go no further by itself.
    play: fn(&mut Scene) -> Result<()>,
}

pub fn release(refit: &Path, output: &Output) -> Result<()> {
    record(&Operator::Refit(refit.into()), release::SCENARIOS, output)
}

pub fn upstream(upstream: Upstream, output: &Output) -> Result<()> {
    record(&Operator::Upstream(upstream), upstream::SCENARIOS, output)
}

fn record(operator: &Operator, scenarios: &[Scenario], output: &Output) -> Result<()> {
    for name in &output.only {
        ensure!(scenarios.iter().any(|scenario| scenario.name == name), "there is no fixture named {name}");
    }
    std::fs::create_dir_all(&output.into)?;
    for Scenario { name, description, nodes, play } in scenarios {
        if !output.only.is_empty() && !output.only.iter().any(|only| only == name) {
            continue;
        }
        let mut scene = Scene::new(operator, *nodes)?;
        play(&mut scene).with_context(|| format!("cannot reach the state {name}"))?;
        let path = output.into.join(format!("{name}.yaml"));
        scene.into_fixture(description)?.write(&path)?;
        println!("{}", path.display());
    }
    Ok(())
}
