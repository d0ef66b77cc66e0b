//! Indexes that answer "where are the pods that this selector matches?" without visiting every pod.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use crate::sharing::Shared;
use crate::wire::PodTerm;
use crate::{Identity, LabelSelector, Labels, Pod};

/// How many pods each node slot holds.
type Census = HashMap<usize, Count>;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Count {
    pub all: i64,
    pub staying: i64,
}

/// Labels are filed by hash. What is found is matched in full, so a collision costs only time.
fn pair(key: &str, value: &str) -> u64 {
    FixedState::default().hash_one((key, value))
}

/// Things with a selector, filed under one label that the selector requires.
#[derive(Debug, Clone)]
pub(crate) struct BySelector<T>(HashMap<u64, HashSet<T>>);

impl<T> Default for BySelector<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Hash + Eq> BySelector<T> {
    fn shelf(selector: &LabelSelector) -> u64 {
        selector.required_pairs().last().map(|(key, value)| pair(key, value)).unwrap_or_default()
    }

    pub fn insert(&mut self, selector: &LabelSelector, item: T) {
        self.0.entry(Self::shelf(selector)).or_default().insert(item);
    }

    pub fn remove(&mut self, selector: &LabelSelector, item: &T) {
        unfile(&mut self.0, &Self::shelf(selector), item);
    }

    /// Every item whose selector may match `labels`.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        let pairs = labels.iter().filter(|_| !self.0.is_empty()).map(|(key, value)| pair(key, value));
        pairs.chain([0]).filter_map(|shelf| self.0.get(&shelf)).flatten()
    }
}

fn unfile<T: Hash + Eq>(shelves: &mut HashMap<u64, HashSet<T>>, shelf: &u64, item: &T) {
    if let Some(items) = shelves.get_mut(shelf)
        && items.remove(item)
        && items.is_empty()
    {
        shelves.remove(shelf);
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Topology {
    replicas: HashMap<Shared<Identity>, Census>,
    by_label: HashMap<u64, HashSet<Shared<Identity>>>,
    repellers: HashMap<PodTerm, Census>,
    repellers_by_selector: BySelector<PodTerm>,
}

/// Returns whether the census is now empty.
fn tally(census: &mut Census, slot: usize, pod: &Pod, change: i64) -> bool {
    let count = census.entry(slot).or_default();
    count.all += change;
    count.staying += if pod.terminating { 0 } else { change };
    if count.all == 0 {
        census.remove(&slot);
    }
    census.is_empty()
}

impl Topology {
    /// Counts an interned pod into (`1`) or out of (`-1`) a slot.
    pub fn count(&mut self, slot: usize, pod: &Pod, change: i64) {
        let identity = Shared(pod.identity.clone());
        let pairs = || pod.identity.labels.iter().map(|(key, value)| pair(key, value));
        let census = match self.replicas.get_mut(&identity) {
            Some(census) => census,
            None => {
                pairs().for_each(|pair| _ = self.by_label.entry(pair).or_default().insert(identity.clone()));
                self.replicas.entry(identity.clone()).or_default()
            }
        };
        if tally(census, slot, pod, change) {
            self.replicas.remove(&identity);
            pairs().for_each(|pair| unfile(&mut self.by_label, &pair, &identity));
        }
        for term in &pod.demands.anti_affinity {
            let Some(selector) = &term.label_selector else { continue };
            let census = match self.repellers.get_mut(term) {
                Some(census) => census,
                None => {
                    self.repellers_by_selector.insert(selector, term.clone());
                    self.repellers.entry(term.clone()).or_default()
                }
            };
            if tally(census, slot, pod, change) {
                self.repellers.remove(term);
                self.repellers_by_selector.remove(selector, term);
            }
        }
    }

    /// Visits the slots of the pods that match `selector` and pass `wanted`.
    pub fn visit(
        &self,
        selector: &LabelSelector,
        wanted: impl Fn(&Identity) -> bool,
        mut visit: impl FnMut(usize, Count),
    ) {
        let mut consider = |identity: &Shared<Identity>| {
            if wanted(&identity.0) && selector.matches(&identity.0.labels) {
                self.replicas[identity].iter().for_each(|(slot, count)| visit(*slot, *count));
            }
        };
        let shelves = selector.required_pairs().map(|(key, value)| self.by_label.get(&pair(key, value)));
        match shelves.min_by_key(|shelf| shelf.map(HashSet::len)) {
            Some(smallest) => smallest.into_iter().flatten().for_each(&mut consider),
            None => self.replicas.keys().for_each(&mut consider),
        }
    }

    /// The anti-affinity terms of placed pods that may match `labels`.
    pub fn repellers<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a PodTerm> {
        self.repellers_by_selector.candidates(labels)
    }

    /// Visits the slots of the pods that have this anti-affinity term.
    pub fn visit_repellers(&self, term: &PodTerm, mut visit: impl FnMut(usize, Count)) {
        self.repellers.get(term).into_iter().flatten().for_each(|(slot, count)| visit(*slot, *count));
    }

    pub fn replicas_on(&self, slot: usize, pod: &Pod) -> i64 {
        let census = self.replicas.get(&Shared(pod.identity.clone()));
        census.and_then(|census| census.get(&slot)).map_or(0, |count| count.staying)
    }
}
