//! A job that has lost a pod stops. It starts again only where all its pods find a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::domains::{Domain, domain};
use crate::filters::{Confinement, Filters, unpredictable};
use crate::pod_table::job_id;
use crate::trial::{Placed, Seeker, Trial};
use crate::{Cluster, Drain, Pod, Refusals, Stranded, Unpredictable};

enum Failure {
    NoRoom(Arc<Refusals>),
    Unpredictable(Unpredictable),
}

/// Places the job of the `evicted` pods, which are on no node. If it does not fit, its other pods keep their room,
/// but for those on nodes that are to be drained as well.
pub(crate) fn restart(trial: &mut Trial, job: &str, mut evicted: Vec<Arc<Pod>>, drain: &mut Drain) {
    let others = trial.cluster.pods.group(job_id(job)).filter(|pod| pod.is_replaced() && !pod.terminating);
    let others = others.filter(|pod| !trial.cluster.has_local_volume(pod));
    let others: Vec<_> = others.filter_map(|pod| Some((pod.clone(), trial.slot_of(pod)?))).collect();
    let mut staying = Vec::new();
    for (pod, slot) in others {
        if trial.cluster.slots[slot].closed {
            trial.lift(slot, &pod);
            evicted.push(pod);
        } else {
            staying.push((pod, slot));
        }
    }
    evicted.sort_by(|a, b| a.key.cmp(&b.key));
    staying.sort_by(|(a, _), (b, _)| a.key.cmp(&b.key));

    let mark = trial.mark();
    staying.iter().for_each(|(pod, slot)| trial.lift(*slot, pod));
    let staying = staying.into_iter().map(|(pod, slot)| (pod, Some(slot)));
    let pods: Vec<Seeker> = staying.chain(evicted.iter().map(|pod| (pod.clone(), None))).collect();
    let Err(failure) = place_anywhere(trial, &pods, drain) else { return };
    trial.undo_to(mark);
    for pod in evicted {
        match &failure {
            Failure::NoRoom(refusals) => drain.stranded.push(Stranded { pod, refusals: refusals.clone() }),
            Failure::Unpredictable(cause) => drain.unpredictable.push((pod, cause.clone())),
        }
    }
}

/// A job that must stay within one rack or the like is tried in each of them, its own first.
fn place_anywhere(trial: &mut Trial, pods: &[Seeker], drain: &mut Drain) -> Result<(), Failure> {
    if let Some(cause) = pods.iter().find_map(|(pod, _)| unpredictable(trial.cluster, pod)) {
        return Err(Failure::Unpredictable(cause));
    }
    let required = pods.iter().find_map(|(pod, _)| pod.demands.job.as_ref()?.required_topology.as_deref());
    let attracted = pods.iter().find_map(|(pod, _)| Some(pod.demands.affinity.first()?.topology_key.as_str()));
    let key = required.or(attracted);
    let domains = key.map(|key| domains(trial.cluster, key, &pods[0].0)).unwrap_or_default();
    let confined = domains.iter().filter_map(|(domain, slots)| Some(Confinement { key: key?, domain: *domain, slots }));
    let anywhere = (required.is_none() || domains.is_empty()).then_some(None);

    let (mark, mut first_failure) = (trial.mark(), None);
    for confinement in anywhere.into_iter().chain(confined.map(Some)) {
        let placed = trial.place_all(pods.to_vec(), confinement);
        if placed.left_over.is_empty() && placed.unpredictable.is_empty() {
            drain.moves.extend(placed.moves);
            return Ok(());
        }
        first_failure.get_or_insert_with(|| explain(trial.cluster, placed, confinement));
        trial.undo_to(mark);
    }
    Err(first_failure.expect("there is always an attempt"))
}

/// The slots of each value of the label, beginning with that of the pod's node.
fn domains(cluster: &Cluster, key: &str, pod: &Pod) -> Vec<(Domain, Vec<usize>)> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for (index, slot) in cluster.slots.iter().enumerate() {
        if let Some(domain) = slot.node.as_ref().and_then(|node| domain(node, key)) {
            domains.entry(domain).or_default().push(index);
        }
    }
    let own = cluster.node(&pod.node).and_then(|node| domains.remove_entry(&domain(node, key)?));
    own.into_iter().chain(domains).collect()
}

/// For an attempt that has failed, and has yet to be undone.
fn explain(cluster: &Cluster, mut placed: Placed, confinement: Option<Confinement>) -> Failure {
    if let Some((_, cause)) = placed.unpredictable.pop() {
        return Failure::Unpredictable(cause);
    }
    let mut filters = Filters::new(cluster, &placed.left_over[0]);
    filters.confinement = confinement;
    Failure::NoRoom(Arc::new(filters.total()))
}
