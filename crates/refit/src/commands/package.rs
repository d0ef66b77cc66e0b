//! `package new` and `package check`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use refit_agent::{Config, Problem};
use serde_json::{Value, json};

use crate::input::source::Source;
use crate::input::yaml;
use crate::output::say;

const MODES: [(&str, &str); 5] = [
    ("apply", "Installs the package; runs once for each version."),
    ("upgrade", "Goes from $PREVIOUS_VERSION to $CURRENT_VERSION, in place of apply."),
    ("config", "Puts the files of $SKYHOOK_DIR/configmaps to use; runs again when they change."),
    ("post-interrupt", "Runs after the reboot or service restart."),
    ("uninstall", "Undoes the package."),
];

pub fn new(dir: &Path, dry_run: bool) -> Result<()> {
    let name = dir.file_name().and_then(|name| name.to_str()).context("name the package's folder")?;
    ensure!(
        refit_api::is_package_name(name),
        "{name:?} cannot name a package: use 2 to 43 lower-case letters, digits and dashes, with a letter at each end"
    );
    ensure!(!fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()), "{} is not empty", dir.display());
    let (mut files, mut modes) = (Vec::new(), Vec::new());
    for (mode, purpose) in MODES {
        let stem = mode.replace('-', "_");
        let check = format!("Exits with 0 if {stem}.sh has done its job.");
        for (mode, stem, comment) in
            [(mode.to_owned(), stem.clone(), purpose), (format!("{mode}-check"), format!("{stem}_check"), &check)]
        {
            files.push((
                format!("skyhook_dir/{stem}.sh"),
                format!("#!/bin/sh\n# {comment}\nset -eu\n\necho \"{name}: {mode}\"\n"),
            ));
            let step = json!({
                "name": mode, "path": format!("{stem}.sh"), "arguments": [], "returncodes": [0],
                "on_host": true, "idempotence": false, "upgrade_step": false,
            });
            modes.push((mode, json!([step])));
        }
    }
    let config = json!({
        "schema_version": "v1", "package_name": name, "package_version": "0.1.0", "expected_config_files": [],
        "modes": modes.into_iter().collect::<Value>(),
    });
    files.push(("config.json".into(), format!("{config:#}\n")));
    if dry_run {
        files.iter().for_each(|(path, _)| say!("[dry-run] would write {}", dir.join(path).display()));
        return Ok(());
    }
    fs::create_dir_all(dir.join("skyhook_dir")).with_context(|| format!("cannot make {}", dir.display()))?;
    files.iter().try_for_each(|(path, text)| fs::write(dir.join(path), text))?;
    say!(
        "Wrote {0}. Edit {0}/skyhook_dir/*.sh, then: refit package build {0} --tag REGISTRY/{name} --push",
        dir.display()
    );
    Ok(())
}

pub fn check(dir: &Path) -> Result<Config> {
    let path = dir.join("config.json");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let name = path.display().to_string();
    let source = Source::new(&name, &text);
    let config = match Config::parse(&text) {
        Ok(config) => config,
        Err(Problem { line, field, cause, .. }) => {
            bail!(source.point_at(line.unwrap_or(1), &format!("{field}: {cause}")))
        }
    };
    let lines = yaml::documents(&text).unwrap_or_default().pop().map(|document| document.lines).unwrap_or_default();
    let problems = config.problems(dir);
    for Problem { field, cause, fatal, .. } in &problems {
        let label = if *fatal { "" } else { "warning: " };
        eprintln!("{}", source.point_at(lines.find(field), &format!("{label}{field}: {cause}")));
    }
    let scripts: std::collections::BTreeSet<_> = config.modes.values().flatten().map(|step| step.file(dir)).collect();
    let unrunnable = scripts.iter().filter_map(|script| Some((script, script_fault(&fs::read(script).ok()?)?)));
    let unrunnable = unrunnable.inspect(|(script, cause)| eprintln!("{}:1: {cause}", script.display())).count();
    ensure!(
        unrunnable == 0 && problems.iter().all(|problem| !problem.fatal),
        "{} is not a valid package",
        dir.display()
    );
    say!("{} {}: no errors", config.package_name, config.package_version);
    Ok(config)
}

/// Steps are run without a shell, so the kernel must be able to start them.
fn script_fault(bytes: &[u8]) -> Option<&'static str> {
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    match first_line {
        [0x7f, b'E', b'L', b'F', ..] => None,
        [b'#', b'!', .., b'\r'] => Some("has Windows line ends, so its #! line names no program"),
        [b'#', b'!', ..] => None,
        _ => Some("does not begin with a #! line"),
    }
}
