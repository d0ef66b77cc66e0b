//! The status of a Skyhook or NodeWright.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use super::fields::is_default;
use super::{NodeState, Reason};

/// Declares structs that leave their zero values out, but for the fields marked `always`.
macro_rules! status_structs {
    ($($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$meta:meta])* pub $field:ident: $type:ty,)*
        $(always $(#[$kept_meta:meta])* pub $kept:ident: $kept_type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$meta])* #[serde(default, skip_serializing_if = "is_default")] pub $field: $type,)*
            $($(#[$kept_meta])* #[serde(default)] pub $kept: $kept_type,)*
        }
    )*};
}

/// How a node stands in a rollout, or a rollout as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[derive(Display, EnumIter, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Progress {
    Complete,
    InProgress,
    Blocked,
    Erroring,
    Waiting,
    Paused,
    Disabled,
    #[default]
    Unknown,
}

status_structs! {
    /// How far the rollout has come. Per-node maps are whole up to 250 nodes, and list only unfinished ones beyond.
    pub struct Status {
        /// The rollout as a whole.
        pub status: Option<Progress>,
        /// The last generation that the operator has taken in.
        pub observed_generation: i64,
        /// `Ready` is true when every selected node is finished.
        pub conditions: Vec<StatusCondition>,
        /// Why nodes are not moving.
        pub waits: Vec<Wait>,
        /// What may not be as intended.
        pub warnings: Vec<String>,
        /// The limit on unavailable nodes, and who uses it up.
        pub unavailable: Option<Unavailable>,
        /// How many nodes have each status.
        pub node_counts: BTreeMap<String, usize>,
        /// Each node's status.
        pub node_status: BTreeMap<String, Progress>,
        /// A copy of each node's state annotation.
        pub node_state: BTreeMap<String, NodeState>,
        /// Each node's boot ID.
        pub node_boot_ids: BTreeMap<String, String>,
        /// The unfinished members of the batch, and when each joined.
        #[schemars(with = "BTreeMap<String, String>")]
        pub node_priority: BTreeMap<String, Timestamp>,
        /// How many nodes have left `nodePriority`.
        pub node_order_offset: u32,
        /// For each package, the keys of its latest config change.
        pub config_updates: BTreeMap<String, Vec<String>>,
        /// The progress of each compartment.
        pub compartment_statuses: BTreeMap<String, CompartmentStatus>,
        /// `name|version` of the spec's packages that some node has. The update rules read it.
        #[schemars(length(max = 100), inner(length(max = 104)))]
        pub installed_packages: Vec<String>,
        /// A fingerprint of the packages.
        pub revision: String,
        /// The pass over the nodes that is under way, or was the last.
        pub run: Option<RunStatus>,
        /// Complete nodes that ran nothing, as upstream or an earlier rollout of this name had done it.
        pub inherited_nodes: usize,
        /// Unfinished nodes that `skipUnavailable` passes over; the first 100.
        pub skipped_nodes: Vec<String>,
        /// Set while the spec names packages that have been rolled back.
        pub rollback: Option<RollbackStatus>,
        /// How many nodes have been found to differ from packages that they had finished.
        pub drifted_nodes: usize,
        /// What differs, by node; the first 100.
        pub drift: BTreeMap<String, String>,
        /// The batch after which the rollout waits for `refit approve`.
        pub awaiting_approval: Option<u32>,
        /// When the schedule next lets a node start.
        #[schemars(with = "Option<String>")]
        pub next_window: Option<Timestamp>,
        /// The measured time that a node takes.
        pub seconds_per_node: i64,
        /// Where the package pods and the ledger are.
        pub operator_namespace: String,
        always
        /// Nodes that are in progress or erroring.
        pub nodes_in_progress: usize,
        always
        /// Complete nodes out of selected ones.
        pub complete_nodes: String,
        always
        /// The packages, as `name:version`.
        pub package_list: String,
    }

    pub struct RunStatus {
        /// What an approval names.
        pub id: String,
        /// `create`, `edit`, `reset`, `repair`, `rollback` or `recovery`.
        pub cause: String,
        /// How many turns have ended in each way.
        pub outcomes: BTreeMap<String, usize>,
        /// What a gate was waiting for when `gates.timeout` ran out, which has stopped the run.
        pub failed_gate: Option<String>,
        /// The first few finished nodes that were deleted before the gates had passed them.
        pub deleted_nodes: Vec<String>,
    }

    pub struct RollbackStatus {
        /// The revision that has been rolled back.
        pub revision: String,
        /// Why.
        pub message: String,
        /// Who asked for it, or `onFailure`.
        pub by: String,
        /// `name|version` of the packages that are served in its place. The update rules read it.
        #[schemars(length(max = 200), inner(length(max = 104)))]
        pub packages: Vec<String>,
        /// The packages that the revision added, and that cannot be uninstalled.
        pub not_undone: Vec<String>,
        /// Every node that the revision had touched is back.
        pub finished: bool,
    }

    pub struct StatusCondition {
        pub observed_generation: i64,
        always #[serde(rename = "type")] pub kind: String,
        always pub status: String,
        always pub reason: String,
        always pub message: String,
        always #[schemars(with = "String")] pub last_transition_time: Timestamp,
    }

    pub struct Wait {
        pub message: String,
        /// The first few of the nodes that wait.
        pub nodes: Vec<String>,
        /// Set if the wait holds for every node of this compartment that has not started.
        pub compartment: String,
        always #[schemars(with = "String")] pub reason: Reason,
        always pub count: usize,
        always #[schemars(with = "String")] pub since: Timestamp,
    }

    pub struct Unavailable {
        /// The first few of them, each with its cause.
        pub nodes: Vec<String>,
        always pub limit: usize,
        always pub count: usize,
    }

    pub struct CompartmentStatus {
        pub batch_state: Option<BatchState>,
        always pub matched: usize,
        always pub ceiling: usize,
        always pub in_progress: usize,
        always pub completed: usize,
        always pub progress_percent: usize,
    }

    pub struct BatchState {
        pub current_batch: u32,
        pub consecutive_failures: u32,
        pub completed_nodes: usize,
        pub failed_nodes: usize,
        pub last_batch_size: usize,
        pub should_stop: bool,
        pub last_batch_failed: bool,
    }
}

impl Wait {
    /// The nodes that wait, as `a, b and 3 more`.
    pub fn who(&self) -> String {
        const SHOWN: usize = 3;
        let shown = &self.nodes[..self.nodes.len().min(SHOWN)];
        match self.count.saturating_sub(shown.len()) {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&StatusCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
