//! Values that many objects have in common, and cheap ways to tell values apart.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

/// Stands in for a value as a key. At 64 bits, no two values in a cluster are expected to have the same.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Lets equal values share one allocation.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pool<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Hash + Eq> Pool<T> {
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len() + 256;
        }
        self.values.insert(value.clone());
    }
}

/// A shared value that is compared by its address.
#[derive(Debug, Clone)]
pub(crate) struct Shared<T>(pub Arc<T>);

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
