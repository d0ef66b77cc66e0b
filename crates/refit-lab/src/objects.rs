//! The objects that tests, the demo and the benchmarks have in common.

use serde_json::{Value, json};

pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Lays `patch` over `base`, as a merge patch does.
pub fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (key, value) in fields {
        base[&key] = with(if base[&key].is_object() { base[&key].take() } else { json!({}) }, value);
    }
    base
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:02}")
}

/// A Ready node in one of three zones.
pub fn node(index: usize) -> Value {
    let name = node_name(index);
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name, "kubernetes.io/os": "linux",
                ZONE: format!("zone-{}", ["a", "b", "c"][index % 3]),
            },
        },
        "status": {
            "capacity": room, "allocatable": room, "nodeInfo": {"bootID": "boot-0"},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}],
        },
    })
}

/// It sleeps, and stops when it is told to.
pub fn pod_spec() -> Value {
    let command = ["sh", "-c", "trap exit TERM; sleep inf & wait"];
    json!({"containers": [{"name": "main", "image": "localhost/busybox:lab", "command": command}]})
}

pub fn pod(name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": with(pod_spec(), json!({"nodeName": node})),
    })
}

pub fn deployment(name: &str, replicas: usize, spec: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
        "replicas": replicas, "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": with(pod_spec(), spec)},
    }})
}

/// A node with 8 GPUs.
pub fn gpu_node(index: usize) -> Value {
    let gpus = json!({"nvidia.com/gpu": 8});
    with(node(index), json!({"status": {"capacity": gpus, "allocatable": gpus}}))
}

/// An Indexed Job whose pods each take all GPUs of a node.
pub fn training_job(name: &str, nodes: usize, spec: Value) -> Value {
    let mut pod = with(pod_spec(), json!({"restartPolicy": "Never"}));
    pod["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": 8}});
    let indexed =
        json!({"completionMode": "Indexed", "completions": nodes, "parallelism": nodes, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": with(indexed, spec)})
}

/// A PersistentVolume and a claim of the same name, which is bound to it.
pub fn bound_volume(name: &str, source: Value) -> [Value; 2] {
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteMany"]));
    let volume = with(json!({"capacity": size, "accessModes": modes}), source);
    let claim = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
    let bound = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    [
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim}),
    ]
}

pub fn local_volume(name: &str, node: &str) -> [Value; 2] {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    bound_volume(name, json!({"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
}

pub fn disruption_budget(app: &str, min_available: usize) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})
}

pub fn package(more: Value) -> Value {
    with(json!({"version": "1.0.0", "image": "localhost/demo"}), more)
}

pub fn rebooting() -> Value {
    json!({"kernel": package(json!({"interrupt": {"type": "reboot"}}))})
}

pub fn skyhook(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "skyhook.nvidia.com/v1alpha1", "kind": "Skyhook", "metadata": {"name": name}, "spec": spec})
}

pub fn nodewright(name: &str, spec: Value) -> Value {
    with(skyhook(name, spec), json!({"apiVersion": "nodewright.nvidia.com/v1alpha1", "kind": "NodeWright"}))
}
