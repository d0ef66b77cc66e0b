//! `refit plan` on generated clusters with 30 pods a node.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use refit_lab::Process;
use refit_lab::objects::{self, ZONE, with};
use serde_json::{Value, json};

const PODS_EACH: usize = 30;
const REPLICAS: usize = 30;

/// Of ten workloads, one spreads over zones, one repels itself, and one selects a zone. Each has a budget.
fn pod(index: usize, nodes: usize) -> Value {
    let (workload, node) = (index / REPLICAS, index % nodes);
    let app = format!("app-{workload}");
    let own = json!({"matchLabels": {"app": app}});
    let constraint = match workload % 10 {
        0 => {
            json!({"topologySpreadConstraints": [{
                "maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own,
            }]})
        }
        1 => {
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
                "topologyKey": "kubernetes.io/hostname", "labelSelector": own,
            }]}}})
        }
        2 => json!({"nodeSelector": {ZONE: objects::node(node)["metadata"]["labels"][ZONE]}}),
        _ => json!({}),
    };
    let requests =
        json!({"cpu": format!("{}m", 50 + workload % 7 * 30), "memory": format!("{}Mi", 256 + workload % 5 * 128)});
    let env: Value = (0..5)
        .map(|i| json!({"name": format!("SETTING_{i}"), "value": "some value that a plan does not read"}))
        .collect();
    let tolerations = ["not-ready", "unreachable"].map(|key| {
        json!({
            "key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute",
            "tolerationSeconds": 300,
        })
    });
    let container = json!({
        "name": "main", "image": format!("example.com/{app}:1.0"), "env": env, "resources": {"requests": requests},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{app}-{index}"), "namespace": "shop", "uid": format!("{index:036}"),
            "labels": {"app": app, "pod-template-hash": "5d4f6c7b8"},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true,
            }],
        },
        "spec": with(json!({
            "nodeName": objects::node_name(node), "containers": [container], "tolerations": tolerations,
        }), constraint),
        "status": {
            "phase": "Running",
            "conditions": (["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(|kind| json!({
                "type": kind, "status": "True",
            }))),
        },
    })
}

pub fn run(refit: &Path, sizes: &[usize], limit: &str) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (snapshot, manifest) = (dir.path().join("snapshot.json"), dir.path().join("rollout.json"));
    fs::write(
        &manifest,
        objects::skyhook("bench", json!({"updateConfig": {"maxUnavailable": limit}, "packages": objects::rebooting()}))
            .to_string(),
    )?;
    for &nodes in sizes {
        let pods = nodes * PODS_EACH;
        let budget = |i| {
            with(
                objects::disruption_budget(&format!("app-{i}"), REPLICAS - 3),
                json!({"metadata": {"namespace": "shop"}, "status": {"disruptionsAllowed": 3}}),
            )
        };
        let items = (0..nodes)
            .map(objects::node)
            .chain((0..pods).map(|i| pod(i, nodes)))
            .chain((0..pods / REPLICAS).map(budget));
        let mut file = BufWriter::new(File::create(&snapshot)?);
        for (i, item) in items.enumerate() {
            write!(file, "{}{item}", if i == 0 { r#"{"apiVersion":"v1","kind":"List","items":["# } else { ",\n" })?;
        }
        file.write_all(b"]}")?;
        file.flush()?;

        let began = Instant::now();
        let mut command = Command::new(refit);
        let plan = Process::start(
            command.arg("plan").arg("-f").arg(&manifest).arg("--snapshot").arg(&snapshot),
            &dir.path().join(nodes.to_string()),
        )?;
        let mut peak = 0.0;
        while !plan.has_exited() {
            peak = plan.peak_mib().unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        let (seconds, size) = (began.elapsed().as_secs_f64(), snapshot.metadata()?.len() >> 20);
        println!("{nodes} nodes, {pods} pods, {size} MiB of JSON: {seconds:.2} s, {peak:.0} MiB at the peak");
        println!("  {}", plan.log().lines().next().context("the plan printed nothing")?);
    }
    Ok(())
}
