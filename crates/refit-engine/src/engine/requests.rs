//! Hands out tasks one lane at a time, and takes in their outcomes.

use jiff::Timestamp;

use super::Engine;
use crate::clock::Alarm;
use crate::memory::{Probe, Sent};
use crate::{Action, Lane, Object, Outcome, Task};

impl Engine {
    /// Hands out a lane's actions, unless the lane is busy or they have only just been sent.
    pub(super) fn dispatch(
        &mut self,
        lane: &Lane,
        actions: Vec<Action>,
        now: Timestamp,
        alarm: &mut Alarm,
        tasks: &mut Vec<Task>,
    ) {
        if let Some(retry) = self.memory.busy(lane, now) {
            return retry.into_iter().for_each(|at| alarm.set(at));
        }
        if actions.is_empty() {
            self.memory.lanes.remove(lane);
        }
        for action in actions {
            let sent = action.fingerprint().and_then(|fingerprint| self.memory.sent.get(&fingerprint));
            if sent.is_none_or(|sent| alarm.has_passed(sent.again_at, now)) {
                if let Action::Probe(rollout) = &action {
                    let last_hold = self.memory.probes.remove(&rollout.name).and_then(|probe| probe.last_hold);
                    self.memory.probes.insert(rollout.name.clone(), Probe { asked: now, answer: None, last_hold });
                }
                self.memory.lanes.entry(lane.clone()).or_default().in_flight += 1;
                tasks.push(Task { lane: lane.clone(), action });
            }
        }
    }

    pub fn settle(&mut self, Task { lane, action }: &Task, outcome: Outcome, now: Timestamp) {
        let refusal = if let Outcome::Refused(refusal) = &outcome { Some(refusal.clone()) } else { None };
        let remembered = self.rehearsal.is_none() && !matches!(outcome, Outcome::Failed);
        let fingerprint = remembered.then(|| action.fingerprint()).flatten();
        // A refused eviction is that pod's own matter: the rest of the node's work goes on.
        let concerns_one_pod = matches!(action, Action::Evict { .. } | Action::DeletePod { .. });
        let succeeded = match outcome {
            Outcome::Done(object) => {
                object.into_iter().for_each(|object| self.confirm(object, now));
                true
            }
            Outcome::Rechecked(node, pods) => {
                let name = node.key.clone();
                let same_node = self.view.knows(&node);
                self.confirm(node, now);
                let seen = |(key, uid): &(String, String)| {
                    self.view.cluster.pod(key).is_some_and(|pod| pod.uid == *uid && pod.node == name)
                };
                let confirmed = same_node && pods.iter().all(seen);
                self.memory.confirmed.extend(confirmed.then_some(name));
                confirmed
            }
            Outcome::Probed(hold) => {
                if let Lane::Probe(name) = lane
                    && let Some(probe) = self.memory.probes.get_mut(name)
                {
                    (probe.answer, probe.last_hold) = (Some(hold.clone()), hold);
                }
                true
            }
            Outcome::Stale => fingerprint.is_some(),
            Outcome::Refused(_) => concerns_one_pod,
            Outcome::Failed => false,
        };
        if succeeded && matches!(action, Action::Recheck(_)) {
            self.memory.has_read(lane);
        } else if succeeded {
            self.memory.succeeded(lane, now);
            self.memory.sent.extend(fingerprint.map(|fingerprint| (fingerprint, Sent::new(refusal, now))));
        } else {
            self.memory.failed(lane, refusal, now);
        }
        match lane {
            Lane::Node(name) => _ = self.dirty.insert(name.clone()),
            _ => {
                self.fleet_changed = true;
                self.rosters.iter_mut().for_each(|roster| roster.status_due |= !succeeded);
            }
        }
    }

    /// A reply never brings an object into the view: the watch may already have seen it deleted.
    fn confirm(&mut self, object: Object, now: Timestamp) {
        if self.view.knows(&object) {
            self.observe(object, now);
        }
    }
}
