//! How many nodes are out, and which: budgets, unavailable nodes, failure domains and the quorum.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::keys;
use refit_engine::{NodePatch, PodOrder, Resource};

use super::{Event, Pair, START_LAG, Safety, WATCH_LAG};
use crate::cluster::World;
use crate::cluster::kubelet::Work;
use crate::cluster::server::{is_finished, is_terminating};
use crate::cluster::workloads::static_pod_key;

#[derive(Default)]
pub struct Limits {
    /// Under a policy a failed node that is not cordoned takes no place, though its pod goes on trying.
    pub counts_only_cordons: bool,
    /// Nodes that are unavailable for any cause count against the budget.
    pub counts_outages: bool,
    pub one_zone_at_a_time: bool,
    /// Nodes that are not Ready, or cordoned by someone else.
    outages: BTreeMap<String, Outage>,
    /// When each node's last outage ended.
    recoveries: BTreeMap<String, Timestamp>,
    /// The server's version since which a control-plane node has been unfit, and how.
    unfit: BTreeMap<(String, Unfit), u64>,
    /// The server's version at each node's last step. The operator has seen all that came before.
    last_step: BTreeMap<String, u64>,
}

struct Outage {
    since: Timestamp,
    /// Starts in spite of it. Up to a budget's worth may have been admitted before it was known.
    overlooked: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unfit {
    NotReady,
    StaticPodNotReady,
    Cordoned,
}

fn is_control_plane(world: &World, node: &str) -> bool {
    world.machines[node].labels.keys().any(|key| key.starts_with("node-role.kubernetes.io/"))
        || world.server.nodes.get(node).is_some_and(|node| node.is_control_plane())
}

fn zone<'a>(world: &'a World, node: &str) -> Option<&'a String> {
    world.machines[node].labels.get("zone")
}

/// A drain that began under someone else's cordon ends with its marks alone.
fn gives_back(patch: &NodePatch) -> bool {
    patch.unschedulable == Some(false) || patch.annotations.get(keys::MARKS).is_some_and(Option::is_none)
}

/// Whether some rollout waits for the node, before or after the patch.
fn is_wanted(world: &World, patch: &NodePatch) -> bool {
    let mut labels = world.server.nodes[&patch.name].labels.iter();
    labels.any(|(key, status)| key.contains("/status_") && status == "waiting")
        || super::changes(patch, "status").any(|(_, status)| status == Some("waiting"))
}

/// The agent interrupts once for each resource ID, and not on a machine that has booted since the order.
fn will_do_nothing(world: &World, work: &Work) -> bool {
    let machine = &world.machines[&work.node];
    machine.flags.contains(&work.resource_id()) || work.reboots() && work.order.node.boot_id != machine.boot_id()
}

pub fn observe(safety: &mut Safety, world: &World, event: Event) {
    match event {
        Event::Patching(patch) if patch.unschedulable == Some(true) => {
            check_taking(safety, world, &patch.name);
            check_one_control_plane_node(safety, world, &patch.name);
        }
        // Another rollout may have been given the node while it was out, and so at no cost to its limits.
        Event::Patching(patch) if gives_back(patch) && is_wanted(world, patch) => {
            safety.limits.recoveries.insert(patch.name.clone(), world.now);
        }
        Event::Creating(work) if work.order.interrupt.is_some() && will_do_nothing(world, work) => {}
        Event::Creating(work) if work.order.interrupt.is_some() => {
            check_taking(safety, world, &work.node);
            check_one_control_plane_node(safety, world, &work.node);
            check_quorum(safety, world, work);
        }
        // A step that was on its way may land on a node that has been ignored since, and has given up its place.
        Event::Creating(work) if super::is_ignored(world, &work.node) => {}
        Event::Creating(work) if !safety.limits.counts_only_cordons => check_taking(safety, world, &work.node),
        Event::Ran(work) => _ = safety.limits.last_step.insert(work.node.clone(), world.server.version),
        Event::NodeDeleted(node) => _ = safety.limits.last_step.remove(node),
        _ => {}
    }
}

/// The nodes that Refit has taken out of service.
fn interrupted<'a>(safety: &'a Safety, world: &'a World) -> BTreeSet<&'a str> {
    let nodes = world.server.nodes.values();
    let cordoned = nodes.filter(|node| node.unschedulable && !safety.foreign_cordons.contains(&node.name));
    let lost =
        safety.care.lost.iter().filter(|(_, rollout)| world.rollout(rollout).is_some_and(|r| !is_terminating(r)));
    let out = cordoned.map(|node| node.name.as_str()).chain(lost.map(|(node, _)| node.as_str()));
    out.filter(|node| !safety.has_no_place(node)).collect()
}

/// The nodes that have a package pod which has not failed.
fn at_work(world: &World) -> impl Iterator<Item = &str> {
    world.server.all(Resource::Pod).filter_map(|(key, pod)| {
        let is_idle = |order: &PodOrder| order.interrupt.is_some() && will_do_nothing(world, &Work::of(order, pod));
        let order = world.orders.get(key).filter(|order| !is_idle(order))?;
        let container = &pod["status"]["containerStatuses"][0];
        let is_healthy =
            container.is_null() || container["restartCount"] == 0 && container["state"]["running"].is_object();
        let node = world.server.nodes.get(&order.node.name).filter(|node| node.uid == order.node.uid)?;
        // A node that is ignored and not selected has left the rollout, whose last status it goes on showing.
        let has_left = super::is_ignored(world, &node.name) && !node.labels.contains_key("pool");
        let is_in_progress =
            super::status_of(world, &node.name, &order.rollout.name) == Some("in_progress") && !has_left;
        (is_healthy && is_in_progress && !is_finished(pod) && !is_terminating(pod)).then_some(node.name.as_str())
    })
}

