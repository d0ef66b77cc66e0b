//! How many pods of some kind each topology domain has, for pod affinity and topology spread.
//!
//! A few pods are counted anew for each question. The counts of a larger workload are kept, and follow
//! each pod that comes or goes, so that placing one of its replicas does not cost a pass over all the others.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::cluster::Slot;
use crate::sharing::{Memo, fingerprint};
use crate::spread::{SpreadScope, Spreading};
use crate::topology::{BySelector, Count, Namespaces, Shelf};
use crate::wire::PodTerm;
use crate::{Cluster, Identity, LabelSelector, Node, Pod};

/// Counts are kept for pods on more nodes than this.
const WIDE: usize = 8;
const MOST_KEPT: usize = 8192;

/// A value of a topology label.
pub(crate) type Domain = u64;

pub(crate) fn domain(node: &Node, key: &str) -> Option<Domain> {
    node.labels.get(key).map(fingerprint)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Counts {
    /// Without the domains that have none.
    pods: HashMap<Domain, i64>,
    /// How many domains have each count.
    levels: BTreeMap<i64, usize>,
}

impl Counts {
    pub fn get(&self, domain: Domain) -> i64 {
        self.pods.get(&domain).copied().unwrap_or(0)
    }

    pub fn domains_in_use(&self) -> usize {
        self.pods.len()
    }

    /// Among the domains in use.
    pub fn least(&self) -> i64 {
        self.levels.first_key_value().map_or(0, |(count, _)| *count)
    }

    fn add(&mut self, domain: Domain, change: i64) {
        let before = self.pods.remove(&domain).unwrap_or(0);
        match self.levels.get_mut(&before) {
            Some(domains @ 2..) => *domains -= 1,
            _ => _ = self.levels.remove(&before),
        }
        if before + change != 0 {
            self.pods.insert(domain, before + change);
            *self.levels.entry(before + change).or_default() += 1;
        }
    }
}

/// Which pods are counted.
#[derive(Debug, Clone, Hash)]
pub(crate) enum Query<'a> {
    /// Those that match all the terms, in the domains of the term at this index.
    Matching(Cow<'a, [PodTerm]>, usize),
    /// Those that have this anti-affinity term.
    Repelling(Cow<'a, PodTerm>),
    Spread(Spreading),
}

impl Query<'_> {
    fn into_owned(self) -> Query<'static> {
        match self {
            Self::Matching(terms, index) => Query::Matching(terms.into_owned().into(), index),
            Self::Repelling(term) => Query::Repelling(Cow::Owned(term.into_owned())),
            Self::Spread(spreading) => Query::Spread(spreading),
        }
    }

    fn key(&self) -> &str {
        match self {
            Self::Matching(terms, index) => &terms[*index].topology_key,
            Self::Repelling(term) => &term.topology_key,
            Self::Spread(spreading) => &spreading.constraint().topology_key,
        }
    }

    /// What finds the pods by their labels, if that is how they are found.
    fn selector(&self) -> Option<&LabelSelector> {
        match self {
            Self::Matching(terms, index) => terms[*index].label_selector.as_ref(),
            Self::Repelling(_) => None,
            Self::Spread(spreading) => spreading.constraint().label_selector.as_ref(),
        }
    }

    fn wants(&self, namespaces: &Namespaces, pod: &Identity) -> bool {
        match self {
            Self::Matching(terms, _) => terms.iter().all(|term| term.matches(pod, namespaces)),
            Self::Repelling(_) => true,
            Self::Spread(spreading) => spreading.counts(pod),
        }
    }

    /// The domain in which pods on the slot count, and how many of them do.
    fn share(&self, slot: &Slot, count: Count) -> Option<(Domain, i64)> {
        match self {
            Self::Spread(spreading) => Some((spreading.domain_of(slot)?, count.staying.into())),
            _ => Some((domain(slot.node.as_ref()?, self.key())?, count.all.into())),
        }
    }
}

#[derive(Debug, Clone)]
struct Kept {
    query: Query<'static>,
    scope: Option<SpreadScope>,
    counts: Arc<Counts>,
}

