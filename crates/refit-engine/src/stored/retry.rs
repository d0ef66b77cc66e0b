//! What `refit retry` writes to the ledger. The operator carries it out on the nodes.

use std::collections::BTreeSet;

use refit_api::digest;
use refit_placement::Node;

use super::Account;

/// The nodes that a retry is for.
#[derive(Clone, Copy)]
pub enum RetryScope<'a> {
    All,
    Named(&'a dyn Fn(&str) -> bool),
}

/// What a retry has done, apart from the nodes that are tried again.
#[derive(Debug, Default)]
pub struct Retried {
    /// Lost nodes whose machines are back. Their turns go on.
    pub returned: Vec<String>,
    /// Lost nodes that are forgotten. If such a machine comes back, it is a new node.
    pub given_up: Vec<String>,
    /// Lost nodes that are given up only by name: they may still be rebooting, or the quorum depends on them.
    pub kept: Vec<String>,
    /// The compartments that had stopped.
    pub stopped: Vec<String>,
    /// The finished nodes that were deleted before the gates had passed them.
    pub gone: Vec<String>,
    /// A gate had timed out, and gets its time again.
    pub gate: bool,
}

impl RetryScope<'_> {
    fn includes(self, node: &str) -> bool {
        match self {
            Self::All => true,
            Self::Named(is_named) => is_named(node),
        }
    }
}

pub(super) fn apply(account: &mut Account, failed: &[String], nodes: &[Node], scope: RetryScope) -> Retried {
    let mut retried = Retried::default();
    for lost in account.lost.iter().filter(|lost| scope.includes(&lost.name)) {
        let is_back = lost.returned(nodes).is_some();
        let needs_naming = !is_back && (!lost.has_failed || lost.slot.control_plane);
        let list = match scope {
            _ if is_back && !lost.is_doubtful => &mut retried.returned,
            RetryScope::All if needs_naming => &mut retried.kept,
            _ => &mut retried.given_up,
        };
        list.push(lost.name.clone());
    }
    let failed = failed.iter().filter(|name| !retried.kept.contains(name));
    account.retries.extend(failed.chain(&retried.returned).chain(&retried.given_up).cloned());

    let present: BTreeSet<_> = nodes.iter().map(|node| digest(&node.uid)).collect();
    let gone = account.run.probation.extract_if(.., |name, on| scope.includes(name) && !present.contains(&on.node));
    retried.gone = gone.map(|(name, _)| name).collect();

    for (name, batches) in account.run.batches.iter_mut().filter(|(_, batches)| batches.state.should_stop) {
        (batches.state.should_stop, batches.state.consecutive_failures) = (false, 0);
        retried.stopped.push(name.clone());
    }
    retried.gate = account.run.lift_gate_failure();
    retried
}
