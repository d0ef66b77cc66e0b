//! Workloads that a plain drain gets wrong. Each pod has the label `app`, with the name of its kind.

use refit_engine::Resource;
use serde_json::{Value, json};

use super::machines::Power;
use super::server::{is_terminating, merge};
use super::workloads::emptiest_node;
use super::{Fate, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Tenant {
    /// A Deployment with one replica.
    Solo,
    /// Its template names the first node.
    Pinned,
    /// Its budget allows nothing, and a webhook moves it when its eviction is asked for.
    Vm,
    /// It has a system priority.
    Storage,
    /// It never ends by itself.
    Batch,
    /// A DaemonSet, whose pod starts again after each boot.
    Daemon,
}

impl Tenant {
    pub fn owns(self, pod: &Value) -> bool {
        pod["metadata"]["labels"]["app"].as_str().is_some_and(|app| app.parse() == Ok(self))
    }
}

pub fn pods(world: &World, tenant: Tenant) -> impl Iterator<Item = (&String, &Value)> {
    world.server.all(Resource::Pod).filter(move |(_, pod)| tenant.owns(pod) && !is_terminating(pod))
}

pub fn add(world: &mut World, tenant: Tenant) {
    world.tenants.insert(tenant);
    let selector = json!({"matchLabels": {"app": tenant.to_string()}});
    match tenant {
        Tenant::Solo => {
            world.server.put(Resource::Deployment, "shop/solo", json!({"spec": {"replicas": 1, "selector": selector}}))
        }
        Tenant::Vm => {
            let budget =
                json!({"spec": {"minAvailable": 1, "selector": selector}, "status": {"disruptionsAllowed": 0}});
            world.server.put(Resource::Budget, "shop/vm", budget);
        }
        _ => {}
    }
    let nodes =
        if tenant == Tenant::Daemon { world.machines.keys().cloned().collect() } else { vec!["n00".to_owned()] };
    nodes.iter().for_each(|node| start(world, tenant, node, "Running"));
}

fn controller(tenant: Tenant) -> Value {
    let kind = if tenant == Tenant::Daemon { "DaemonSet" } else { "ReplicaSet" };
    json!([{"kind": kind, "name": format!("{tenant}-h"), "controller": true}])
}

fn start(world: &mut World, tenant: Tenant, node: &str, phase: &str) {
    let labels = json!({"app": tenant.to_string(), "pod-template-hash": "h"});
    let mut pod =
        json!({"metadata": {"labels": labels, "ownerReferences": controller(tenant)}, "status": {"phase": phase}});
    if tenant == Tenant::Storage {
        merge(&mut pod, &json!({"spec": {"priority": 2_000_001_000}}));
    }
    world.add_pod(&format!("{tenant}{}", world.server.version), node, pod);
}

/// Lets one of their controllers take one step. Returns whether any had one to take.
pub fn reconcile(world: &mut World) -> bool {
    world.tenants.clone().into_iter().any(|tenant| match tenant {
        Tenant::Daemon => restart_daemon(world),
        Tenant::Vm => migrate(world),
        Tenant::Solo | Tenant::Pinned => keep_one_replica(world, tenant),
        Tenant::Storage | Tenant::Batch => false,
    })
}

/// Like a ReplicaSet, it adopts the pods that have its hash, and ends the newer of two.
fn keep_one_replica(world: &mut World, tenant: Tenant) -> bool {
    let own = pods(world, tenant).filter(|(_, pod)| pod["metadata"]["labels"]["pod-template-hash"] == "h");
    let mut own: Vec<_> = own
        .map(|(key, pod)| {
            (pod["status"]["phase"] != "Running", pod["metadata"]["ownerReferences"].is_null(), key.clone())
        })
        .collect();
    own.sort();
    match &own[..] {
        [] => {
            let named = world.server.nodes.contains_key("n00").then(|| "n00".to_owned());
            let Some(node) = (if tenant == Tenant::Pinned { named } else { emptiest_node(world) }) else {
                return false;
            };
            start(world, tenant, &node, "Pending");
        }
        [(_, true, orphan)] => {
            world.server.change(Resource::Pod, orphan, |pod| pod["metadata"]["ownerReferences"] = controller(tenant))
        }
        [_] => return false,
        [.., (.., surplus)] => world.server.remove(Resource::Pod, surplus),
    }
    true
}

/// The webhook's answer to an eviction, if it has one.
pub fn intercept_eviction(world: &mut World, key: &str) -> Option<String> {
    world.server.get(Resource::Pod, key).filter(|pod| Tenant::Vm.owns(pod))?;
    world.server.change(Resource::Pod, key, |pod| pod["metadata"]["annotations"]["evacuate"] = "true".into());
    Some("admission webhook \"vm.example.com\" denied the request: the machine is being moved".into())
}

fn migrate(world: &mut World) -> bool {
    let marked = pods(world, Tenant::Vm).find(|(_, pod)| pod["metadata"]["annotations"]["evacuate"] == "true");
    let Some((key, node)) = marked.map(|(key, _)| key.clone()).zip(emptiest_node(world)) else { return false };
    world.server.remove(Resource::Pod, &key);
    start(world, Tenant::Vm, &node, "Running");
    true
}

pub fn stop_daemon(world: &mut World, node: &str) {
    let keys: Vec<_> = pods(world, Tenant::Daemon)
        .filter(|(_, pod)| pod["spec"]["nodeName"] == node)
        .map(|(key, _)| key.clone())
        .collect();
    keys.iter().for_each(|key| world.server.remove(Resource::Pod, key));
}

pub fn has_daemon(world: &World, node: &str) -> bool {
    pods(world, Tenant::Daemon).any(|(_, pod)| pod["spec"]["nodeName"] == node)
}

fn restart_daemon(world: &mut World) -> bool {
    let can_start =
        |node: &&String| world.machines[*node].power == Power::Up && (world.fate)(node, "daemon") == Fate::Succeed;
    let Some(node) = world.server.nodes.keys().filter(|node| !has_daemon(world, node)).find(can_start).cloned() else {
        return false;
    };
    start(world, Tenant::Daemon, &node, "Running");
    true
}
