//! Simulated nodes with as many images and pods as real ones, and the operator that is measured on them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_lab::objects::{self, with};
use refit_lab::{Client, ControlPlane, Kubelet, Lab, Parts, Process};
use serde_json::{Value, json};

const DAEMON_SETS: usize = 10;

/// Fields are dropped in order, so the operator goes before its server.
pub struct Fleet {
    pub operator: Process,
    pub kubelet: Kubelet,
    pub lab: Lab,
    pub nodes: usize,
}

impl Fleet {
    /// Returns once the operator has read the cluster. That counts for its CPU and memory, and for no time.
    pub fn start(program: &Path, arguments: &[&str], crds: Vec<Value>, nodes: usize) -> Result<Self> {
        let lab = Lab::bare(Parts::ApiServer)?;
        lab.install(crds)?;
        lab.create_all((0..nodes).map(node).chain((0..nodes * DAEMON_SETS).map(daemon_pod)))?;
        let kubelet = lab.kubelet();
        let operator = lab.operator(program, arguments, &[("LEADER_ELECTION", "false")])?;
        let mut used = -1.0;
        while operator.cpu_seconds() > used + 0.02 {
            used = operator.cpu_seconds();
            std::thread::sleep(Duration::from_secs(3));
        }
        Ok(Self { operator, kubelet, lab, nodes })
    }

    /// Creates the rollout and waits for all nodes. Returns the size of its largest status.
    pub fn roll_out(&self, rollout: &Value, minutes: u64) -> Result<usize> {
        let began = Instant::now();
        self.lab.create(rollout)?;
        let (mut status, mut largest) = (Value::Null, 0);
        while status["status"] != "complete" || status["completeNodes"] != format!("{0}/{0}", self.nodes) {
            ensure!(!self.operator.has_exited(), "the operator exited:\n{}", self.operator.log());
            ensure!(began.elapsed().as_secs() < 60 * minutes, "{} nodes in {minutes} minutes", status["completeNodes"]);
            std::thread::sleep(Duration::from_millis(200));
            status = self.lab.get(&Client::path_of(rollout))["status"].take();
            largest = largest.max(status.to_string().len());
        }
        Ok(largest)
    }

    /// The kind and the response code of each of the operator's writes so far.
    pub fn writes(&self) -> Vec<(String, u64)> {
        self.lab.control_plane.iter().flat_map(ControlPlane::operator_writes).collect()
    }

    pub fn peak_mib(&self) -> f64 {
        self.operator.peak_mib().unwrap_or(f64::NAN)
    }
}

/// Prints the writes for each of `count` units, in all and by kind.
pub fn print_writes(writes: &[(String, u64)], count: usize, unit: &str) {
    let share = |writes: usize| writes as f64 / count as f64;
    let failed = writes.iter().filter(|(_, code)| *code >= 400).count();
    println!("  writes a {unit:<7} {:.3}, of which {:.2} failed", share(writes.len()), share(failed));
    let mut by_kind = BTreeMap::<_, usize>::new();
    for (kind, _) in writes {
        *by_kind.entry(kind).or_default() += 1;
    }
    for (kind, writes) in by_kind {
        println!("    {kind:<28} {:.2}", share(writes));
    }
}

fn node(index: usize) -> Value {
    let image = |i| {
        json!({
            "names": [
                format!("example.com/team/image-{i}@sha256:{}", "a".repeat(64)),
                format!("example.com/team/image-{i}:1.0"),
            ],
            "sizeBytes": 100_000_000,
        })
    };
    with(objects::node(index), json!({"status": {"images": (0..25).map(image).collect::<Value>()}}))
}

fn daemon_pod(index: usize) -> Value {
    let (node, set) = (objects::node_name(index / DAEMON_SETS), format!("daemon-{}", index % DAEMON_SETS));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": set, "controller": true});
    let tolerations =
        json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}]);
    let metadata = json!({"labels": {"app": set, "lab/idle": "true"}, "ownerReferences": [owner]});
    with(
        objects::pod(&format!("{set}-{node}"), &node),
        json!({"metadata": metadata, "spec": {"tolerations": tolerations}}),
    )
}
