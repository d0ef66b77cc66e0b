//! The checks of `host` packages.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use refit_placement::Fault;

use super::wording::{self, FILE_MODE, FILE_PATH, MODULE, SYSCTL_NAME, SYSCTL_VALUE};
use super::{Package, Spec};
use crate::Host;

/// A script is one argument of `sh`, and Linux takes none of more than 128 KiB.
const LONGEST_SCRIPT: usize = 100 << 10;

/// By their paths in the package.
pub(super) fn faults(package: &Package, host: &Host) -> Vec<Fault> {
    let mut faults = Vec::new();
    let of_images = [
        ("image", !package.image.is_empty()),
        ("containerSHA", package.container_sha.is_some()),
        ("configMap", !package.config_map.is_empty()),
        ("configInterrupts", !package.config_interrupts.is_empty()),
    ];
    for (field, _) in of_images.into_iter().filter(|(_, is_given)| *is_given) {
        faults.push(Fault::new(field, wording::NOT_WITH_HOST));
    }
    if package.skip_if_checks_pass == Some(true) && !host.has_checks() {
        faults.push(Fault::new("skipIfChecksPass", wording::NOTHING_TO_CHECK));
    }
    let mut expect = |pattern: &wording::Pattern, field: String, text: &str| {
        faults.extend((!pattern.matches(text)).then(|| Fault::new(field, format!("{text:?} {}", pattern.expected))));
    };
    for (i, file) in host.files.iter().enumerate() {
        expect(&FILE_PATH, format!("host.files[{i}].path"), &file.path);
        file.mode.iter().for_each(|mode| expect(&FILE_MODE, format!("host.files[{i}].mode"), mode));
    }
    for (name, value) in &host.sysctl {
        expect(&SYSCTL_NAME, format!("host.sysctl.{name}"), name);
        expect(&SYSCTL_VALUE, format!("host.sysctl.{name}"), value);
    }
    for (i, module) in host.modules.iter().enumerate() {
        expect(&MODULE, format!("host.modules[{i}]"), module);
    }
    for (i, file) in host.files.iter().enumerate() {
        faults.extend(why_not_a_file(&file.path).map(|cause| Fault::new(format!("host.files[{i}].path"), cause)));
    }
    for (field, script) in host.scripts() {
        if script.len() > LONGEST_SCRIPT || script.contains('\0') {
            faults.push(Fault::new(
                format!("host.{field}"),
                "must be text of at most 100 KiB; put a longer one in files",
            ));
        }
    }
    faults
}

fn why_not_a_file(path: &str) -> Option<&'static str> {
    if path.starts_with("/proc/") || path.starts_with("/sys/") {
        Some("belongs to the kernel, and cannot be replaced; use sysctl, or write it in apply")
    } else {
        path.contains("/zz-refit_").then_some("has a name that Refit keeps for the files of modules and sysctl")
    }
}

pub(super) fn clashes(spec: &Spec) -> Vec<Fault> {
    let (mut owners, mut faults) = (BTreeMap::new(), Vec::new());
    for (field, path) in spec.claims() {
        match owners.entry(path) {
            Entry::Vacant(free) => _ = free.insert(field),
            Entry::Occupied(taken) => {
                faults.push(Fault::new(field, format!("{} is claimed by {} too", taken.key(), taken.get())));
            }
        }
    }
    for (path, field) in &owners {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        if let Some((folder, other)) = folders.find_map(|folder| owners.get_key_value(folder)) {
            faults.push(Fault::new(field, format!("needs {folder} as a folder, and {other} makes it a file")));
        }
    }
    faults
}
