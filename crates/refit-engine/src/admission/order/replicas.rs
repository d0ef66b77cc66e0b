//! Keeps the replicas of one workload in different batches.
//!
//! For most that is a preference. A replica with a local volume is down for as long as its node is, so for those it
//! is a rule.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use refit_api::Reason;
use refit_placement::{Allowance, Pod, address};

use crate::admission::room::Room;
use crate::admission::{Held, Hindsight};
use crate::wait::{Wait, some_of};

/// For each allowance by its id: how many pods some nodes have, and how many may be away.
type Shares = HashMap<u64, (usize, usize)>;

#[derive(Default)]
pub(super) struct Replicas {
    /// Some node has had to wait for a replica that is away.
    pub has_waited: bool,
    allowances: Allowances,
    /// Those of the nodes that are out. They are counted when first needed.
    taken: Option<Shares>,
    /// For each controller with local volumes, its replicas that are down or about to be.
    away: HashMap<u64, BTreeMap<String, String>>,
}

impl Replicas {
    /// Whether the nodes would add to those that are out more replicas than a budget allows, or the last ones.
    pub fn would_crowd(&mut self, room: &Room, held: &Held, nodes: &[&str]) -> bool {
        if nodes.is_empty() || held.is_empty() {
            return false;
        }
        let taken = self.taken.get_or_insert_with(|| self.allowances.shares(room, held.keys().map(String::as_str)));
        let mut added = HashMap::<u64, usize>::with_capacity_and_hasher(64, Default::default());
        self.allowances.on(room, nodes.iter().copied()).any(|allowance| {
            let Some((taken, _)) = taken.get(&allowance.id) else { return false };
            let added = added.entry(allowance.id).or_default();
            *added += 1;
            taken + *added > allowance.pods
        })
    }

    /// Those of the nodes that have a workload which must give up replicas in each of the batches that are left.
    pub fn urgent_nodes<'n>(&mut self, room: &Room, nodes: &[&'n str], batches: usize) -> HashSet<&'n str> {
        let mut shares = self.allowances.shares(room, nodes.iter().copied());
        shares.retain(|_, (pods, allowed)| pods.div_ceil(*allowed) >= batches.max(2));
        let is_urgent =
            |node: &&str| self.allowances.shares(room, [*node].into_iter()).keys().any(|id| shares.contains_key(id));
        if shares.is_empty() { HashSet::default() } else { nodes.iter().copied().filter(is_urgent).collect() }
    }

    /// Must be told of nodes before they are admitted.
    pub fn take(&mut self, room: &Room, hindsight: &mut Hindsight, nodes: &[&str]) {
        if let Some(taken) = &mut self.taken {
            self.allowances.count(room, nodes.iter().copied(), taken);
        }
        for node in nodes {
            for (id, pod) in local_replicas(room, node) {
                hindsight.local_replicas.entry(node.to_string()).or_default().push((id, pod.key.clone()));
                self.away.entry(id).and_modify(|away| _ = away.insert(pod.key.clone(), node.to_string()));
            }
        }
    }

    /// One replica with a local volume is away at a time, or as many as its budget allows. Those on one node
    /// cannot but go together.
    pub fn wait_for_local_replicas(
        &mut self,
        room: &Room,
        held: &Held,
        hindsight: &Hindsight,
        nodes: &[&str],
    ) -> Option<Wait> {
        let own = nodes.iter().flat_map(|node| local_replicas(room, node));
        let own: Vec<_> = own.filter(|(_, pod)| pod.ready).collect();
        for (id, pod) in &own {
            let away = self.away.entry(*id).or_insert_with(|| away(room, held, hindsight, *id, pod));
            let away: Vec<_> =
                away.iter().filter(|(_, node)| !nodes.contains(&node.as_str())).map(|(key, _)| key).collect();
            let leaving: Vec<_> = own.iter().filter(|(other, _)| other == id).map(|(_, other)| other).collect();
            if away.len() + leaving.len() <= room.cluster().budget_allowance(pod).map_or(1, |allowance| allowance.pods)
            {
                continue;
            }
            self.has_waited |= !away.is_empty();
            let message = match leaving.iter().find(|other| other.node != pod.node) {
                _ if !away.is_empty() => format!("goes once {} is back", some_of(away, 3)),
                Some(other) => format!("does not go together with {}", other.key),
                None => continue,
            };
            return Some(Wait::new(Reason::LocalVolume, format!("pod {} has a local volume, and {message}", pod.key)));
        }
        None
    }
}

/// By the address of each identity that has been met: of its controller, and of its budget.
#[derive(Default)]
struct Allowances(HashMap<usize, [Option<Allowance>; 2]>);

impl Allowances {
    /// Each comes once for each of its pods. A job's pods are meant to go together, so they have none.
    fn on<'n>(&mut self, room: &'n Room, nodes: impl Iterator<Item = &'n str>) -> impl Iterator<Item = Allowance> {
        let cluster = room.cluster();
        let pods = nodes.flat_map(|node| room.pods_on(node)).filter(|pod| !pod.terminating && !pod.daemon);
        let allowances = pods.flat_map(move |pod| {
            *self.0.entry(address(&pod.identity)).or_insert_with(|| {
                let counts = pod.is_replaced() && pod.job().is_none();
                if counts { [cluster.replica_allowance(pod), cluster.budget_allowance(pod)] } else { [None, None] }
            })
        });
        allowances.flatten()
    }

    fn count<'n>(&mut self, room: &'n Room, nodes: impl Iterator<Item = &'n str>, shares: &mut Shares) {
        for allowance in self.on(room, nodes) {
            shares.entry(allowance.id).or_insert((0, allowance.pods)).0 += 1;
        }
    }

    fn shares<'n>(&mut self, room: &'n Room, nodes: impl Iterator<Item = &'n str>) -> Shares {
        let mut shares = Shares::default();
        self.count(room, nodes, &mut shares);
        shares
    }
}

/// The node's pods that have a local volume, each with the id of its controller.
fn local_replicas<'r>(room: &'r Room, node: &'r str) -> impl Iterator<Item = (u64, &'r Pod)> {
    let cluster = room.cluster();
    let pods = room.pods_on(node).into_iter().filter(|pod| cluster.has_local_volume(pod) && pod.job().is_none());
    pods.filter_map(|pod| Some((pod.controller_id()?, &**pod)))
}

/// The fellow replicas that are down or about to be, each with its node.
fn away(room: &Room, held: &Held, hindsight: &Hindsight, id: u64, pod: &Pod) -> BTreeMap<String, String> {
    let is_away =
        |other: &Pod| !other.ready || other.terminating || other.node.is_empty() || held.contains_key(&other.node);
    let seen = room.cluster().replicas(pod).filter(|other| is_away(other));
    let mut away: BTreeMap<_, _> = seen.map(|other| (other.key.clone(), other.node.clone())).collect();
    // Between the end of an evicted pod and the creation of the next, there is none to be seen.
    for (node, replicas) in &hindsight.local_replicas {
        away.extend(replicas.iter().filter(|(other, _)| *other == id).map(|(_, key)| (key.clone(), node.clone())));
    }
    away
}
