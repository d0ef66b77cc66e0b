//! What this process remembers of its own requests. Losing it costs a repeated request, no more.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use crate::Lane;

/// How long a watch gets to show a request's effect, and how often a refused one is tried again.
pub(crate) const PATIENCE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
pub(crate) struct LaneState {
    pub in_flight: usize,
    failures: u32,
    pub not_before: Timestamp,
    pub refusal: Option<String>,
}

pub(crate) struct Sent {
    pub again_at: Timestamp,
    pub refusal: Option<String>,
}

impl Sent {
    pub fn new(refusal: Option<String>, now: Timestamp) -> Self {
        // Pods that race for a budget's last disruption lose all the time, and soon get their turn.
        let pause = if refusal.as_deref().is_some_and(is_budgets_refusal) { PATIENCE / 5 } else { PATIENCE };
        Self { again_at: now + pause, refusal }
    }
}

/// Whether a refused eviction's message is that of a PodDisruptionBudget.
pub fn is_budgets_refusal(refusal: &str) -> bool {
    refusal.contains("disruption budget")
}

pub(crate) struct Probe {
    pub asked: Timestamp,
    /// Once answered: what holds the gate, if anything.
    pub answer: Option<Option<String>>,
    pub last_hold: Option<String>,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub lanes: HashMap<Lane, LaneState>,
    pub sent: HashMap<String, Sent>,
    /// Nodes whose view the server has just confirmed.
    pub confirmed: BTreeSet<String>,
    pub probes: HashMap<String, Probe>,
    next_sweep: Timestamp,
}

impl Memory {
    /// `None` if the lane is free. Otherwise when to look again, unless an outcome is still to come.
    pub fn busy(&self, lane: &Lane, now: Timestamp) -> Option<Option<Timestamp>> {
        let state = self.lanes.get(lane)?;
        if state.in_flight > 0 { Some(None) } else { (state.not_before > now).then_some(Some(state.not_before)) }
    }

    pub fn succeeded(&mut self, lane: &Lane, now: Timestamp) {
        if let Some(state) = self.lanes.get_mut(lane) {
            state.in_flight = state.in_flight.saturating_sub(1);
            if state.in_flight == 0 && state.not_before <= now {
                self.lanes.remove(lane);
            }
        }
    }

    /// A read says nothing of whether the write after it will be refused again.
    pub fn has_read(&mut self, lane: &Lane) {
        self.lanes.get_mut(lane).into_iter().for_each(|state| state.in_flight = state.in_flight.saturating_sub(1));
    }

    pub fn failed(&mut self, lane: &Lane, refusal: Option<String>, now: Timestamp) {
        let state = self.lanes.entry(lane.clone()).or_default();
        state.in_flight = state.in_flight.saturating_sub(1);
        // Requests that were sent together count as one failure.
        if state.not_before <= now {
            state.not_before = now + SignedDuration::from_millis(50 << state.failures.min(10)).min(LONGEST_BACKOFF);
            state.failures += 1;
        }
        state.refusal = refusal;
    }

    pub fn sweep(&mut self, now: Timestamp) {
        if now >= self.next_sweep {
            let long_ago = now - LONGEST_BACKOFF * 2;
            self.sent.retain(|_, sent| sent.again_at > long_ago);
            self.lanes.retain(|_, lane| lane.in_flight > 0 || lane.not_before > long_ago);
            self.next_sweep = now + LONGEST_BACKOFF;
        }
    }
}
