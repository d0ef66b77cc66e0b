//! Pods that come back to a cordoned node: their template names it, or they tolerate the cordon.
//!
//! Nothing in a pod says that it will. So it is evicted a few times, and then left where it is.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::digest;
use refit_placement::Pod;

use super::evictions;
use crate::Notice;
use crate::clock::whole_seconds;
use crate::rollout::Handling;
use crate::stored::{Arrivals, DrainTimes};
use crate::turn::{Effect, Facts};

/// A scheduler that has yet to see the cordon can put a pod back once or twice.
const MOST_ROUNDS: u32 = 3;

/// Each workload has an entry in the record. Pods with owners of their own would add one each, without end.
const MOST_WORKLOADS: usize = 32;

/// The name under which the pod's arrivals are counted.
fn workload(times: &DrainTimes, pod: &Pod) -> String {
    let name = match &pod.identity.controller {
        Some(owner) => format!("{} {}/{}", owner.kind, pod.identity.namespace, owner.name),
        None => format!("pod {}", pod.key),
    };
    let has_entry = times.arrivals.len() < MOST_WORKLOADS || times.arrivals.contains_key(&name);
    if has_entry { name } else { "a stream of new pods".into() }
}

fn rounds(facts: &Facts, pod: &Pod) -> u32 {
    let times = facts.record.drain.as_ref().filter(|times| !times.arrivals.is_empty());
    times.and_then(|times| times.arrivals.get(&workload(times, pod))).map_or(0, |arrivals| arrivals.rounds)
}

/// Whether the pod is newer than the cordon, and the drain would evict it now. One that it must wait for never stays.
fn is_arrival(facts: &Facts, pod: &Pod, handling: Handling) -> bool {
    let is_new = facts.record.drain.as_ref().is_some_and(|times| pod.created() >= whole_seconds(times.cordoned));
    is_new && !pod.terminating && handling.leaves() && evictions::awaited(facts, pod, handling).is_none()
}

/// Whether the pod's workload has come back so often that its pods stay.
pub(super) fn is_pinned(facts: &Facts, pod: &Pod, handling: Handling) -> bool {
    rounds(facts, pod) >= MOST_ROUNDS && is_arrival(facts, pod, handling)
}

/// Whether pods of its workload may turn out to stay, here or on another node.
pub(super) fn may_come_back(facts: &Facts, pod: &Pod) -> bool {
    pod.tolerates_cordon() || rounds(facts, pod) > 0
}

/// Notes the pods that are newer than the cordon. A round begins when one takes the place of another.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let Some(times) = facts.record.drain.as_ref().filter(|_| facts.drain.is_under_way()) else { return Vec::new() };
    let mut present = BTreeMap::<String, BTreeSet<String>>::new();
    for (pod, handling) in &facts.occupants().in_the_way {
        if is_arrival(facts, pod, *handling) {
            present.entry(workload(times, pod)).or_default().insert(digest(&pod.uid));
        }
    }
    let mut effects = Vec::new();
    for (workload, pods) in present {
        let known = times.arrivals.get(&workload).cloned().unwrap_or_default();
        if pods.is_subset(&known.pods) {
            continue;
        }
        // A workload that only grows, as when its replicas arrive one by one, is still in the same round.
        let is_new_round = known.pods.is_empty() || !known.pods.is_subset(&pods);
        let rounds = known.rounds + u32::from(is_new_round);
        if rounds == MOST_ROUNDS {
            let message =
                format!("{workload} keeps coming back to node {}, and stays through its interrupt", facts.node.name);
            effects.push(Effect::Announce(Notice::warning(facts.rollout, facts.rollout.flavor.drain_event(), message)));
        }
        effects.push(Effect::NoteArrivals(workload, Arrivals { rounds, pods, ..known }));
    }
    effects
}
