//! An operator, a server and machines, each of which moves only when it is told to.

pub mod checks;
pub mod commands;
pub mod kubelet;
pub mod machines;
pub mod operator;
pub mod server;
pub mod tenants;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::{Flavor, Kind, NodeState, Status, keys};
use refit_engine::{Engine, Notice, PodOrder, Resource, Settings, Task};
use refit_placement::{Condition, Node};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::kubelet::{Fate, Oracle};
use self::machines::{Machine, content_of};
use self::server::{Server, merge};
use self::tenants::Tenant;
use crate::safety::Safety;

pub const LEDGER: &str = "skyhook/refit-ledger";

pub struct World {
    pub server: Server,
    pub engine: Engine,
    pub settings: Settings,
    pub now: Timestamp,
    pub safety: Safety,
    /// By the name of its node. A machine outlives its Node.
    pub machines: BTreeMap<String, Machine>,
    /// Requests that the operator has sent and the server has yet to see.
    pub in_flight: Vec<Task>,
    pub fate: Oracle,
    /// The steps of this version of any package fail.
    pub bad_version: Option<String>,
    /// No kubelet starts a package's pod.
    pub is_kubelet_idle: bool,
    /// How long a machine stays up after `reboot` has returned.
    pub shutdown: SignedDuration,
    /// How far the cache from which pods are read again lags behind.
    pub cache_lag: SignedDuration,
    pub alert: Option<String>,
    pub refuses_pods: bool,
    /// Admission refuses to store the nodes and ConfigMaps that have this in their names.
    pub refused_name: Option<String>,
    /// The size of the ReplicaSet `web`.
    pub replicas: usize,
    pub tenants: BTreeSet<Tenant>,
    /// By the key of its pod.
    pub orders: BTreeMap<String, PodOrder>,
    /// Each node with `<package> <stages>`, or with its interrupt, as they succeed.
    pub done: Vec<(String, String)>,
    /// The node and the time of each pod that has run checks.
    pub checks: Vec<(String, Timestamp)>,
    /// The nodes that were admitted together, for tests of the batches themselves.
    pub batches: Option<Vec<Vec<String>>>,
    pub notices: Vec<Notice>,
    pub writes: usize,
    pub status_writes: usize,
    /// The key of each pod whose eviction was asked for, in order.
    pub evictions: Vec<String>,
    /// Print what happens.
    pub traces: bool,
}

pub fn package(more: Value) -> Value {
    let mut package = json!({"version": "1.0.0", "image": "example.com/pkg"});
    merge(&mut package, &more);
    package
}

pub fn rebooting() -> Value {
    json!({"kernel": package(json!({"interrupt": {"type": "reboot"}}))})
}

pub fn name(index: usize) -> String {
    format!("n{index:02}")
}

impl World {
    pub fn new(nodes: usize) -> Self {
        Self::with(nodes, Settings::default())
    }

    pub fn with(nodes: usize, settings: Settings) -> Self {
        let mut world = Self {
            server: Server::default(),
            engine: Engine::new(settings.clone()),
            settings,
            now: "2027-03-01T12:00:00Z".parse().unwrap(),
            safety: Safety::default(),
            machines: BTreeMap::new(),
            in_flight: Vec::new(),
            fate: Box::new(|_, _| Fate::Succeed),
            bad_version: None,
            is_kubelet_idle: false,
            shutdown: SignedDuration::ZERO,
            cache_lag: SignedDuration::ZERO,
            alert: None,
            refuses_pods: false,
            refused_name: None,
            replicas: 0,
            tenants: BTreeSet::new(),
            orders: BTreeMap::new(),
            done: Vec::new(),
            checks: Vec::new(),
            batches: Some(Vec::new()),
            notices: Vec::new(),
            writes: 0,
            status_writes: 0,
            evictions: Vec::new(),
            traces: false,
        };
        (0..nodes).for_each(|index| world.add_node(index));
        world
    }

    /// A machine that the cluster has never seen.
    pub fn add_node(&mut self, index: usize) {
        let labels = [("zone", format!("z{}", index % 3)), ("name", name(index)), ("pool", "gpu".into())];
        machines::add(self, &name(index), labels.map(|(key, value)| (key.to_owned(), value)).into());
    }

    pub fn change(&mut self, index: usize, change: impl FnOnce(&mut Node)) {
        self.server.change_node(&name(index), change);
    }

    pub fn label(&mut self, index: usize, key: &str, value: &str) {
        self.change(index, |node| _ = node.labels.insert(key.into(), value.into()));
    }

