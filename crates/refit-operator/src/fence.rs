//! The deadline that each request checks.
//!
//! An elector crate reports a lost lease through a channel, which a process that was frozen reads too late.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

/// How long a renewal lets this replica act; the rest of the lease is for requests on their way.
pub(crate) const GOOD_FOR: Duration = Duration::from_secs(10);

/// Both clocks are read, as the monotonic one stands still while a machine is suspended.
#[derive(Clone)]
pub(crate) struct Fence(Option<Arc<Mutex<Option<Renewal>>>>);

type Renewal = (Instant, SystemTime);

impl Fence {
    /// Without an election it is always open. With one, it is shut until the first renewal.
    pub fn new(elect: bool) -> Self {
        Self(elect.then(Arc::default))
    }

    pub fn needs_lease(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|renewed| {
            let renewed = *renewed.lock().expect("no holder panics");
            renewed.is_some_and(|(steady, wall)| {
                steady.elapsed() < GOOD_FOR && wall.elapsed().unwrap_or_default() < GOOD_FOR
            })
        })
    }

    pub fn set(&self, renewed: Option<Renewal>) {
        self.0.iter().for_each(|cell| *cell.lock().expect("no holder panics") = renewed);
    }
}
