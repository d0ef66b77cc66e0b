//! Durations as Go writes them.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A span such as `46s` or `1m30s`; never negative.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration {
    nanos: i64,
}

const SECOND: i64 = 1_000_000_000;
const UNITS: [(&str, i64); 7] =
    [("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1_000_000), ("us", 1000), ("µs", 1000), ("ns", 1)];

impl Duration {
    pub const fn from_secs(seconds: i64) -> Self {
        Self { nanos: if seconds < 0 { 0 } else { seconds.saturating_mul(SECOND) } }
    }

    pub fn secs(self) -> i64 {
        self.nanos / SECOND
    }

    pub fn secs_rounded_up(self) -> i64 {
        self.secs() + i64::from(self.nanos % SECOND > 0)
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// For a timeout, of which zero means that none is set.
    pub fn non_zero(self) -> Option<Self> {
        (!self.is_zero()).then_some(self)
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(SignedDuration::from_nanos(self.nanos)).unwrap_or(Timestamp::MAX)
    }

    pub fn before(self, end: Timestamp) -> Timestamp {
        end.checked_sub(SignedDuration::from_nanos(self.nanos)).unwrap_or(Timestamp::MIN)
    }
}

fn nanos(mut text: &str) -> Option<i64> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: i64 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_number(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_number).unwrap_or(rest.len()));
        let (_, unit) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 {
            return None;
        }
        let part = (format!("0.{fraction}").parse::<f64>().ok()? * *unit as f64).round() as i64;
        total = total.checked_add(format!("0{whole}").parse::<i64>().ok()?.checked_mul(*unit)?)?.checked_add(part)?;
        text = rest;
        if text.is_empty() {
            return Some(total);
        }
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanos = if text == "0" { Some(0) } else { nanos(text) };
        nanos.map(|nanos| Self { nanos }).ok_or_else(|| format!("{text:?} is not a duration such as 45s, 30m or 1h30m"))
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(duration.nanos.unsigned_abs())
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.nanos;
        for (name, unit) in UNITS {
            if left >= unit {
                write!(f, "{}{name}", left / unit)?;
                left %= unit;
            }
        }
        if self.is_zero() { f.write_str("0s") } else { Ok(()) }
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": super::wording::DURATION.regex})
    }
}
