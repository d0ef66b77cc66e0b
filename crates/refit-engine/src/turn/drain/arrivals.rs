//! Pods that come back to a cordoned node: their template names it, or they tolerate the cordon.
//!
//! Nothing in a pod says that it will. So it is evicted a few times, and then left where it is.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::digest;
use refit_placement::Pod;

use crate::Notice;
use crate::clock::whole_seconds;
use crate::stored::{Arrivals, DrainTimes};
use crate::turn::{Effect, Facts};

/// A scheduler that has yet to see the cordon can put a pod back once or twice.
const MOST_ROUNDS: u32 = 3;

fn workload(pod: &Pod) -> String {
    match &pod.identity.controller {
        Some(owner) => format!("{} {}/{}", owner.kind, pod.identity.namespace, owner.name),
        None => format!("pod {}", pod.key),
    }
}

fn rounds(times: Option<&DrainTimes>, pod: &Pod) -> u32 {
    let arrivals =
        times.filter(|times| !times.arrivals.is_empty()).and_then(|times| times.arrivals.get(&workload(pod)));
    arrivals.map_or(0, |arrivals| arrivals.rounds)
}

/// Whether the pod's workload has come back so often that its pods stay.
pub(super) fn is_pinned(facts: &Facts, pod: &Pod) -> bool {
    !pod.terminating && rounds(facts.record.drain.as_ref(), pod) >= MOST_ROUNDS
}

/// Whether pods of its workload may turn out to stay, here or on another node.
pub(super) fn may_come_back(facts: &Facts, pod: &Pod) -> bool {
    pod.tolerates_cordon() || rounds(facts.record.drain.as_ref(), pod) > 0
}

/// Notes the pods that are newer than the cordon. A round begins when one takes the place of another.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let Some(times) = facts.record.drain.as_ref().filter(|_| facts.drain.is_under_way()) else { return Vec::new() };
    let mut present = BTreeMap::<String, BTreeSet<String>>::new();
    for (pod, handling) in &facts.occupants().in_the_way {
        if handling.leaves() && !pod.terminating && pod.created() >= whole_seconds(times.cordoned) {
            present.entry(workload(pod)).or_default().insert(digest(&pod.uid));
        }
    }
    let mut effects = Vec::new();
    for (workload, pods) in present {
        let known = times.arrivals.get(&workload).cloned().unwrap_or_default();
        if pods.is_subset(&known.pods) {
            continue;
        }
        let rounds = known.rounds + u32::from(known.pods.is_empty() || !known.pods.is_subset(&pods));
        if rounds == MOST_ROUNDS {
            let message =
                format!("{workload} keeps coming back to node {}, and stays through its interrupt", facts.node.name);
            effects.push(Effect::Announce(Notice::warning(facts.rollout, facts.rollout.flavor.drain_event(), message)));
        }
        effects.push(Effect::NoteArrivals(workload, Arrivals { rounds, pods, ..known }));
    }
    effects
}
