//! The command of `refit run`. However often its pod is started, it runs once.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result};
use refit_api::Report;
use serde::{Deserialize, Serialize};

use super::script::shell;
use crate::capture::capture;
use crate::files;
use crate::settings::Settings;

const KEPT_COMMANDS: usize = 50;
/// Some versions of containerd drop what they have not yet logged when a container ends (containerd#12289).
const TIME_TO_LOG: Duration = Duration::from_secs(1);

/// It is stored before the command starts, and again with its result.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ran {
    exit_code: Option<i32>,
    output: String,
}

pub fn run_once(settings: &Settings, script: &str) -> Result<Report> {
    let dir = settings.root_dir.join("commands");
    let path = dir.join(format!("{}.json", settings.id.request));
    if !path.exists() {
        settings.ensure_not_terminated()?;
        files::make_parent(&dir)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        files::prune(&dir, KEPT_COMMANDS - 1, |_| true);
        files::write(&path, &serde_json::to_string(&Ran::default())?)?;
        // The command may fill the disk, so a result that cannot be stored is told all the same.
        let ran = run(script)?;
        files::write(&path, &serde_json::to_string(&ran)?).unwrap_or_else(|error| eprintln!("warning: {error:#}"));
        return Ok(tell(&ran));
    }
    Ok(tell(&serde_json::from_slice(&fs::read(&path)?)?))
}

fn run(script: &str) -> Result<Ran> {
    let ran = capture(shell("-ec", script)).context("cannot start /bin/sh")?;
    let exit_code = ran.status.code().or(ran.status.signal().map(|signal| 128 + signal));
    Ok(Ran { exit_code, output: ran.output })
}

fn tell(ran: &Ran) -> Report {
    print!("{}", ran.output);
    _ = io::stdout().flush();
    std::thread::sleep(TIME_TO_LOG);
    ran.exit_code.map_or(Report::Error("the command was cut short, and is not run again".into()), Report::Exited)
}
