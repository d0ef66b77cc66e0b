//! The machines behind the Nodes: what is on their disks, and whether they are up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::Package;
use refit_engine::Resource;
use refit_placement::{Labels, wire};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fate, World, tenants};
use crate::safety::{self, Event};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Power {
    #[default]
    Up,
    /// `reboot` has returned, and the node still reports Ready.
    GoingDown(Timestamp),
    Down,
}

/// A package's version and its files.
pub type Content = (String, Value);

pub fn content_of(spec: &Value) -> Content {
    let package = Package::deserialize(spec).unwrap();
    let files = Some(package.files()).filter(|files| !files.is_empty());
    (package.version.clone(), json!(files))
}

#[derive(Default)]
pub struct Machine {
    /// Its provider ID.
    pub id: String,
    /// What its kubelet registers a Node with.
    pub labels: Labels,
    pub power: Power,
    pub boots: u32,
    /// By rollout and package.
    pub installed: BTreeMap<(String, String), Content>,
    /// Those that someone has undone by hand.
    pub drifted: BTreeSet<(String, String)>,
    /// Those that reboot, and have been installed since the last boot.
    pub awaiting_boot: BTreeSet<(String, String)>,
    /// The rollouts whose package `tuning` has been undone by another rollout's reboot.
    pub undone: BTreeSet<String>,
    /// The agent's flags: the interrupts that have been carried out.
    pub flags: BTreeSet<String>,
}

impl Machine {
    pub fn goes_down_at(&self) -> Option<Timestamp> {
        if let Power::GoingDown(at) = self.power { Some(at) } else { None }
    }

    pub fn boot_id(&self) -> String {
        if self.boots == 0 { "first".into() } else { format!("boot{}", self.boots) }
    }
}

pub fn add(world: &mut World, name: &str, labels: Labels) {
    let id = format!("machine{}", world.server.version);
    world.machines.insert(name.into(), Machine { id, labels, ..Machine::default() });
    safety::observe(world, Event::MachineAdded(name));
    register(world, name);
}

/// The machine's kubelet creates its Node, which has nothing of an earlier one.
pub fn register(world: &mut World, name: &str) {
    let machine = &world.machines[name];
    let node = json!({
        "metadata": {
            "name": name, "uid": format!("node{}", world.server.version), "labels": machine.labels,
            "creationTimestamp": world.now,
        },
        "spec": {"providerID": machine.id},
        "status": {
            "allocatable": {"pods": 110, "cpu": 4}, "nodeInfo": {"bootID": machine.boot_id()},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    world.server.put_node(serde_json::from_value::<wire::Node>(node).unwrap().into());
}

/// Deletes the Node, and the workloads that were bound to it.
pub fn delete_node(world: &mut World, name: &str) {
    safety::observe(world, Event::NodeDeleted(name));
    world.server.remove(Resource::Node, name);
    let pods: Vec<_> = world.server.pods_on(name).map(|(key, _)| key.clone()).collect();
    for key in pods.iter().filter(|key| !key.starts_with("skyhook/")) {
        world.server.remove(Resource::Pod, key);
    }
}

pub fn power_off(world: &mut World, name: &str) {
    world.machines.get_mut(name).unwrap().power = Power::Down;
    world.set_condition(name, "Ready", false);
    tenants::stop_daemon(world, name);
    safety::look_at_nodes(world);
}

pub fn boot(world: &mut World, name: &str) {
    let machine = world.machines.get_mut(name).unwrap();
    (machine.power, machine.boots) = (Power::Up, machine.boots + 1);
    machine.awaiting_boot.clear();
    let boot_id = machine.boot_id();
    world.say(format_args!("{name} boots"));
    world.server.change_node(name, |node| node.boot_id = boot_id);
    world.set_condition(name, "Ready", true);
    safety::observe(world, Event::Booted(name));
    safety::look_at_nodes(world);
}

/// Takes a reboot one step further. Returns whether there was one to take.
pub fn tick(world: &mut World, name: &str) -> bool {
    match world.machines[name].power {
        Power::GoingDown(at) if at <= world.now => power_off(world, name),
        Power::Down if (world.fate)(name, "boot") == Fate::Succeed => boot(world, name),
        _ => return false,
    }
    true
}
