//! What must be open before a new batch starts. To add a gate, give it a file here and a place in [`ALL`].

mod approval;
mod batch;
mod node_conditions;
mod probe;
mod rollback;
mod schedule;
mod soak;
pub(super) mod timeout;

use jiff::Timestamp;
use refit_api::{Gates, Reason};

pub(super) use self::approval::awaited as awaited_approval;
pub(crate) use self::probe::Probe;
pub(super) use self::schedule::check as schedule;
use super::Pool;
use super::probation::{self, Nodes};
use crate::clock::Clock;
use crate::stored::Account;
use crate::wait::Wait;

/// Returns why it is closed, if it is.
pub(crate) type Gate = fn(&Facts) -> Option<Closed>;

/// The first that is closed gives the reason that is shown.
pub(crate) const ALL: &[Gate] = &[
    rollback::check,
    timeout::check,
    batch::stop,
    batch::under_way,
    batch::lost_node,
    schedule::check,
    node_conditions::check,
    approval::check,
    soak::check,
    probe::check,
];
/// Those that can be told beforehand, which are all that a plan has.
pub(crate) const FORESEEABLE: &[Gate] = &[batch::stop, batch::under_way, schedule::check];
/// A plan goes on with these once it has reported a schedule that never opens.
pub(crate) const WITHOUT_SCHEDULE: &[Gate] = &[batch::stop, batch::under_way];

pub(crate) struct Facts<'a> {
    pub clock: &'a Clock,
    pub pool: &'a Pool,
    pub account: &'a Account,
    pub compartment: usize,
    pub is_first_batch: bool,
    /// The batch is of nodes that a rollback takes back.
    pub is_waived: bool,
    /// The compartment's nodes that have a slot.
    pub at_work: usize,
    pub nodes: &'a Nodes,
    pub probe: Option<&'a Probe>,
}

pub(crate) struct Closed {
    pub wait: Wait,
    pub next: Next,
    pub health: Health,
}

/// What a closed gate says of the cluster's health.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Health {
    /// It holds as planned.
    NotInQuestion,
    /// It has yet to get an answer.
    Unknown,
    Bad,
}

impl Closed {
    fn new(wait: Wait, next: Next) -> Self {
        Self { wait, next, health: Health::NotInQuestion }
    }

    fn unhealthy(reason: Reason, message: String) -> Self {
        Self { wait: Wait::new(reason, message), next: Next::Unknown, health: Health::Bad }
    }
}

/// What has to happen for a gate to open.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Next {
    BatchEnds,
    WindowOpens(Timestamp),
    Probe,
    Unknown,
}

impl From<Wait> for Closed {
    fn from(wait: Wait) -> Self {
        Self::new(wait, Next::Unknown)
    }
}

impl Facts<'_> {
    /// The spec's `gates`, if they apply. They stand between batches, so the first batch passes.
    fn spec(&self) -> Option<&Gates> {
        self.unwaived_spec().filter(|_| !self.is_first_batch)
    }

    /// A rollback passes them, as it is the way out of a gate. So does the uninstall of a rollout that is deleted.
    fn unwaived_spec(&self) -> Option<&Gates> {
        let rollout = &self.pool.rollout;
        rollout.spec.gates.as_ref().filter(|_| !self.is_waived && !rollout.deleting)
    }

    fn waits_for_lost(&self, reason: Reason, node: &str) -> Closed {
        let rollout = &self.pool.rollout.name;
        let message =
            format!("node {node} was deleted in mid-change; to go on without it: refit retry {rollout} {node}");
        Closed::new(Wait::new(reason, message), Next::BatchEnds)
    }

    /// A gate that judges finished nodes does not pass because they are gone.
    fn deleted_node(&self, reason: Reason) -> Option<Closed> {
        if let Some(lost) = self.account.lost.first() {
            return Some(self.waits_for_lost(reason, &lost.name));
        }
        let (node, rollout) = (probation::first_deleted(&self.account.run, self.nodes)?, &self.pool.rollout.name);
        let message = format!("finished node {node} was deleted before it had passed; to go on: refit retry {rollout}");
        Some(Closed::unhealthy(reason, message))
    }
}