#[derive(Debug, Clone, Default)]
struct Cache {
    /// By the fingerprint of the query.
    kept: HashMap<u64, Kept>,
    by_selector: BySelector<u64>,
    /// How many domains each spread scope has.
    sizes: HashMap<SpreadScope, usize>,
    /// The topology keys of the kept counts. With the scopes above, they tell quickly that a change outdates none.
    keys: HashSet<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Domains(Memo<Cache>);

impl Domains {
    /// For a spread, [`Self::size`] must have been asked before.
    pub fn count(&self, cluster: &Cluster, query: Query) -> Arc<Counts> {
        let (id, mut cache) = (fingerprint(&query), self.0.lock());
        if let Some(kept) = cache.kept.get(&id) {
            return kept.counts.clone();
        }
        let (mut counts, mut visited) = (Counts::default(), 0);
        let add = |slot: usize, count| {
            visited += 1;
            if let Some((domain, pods)) = query.share(&cluster.slots[slot], count) {
                counts.add(domain, pods);
            }
        };
        match (&query, query.selector()) {
            (Query::Repelling(term), _) => cluster.topology.visit_repellers(term, add),
            (_, Some(selector)) => cluster.topology.visit(selector, |pod| query.wants(&cluster.namespaces, pod), add),
            (_, None) => {}
        }
        let counts = Arc::new(counts);
        if visited > WIDE {
            cache.keep(id, query.into_owned(), counts.clone());
        }
        counts
    }

    /// How many domains the constraint spreads over.
    pub fn size(&self, cluster: &Cluster, spreading: &Spreading) -> usize {
        *self.0.lock().sizes.entry(spreading.scope()).or_insert_with(|| {
            let domains = cluster.slots.iter().filter_map(|slot| spreading.domain_of(slot));
            domains.collect::<HashSet<_>>().len()
        })
    }

    /// Counts a pod into (`1`) or out of (`-1`) a slot.
    pub fn follow(&mut self, namespaces: &Namespaces, slot: &Slot, pod: &Pod, shelves: &[Shelf], change: i32) {
        let Cache { kept, by_selector, .. } = self.0.get_mut();
        if kept.is_empty() {
            return;
        }
        let count = Count::of(pod, change);
        let own_terms = pod.demands.anti_affinity.iter().map(|term| fingerprint(Query::Repelling(Cow::Borrowed(term))));
        for id in by_selector.candidates(shelves).copied().chain(own_terms) {
            if let Some(kept) = kept.get_mut(&id).filter(|kept| kept.query.wants(namespaces, &pod.identity))
                && let Some((domain, pods)) = kept.query.share(slot, count)
            {
                Arc::make_mut(&mut kept.counts).add(domain, pods);
            }
        }
    }

    /// Drops what a change to a node has outdated. It reads the name, the labels and the taints.
    pub fn note_node(&mut self, old: &Node, new: &Node) {
        let retainted = old.taints != new.taints;
        let is_relabelled = |key: &str| old.labels.get(key) != new.labels.get(key);
        self.0.get_mut().forget(|scope| scope.is_affected(old, new, retainted), is_relabelled);
    }

    /// The same for a cordon on trial.
    pub fn note_cordon(&mut self) {
        self.0.get_mut().forget(SpreadScope::reads_taints, |_| false);
    }
}

impl Cache {
    fn keep(&mut self, id: u64, query: Query<'static>, counts: Arc<Counts>) {
        if self.kept.len() >= MOST_KEPT {
            (self.kept, self.by_selector) = Default::default();
        }
        self.keys.insert(query.key().into());
        if let Some(selector) = query.selector() {
            self.by_selector.insert(selector, id);
        }
        let scope = if let Query::Spread(spreading) = &query { Some(spreading.scope()) } else { None };
        self.kept.insert(id, Kept { query, scope, counts });
    }

    fn forget(&mut self, is_stale: impl Fn(&SpreadScope) -> bool, is_relabelled: impl Fn(&str) -> bool) {
        let stale_scopes = self.sizes.extract_if(|scope, _| is_stale(scope)).count();
        if stale_scopes == 0 && !self.keys.iter().any(|key| is_relabelled(key)) {
            return;
        }
        let is_outdated = |kept: &Kept| kept.scope.as_ref().is_some_and(&is_stale) || is_relabelled(kept.query.key());
        for (id, kept) in self.kept.extract_if(|_, kept| is_outdated(kept)) {
            if let Some(selector) = kept.query.selector() {
                self.by_selector.remove(selector, &id);
            }
        }
    }
}
