//! Tries drains on a cluster, and undoes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::filters::{Filters, unpredictable};
use crate::restart::restart;
use crate::scoring::SMALL_CLUSTER;
use crate::sharing::address;
use crate::trial::Trial;
use crate::{Cluster, DrainRules, Pod, Refusals, Treatment, Unpredictable};

#[derive(Debug, Clone)]
pub struct Move {
    pub pod: Arc<Pod>,
    pub to: String,
}

#[derive(Debug, Clone)]
pub struct Stranded {
    pub pod: Arc<Pod>,
    pub refusals: Arc<Refusals>,
}

/// What becomes of a node's pods, and of the other pods of the jobs that stop with them.
/// A pod with a local volume is in none of the lists: it waits for its node.
#[derive(Debug, Clone, Default)]
pub struct Drain {
    pub moves: Vec<Move>,
    pub stranded: Vec<Stranded>,
    pub unpredictable: Vec<(Arc<Pod>, Unpredictable)>,
}

/// A cluster with drains applied on trial. Dropping the forecast undoes those that have not been committed.
pub struct Forecast<'a> {
    trial: Trial<'a>,
    /// Where the pods go that already wait for a node.
    pub pending_moves: Vec<Move>,
    /// What was on each slot before it was drained.
    drained: HashMap<usize, Vec<Arc<Pod>>>,
    /// By the address of the demands.
    explained: HashMap<usize, Arc<Refusals>>,
}

impl<'a> Forecast<'a> {
    /// Starts with the pods that already wait for a node, since they are served first.
    pub fn new(cluster: &'a mut Cluster) -> Self {
        let waiting = cluster.pending.iter().filter_map(|key| cluster.pod(key));
        let waiting = waiting.filter(|pod| !pod.terminating && unpredictable(cluster, pod).is_none());
        let pending = waiting.map(|pod| (pod.clone(), None)).collect();
        let mut trial = Trial::new(cluster);
        let pending_moves = trial.place_all(pending, None).moves;
        Self { trial, pending_moves, drained: HashMap::default(), explained: HashMap::default() }
    }

    /// The cluster with the drains so far. Only [`Cluster::pods_on`] and what fits differ from the real one.
    pub fn cluster(&self) -> &Cluster {
        self.trial.cluster
    }

    /// The pods that are really on the node, but for those of jobs that have restarted elsewhere.
    pub fn real_pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        let drained = self.cluster().slot_of.get(node).and_then(|slot| self.drained.get(slot));
        drained.map_or(self.cluster().pods_on(node), Vec::as_slice).iter().filter(move |pod| pod.node == node)
    }

    pub fn cordon(&mut self, node: &str) {
        if let Some(&slot) = self.cluster().slot_of.get(node) {
            self.trial.close(slot);
        }
    }

    /// Cordons and empties a node, pods included that this forecast had sent there.
    pub fn drain(&mut self, node: &str, rules: &DrainRules) -> Drain {
        self.drain_where(node, |_, pod| rules.treatment(pod) == Treatment::Evict)
    }

    /// The same, for the pods that `leaves` picks.
    pub fn drain_where(&mut self, node: &str, leaves: impl Fn(&Cluster, &Pod) -> bool) -> Drain {
        let mut drain = Drain::default();
        let Some(&slot) = self.cluster().slot_of.get(node) else { return drain };
        self.trial.close(slot);
        let pods = self.cluster().slots[slot].pods.clone();
        let (mut displaced, mut jobs) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for pod in &pods {
            if !leaves(self.cluster(), pod) {
                continue;
            }
            self.trial.lift(slot, pod);
            if !needs_a_node(self.cluster(), pod) {
                continue;
            }
            match (pod.job(), unpredictable(self.cluster(), pod)) {
                (_, Some(cause)) => drain.unpredictable.push((pod.clone(), cause)),
                (Some(job), None) => jobs.entry(job.clone()).or_default().push(pod.clone()),
                (None, None) => displaced.push((pod.clone(), None)),
            }
        }
        self.drained.entry(slot).or_insert(pods);
        for (job, evicted) in jobs {
            restart(&mut self.trial, &job, evicted, &mut drain);
        }
        let placed = self.trial.place_all(displaced, None);
        drain.moves.extend(placed.moves);
        drain.unpredictable.extend(placed.unpredictable);
        for pod in placed.left_over {
            drain.stranded.push(Stranded { refusals: self.explain(&pod), pod });
        }
        drain
    }

    /// Like [`Self::drain`], but leaves no trace if a pod is stranded.
    pub fn try_drain(&mut self, node: &str, rules: &DrainRules) -> Drain {
        self.try_drain_where(node, |_, pod| rules.treatment(pod) == Treatment::Evict)
    }

    pub fn try_drain_where(&mut self, node: &str, leaves: impl Fn(&Cluster, &Pod) -> bool) -> Drain {
        let mark = self.trial.mark();
        let drain = self.drain_where(node, leaves);
        if !drain.stranded.is_empty() {
            self.trial.undo_to(mark);
        }
        drain
    }

    /// Drains all the nodes, or none of them and returns the first pod that would be stranded.
    pub fn try_drain_all(&mut self, nodes: &[&str], leaves: impl Fn(&Cluster, &Pod) -> bool) -> Option<Stranded> {
        let mark = self.trial.mark();
        nodes.iter().for_each(|node| self.cordon(node));
        let stranded = nodes.iter().find_map(|node| self.drain_where(node, &leaves).stranded.into_iter().next())?;
        self.trial.undo_to(mark);
        Some(stranded)
    }

    /// Makes the forecast come true, for a cluster that is only imagined. A pod that has no node is left pending.
    pub fn commit(mut self) {
        self.commit_so_far();
    }

    /// The same, and the forecast goes on with its cordons. The pods are then still in the processor's cache.
    #[doc(hidden)]
    pub fn commit_so_far(&mut self) {
        self.trial.commit();
        self.drained.clear();
    }

    /// In a large cluster, pods that ask for the same share one explanation.
    fn explain(&mut self, pod: &Pod) -> Arc<Refusals> {
        let cluster = &*self.trial.cluster;
        let total = || Arc::new(Filters::new(cluster, pod).total());
        if cluster.slots.len() <= SMALL_CLUSTER || !pod.claims.is_empty() || !pod.device_claims.is_empty() {
            return total();
        }
        self.explained.entry(address(&pod.demands)).or_insert_with(total).clone()
    }
}

/// Whether the eviction leads to a replacement that looks for another node.
fn needs_a_node(cluster: &Cluster, pod: &Pod) -> bool {
    // Only a StatefulSet waits for the old pod to be gone; other replacements exist already.
    let is_stateful = pod.identity.controller.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
    let is_replaced = pod.node.is_empty() || pod.is_replaced() && (!pod.terminating || is_stateful);
    is_replaced && !cluster.has_local_volume(pod)
}
