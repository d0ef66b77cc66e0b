//! How one node stands in one rollout: all that admission knows of it.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Pool, Tie};
use crate::compat::ignore_label;
use crate::node::cordon::is_cordoned_by_someone_else;
use crate::report::Shown;
use crate::rollout::{self, Matches};
use crate::stored::{Outcome, Slot, Turn};
use crate::turn::Decision;
use crate::wait::Wait;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Member {
    /// A digest of the node's UID.
    pub identity: String,
    pub membership: Membership,
    pub role: Role,
    pub group: Group,
    pub activity: Activity,
    pub custody: Custody,
    /// A step has begun since it was last verified. Unlike its custody, this outlasts `refit node ignore`.
    pub is_changed: bool,
    /// It has work to do, and is not Ready, ignored or cordoned by someone else. `skipUnavailable` passes it over.
    pub is_out_of_reach: bool,
    /// It is ignored, and the API server refuses the write that would end its turn.
    pub cannot_store_its_end: bool,
    /// A rollback has yet to take it back.
    pub has_work_to_undo: bool,
    pub awaits_interrupt: bool,
    /// What is going wrong with the packages that the rollout has now, even if they are still being tried.
    pub failure: Option<Wait>,
    pub disruption: Disruption,
    /// As stored on the node.
    pub turn: Option<Turn>,
    /// What the ledger should count for that turn.
    pub outcome: Option<Outcome>,
    /// Set while it asks for a slot.
    pub rank: Option<Rank>,
    /// What it should start together with. Set while it asks for a slot, or is checked before it does.
    pub ties: Vec<Tie>,
    /// For status and metrics. Its wait also tells which changes the node must hear of, and what holds it in a plan.
    pub shown: Shown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membership {
    Selected,
    /// No longer selected, and kept until it is verified and the ledger knows.
    Kept,
    /// No longer selected, and only to be cleaned up.
    Former,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Worker,
    ControlPlane,
}

/// Where the node counts.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Group {
    pub matches: Matches,
    pub compartment: usize,
    pub domain: String,
    /// Its value of the `keepTogether` label.
    pub together: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// The rollout cannot act yet, or is invalid.
    Suspended,
    /// One of its annotations does not parse.
    Unreadable,
    /// It has work to do, and is queued or blocked.
    Idle,
    Working,
    Failed,
    Finished,
    /// It has left the rollout, or the rollout is going, and the ledger or a pod is still awaited.
    Retiring,
    /// Only the node's patch is still to be stored.
    Erasing,
    Retired,
}

/// What the rollout still owes the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Custody {
    pub hold: Hold,
    /// It has changes that are not verified, and is not ignored.
    pub is_unverified: bool,
}

/// Why a node counts against the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    None,
    /// It has failed or is unverified, and is not Ready or cordoned. The packages may be the cause.
    LeftDown,
    /// It has a turn, a drain or an interrupt under way.
    InHand,
}

/// What the node's drain is about to do. A batch evicts only once all its nodes are cordoned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disruption {
    /// No interrupt is to come.
    None,
    Ahead,
    Cordon,
    CordonThenEvict,
    Evict,
}

/// Why a node asks for a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Start {
    /// It has work under way, which no new batch may overtake.
    Resume,
    /// It has failed, and can go on.
    Recover,
    /// It is a finished node that holds a gate, and someone has it run again. Only the schedule applies.
    Rerun,
    /// A rollback takes it back. It goes in a batch, and passes the spec's `gates`.
    Undo,
    Fresh,
}

impl Start {
    /// Whether the node waits for a new batch.
    pub fn needs_batch(self) -> bool {
        matches!(self, Self::Undo | Self::Fresh)
    }
}

/// A place in the queue; the least goes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub start: Start,
    /// How often its drain has timed out and been given up.
    pub releases: u32,
    pub has_protected_pod: bool,
    pub weight: Reverse<i64>,
    /// Its drain would stop a job, or wait for one.
    pub has_job: bool,
    /// Its value of the `keepTogether` label, so that a group which had to be split is finished before the next.
    pub group: Option<String>,
    pub is_inherited: Reverse<bool>,
    /// The epoch of its last success. Nodes that missed the last run go before those that had it.
    pub finished_in: u32,
    pub created: Timestamp,
    pub node: String,
    /// All that it needs is the repair of drift.
    pub is_repair: bool,
}

/// The first fields of a [`Rank`]. Within a tier, the order is Refit's to choose.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tier {
    start: Start,
    releases: u32,
    has_protected_pod: bool,
    weight: Reverse<i64>,
    has_job: bool,
}

