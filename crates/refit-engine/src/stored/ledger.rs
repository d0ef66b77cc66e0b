//! The one record that all rollouts share. A node is admitted by a conditional write to it, so no two
//! admissions can spend the same place.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{DEFAULT_COMPARTMENT, digest};
use refit_placement::Node;

use super::{Cause, Checkpoint, FORMAT, Outcome, Retried, RetryScope, Run, retry, stored_structs};
use crate::digests::Digests;

/// The ConfigMap, in the operator's namespace, and its key.
pub const LEDGER_NAME: &str = "refit-ledger";
pub const LEDGER_KEY: &str = "ledger.json";
/// That of a lost node which may be of any. No policy can have this name.
pub(crate) const UNKNOWN_COMPARTMENT: &str = "(unknown)";
/// A ConfigMap holds 1 MiB; the rest is left for what does not grow with the nodes.
const MOST_BYTES: usize = 900 << 10;

stored_structs! {
    pub struct Ledger {
        format: u32,
        /// Counts the operator's writes and the resets, so that it can tell a ledger that is put back from a backup.
        pub(crate) writes: u64,
        /// The last ticket given out. Each admission gets a higher one.
        pub(crate) tickets: u64,
        /// The one control-plane node that may be interrupted.
        pub(crate) control_plane: Option<String>,
        pub(crate) accounts: BTreeMap<String, Account>,
    }

    /// One rollout's part of the ledger.
    pub(crate) struct Account {
        pub uid: String,
        pub flavor: refit_api::Flavor,
        #[serde(flatten)]
        pub run: Run,
        /// By the name of the node.
        #[serde(rename = "holds")]
        pub slots: BTreeMap<String, Slot>,
        pub lost: Vec<LostNode>,
        /// The nodes that `refit retry` has named, until each has gone on.
        pub retries: BTreeSet<String>,
        /// The rollback annotation that has had its run.
        pub spent_rollback: Option<String>,
        /// How long the last few nodes took, in seconds.
        pub durations: Vec<i64>,
        pub inherited: Option<Inheritance>,
        /// The rollout's `division` when its batches were last counted.
        pub division: Option<String>,
    }

    /// A node's place in the limits.
    pub(crate) struct Slot {
        /// A digest of the node's UID.
        pub node: String,
        /// A digest of its provider ID, or else of its machine ID.
        pub machine: String,
        pub ticket: u64,
        #[serde(rename = "order")]
        pub number: u32,
        pub since: Timestamp,
        /// The compartment whose batch it is a member of; none for a node that only finishes earlier work.
        pub batch: Option<String>,
        /// The compartment, if it is in no batch.
        pub compartment: String,
        pub domain: String,
        pub control_plane: bool,
        /// The other rollouts that selected the node. It counts for them too, if its labels or its Node go.
        pub peers: Vec<String>,
        /// Once set, the slot is no longer in use. It stays while the node is unverified, to notice its deletion.
        pub outcome: Option<Outcome>,
        /// The outcome has been counted, and yet the turn goes on, as its interrupt is outstanding.
        pub is_counted_early: bool,
        /// The ticket of the lost turn that this one starts over, as it is not known how far that had come.
        pub replays: Option<u64>,
        /// What to put back on a Node that has registered again.
        pub checkpoint: Option<Checkpoint>,
    }

    /// A Node that was deleted in mid-change. It keeps its place.
    pub(crate) struct LostNode {
        pub name: String,
        pub slot: Slot,
        pub since: Timestamp,
        /// It was not back in time.
        pub has_failed: bool,
        /// Its machine has registered since, and waits for `refit retry`.
        pub is_back: bool,
        /// It is known from an old ledger or from the status, and its place may long have gone to another node.
        pub is_doubtful: bool,
    }

    /// What the upstream operator's status and ConfigMaps said before Refit overwrote them.
    pub(crate) struct Inheritance {
        /// `<rollout>-<uid>-<generation>` of its interrupts.
        pub serial: String,
        /// By state key.
        pub configs: BTreeMap<String, Digests>,
        pub config_updates: BTreeMap<String, Vec<String>>,
        /// Nodes that have booted since it last looked.
        pub rebooted: BTreeSet<String>,
        /// The members of its batch that have yet to get a slot, with their numbers.
        pub batch: BTreeMap<String, u32>,
    }
}

impl Ledger {
    /// `None` also while the account of that name is still that of an earlier rollout.
    pub(crate) fn account_of(&self, rollout: &crate::Rollout) -> Option<&Account> {
        self.accounts.get(&rollout.name).filter(|account| account.uid == rollout.uid)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        super::parse(text, |ledger: &Self| ledger.format)
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(&Self { format: FORMAT, ..self.clone() }).expect("a ledger is plain data")
    }

    /// Clears the batch state. Numbers stay taken, and nodes at work keep their place.
    pub fn reset_batches(&mut self, rollout: &str) {
        if let Some(account) = self.accounts.get_mut(rollout) {
            account.run.reset_batch_state();
            account.run.order_offset = 0;
            account.slots.values_mut().for_each(Slot::leave_batch);
            account.durations.clear();
        }
    }

    /// Like [`Self::reset_at`]. Of a ledger that is put back from a backup, it can make the same run a second time.
    pub fn reset(&mut self, rollout: &str) {
        self.reset_at(rollout, Timestamp::UNIX_EPOCH);
    }

    /// Clears the batch state, and begins a new run with its own numbers and approvals.
    pub fn reset_at(&mut self, rollout: &str, now: Timestamp) {
        self.reset_batches(rollout);
        // A backup from just before must not pass for this ledger. A count that was dropped stays so.
        self.writes += u64::from(self.writes > 0);
        if let Some(account) = self.accounts.get_mut(rollout) {
            account.begin_run(Cause::Reset, &format!("{} {now}", self.tickets));
        }
    }

