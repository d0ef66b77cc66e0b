//! Changes to a cluster that can be undone, step by step.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::devices::ClaimChanges;
use crate::filters::{Confinement, Filters};
use crate::sharing::address;
use crate::{Cluster, Move, Pod, Unpredictable, scoring};

enum Change {
    Closed(usize),
    Left(usize, Arc<Pod>),
    Arrived(usize, Arc<Pod>),
    /// The claims as they were.
    Claims(ClaimChanges),
}

/// Dropping it undoes all that has not been committed. Until a commit, a pod that it has moved names its old node.
pub(crate) struct Trial<'a> {
    pub cluster: &'a mut Cluster,
    changes: Vec<Change>,
    /// The slots that were closed before the last commit.
    closed: Vec<usize>,
    /// The slots of the jobs' pods that have been moved, by their addresses; `None` while one is on no node.
    whereabouts: HashMap<usize, Option<usize>>,
}

/// A pod that needs a node, with the slot that it would rather keep.
pub(crate) type Seeker = (Arc<Pod>, Option<usize>);

#[derive(Default)]
pub(crate) struct Placed {
    pub moves: Vec<Move>,
    pub left_over: Vec<Arc<Pod>>,
    pub unpredictable: Vec<(Arc<Pod>, Unpredictable)>,
}

impl<'a> Trial<'a> {
    pub fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster, changes: Vec::new(), closed: Vec::new(), whereabouts: HashMap::default() }
    }

    pub fn close(&mut self, slot: usize) {
        if !self.cluster.slots[slot].closed {
            self.cluster.set_closed(slot, true);
            self.changes.push(Change::Closed(slot));
        }
    }

    /// Takes a pod off its node, and frees its devices.
    pub fn lift(&mut self, slot: usize, pod: &Arc<Pod>) {
        self.change_claims(self.cluster.devices.release(pod));
        self.cluster.take_off(slot, pod);
        self.note_whereabouts(pod, None);
        self.changes.push(Change::Left(slot, pod.clone()));
    }

    fn land(&mut self, slot: usize, pod: &Arc<Pod>) {
        self.change_claims(self.cluster.claims_on(slot, pod));
        self.cluster.put_on(slot, pod.clone());
        self.note_whereabouts(pod, Some(slot));
        self.changes.push(Change::Arrived(slot, pod.clone()));
    }

    fn change_claims(&mut self, claims: ClaimChanges) {
        if !claims.is_empty() {
            self.changes.push(Change::Claims(self.cluster.devices.apply(claims)));
        }
    }

    fn note_whereabouts(&mut self, pod: &Arc<Pod>, slot: Option<usize>) {
        if pod.job().is_some() {
            self.whereabouts.insert(address(pod), slot);
        }
    }

    /// Where one of a job's pods is now.
    pub fn slot_of(&self, pod: &Arc<Pod>) -> Option<usize> {
        let real = || self.cluster.slot_of.get(&pod.node).copied();
        self.whereabouts.get(&address(pod)).copied().unwrap_or_else(real)
    }

    /// Pods that can stay go first, and then the large ones. The rest are tried again while others arrive, which may
    /// meet an affinity.
    pub fn place_all(&mut self, mut pods: Vec<Seeker>, confinement: Option<Confinement>) -> Placed {
        pods.sort_by(|(a, _), (b, _)| a.key.cmp(&b.key));
        pods.sort_by_cached_key(|(pod, home)| (home.is_none(), Reverse(size(pod))));
        let mut placed = Placed::default();
        loop {
            let before = pods.len();
            pods.retain(|(pod, home)| {
                let mut filters = Filters::new(self.cluster, pod);
                filters.confinement = confinement;
                let slot = scoring::best_slot(&filters, pod, *home);
                match (filters.doubt.take(), slot) {
                    (Some(cause), _) => placed.unpredictable.push((pod.clone(), cause)),
                    (None, None) => return true,
                    (None, Some(slot)) => {
                        drop(filters);
                        self.land(slot, pod);
                        let node = self.cluster.slots[slot].node.as_ref().filter(|_| Some(slot) != *home);
                        placed.moves.extend(node.map(|node| Move { pod: pod.clone(), to: node.name.clone() }));
                    }
                }
                false
            });
            if pods.len() == before || pods.is_empty() {
                placed.left_over = pods.into_iter().map(|(pod, _)| pod).collect();
                return placed;
            }
        }
    }

    /// Keeps the moves so far: each pod that has been moved is replaced by one on its new node, and each that has
    /// been left over by a pending one. Slots stay closed until the trial ends.
    pub fn commit(&mut self) {
        let mut places = HashMap::with_capacity(self.changes.len());
        let mut moved = Vec::new();
        for change in self.changes.drain(..) {
            let (pod, slot) = match change {
                Change::Left(_, pod) => (pod, None),
                Change::Arrived(slot, pod) => (pod, Some(slot)),
                Change::Claims(_) => continue,
                Change::Closed(slot) => {
                    self.closed.push(slot);
                    continue;
                }
            };
            if places.insert(address(&pod), slot).is_none() {
                moved.push(pod);
            }
        }
        moved.iter().for_each(|pod| self.cluster.settle(pod, places[&address(pod)]));
        self.whereabouts.clear();
    }

    pub fn mark(&self) -> usize {
        self.changes.len()
    }

    pub fn undo_to(&mut self, mark: usize) {
        for change in self.changes.split_off(mark).into_iter().rev() {
            match change {
                Change::Closed(slot) => self.cluster.set_closed(slot, false),
                Change::Claims(claims) => _ = self.cluster.devices.apply(claims),
                Change::Left(slot, pod) => {
                    self.note_whereabouts(&pod, Some(slot));
                    self.cluster.put_on(slot, pod);
                }
                Change::Arrived(slot, pod) => {
                    self.note_whereabouts(&pod, None);
                    self.cluster.take_off(slot, &pod);
                }
            }
        }
    }
}

fn size(pod: &Pod) -> (i128, i128, i128) {
    let requests = pod.requests();
    let extended: i128 = requests.iter().filter(|(name, _)| name.contains('/')).map(|(_, amount)| amount).sum();
    (extended + pod.device_claims.len() as i128, requests.get("cpu"), requests.get("memory"))
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.undo_to(0);
        self.closed.iter().for_each(|slot| self.cluster.set_closed(*slot, false));
    }
}
