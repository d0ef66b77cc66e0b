//! When batches start and end. The `schedule` gate, the plan and the time left in a status all go by it.

use jiff::Timestamp;
use refit_api::{Calendar, Duration, Opening, Spec};

/// An approval, a gate on health and a wait for pods take no time here, as nobody can tell how much they will.
pub struct Timetable<'a> {
    calendar: Option<&'a Calendar>,
    soak: Duration,
    node_time: Duration,
}

impl<'a> Timetable<'a> {
    /// `calendar` is that of the spec's `schedule`. A batch lasts `node_time`, as its nodes go side by side.
    pub fn new(spec: &Spec, calendar: Option<&'a Calendar>, node_time: Duration) -> Self {
        Self { calendar, soak: spec.gates.as_ref().and_then(|gates| gates.soak).unwrap_or_default(), node_time }
    }

    /// Whether a batch can start then.
    pub(crate) fn opening(&self, now: Timestamp) -> Opening {
        self.calendar.map_or(Opening::Open, |calendar| calendar.opening(now, self.node_time))
    }

    pub(crate) fn end(&self, start: Timestamp) -> Timestamp {
        self.node_time.after(start)
    }

    pub(crate) fn end_of_soak(&self, end: Timestamp) -> Timestamp {
        self.soak.after(end)
    }

    /// Whether one window lasts from the first time to the second.
    pub(crate) fn stays_open(&self, from: Timestamp, until: Timestamp) -> bool {
        let span = Duration::from_secs(until.duration_since(from).as_secs());
        self.calendar.is_none_or(|calendar| calendar.stays_open(from, span))
    }

    /// When the last of these batches ends; `None` if no window is long enough. The first may be under way already.
    pub fn finish(&self, now: Timestamp, batches: usize, is_under_way: bool) -> Option<Timestamp> {
        let (mut earliest, mut end) = (now, now);
        for batch in 0..batches {
            let start = match self.opening(earliest) {
                _ if batch == 0 && is_under_way => now,
                Opening::Open => earliest,
                Opening::Frozen(next) | Opening::Shut(next) | Opening::Closing(next) => next?,
            };
            end = self.end(start);
            earliest = self.end_of_soak(end);
        }
        Some(end)
    }
}