    /// Has the operator try the `failed` nodes again, and lifts the rollout's stop. `nodes` are all of the cluster's.
    pub fn retry(&mut self, rollout: &str, failed: &[String], nodes: &[Node], scope: RetryScope) -> Retried {
        self.accounts.get_mut(rollout).map(|account| retry::apply(account, failed, nodes, scope)).unwrap_or_default()
    }

    /// How many more bytes its nodes may take.
    pub(crate) fn bytes_left(&self) -> usize {
        MOST_BYTES.saturating_sub(self.accounts.values().map(Account::bytes).sum())
    }
}

impl Account {
    /// The slots that are in use.
    pub fn active_slots(&self) -> impl Iterator<Item = (&String, &Slot)> {
        self.slots.iter().filter(|(_, slot)| slot.is_active())
    }

    /// With those of the lost nodes.
    pub fn all_slots(&self) -> impl Iterator<Item = (&String, &Slot)> {
        self.slots.iter().chain(self.lost.iter().map(|lost| (&lost.name, &lost.slot)))
    }

    pub fn has_active_slot(&self, node: &str) -> bool {
        self.slots.get(node).is_some_and(Slot::is_active)
    }

    /// Nodes at work are the first of the new numbering, and the new run's first batch.
    pub fn begin_run(&mut self, cause: Cause, salt: &str) {
        self.run.begin(cause, salt);
        self.run.restart_numbering();
        let at_work = self.slots.values_mut().filter(|slot| slot.is_active() || slot.is_counted_early);
        let mut slots: Vec<_> = at_work.chain(self.lost.iter_mut().map(|lost| &mut lost.slot)).collect();
        slots.sort_by_key(|slot| slot.number);
        for slot in slots {
            slot.number = self.run.take_number(slot.control_plane);
            if slot.is_active() {
                let batches = self.run.batches.entry(slot.compartment().into()).or_default();
                (batches.started, batches.is_carried_over) = (1, true);
            }
        }
        self.inherited = None;
    }

    /// The median, so that one node that waited for days does not close every window.
    pub fn seconds_per_node(&self) -> i64 {
        let mut sorted = self.durations.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied().unwrap_or(0)
    }

    fn bytes(&self) -> usize {
        let probation = self.run.probation.keys().chain(&self.retries).map(|name| name.len() + 70);
        self.all_slots().map(|(name, slot)| slot.bytes(name)).chain(probation).sum()
    }
}

impl LostNode {
    /// As after the loss of the ledger.
    pub fn is_known_by_name_only(&self) -> bool {
        self.slot.node.is_empty()
    }

    /// The Node that its machine has registered, if it has.
    pub fn returned<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> Option<&'a Node> {
        // Machines that were cloned from one image can share a machine ID, so an older node is never taken for it.
        let is_candidate = |node: &&Node| node.name == self.name || node.created >= self.slot.since;
        let is_the_machine =
            |node: &&Node| digest(&node.uid) == self.slot.node || machine_ids(node).any(|id| id == self.slot.machine);
        let matches: Vec<_> = nodes.into_iter().filter(is_candidate).filter(is_the_machine).collect();
        match matches[..] {
            [only] => Some(only),
            _ => matches.into_iter().find(|node| node.name == self.name),
        }
    }
}

/// As a slot and a turn store it: the default compartment is left out.
pub(crate) fn stored_compartment(name: &str) -> String {
    if name == DEFAULT_COMPARTMENT { String::new() } else { name.into() }
}

/// The names by which the node's machine is known, the surer one first.
pub(crate) fn machine_ids(node: &Node) -> impl Iterator<Item = String> {
    let ids = [("provider", &node.provider_id), ("machine", &node.machine_id)];
    ids.into_iter().filter(|(_, id)| !id.is_empty()).map(|(kind, id)| digest(&format!("{kind} {id}")))
}

impl Slot {
    pub fn is_active(&self) -> bool {
        self.outcome.is_none()
    }

    /// Whether it is that of a lost node whose machine has registered again.
    pub fn is_for_returned(&self) -> bool {
        self.checkpoint.is_some() || self.replays.is_some()
    }

    pub fn compartment(&self) -> &str {
        match &self.batch {
            Some(name) => name,
            None if self.compartment.is_empty() => DEFAULT_COMPARTMENT,
            None => &self.compartment,
        }
    }

    /// One whose compartment is not known is in the batches of all.
    pub fn is_in_batch_of(&self, compartment: &str) -> bool {
        self.batch.as_ref().is_some_and(|name| name == compartment || name == UNKNOWN_COMPARTMENT)
    }

    pub fn move_to(&mut self, compartment: &str) {
        match &mut self.batch {
            Some(name) => *name = compartment.into(),
            None => self.compartment = stored_compartment(compartment),
        }
    }

    pub fn join_batch(&mut self) {
        self.batch = Some(self.compartment().into());
        self.compartment.clear();
    }

    pub fn leave_batch(&mut self) {
        if let Some(name) = self.batch.take() {
            self.compartment = name;
        }
    }

    /// About what it takes as JSON.
    pub fn bytes(&self, node: &str) -> usize {
        let texts = node.len() + self.compartment().len() + self.domain.len();
        let peers: usize = self.peers.iter().map(|peer| peer.len() + 12).sum();
        140 + texts + peers + self.checkpoint.as_ref().map_or(0, Checkpoint::bytes)
    }
}
