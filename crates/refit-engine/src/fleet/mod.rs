//! Decisions over a whole rollout: who may start, and what the status says.

mod accounts;
mod admission;
mod batch;
mod gates;
mod gauges;
mod notices;
mod room;
mod roster;
mod status;
mod unavailability;
mod upkeep;

pub(crate) use admission::{Admission, Leniency};
pub use gauges::Gauges;
pub(crate) use roster::{Roster, Signals, Standing};
pub(crate) use status::status_write;
pub(crate) use unavailability::Unavailability;
pub(crate) use upkeep::upkeep;
pub use upkeep::{HISTORY_KEYS, history_name};
