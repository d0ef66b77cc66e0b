//! The modes that run a package's steps and checks.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::config::{Config, Step};
use anyhow::{Context, Result, anyhow, ensure};
use refit_api::Report;
use refit_api::agent::Mode;

use crate::capture::capture;
use crate::files;
use crate::flags::Flag;
use crate::history::History;
use crate::process::{Log, search_path};
use crate::settings::Settings;

const KEPT_COPIES: usize = 2;

struct Run<'a> {
    settings: &'a Settings,
    config: Config,
    history: History,
    mode: Mode,
    flags: PathBuf,
}

pub fn run(settings: &Settings, mode: Mode, check: bool) -> Result<()> {
    let config = load(settings)?;
    let flags = settings.root_dir.join("flags");
    files::write(&flags.join("START"), "")?;
    prune_copies(settings);
    if mode != Mode::Uninstall {
        for name in &config.expected_config_files {
            let present = settings.copy_dir.join("configmaps").join(name).exists();
            ensure!(present, "the package expects {name:?} in its configMap (expected_config_files)");
        }
        let overlay = settings.copy_dir.join("root_dir");
        if overlay.is_dir() {
            files::copy_tree(&overlay, "/".as_ref())?;
        }
    }
    let history = History::open(settings.root_dir.join(format!("history/{}.json", config.package_name)))?;
    let run = Run { settings, config, history, mode, flags };
    if check { run.checks() } else { run.steps() }
}

/// Runs the checks of an install, with no flag, history, log file or overlay written.
pub fn inspect(settings: &Settings) -> Result<Report> {
    let config = load(settings)?;
    let mut differences = Vec::new();
    for mode in [Mode::Apply, Mode::Config, Mode::PostInterrupt] {
        for step in config.steps(&format!("{mode}-check")) {
            settings.ensure_not_terminated()?;
            let what = format!("{mode}-check {}", step.path);
            let ran = capture(command(settings, step)?).with_context(|| format!("cannot start {what}"))?;
            print!("{}", ran.output);
            let code = ran.status.code().with_context(|| format!("{what} was killed: {}", ran.status))?;
            if !step.returncodes.contains(&code.into()) {
                differences.push(format!("{what}: {}", ran.summary()));
            }
        }
    }
    Ok(Report::of_differences(differences))
}

