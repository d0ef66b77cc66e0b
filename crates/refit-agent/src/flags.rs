//! Step flags: Skyhook's files, with a `done:` line for each package and mode that ran the step.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::config::Step;
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use refit_api::agent::Mode;

use crate::interrupt::Trace;
use crate::settings::Settings;
use crate::{files, process};

/// A flag without this line is Skyhook's, which does not say who ran the step.
const OURS: &str = "written_by: refit";

pub struct Flag {
    path: PathBuf,
    always_runs: bool,
}

impl Flag {
    pub fn new(dir: &Path, step: &Step) -> Self {
        let arguments: Vec<_> = step.arguments.iter().map(|argument| python_repr(argument)).collect();
        let mut marker = STANDARD.encode(format!("[{}]_{:?}", arguments.join(", "), step.returncodes));
        let stem = step.path.trim_start_matches('/');
        if format!("{stem}_{marker}").split('/').any(|name| name.len() > 255) {
            marker = refit_api::digest(&marker);
        }
        Self { path: dir.join(format!("{stem}_{marker}")), always_runs: step.idempotence }
    }

    pub fn is_set(&self, settings: &Settings, mode: Mode) -> bool {
        let Ok(text) = fs::read_to_string(&self.path) else { return false };
        let (who, when) = done_line(settings, mode);
        if text.lines().any(|known| known.strip_prefix(&who) == Some(&when)) {
            return true;
        }
        let is_skyhooks = text.lines().all(|line| line != OURS);
        match mode {
            // Skyhook's flag counts only if no interrupt has come since, and Refit has not added to it.
            Mode::PostInterrupt => {
                is_skyhooks && !text.contains("done: ") && Trace::read(settings).latest <= files::modified(&self.path)
            }
            _ => is_skyhooks,
        }
    }

    pub fn set(&self, settings: &Settings, mode: Mode) -> Result<()> {
        // Two packages with one image share the file, and may run side by side.
        let lock = File::open(files::make_parent(&self.path)?)?;
        lock.lock()?;
        let old = fs::read_to_string(&self.path).unwrap_or_else(|_| OURS.into());
        let (who, when) = done_line(settings, mode);
        let kept =
            old.lines().filter(|known| *known == OURS || known.starts_with("done: ") && !known.starts_with(&who));
        let kept: String = kept.flat_map(|known| [known, "\n"]).collect();
        let always = if self.always_runs { "True" } else { "False" };
        files::write(
            &self.path,
            &format!("last_run: {}\nstep_always_runs: {always}\n{kept}{who}{when}\n", process::now()),
        )
    }

    pub fn clear(&self) -> Result<()> {
        if self.path.exists() {
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}

/// Who ran the step, and when: a post-interrupt step is done only until the next interrupt.
fn done_line(settings: &Settings, mode: Mode) -> (String, String) {
    let when = if mode == Mode::PostInterrupt { Trace::read(settings).fingerprint } else { "once".into() };
    (format!("done: {} {mode} ", settings.id.package), when)
}

/// The flags that are on hosts today are named after Python's way of printing a list of strings.
fn python_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escaped = text.chars().map(|c| match c {
        '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c.is_control() || matches!(c, '\u{a0}' | '\u{ad}') => format!("\\x{:02x}", u32::from(c)),
        _ if c.is_whitespace() && c != ' ' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("{quote}{}{quote}", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn strings_are_printed_as_python_prints_them() {
        let table = [("a b", "'a b'"), ("it's", "\"it's\""), ("'\"", r#"'\'"'"#), ("a\\\n\x01é", r"'a\\\n\x01é'")];
        for (text, printed) in table {
            assert_eq!(super::python_repr(text), printed);
        }
    }
}
