//! The ReplicaSet `web` with its PodDisruptionBudget and a scheduler, and the control plane's static pods.

use refit_engine::Resource;
use serde_json::{Value, json};

use super::server::is_terminating;
use super::{World, tenants};

const BUDGET: &str = "shop/web";

fn replicas(world: &World) -> impl Iterator<Item = &Value> {
    let pods = world.server.all(Resource::Pod).filter(|(key, _)| key.starts_with("shop/web"));
    pods.map(|(_, pod)| pod).filter(|pod| !is_terminating(pod))
}

/// Binds a new replica, which is not ready until its kubelet has started it.
pub fn add_replica(world: &mut World, node: &str) {
    let metadata = json!({
        "labels": {"app": "web"}, "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": true}],
    });
    let pod = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Pending"}});
    world.server.put(Resource::Pod, &format!("shop/web{}", world.server.version), pod);
}

/// A budget that lets one replica be unavailable.
pub fn protect(world: &mut World) {
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    world.server.put(Resource::Budget, BUDGET, json!({"spec": spec, "status": {"disruptionsAllowed": 0}}));
}

/// Lets one controller take one step. Returns whether any had one to take.
pub fn reconcile(world: &mut World) -> bool {
    reconcile_web(world) || tenants::reconcile(world)
}

/// Where a scheduler would put a pod.
pub fn emptiest_node(world: &World) -> Option<String> {
    let nodes = world.server.nodes.values().filter(|node| node.is_ready() && !node.unschedulable);
    nodes.min_by_key(|node| world.workloads_on(&node.name)).map(|node| node.name.clone())
}

/// Replaces one missing replica, or else brings the budget's status up to date.
fn reconcile_web(world: &mut World) -> bool {
    if world.replicas == 0 {
        return false;
    }
    if replicas(world).count() < world.replicas
        && let Some(node) = emptiest_node(world)
    {
        add_replica(world, &node);
        return true;
    }
    let Some(budget) = world.server.get(Resource::Budget, BUDGET) else { return false };
    let healthy = replicas(world).filter(|pod| pod["status"]["phase"] == "Running").count();
    let allowed = (healthy + 1).saturating_sub(world.replicas);
    let is_stale = budget["status"]["disruptionsAllowed"] != allowed;
    if is_stale {
        set_allowed(world, allowed);
    }
    is_stale
}

fn set_allowed(world: &mut World, allowed: usize) {
    world.server.change(Resource::Budget, BUDGET, |budget| budget["status"]["disruptionsAllowed"] = allowed.into());
}

/// Spends one of the budget's disruptions on the pod, if it needs one. Returns whether the eviction may go ahead.
pub fn admit_eviction(world: &mut World, key: &str) -> bool {
    let pod = world.server.get(Resource::Pod, key).unwrap();
    let needs_one = key.starts_with("shop/web") && pod["status"]["phase"] == "Running" && !is_terminating(pod);
    let Some(budget) = world.server.get(Resource::Budget, BUDGET).filter(|_| needs_one) else { return true };
    let allowed = budget["status"]["disruptionsAllowed"].as_u64().unwrap() as usize;
    if allowed > 0 {
        set_allowed(world, allowed - 1);
    }
    allowed > 0
}

pub fn static_pod_key(node: &str) -> String {
    format!("kube-system/etcd-{node}")
}

/// The mirror of a control-plane node's etcd.
pub fn set_static_pod(world: &mut World, node: &str, ready: bool) {
    let metadata = json!({
        "labels": {"component": "etcd", "tier": "control-plane"}, "annotations": {"kubernetes.io/config.mirror": "1"},
    });
    let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
    let status = json!({"phase": "Running", "conditions": conditions});
    let pod = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status});
    world.server.put(Resource::Pod, &static_pod_key(node), pod);
}
