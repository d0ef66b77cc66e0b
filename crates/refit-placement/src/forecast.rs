//! Tries drains on a cluster, and undoes them.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use crate::filters::Filters;
use crate::pod::Demands;
use crate::{Cluster, DrainRules, Pod, Refusals, Treatment, Unpredictable};

/// Up to this size every node is scored, as the scheduler does, and every refusal is counted anew.
const SMALL_CLUSTER: usize = 100;
/// How many fitting nodes are compared in a larger one.
const SAMPLE: usize = 2;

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

/// What becomes of a node's pods.
#[derive(Debug, Clone, Default)]
pub struct Drain {
    pub moves: Vec<Move>,
    pub stranded: Vec<Stranded>,
    pub unpredictable: Vec<(Arc<Pod>, Unpredictable)>,
}

enum Change {
    Closed(usize),
    Left(usize, Arc<Pod>),
    Arrived(usize, Arc<Pod>),
}

/// A cluster with drains applied on trial. Dropping the forecast restores the cluster.
pub struct Forecast<'a> {
    cluster: &'a mut Cluster,
    changes: Vec<Change>,
    cursor: usize,
    /// Where the pods go that already wait for a node.
    pub pending_moves: Vec<Move>,
    /// For demands that are hard to meet, the slots that could meet them before any trial.
    shortlists: HashMap<*const Demands, Vec<usize>>,
    explained: HashMap<*const Demands, Arc<Refusals>>,
}

impl<'a> Forecast<'a> {
    /// Starts with the pods that already wait for a node, since they are served first.
    pub fn new(cluster: &'a mut Cluster) -> Self {
        let waiting = cluster.pending.iter().filter_map(|key| cluster.pod(key));
        let pending = waiting.filter(|pod| !pod.terminating && cluster.unpredictable(pod).is_none()).cloned().collect();
        let (shortlists, explained) = Default::default();
        let mut forecast =
            Self { cluster, changes: Vec::new(), cursor: 0, pending_moves: Vec::new(), shortlists, explained };
        let mut moves = Vec::new();
        forecast.place_all(pending, &mut moves);
        forecast.pending_moves = moves;
        forecast
    }

    pub fn cordon(&mut self, node: &str) {
        if let Some(&slot) = self.cluster.slot_of.get(node)
            && !self.cluster.slots[slot].closed
        {
            self.set_closed(slot, true);
            self.changes.push(Change::Closed(slot));
        }
    }

    /// Cordons and empties a node, pods included that this forecast had sent there.
    pub fn drain(&mut self, node: &str, rules: &DrainRules) -> Drain {
        self.drain_where(node, |_, pod| rules.treatment(pod) == Treatment::Evict)
    }

    /// The same, for the pods that `leaves` picks.
    pub fn drain_where(&mut self, node: &str, leaves: impl Fn(&Cluster, &Pod) -> bool) -> Drain {
        let mut drain = Drain::default();
        let Some(&slot) = self.cluster.slot_of.get(node) else { return drain };
        self.cordon(node);
        let mut displaced = Vec::new();
        for pod in self.cluster.slots[slot].pods.clone() {
            if !leaves(self.cluster, &pod) {
                continue;
            }
            self.cluster.take_off(slot, &pod);
            self.changes.push(Change::Left(slot, pod.clone()));
            // Only a StatefulSet waits for the old pod to be gone; other replacements exist already.
            let stateful = pod.identity.controller.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
            if pod.node.is_empty() || pod.is_replaced() && (!pod.terminating || stateful) {
                match self.cluster.unpredictable(&pod) {
                    Some(cause) => drain.unpredictable.push((pod, cause)),
                    None => displaced.push(pod),
                }
            }
        }
        for pod in self.place_all(displaced, &mut drain.moves) {
            drain.stranded.push(Stranded { refusals: self.explain(&pod), pod });
        }
        drain
    }

    /// Like [`Self::drain`], but leaves no trace if a pod is stranded.
    pub fn try_drain(&mut self, node: &str, rules: &DrainRules) -> Drain {
        self.try_drain_where(node, |_, pod| rules.treatment(pod) == Treatment::Evict)
    }

    pub fn try_drain_where(&mut self, node: &str, leaves: impl Fn(&Cluster, &Pod) -> bool) -> Drain {
        let mark = self.changes.len();
        let drain = self.drain_where(node, leaves);
        if !drain.stranded.is_empty() {
            self.undo_to(mark);
        }
        drain
    }

