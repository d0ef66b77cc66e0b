//! The scheduler's filters. Counts are made once for a pod, so that each node costs a few lookups.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashSet;

use crate::cluster::Slot;
use crate::devices::Needs;
use crate::domains::{Counts, Domain, Query, domain};
use crate::node_fit::NodeFit;
use crate::spread::Spreading;
use crate::storage::Attachable;
use crate::wire::{PodTerm, Spread};
use crate::{Cluster, Node, Pod, Refusal, Refusals, Unpredictable, Volume, attach_limits};

/// The domains of a topology label that have some pods.
struct Occupied<'a> {
    key: &'a str,
    counts: Arc<Counts>,
}

impl Occupied<'_> {
    fn contains(&self, node: &Node) -> bool {
        domain(node, self.key).is_some_and(|domain| self.counts.get(domain) > 0)
    }
}

struct Skew<'a> {
    key: &'a str,
    counts: Arc<Counts>,
    /// The highest count of a domain that may still take the pod.
    ceiling: i64,
}

/// The one domain of a topology label in which a job is tried.
#[derive(Clone, Copy)]
pub(crate) struct Confinement<'a> {
    pub key: &'a str,
    pub domain: Domain,
    pub slots: &'a [usize],
}

/// One pod's view of a cluster.
pub(crate) struct Filters<'a> {
    pub cluster: &'a Cluster,
    pub node_fit: NodeFit<'a>,
    pub confinement: Option<Confinement<'a>>,
    /// Set once some node's verdict could not be told. That node has been taken to refuse.
    pub doubt: OnceCell<Unpredictable>,
    volumes: Result<Vec<&'a Volume>, Refusal>,
    attachable: HashSet<&'a Attachable>,
    devices: Option<Needs<'a>>,
    skews: Vec<Skew<'a>>,
    attracting: Vec<Occupied<'a>>,
    /// The pod would be the first of a group that only wants its own kind.
    pioneer: bool,
    repelling: Vec<Occupied<'a>>,
    repelled_from: Vec<Occupied<'a>>,
}

