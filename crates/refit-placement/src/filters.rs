//! The scheduler's filters. Counts are made once for a pod, so that each node costs a few lookups.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use crate::cluster::Slot;
use crate::pod::Demands;
use crate::spread::{SpreadScope, honours_affinity, honours_taints};
use crate::wire::{PodTerm, Port, Spread};
use crate::{Cluster, Identity, Labels, Node, Pod, Refusal, Refusals, Taint, Unpredictable, Volume};

/// Values of a topology label.
struct Domains<'a> {
    key: &'a str,
    values: HashSet<&'a str>,
}

impl<'a> Domains<'a> {
    fn new(key: &'a str) -> Self {
        Self { key, values: HashSet::default() }
    }

    fn add(&mut self, slot: &'a Slot) {
        self.values.extend(slot.node.as_ref().and_then(|node| node.labels.get(self.key)).map(String::as_str));
    }

    fn contains(&self, node: &Node) -> bool {
        node.labels.get(self.key).is_some_and(|value| self.values.contains(value.as_str()))
    }
}

struct Skew<'a> {
    key: &'a str,
    counts: HashMap<&'a str, i64>,
    /// The highest count of a domain that may still take the pod.
    ceiling: i64,
}

/// A filter that has failed. The common ones are put into words only when someone asks why.
enum Failure<'a> {
    Taint(&'a Taint),
    Room,
    Other(Refusal),
}

/// One pod's view of a cluster.
pub(crate) struct Filters<'a> {
    demands: &'a Demands,
    volumes: Result<Vec<&'a Volume>, Refusal>,
    skews: Vec<Skew<'a>>,
    attracting: Vec<Domains<'a>>,
    /// The pod would be the first of a group that only wants its own kind.
    pioneer: bool,
    repelling: Vec<Domains<'a>>,
    repelled_from: Vec<Domains<'a>>,
}

