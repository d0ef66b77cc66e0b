//! Node arguments.

use anyhow::{Context, Result};
use refit_placement::Node;
use regex_lite::Regex;

/// Exact names, or regular expressions that must match a whole name.
pub struct Patterns(Vec<(String, Regex)>);

impl Patterns {
    pub fn new(arguments: &[String]) -> Result<Self> {
        let compile = |text: &String| {
            Regex::new(text)
                .and_then(|_| Regex::new(&format!("^(?:{text})$")))
                .map(|pattern| (text.clone(), pattern))
                .with_context(|| format!("invalid node pattern {text:?}"))
        };
        arguments.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    /// No argument matches every node.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|(_, pattern)| pattern.is_match(name))
    }

    /// The arguments that match none of the nodes.
    pub fn unmatched(&self, nodes: &[Node]) -> impl Iterator<Item = &str> {
        let unmatched = self.0.iter().filter(|(_, pattern)| !nodes.iter().any(|node| pattern.is_match(&node.name)));
        unmatched.map(|(text, _)| text.as_str())
    }
}
