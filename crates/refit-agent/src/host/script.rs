//! A package's scripts. They are all that goes through a shell.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::capture::capture;
use crate::process::{Log, search_path};
use crate::settings::Settings;

pub fn shell(options: &str, script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args([options, "--", script]).env("PATH", search_path());
    command
}

/// With its output in the pod's log and in a file on the host.
pub fn run(settings: &Settings, field: &str, script: Option<&str>) -> Result<()> {
    let Some(script) = script else { return Ok(()) };
    settings.ensure_not_terminated()?;
    let stem = settings.log_dir.join(&settings.id.package).join(&settings.id.version).join(field);
    let log = if settings.write_logs { Log::create(&stem)? } else { Log::default() };
    let status = log.run(&mut shell("-ec", script), settings.buffer_limit).context("cannot start /bin/sh")?;
    ensure!(status.success(), "the {field} script failed: {status}");
    Ok(())
}

/// How the check has failed, if it has. One that cannot run is an error, as a slip in it must reboot no node.
pub fn check(script: &str) -> Result<Option<String>> {
    let parsed = capture(shell("-nc", script)).context("cannot start /bin/sh")?;
    ensure!(parsed.status.success(), "the check script does not parse: {}", parsed.output.trim());
    let ran = capture(shell("-ec", script))?;
    print!("{}", ran.output);
    match ran.status.code() {
        Some(0) => Ok(None),
        // A command could not be started, or was killed.
        None | Some(126 | 127 | 129..=159) => bail!("the check script cannot run: {}", ran.summary()),
        Some(_) => Ok(Some(ran.summary())),
    }
}
