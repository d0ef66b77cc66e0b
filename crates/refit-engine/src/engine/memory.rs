//! What this process remembers of its own requests. Losing it costs a repeated request or a short wait, no more.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use refit_placement::Node;

use super::currency::Currency;
use crate::admission::gates::Probe;
use crate::clock::{Clock, doubled};
use crate::task::{creation_of, removal_of};
use crate::turn::{Removal, Requests};
use crate::wait::is_budgets_refusal;
use crate::{Action, Lane, Resource, Task};

/// How long a watch gets to show a request's effect, and how often a refused one is tried again.
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_millis(50);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(30);
/// How long a create that was never answered may still take effect. The operator tells the server to give up sooner.
const LATE_CREATE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
struct LaneState {
    in_flight: usize,
    /// When those were handed out.
    sent: Timestamp,
    /// The version of the node that one of them is a patch of.
    patches: Option<u64>,
    failures: u32,
    not_before: Timestamp,
    refusal: Option<String>,
}

/// A request whose effect only a watch will show.
struct Sent {
    answered: Timestamp,
    /// How often it has been sent.
    count: u32,
    again_at: Timestamp,
    refusal: Option<String>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By the name of the node; lanes are looked up for each decision.
    node_lanes: HashMap<String, LaneState>,
    other_lanes: HashMap<Lane, LaneState>,
    /// By fingerprint.
    sent: HashMap<String, Sent>,
    late_creates: HashMap<String, Timestamp>,
    /// For each node, the version that a patch was for which has failed, and was not refused.
    failed_patches: HashMap<String, u64>,
    /// Nodes whose view the server has just confirmed.
    pub confirmed: BTreeSet<String>,
    /// By rollout.
    pub probes: HashMap<String, Probe>,
    pub currency: Currency,
    next_sweep: Timestamp,
}

impl Memory {
    fn lane(&self, lane: &Lane) -> Option<&LaneState> {
        match lane {
            Lane::Node(name) => self.node_lanes.get(name),
            _ => self.other_lanes.get(lane),
        }
    }

    fn lane_mut(&mut self, lane: &Lane) -> &mut LaneState {
        match lane {
            Lane::Node(name) => self.node_lanes.entry(name.clone()).or_default(),
            _ => self.other_lanes.entry(lane.clone()).or_default(),
        }
    }

    fn clear(&mut self, lane: &Lane) {
        match lane {
            Lane::Node(name) => self.node_lanes.remove(name),
            _ => self.other_lanes.remove(lane),
        };
    }

    pub fn refusal_in(&self, lane: &Lane) -> Option<&str> {
        self.lane(lane)?.refusal.as_deref()
    }

    pub fn awaits_reply(&self, lane: &Lane) -> bool {
        self.lane(lane).is_some_and(|state| state.in_flight > 0)
    }

    /// Whether the lane awaits no reply and is not backing off.
    pub fn is_free(&self, lane: &Lane, clock: &Clock) -> bool {
        self.lane(lane).is_none_or(|state| state.in_flight == 0 && clock.has_passed(state.not_before))
    }

    /// Makes tasks of a lane's actions, unless the lane is not free or they have only just been sent.
    pub fn dispatch(&mut self, lane: &Lane, actions: Vec<Action>, clock: &Clock) -> Vec<Task> {
        if !self.is_free(lane, clock) {
            return Vec::new();
        }
        if actions.is_empty() {
            self.clear(lane);
        }
        let (mut tasks, mut asked) = (Vec::new(), BTreeSet::new());
        for action in actions {
            if let Some(fingerprint) = action.fingerprint() {
                let is_recent = self.sent.get(&fingerprint).is_some_and(|sent| !clock.has_passed(sent.again_at));
                // Two rollouts that drain one node remove the same pods, and the earlier one's request is sent.
                if is_recent || !asked.insert(fingerprint) {
                    continue;
                }
            }
            if let Action::Probe(rollout) = &action {
                let hold = self.probes.remove(&rollout.name).and_then(|probe| probe.hold);
                self.probes.insert(rollout.name.clone(), Probe { asked: clock.now, is_answered: false, hold });
            }
            let state = self.lane_mut(lane);
            (state.in_flight, state.sent) = (state.in_flight + 1, clock.now);
            state.patches = if let Action::PatchNode(patch) = &action { Some(patch.version) } else { None };
            tasks.push(Task { lane: lane.clone(), action });
        }
        tasks
    }

