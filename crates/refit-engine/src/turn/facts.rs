//! All that a phase decides by: the scene, what is stored on the node, and what follows from both.

use std::cell::OnceCell;
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::{NodeState, Stage};
use refit_placement::Pod;

use super::blocker::{self, Blocker};
use super::drain::{self, Drain, Occupants};
use super::load::Stored;
use super::preparing::{self, Pull};
use super::verifying::{self, Proof};
use super::{Phase, Scene};
use crate::admission::{Custody, Hold};
use crate::compat::ignore_label;
use crate::need::{Need, needs};
use crate::node::cordon::is_claimed;
use crate::rollout::{Handling, Package};
use crate::stored::{Attempt, Change, InterruptOrder, Outcome, Record};

/// Whether the node may begin something new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permit {
    Granted,
    /// It has a slot, and the ledger has yet to catch up with the spec or with the nodes.
    Pending,
    /// Its slot was not taken up in time, and is given back.
    Expired,
    None,
}

pub(crate) struct Facts<'a> {
    scene: Scene<'a>,
    pub phase: Phase,
    pub state: NodeState,
    /// Without its interrupt, which the phase holds.
    pub record: Record,
    pub permit: Permit,
    /// By anyone, once the draft is stored.
    pub is_cordoned: bool,
    /// When the first pod was found in the drain's way.
    pub drain_started: Option<Timestamp>,

    // These follow from the above; see `Self::refresh`.
    pub needs: Vec<Need<'a>>,
    /// The rollout is going, or has let the node go. It gets nothing more.
    pub is_leaving: bool,
    pub blocker: Option<Blocker>,
    pub pull: Pull,
    pub proof: Proof,
    pub drain: Drain,
    occupants: OnceCell<Occupants<'a>>,
    /// It follows from the scene alone.
    handlings: OnceCell<Vec<(&'a Arc<Pod>, Handling)>>,
}

impl<'a> std::ops::Deref for Facts<'a> {
    type Target = Scene<'a>;

    fn deref(&self) -> &Scene<'a> {
        &self.scene
    }
}

impl<'a> Facts<'a> {
    pub(super) fn new(scene: Scene<'a>, phase: Phase, state: NodeState, record: Record) -> Self {
        Self {
            phase,
            is_cordoned: scene.node.unschedulable,
            scene,
            state,
            record,
            permit: Permit::None,
            drain_started: None,
            needs: Vec::new(),
            is_leaving: false,
            blocker: None,
            drain: Drain::NotNeeded,
            pull: Pull::NotNeeded,
            proof: Proof::NotDue,
            occupants: OnceCell::new(),
            handlings: OnceCell::new(),
        }
    }

    /// Works out again what follows from the phase, the state and the record.
    pub(super) fn refresh(&mut self) {
        // A node that has begun to change stays in the rollout until it is verified, whatever its labels say.
        let is_kept = self.record.is_unverified() && ignore_label(self.node).is_none();
        let is_member = self.is_selected || is_kept;
        self.needs = if is_member { needs(self.rollout, &self.state, &self.record) } else { Vec::new() };
        self.is_leaving = !is_member || self.rollout.deleting && self.needs.is_empty();
        self.occupants.take();
        self.pull = preparing::state(self);
        self.proof = verifying::proof(self);
        self.blocker = blocker::of(self);
        self.drain = drain::state(self);
    }

    pub fn is_done(&self) -> bool {
        self.has_finished_its_packages() && !self.proof.is_missing()
    }

    /// Nothing is needed, and nothing of the rollout's may still change the host.
    pub fn has_finished_its_packages(&self) -> bool {
        let mut steps = self.pods.iter().filter(|pod| !pod.is_upstreams() && !pod.is_interrupt());
        // A kubelet that is away ends a deleted pod when it returns.
        let has_live_step = steps.any(|pod| pod.is_live() && (self.is_usable() || !pod.terminating));
        self.needs.is_empty() && self.attempts().next().is_none() && self.phase.order().is_none() && !has_live_step
    }

