//! What is wrong with a field.

use std::fmt;

/// What is wrong with one field, by its path below the object that was checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub field: String,
    pub cause: String,
}

impl Fault {
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }

    /// The same fault, seen from the object that holds `parent`.
    pub fn under(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self::new(format!("{parent}{dot}{}", self.field), self.cause)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

/// The first fault among `items`, placed at `field[index]`.
pub(crate) fn first_fault<T>(field: &str, items: &[T], check: impl Fn(&T) -> Option<Fault>) -> Option<Fault> {
    items.iter().enumerate().find_map(|(i, item)| Some(check(item)?.under(&format!("{field}[{i}]"))))
}
