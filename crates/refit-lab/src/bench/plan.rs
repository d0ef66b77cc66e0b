//! `refit plan` on generated clusters with 30 pods a node.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use refit_lab::Process;
use refit_lab::objects::{self, ZONE, with};
use serde_json::{Value, json};

const PODS_EACH: usize = 30;
const REPLICAS: usize = 30;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_values = ["500", "5000"])]
    nodes: Vec<usize>,
    /// The rollout's maxUnavailable
    #[arg(long, default_value = "10%")]
    limit: String,
    #[arg(long, default_value = "usual")]
    layout: Vec<Layout>,
    /// Another build of refit, to measure on the same snapshots
    #[arg(long)]
    against: Option<PathBuf>,
    /// Leave the snapshots and the rollout in this folder, as for a profiler
    #[arg(long)]
    keep: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Layout {
    /// Workloads of 30 replicas. Of ten, one spreads over zones, one repels itself, and one selects a zone
    Usual,
    /// The same, and no node has room for another pod
    Full,
    /// Each workload repels itself, and is on half the nodes
    Wide,
}

impl Layout {
    fn replicas(self, nodes: usize) -> usize {
        if self == Self::Wide { nodes.div_ceil(2) } else { REPLICAS }
    }
}

fn pod(index: usize, nodes: usize, layout: Layout) -> Value {
    let (workload, node) = (index / layout.replicas(nodes), index % nodes);
    let app = format!("app-{workload}");
    let own = json!({"matchLabels": {"app": app}});
    let constraint = match if layout == Layout::Wide { 1 } else { workload % 10 } {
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
    let millicores = if layout == Layout::Full { 260 } else { 50 + workload % 7 * 30 };
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{}Mi", 256 + workload % 5 * 128)});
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

/// Each workload has a budget that allows a tenth of it to be away.
fn write_snapshot(path: &Path, nodes: usize, layout: Layout) -> Result<()> {
    let (pods, replicas) = (nodes * PODS_EACH, layout.replicas(nodes));
    let budget = |i| {
        with(
            objects::disruption_budget(&format!("app-{i}"), replicas - replicas / 10),
            json!({"metadata": {"namespace": "shop"}, "status": {"disruptionsAllowed": replicas / 10}}),
        )
    };
    let items = (0..nodes).map(objects::node).chain((0..pods).map(|i| pod(i, nodes, layout)));
    let mut file = BufWriter::new(File::create(path)?);
    for (i, item) in items.chain((0..pods / replicas).map(budget)).enumerate() {
        write!(file, "{}{item}", if i == 0 { r#"{"apiVersion":"v1","kind":"List","items":["# } else { ",\n" })?;
    }
    file.write_all(b"]}")?;
    Ok(file.flush()?)
}

pub fn run(refit: &Path, arguments: &Arguments) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let dir = arguments.keep.as_deref().unwrap_or(temporary.path());
    let manifest = dir.join("rollout.json");
    let limit = arguments.limit.parse::<u32>().map_or(json!(arguments.limit), Value::from);
    let spec = json!({"updateConfig": {"maxUnavailable": limit}, "packages": objects::rebooting()});
    fs::write(&manifest, objects::skyhook("bench", spec).to_string())?;
    for &layout in &arguments.layout {
        for &nodes in &arguments.nodes {
            let snapshot = dir.join(format!("{layout:?}-{nodes}.json"));
            write_snapshot(&snapshot, nodes, layout)?;
            let size = snapshot.metadata()?.len() >> 20;
            println!("{layout:?}, {nodes} nodes, {} pods, {size} MiB of JSON", nodes * PODS_EACH);
            for program in [refit].into_iter().chain(arguments.against.as_deref()) {
                let log = tempfile::NamedTempFile::new()?;
                let mut command = Command::new(program);
                measure(command.arg("plan").arg("-f").arg(&manifest).arg("--snapshot").arg(&snapshot), log.path())?;
            }
        }
    }
    Ok(())
}

fn measure(command: &Command, log: &Path) -> Result<()> {
    let (began, plan) = (Instant::now(), Process::start(command, log)?);
    let mut peak = 0.0;
    while !plan.has_exited() {
        peak = plan.peak_mib().unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let (seconds, program) = (began.elapsed().as_secs_f64(), command.get_program().display());
    println!("  {program}: {seconds:.2} s, {peak:.0} MiB at the peak");
    println!("    {}", plan.log().lines().next().context("the plan printed nothing")?);
    Ok(())
}
