//! `refit lint`.

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::Files;
use crate::input::manifest::Manifests;
use crate::output::{counted, say};

pub fn run(files: &Files) -> Result<ExitCode> {
    let manifests = Manifests::read(files.paths());
    manifests.errors.iter().chain(&manifests.warnings).for_each(|line| eprintln!("{line}"));
    if !manifests.errors.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    match manifests.objects.len() {
        0 => eprintln!("warning: found no Skyhook, NodeWright or DeploymentPolicy"),
        count => say!("{} checked: no errors", counted(count, "object")),
    }
    Ok(ExitCode::SUCCESS)
}