    pub fn set_condition(&mut self, node: &str, kind: &str, status: bool) {
        let status = if status { "True" } else { "False" }.into();
        let condition =
            Condition { r#type: kind.into(), status, last_transition_time: Some(self.now), ..Condition::default() };
        self.server.change_node(node, |node| {
            node.conditions.retain(|other| other.r#type != kind);
            node.conditions.push(condition);
        });
    }

    /// Someone undoes a package by hand.
    pub fn drift(&mut self, node: &str, rollout: &str, package: &str) {
        self.machines.get_mut(node).unwrap().drifted.insert((rollout.into(), package.into()));
    }

    /// The machine has the package before any rollout has brought it.
    pub fn preinstall(&mut self, node: &str, rollout: &str, package: &str, spec: &Value) {
        self.machines.get_mut(node).unwrap().installed.insert((rollout.into(), package.into()), content_of(spec));
    }

    pub fn add_pod(&mut self, pod: &str, node: &str, more: Value) {
        let metadata = json!({
            "labels": {"app": pod}, "ownerReferences": [{"kind": "ReplicaSet", "name": pod, "controller": true}],
        });
        let mut object = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}});
        object["metadata"]["creationTimestamp"] = json!(self.now);
        merge(&mut object, &more);
        self.server.put(Resource::Pod, &format!("shop/{pod}"), object);
    }

    pub fn remove_package_pods(&mut self) {
        self.orders.keys().for_each(|key| self.server.remove(Resource::Pod, key));
    }

    /// The pods that an interrupt must not find there.
    pub fn workloads_on(&self, node: &str) -> usize {
        let stays = |pod: &Value| {
            Tenant::Daemon.owns(pod) || Tenant::Pinned.owns(pod) || pod["metadata"]["labels"]["stays"].is_string()
        };
        self.server.pods_on(node).filter(|(key, pod)| key.starts_with("shop/") && !stays(pod)).count()
    }

    pub fn resource(&self, rollout: &str) -> Resource {
        let newer = Resource::Custom(Kind::Rollout(Flavor::NodeWright));
        if self.server.get(newer, rollout).is_some() { newer } else { Resource::Custom(Kind::Rollout(Flavor::Skyhook)) }
    }

    pub fn rollout(&self, rollout: &str) -> Option<&Value> {
        self.server.get(self.resource(rollout), rollout)
    }

    pub fn create(&mut self, flavor: Flavor, rollout: &str, spec: Value) {
        self.server.put(Resource::Custom(Kind::Rollout(flavor)), rollout, json!({"spec": spec}));
    }

    /// Creates or patches the spec of a rollout.
    pub fn apply(&mut self, rollout: &str, spec: Value) {
        match self.exists(rollout) {
            true => self.server.patch(self.resource(rollout), rollout, &json!({"spec": spec})),
            false => self.create(Flavor::Skyhook, rollout, spec),
        }
    }

    pub fn policy(&mut self, spec: Value) {
        self.server.put(Resource::Custom(Kind::Policy(Flavor::Skyhook)), "policy", json!({"spec": spec}));
    }

    pub fn annotate(&mut self, rollout: &str, key: &str, value: Option<&str>) {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.server.change(self.resource(rollout), rollout, |stored| merge(stored, &patch));
    }

    pub fn delete(&mut self, rollout: &str) {
        let now = json!(self.now);
        self.server.change(self.resource(rollout), rollout, |stored| stored["metadata"]["deletionTimestamp"] = now);
    }

    pub fn exists(&self, rollout: &str) -> bool {
        self.rollout(rollout).is_some()
    }

    pub fn status(&self, rollout: &str) -> Status {
        Status::deserialize(&self.rollout(rollout).unwrap()["status"]).unwrap_or_default()
    }

    /// The rollout's status, its count of complete nodes, and its most urgent wait.
    pub fn summary(&self, rollout: &str) -> String {
        let status = self.status(rollout);
        let wait = status.waits.first().map(|wait| format!(" {}", wait.reason)).unwrap_or_default();
        format!("{} {}{wait}", status.status.unwrap_or_default(), status.complete_nodes)
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.server.nodes[&name(index)]
    }

    pub fn state(&self, index: usize, rollout: &str) -> String {
        let text = self.node(index).annotations.iter().find(|(key, _)| key.ends_with(&format!("/nodeState_{rollout}")));
        let state = text.map(|(_, text)| NodeState::parse(text).unwrap()).unwrap_or_default();
        let entries = state.0.iter().map(|(key, entry)| format!("{key} {}/{}", entry.stage, entry.state));
        entries.collect::<Vec<_>>().join(", ")
    }

    pub fn cordoned(&self) -> Vec<&str> {
        self.server.nodes.values().filter(|node| node.unschedulable).map(|node| node.name.as_str()).collect()
    }

    /// What has succeeded on a node since this was last asked.
    pub fn take_done(&mut self, index: usize) -> Vec<String> {
        self.done.extract_if(.., |(node, _)| *node == name(index)).map(|(_, work)| work).collect()
    }

    pub fn take_batch_sizes(&mut self) -> Vec<usize> {
        self.batches.replace(Vec::new()).unwrap().iter().map(Vec::len).collect()
    }

    /// The nodes in the order in which they were admitted.
    pub fn admitted(&self) -> Vec<String> {
        self.batches.as_ref().unwrap().concat()
    }

    /// Labels, annotations, taints, conditions and pods of a rollout's making, but for what is meant to stay.
    pub fn leftovers(&self) -> Vec<String> {
        const STAYS: [&str; 6] = [keys::HISTORY, "/nodeState_", "/version_", "/bootstrapped", "node-role", "/ignore"];
        let mut leftovers = Vec::new();
        for node in self.server.nodes.values() {
            let keys = node.labels.keys().chain(node.annotations.keys()).filter(|key| key.contains('/'));
            leftovers.extend(keys.filter(|key| !STAYS.iter().any(|part| key.contains(part))).cloned());
            leftovers.extend(node.taints.iter().map(|taint| taint.key.clone()));
            leftovers.extend(node.conditions.iter().map(|c| c.r#type.clone()).filter(|kind| kind != "Ready"));
            if node.unschedulable && !self.safety.foreign_cordons.contains(&node.name) {
                leftovers.push("cordon".into());
            }
        }
        let pods = self.server.all(Resource::Pod).map(|(key, _)| key.clone());
        leftovers.extend(pods.filter(|key| key.starts_with("skyhook/")));
        leftovers
    }

    pub fn say(&self, what: std::fmt::Arguments) {
        if self.traces {
            println!("{} {what}", self.now.strftime("%T%.1f"));
        }
    }

    /// Returns the requests that were on their way.
    pub fn restart(&mut self) -> Vec<Task> {
        self.engine = Engine::new(self.settings.clone());
        Resource::all().for_each(|resource| operator::relist(self, resource));
        std::mem::take(&mut self.in_flight)
    }

    /// The operator sends what is due now.
    pub fn decide(&mut self) {
        self.in_flight.extend(self.engine.decide(self.now));
        let unsettled = self.engine.take_unsettled();
        assert!(unsettled.is_empty(), "decisions do not settle: those of {unsettled:?}");
    }

    /// Lets the operator and the server work until nothing is left to do.
    pub fn operate(&mut self) {
        for _ in 0..1000 {
            self.look();
            if self.in_flight.is_empty() {
                return;
            }
            self.serve();
        }
        panic!("the operator never comes to rest");
    }

    /// The operator sees all that has happened, and decides.
    pub fn look(&mut self) {
        let waiting: Vec<_> = self.server.watches.keys().copied().collect();
        waiting.into_iter().for_each(|resource| operator::deliver(self, resource, usize::MAX));
        self.decide();
    }

    /// The server answers every request that is on its way.
    pub fn serve(&mut self) {
        for task in std::mem::take(&mut self.in_flight) {
            let outcome = operator::execute(self, &task);
            self.engine.settle(&task, outcome, self.now);
        }
    }

    /// Moves every machine, pod and controller on by one step. Returns whether any of them moved.
    pub fn tick(&mut self) -> bool {
        let names: Vec<_> = self.machines.keys().cloned().collect();
        let mut moved = names.iter().filter(|name| machines::tick(self, name)).count();
        moved += kubelet::pending(self).iter().filter(|key| kubelet::tick(self, key)).count();
        workloads::reconcile(self) || moved > 0
    }

    /// Lets that many seconds pass with no faults.
    pub fn run(&mut self, seconds: i64) {
        self.run_until(seconds, |_| false);
    }

    /// Lets time pass until `holds`, or for that many seconds. Returns whether it holds.
    pub fn run_until(&mut self, seconds: i64, holds: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + SignedDuration::from_secs(seconds);
        while self.now < end {
            self.operate();
            let moved = self.tick();
            if !moved && holds(self) {
                return true;
            }
            let soon = self.now + SignedDuration::from_millis(100);
            self.now = if moved { soon } else { self.next_alarm().unwrap_or(end).clamp(soon.min(end), end) };
        }
        false
    }

    /// When the operator or a machine next does something of its own accord.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.machines.values().filter_map(Machine::goes_down_at).chain(self.engine.next_alarm()).min()
    }

    pub fn settle(&mut self) {
        self.run(120);
    }
}
