//! Reads `config.json`, and says what is wrong with it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use refit_api::agent::Mode;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Config {
    schema_version: String,
    pub package_name: String,
    pub package_version: String,
    pub expected_config_files: Vec<String>,
    pub modes: BTreeMap<String, Vec<Step>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    name: String,
    pub path: String,
    pub arguments: Vec<String>,
    pub returncodes: Vec<i64>,
    on_host: bool,
    /// The step looks after itself, so it always runs.
    pub idempotence: bool,
    pub upgrade_step: bool,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default, rename = "requires_interrupt")]
    _requires_interrupt: Option<serde::de::IgnoredAny>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub field: String,
    pub cause: String,
    /// Known for problems of syntax and type.
    pub line: Option<usize>,
    pub fatal: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "config.json: {}: {}", self.field, self.cause)
    }
}

fn problem(fatal: bool, field: &str, cause: impl Into<String>) -> Problem {
    Problem { field: field.into(), cause: cause.into(), line: None, fatal }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let unreadable = |field: &str, error: &serde_json::Error| Problem {
            line: Some(error.line()),
            ..problem(true, field, error.to_string())
        };
        let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let config = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| unreadable(&error.path().to_string(), error.inner()))?;
        reader.end().map_err(|error| unreadable(".", &error))?;
        Ok(config)
    }

    pub fn steps(&self, mode: &str) -> &[Step] {
        self.modes.get(mode).map_or(&[], Vec::as_slice)
    }

    /// Errors and warnings for the package in `dir`.
    pub fn problems(&self, dir: &Path) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut fail =
            |wrong: bool, field: &str, cause: &str| problems.extend(wrong.then(|| problem(true, field, cause)));
        fail(self.schema_version != "v1", "schema_version", "must be v1");
        let version = semver::Version::parse(&self.package_version);
        fail(version.is_err(), "package_version", "must have three parts and no v, such as 1.2.3");
        fail(self.modes.values().all(Vec::is_empty), "modes", "has no step");
        fail(self.modes.keys().all(|mode| mode.ends_with("-check")), "modes", "has no mode but checks");
        for (name, steps) in &self.modes {
            let field = format!("modes.{name}");
            let mode = Mode::parse(name);
            let known = "is not apply, config, upgrade, post-interrupt or uninstall, with or without -check";
            fail(mode.is_none() && name != "interrupt", &field, known);
            let unchecked = matches!(mode, Some((_, false))) && self.steps(&format!("{name}-check")).is_empty();
            fail(unchecked && !steps.is_empty(), &field, &format!("has steps, but {name}-check has none"));
            for (i, step) in steps.iter().enumerate() {
                let mut fail = |wrong, own: &str, cause: &str| fail(wrong, &format!("{field}[{i}].{own}"), cause);
                let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
                fail(
                    step.name.is_empty() || !step.name.chars().all(plain),
                    "name",
                    "takes letters, digits, _, - and .",
                );
                fail(step.returncodes.is_empty(), "returncodes", "needs at least one exit code");
                let misplaced = !matches!(mode, Some((Mode::Upgrade, _))) || !step.arguments.is_empty();
                fail(step.upgrade_step && misplaced, "upgrade_step", "needs an upgrade mode and no arguments");
                fail(!step.file(dir).is_file(), "path", &format!("skyhook_dir/{} does not exist", step.path));
            }
        }
        problems.extend(self.warnings());
        problems
    }

    fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (name, steps) in &self.modes {
            for (i, step) in steps.iter().enumerate() {
                let field = format!("modes.{name}[{i}]");
                if !step.on_host {
                    warnings.push(problem(
                        false,
                        &format!("{field}.on_host"),
                        "false has no effect: steps run on the host",
                    ));
                }
                let Some(twin) = step.path.strip_suffix(".sh").map(|stem| format!("{stem}_check.sh")) else { continue };
                let checks = self.steps(&format!("{name}-check"));
                if !checks.is_empty() && checks.iter().all(|check| check.path != twin) {
                    warnings.push(problem(false, &format!("{field}.path"), format!("has no check step {twin}")));
                }
            }
        }
        warnings
    }
}

impl Step {
    pub fn file(&self, dir: &Path) -> std::path::PathBuf {
        dir.join("skyhook_dir").join(self.path.trim_start_matches('/'))
    }
}
