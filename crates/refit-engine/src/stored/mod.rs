//! What Refit stores in a cluster: a record on each node, a history for each rollout, and one ledger.
//!
//! The names in the JSON are fixed by the format. Fields may be added within a format, so the structs of
//! `stored_structs!` keep the fields that they do not know. History entries, failures and `BatchState` do not.

mod annotation;
mod checkpoint;
mod content;
mod history;
pub(crate) mod journal;
mod ledger;
mod record;
mod retry;
mod run;

use serde::de::DeserializeOwned;

pub use self::annotation::{RecordedFinding, record_given_back, recorded_findings};
pub use self::annotation::{is_readable_record, record_differs, recorded_failure, was_released};
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::content::Content;
pub use self::history::{ConfigMaps, HISTORY_KEYS, History, history_name};
pub(crate) use self::history::{HISTORY_KEY, Mark, PART_KEY, PackageSet, Packages, is_of_history, revision_of};
pub use self::journal::HistoryEntry;
pub(crate) use self::ledger::{
    Account, Inheritance, LostNode, Slot, UNKNOWN_COMPARTMENT, machine_ids, stored_compartment,
};
pub use self::ledger::{LEDGER_KEY, LEDGER_NAME, Ledger};
pub(crate) use self::record::{Arrivals, Baseline, Finding, Handover, LastChange, MOST_REPAIRS, Record, Release, Turn};
pub(crate) use self::record::{Attempt, Change, DrainTimes, InterruptOrder, Outcome, PackageRecord, Reapply};
pub use self::retry::{Retried, RetryScope};
pub(crate) use self::run::{Batches, Cause, Probation, Run};

/// The version of the record's and the ledger's format.
const FORMAT: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares stored structs: every field is optional on reading, and left out when it is zero.
macro_rules! stored_structs {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident {
        $($(#[$meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $vis struct $name {
            $($(#[$meta])* #[serde(skip_serializing_if = "super::is_default")] $field_vis $field: $type,)*
            #[serde(flatten)]
            pub(crate) unknown: serde_json::Map<String, serde_json::Value>,
        }
    )*};
}
use stored_structs;

/// Whether a record or a ledger was written by a newer Refit. Nothing may change or remove such a one.
pub fn is_later_format(text: &str) -> bool {
    format_of(text) > FORMAT
}

fn format_of(text: &str) -> u32 {
    #[derive(serde::Deserialize)]
    struct Head {
        format: u32,
    }
    serde_json::from_str::<Head>(text).map_or(0, |head| head.format)
}

/// A later format is named as the cause, whether or not it happens to parse.
fn parse<T: DeserializeOwned>(text: &str, format: impl Fn(&T) -> u32) -> Result<T, String> {
    match serde_json::from_str(text) {
        Ok(parsed) if format(&parsed) <= FORMAT => Ok(parsed),
        Err(error) if !is_later_format(text) => Err(error.to_string()),
        _ => Err(format!("it has format {}, from a newer Refit", format_of(text))),
    }
}
