//! What a kubelet and the agent make of the pods on a machine.

use refit_api::agent::ResourceId;
use refit_api::{Flavor, Stage, keys};
use refit_engine::{PodOrder, Resource};
use serde_json::{Value, json};

use super::machines::{self, Machine, Power};
use super::server::{is_finished, is_terminating};
use super::{World, checks};
use crate::safety::{self, Event};

/// A container that keeps failing is restarted this often, and then stays in its back-off.
const MOST_RESTARTS: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Succeed,
    Hang,
    Fail,
    PullError,
    Rejected,
    /// By the kubelet, for lack of memory or disk.
    Evicted,
    NoReboot,
}

/// The fate of some work on a node.
pub type Oracle = Box<dyn Fn(&str, &str) -> Fate>;

/// What a package pod asks for.
#[derive(Clone)]
pub struct Work {
    pub order: PodOrder,
    pub node: String,
    pub package: String,
    pub version: String,
    /// All that it runs steps of, in their order.
    pub packages: Vec<String>,
}

impl Work {
    pub fn of(order: &PodOrder, pod: &Value) -> Self {
        let purpose = pod["metadata"]["annotations"][order.rollout.flavor.key("package")].as_str().unwrap();
        let purpose: Value = serde_json::from_str(purpose).unwrap();
        let text = |field: &str| purpose[field].as_str().unwrap().to_owned();
        let shared = pod["metadata"]["annotations"][keys::PACKAGES].as_str().map_or(text("name"), String::from);
        let packages = shared.split(',').map(String::from).collect();
        Self {
            order: order.clone(),
            node: order.node.name.clone(),
            package: text("name"),
            version: text("version"),
            packages,
        }
    }

    pub fn rollout(&self) -> &str {
        &self.order.rollout.name
    }

    /// Of an interrupt.
    pub fn resource_id(&self) -> String {
        let request = self.order.interrupt.as_ref().unwrap().1.clone();
        ResourceId { request, package: self.package.clone(), version: self.version.clone() }.to_string()
    }

    pub fn reboots(&self) -> bool {
        self.order.interrupt.as_ref().is_some_and(|(interrupt, _)| interrupt.is_reboot())
    }

    /// `<package> <stages>`, or the interrupt.
    pub fn describe(&self) -> String {
        match &self.order.interrupt {
            Some((interrupt, _)) => format!("{} {}", interrupt.kind, interrupt.services.join(",")).trim().to_owned(),
            None => {
                let stages: Vec<_> = self.order.stages.iter().map(Stage::to_string).collect();
                format!("{} {}", self.packages.join(","), stages.join("+"))
            }
        }
    }
}

/// The pods that a kubelet may have something to do for.
pub fn pending(world: &World) -> Vec<String> {
    let is_pending = |key: &str, pod: &Value| match key.starts_with("skyhook/") {
        true => is_terminating(pod) || !is_finished(pod),
        false => is_terminating(pod) || pod["status"]["phase"] == "Pending",
    };
    world.server.all(Resource::Pod).filter(|(key, pod)| is_pending(key, pod)).map(|(key, _)| key.clone()).collect()
}

/// Moves one pod on. Returns whether anything changed.
pub fn tick(world: &mut World, key: &str) -> bool {
    let Some(pod) = world.server.get(Resource::Pod, key) else { return false };
    let name = pod["spec"]["nodeName"].as_str().unwrap();
    if !world.server.nodes.get(name).is_some_and(|node| node.is_ready()) {
        return false;
    }
    if is_terminating(pod) {
        world.server.remove(Resource::Pod, key);
        return true;
    }
    if !key.starts_with("skyhook/") {
        world.server.change(Resource::Pod, key, |pod| pod["status"] = json!({"phase": "Running"}));
        return true;
    }
    if pod["metadata"]["labels"][keys::PULLS_FOR].is_string() {
        let node = name.to_owned();
        return pull(world, key, &node);
    }
    if checks::is_check(pod) {
        return checks::run(world, key);
    }
    // A kubelet runs no pod that was made for another machine of its name.
    let is_its_own = pod["metadata"]["annotations"]["machine"] == world.machines[name].id;
    let Some(order) = world.orders.get(key).filter(|_| is_its_own && !is_finished(pod) && !world.is_kubelet_idle)
    else {
        return false;
    };
    let (work, before) = (Work::of(order, pod), pod["status"].clone());
    let files = work.packages.iter().map(|package| mounted_files(world, pod, package)).collect();
    let status = run(world, &work, files, &before);
    let changes = status != before;
    if changes {
        world.say(format_args!("{key} {status}"));
        world.server.change(Resource::Pod, key, |pod| pod["status"] = status);
    }
    changes
}

fn pull(world: &mut World, key: &str, node: &str) -> bool {
    let waiting = |reason: &str| json!({"phase": "Pending", "containerStatuses": [{"name": "image-0", "state": {"waiting": {"reason": reason}}}]});
    let status = match (world.fate)(node, "pull") {
        Fate::Hang => waiting("ContainerCreating"),
        Fate::Fail | Fate::PullError => waiting("ImagePullBackOff"),
        Fate::Rejected | Fate::Evicted => json!({"phase": "Failed", "reason": "OutOfpods"}),
        Fate::Succeed | Fate::NoReboot => json!({"phase": "Succeeded"}),
    };
    let pod = world.server.get(Resource::Pod, key).unwrap();
    if pod["status"] == status || is_finished(pod) {
        return false;
    }
    let rollout = pod["metadata"]["labels"][keys::PULLS_FOR].as_str().unwrap().to_owned();
    safety::observe(
        world,
        if status["phase"] == "Pending" { Event::Misbehaved(&rollout) } else { Event::Pulled(node) },
    );
    world.server.change(Resource::Pod, key, |pod| pod["status"] = status);
    true
}

