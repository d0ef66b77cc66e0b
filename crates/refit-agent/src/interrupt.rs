//! The `interrupt` mode. Each command runs at most once for a resource ID.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, bail};
use refit_api::agent::{Payload, PayloadAction};
use signal_hook::consts::SIGTERM;

use crate::files;
use crate::process::{Log, find};
use crate::settings::Settings;

const KEPT_REQUESTS: usize = 5;

fn flags_dir(settings: &Settings) -> PathBuf {
    settings.root_dir.join("interrupts/flags")
}

/// What the flags tell of the interrupts that this host has had, by any agent.
pub struct Trace {
    /// Changes with every interrupt.
    pub fingerprint: String,
    pub latest: Option<SystemTime>,
}

impl Trace {
    pub fn read(settings: &Settings) -> Self {
        let flags: Vec<_> =
            files::list(&flags_dir(settings), |_| true).iter().flat_map(|dir| files::list(dir, |_| true)).collect();
        let mut names: Vec<_> = flags.iter().map(|flag| flag.with_extension("").display().to_string()).collect();
        names.sort();
        Self {
            fingerprint: refit_api::digest(&names.join("\n")),
            latest: flags.iter().filter_map(|flag| files::modified(flag)).max(),
        }
    }
}

fn commands(payload: &Payload) -> Vec<Vec<&str>> {
    match payload.action {
        PayloadAction::NodeRestart => vec![vec!["reboot"]],
        PayloadAction::ServiceRestart => {
            let restarts = payload.services.iter().map(|service| match service.starts_with('-') {
                true => vec!["systemctl", "restart", "--", service],
                false => vec!["systemctl", "restart", service],
            });
            [vec!["systemctl", "daemon-reload"]].into_iter().chain(restarts).collect()
        }
        PayloadAction::RestartAllServices if Path::new("/etc/init.d/procps").exists() => {
            vec![vec!["service", "procps", "force-reload"]]
        }
        // Only Debian's family has that service, and this is what it does.
        PayloadAction::RestartAllServices => vec![vec!["sysctl", "--system"]],
        PayloadAction::NoOp | PayloadAction::ScriptInterrupt => Vec::new(),
    }
}

pub fn run(settings: &Settings, payload: &Payload) -> Result<()> {
    let (id, action) = (&settings.id, payload.action);
    let own = id.to_string();
    let dir = flags_dir(settings).join(&own);
    files::prune(&flags_dir(settings), KEPT_REQUESTS - 1, |name| {
        name != own && name.split('_').nth(1) == Some(&id.package)
    });
    let stamp = jiff::Timestamp::now().as_second().to_string();
    if action == PayloadAction::NoOp {
        return files::write(&dir.join("no_op.complete"), &stamp);
    }
    for (i, words) in commands(payload).iter().enumerate() {
        let (name, line) = (format!("{action}_{i}"), words.join(" "));
        let complete = dir.join(format!("{name}.complete"));
        let pending = dir.join(format!("{name}.pending"));
        let reboots = action == PayloadAction::NodeRestart;
        let boot =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().filter(|_| reboots).map(|id| boot_line(&id));
        // The host may also have booted between the operator's order and this pod's start.
        let ordered_in = settings.ordered_in_boot.as_deref().map(boot_line);
        if let (Some(boot), Some(before)) = (&boot, fs::read_to_string(&pending).ok().or(ordered_in))
            && *boot != before
        {
            files::write(&complete, &stamp)?;
            _ = fs::remove_file(&pending);
        }
        if complete.exists() {
            println!("Skipping {line}: it has run before");
            continue;
        }
        settings.ensure_not_terminated()?;
        let log = Log::create(&settings.log_dir.join(&id.package).join(&id.version).join("interrupts").join(&name))?;
        // The flag comes first, as the command may end this process. With the boot ID in it, a
        // reboot that was asked for and never came is asked for again.
        let flag = if boot.is_some() { &pending } else { &complete };
        files::write(flag, boot.as_ref().unwrap_or(&stamp))?;
        log.say(&line);
        let status = find(words[0])
            .and_then(|program| Ok(log.run(Command::new(program).args(&words[1..]), settings.buffer_limit)?));
        match status {
            Ok(status) if status.success() => log.say(&format!("SUCEEDED: {line}")),
            Ok(status) if reboots && status.signal() == Some(SIGTERM) => bail!("{line} was ended by the shutdown"),
            failure => {
                let cause = failure.map_or_else(|error| format!("{error:#}"), |status| status.to_string());
                log.say(&format!("FAILED: {line} ({cause})"));
                if flag == &complete {
                    fs::remove_file(flag)?;
                }
                bail!("{line} failed: {cause}");
            }
        }
    }
    Ok(())
}

fn boot_line(id: &str) -> String {
    format!("boot-id:{}\n", id.trim())
}
