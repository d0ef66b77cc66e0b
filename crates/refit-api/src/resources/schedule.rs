//! Maintenance windows and freezes.

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use refit_placement::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;
use super::fields::spec_structs;

spec_structs! {
    pub struct Schedule {
        /// An IANA zone such as `Europe/Berlin`. Default UTC.
        pub time_zone: Option<String>,
        /// Nodes start only inside a window; none means always.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub windows: Vec<Window>,
        /// Times in which no node starts, window or not.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub freezes: Vec<Freeze>,
    }

    pub struct Window {
        /// A cron line of five fields, such as `0 21 * * FRI`.
        pub start: String,
        /// How long it stays open.
        pub duration: Duration,
    }

    pub struct Freeze {
        /// Its start, in RFC 3339.
        #[schemars(with = "String", extend("format" = "date-time"))]
        pub from: Timestamp,
        /// Its end.
        #[schemars(with = "String", extend("format" = "date-time"))]
        pub until: Timestamp,
    }
}

/// A checked [`Schedule`].
#[derive(Debug, Clone)]
pub struct Calendar {
    zone: TimeZone,
    windows: Vec<(Cron, Duration)>,
    freezes: Vec<Freeze>,
}

/// Whether a node may start, and if not, the next time at which one may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Open,
    Frozen(Option<Timestamp>),
    Shut(Option<Timestamp>),
    /// Open, but not for as long as a node takes.
    Closing(Option<Timestamp>),
}

/// Bounds each search, for schedules that never open or never close.
const MOST_STEPS: usize = 400;

impl Schedule {
    pub fn calendar(&self) -> Result<Calendar, Fault> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(name)
            .map_err(|_| Fault::new("timeZone", format!("{name:?} is not a time zone such as Europe/Berlin")))?;
        let windows = self.windows.iter().enumerate().map(|(i, Window { start, duration })| {
            let fault =
                |cause: String| Fault::new(format!("windows[{i}].start"), format!("cron line {start:?}: {cause}"));
            if start.split_whitespace().count() != 5 && !start.starts_with('@') {
                return Err(fault("needs five fields: minute, hour, day, month, weekday".into()));
            }
            if duration.is_zero() {
                return Err(Fault::new(format!("windows[{i}].duration"), "must be above zero"));
            }
            Ok((start.parse::<Cron>().map_err(|error| fault(error.to_string()))?, *duration))
        });
        if let Some(i) = self.freezes.iter().position(|freeze| freeze.until <= freeze.from) {
            return Err(Fault::new(format!("freezes[{i}].until"), "must be after from"));
        }
        Ok(Calendar { zone, windows: windows.collect::<Result<_, _>>()?, freezes: self.freezes.clone() })
    }
}

impl Calendar {
    /// The verdict at `now` for a node that takes `needed`.
    pub fn opening(&self, now: Timestamp, needed: Duration) -> Opening {
        let next = || self.next_opening(now, needed);
        if self.freeze_during(now, Duration::default()).is_some() {
            Opening::Frozen(next())
        } else if !self.stays_open(now, Duration::default()) {
            Opening::Shut(next())
        } else if !self.stays_open(now, needed) || self.freeze_during(now, needed).is_some() {
            Opening::Closing(next())
        } else {
            Opening::Open
        }
    }

    fn next_opening(&self, mut at: Timestamp, needed: Duration) -> Option<Timestamp> {
        for _ in 0..MOST_STEPS {
            at = match self.freeze_during(at, needed) {
                Some(freeze) => freeze.until,
                None if self.stays_open(at, needed) => return Some(at),
                None => self.windows.iter().filter_map(|(cron, _)| self.start_after(cron, at)).min()?,
            };
        }
        None
    }

    fn freeze_during(&self, start: Timestamp, span: Duration) -> Option<&Freeze> {
        self.freezes.iter().find(|freeze| freeze.from <= span.after(start) && start < freeze.until)
    }

    /// Whether one window lasts for the span, whatever the freezes. Windows that touch or overlap count as one.
    #[doc(hidden)]
    pub fn stays_open(&self, start: Timestamp, span: Duration) -> bool {
        let mut at = start;
        for _ in 0..MOST_STEPS {
            let ends = self.windows.iter().filter_map(|(cron, length)| {
                let began = self.start_after(cron, length.before(at)).filter(|began| *began <= at)?;
                Some(length.after(began))
            });
            match ends.max() {
                Some(end) if end >= span.after(start) => return true,
                Some(end) => at = end,
                None => return self.windows.is_empty(),
            }
        }
        true
    }

    fn start_after(&self, cron: &Cron, at: Timestamp) -> Option<Timestamp> {
        let at = Timestamp::from_second(at.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        Some(cron.find_next_occurrence(&at, false).ok()?.timestamp())
    }
}
