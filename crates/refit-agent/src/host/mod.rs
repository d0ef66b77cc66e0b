//! The modes of a `host` package.

mod checks;
mod claims;
mod command;
mod entry;
mod script;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use refit_api::agent::{HOST_FILE, HostMode};
use refit_api::{Host, HostFile, Report, sysctl_path};

use self::claims::Claims;
use self::entry::Entry;
use crate::capture::capture;
use crate::process::find;
use crate::settings::Settings;

/// From the container, so before the agent enters the host's root.
pub fn read(dir: &Path) -> Result<Host> {
    let path = dir.join(HOST_FILE);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_str(&text).with_context(|| format!("cannot parse {}", path.display()))
}

pub fn run(settings: &Settings, mode: HostMode, host: &Host) -> Result<Report> {
    match mode {
        HostMode::HostApply => apply(settings, host)?,
        HostMode::HostApplyAndVerify => apply(settings, host).and_then(|()| verify(settings, host))?,
        HostMode::HostVerify => verify(settings, host)?,
        HostMode::HostUninstall => uninstall(settings, host)?,
        HostMode::HostInspect => return checks::differences(settings, host).map(Report::of_differences),
        HostMode::HostRun => return command::run_once(settings, host.apply.as_deref().unwrap_or_default()),
    }
    Ok(Report::Passed)
}

/// Wherever it is cut off, running it again has the same result.
fn apply(settings: &Settings, host: &Host) -> Result<()> {
    settings.ensure_not_terminated()?;
    let claims = Claims::lock(settings)?;
    claims.give_back_all_but(&claimed_paths(settings, host))?;
    host.files.iter().try_for_each(|file| write_file(&claims, file))?;
    // A module may need one of the files, and a setting may need a module.
    host.modules.iter().filter(|module| !checks::is_loaded(module)).try_for_each(|module| load(module))?;
    for (name, value) in &host.sysctl {
        let path = PathBuf::from(sysctl_path(name));
        let set = || claims.replace(&path, &Entry::Setting(value.clone()));
        set().with_context(|| format!("cannot set sysctl {name} to {value:?}"))?;
    }
    // These come last, so that nothing which the kernel has refused is tried again at each boot.
    boot_files(settings, host).iter().try_for_each(|file| write_file(&claims, file))?;
    drop(claims);
    script::run(settings, "apply", host.apply.as_deref())
}

fn verify(settings: &Settings, host: &Host) -> Result<()> {
    match Report::of_differences(checks::differences(settings, host)?) {
        Report::Passed => Ok(()),
        differences => bail!("{differences}"),
    }
}

fn uninstall(settings: &Settings, host: &Host) -> Result<()> {
    settings.ensure_not_terminated()?;
    Claims::lock(settings)?.give_back_all_but(&BTreeSet::new())?;
    script::run(settings, "undo", host.undo.as_deref())
}

fn write_file(claims: &Claims, file: &HostFile) -> Result<()> {
    let path = Path::new(&file.path);
    let write = || claims.replace(path, &Entry::read(path)?.with(file)?);
    write().with_context(|| format!("cannot write {}", file.path))
}

fn load(module: &str) -> Result<()> {
    let mut modprobe = Command::new(find("modprobe")?);
    modprobe.args(["--", module]);
    let ran = capture(modprobe)?;
    ensure!(ran.status.success(), "cannot load module {module}: {}", ran.summary());
    Ok(())
}

/// The files from which systemd loads the modules and sets the settings. Of several, the last by name wins.
fn boot_files(settings: &Settings, host: &Host) -> Vec<HostFile> {
    let file = |folder: &str, lines: String| {
        let path = format!("/etc/{folder}/zz-refit_{}.conf", claims::owner(settings));
        (!lines.is_empty()).then_some(HostFile { path, content: lines, mode: None })
    };
    let modules = host.modules.iter().map(|module| format!("{module}\n")).collect();
    let values = host.sysctl.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
    [file("modules-load.d", modules), file("sysctl.d", values)].into_iter().flatten().collect()
}

fn claimed_paths(settings: &Settings, host: &Host) -> BTreeSet<PathBuf> {
    let files = host.files.iter().cloned().chain(boot_files(settings, host)).map(|file| file.path);
    files.chain(host.sysctl.keys().map(|name| sysctl_path(name))).map(|path| claims::real_path(path.as_ref())).collect()
}
