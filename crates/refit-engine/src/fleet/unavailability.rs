//! The nodes that are out, and why.

use std::collections::BTreeMap;

use crate::Ledger;

#[derive(Default)]
pub(crate) struct Unavailability {
    /// By what is stored on the node: the rollout that has it.
    pub engaged: BTreeMap<String, String>,
    /// Not Ready, or cordoned.
    pub down: BTreeMap<String, &'static str>,
}

impl Unavailability {
    /// The nodes that are in the hands of a rollout, with its name.
    pub fn held(&self, ledger: &Ledger) -> BTreeMap<String, String> {
        self.engaged.iter().chain(ledger.holds()).map(|(node, rollout)| (node.clone(), rollout.clone())).collect()
    }

    /// Every unavailable node among those that pass `counts`, as `name (cause)`.
    pub fn describe(&self, held: &BTreeMap<String, String>, counts: impl Fn(&str) -> bool) -> Vec<String> {
        let down = self.down.iter().filter(|(node, _)| !held.contains_key(*node) && counts(node));
        let held =
            held.iter().filter(|(node, _)| counts(node)).map(|(node, rollout)| format!("{node} (rollout {rollout})"));
        down.map(|(node, cause)| format!("{node} ({cause})")).chain(held).collect()
    }
}
