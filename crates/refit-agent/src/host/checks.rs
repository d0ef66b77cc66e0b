//! How the host differs from a package. Nothing here writes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use refit_api::{Host, HostFile, sysctl_path};

use super::entry::Entry;
use super::{boot_files, claimed_paths, claims, script};
use crate::settings::Settings;

/// A file's content is never told, as it may be secret.
pub fn differences(settings: &Settings, host: &Host) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for file in host.files.iter().chain(&boot_files(settings, host)) {
        let difference = of_file(file).with_context(|| format!("cannot read {}", file.path))?;
        found.extend(difference.map(|how| format!("file {}: {how}", file.path)));
    }
    for module in host.modules.iter().filter(|module| !is_loaded(module)) {
        found.push(format!("module {module}: is not loaded"));
    }
    for (name, wanted) in &host.sysctl {
        let difference = of_setting(name, wanted).with_context(|| format!("cannot read sysctl {name}"))?;
        found.extend(difference.map(|how| format!("sysctl {name}: {how}")));
    }
    let listed = claimed_paths(settings, host);
    for (path, package) in claims::of_rollout(settings)? {
        let how = match (listed.contains(&path), package == settings.id.package) {
            (false, true) => "has left the package, and has yet to be restored".into(),
            (true, false) => format!("still belongs to package {package}, which will restore it"),
            _ => continue,
        };
        found.push(format!("file {}: {how}", path.display()));
    }
    if let Some(check) = &host.check {
        found.extend(script::check(check)?.map(|how| format!("check: {how}")));
    }
    Ok(found)
}

fn of_file(file: &HostFile) -> Result<Option<String>> {
    let present = Entry::read(Path::new(&file.path))?;
    let how = match (&present, &present.with(file)?) {
        (Entry::File { content, .. }, Entry::File { content: wanted, .. }) if content != wanted => {
            "has other content".into()
        }
        (Entry::File { mode, .. }, Entry::File { mode: wanted, .. }) if mode != wanted => {
            format!("has mode {mode:04o}, not {wanted:04o}")
        }
        (Entry::File { .. }, _) => return Ok(None),
        (Entry::Absent, _) => "is missing".into(),
        _ => "is not a plain file".into(),
    };
    Ok(Some(how))
}

/// The kernel puts tabs between the parts of a value.
fn of_setting(name: &str, wanted: &str) -> Result<Option<String>> {
    let Entry::Setting(value) = Entry::read(Path::new(&sysctl_path(name)))? else {
        return Ok(Some("the kernel has no such setting".into()));
    };
    let is_same = value.split_whitespace().eq(wanted.split_whitespace());
    Ok((!is_same).then(|| format!("is {value}, not {wanted}")))
}

/// Or built into the kernel, in which case only those with parameters are listed in `/sys`.
pub fn is_loaded(module: &str) -> bool {
    let name = module.replace('-', "_");
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let is_built_in = || {
        let list = read(&format!("/lib/modules/{}/modules.builtin", read("/proc/sys/kernel/osrelease").trim()));
        list.replace('-', "_").lines().any(|line| line.ends_with(&format!("/{name}.ko")))
    };
    Path::new("/sys/module").join(&name).exists() || is_built_in()
}
