//! `gates.timeout`: a gate that finds something unhealthy for that long has failed, and stops the run.

use std::collections::BTreeMap;

use refit_api::{Duration, Reason};

use super::{Closed, Facts, Health, Next};
use crate::admission::Pool;
use crate::clock::{Clock, whole_seconds};
use crate::stored::Run;
use crate::wait::Wait;

/// What the closed gate of each compartment has found.
pub(in crate::admission) type Symptoms = BTreeMap<usize, (Health, String)>;

pub(super) fn check(facts: &Facts) -> Option<Closed> {
    let (cause, name) = (facts.account.run.failed_gate.as_ref()?, &facts.pool.rollout.name);
    let message = format!("a gate has timed out: {cause}; mend the cause, then: refit retry {name}");
    Some(Closed::new(Wait::new(Reason::RolloutStopped, message), Next::BatchEnds))
}

/// Keeps each compartment's time. It runs only between two batches, and only while nothing else holds the next.
pub(in crate::admission) fn follow(run: &mut Run, pool: &Pool, symptoms: &Symptoms, clock: &Clock) {
    let rollout = &pool.rollout;
    let timeout = rollout.spec.gates.as_ref().and_then(|gates| gates.timeout).and_then(Duration::non_zero);
    // A run is complete also if `skipUnavailable` has passed over most nodes.
    let has_completed = run.is_complete && (pool.has_completed() || rollout.is_rolled_back());
    let timeout = timeout.filter(|_| run.has_started_a_batch() && !has_completed);
    for (index, compartment) in rollout.compartments.iter().enumerate() {
        match timeout.zip(symptoms.get(&index)) {
            Some((timeout, (Health::Bad, cause))) => {
                let batches = run.batches.entry(compartment.name.clone()).or_default();
                let since = *batches.unhealthy_since.get_or_insert(whole_seconds(clock.now));
                if clock.has_passed(timeout.after(since)) {
                    run.failed_gate = Some(cause.clone());
                }
            }
            Some((_, (Health::Unknown, _))) => {}
            Some((_, (Health::NotInQuestion, _))) | None => {
                run.batches.entry(compartment.name.clone()).and_modify(|batches| batches.unhealthy_since = None);
            }
        }
    }
}
