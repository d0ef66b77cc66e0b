//! Package pods that no attempt names.

use jiff::Timestamp;
use refit_api::{Duration, OneOff};
use refit_placement::Phase;

use super::{Effect, Facts};
use crate::Action;
use crate::cluster::PackagePod;

pub(super) fn delete<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    // The pods of a Node that had this name before tell how far it came, until the ledger has taken that in.
    let slot = facts.account.and_then(|account| account.slots.get(&facts.node.name));
    if slot.is_some_and(|slot| slot.node != facts.identity) {
        return Vec::new();
    }
    let strays = facts.pods.iter().filter(|pod| !is_wanted(facts, pod));
    let deletions = strays.filter_map(|pod| {
        // No kubelet may be left to end a pod that is older than its node.
        let is_orphan = pod.created < facts.node.created;
        let is_due = (is_orphan || !pod.terminating) && facts.clock.has_passed(expiry(facts, pod));
        is_due.then(|| deletion(pod, is_orphan.then_some(0)))
    });
    deletions.collect()
}

pub(super) fn deletion<'a>(pod: &PackagePod, grace: Option<i64>) -> Effect<'a> {
    Effect::Request(Action::DeletePod { key: pod.key.clone(), uid: pod.uid.clone(), grace })
}

fn is_wanted(facts: &Facts, pod: &PackagePod) -> bool {
    let Some(id) = &pod.attempt else {
        let is_inherited = pod.is_interrupt() && facts.phase.order().is_some_and(|order| order.inherited);
        return pod.of_job || is_inherited || pod.is_live() && pod.trouble.is_none();
    };
    // A finished pod keeps its name taken, so that a late create of it is refused instead of run.
    facts.attempts().any(|attempt| attempt.id == *id) || !pod.is_live() && facts.may_get_late_pod()
}

/// Finished pods may stay a while for their logs.
fn expiry(facts: &Facts, pod: &PackagePod) -> Timestamp {
    let is_supervised = facts.rollout.flavor.supervises_stages();
    // A kubelet reports the containers' end before the pod's.
    let phase = if pod.succeeded() && !pod.is_upstreams() { Phase::Succeeded } else { pod.phase };
    let keep = match phase {
        _ if facts.is_leaving => None,
        // Its log is the command's output.
        Phase::Succeeded if facts.rollout.one_off == Some(OneOff::Run) => return Timestamp::MAX,
        Phase::Succeeded => facts.settings.keep_succeeded.or(is_supervised.then_some(Duration::from_secs(3600))),
        Phase::Failed => is_supervised.then_some(facts.settings.keep_failed),
        _ => None,
    };
    keep.map_or(Timestamp::MIN, |keep| keep.after(pod.ended.unwrap_or(pod.created)))
}
