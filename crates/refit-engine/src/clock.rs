//! Times: when to look again, and how they are stored.

use jiff::Timestamp;

/// The earliest of the times at which something is worth another look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Alarm(pub Option<Timestamp>);

impl Alarm {
    pub fn set(&mut self, at: Timestamp) {
        self.0 = Some(self.0.map_or(at, |other| other.min(at)));
    }

    /// Whether `deadline` has come; if not, the alarm is set for it.
    pub fn has_passed(&mut self, deadline: Timestamp, now: Timestamp) -> bool {
        if deadline > now {
            self.set(deadline);
        }
        deadline <= now
    }
}

/// Kubernetes stores times to the second, and a value that is read back must compare equal.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
