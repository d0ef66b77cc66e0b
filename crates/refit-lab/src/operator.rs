//! An operator that is given as a binary, with the CRDs that go with it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_lab::{Lab, Process, output};
use serde_json::Value;

#[derive(Clone, clap::Args)]
pub struct Upstream {
    /// Upstream's operator, built with its version set
    manager: PathBuf,
    /// The folder of its CRDs
    #[arg(long)]
    crds: PathBuf,
}

#[derive(Clone)]
pub enum Operator {
    Refit(PathBuf),
    Upstream(Upstream),
}

impl Operator {
    pub fn crds(&self, lab: &Lab) -> Result<Vec<Value>> {
        match self {
            Self::Refit(refit) => Ok(serde_saphyr::from_multiple(&output(lab.command(refit).arg("crds"))?)?),
            Self::Upstream(upstream) => read_crds(&upstream.crds),
        }
    }

    /// Neither operator takes a lease here, and upstream's has no webhooks.
    pub fn start(&self, lab: &Lab) -> Result<Process> {
        match self {
            Self::Refit(refit) => lab.operator(refit, &["operator"], &[]),
            Self::Upstream(upstream) => lab.operator(&upstream.manager, &[], &[("PAUSE_IMAGE", "localhost/pause:lab")]),
        }
    }
}

pub fn read_crds(dir: &Path) -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            crds.push(serde_saphyr::from_str(&fs::read_to_string(path)?)?);
        }
    }
    ensure!(!crds.is_empty(), "{} has no CRDs", dir.display());
    Ok(crds)
}