fn load(settings: &Settings) -> Result<Config> {
    let path = settings.copy_dir.join("config.json");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let config = Config::parse(&text).map_err(|problem| anyhow!("{problem}"))?;
    let (errors, warnings): (Vec<_>, Vec<_>) = config.problems(&settings.copy_dir).into_iter().partition(|p| p.fatal);
    warnings.iter().for_each(|warning| println!("warning: {warning}"));
    ensure!(errors.is_empty(), "{}", errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    Ok(config)
}

/// Each edit of the spec brings a new copy dir, `<package>-<version>-...`.
fn prune_copies(settings: &Settings) {
    let Settings { id, copy_dir, root_dir, .. } = settings;
    files::prune(root_dir, KEPT_COPIES, |name| {
        let rest = name.strip_prefix(&id.package).and_then(|rest| rest.strip_prefix('-'));
        // A package's name has no dot, so this is not the copy dir of a package with a longer name.
        let is_version = |text: &str| text.contains('.') || text == id.version;
        !copy_dir.ends_with(name) && rest.and_then(|rest| rest.split_once('-')).is_some_and(|(v, _)| is_version(v))
    });
}

impl Run<'_> {
    fn flag(&self, step: &Step) -> Flag {
        Flag::new(&self.flags.join(&self.config.package_name).join(&self.config.package_version), step)
    }

    fn clear_flags(&self) -> Result<()> {
        self.config.modes.values().flatten().try_for_each(|step| self.flag(step).clear())
    }

    fn steps(&self) -> Result<()> {
        let Self { settings, config, mode, .. } = self;
        // An uninstall that is called off halfway must be followed by a whole install.
        if *mode == Mode::Uninstall {
            self.clear_flags()?;
        }
        let once = matches!(mode, Mode::Apply | Mode::PostInterrupt)
            && !settings.always_run
            && !self.history.has_replaced(&config.package_version);
        for step in config.steps(&mode.to_string()) {
            let flag = self.flag(step);
            if once && !step.idempotence && flag.is_set(settings, *mode) {
                println!("Skipping {}: it has run before", step.path);
                continue;
            }
            ensure!(self.passes(step)?, "{mode} step {} failed", step.path);
            flag.set(settings, *mode)?;
        }
        Ok(())
    }

    fn checks(self) -> Result<()> {
        let name = format!("{}-check", self.mode);
        let steps = self.config.steps(&name);
        let (mut results, mut failed) = (Vec::new(), Vec::new());
        for step in steps {
            let passed = self.passes(step)?;
            results.push(format!("{} {}", step.path, if passed { "False" } else { "True" }));
            failed.extend((!passed).then_some(step.path.as_str()));
        }
        if !steps.is_empty() {
            files::write(&self.flags.join("check_results"), &results.join("\n"))?;
            ensure!(failed.is_empty(), "{name} failed: {}", failed.join(", "));
            files::write(&self.flags.join(format!("{name}_ALL_CHECKED")), "")?;
        }
        match self.mode {
            Mode::Apply | Mode::Upgrade => self.history.record(&self.config.package_version),
            Mode::Uninstall => {
                self.clear_flags()?;
                self.history.record("uninstalled")
            }
            Mode::Config | Mode::PostInterrupt => Ok(()),
        }
    }

    fn passes(&self, step: &Step) -> Result<bool> {
        let Self { settings, config, .. } = self;
        settings.ensure_not_terminated()?;
        let logs = settings.log_dir.join(&config.package_name).join(&config.package_version);
        let stem = logs.join(step.path.trim_start_matches('/'));
        let log = if settings.write_logs { Log::create(&stem)? } else { Log::default() };
        let outcome = self.command(step).and_then(|mut command| {
            let status = log.run(&mut command, settings.buffer_limit).map_err(|error| not_started(settings, error))?;
            ensure!(status.code().is_some_and(|code| step.returncodes.contains(&code.into())), "{status}");
            Ok(())
        });
        let line = format!("{} {}", step.path, step.arguments.join(" "));
        match &outcome {
            // Scripts look for this spelling.
            Ok(()) => log.say(&format!("SUCEEDED: {line}")),
            Err(error) => log.say(&format!("FAILED: {line} ({error:#})")),
        }
        Ok(outcome.is_ok())
    }

    fn command(&self, step: &Step) -> Result<Command> {
        let mut command = command(self.settings, step)?;
        if self.mode == Mode::Upgrade {
            let (previous, current) = (self.history.current(), self.config.package_version.as_str());
            command.env("PREVIOUS_VERSION", previous).env("CURRENT_VERSION", current);
            if step.upgrade_step {
                command.args([previous, current]);
            }
        }
        Ok(command)
    }
}

/// The step has just been made executable, so a refusal is likely its mount's.
fn not_started(settings: &Settings, error: io::Error) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => format!(
            "if {} is mounted noexec, set the operator's COPY_DIR_ROOT to a folder that is not",
            settings.copy_dir.display()
        ),
        _ => "has it a #! line?".into(),
    };
    anyhow::Error::new(error).context(format!("cannot start it; {hint}"))
}

fn command(settings: &Settings, step: &Step) -> Result<Command> {
    let dir = &settings.copy_dir;
    let file = step.file(dir);
    fs::set_permissions(&file, fs::Permissions::from_mode(file.metadata()?.permissions().mode() | 0o111))?;
    let mut command = Command::new(file);
    for argument in &step.arguments {
        match argument.strip_prefix("env:") {
            Some(name) => command.arg(std::env::var_os(name).with_context(|| format!("{name} is not set"))?),
            None => command.arg(argument),
        };
    }
    command.env("PATH", search_path()).envs(&step.env);
    command.current_dir(dir).env("SKYHOOK_DIR", dir).env("STEP_ROOT", dir.join("skyhook_dir"));
    Ok(command)
}
