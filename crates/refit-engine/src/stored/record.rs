//! What Refit stores on a node beside the state annotation, whose format is Skyhook's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{Interrupt, Stage, keys};
use refit_placement::Node;
use serde::{Deserialize, Serialize};

use super::{Content, FORMAT, is_default, stored_structs};
use crate::digests::Digests;
use crate::wait::Wait;

/// A package that still differs after this many in a row is left alone.
pub(crate) const MOST_REPAIRS: u32 = 3;

/// How a turn has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Outcome {
    #[serde(rename = "done")]
    Succeeded,
    /// The node has the packages, and needed no turn for that.
    AlreadyMatched,
    Failed,
    /// The Node was deleted in mid-change. Only the ledger can hold this.
    Lost,
    /// It could not go on, through no fault of the packages.
    #[serde(rename = "left")]
    Withdrawn,
}

/// What has been done to the host since it was last verified.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Change {
    #[default]
    None,
    Begun,
    Interrupted,
}

/// The packages that a reboot has undone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Reapply {
    /// Another rollout asked for the reboot. If those that reboot ran again, the two would never end.
    ThoseThatDoNotReboot,
    All,
}

/// How far a `manual` interrupt has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Handover {
    #[default]
    NotYet,
    /// The node has been seen to be empty, and is a person's now.
    Given,
    Released,
}

stored_structs! {
    pub(crate) struct Record {
        pub format: u32,
        pub turn: Option<Turn>,
        pub change: Change,
        pub packages: BTreeMap<String, PackageRecord>,
        /// The packages of which some version has begun on the drained node, and has yet to pass its checks.
        pub unchecked: BTreeSet<String>,
        pub interrupt: Option<InterruptOrder>,
        pub drain: Option<DrainTimes>,
        /// The boot that the packages were applied in; kept only for `REAPPLY_ON_REBOOT`.
        pub boot: String,
        /// Set from a reboot until the rollout is able to act on it.
        pub reapply: Option<Reapply>,
        /// The upstream operator left work under way, and Refit has started none since.
        pub inherited: bool,
        /// Digests of the names of the images that `prePull` has put on the node for this change.
        pub pulled: BTreeSet<String>,
        /// The kubelet has refused the pod that pulls them.
        pub skips_pull: bool,
        pub baseline: Option<Baseline>,
        pub release: Option<Release>,
        pub last_change: Option<LastChange>,
        /// A pod that packages shared has failed, so each gets its own for the rest of this change.
        pub goes_singly: bool,
        /// By package. One whose last checks have passed has none.
        pub findings: BTreeMap<String, Finding>,
        /// How often each package has been repaired since its drift checks last passed.
        pub repairs: BTreeMap<String, u32>,
    }

    /// What a package's checks have found outside a turn.
    pub(crate) struct Finding {
        /// What was checked; see `Package::content`.
        pub content: String,
        pub differences: Vec<String>,
        /// The boot in which those were found.
        pub boot: String,
        /// Why the checks could not run the last time.
        pub error: Option<String>,
    }

    /// The change whose step began last on the node.
    pub(crate) struct LastChange {
        pub revision: String,
        pub work: String,
        /// What the node had before it, and before any earlier change that it left unfinished.
        pub before: Content,
        /// The node passed the checks, so no step was needed.
        pub is_matched: bool,
    }

    /// What `verify` compares the node with. It is taken before the change, and kept until the node is verified.
    pub(crate) struct Baseline {
        /// Those that had a Ready pod here, as `namespace/name`.
        pub daemon_sets: BTreeSet<String>,
        pub allocatable: BTreeMap<String, i64>,
        /// When the packages were finished.
        pub compared_since: Option<Timestamp>,
        /// Since when the node has been seen to pass.
        pub passing_since: Option<Timestamp>,
        /// Steps have run since, in a turn whose drain was released.
        pub is_kept: bool,
    }

    /// The last time that a drain timed out and the node was given back.
    pub(crate) struct Release {
        pub count: u32,
        pub time: Timestamp,
        pub work: String,
        pub cause: String,
    }

    /// The node's side of an admission. The ledger frees a slot only once the turn has ended here,
    /// and an ended turn permits nothing, so a slot is never in use after it is freed.
    ///
    /// It repeats enough of the slot and the run to rebuild them if the ledger is lost.
    pub(crate) struct Turn {
        pub ticket: u64,
        pub epoch: u32,
        #[serde(rename = "order")]
        pub number: u32,
        pub work: String,
        /// How many batches its compartment had started.
        pub batch: u32,
        /// Where the node counts until it is verified, whatever becomes of its labels.
        pub compartment: String,
        pub domain: String,
        pub peers: Vec<String>,
        /// A package has left the spec in the middle of a step or an interrupt, and no step has begun since.
        pub is_cut_short: bool,
        /// How many reboots it has ordered.
        pub reboots: u32,
        #[serde(rename = "ending")]
        pub outcome: Option<Outcome>,
        pub ended: Option<Timestamp>,
    }

    /// What the state entry of a package cannot say.
    pub(crate) struct PackageRecord {
        /// The version that was last started.
        pub version: String,
        /// The files that it was last given.
        pub config: Digests,
        /// Keys whose config interrupts have yet to run.
        pub changed: BTreeSet<String>,
        /// The package's own interrupt has run for this version.
        pub interrupted: bool,
        /// Its last interrupt was one for its files alone, so an `interrupt` that is added has yet to run.
        pub had_config_interrupt: bool,
        pub owes_post_interrupt: bool,
        /// The node has only ever matched it: no step has run.
        pub is_spared: bool,
        /// A reboot has undone it while it was to be uninstalled. If it is wanted again, it is applied again.
        pub is_undone: bool,
        /// Fixed when the uninstall ends, so that a later edit cannot strand it.
        pub uninstall_interrupt: Option<Interrupt>,
        #[serde(rename = "run")]
        pub attempt: Option<Attempt>,
    }

    /// A pod that should exist. It is stored before the pod is made, and names it.
    pub(crate) struct Attempt {
        pub id: String,
        /// The stages that have yet to pass.
        pub stages: Vec<Stage>,
        /// Of all that goes into the pod.
        pub fingerprint: String,
        /// When the stage began, or when it may be tried again.
        pub since: Timestamp,
        pub failed_attempts: u32,
        /// How often the kubelet has evicted its pod, which is no fault of the package.
        pub evictions: u32,
        pub failure: Option<Wait>,
        /// The other `host` packages that its pod installs first.
        pub riders: Vec<String>,
    }

    /// One interrupt, for all the packages that share it.
    pub(crate) struct InterruptOrder {
        #[serde(rename = "run")]
        pub attempt: Attempt,
        /// The first part of the resource ID, which the agent keys its flags by.
        pub serial: String,
        pub interrupt: Option<Interrupt>,
        /// State keys; the first is the package that the pod is named for.
        pub sharers: Vec<String>,
        /// The boot that it was ordered in.
        pub boot: String,
        /// It may have been carried out before `boot` was noted: by upstream, or in a turn that was lost.
        pub inherited: bool,
        /// Since when it is no longer wanted. The host may have had it all the same.
        pub called_off: Option<Timestamp>,
        pub handover: Handover,
    }

    pub(crate) struct DrainTimes {
        pub cordoned: Timestamp,
        pub emptied: Option<Timestamp>,
        /// By workload.
        pub arrivals: BTreeMap<String, Arrivals>,
    }

    /// The pods of one workload that have landed on the node in spite of its cordon.
    pub(crate) struct Arrivals {
        pub rounds: u32,
        /// Digests of the UIDs of those that were last seen.
        pub pods: BTreeSet<String>,
    }
}