impl<'a> Filters<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let demands = &*pod.demands;
        let occupied = |term: &'a PodTerm, query| Occupied {
            key: &term.topology_key,
            counts: cluster.domains.count(cluster, query),
        };
        let matching =
            |terms: &'a [PodTerm], index: usize| occupied(&terms[index], Query::Matching(terms.into(), index));
        let attracting: Vec<_> = (0..demands.affinity.len()).map(|index| matching(&demands.affinity, index)).collect();
        let shelves = cluster.topology.shelves(&pod.identity);
        let repellers = cluster.topology.repellers(&shelves);
        let repellers = repellers.filter(|term| term.matches(&pod.identity, &cluster.namespaces));
        let spreads = demands.spread.iter().zip(Spreading::all_of(pod));
        Self {
            cluster,
            node_fit: NodeFit { demands, inventory: &cluster.devices },
            confinement: None,
            doubt: OnceCell::new(),
            volumes: pod.claims.iter().map(|key| cluster.volume_of(key)).collect(),
            attachable: attach_limits::volumes_of(cluster, pod).collect(),
            devices: Needs::of(&cluster.devices, pod).ok().flatten(),
            skews: spreads.map(|(spread, spreading)| skew(cluster, pod, spread, spreading)).collect(),
            pioneer: attracting.iter().all(|occupied| occupied.counts.domains_in_use() == 0)
                && demands.affinity.iter().all(|term| term.matches(&pod.identity, &cluster.namespaces)),
            attracting,
            repelling: demands.anti_affinity.chunks(1).map(|term| matching(term, 0)).collect(),
            repelled_from: repellers.map(|term| occupied(term, Query::Repelling(Cow::Borrowed(term)))).collect(),
        }
    }

    pub fn passes(&self, slot: &Slot) -> bool {
        let Some(node) = &slot.node else { return false };
        self.node_fit.passes(slot, node) && self.later_refusal(slot, node).is_none()
    }

    pub fn total(&self) -> Refusals {
        let survey = self.cluster.surveys.current(self.node_fit, &self.cluster.slots);
        let mut total = survey.refusals();
        let slots = survey.passing.iter().map(|index| &self.cluster.slots[*index as usize]);
        for refusal in slots.filter_map(|slot| self.later_refusal(slot, slot.node.as_ref()?)) {
            *total.counts.entry(refusal).or_default() += 1;
        }
        total
    }

    /// The filters that follow [`NodeFit`], in the scheduler's order.
    fn later_refusal(&self, slot: &Slot, node: &Node) -> Option<Refusal> {
        attach_limits::refusal(self.cluster, &self.attachable, slot, node)
            .or_else(|| self.volume_refusal(node))
            .or_else(|| self.spread_refusal(node))
            .or_else(|| self.affinity_refusal(node))
            .or_else(|| self.device_refusal(node))
            .or_else(|| self.confinement_refusal(node))
    }

    fn volume_refusal(&self, node: &Node) -> Option<Refusal> {
        match &self.volumes {
            Ok(volumes) => volumes.iter().find_map(|volume| volume.refusal(node)),
            Err(refusal) => Some(refusal.clone()),
        }
    }

    fn spread_refusal(&self, node: &Node) -> Option<Refusal> {
        self.skews.iter().find_map(|skew| match domain(node, skew.key) {
            None => Some(Refusal::SpreadLabel(skew.key.into())),
            Some(domain) => (skew.counts.get(domain) > skew.ceiling).then(|| Refusal::Spread(skew.key.into())),
        })
    }

    fn affinity_refusal(&self, node: &Node) -> Option<Refusal> {
        let met = |domains: &Occupied| domains.contains(node) || self.pioneer && node.labels.contains_key(domains.key);
        if !self.attracting.iter().all(met) {
            Some(Refusal::PodAffinity)
        } else if self.repelling.iter().any(|domains| domains.contains(node)) {
            Some(Refusal::PodAntiAffinity)
        } else {
            self.repelled_from.iter().any(|domains| domains.contains(node)).then_some(Refusal::OthersAntiAffinity)
        }
    }

    fn device_refusal(&self, node: &Node) -> Option<Refusal> {
        let claims = self.devices.as_ref()?.on(node).unwrap_or_else(|cause| {
            self.doubt.get_or_init(|| cause);
            None
        });
        claims.is_none().then_some(Refusal::Devices)
    }

    fn confinement_refusal(&self, node: &Node) -> Option<Refusal> {
        let Confinement { key, domain: wanted, .. } = self.confinement?;
        (domain(node, key) != Some(wanted)).then(|| Refusal::JobTopology(key.into()))
    }
}

fn skew<'a>(cluster: &Cluster, pod: &Pod, spread: &'a Spread, spreading: Spreading) -> Skew<'a> {
    let domains = cluster.domains.size(cluster, &spreading);
    let counts = cluster.domains.count(cluster, Query::Spread(spreading));
    let own = spread.label_selector.as_ref().is_some_and(|selector| selector.matches(&pod.identity.labels));
    let are_all_in_use = counts.domains_in_use() == domains && domains >= spread.min_domains.unwrap_or(1);
    let least = if are_all_in_use { counts.least() } else { 0 };
    Skew { key: &spread.topology_key, counts, ceiling: spread.max_skew.saturating_add(least - i64::from(own)) }
}

pub(crate) fn fitting_nodes<'a>(cluster: &'a Cluster, pod: &Pod) -> Result<Vec<&'a str>, Refusals> {
    let filters = Filters::new(cluster, pod);
    let nodes = cluster.slots.iter().filter(|slot| filters.passes(slot)).filter_map(|slot| slot.node.as_ref());
    let names: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
    if names.is_empty() { Err(filters.total()) } else { Ok(names) }
}

/// What can be told without a look at the nodes.
pub(crate) fn unpredictable(cluster: &Cluster, pod: &Pod) -> Option<Unpredictable> {
    let unbound = |key: &&String| cluster.claims.get(*key).is_some_and(|c| c.usable && c.volume.is_none());
    if !pod.claims.is_empty() && cluster.claims.is_empty() {
        return Some(Unpredictable::ClaimsUnknown);
    }
    let own = pod.demands.unpredictable.clone();
    own.or_else(|| Needs::of(&cluster.devices, pod).err())
        .or_else(|| pod.claims.iter().find(unbound).cloned().map(Unpredictable::UnboundClaim))
}