impl<'a> Filters<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let demands = &*pod.demands;
        let domains = |term: &'a PodTerm, all_of: &[PodTerm]| {
            let mut domains = Domains::new(&term.topology_key);
            if let Some(selector) = &term.label_selector {
                let wanted = |other: &Identity| all_of.iter().all(|term| cluster.term_matches(term, other));
                cluster.topology.visit(selector, wanted, |slot, _| domains.add(&cluster.slots[slot]));
            }
            domains
        };
        let attracting: Vec<_> = demands.affinity.iter().map(|term| domains(term, &demands.affinity)).collect();
        let repellers = cluster.topology.repellers(&pod.identity.labels);
        Self {
            demands,
            volumes: pod.claims.iter().map(|key| cluster.volume_of(key)).collect(),
            skews: demands.spread.iter().map(|spread| cluster.skew(spread, pod)).collect(),
            pioneer: attracting.iter().all(|domains| domains.values.is_empty())
                && demands.affinity.iter().all(|term| cluster.term_matches(term, &pod.identity)),
            attracting,
            repelling: demands.anti_affinity.iter().map(|term| domains(term, std::slice::from_ref(term))).collect(),
            repelled_from: repellers
                .filter(|(term, _)| cluster.term_matches(term, &pod.identity))
                .map(|(term, slots)| {
                    let mut domains = Domains::new(&term.topology_key);
                    slots.for_each(|slot| domains.add(&cluster.slots[slot]));
                    domains
                })
                .collect(),
        }
    }

    pub fn passes(&self, slot: &Slot, node: &Node) -> bool {
        self.first_failure(slot, node).is_none()
    }

    /// In the scheduler's order of filters.
    fn first_failure<'n>(&self, slot: &Slot, node: &'n Node) -> Option<Failure<'n>> {
        let demands = self.demands;
        let has_no_room = || is_full(slot, node) || lacking(demands, slot, node).next().is_some();
        is_cordoned_for(demands, slot, node)
            .then_some(Failure::Other(Refusal::Cordoned))
            .or_else(|| demands.untolerated(node).map(Failure::Taint))
            .or_else(|| (!demands.selects(node)).then_some(Failure::Other(Refusal::NodeAffinity)))
            .or_else(|| port_in_use(&demands.ports, slot).map(Failure::Other))
            .or_else(|| has_no_room().then_some(Failure::Room))
            .or_else(|| self.volume_refusal(node).map(Failure::Other))
            .or_else(|| self.spread_refusal(node).map(Failure::Other))
            .or_else(|| self.affinity_refusal(node).map(Failure::Other))
    }

    fn refusals(&self, slot: &Slot, node: &Node) -> Vec<Refusal> {
        match self.first_failure(slot, node) {
            None => Vec::new(),
            Some(Failure::Taint(taint)) => vec![Refusal::Taint(taint.to_string())],
            Some(Failure::Room) => {
                let short = lacking(self.demands, slot, node).map(|name| Refusal::Resource(name.into()));
                is_full(slot, node).then_some(Refusal::TooManyPods).into_iter().chain(short).collect()
            }
            Some(Failure::Other(refusal)) => vec![refusal],
        }
    }

    pub fn total(&self, cluster: &Cluster) -> Refusals {
        let mut total = Refusals::default();
        for slot in &cluster.slots {
            let Some(node) = &slot.node else { continue };
            total.nodes += 1;
            for refusal in self.refusals(slot, node) {
                *total.counts.entry(refusal).or_default() += 1;
            }
        }
        total
    }

    fn volume_refusal(&self, node: &Node) -> Option<Refusal> {
        match &self.volumes {
            Ok(volumes) => volumes.iter().find_map(|volume| volume.refusal(node)),
            Err(refusal) => Some(refusal.clone()),
        }
    }

    fn spread_refusal(&self, node: &Node) -> Option<Refusal> {
        self.skews.iter().find_map(|skew| match node.labels.get(skew.key) {
            None => Some(Refusal::SpreadLabel(skew.key.into())),
            Some(domain) => {
                let count = skew.counts.get(domain.as_str()).copied().unwrap_or(0);
                (count > skew.ceiling).then(|| Refusal::Spread(skew.key.into()))
            }
        })
    }

    fn affinity_refusal(&self, node: &Node) -> Option<Refusal> {
        let met = |domains: &Domains| domains.contains(node) || self.pioneer && node.labels.contains_key(domains.key);
        if !self.attracting.iter().all(met) {
            Some(Refusal::PodAffinity)
        } else if self.repelling.iter().any(|domains| domains.contains(node)) {
            Some(Refusal::PodAntiAffinity)
        } else {
            self.repelled_from.iter().any(|domains| domains.contains(node)).then_some(Refusal::OthersAntiAffinity)
        }
    }
}

fn is_cordoned_for(demands: &Demands, slot: &Slot, node: &Node) -> bool {
    (node.unschedulable || slot.closed) && !demands.tolerates_cordon()
}

fn is_full(slot: &Slot, node: &Node) -> bool {
    slot.pods.len() as i128 >= node.allocatable.get("pods")
}

fn lacking<'a>(demands: &'a Demands, slot: &Slot, node: &Node) -> impl Iterator<Item = &'a str> {
    let short = |(name, amount): &(&str, i128)| *amount > node.allocatable.get(name) - slot.used.get(name);
    demands.requests.iter().filter(short).map(|(name, _)| name)
}

fn port_in_use(ports: &[Port], slot: &Slot) -> Option<Refusal> {
    let clash = |a: &Port, b: &Port| {
        (a.host_port, &a.protocol) == (b.host_port, &b.protocol)
            && (a.host_ip == b.host_ip || a.host_ip == "0.0.0.0" || b.host_ip == "0.0.0.0")
    };
    let taken = |port: &&Port| slot.pods.iter().flat_map(|pod| &pod.demands.ports).any(|other| clash(port, other));
    ports.iter().find(taken).map(|port| Refusal::HostPort(port.host_port))
}

