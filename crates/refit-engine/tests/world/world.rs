//! An operator, a server and kubelets, each of which moves only when it is told to.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::{Flavor, Kind, NodeState, Stage, Status};
use refit_engine::{Action, Engine, Ledger, Notice, Object, Outcome, PodOrder, Resource, Settings, Task};
use refit_placement::{Condition, Node, wire};
use serde_json::{Value, json};

use crate::safety::Safety;
use crate::server::{Event, Server, merge};

pub const LEDGER: &str = "skyhook/refit-ledger";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Succeed,
    Hang,
    Fail,
    PullError,
    Rejected,
    NoReboot,
}

/// The fate of some work on a node.
pub type Oracle = Box<dyn Fn(&str, &str) -> Fate>;

pub struct World {
    pub server: Server,
    pub engine: Engine,
    pub settings: Settings,
    pub now: Timestamp,
    pub in_flight: Vec<Task>,
    pub safety: Safety,
    pub fate: Oracle,
    pub alert: Option<String>,
    pub orders: BTreeMap<String, PodOrder>,
    /// Each node with `<package> <stages>`, or with its interrupt, as they succeed.
    pub done: Vec<(String, String)>,
    pub notices: Vec<Notice>,
    pub writes: usize,
    pub refuses_pods: bool,
    /// Print each request.
    pub traces: bool,
    pub rebooting: BTreeSet<String>,
    /// The agent's flags.
    interrupted: BTreeSet<(String, String)>,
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

fn describe(action: &Action) -> String {
    match action {
        Action::PatchNode(patch) => patch.body().to_string(),
        Action::CreatePod(order) => order.name(),
        Action::Write(write) => {
            format!("{:?} {}", write.verb, write.body["data"]["ledger.json"].as_str().unwrap_or_default())
        }
        Action::Probe(_) => String::new(),
        other => format!("{other:?}"),
    }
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
            in_flight: Vec::new(),
            safety: Safety::default(),
            fate: Box::new(|_, _| Fate::Succeed),
            alert: None,
            orders: BTreeMap::new(),
            done: Vec::new(),
            notices: Vec::new(),
            writes: 0,
            refuses_pods: false,
            traces: false,
            rebooting: BTreeSet::new(),
            interrupted: BTreeSet::new(),
        };
        (0..nodes).for_each(|index| world.add_node(index));
        world
    }

    pub fn add_node(&mut self, index: usize) {
        let metadata = json!({
            "name": name(index), "uid": format!("machine{}", self.server.version),
            "labels": {"zone": format!("z{}", index % 3), "name": name(index)},
        });
        let status = json!({
            "allocatable": {"pods": 110, "cpu": 4}, "nodeInfo": {"bootID": "first"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.server.put_node(
            serde_json::from_value::<wire::Node>(json!({"metadata": metadata, "status": status})).unwrap().into(),
        );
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

    pub fn add_pod(&mut self, pod: &str, node: &str, more: Value) {
        let metadata = json!({
            "labels": {"app": pod}, "ownerReferences": [{"kind": "ReplicaSet", "name": pod, "controller": true}],
        });
        let mut object = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}});
        merge(&mut object, &more);
        self.server.put(Resource::Pod, &format!("shop/{pod}"), object);
    }

    pub fn workloads_on(&self, node: &str) -> usize {
        self.server
            .all(Resource::Pod)
            .filter(|(key, pod)| key.starts_with("shop/") && pod["spec"]["nodeName"] == node)
            .count()
    }

    pub fn resource(&self, rollout: &str) -> Resource {
        let newer = Resource::Custom(Kind::Rollout(Flavor::NodeWright));
        if self.server.get(newer, rollout).is_some() { newer } else { Resource::Custom(Kind::Rollout(Flavor::Skyhook)) }
    }

    pub fn create(&mut self, flavor: Flavor, rollout: &str, spec: Value) {
        self.server.put(Resource::Custom(Kind::Rollout(flavor)), rollout, json!({"spec": spec}));
    }

    /// Creates or patches the spec of a rollout.
    pub fn apply(&mut self, rollout: &str, spec: Value) {
        if self.server.patch(self.resource(rollout), rollout, &json!({"spec": spec})).is_none() {
            self.create(Flavor::Skyhook, rollout, spec);
        }
    }

    pub fn policy(&mut self, spec: Value) {
        self.server.put(Resource::Custom(Kind::Policy(Flavor::Skyhook)), "policy", json!({"spec": spec}));
    }

    pub fn annotate(&mut self, rollout: &str, key: &str, value: Option<&str>) {
        self.server.patch(self.resource(rollout), rollout, &json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn delete(&mut self, rollout: &str) {
        self.server.patch(self.resource(rollout), rollout, &json!({"metadata": {"deletionTimestamp": self.now}}));
    }

    pub fn exists(&self, rollout: &str) -> bool {
        self.server.get(self.resource(rollout), rollout).is_some()
    }

    pub fn status(&self, rollout: &str) -> Status {
        serde_json::from_value(self.server.get(self.resource(rollout), rollout).unwrap()["status"].clone())
            .unwrap_or_default()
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
        state
            .0
            .iter()
            .map(|(key, entry)| format!("{key} {}/{}", entry.stage, entry.state))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn cordoned(&self) -> Vec<&str> {
        self.server.nodes.values().filter(|node| node.unschedulable).map(|node| node.name.as_str()).collect()
    }

    pub fn change_ledger(&mut self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = Ledger::parse(
            self.server.get(Resource::ConfigMap, LEDGER).unwrap()["data"]["ledger.json"].as_str().unwrap(),
        )
        .unwrap();
        change(&mut ledger);
        self.server.patch(Resource::ConfigMap, LEDGER, &json!({"data": {"ledger.json": ledger.to_text()}}));
    }

    /// What has succeeded on a node since this was last asked.
    pub fn take_done(&mut self, index: usize) -> Vec<String> {
        self.done.extract_if(.., |(node, _)| *node == name(index)).map(|(_, work)| work).collect()
    }

    /// Returns the requests that were on their way.
    pub fn restart(&mut self) -> Vec<Task> {
        self.engine = Engine::new(self.settings.clone());
        self.server.list().into_iter().for_each(|object| self.engine.observe(object, self.now));
        std::mem::take(&mut self.in_flight)
    }

    pub fn deliver(&mut self, resource: Resource) -> bool {
        match self.server.watches.get_mut(&resource).and_then(|queue| queue.pop_front()) {
            Some(Event::Stored(object)) => self.engine.observe(object, self.now),
            Some(Event::Gone(key)) => self.engine.forget(resource, &key, self.now),
            None => return false,
        }
        true
    }

    pub fn decide(&mut self) {
        self.in_flight.extend(self.engine.decide(self.now));
    }

    pub fn say(&self, what: std::fmt::Arguments) {
        if self.traces {
            println!("{:.1} {what}", self.now);
        }
    }

    pub fn execute(&mut self, Task { lane, action }: &Task) -> Outcome {
        if self.traces {
            self.say(format_args!("{lane:?} {}", describe(action)));
        }
        self.writes += usize::from(!matches!(action, Action::Recheck(_) | Action::Probe(_)));
        let outcome = match action {
            Action::PatchNode(patch) => match self.server.nodes.get(&patch.name) {
                Some(node) if node.version == patch.version || self.server.ignores_versions => {
                    self.safety.before_patch(patch);
                    Outcome::Done(self.server.change_node(&patch.name, |node| patch.apply(node)))
                }
                _ => Outcome::Stale,
            },
            Action::CreatePod(_) if self.refuses_pods => Outcome::Refused("exceeded quota".into()),
            Action::CreatePod(order) => {
                let key = format!("skyhook/{}", order.name());
                if self.server.get(Resource::Pod, &key).is_some() {
                    return Outcome::Stale;
                }
                let mut metadata = order.manifests().1["metadata"].take();
                metadata["creationTimestamp"] = json!(self.now);
                self.server.put(
                    Resource::Pod,
                    &key,
                    json!({
                        "metadata": metadata,
                        "spec": {"nodeName": order.node.name, "tolerations": [{"operator": "Exists"}]},
                    }),
                );
                self.orders.insert(key, order.clone());
                Outcome::Done(None)
            }
            Action::DeletePod { key, uid, grace } | Action::Evict { key, uid, grace } => {
                let Some(pod) = self.server.get(Resource::Pod, key).filter(|pod| pod["metadata"]["uid"] == *uid) else {
                    return Outcome::Stale;
                };
                if pod["metadata"]["labels"]["refuse"].is_string() {
                    return Outcome::Refused("denied by a webhook".into());
                }
                match *grace == Some(0) || ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
                {
                    true => self.server.remove(Resource::Pod, key),
                    false => {
                        _ = self.server.patch(Resource::Pod, key, &json!({"metadata": {"deletionTimestamp": self.now}}))
                    }
                }
                Outcome::Done(None)
            }
            Action::Recheck(name) => {
                let Some(node) = self.server.nodes.get(name) else { return Outcome::Stale };
                let live = |pod: &Value| {
                    pod["spec"]["nodeName"] == *name
                        && pod["status"]["phase"] != "Succeeded"
                        && pod["status"]["phase"] != "Failed"
                };
                let pods = self.server.all(Resource::Pod).filter(|(_, pod)| live(pod) && !self.safety.blind_rechecks);
                Outcome::Rechecked(
                    Object::from_node(node.clone()),
                    pods.map(|(key, pod)| (key.clone(), pod["metadata"]["uid"].as_str().unwrap().into())).collect(),
                )
            }
            Action::Write(write) => {
                let before = (write.key == LEDGER).then(|| self.server.get(Resource::ConfigMap, LEDGER).cloned());
                let outcome = self.server.write(write);
                if let Outcome::Done(_) = outcome {
                    self.notices.extend(write.notices.iter().cloned());
                    before.into_iter().for_each(|before| self.check_admission(before.as_ref(), &write.body));
                }
                outcome
            }
            Action::Probe(_) => Outcome::Probed(self.alert.clone()),
        };
        self.check_budgets();
        outcome
    }

    /// Moves one pod on. Returns whether anything changed.
    pub fn kubelet(&mut self, key: &str) -> bool {
        let Some(pod) = self.server.get(Resource::Pod, key).cloned() else { return false };
        let node = pod["spec"]["nodeName"].as_str().unwrap();
        let Some(machine) = self.server.nodes.get(node).filter(|node| node.is_ready()).map(|node| node.uid.clone())
        else {
            return false;
        };
        if pod["metadata"]["deletionTimestamp"].is_string() {
            self.server.remove(Resource::Pod, key);
            return true;
        }
        let Some(order) = self.orders.get(key).filter(|order| order.node.uid == machine).cloned() else { return false };
        if ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase) {
            return false;
        }
        let purpose: Value =
            serde_json::from_str(pod["metadata"]["annotations"][order.rollout.flavor.key("package")].as_str().unwrap())
                .unwrap();
        let what = match &order.interrupt {
            Some((interrupt, _)) => format!("{} {}", interrupt.kind, interrupt.services.join(",")).trim().to_owned(),
            None => format!(
                "{} {}",
                purpose["name"].as_str().unwrap(),
                order.stages.iter().map(Stage::to_string).collect::<Vec<_>>().join("+")
            ),
        };
        let container = |phase: &str, state: Value| {
            json!({
                "phase": phase, "containerStatuses": [{"name": "main", "state": state}],
            })
        };
        let gives_up = order.rollout.flavor == Flavor::NodeWright && what != "reboot";
        let fate = (self.fate)(node, &what);
        let status = match fate {
            Fate::Hang => container("Running", json!({"running": {}})),
            Fate::Fail => {
                container(if gives_up { "Failed" } else { "Running" }, json!({"terminated": {"exitCode": 1}}))
            }
            Fate::PullError => container("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})),
            Fate::Rejected => json!({"phase": "Failed", "reason": "OutOfcpu"}),
            Fate::Succeed | Fate::NoReboot => {
                let first = order
                    .interrupt
                    .as_ref()
                    .is_none_or(|(_, serial)| self.interrupted.insert((machine, serial.clone())));
                if first {
                    self.check_pod(&order, &purpose);
                    self.done.push((node.into(), what.clone()));
                }
                if first && what == "reboot" && fate == Fate::Succeed {
                    self.rebooting.insert(node.into());
                    self.set_condition(node, "Ready", false);
                    container("Running", json!({"terminated": {"exitCode": 143}}))
                } else {
                    json!({"phase": "Succeeded"})
                }
            }
        };
        let changes = pod["status"] != status;
        if changes {
            self.server.put(
                Resource::Pod,
                key,
                json!({"metadata": pod["metadata"], "spec": pod["spec"], "status": status}),
            );
        }
        changes
    }

    pub fn boot(&mut self, node: &str) {
        self.rebooting.remove(node);
        let boot_id = format!("boot{}", self.server.version);
        self.server.change_node(node, |node| node.boot_id = boot_id);
        self.set_condition(node, "Ready", true);
    }

    /// Everything but the kubelets, until nothing is left to do. Returns whether anything was.
    pub fn operate(&mut self) -> bool {
        for round in 0..1000 {
            let delivered = Resource::all()
                .filter(|resource| std::iter::from_fn(|| self.deliver(*resource).then_some(())).count() > 0)
                .count();
            self.decide();
            if delivered == 0 && self.in_flight.is_empty() {
                return round > 0;
            }
            for task in std::mem::take(&mut self.in_flight) {
                let outcome = self.execute(&task);
                self.engine.settle(&task, outcome, self.now);
            }
        }
        panic!("the operator never comes to rest");
    }

    /// Lets that many seconds pass with no faults.
    pub fn run(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        while self.now < end {
            self.operate();
            let booted = self
                .rebooting
                .clone()
                .iter()
                .filter(|node| (self.fate)(node, "boot") == Fate::Succeed)
                .cloned()
                .collect::<Vec<_>>();
            booted.iter().for_each(|node| self.boot(node));
            let pods: Vec<_> = self.server.all(Resource::Pod).map(|(key, _)| key.clone()).collect();
            let moved = pods.iter().filter(|key| self.kubelet(key)).count() + booted.len() > 0;
            let soon = self.now + SignedDuration::from_millis(100);
            self.now = if moved { soon } else { self.engine.next_alarm().unwrap_or(end).clamp(soon.min(end), end) };
        }
    }

    pub fn settle(&mut self) {
        self.run(120);
    }
}