    /// When the lane's tasks were handed out.
    pub fn sent_at(&self, lane: &Lane) -> Option<Timestamp> {
        self.lane(lane).map(|state| state.sent)
    }

    /// The server has answered, so the request is not sent again until the watch has had time to show it.
    pub fn remember(&mut self, action: &Action, refusal: Option<String>, now: Timestamp) {
        // Pods that race for a budget's last disruption lose all the time, and soon get their turn.
        let pause = if refusal.as_deref().is_some_and(is_budgets_refusal) { PATIENCE / 5 } else { PATIENCE };
        let Some(fingerprint) = action.fingerprint() else { return };
        let count = self.sent.get(&fingerprint).map_or(0, |sent| sent.count) + 1;
        self.sent.insert(fingerprint, Sent { answered: now, count, again_at: now + pause, refusal });
    }

    pub fn succeeded(&mut self, lane: &Lane, now: Timestamp) {
        let state = self.lane_mut(lane);
        state.in_flight = state.in_flight.saturating_sub(1);
        if state.in_flight == 0 && state.not_before <= now {
            self.clear(lane);
        }
    }

    /// A read says nothing of whether the write after it will be refused again.
    pub fn has_read(&mut self, lane: &Lane) {
        let state = self.lane_mut(lane);
        state.in_flight = state.in_flight.saturating_sub(1);
    }

    pub fn failed(&mut self, lane: &Lane, refusal: Option<String>, now: Timestamp) {
        let state = self.lane_mut(lane);
        state.in_flight = state.in_flight.saturating_sub(1);
        // Requests that were sent together count as one failure.
        if state.not_before <= now {
            state.not_before = now + doubled(FIRST_BACKOFF, state.failures, LONGEST_BACKOFF);
            state.failures += 1;
        }
        let patch_in_doubt = state.patches.filter(|_| refusal.is_none());
        state.refusal = refusal;
        if let (Lane::Node(name), Some(version)) = (lane, patch_in_doubt) {
            self.failed_patches.insert(name.clone(), version);
        }
    }

    pub fn forget_node(&mut self, name: &str) {
        self.failed_patches.remove(name);
        self.currency.note_deleted(name);
    }

    pub fn expect_late_creates(&mut self, node: &str, now: Timestamp) {
        self.late_creates.insert(node.into(), now + LATE_CREATE);
    }

    pub fn sweep(&mut self, now: Timestamp) {
        if now < self.next_sweep {
            return;
        }
        let long_ago = now - LONGEST_BACKOFF * 2;
        let matters = |lane: &LaneState| lane.in_flight > 0 || lane.not_before > long_ago;
        self.sent.retain(|_, sent| sent.again_at > long_ago);
        self.node_lanes.retain(|_, lane| matters(lane));
        self.other_lanes.retain(|_, lane| matters(lane));
        self.late_creates.retain(|_, until| *until > now);
        self.next_sweep = now + LONGEST_BACKOFF;
    }
}

impl Requests for Memory {
    fn is_confirmed(&self, node: &str) -> bool {
        self.confirmed.contains(node)
    }

    fn has_watched(&self, node: &Node) -> bool {
        self.currency.has_watched(node.version)
    }

    fn late_creates(&self, node: &str) -> Option<Timestamp> {
        self.late_creates.get(node).copied()
    }

    fn recent_create(&self, attempt: &str) -> Option<Timestamp> {
        self.sent.get(&creation_of(attempt)).filter(|sent| sent.refusal.is_none()).map(|sent| sent.again_at)
    }

    fn is_being_patched(&self, node: &Node) -> bool {
        self.node_lanes.get(&node.name).is_some_and(|state| state.in_flight > 0 && state.patches == Some(node.version))
    }

    fn may_be_outdated(&self, node: &Node) -> bool {
        self.failed_patches.get(&node.name) == Some(&node.version)
    }

    fn can_run_checks(&self) -> bool {
        true
    }

    fn refusal(&self, node: &str) -> Option<&str> {
        self.node_lanes.get(node)?.refusal.as_deref()
    }

    fn config_map_refusal(&self, key: &str) -> Option<&str> {
        self.refusal_in(&Lane::Object(Resource::ConfigMap, key.into()))
    }

    fn last_removal(&self, pod_uid: &str) -> Option<Removal<'_>> {
        let sent = self.sent.get(&removal_of(pod_uid))?;
        Some(Removal { answered: sent.answered, count: sent.count, refusal: sent.refusal.as_deref() })
    }
}
