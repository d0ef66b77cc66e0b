//! Runs one mode of a package on the host. The exit code is all that the operator reads.

mod files;
mod flags;
mod history;
mod interrupt;
mod process;
mod settings;
mod steps;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use refit_api::agent::{Mode, Payload};

use crate::settings::Settings;

const USAGE: &str = "usage: refit-agent <mode> <root mount> <copy dir> [payload]";

enum Task {
    Steps(Mode, bool),
    Interrupt(Payload),
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let result = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--version" | "--help" | "-h"] => {
            println!("refit-agent {}\n{USAGE}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        arguments => run(arguments),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(arguments: &[&str]) -> Result<()> {
    let steps = |mode: &str| {
        Mode::parse(mode)
            .map(|(mode, check)| Task::Steps(mode, check))
            .with_context(|| format!("unknown mode {mode:?}"))
    };
    let (task, root, copy_dir) = match *arguments {
        ["interrupt", root, dir, payload] => (Task::Interrupt(Payload::decode(payload)?), root, dir),
        ["interrupt", dir, payload] => (Task::Interrupt(Payload::decode(payload)?), "/root", dir),
        [mode, root, dir] => (steps(mode)?, root, dir),
        [mode, dir] => (steps(mode)?, "/root", dir),
        _ => bail!(USAGE),
    };
    let settings = Settings::from_environment(copy_dir)?;
    if let Task::Steps(..) = task {
        bring_files(&settings, Path::new(root))?;
    }
    // From here on every path is the host's, and so is the target of every link.
    rustix::process::chroot(root).with_context(|| format!("cannot enter the host's root at {root}"))?;
    std::env::set_current_dir("/")?;
    match task {
        Task::Steps(mode, check) => steps::run(&settings, mode, check),
        Task::Interrupt(payload) => interrupt::run(&settings, &payload),
    }
}

/// Copies what only the container can see.
fn bring_files(settings: &Settings, root: &Path) -> Result<()> {
    let copy_dir = root.join(settings.copy_dir.strip_prefix("/")?);
    if !copy_dir.exists() {
        files::copy_tree(&settings.data_dir, &copy_dir)?;
        let node_files = Path::new("/etc/nvidia-bootstrap/node-files");
        if node_files.exists() {
            files::copy_tree(node_files, &copy_dir)?;
        }
    }
    if settings.copy_resolv {
        files::copy_tree(Path::new("/etc/resolv.conf"), &root.join("etc/resolv.conf"))?;
    }
    Ok(())
}
