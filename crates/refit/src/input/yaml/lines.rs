//! The line that each field of a document stands on.

use std::collections::BTreeMap;

/// A tree of the document's shape, so that its size follows the document's.
#[derive(Debug, Clone, Default)]
pub struct Lines {
    /// Counted from 1. That of a field is its key's.
    pub(super) own: usize,
    pub(super) items: Vec<Lines>,
    pub(super) fields: BTreeMap<String, Lines>,
}

impl Lines {
    pub(super) fn at(own: usize) -> Self {
        Self { own, ..Self::default() }
    }

    /// Takes a path such as `spec.rules[2].action`. A field that is missing has the line of the nearest one above it.
    pub fn find(&self, path: &str) -> usize {
        self.step(path).map_or(self.own.max(1), |(below, rest)| below.find(rest))
    }

    /// Follows the path's first step. A key may hold dots itself, so the longest that fits is taken.
    fn step<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        if let Some(indexed) = path.strip_prefix('[') {
            let (index, rest) = indexed.split_once(']')?;
            return Some((self.items.get(index.parse::<usize>().ok()?)?, rest));
        }
        let path = path.strip_prefix('.').unwrap_or(path);
        let mut ends = [path.len()].into_iter().chain(path.rmatch_indices(['.', '[']).map(|(end, _)| end));
        ends.find_map(|end| Some((self.fields.get(&path[..end])?, &path[end..])))
    }
}
