//! The plan's clock: when each batch starts and ends, and how many windows they take.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::Duration;

use super::{Batch, Plan, Premises};
use crate::Rollout;
use crate::admission::Pool;

pub(super) struct Times<'a> {
    premises: &'a Premises,
    /// When each rollout's last batch has started and ended.
    last_batches: BTreeMap<String, (Timestamp, Timestamp)>,
    /// By rollout, for those that have windows.
    windows: BTreeMap<String, usize>,
}

impl<'a> Times<'a> {
    pub fn new(premises: &'a Premises) -> Self {
        Self { premises, last_batches: BTreeMap::new(), windows: BTreeMap::new() }
    }

    /// A rollout that has not run yet is taken to be as slow as the slowest that has.
    pub fn node_time(&self, rollout: &str) -> Option<Duration> {
        let Premises { node_time, measured, .. } = self.premises;
        node_time.or(measured.get(rollout).or(measured.values().max_by_key(|time| time.secs())).copied())
    }

    /// Rollouts that run side by side wait for each other's soaks.
    pub fn after_soaks(&self, pools: &[Pool], now: Timestamp) -> Timestamp {
        let unfinished = pools.iter().filter(|pool| pool.queued().next().is_some()).map(|pool| &pool.rollout);
        let ends = unfinished.filter_map(|rollout| {
            let (_, end) = self.last_batches.get(&rollout.name)?;
            Some(rollout.timetable(Duration::default()).end_of_soak(*end))
        });
        ends.fold(now, Timestamp::max)
    }

    /// Returns the batch's end, which is no earlier than the waits of its drains have made it.
    pub fn note_batch(
        &mut self,
        rollout: &Rollout,
        batch: &mut Batch,
        start: Timestamp,
        worked_until: Timestamp,
    ) -> Timestamp {
        let Some(node_time) = self.node_time(&rollout.name) else {
            let end = worked_until + SignedDuration::from_secs(1);
            self.last_batches.insert(rollout.name.clone(), (start, end));
            return end;
        };
        let timetable = rollout.timetable(node_time);
        let end = timetable.end(start).max(worked_until);
        (batch.starts, batch.ends) = (Some(start), Some(end));
        let last = self.last_batches.insert(rollout.name.clone(), (start, end));
        let has_windows = rollout.spec.schedule.as_ref().is_some_and(|schedule| !schedule.windows.is_empty());
        if has_windows && last.is_none_or(|(last_start, _)| !timetable.stays_open(last_start, start)) {
            *self.windows.entry(rollout.name.clone()).or_default() += 1;
        }
        end
    }

    pub fn finish(&self, plan: &mut Plan) {
        let start = plan.batches.iter().find_map(|batch| batch.starts);
        plan.finishes = plan.batches.iter().filter_map(|batch| batch.ends).max();
        plan.seconds = start.zip(plan.finishes).map(|(start, end)| end.duration_since(start).as_secs());
        plan.windows = self.windows.values().max().copied();
    }
}
