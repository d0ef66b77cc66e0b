//! Indexes that answer "where are the pods that this selector matches?" without visiting every pod.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use crate::sharing::address;
use crate::wire::PodTerm;
use crate::{Identity, LabelSelector, Labels, Pod};

/// The labels of each namespace.
pub(crate) type Namespaces = HashMap<String, Labels>;

impl PodTerm {
    pub fn matches(&self, pod: &Identity, namespaces: &Namespaces) -> bool {
        let namespace_labels = || match namespaces.get(&pod.namespace) {
            Some(labels) => Cow::Borrowed(labels),
            None => Cow::Owned(Labels::from([("kubernetes.io/metadata.name".into(), pod.namespace.clone())])),
        };
        (self.namespaces.contains(&pod.namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels())))
            && self.label_selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Count {
    pub all: i32,
    pub staying: i32,
}

impl Count {
    pub fn of(pod: &Pod, change: i32) -> Self {
        Self { all: change, staying: if pod.terminating { 0 } else { change } }
    }
}

/// How many pods each node slot holds.
#[derive(Debug, Clone, Default)]
struct Census(HashMap<u32, Count>);

impl Census {
    fn add(&mut self, slot: usize, more: Count) {
        let count = self.0.entry(slot as u32).or_default();
        count.all += more.all;
        count.staying += more.staying;
        if count.all == 0 {
            self.0.remove(&(slot as u32));
        }
    }

    fn visit(&self, mut visit: impl FnMut(usize, Count)) {
        self.0.iter().for_each(|(slot, count)| visit(*slot as usize, *count));
    }
}

/// The hash of a label's key and value. What is found under it is matched in full, so a collision costs only time.
pub(crate) type Shelf = u64;

/// That of the selectors which require no label.
const ANY: Shelf = 0;

fn shelf((key, value): (&String, &String)) -> Shelf {
    FixedState::default().hash_one((key, value))
}

/// Things with a selector, filed under one label that the selector requires.
#[derive(Debug, Clone)]
pub(crate) struct BySelector<T>(HashMap<Shelf, HashSet<T>>);

impl<T> Default for BySelector<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Hash + Eq> BySelector<T> {
    fn shelf(selector: &LabelSelector) -> Shelf {
        selector.required_pairs().last().map_or(ANY, shelf)
    }

    pub fn insert(&mut self, selector: &LabelSelector, item: T) {
        self.0.entry(Self::shelf(selector)).or_default().insert(item);
    }

    pub fn remove(&mut self, selector: &LabelSelector, item: &T) {
        unfile(&mut self.0, &Self::shelf(selector), item);
    }

    /// Every item whose selector may match the labels of these shelves.
    pub fn candidates(&self, shelves: &[Shelf]) -> impl Iterator<Item = &T> {
        shelves.iter().chain([&ANY]).filter_map(|shelf| self.0.get(shelf)).flatten()
    }
}

fn unfile<T: Hash + Eq>(shelves: &mut HashMap<Shelf, HashSet<T>>, shelf: &Shelf, item: &T) {
    if let Some(items) = shelves.get_mut(shelf)
        && items.remove(item)
        && items.is_empty()
    {
        shelves.remove(shelf);
    }
}

/// The pods that share an identity.
#[derive(Debug, Clone)]
struct Replicas {
    identity: Arc<Identity>,
    /// One for each label.
    shelves: Box<[Shelf]>,
    census: Census,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Topology {
    /// These two name an identity by its address.
    replicas: HashMap<usize, Replicas>,
    by_label: HashMap<Shelf, HashSet<usize>>,
    repellers: HashMap<PodTerm, Census>,
    repellers_by_selector: BySelector<PodTerm>,
}

impl Topology {
    /// Counts an interned pod into (`1`) or out of (`-1`) a slot, and lends the shelves of its labels to `follow`.
    pub fn count(&mut self, slot: usize, pod: &Pod, change: i32, follow: impl FnOnce(&[Shelf])) {
        let (id, count) = (address(&pod.identity), Count::of(pod, change));
        let replicas = self.replicas.entry(id).or_insert_with(|| {
            let shelves: Box<_> = pod.identity.labels.iter().map(shelf).collect();
            shelves.iter().for_each(|shelf| _ = self.by_label.entry(*shelf).or_default().insert(id));
            Replicas { identity: pod.identity.clone(), shelves, census: Census::default() }
        });
        replicas.census.add(slot, count);
        follow(&replicas.shelves);
        if replicas.census.0.is_empty() {
            replicas.shelves.iter().for_each(|shelf| unfile(&mut self.by_label, shelf, &id));
            self.replicas.remove(&id);
        }
        pod.demands.anti_affinity.iter().for_each(|term| self.count_repeller(slot, term, count));
    }

    fn count_repeller(&mut self, slot: usize, term: &PodTerm, count: Count) {
        let Some(selector) = &term.label_selector else { return };
        let census = match self.repellers.get_mut(term) {
            Some(census) => census,
            None => {
                self.repellers_by_selector.insert(selector, term.clone());
                self.repellers.entry(term.clone()).or_default()
            }
        };
        census.add(slot, count);
        if census.0.is_empty() {
            self.repellers.remove(term);
            self.repellers_by_selector.remove(selector, term);
        }
    }

    /// Those of a pod's labels.
    pub fn shelves(&self, pod: &Arc<Identity>) -> Cow<'_, [Shelf]> {
        match self.replicas.get(&address(pod)) {
            Some(replicas) => Cow::Borrowed(&replicas.shelves),
            None => pod.labels.iter().map(shelf).collect(),
        }
    }

    /// Visits the slots of the pods that match `selector` and pass `wanted`.
    pub fn visit(
        &self,
        selector: &LabelSelector,
        wanted: impl Fn(&Identity) -> bool,
        mut visit: impl FnMut(usize, Count),
    ) {
        let consider = |replicas: &Replicas| {
            if wanted(&replicas.identity) && selector.matches(&replicas.identity.labels) {
                replicas.census.visit(&mut visit);
            }
        };
        let shelves = selector.required_pairs().map(|label| self.by_label.get(&shelf(label)));
        match shelves.min_by_key(|ids| ids.map(HashSet::len)) {
            Some(fewest) => fewest.into_iter().flatten().map(|id| &self.replicas[id]).for_each(consider),
            None => self.replicas.values().for_each(consider),
        }
    }

    /// The anti-affinity terms of placed pods that may match the labels of these shelves.
    pub fn repellers(&self, shelves: &[Shelf]) -> impl Iterator<Item = &PodTerm> {
        self.repellers_by_selector.candidates(shelves)
    }

    /// Visits the slots of the pods that have this anti-affinity term.
    pub fn visit_repellers(&self, term: &PodTerm, visit: impl FnMut(usize, Count)) {
        if let Some(census) = self.repellers.get(term) {
            census.visit(visit);
        }
    }

    pub fn replicas_on(&self, slot: usize, pod: &Pod) -> i32 {
        let replicas = self.replicas.get(&address(&pod.identity));
        replicas.and_then(|replicas| replicas.census.0.get(&(slot as u32))).map_or(0, |count| count.staying)
    }
}
