//! Runs one mode of a package on the host. The operator reads the exit code, and the report if it has asked for one.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use refit_api::agent::{self, HostMode, Mode, Payload};
use refit_api::{Host, Report};

use crate::settings::Settings;
use crate::{files, host, interrupt, steps};

const USAGE: &str = "usage: refit-agent <mode> <root mount> <copy dir> [payload]";

enum Task {
    Steps(Mode, bool),
    Inspect,
    Host(HostMode, Host),
    Interrupt(Payload),
}

impl Task {
    fn new(mode: &str, copy_dir: &str) -> Result<Self> {
        if let Ok(mode) = mode.parse() {
            return Ok(Self::Host(mode, host::read(Path::new(copy_dir))?));
        }
        match Mode::parse(mode) {
            Some((mode, check)) => Ok(Self::Steps(mode, check)),
            None if mode == agent::INSPECT => Ok(Self::Inspect),
            None => bail!("unknown mode {mode:?}"),
        }
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if let ["--version" | "--help" | "-h"] = arguments[..] {
        println!("refit-agent {}\n{USAGE}", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    // It is the container's, and out of reach from the host's root.
    let report_file = std::env::var_os(agent::REPORT).and_then(|path| File::create(path).ok());
    let (report, code) = match run(&arguments) {
        Ok(report) => (report, ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("error: {error:#}");
            (Report::Error(format!("{error:#}")), ExitCode::FAILURE)
        }
    };
    if let Report::Differs(differences) = &report {
        differences.iter().for_each(|difference| println!("Differs: {difference}"));
    }
    if let Some(Err(error)) = report_file.map(|mut file| file.write_all(report.to_message().as_bytes())) {
        eprintln!("warning: cannot write the report: {error}");
    }
    code
}

fn run(arguments: &[&str]) -> Result<Report> {
    let (task, root, copy_dir) = match *arguments {
        ["interrupt", root, dir, payload] => (Task::Interrupt(Payload::decode(payload)?), root, dir),
        ["interrupt", dir, payload] => (Task::Interrupt(Payload::decode(payload)?), "/root", dir),
        [mode, root, dir] => (Task::new(mode, dir)?, root, dir),
        [mode, dir] => (Task::new(mode, dir)?, "/root", dir),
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
        Task::Steps(mode, check) => steps::run(&settings, mode, check).map(|()| Report::Passed),
        Task::Interrupt(payload) => interrupt::run(&settings, &payload).map(|()| Report::Passed),
        Task::Host(mode, host) => host::run(&settings, mode, &host),
        Task::Inspect => {
            let report = steps::inspect(&settings);
            // The copy was made for this alone, and a file that leaves the package must not stay in it.
            _ = std::fs::remove_dir_all(&settings.copy_dir);
            report
        }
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
