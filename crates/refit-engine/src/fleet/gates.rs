//! Schedules and gates: what must hold before more nodes start.

use jiff::{SignedDuration, Timestamp};
use refit_api::{Duration, Gates, Opening, Reason};
use refit_placement::Node;

use super::{Admission, Roster};
use crate::ledger::Account;
use crate::memory::PATIENCE;
use crate::record::Ending;
use crate::wait::Wait;
use crate::{Action, Lane, Task};

impl Admission<'_> {
    pub(super) fn schedule_wait(&mut self, roster: &mut Roster, account: &Account) -> Option<Wait> {
        let calendar = roster.rollout.calendar.as_ref().filter(|_| !self.leniency.schedule)?;
        let needed = Duration::from_secs(account.seconds_per_node());
        let (reason, why, next) = match calendar.opening(self.now, needed) {
            Opening::Open => return None,
            Opening::Frozen(next) => (Reason::Freeze, "a freeze is in force".into(), next),
            Opening::Shut(next) => (Reason::OutsideWindow, "no window is open".into(), next),
            Opening::Closing(next) => (
                Reason::OutsideWindow,
                format!("a node takes {needed}, which is more than is left of the window"),
                next,
            ),
        };
        roster.next_window = next;
        next.into_iter().for_each(|next| self.alarm.set(next));
        let never = format!("no window to come is as long as the {needed} that a node takes");
        Some(Wait::new(reason, format!("{why}; {}", next.map_or(never, |next| format!("the next opening is {next}")))))
    }

    /// Gates stand between batches, so the first batch passes. So does a rollback: it is the way out of a gate.
    pub(super) fn gate_wait(&mut self, roster: &mut Roster, account: &Account, started: u32) -> Option<Wait> {
        let rollout = roster.rollout.clone();
        let applies = account.next_order > 0 && !rollout.rolling_back && !rollout.deleting && !self.leniency.gates;
        let gates = rollout.spec.gates.as_ref().filter(|_| applies)?;
        let finished = roster.selected().filter_map(|(name, standing)| {
            let turn = standing.turn.filter(|turn| turn.epoch == account.epoch && turn.ending == Some(Ending::Done))?;
            Some((self.nodes.get(name)?.as_ref(), turn.ended?))
        });
        let finished: Vec<_> = finished.collect();
        let last = finished.iter().map(|(_, ended)| *ended).max().unwrap_or(Timestamp::MIN);
        let unsoaked = soak_end(gates, &finished);
        let wait = conditions_wait(gates, &finished).or_else(|| match unsoaked? {
            Err(node) => Some(Wait::new(Reason::Soak, format!("finished node {node} is not Ready"))),
            Ok(end) => (!self.alarm.has_passed(end, self.now)).then(|| {
                Wait::new(
                    Reason::Soak,
                    format!("finished nodes must stay Ready until {}", end.strftime("%Y-%m-%dT%H:%M:%SZ")),
                )
            }),
        });
        let due = gates.approve_after_batches.iter().copied().filter(|batch| *batch <= started).max();
        if let Some(batch) = due.filter(|batch| rollout.approved < Some(*batch)) {
            roster.awaiting_approval = roster.awaiting_approval.max(Some(batch));
            let message = format!("batch {batch} needs approval: refit approve {}", rollout.name);
            return wait
                .filter(|wait| wait.reason != Reason::Soak)
                .or(Some(Wait::new(Reason::ApprovalRequired, message)));
        }
        wait.or_else(|| if gates.prometheus.is_empty() { None } else { self.prometheus_wait(roster, last) })
    }

    /// An answer counts only if it is recent, and was asked for after the last node finished.
    fn prometheus_wait(&mut self, roster: &Roster, last_finish: Timestamp) -> Option<Wait> {
        let name = &roster.rollout.name;
        let probe = self.memory.probes.get(name);
        let fresh = probe
            .filter(|probe| probe.asked >= last_finish && !self.alarm.has_passed(probe.asked + PATIENCE * 3, self.now));
        match fresh.map(|probe| (probe, &probe.answer)) {
            Some((_, Some(None))) => return None,
            Some((_, None)) => {}
            Some((probe, _)) if !self.alarm.has_passed(probe.asked + PATIENCE, self.now) => {}
            _ => {
                self.tasks.push(Task { lane: Lane::Probe(name.clone()), action: Action::Probe(roster.rollout.clone()) })
            }
        }
        Some(match probe.and_then(|probe| probe.last_hold.clone()) {
            Some(hold) => Wait::new(Reason::PrometheusGate, hold),
            None => Wait::new(Reason::Batch, "Prometheus is being asked"),
        })
    }
}

/// When the soak ends, or the node that keeps it from ending.
fn soak_end<'a>(gates: &Gates, finished: &[(&'a Node, Timestamp)]) -> Option<Result<Timestamp, &'a str>> {
    let soak = gates.soak.filter(|soak| !soak.is_zero())?;
    let steady = finished.iter().try_fold(Timestamp::MIN, |latest, (node, ended)| {
        // A condition's time is cut to the second.
        let ready = node.ready_since().ok_or(node.name.as_str())? + SignedDuration::from_secs(1);
        Ok(latest.max(ready).max(*ended))
    });
    Some(steady.map(|since| soak.after(since)))
}

fn conditions_wait(gates: &Gates, finished: &[(&Node, Timestamp)]) -> Option<Wait> {
    gates.node_conditions.iter().find_map(|gate| {
        let statuses =
            finished.iter().map(|(node, _)| (&node.name, node.condition(&gate.kind).map_or("absent", |c| &c.status)));
        let (node, status) = statuses.into_iter().find(|(_, status)| *status != gate.status)?;
        let message = format!("condition {} of finished node {node} is {status}, not {}", gate.kind, gate.status);
        Some(Wait::new(Reason::NodeConditionGate, message))
    })
}
