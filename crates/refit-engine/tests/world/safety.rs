//! What must hold after every step, judged from the server's side.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_engine::{NodePatch, PodOrder, Resource};
use refit_placement::Node;
use serde_json::Value;

use crate::world::World;

#[derive(Default)]
pub struct Safety {
    /// The most nodes that rollouts may have cordoned or at work.
    pub budget: Option<usize>,
    /// Under a policy a failed node that is not cordoned takes no place, though its pod goes on trying.
    pub counts_only_cordons: bool,
    pub foreign_cordons: BTreeSet<String>,
    /// Each version of each package reboots a machine once; a test that reruns one turns this off.
    pub allows_reruns: bool,
    pub frozen: Option<(Timestamp, Timestamp)>,
    pub needs_approval: bool,
    /// A planted bug: the last look before an interrupt sees no pods.
    pub blind_rechecks: bool,
    /// The nodes of each batch, in the order of their numbers.
    pub batches: Vec<Vec<String>>,
    /// By rollout, epoch and number: the machine that has it.
    pub numbers: BTreeMap<(String, u64, u32), String>,
    reboots: BTreeSet<String>,
}

impl Safety {
    pub fn before_patch(&self, patch: &NodePatch) {
        assert!(
            patch.unschedulable != Some(false) || !self.foreign_cordons.contains(&patch.name),
            "lifted a foreign cordon on {}",
            patch.name
        );
    }
}

pub fn is_claimed(node: &Node) -> bool {
    node.annotations.keys().any(|key| key.contains("/cordon_"))
}

fn record(node: &Node, rollout: &str) -> Value {
    node.annotations
        .get(&format!("refit.dev/record_{rollout}"))
        .map(|text| serde_json::from_str(text).unwrap())
        .unwrap_or_default()
}

impl World {
    pub fn check_budgets(&self) {
        let claimed = || self.server.nodes.values().filter(|node| is_claimed(node));
        assert!(claimed().filter(|node| node.is_control_plane()).count() <= 1, "two control-plane nodes are out");
        let Some(budget) = self.safety.budget else { return };
        let working = self.server.all(Resource::Pod).filter(|(_, pod)| {
            !self.safety.counts_only_cordons
                && pod["status"].is_null()
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        let working = working.filter_map(|(key, _)| self.orders.get(key)).filter(|order| {
            self.server.nodes.get(&order.node.name).is_some_and(|node| node.uid == order.node.uid && is_open(node))
        });
        let out: BTreeSet<_> = claimed().map(|node| &node.name).chain(working.map(|order| &order.node.name)).collect();
        assert!(out.len() <= budget, "budget of {budget} exceeded by {out:?}");
    }

    pub fn check_pod(&mut self, order: &PodOrder, purpose: &Value) {
        let (node, rollout) = (&order.node, &order.rollout);
        let epoch = record(node, &rollout.name)["turn"]["epoch"].as_u64().unwrap_or(0);
        let owner = self.safety.numbers.entry((rollout.uid.clone(), epoch, order.order)).or_insert(node.uid.clone());
        assert!(*owner == node.uid || epoch == 0, "number {} is shared", order.order);
        let Some((interrupt, _)) = &order.interrupt else { return };
        assert!(
            self.server.nodes[&node.name].unschedulable && self.workloads_on(&node.name) == 0,
            "interrupted undrained {}",
            node.name
        );
        if interrupt.is_reboot() && !self.safety.allows_reruns {
            let reboot =
                format!("{} {} {} {} {}", node.uid, rollout.uid, purpose["name"], purpose["version"], purpose["stage"]);
            assert!(self.safety.reboots.insert(reboot), "second reboot of {}", node.name);
        }
    }

    pub fn check_admission(&mut self, before: Option<&Value>, after: &Value) {
        let parse = |map: &Value| serde_json::from_str::<Value>(map["data"]["ledger.json"].as_str().unwrap()).unwrap();
        let (before, after) = (before.map(parse).unwrap_or_default(), parse(after));
        for (name, account) in after["accounts"].as_object().into_iter().flatten() {
            let old = &before["accounts"][name];
            let holds = account["holds"].as_object().into_iter().flatten();
            let mut new: Vec<_> = holds
                .filter(|(node, hold)| hold["batch"].is_string() && old["holds"][node]["ticket"] != hold["ticket"])
                .collect();
            new.sort_by_key(|(_, hold)| hold["order"].as_u64());
            let Some((_, hold)) = new.first() else { continue };
            let since: Timestamp = hold["since"].as_str().unwrap().parse().unwrap();
            assert!(
                self.safety.frozen.is_none_or(|(from, until)| since < from || since >= until),
                "a node started in a freeze"
            );
            let follows = old["epoch"] == account["epoch"] && old["batches"]["__default__"]["started"].is_number();
            let approved = self.server.get(self.resource(name), name).is_none_or(|r| {
                r["metadata"]["annotations"]["refit.dev/approved"].is_string()
                    || r["spec"]["gates"].is_null()
                    || r["metadata"]["deletionTimestamp"].is_string()
            });
            assert!(!(self.safety.needs_approval && follows) || approved, "a batch started without approval");
            self.safety.batches.push(new.into_iter().map(|(node, _)| node.clone()).collect());
        }
    }

    pub fn take_batch_sizes(&mut self) -> Vec<usize> {
        self.safety.batches.drain(..).map(|batch| batch.len()).collect()
    }

    /// Labels, annotations, taints and conditions of a rollout's making, but for the state that is meant to stay.
    pub fn leftovers(&self) -> Vec<String> {
        let of_node = |node: &Node| {
            let keys = node.labels.keys().chain(node.annotations.keys()).filter(|key| key.contains('/'));
            let stays = |key: &str| {
                ["/nodeState_", "/version_", "/bootstrapped", "node-role", "/ignore"]
                    .iter()
                    .any(|part| key.contains(part))
            };
            let conditions = node.conditions.iter().map(|condition| &condition.r#type).filter(|kind| *kind != "Ready");
            let cordon =
                (node.unschedulable && !self.safety.foreign_cordons.contains(&node.name)).then(|| "cordon".to_owned());
            keys.filter(|key| !stays(key))
                .chain(node.taints.iter().map(|taint| &taint.key))
                .chain(conditions)
                .cloned()
                .chain(cordon)
                .collect::<Vec<_>>()
        };
        let pods = self.server.all(Resource::Pod).map(|(key, _)| key.clone()).filter(|key| key.starts_with("skyhook/"));
        self.server.nodes.values().flat_map(of_node).chain(pods).collect()
    }
}

/// A pod that was sent just as its turn was called off is deleted unstarted, and is no work.
fn is_open(node: &Node) -> bool {
    node.annotations.iter().any(|(key, text)| key.starts_with("refit.dev/record_") && text.contains("\"run\""))
}
