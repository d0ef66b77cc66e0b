//! The rollout that a command makes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use refit_api::{Flavor, Limit, OneOff, keys};
use refit_placement::{HOSTNAME, Node};
use serde_json::{Value, json};

/// A node affinity takes this many terms, and a term takes one name.
const MOST_NAMES: usize = 256;
const COMMANDS_AT_ONCE: usize = 50;

pub struct Order<'a> {
    pub kind: OneOff,
    pub name: &'a str,
    pub flavor: Flavor,
    pub nodes: &'a [Node],
    pub limit: Option<Limit>,
    pub command: &'a [String],
}

impl Order<'_> {
    /// `all` are the cluster's nodes.
    pub fn manifest(&self, all: &[Node]) -> Result<Value> {
        let terms = self.terms(all)?;
        let mut spec = json!({
            "priority": 1,
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
            "additionalTolerations": [{"operator": "Exists"}],
            "packages": {self.kind.to_string(): self.package()?},
        });
        match (self.limit, self.kind) {
            (Some(limit), _) => spec["updateConfig"] = json!({"maxUnavailable": limit.of(self.nodes.len())}),
            (None, OneOff::Run) => spec["updateConfig"] = json!({"maxUnavailable": COMMANDS_AT_ONCE}),
            // Unlike maxUnavailable, this is not used up by a node that someone else has cordoned.
            (None, OneOff::Reboot) => spec["interruptionBudget"] = json!({"count": 1}),
            (None, OneOff::Drain) => spec["updateConfig"] = json!({"maxUnavailable": "100%"}),
        }
        if self.kind != OneOff::Run {
            spec["verify"] = json!({"daemonSets": true, "allocatable": self.devices()});
        }
        let metadata = json!({"name": self.name, "labels": {keys::ONE_OFF: self.kind.to_string()}});
        Ok(
            json!({"apiVersion": self.flavor.api_version(), "kind": self.flavor.kind(), "metadata": metadata, "spec": spec}),
        )
    }

    fn package(&self) -> Result<Value> {
        Ok(match self.kind {
            OneOff::Run => {
                let words = shlex::try_join(self.command.iter().map(String::as_str)).context("the command")?;
                json!({"host": {"apply": format!("exec {words}")}, "stageTimeout": "0"})
            }
            OneOff::Reboot => json!({"host": {}, "interrupt": {"type": "reboot"}}),
            OneOff::Drain => json!({"host": {}, "interrupt": {"type": "manual"}}),
        })
    }

    /// They select these nodes, and none that joins later.
    fn terms(&self, all: &[Node]) -> Result<Value> {
        if self.nodes.len() <= MOST_NAMES {
            let term = |node: &Node| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]});
            return Ok(self.nodes.iter().map(term).collect());
        }
        let hostnames: BTreeSet<_> = self.nodes.iter().filter_map(|node| node.labels.get(HOSTNAME)).collect();
        let selected = all.iter().filter(|node| node.labels.get(HOSTNAME).is_some_and(|name| hostnames.contains(name)));
        ensure!(
            hostnames.len() == self.nodes.len() && selected.count() == self.nodes.len(),
            "more than {MOST_NAMES} nodes are selected by their label {HOSTNAME}, so each needs a value of its own"
        );
        Ok(json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hostnames}]}]))
    }

    /// The extended resources that the nodes have, such as `nvidia.com/gpu`.
    fn devices(&self) -> BTreeSet<&str> {
        let resources = self.nodes.iter().flat_map(|node| node.allocatable.iter());
        resources.filter(|(name, amount)| name.contains('/') && *amount > 0).map(|(name, _)| name).collect()
    }
}
