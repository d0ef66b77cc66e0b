//! When a node is cordoned, and when the cordon is lifted again.

use refit_api::{Flavor, NodeKey, Reason};

use super::lifecycle::Need;
use super::runtime::CORDON_AFTER;
use super::work::Work;
use crate::Span;
use crate::record::DrainTimes;
use crate::wait::Wait;

impl Work<'_, '_> {
    /// Cordons and drains as far as the packages need it. Returns whether the node is cordoned and empty.
    pub fn prepare(&mut self, needs: &[Need]) -> bool {
        let imminent =
            self.record.interrupt.is_some() || needs.iter().any(|need| need.runnable && need.interrupt.is_some());
        let claim = self.rollout.key(NodeKey::Cordon);
        if !self.shared.draft.is_cordoned() {
            // Whoever lifted the cordon may set their own later. If ours is set again below, so is the claim.
            self.shared.draft.annotate(claim, None);
            self.record.drain = self.record.drain.filter(|_| imminent);
        }
        if !self.standing.disruptive || self.barred.is_some() {
            return false;
        }
        // A failed node that is still out goes on counting, so it needs no new place to stay drained.
        let stays_out = self.record.drain.is_some() && self.record.runs().any(|run| run.failure.is_some());
        let timed_out = self.record.drain.is_some() && self.is_drain_overdue() && !self.in_the_way().is_empty();
        if !(stays_out || timed_out || self.permitted || imminent && self.may_start()) || !self.has_control_plane_turn()
        {
            return false;
        }
        self.standing.owes_cordon = !self.node.unschedulable;
        // Once a batch begins to evict, all its nodes are cordoned, so that no replacement lands on one.
        if imminent || self.signals.evicting {
            self.cordon();
        }
        let drained = imminent && self.drain();
        if let Some(times) = self.record.drain.as_mut().filter(|_| imminent) {
            if drained && times.emptied.is_none() {
                self.shared.draft.time(Span::Drain, times.cordoned);
            }
            times.emptied = drained.then(|| times.emptied.unwrap_or(self.cx.now));
        }
        drained
    }

    fn has_control_plane_turn(&mut self) -> bool {
        if !self.node.is_control_plane() {
            return true;
        }
        let mut others =
            self.cx.view.cluster.nodes().filter(|node| node.is_control_plane() && node.name != self.node.name);
        let message = match others.find(|node| !node.is_ready()) {
            Some(node) => format!("control-plane node {} is not Ready", node.name),
            None if self.cx.ledger.control_plane.as_ref() == Some(&self.node.name) => return true,
            None => "control-plane nodes are interrupted one at a time".into(),
        };
        self.wait(Wait::new(Reason::ControlPlane, message));
        false
    }

    fn has_claims(&self) -> bool {
        let draft = &self.shared.draft;
        Flavor::ALL.iter().any(|flavor| draft.has_annotation_under(&flavor.node_key(NodeKey::Cordon, "")))
    }

    /// Someone else's cordon is worked under, and not claimed.
    fn cordon(&mut self) {
        let foreign = self.shared.draft.is_cordoned() && !self.has_claims();
        if !foreign {
            self.shared.draft.annotate(self.rollout.key(NodeKey::Cordon), Some("true"));
            self.shared.draft.set_cordoned(true);
        }
        self.record.drain.get_or_insert(DrainTimes { cordoned: self.cx.now, emptied: None });
    }

    /// The cordon goes with the last claim on it.
    pub fn release_cordon(&mut self) {
        let claimed = self.shared.draft.annotation(self.rollout.key(NodeKey::Cordon)).is_some();
        for key in [NodeKey::Cordon, NodeKey::DrainStart, NodeKey::DrainBlocked] {
            self.shared.draft.annotate(self.rollout.key(key), None);
        }
        self.record.drain = None;
        let kept = Flavor::ALL.iter().any(|flavor| self.shared.draft.annotation(&flavor.key(CORDON_AFTER)).is_some());
        if claimed && !kept && !self.has_claims() {
            self.shared.draft.set_cordoned(false);
        }
    }
}