impl Record {
    pub fn parse(annotation: Option<&str>) -> Result<Self, String> {
        let Some(text) = annotation else { return Ok(Self::default()) };
        let record: Self = super::parse(text, |record: &Self| record.format)?;
        Ok(Self { format: 0, ..record })
    }

    /// As it is stored on the node.
    pub fn of(node: &Node, rollout: &str) -> Result<Self, String> {
        Self::parse(node.annotations.get(&keys::record(rollout)).map(String::as_str))
    }

    pub fn into_annotation(self) -> Option<String> {
        if is_default(&self) {
            return None;
        }
        Some(serde_json::to_string(&Self { format: FORMAT, ..self }).expect("a record is plain data"))
    }

    pub fn has_open_turn(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.outcome.is_none())
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.turn.as_ref()?.outcome
    }

    pub fn is_unverified(&self) -> bool {
        self.change != Change::None
    }

    /// Whether the step that began last on the node was of this work.
    pub fn is_touched_by(&self, work: &str) -> bool {
        self.last_change.as_ref().is_some_and(|change| change.work == work)
    }

    /// How the node was last found to differ from this content of a package.
    pub fn differences(&self, package: &str, content: &str) -> &[String] {
        let finding = self.findings.get(package).filter(|finding| finding.content == content);
        finding.map_or(&[], |finding| &finding.differences)
    }

    pub fn has_repairs_left(&self, package: &str) -> bool {
        self.repairs.get(package).is_none_or(|count| *count < MOST_REPAIRS)
    }

    /// The attempts at steps, each with the name of its package.
    pub fn attempts(&self) -> impl Iterator<Item = (&String, &Attempt)> {
        self.packages.iter().filter_map(|(name, package)| Some((name, package.attempt.as_ref()?)))
    }

    pub fn attempt(&self, package: &str) -> Option<&Attempt> {
        self.packages.get(package)?.attempt.as_ref()
    }
}

impl InterruptOrder {
    pub fn is_reboot(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_reboot)
    }

    pub fn is_manual(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_manual)
    }

    /// Whether a new boot ID is no surprise.
    pub fn may_reboot(&self) -> bool {
        self.is_reboot() || self.is_manual()
    }
}
