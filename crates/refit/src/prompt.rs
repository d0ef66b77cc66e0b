//! Asks before a change is made.

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::cli::{Confirm, Global};
use crate::output::{did_nothing, say};

const NO_ANSWER: &str = "no answer; pass -y to go on without one";

/// The answer in lower case, or `None` at the end of input.
fn ask(question: &str, to: &mut impl Write) -> Result<Option<String>> {
    write!(to, "{question} [y/N]: ")?;
    to.flush()?;
    Ok(io::stdin().lines().next().transpose()?.map(|answer| answer.trim().to_lowercase()))
}

pub fn agrees(question: &str, mut to: impl Write) -> Result<bool> {
    let is_yes = matches!(ask(question, &mut to)?.context(NO_ANSWER)?.as_str(), "y" | "yes");
    if !is_yes {
        writeln!(to, "Aborted")?;
    }
    Ok(is_yes)
}

/// Whether to go on with a change that has been shown.
pub fn approves(global: &Global, confirm: Confirm) -> Result<bool> {
    if global.dry_run {
        say!("[dry-run] No changes applied");
        return Ok(false);
    }
    Ok(confirm.confirm || agrees("Continue?", io::stdout())?)
}

/// Upstream's `pause` and its like take only `y`, and no answer is no error there.
pub fn agrees_to_switch(global: &Global, question: &str) -> Result<bool> {
    if !global.persona.is_upstreams() {
        return agrees(question, io::stdout());
    }
    match ask(question, &mut io::stdout())?.as_deref() {
        Some("y") => return Ok(true),
        Some(_) => say!("Aborted"),
        None => did_nothing(global, &format!("Aborted: {NO_ANSWER}"))?,
    }
    Ok(false)
}