impl Rank {
    pub(super) fn tier(&self) -> Tier {
        let Self { start, releases, has_protected_pod, weight, has_job, .. } = *self;
        Tier { start, releases, has_protected_pod, weight, has_job }
    }

    /// Whether it waits for a batch, and its drain for no pod.
    pub fn is_free(&self) -> bool {
        self.start.needs_batch() && self.releases == 0 && !self.has_protected_pod
    }
}

impl Custody {
    pub fn is_held(self) -> bool {
        self.hold != Hold::None
    }

    pub fn is_over(self) -> bool {
        !self.is_held() && !self.is_unverified
    }
}

impl Disruption {
    pub fn owes_cordon(self) -> bool {
        matches!(self, Self::Cordon | Self::CordonThenEvict)
    }

    pub fn evicts(self) -> bool {
        matches!(self, Self::CordonThenEvict | Self::Evict)
    }
}

impl Member {
    pub fn new(pool: &Pool, decision: &Decision, shown: Shown) -> Self {
        let facts = &decision.facts;
        let is_kept = decision.custody.is_unverified || facts.slot().is_some();
        Self {
            identity: facts.identity.into(),
            membership: match (facts.is_selected, is_kept) {
                (true, _) => Membership::Selected,
                (false, true) => Membership::Kept,
                (false, false) => Membership::Former,
            },
            role: if facts.node.is_control_plane() { Role::ControlPlane } else { Role::Worker },
            group: Group::new(pool, decision),
            activity: match decision.activity {
                Activity::Finished if decision.is_settling => Activity::Working,
                activity => activity,
            },
            custody: decision.custody,
            is_changed: facts.record.is_unverified(),
            is_out_of_reach: is_out_of_reach(decision),
            cannot_store_its_end: decision.cannot_store_its_end,
            has_work_to_undo: !facts.needs.is_empty() && facts.is_undone(),
            awaits_interrupt: facts.phase.order().is_some(),
            failure: decision.failure.clone(),
            disruption: decision.disruption,
            turn: decision.stored.turn.clone(),
            outcome: decision.outcome,
            rank: decision.rank.clone(),
            ties: decision.ties.clone(),
            shown,
        }
    }

    /// Whether it is one of the rollout's nodes.
    pub fn counts(&self) -> bool {
        self.membership != Membership::Former
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.activity, Activity::Finished | Activity::Erasing | Activity::Retired)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.activity, Activity::Failed | Activity::Unreadable)
    }

    pub fn is_disruptive(&self) -> bool {
        self.disruption != Disruption::None
    }

    pub fn has_open_turn(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.outcome.is_none())
    }

    /// Whether the node has stored a turn for the slot.
    pub fn has_taken(&self, slot: &Slot) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.ticket >= slot.ticket)
    }

    /// Its turn, if it had it in this epoch.
    pub fn turn_in(&self, epoch: u32) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| turn.epoch == epoch)
    }
}

/// Whether the node has work to do, is not in Refit's care, and is unavailable for a cause that is not Refit's.
fn is_out_of_reach(decision: &Decision) -> bool {
    let facts = &decision.facts;
    let is_unavailable =
        !facts.is_usable() || ignore_label(facts.node).is_some() || is_cordoned_by_someone_else(facts.node);
    is_unavailable && facts.is_selected && decision.activity == Activity::Idle && decision.custody.is_over()
}

impl Group {
    fn new(pool: &Pool, decision: &Decision) -> Self {
        let (rollout, labels) = (&pool.rollout, &decision.facts.node.labels);
        let matches = rollout::matches(&rollout.compartments, labels);
        let by_labels = Self {
            matches,
            compartment: rollout::claimant(&rollout.compartments, pool.precedence(), matches),
            domain: rollout.failure_domain().and_then(|key| labels.get(key)).cloned().unwrap_or_default(),
            together: rollout.keep_together().and_then(|key| labels.get(key)).cloned(),
        };
        // The change itself may cost the node its labels. It counts where it was admitted until it is given back.
        let turn = decision.facts.record.turn.as_ref().filter(|_| !decision.custody.is_over());
        let Some(turn) = turn else { return by_labels };
        let admitted_to = rollout.compartments.iter().position(|compartment| compartment.name == turn.compartment);
        Self {
            matches,
            compartment: admitted_to.unwrap_or(by_labels.compartment),
            domain: if by_labels.domain.is_empty() { turn.domain.clone() } else { by_labels.domain },
            together: by_labels.together,
        }
    }
}
