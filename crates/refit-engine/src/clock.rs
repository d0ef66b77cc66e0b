//! The time of one decision, and when that decision is worth making again.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};

/// It remembers the earliest deadline that it was asked about, so that no wait for a time lacks its alarm.
pub(crate) struct Clock {
    pub now: Timestamp,
    alarm: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, alarm: Cell::new(None) }
    }

    pub fn has_passed(&self, deadline: Timestamp) -> bool {
        if deadline > self.now {
            self.wake_at(deadline);
        }
        deadline <= self.now
    }

    pub fn wake_at(&self, time: Timestamp) {
        self.alarm.set(earliest(self.alarm.get(), Some(time)));
    }

    pub fn alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }
}

pub(crate) fn earliest(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}

/// Kubernetes stores times to the second, and a value that is read back must compare equal.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// As a message shows it.
pub(crate) fn to_the_second(time: Timestamp) -> String {
    whole_seconds(time).to_string()
}

/// A pause that is `first` long, and doubles that many times until it is `longest`.
pub(crate) fn doubled(first: SignedDuration, times: u32, longest: SignedDuration) -> SignedDuration {
    first.saturating_mul(2_i32.saturating_pow(times)).min(longest)
}
