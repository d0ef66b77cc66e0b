//! The nodes that are out, and why.

use std::collections::BTreeMap;

use refit_placement::Node;

use crate::Ledger;

/// Each node that is in the hands of a rollout, with the rollout's name.
pub(crate) type Held = BTreeMap<String, String>;

#[derive(Default)]
pub(crate) struct Unavailability {
    /// By what is on the node, whatever the ledger says.
    pub holders: Held,
    /// Not Ready, or cordoned.
    pub down: BTreeMap<String, &'static str>,
}

impl Unavailability {
    /// Returns whether that is news.
    pub fn note(&mut self, name: &str, node: Option<&Node>) -> bool {
        let cause = match node {
            Some(node) if !node.is_ready() => Some("not Ready"),
            Some(node) if node.unschedulable => Some("cordoned"),
            _ => None,
        };
        let before = match cause {
            Some(cause) => self.down.insert(name.into(), cause),
            None => self.down.remove(name),
        };
        before != cause
    }

    /// By the nodes and the ledger together.
    pub fn held(&self, ledger: &Ledger) -> Held {
        let mut held = self.holders.clone();
        for (rollout, account) in &ledger.accounts {
            held.extend(account.active_slots().map(|(node, _)| (node.clone(), rollout.clone())));
        }
        held
    }

    /// Every unavailable node among those that pass `counts`, as `name (cause)`.
    pub fn describe(&self, held: &Held, counts: impl Fn(&str) -> bool) -> Vec<String> {
        let down = self.down.iter().filter(|(node, _)| !held.contains_key(*node) && counts(node));
        let held = held.iter().filter(|(node, _)| counts(node));
        let down = down.map(|(node, cause)| format!("{node} ({cause})"));
        down.chain(held.map(|(node, rollout)| format!("{node} (rollout {rollout})"))).collect()
    }
}
