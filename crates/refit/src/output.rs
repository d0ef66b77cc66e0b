//! Tables and structured output.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use refit_placement::Node;
use serde::Serialize;

use crate::cli::Global;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Wide,
    Json,
    Yaml,
    Html,
}

/// Like `println!`, but a reader that has gone, as `head` does, ends the program quietly.
macro_rules! say {
    ($($argument:tt)*) => { $crate::output::write_line(format_args!($($argument)*)) };
}
pub(crate) use say;

pub fn write_line(line: std::fmt::Arguments) {
    if let Err(error) = writeln!(std::io::stdout(), "{line}") {
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            eprintln!("error: cannot write the output: {error}");
        }
        std::process::exit(1);
    }
}

/// Text from a cluster must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\t' { ' ' } else { c }).collect()
}

pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{count} {noun}{ending}")
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?.trim_end().into())
}

impl Format {
    /// Prints `value` and returns true, unless the format is for people.
    pub fn structured(self, value: &impl Serialize) -> Result<bool> {
        match self {
            Self::Json => say!("{}", serde_json::to_string_pretty(value)?),
            Self::Yaml => say!("{}", yaml(value)?),
            Self::Html => bail!("-o html is for plan alone"),
            Self::Table | Self::Wide => return Ok(false),
        }
        Ok(true)
    }
}

pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let head =
        [headings.iter().map(ToString::to_string).collect(), headings.iter().map(|h| "-".repeat(h.len())).collect()];
    let rows: Vec<Vec<String>> = head.into_iter().chain(rows).collect();
    let widths: Vec<_> =
        (0..headings.len()).map(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0)).collect();
    for row in rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}", plain(cell))).collect();
        say!("{}", cells.join("  ").trim_end());
    }
}

/// Ends a command that has done nothing of what was asked. Under upstream's names that is no error.
pub fn did_nothing(global: &Global, why: &str) -> Result<()> {
    ensure!(global.persona.is_upstreams(), "{why}");
    say!("{why}");
    Ok(())
}

pub fn list_nodes(what: &str, nodes: &[Node]) {
    const LISTED: usize = 50;
    say!("{what} on {} node(s):", nodes.len());
    nodes.iter().take(LISTED).for_each(|node| say!("  - {}", node.name));
    if nodes.len() > LISTED {
        say!("  and {} more", nodes.len() - LISTED);
    }
}
