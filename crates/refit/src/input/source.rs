//! Messages that point into a user's file.

use crate::output::plain;

/// A longer line, as in JSON with no breaks, would bury the message.
const LONGEST_SHOWN: usize = 200;

pub struct Source<'a> {
    name: &'a str,
    lines: Vec<&'a str>,
}

impl<'a> Source<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self { name, lines: text.lines().collect() }
    }

    /// `file:line: message`, and below it the line itself. Lines are counted from 1.
    pub fn point_at(&self, line: usize, message: &str) -> String {
        let located = plain(&format!("{}:{line}: {message}", self.name));
        match line.checked_sub(1).and_then(|index| self.lines.get(index)).filter(|text| text.len() <= LONGEST_SHOWN) {
            Some(text) => format!("{located}\n{line:>5} | {}", plain(text)),
            None => located,
        }
    }
}
