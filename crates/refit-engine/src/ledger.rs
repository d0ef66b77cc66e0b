//! The one record that all rollouts share. A node is admitted by a conditional write to it, so an
//! operator with a stale view cannot overspend: its write fails.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::BatchState;

use crate::digests::Digests;
use crate::record::{FORMAT, check_format, stored_structs};

/// The ConfigMap, in the operator's namespace, and its key.
pub const LEDGER_NAME: &str = "refit-ledger";
pub const LEDGER_KEY: &str = "ledger.json";

stored_structs! {
    pub struct Ledger {
        format: u32,
        pub(crate) tickets: u64,
        /// The one control-plane node that may be interrupted.
        pub(crate) control_plane: Option<String>,
        pub(crate) accounts: BTreeMap<String, Account>,
    }

    /// One rollout's part of the ledger.
    pub(crate) struct Account {
        pub uid: String,
        pub flavor: refit_api::Flavor,
        pub work: String,
        /// Of the packages' names and versions.
        pub versions: BTreeMap<String, String>,
        /// Counts the times that numbering has started.
        pub epoch: u32,
        pub next_order: u32,
        pub order_offset: u32,
        pub holds: BTreeMap<String, Hold>,
        pub batches: BTreeMap<String, Batches>,
        /// How long the last few nodes took, in seconds.
        pub durations: Vec<i64>,
        pub inherited: Option<Inheritance>,
    }

    /// A node's place in the budgets.
    pub(crate) struct Hold {
        /// A digest of the node's UID.
        pub node: String,
        pub ticket: u64,
        pub order: u32,
        pub since: Timestamp,
        /// The compartment whose batch it is a member of; none for a node that only finishes earlier work.
        pub batch: Option<String>,
    }

    pub(crate) struct Batches {
        pub state: BatchState,
        /// Batches started in this epoch.
        pub started: u32,
        /// Outcomes so far of the batch under way.
        pub succeeded: usize,
        pub failed: usize,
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
    }
}

impl Ledger {
    pub fn parse(text: &str) -> Result<Self, String> {
        let ledger: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        check_format(ledger.format)?;
        Ok(ledger)
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(&Self { format: FORMAT, ..self.clone() }).expect("a ledger is plain data")
    }

    /// Clears the batch state. Numbers stay taken, and nodes at work keep their place.
    pub fn reset_batches(&mut self, rollout: &str) {
        if let Some(account) = self.accounts.get_mut(rollout) {
            account.reset_batches();
            account.holds.values_mut().for_each(|hold| hold.batch = None);
            account.order_offset = 0;
            account.durations.clear();
        }
    }

    /// Also starts the numbering again.
    pub fn reset(&mut self, rollout: &str) {
        self.reset_batches(rollout);
        if let Some(account) = self.accounts.get_mut(rollout) {
            account.renumber();
        }
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = (&String, &String)> {
        self.accounts.iter().flat_map(|(rollout, account)| account.holds.keys().map(move |node| (node, rollout)))
    }
}

impl Account {
    pub fn reset_batches(&mut self) {
        for batches in self.batches.values_mut() {
            *batches = Batches { started: batches.started, ..Batches::default() };
        }
    }

    /// Nodes at work are the first of the new numbering, and its first batch.
    pub fn renumber(&mut self) {
        let mut holds: Vec<_> = self.holds.values_mut().collect();
        holds.sort_by_key(|hold| hold.order);
        for (order, hold) in (0..).zip(&mut holds) {
            hold.order = order;
        }
        for (name, batches) in &mut self.batches {
            batches.started = holds.iter().any(|hold| hold.batch.as_ref() == Some(name)).into();
        }
        (self.epoch, self.next_order, self.order_offset) = (self.epoch + 1, holds.len() as u32, 0);
        self.inherited = None;
    }

    /// The median, so that one node that waited for days does not close every window.
    pub fn seconds_per_node(&self) -> i64 {
        let mut sorted = self.durations.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied().unwrap_or(0)
    }
}
