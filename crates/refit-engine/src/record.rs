//! What Refit notes on a node beside the state annotation, whose format is Skyhook's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{Interrupt, Stage};
use serde::{Deserialize, Serialize};

use crate::digests::{Digests, digests};
use crate::wait::Wait;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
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
            $($(#[$meta])* #[serde(skip_serializing_if = "crate::record::is_default")] $field_vis $field: $type,)*
        }
    )*};
}
pub(crate) use stored_structs;

/// The version of the record's and the ledger's format. A later one is left alone.
pub(crate) const FORMAT: u32 = 1;

pub(crate) fn check_format(format: u32) -> Result<(), String> {
    if format > FORMAT { Err(format!("it has format {format}, from a newer Refit")) } else { Ok(()) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ending {
    Done,
    Failed,
    /// It could not go on, through no fault of the packages.
    Left,
}

stored_structs! {
    pub(crate) struct Record {
        pub format: u32,
        pub turn: Option<Turn>,
        pub packages: BTreeMap<String, Note>,
        pub interrupt: Option<Request>,
        pub drain: Option<DrainTimes>,
        /// The boot that the packages were applied in; kept only for `REAPPLY_ON_REBOOT`.
        pub boot: String,
        /// The upstream operator left work under way, and Refit has started none since.
        pub inherited: bool,
    }

    /// The node's side of an admission. The ledger frees a place only once the turn has ended here,
    /// and an ended turn permits nothing, so a place is never in use after it is freed.
    #[derive(Copy)]
    pub(crate) struct Turn {
        pub ticket: u64,
        pub epoch: u32,
        pub order: u32,
        pub ending: Option<Ending>,
        pub ended: Option<Timestamp>,
    }

    /// What the state entry of a package cannot say.
    pub(crate) struct Note {
        /// The version that was last started.
        pub version: String,
        /// The files that it was last given.
        pub config: Digests,
        /// Keys whose config interrupts have yet to run.
        pub changed: BTreeSet<String>,
        /// The package's own interrupt has run for this version.
        pub interrupted: bool,
        pub owes_post_interrupt: bool,
        /// Fixed when the uninstall ends, so that a later edit cannot strand it.
        pub uninstall_interrupt: Option<Interrupt>,
        pub run: Option<Run>,
    }

    /// A pod that should exist. It is stored before the pod is made, and names it.
    pub(crate) struct Run {
        pub id: String,
        /// The stages that have yet to pass.
        pub stages: Vec<Stage>,
        /// Of all that goes into the pod.
        pub fingerprint: String,
        /// When the stage began, or when the next attempt may.
        pub since: Timestamp,
        pub failed_attempts: u32,
        pub failure: Option<Wait>,
    }

    /// One interrupt, for all the packages that share it.
    pub(crate) struct Request {
        pub run: Run,
        /// The first part of the resource ID, which the agent keys its flags by.
        pub serial: String,
        pub interrupt: Option<Interrupt>,
        /// State keys; the carrier is the first.
        pub sharers: Vec<String>,
        pub boot: String,
        pub inherited: bool,
    }

    #[derive(Copy)]
    pub(crate) struct DrainTimes {
        pub cordoned: Timestamp,
        pub emptied: Option<Timestamp>,
    }
}

impl Record {
    pub fn parse(annotation: Option<&str>) -> Result<Self, String> {
        let record: Self = annotation.map_or(Ok(Self::default()), serde_json::from_str).map_err(|e| e.to_string())?;
        check_format(record.format)?;
        Ok(Self { format: 0, ..record })
    }

    pub fn into_annotation(self) -> Option<String> {
        (!is_default(&self))
            .then(|| serde_json::to_string(&Self { format: FORMAT, ..self }).expect("a record is plain data"))
    }

    pub fn is_open(&self) -> bool {
        self.turn.is_some_and(|turn| turn.ending.is_none())
    }

    pub fn ending(&self) -> Option<Ending> {
        self.turn?.ending
    }

    pub fn awaits_reboot(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Request::is_reboot)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.packages
            .values()
            .filter_map(|note| note.run.as_ref())
            .chain(self.interrupt.iter().map(|request| &request.run))
    }
}

impl Request {
    pub fn is_reboot(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_reboot)
    }
}

/// Whether the operator can use this record annotation.
pub fn is_readable_record(annotation: &str) -> bool {
    Record::parse(Some(annotation)).is_ok()
}

/// The failure that a record annotation holds.
pub fn recorded_failure(annotation: &str) -> Option<(refit_api::Reason, String)> {
    let failure = Record::parse(Some(annotation)).ok()?.runs().find_map(|run| run.failure.clone())?;
    Some((failure.reason, failure.message))
}

/// Whether the node of this record annotation has other packages, versions or files than `spec` asks for.
pub fn record_differs(annotation: &str, spec: &refit_api::Spec) -> bool {
    let record = Record::parse(Some(annotation)).unwrap_or_default();
    spec.packages.iter().any(|(name, package)| match record.packages.get(name) {
        note if package.is_marked_for_uninstall() => note.is_some(),
        Some(note) => note.version != package.version || note.config != digests(&package.config_map),
        None => true,
    })
}