    /// The attempts at steps and at the interrupt.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        let order = self.phase.order().filter(|order| order.called_off.is_none());
        self.record.attempts().map(|(_, attempt)| attempt).chain(order.map(|order| &order.attempt))
    }

    pub fn due_needs(&self) -> impl Iterator<Item = &Need<'a>> {
        self.needs.iter().filter(|need| need.is_due)
    }

    /// All that is left depends on a package that is not there.
    pub fn is_stranded(&self) -> bool {
        !self.needs.is_empty() && self.due_needs().next().is_none()
    }

    pub fn need_of(&self, package: &Package) -> Option<&Need<'a>> {
        self.needs.iter().find(|need| need.package.name == package.name)
    }

    pub fn needs_only_repairs(&self) -> bool {
        !self.needs.is_empty() && self.needs.iter().all(|need| need.is_repair)
    }

    /// Whether the node's last step was of a revision that has been rolled back since.
    pub fn is_undone(&self) -> bool {
        self.rollout.rollback.as_ref().is_some_and(|rollback| self.record.is_touched_by(&rollback.mark.work))
    }

    pub fn awaits_reboot(&self) -> bool {
        self.phase.order().is_some_and(InterruptOrder::is_reboot)
    }

    /// Whether an interrupt is still to come.
    pub fn is_disruptive(&self) -> bool {
        self.phase.order().is_some() || self.needs.iter().any(|need| need.interrupt.is_some())
    }

    /// Whether the host is part of the way through a change that needs an interrupt.
    pub fn is_unfit_for_workloads(&self) -> bool {
        let is_begun = |need: &Need| {
            let stage = self.state.0.get(&need.package.key).map(|entry| entry.stage);
            let follows_install = need.stage != Stage::Apply && matches!(stage, Some(Stage::Apply | Stage::Upgrade));
            stage == Some(need.stage) || need.stage.is_interrupt() || follows_install
        };
        let is_unfinished = |need: &Need| {
            // The state tells only of this version, and is all that upstream and format 1 have left.
            let shows_it = need.stage == Stage::PostInterrupt || need.interrupt.is_some() && is_begun(need);
            shows_it || self.record.unchecked.contains(&need.package.name)
        };
        let owes_proof =
            self.record.change == Change::Interrupted && self.record.baseline.is_some() && self.proof != Proof::Given;
        self.phase.order().is_some()
            || owes_proof
            || self.record.is_unverified() && self.needs.iter().any(is_unfinished)
    }

    /// The node's pods by name, each with what a drain does with it.
    pub fn handlings(&self) -> &[(&'a Arc<Pod>, Handling)] {
        self.handlings.get_or_init(|| {
            let cluster = &self.view.cluster;
            let pods = cluster.pods_on(&self.node.name).iter();
            let mut handlings: Vec<_> = pods.map(|pod| (pod, Handling::of(self.rollout, cluster, pod))).collect();
            handlings.sort_unstable_by_key(|(pod, _)| &pod.key);
            handlings
        })
    }

    pub fn occupants(&self) -> &Occupants<'a> {
        self.occupants.get_or_init(|| Occupants::of(self))
    }
}

/// Whether the node is ignored and has ended its turn, which the API server does not let the operator store.
pub(super) fn cannot_store_its_end(facts: &Facts) -> bool {
    let is_refused = facts.requests.refusal(&facts.node.name).is_some();
    is_refused && ignore_label(facts.node).is_some() && !facts.record.has_open_turn()
}

/// A node is held from the decision that takes it until the one that gives it back is stored.
pub(super) fn custody(facts: &Facts, stored: &Stored) -> Custody {
    let node = facts.node;
    let is_ignored = ignore_label(node).is_some();
    let is_unverified = !is_ignored && (stored.record.is_unverified() || facts.record.is_unverified());
    let has_it_in_hand = |record: &Record| record.has_open_turn() || record.drain.is_some();
    // The packages themselves may have taken it down. Not counting it would let them do the same to the next.
    let has_failed = stored.record.outcome() == Some(Outcome::Failed) && !is_ignored;
    let is_left_down = (has_failed || is_unverified) && !node.is_ready() || has_failed && node.unschedulable;
    // What is stored on such a node permits nothing while it is in service; see `load::take_slot`.
    let is_stored_in_force = !cannot_store_its_end(facts) || node.unschedulable;
    let is_in_hand = is_stored_in_force && (has_it_in_hand(&stored.record) || is_claimed(node, facts.rollout))
        || stored.order.is_some()
        || has_it_in_hand(&facts.record)
        || facts.phase.order().is_some()
        || facts.pods.iter().any(|pod| pod.is_upstreams() && pod.is_live());
    let hold = match (is_in_hand, is_left_down) {
        (true, _) => Hold::InHand,
        (false, true) => Hold::LeftDown,
        (false, false) => Hold::None,
    };
    Custody { hold, is_unverified }
}
