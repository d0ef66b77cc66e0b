//! One pass of a rollout over its nodes. Numbers, batch sizes, approvals and waivers belong to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{BatchState, digest};
use serde::{Deserialize, Serialize};

use super::{Outcome, Turn, is_default, stored_structs};

/// Why a run began.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Cause {
    Create,
    Edit,
    Reset,
    /// Drift was found after the run before it was complete.
    Repair,
    Rollback,
    /// The ledger was lost, and this is what the nodes tell of the run.
    Recovery,
}

/// Its fields lie among the account's in the JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Run {
    /// Absent in a ledger from before runs had causes.
    pub cause: Option<Cause>,
    /// Tells this run's ID from that of an earlier run of the same revision.
    #[serde(skip_serializing_if = "is_default")]
    pub tag: String,
    pub revision: String,
    /// What finished nodes have; see `Rollout::work`.
    pub work: String,
    /// A rollback passes the gates, until it is complete.
    #[serde(skip_serializing_if = "is_default")]
    pub waives_gates: bool,
    /// The work that a rollback undoes. Only the nodes that it has touched pass the gates; if it is empty, all do.
    #[serde(skip_serializing_if = "is_default")]
    pub undoes: String,
    /// What a gate was waiting for when `gates.timeout` ran out. It stops the run.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_gate: Option<String>,
    /// Every node was finished, and none has started since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_complete: bool,
    /// Some finished node has passed the gates that judge such nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub is_proven: bool,
    /// How many nodes that have finished in this run are queued again.
    #[serde(skip_serializing_if = "is_default")]
    pub reruns: usize,

    /// Counts the times that the numbering has started.
    pub epoch: u32,
    #[serde(rename = "nextOrder")]
    pub next_number: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub zero: Zero,
    /// A control-plane node has finished as number 0. No other gets that number, even if this one is run again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_zero_spent: bool,
    /// How many nodes have left their batch, which upstream's status shows.
    pub order_offset: u32,

    /// By compartment.
    pub batches: BTreeMap<String, Batches>,
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Finished nodes that the gates have yet to pass, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub probation: BTreeMap<String, Probation>,
}

/// Who gets number 0. Scripts give that node the step that one node takes for all, such as `kubeadm upgrade apply`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Zero {
    #[default]
    FirstNode,
    FirstControlPlaneNode,
    /// A worker came first, and has left it for the next control-plane node.
    Skipped,
}

stored_structs! {
    pub(crate) struct Batches {
        pub state: BatchState,
        /// How many this run has started.
        pub started: u32,
        /// Outcomes so far of the batch under way.
        pub succeeded: usize,
        pub failed: usize,
        /// The batch under way is of nodes that an earlier run had at work, so its size sets no pace.
        pub is_carried_over: bool,
        /// Since when a health gate has held the next batch.
        pub unhealthy_since: Option<Timestamp>,
    }

    pub(crate) struct Probation {
        /// A digest of the node's UID.
        pub node: String,
        pub finished: Timestamp,
        /// It is listed for its last turn alone, and may have been reset since.
        pub is_recovered: bool,
    }
}

impl Run {
    /// What an approval must name. It changes with any edit of the packages.
    pub fn id(&self, revision: &str) -> String {
        if self.tag.is_empty() { revision.into() } else { format!("{revision}-{}", self.tag) }
    }

    /// Voids every approval given so far.
    pub fn change_id(&mut self, salt: &str) {
        self.tag = digest(&format!("{} {} {salt}", self.tag, self.epoch));
    }

    /// Becomes the next run, in all but the numbering and the batch sizes.
    pub fn begin(&mut self, cause: Cause, salt: &str) {
        self.change_id(salt);
        self.cause = Some(cause);
        self.waives_gates = cause == Cause::Rollback;
        (self.is_complete, self.is_proven) = (false, false);
        (self.undoes, self.failed_gate) = Default::default();
        self.outcomes.clear();
        self.probation.clear();
        self.batches.values_mut().for_each(|batches| batches.started = 0);
    }

    /// What is still to come is not what was permitted: the waiver ends, and the batches may start small again.
    pub fn void_permission(&mut self, resets_batches: bool) {
        self.waives_gates = false;
        for batches in self.batches.values_mut().filter(|_| resets_batches) {
            (batches.state.last_batch_size, batches.is_carried_over) = (0, true);
        }
    }

    /// From now on the gates apply in the compartment.
    pub fn note_started(&mut self, compartment: &str) {
        let batches = self.batches.entry(compartment.into()).or_default();
        batches.started = batches.started.max(1);
    }

    pub fn has_started_a_batch(&self) -> bool {
        self.batches.values().any(|batches| batches.started > 0)
    }

    /// Back to the first batch size, with no failures counted.
    pub fn reset_batch_state(&mut self) {
        self.lift_gate_failure();
        for batches in self.batches.values_mut() {
            (batches.state, batches.succeeded, batches.failed) = (BatchState::default(), 0, 0);
        }
    }

    /// Returns whether a gate had failed.
    pub fn lift_gate_failure(&mut self) -> bool {
        self.batches.values_mut().for_each(|batches| batches.unhealthy_since = None);
        self.failed_gate.take().is_some()
    }

    pub fn restart_numbering(&mut self) {
        (self.epoch, self.next_number, self.order_offset) = (self.epoch + 1, 0, 0);
        self.is_zero_spent = false;
        self.forget_skipped_zero();
    }

    pub fn keep_zero_for_control_plane(&mut self, keeps: bool) {
        self.zero = match self.zero {
            _ if !keeps => Zero::FirstNode,
            Zero::FirstNode => Zero::FirstControlPlaneNode,
            kept => kept,
        };
    }

    pub fn forget_skipped_zero(&mut self) {
        if self.zero == Zero::Skipped {
            self.zero = Zero::FirstControlPlaneNode;
        }
    }

    /// A control-plane node has finished with this number.
    pub fn spend_number(&mut self, number: u32) {
        self.is_zero_spent |= number == 0;
    }

    /// The node that had this number has left without finishing, and without a change that is still to be verified.
    pub fn take_back_number(&mut self, number: u32) {
        if number == 0 && self.zero == Zero::FirstControlPlaneNode && !self.is_zero_spent {
            self.zero = Zero::Skipped;
        }
    }

    /// No node has used the number, or ever will. The next one gets it, unless a later one is taken.
    pub fn take_back_unused_number(&mut self, number: u32) {
        match number + 1 == self.next_number {
            true => self.next_number = number,
            false => self.take_back_number(number),
        }
    }

    /// Whether a node that comes back unchanged may have its earlier number again.
    pub fn keeps_number(&self, number: u32) -> bool {
        number > 0 || self.zero == Zero::FirstNode
    }

    pub fn take_number(&mut self, is_control_plane: bool) -> u32 {
        match self.zero {
            Zero::Skipped if is_control_plane => {
                self.zero = Zero::FirstControlPlaneNode;
                return 0;
            }
            Zero::FirstControlPlaneNode if self.next_number == 0 && !is_control_plane => {
                (self.zero, self.next_number) = (Zero::Skipped, 1);
            }
            _ => {}
        }
        self.next_number += 1;
        self.next_number - 1
    }

    /// Whether the turn ended before its node had heard of this run. It proves nothing of it, for good or ill.
    pub fn has_overtaken(&self, turn: &Turn) -> bool {
        turn.outcome.is_some() && turn.epoch < self.epoch
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }
}
