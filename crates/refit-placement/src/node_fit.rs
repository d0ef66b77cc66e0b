//! The scheduler's first filters, which look at one node and at nothing else.

use crate::cluster::Slot;
use crate::devices::Inventory;
use crate::pod::Demands;
use crate::sharing::fingerprint;
use crate::wire::Port;
use crate::{Node, Refusal, Taint};

/// A filter that has failed. It is put into words only when someone asks why.
enum Failure<'a> {
    Cordoned,
    Taint(&'a Taint),
    NodeAffinity,
    HostPort(i32),
    Room,
}

#[derive(Clone, Copy)]
pub(crate) struct NodeFit<'a> {
    pub demands: &'a Demands,
    pub inventory: &'a Inventory,
}

impl<'a> NodeFit<'a> {
    /// The same for all pods that these filters cannot tell apart.
    pub fn id(self) -> u64 {
        let Demands { requests, ports, node_selector, node_affinity, tolerations, .. } = self.demands;
        fingerprint((requests, ports, node_selector, node_affinity, tolerations))
    }

    pub fn passes(self, slot: &Slot, node: &Node) -> bool {
        self.first_failure(slot, node).is_none()
    }

    pub fn refusals(self, slot: &Slot, node: &Node) -> Vec<Refusal> {
        match self.first_failure(slot, node) {
            None => Vec::new(),
            Some(Failure::Cordoned) => vec![Refusal::Cordoned],
            Some(Failure::Taint(taint)) => vec![Refusal::Taint(taint.to_string())],
            Some(Failure::NodeAffinity) => vec![Refusal::NodeAffinity],
            Some(Failure::HostPort(port)) => vec![Refusal::HostPort(port)],
            Some(Failure::Room) => {
                let short = self.lacking(slot).map(|name| Refusal::Resource(name.into()));
                is_full(slot).then_some(Refusal::TooManyPods).into_iter().chain(short).collect()
            }
        }
    }

    /// In the scheduler's order of filters.
    fn first_failure<'n>(self, slot: &Slot, node: &'n Node) -> Option<Failure<'n>> {
        let demands = self.demands;
        if (slot.outline.is_cordoned || slot.closed) && !demands.tolerates_cordon {
            Some(Failure::Cordoned)
        } else if slot.outline.has_taints
            && let Some(taint) = demands.untolerated(node)
        {
            Some(Failure::Taint(taint))
        } else if !demands.selects(node) {
            Some(Failure::NodeAffinity)
        } else if let Some(port) = port_in_use(&demands.ports, slot) {
            Some(Failure::HostPort(port))
        } else {
            (is_full(slot) || self.lacking(slot).next().is_some()).then_some(Failure::Room)
        }
    }

    /// An extended resource that the node does not list is left to the devices, if a class stands behind it.
    fn lacking(self, slot: &Slot) -> impl Iterator<Item = &'a str> {
        let is_short = move |(name, amount): &(&str, i128)| {
            let allocatable = slot.outline.allocatable.get(name);
            *amount > allocatable - slot.used.get(name)
                && (allocatable > 0 || self.inventory.class_behind(name).is_none())
        };
        self.demands.requests.iter().filter(is_short).map(|(name, _)| name)
    }
}

fn is_full(slot: &Slot) -> bool {
    slot.pods.len() as i128 >= slot.outline.allocatable.get("pods")
}

fn port_in_use(ports: &[Port], slot: &Slot) -> Option<i32> {
    let clash = |a: &Port, b: &Port| {
        (a.host_port, &a.protocol) == (b.host_port, &b.protocol)
            && (a.host_ip == b.host_ip || a.host_ip == "0.0.0.0" || b.host_ip == "0.0.0.0")
    };
    let taken = |port: &&Port| slot.pods.iter().flat_map(|pod| &pod.demands.ports).any(|other| clash(port, other));
    ports.iter().find(taken).map(|port| port.host_port)
}