/// Runs the pod's containers once more, and returns its status.
fn run(world: &mut World, work: &Work, files: Option<Vec<Value>>, before: &Value) -> Value {
    let container = &before["containerStatuses"][0];
    let has_exited = container["state"]["terminated"].is_object();
    let restarts = (container["restartCount"].as_u64().unwrap_or(0) + u64::from(has_exited)).min(MOST_RESTARTS);
    let status = |phase: &str, state: Value| json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state, "restartCount": restarts}]});
    let exit = |code: i32| json!({"terminated": {"exitCode": code}});
    let is_restarted = work.order.rollout.flavor == Flavor::Skyhook || work.reboots();
    let has_bad_version = |name| world.bad_version.as_ref() == Some(&work.order.rollout.spec.packages[name].version);
    let is_bad = work.order.stages.contains(&Stage::Config) && work.packages.iter().any(has_bad_version);
    let fate = if is_bad { Fate::Fail } else { (world.fate)(&work.node, &work.describe()) };
    if matches!(fate, Fate::Fail | Fate::Rejected | Fate::Evicted) {
        safety::observe(world, Event::Misbehaved(work.rollout()));
    }
    match fate {
        Fate::Hang => status("Running", json!({"running": {}})),
        Fate::Fail => status(if is_restarted { "Running" } else { "Failed" }, exit(1)),
        Fate::PullError => status("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})),
        Fate::Rejected => json!({"phase": "Failed", "reason": "OutOfcpu"}),
        Fate::Evicted => {
            json!({"phase": "Failed", "reason": "Evicted", "conditions": [{"type": "DisruptionTarget", "status": "True"}]})
        }
        _ if work.order.interrupt.is_none() => match files {
            Some(files) => {
                world.done.push((work.node.clone(), work.describe()));
                for (package, files) in work.packages.iter().zip(files) {
                    let version = work.order.rollout.spec.packages[package].version.clone();
                    run_steps(world, &Work { package: package.clone(), version, ..work.clone() }, files);
                }
                json!({"phase": "Succeeded"})
            }
            None => {
                let mut waiting = status("Pending", json!({"waiting": {"reason": "ContainerCreating"}}));
                if restarts > 0 {
                    waiting["containerStatuses"][0]["lastState"] = exit(1);
                }
                waiting
            }
        },
        fate => match interrupt(world, work, fate) {
            Power::Down => status("Running", exit(143)),
            _ => json!({"phase": "Succeeded"}),
        },
    }
}

/// The package's files as the pod mounts them now; `None` while its ConfigMap is missing.
pub fn mounted_files(world: &World, pod: &Value, package: &str) -> Option<Value> {
    let is_its = |volume: &&Value| volume["name"] == "package-config" || volume["name"] == format!("files-{package}");
    let Some(volume) = pod["spec"]["volumes"].as_array()?.iter().find(is_its) else { return Some(Value::Null) };
    let name = volume["configMap"]["name"].as_str()?;
    Some(world.server.get(Resource::ConfigMap, &format!("skyhook/{name}"))?["data"].clone())
}

fn run_steps(world: &mut World, work: &Work, files: Value) {
    safety::observe(world, Event::Ran(work));
    let Machine { installed, undone, drifted, awaiting_boot, .. } = world.machines.get_mut(&work.node).unwrap();
    if work.package == "tuning" {
        undone.remove(work.rollout());
    }
    let key = (work.rollout().to_owned(), work.package.clone());
    let interrupt = &work.order.rollout.spec.packages[&work.package].interrupt;
    if matches!(work.order.stages[0], Stage::Apply | Stage::Upgrade) {
        drifted.remove(&key);
        awaiting_boot.extend(interrupt.as_ref().filter(|interrupt| interrupt.is_reboot()).map(|_| key.clone()));
    }
    match work.order.stages[0] {
        Stage::Uninstall => _ = installed.remove(&key),
        Stage::PostInterrupt => {}
        _ => _ = installed.insert(key, (work.version.clone(), files)),
    }
}

/// Like the agent, it interrupts once for each resource ID. Returns what becomes of the machine.
fn interrupt(world: &mut World, work: &Work, fate: Fate) -> Power {
    let machine = world.machines.get_mut(&work.node).unwrap();
    let has_booted_since = work.reboots() && machine.boot_id() != work.order.node.boot_id;
    if !machine.flags.insert(work.resource_id()) || has_booted_since {
        return Power::Up;
    }
    safety::observe(world, Event::Ran(work));
    world.done.push((work.node.clone(), work.describe()));
    if work.reboots() && fate == Fate::Succeed {
        let Machine { installed, undone, .. } = world.machines.get_mut(&work.node).unwrap();
        undone.extend(installed.keys().map(|(rollout, _)| rollout.clone()).filter(|other| other != work.rollout()));
        match world.shutdown.is_zero() {
            true => machines::power_off(world, &work.node),
            false => world.machines.get_mut(&work.node).unwrap().power = Power::GoingDown(world.now + world.shutdown),
        }
    }
    world.machines[&work.node].power
}
