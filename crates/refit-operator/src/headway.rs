//! Whether a watch is getting anywhere, and how long it pauses after an error.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Nothing is decided while a list is incomplete, so the pauses stay short. The jitter adds up to as much again.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub(crate) struct Headway {
    stalled_since: Option<Instant>,
    list: Option<List>,
    pauses: ExponentialBackoff,
}

/// A list that breaks off and starts again gets somewhere only once it has more objects than any earlier try.
#[derive(Default)]
struct List {
    objects: usize,
    most_objects: usize,
}

impl Headway {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Self { stalled_since: None, list: None, pauses: pauses.with_jitter().without_max_times().build() }
    }

    pub fn stalled_for(&self) -> Duration {
        self.stalled_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn is_listing(&self) -> bool {
        self.list.is_some()
    }

    pub fn begin_list(&mut self) {
        self.stalled_since.get_or_insert_with(Instant::now);
        self.list.get_or_insert_default().objects = 0;
    }

    pub fn list_one(&mut self) {
        let list = self.list.get_or_insert_default();
        list.objects += 1;
        if list.objects > list.most_objects {
            list.most_objects = list.objects;
            self.stalled_since = Some(Instant::now());
        }
    }

    /// Returns how long to pause.
    pub fn fail(&mut self) -> Duration {
        self.stalled_since.get_or_insert_with(Instant::now);
        self.pauses.next().unwrap_or(LONGEST_PAUSE)
    }

    /// The list is complete, or the watch works.
    pub fn recover(&mut self) {
        if self.stalled_since.is_some() {
            *self = Self::new();
        }
    }
}
