//! Deletes the rollout of a command that was cut off, once that rollout is complete.

use jiff::SignedDuration;
use refit_api::{Kind, Progress, keys};
use serde_json::json;

use crate::clock::Clock;
use crate::fleet::Fleet;
use crate::{Resource, Rollout, Verb, Write};

/// A command that still runs has this long to read the result.
const LINGER: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn deletion(fleet: &Fleet, rollout: &Rollout, clock: &Clock) -> Option<Write> {
    rollout.one_off.filter(|_| !rollout.deleting)?;
    let kind = Kind::Rollout(rollout.flavor);
    let custom = fleet.view.object_of(rollout)?;
    custom.meta.annotations.get(keys::DELETE_WHEN_COMPLETE).filter(|value| *value == "true")?;
    let status = Some(&custom.status).filter(|status| status.observed_generation == rollout.generation)?;
    let ready = status.condition("Ready").filter(|_| status.status == Some(Progress::Complete))?;
    let options = json!({"preconditions": {"uid": rollout.uid, "resourceVersion": custom.meta.resource_version}});
    let is_due = clock.has_passed(ready.last_transition_time + LINGER);
    is_due.then(|| Write::new(Verb::Delete, Resource::Custom(kind), &rollout.name, options))
}
