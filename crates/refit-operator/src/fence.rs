//! The deadline that each request checks.
//!
//! An elector crate reports a lost lease through a channel, which a process that was frozen reads too late.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// How long a successful round lets this replica act; the rest of the lease is for requests on their way.
pub(crate) const GOOD_FOR: Duration = Duration::from_secs(10);

/// A time by both clocks, as the monotonic one stands still while a machine is suspended.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    steady: Instant,
    wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { steady: Instant::now(), wall: SystemTime::now() }
    }

    fn elapsed(self) -> Duration {
        self.steady.elapsed().max(self.wall.elapsed().unwrap_or_default())
    }
}

/// It is closed until it is first opened.
#[derive(Clone, Default)]
pub(crate) struct Fence(Arc<Mutex<Option<Moment>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        let opened = *self.0.lock();
        opened.is_some_and(|opened| opened.elapsed() < GOOD_FOR)
    }

    /// `began` is from before the round's first request, as what that read may have changed at once.
    pub fn open_from(&self, began: Moment) {
        *self.0.lock() = Some(began);
    }

    pub fn close(&self) {
        *self.0.lock() = None;
    }
}
