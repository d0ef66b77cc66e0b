//! Decisions over a whole rollout: who may start, and what the status says.

mod accounts;
mod admission;
mod batch;
mod gates;
mod gauges;
mod notices;
mod roster;
mod status;
mod upkeep;

pub(crate) use admission::{Admission, Leniency, Unavailability};
pub use gauges::Gauges;
pub(crate) use roster::{Roster, Signals, Standing};
pub(crate) use status::status_write;
pub(crate) use upkeep::upkeep;
pub use upkeep::{HISTORY_KEYS, history_name};
