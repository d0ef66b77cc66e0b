//! Which of the nodes that fit a pod would get it.

use crate::filters::Filters;
use crate::sharing::fingerprint;
use crate::{Cluster, Pod};

/// Up to this size every node is scored, as the scheduler does.
pub(crate) const SMALL_CLUSTER: usize = 100;
/// How many fitting nodes are compared in a larger one.
const SAMPLE: usize = 2;
/// It matters more where a job goes: on a node that is still to do, it stops again.
const SAMPLE_FOR_JOBS: usize = 16;
/// How many nodes are tried at random before a survey is asked.
const PROBES: usize = 48;
/// A prime above the size of any cluster. Steps of it reach every slot, and neighbours far apart in time.
const STRIDE: usize = 2_654_435_761;

/// The slot of the best node. `home` is where the pod of a job that restarts has been, if it may stay there.
pub(crate) fn best_slot(filters: &Filters, pod: &Pod, home: Option<usize>) -> Option<usize> {
    let cluster = filters.cluster;
    let fits = |index: &usize| filters.passes(&cluster.slots[*index]);
    let home = home.filter(fits);
    let candidates = match filters.confinement {
        _ if home.is_some_and(|home| soft_taints(cluster, pod, home) == 0) => Vec::new(),
        Some(confinement) => confinement.slots.iter().copied().filter(fits).take(SMALL_CLUSTER).collect(),
        None if cluster.slots.len() <= SMALL_CLUSTER => (0..cluster.slots.len()).filter(fits).collect(),
        None => sample(filters, pod),
    };
    // Approximates the scheduler's scores: no soft taint, fewest fellow replicas, least allocated.
    candidates.into_iter().chain(home).min_by_key(|index| {
        let slot = &cluster.slots[*index];
        let node = slot.node.as_ref().expect("it fits");
        let load =
            |name| (slot.used.get(name) + pod.requests().get(name)) * 100 / slot.outline.allocatable.get(name).max(1);
        let replicas = cluster.topology.replicas_on(*index, pod);
        (soft_taints(cluster, pod, *index), Some(*index) != home, replicas, load("cpu") + load("memory"), &node.name)
    })
}

fn soft_taints(cluster: &Cluster, pod: &Pod, slot: usize) -> usize {
    let slot = &cluster.slots[slot];
    let taints = slot.node.iter().filter(|_| slot.outline.has_taints).flat_map(|node| &node.taints);
    taints.filter(|taint| !pod.demands.tolerates(taint)).count()
}

/// A few slots that fit; none only if there is none. The same pod in the same cluster always gets the same.
fn sample(filters: &Filters, pod: &Pod) -> Vec<usize> {
    let slots = &filters.cluster.slots;
    let fits = |index: &usize| filters.passes(&slots[*index]);
    let size = if pod.job().is_some() { SAMPLE_FOR_JOBS } else { SAMPLE };
    let start = fingerprint((&pod.key, &pod.node)) as usize % slots.len();
    let probes = (0..PROBES).map(|step| (start + step * STRIDE) % slots.len());
    let surveys = &filters.cluster.surveys;
    // A survey that is there already spares the probes their look at most nodes.
    let survey = surveys.has(filters.node_fit).then(|| surveys.current(filters.node_fit, slots));
    let may_fit = |index: &usize| survey.as_ref().is_none_or(|survey| survey.passing.contains(&(*index as u32)));
    let found: Vec<_> = probes.filter(may_fit).filter(fits).take(size).collect();
    if !found.is_empty() {
        return found;
    }
    let survey = survey.unwrap_or_else(|| surveys.current(filters.node_fit, slots));
    let passing = survey.passing.range(start as u32..).chain(survey.passing.range(..start as u32));
    passing.map(|index| *index as usize).filter(fits).take(size).collect()
}
