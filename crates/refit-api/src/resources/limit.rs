//! Limits on nodes.

use std::fmt;
use std::str::FromStr;

/// A number of nodes, or a share of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Count(u32),
    Percent(u32),
}

impl Limit {
    pub fn new(count: Option<u32>, percent: Option<u32>) -> Option<Self> {
        count.map(Self::Count).or(percent.map(Self::Percent))
    }

    /// Rounds down, but never to a standstill.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => (count as usize).max(1),
            Self::Percent(percent) => (nodes * percent as usize / 100).max(nodes.min(1)),
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|n| (1..=100).contains(n)).map(Self::Percent),
            None => text.parse().ok().filter(|n| *n >= 1).map(Self::Count),
        };
        limit.ok_or_else(|| format!("{text:?} is neither a count of at least 1 nor a percentage from 1% to 100%"))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