/// Refit is about to cordon the node or run something on it.
fn check_taking(safety: &Safety, world: &World, node: &str) {
    let Some(budget) = safety.budget.filter(|_| world.server.nodes.contains_key(node)) else { return };
    let mut out = interrupted(safety, world);
    if !safety.limits.counts_only_cordons {
        out.extend(at_work(world).filter(|node| !safety.has_no_place(node)));
    }
    if safety.has_no_place(node) || !out.insert(node) {
        return;
    }
    assert!(out.len() <= budget, "budget exceeded: {budget} by {out:?}");
    let zones: BTreeSet<_> = out.iter().map(|node| zone(world, node)).collect();
    assert!(!safety.limits.one_zone_at_a_time || zones.len() == 1, "two failure domains are at work: {out:?}");
}

fn check_one_control_plane_node(safety: &Safety, world: &World, node: &str) {
    let mut others = interrupted(safety, world);
    others.retain(|other| *other != node && is_control_plane(world, other));
    assert!(
        others.is_empty() || !is_control_plane(world, node) || safety.has_no_place(node),
        "two control-plane nodes are out: {node} {others:?}"
    );
}

fn check_quorum(safety: &Safety, world: &World, work: &Work) {
    let Some(known) = safety.limits.last_step.get(&work.node).filter(|_| is_control_plane(world, &work.node)) else {
        return;
    };
    for ((other, unfit), since) in &safety.limits.unfit {
        let was_cordoned_too = safety.foreign_cordons.contains(&work.node) || !super::has_claim(world, &work.node);
        let is_excused = *unfit == Unfit::Cordoned && was_cordoned_too;
        assert!(
            *other == work.node || since > known || is_excused,
            "quorum at risk ({unfit:?}): {other}, {}",
            work.node
        );
    }
}

pub fn look_at_nodes(safety: &mut Safety, world: &World) {
    let limits = &mut safety.limits;
    for name in world.machines.keys() {
        let node = world.server.nodes.get(name);
        let is_unready = node.is_some_and(|node| !node.is_ready());
        let is_cordoned = node.is_some() && safety.foreign_cordons.contains(name);
        // A node that no rollout selects counts only against the limit of the whole cluster.
        let counts =
            node.is_some_and(|node| node.labels.contains_key("pool")) || world.settings.max_unavailable.is_some();
        if (is_unready || is_cordoned) && counts {
            limits.outages.entry(name.clone()).or_insert(Outage { since: world.now, overlooked: 0 });
        } else if limits.outages.remove(name).is_some() {
            limits.recoveries.insert(name.clone(), world.now);
        }
        if !is_control_plane(world, name) {
            continue;
        }
        let etcd = world.server.get(Resource::Pod, &static_pod_key(name));
        let is_etcd_unready = etcd.is_some_and(|pod| pod["status"]["conditions"][0]["status"] == "False");
        let states = [
            (Unfit::NotReady, is_unready),
            (Unfit::StaticPodNotReady, is_etcd_unready),
            (Unfit::Cordoned, is_cordoned),
        ];
        for (unfit, holds) in states {
            match holds {
                true => _ = limits.unfit.entry((name.clone(), unfit)).or_insert(world.server.version),
                false => _ = limits.unfit.remove(&(name.clone(), unfit)),
            }
        }
    }
}

/// A node in service may start only if the nodes that are unavailable leave room for it.
/// Returns whether the node was unavailable itself.
pub fn check_start(safety: &mut Safety, world: &World, (node, _): &Pair) -> bool {
    let limits = &safety.limits;
    let was_down = limits.outages.contains_key(node)
        || limits.recoveries.get(node).is_some_and(|at| *at + START_LAG + WATCH_LAG > world.now)
        || world.server.nodes[node].unschedulable
        || safety.is_in_a_turn(node);
    let Some(budget) = safety.budget.filter(|_| limits.counts_outages && !was_down) else { return was_down };
    let known = limits.outages.iter().filter(|(_, outage)| outage.since + WATCH_LAG < world.now);
    let known: Vec<_> = known.map(|(name, _)| name.clone()).collect();
    let mut unavailable = interrupted(safety, world);
    unavailable.retain(|other| safety.turns.iter().any(|((name, _), turn)| name == other && !turn.was_down));
    unavailable.extend(known.iter().map(String::as_str));
    let exceeds = unavailable.len() >= budget;
    let is_elsewhere = |other: &String| limits.one_zone_at_a_time && zone(world, other) != zone(world, node);
    let ignored: Vec<_> = known.iter().filter(|other| exceeds || is_elsewhere(other)).collect();
    // The latest of the outages is the one that the admission may have come before.
    let latest = ignored.iter().max_by_key(|other| limits.outages[**other].since).map(|other| (*other).clone());
    if let Some(other) = latest {
        let outage = safety.limits.outages.get_mut(&other).unwrap();
        outage.overlooked += 1;
        let was_admitted_before = outage.overlooked <= budget && outage.since + WATCH_LAG + START_LAG > world.now;
        let rule = if exceeds { "started beyond maxUnavailable" } else { "started outside the failure domain" };
        assert!(was_admitted_before, "{rule}: {node}, with {other} unavailable");
    }
    false
}
