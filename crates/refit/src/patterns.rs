//! Node arguments.

use anyhow::{Context, Result};
use regex_lite::Regex;

/// Exact names, or regular expressions that must match a whole name.
pub struct Patterns(Vec<Regex>);

impl Patterns {
    pub fn new(arguments: &[String]) -> Result<Self> {
        let compile = |text: &String| {
            Regex::new(text)
                .and_then(|_| Regex::new(&format!("^(?:{text})$")))
                .with_context(|| format!("invalid node pattern {text:?}"))
        };
        arguments.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    /// No argument matches every node.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.is_match(name))
    }
}
