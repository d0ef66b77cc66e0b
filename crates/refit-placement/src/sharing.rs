//! Values that many objects have in common, and cheap ways to tell values apart.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::{Mutex, MutexGuard};

/// Stands in for a value as a key. At 64 bits, no two values in a cluster are expected to have the same.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Lets equal values share one allocation.
#[derive(Debug, Clone, Default)]
pub(crate) struct Interner<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
    /// The value that was last given, and the equal one that it got. Replicas that come in a row need no look-up.
    last: Option<[Arc<T>; 2]>,
}

impl<T: Hash + Eq> Interner<T> {
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some([given, known]) = &self.last
            && Arc::ptr_eq(given, value)
        {
            *value = known.clone();
            return;
        }
        let known = self.intern(value);
        self.last = Some([std::mem::replace(value, known.clone()), known]);
    }

    fn intern(&mut self, value: &Arc<T>) -> Arc<T> {
        if let Some(known) = self.values.get(value) {
            return known.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len() + 256;
        }
        self.values.insert(value.clone());
        value.clone()
    }
}

/// Stands in for a shared value as a key, for as long as someone holds the value.
pub fn address<T>(value: &Arc<T>) -> usize {
    Arc::as_ptr(value).addr()
}

/// What has been worked out and kept. Threads can share it, and a copy begins empty.
/// A thread that locks it twice waits for ever.
#[derive(Debug, Default)]
pub(crate) struct Memo<T>(Mutex<T>);

impl<T> Memo<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T: Default> Clone for Memo<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