    /// Large pods go first. The rest are tried again while others arrive, which may meet an affinity.
    fn place_all(&mut self, mut pods: Vec<Arc<Pod>>, moves: &mut Vec<Move>) -> Vec<Arc<Pod>> {
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        pods.sort_by_cached_key(|pod| {
            let requests = pod.requests();
            let devices: i128 = requests.iter().filter(|(name, _)| name.contains('/')).map(|(_, n)| n).sum();
            Reverse((devices, requests.get("cpu"), requests.get("memory")))
        });
        loop {
            let before = pods.len();
            pods.retain(|pod| {
                let Some((slot, to)) = self.best_node(pod) else { return true };
                self.cluster.slots[slot].promised.add(&pod.demands.occupied, 1);
                self.cluster.put_on(slot, pod.clone());
                self.changes.push(Change::Arrived(slot, pod.clone()));
                moves.push(Move { pod: pod.clone(), to });
                false
            });
            if pods.len() == before || pods.is_empty() {
                return pods;
            }
        }
    }

    /// Approximates the scheduler's scores: no soft taint, fewest fellow replicas, least allocated.
    fn best_node(&mut self, pod: &Pod) -> Option<(usize, String)> {
        let cluster = &*self.cluster;
        let filters = Filters::new(cluster, pod);
        let shortlist = self.shortlists.get(&Arc::as_ptr(&pod.demands));
        let count = shortlist.map_or(cluster.slots.len(), Vec::len);
        let small = cluster.slots.len() <= SMALL_CLUSTER;
        let (mut visited, start) = (0, self.cursor);
        let fitting = (0..count).filter_map(|step| {
            visited += 1;
            let index = shortlist.map_or((start + step) % count, |slots| slots[(start + step) % count]);
            let slot = &cluster.slots[index];
            Some((index, slot, slot.node.as_ref().filter(|node| filters.passes(slot, node))?))
        });
        let best = fitting.take(if small { count } else { SAMPLE }).min_by_key(|(index, slot, node)| {
            let load =
                |name| (slot.used.get(name) + pod.requests().get(name)) * 100 / node.allocatable.get(name).max(1);
            let soft_taints = node.taints.iter().filter(|taint| !pod.demands.tolerates(taint)).count();
            (soft_taints, cluster.topology.replicas_on(*index, pod), load("cpu") + load("memory"), &node.name)
        });
        let best = best.map(|(index, _, node)| (index, node.name.clone()));
        self.cursor += visited;
        if !small && visited > cluster.slots.len() / 4 && shortlist.is_none() {
            self.shortlists.insert(Arc::as_ptr(&pod.demands), shortlist_for(cluster, &pod.demands));
        }
        best
    }

    fn explain(&mut self, pod: &Pod) -> Arc<Refusals> {
        let total = || Arc::new(Filters::new(self.cluster, pod).total(self.cluster));
        if self.cluster.slots.len() <= SMALL_CLUSTER || !pod.claims.is_empty() {
            return total();
        }
        self.explained.entry(Arc::as_ptr(&pod.demands)).or_insert_with(total).clone()
    }

    fn set_closed(&mut self, slot: usize, closed: bool) {
        self.cluster.slots[slot].closed = closed;
        self.cluster.domain_counts.get_mut().retain(|scope, _| !scope.reads_taints());
    }

    fn undo_to(&mut self, mark: usize) {
        for change in self.changes.split_off(mark).into_iter().rev() {
            match change {
                Change::Closed(slot) => self.set_closed(slot, false),
                Change::Left(slot, pod) => self.cluster.put_on(slot, pod),
                Change::Arrived(slot, pod) => {
                    self.cluster.slots[slot].promised.add(&pod.demands.occupied, -1);
                    self.cluster.take_off(slot, &pod);
                }
            }
        }
    }
}

/// A trial only adds to the nodes that stay open, so no slot outside this list can come to fit.
fn shortlist_for(cluster: &Cluster, demands: &Demands) -> Vec<usize> {
    let slots = cluster.slots.iter().enumerate().filter(|(_, slot)| {
        slot.node.as_ref().is_some_and(|node| {
            let free = |name| node.allocatable.get(name) - slot.used.get(name) + slot.promised.get(name);
            demands.requests.iter().all(|(name, amount)| amount <= free(name))
                && demands.untolerated(node).is_none()
                && demands.selects(node)
        })
    });
    slots.map(|(index, _)| index).collect()
}

impl Drop for Forecast<'_> {
    fn drop(&mut self) {
        self.undo_to(0);
    }
}