impl Cluster {
    /// The nodes that would take `pod` as things stand, or why none does.
    pub fn fitting_nodes(&self, pod: &Pod) -> Result<Vec<&str>, Refusals> {
        let filters = Filters::new(self, pod);
        let nodes = self.slots.iter().filter_map(|slot| slot.node.as_ref().filter(|node| filters.passes(slot, node)));
        let names: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        if names.is_empty() { Err(filters.total(self)) } else { Ok(names) }
    }

    pub(crate) fn unpredictable(&self, pod: &Pod) -> Option<Unpredictable> {
        let unbound = |key: &&String| self.claims.get(*key).is_some_and(|c| c.usable && c.volume.is_none());
        if !pod.claims.is_empty() && self.claims.is_empty() {
            return Some(Unpredictable::ClaimsUnknown);
        }
        pod.demands
            .unpredictable
            .clone()
            .or_else(|| pod.claims.iter().find(unbound).cloned().map(Unpredictable::UnboundClaim))
    }

    fn volume_of(&self, claim: &str) -> Result<&Volume, Refusal> {
        let name = self.claims.get(claim).filter(|claim| claim.usable).and_then(|claim| claim.volume.as_ref());
        name.and_then(|name| self.volumes.get(name)).ok_or_else(|| Refusal::UnusableClaim(claim.into()))
    }

    fn term_matches(&self, term: &PodTerm, pod: &Identity) -> bool {
        let namespace_labels = || match self.namespaces.get(&pod.namespace) {
            Some(labels) => Cow::Borrowed(labels),
            None => Cow::Owned(Labels::from([("kubernetes.io/metadata.name".into(), pod.namespace.clone())])),
        };
        (term.namespaces.contains(&pod.namespace)
            || term.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels())))
            && term.label_selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    fn skew<'a>(&'a self, spread: &'a Spread, pod: &Pod) -> Skew<'a> {
        let demands = &pod.demands;
        let domain_of = |slot: &'a Slot| {
            let node = slot.node.as_ref()?;
            // A cordon that is still to come will bring its taint.
            let tainted = || demands.untolerated(node).is_some() || slot.closed && !demands.tolerates_cordon();
            let counted = demands.spread.iter().all(|spread| node.labels.contains_key(&spread.topology_key))
                && (!honours_affinity(spread) || demands.selects(node))
                && !(honours_taints(spread) && tainted());
            counted.then(|| node.labels[&spread.topology_key].as_str())
        };
        let mut counts = HashMap::default();
        let mut own = 0;
        if let Some(selector) = &spread.label_selector {
            let labels = &pod.identity.labels;
            let shared_keys: Vec<_> = spread.match_label_keys.iter().filter(|key| labels.contains_key(*key)).collect();
            let wanted = |other: &Identity| {
                other.namespace == pod.identity.namespace
                    && shared_keys.iter().all(|key| other.labels.get(*key) == labels.get(*key))
            };
            own = i64::from(selector.matches(labels));
            if !(selector.is_empty() && shared_keys.is_empty()) {
                self.topology.visit(selector, wanted, |slot, count| {
                    if let Some(domain) = domain_of(&self.slots[slot]) {
                        *counts.entry(domain).or_default() += count.staying;
                    }
                });
            }
        }
        let domains = *(self.domain_counts.borrow_mut().entry(SpreadScope::new(spread, demands)))
            .or_insert_with(|| self.slots.iter().filter_map(domain_of).collect::<HashSet<_>>().len());
        let all_in_use = counts.len() == domains && domains >= spread.min_domains.unwrap_or(1);
        let least = counts.values().copied().min().filter(|_| all_in_use).unwrap_or(0);
        Skew { key: &spread.topology_key, counts, ceiling: spread.max_skew.saturating_add(least - own) }
    }
}
