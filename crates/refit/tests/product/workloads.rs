//! Mixed workloads under the real scheduler and controllers, drained by `kubectl drain` and by Refit.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use refit_lab::objects::{self, deployment, disruption_budget, node_name, rebooting, skyhook, with};
use refit_lab::{Client, Kubelet, Lab, Parts, move_pods_on_eviction};
use serde_json::{Value, json};

use crate::support::*;

const NODES: usize = 12;
const WORKLOADS: usize = 200;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    Plain,
    /// Two replicas, of which one must stay.
    Budgeted,
    Stateful,
    /// Its budget allows nothing, and the webhook moves it.
    Vm,
    Tolerant,
    Pinned,
    Critical,
    Bare,
    Scratch,
}

fn workload(kind: Kind, index: usize, rng: &mut Rng) -> Vec<Value> {
    let (name, node) = (&format!("{kind}{index}"), node_name(rng.usize(..NODES)));
    let one = |spec| deployment(name, 1, spec);
    let budgeted = |workload| vec![workload, disruption_budget(name, 1)];
    match kind {
        Kind::Plain => vec![one(json!({}))],
        Kind::Budgeted => budgeted(deployment(name, 2, json!({}))),
        Kind::Stateful => budgeted(with(deployment(name, 2, json!({})), json!({"kind": "StatefulSet"}))),
        Kind::Vm => budgeted(one(json!({}))),
        Kind::Tolerant => {
            budgeted(deployment(name, 2, json!({"tolerations": [{"operator": "Exists"}], "affinity": apart(name)})))
        }
        Kind::Pinned => vec![one(json!({"nodeName": node}))],
        Kind::Critical => vec![one(json!({"priorityClassName": "system-cluster-critical"}))],
        Kind::Bare => vec![objects::pod(name, &node)],
        Kind::Scratch => vec![one(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}))],
    }
}

fn apart(app: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
}

/// `SEED=n` picks other workloads.
fn populated_cluster() -> Result<(Lab, Kubelet)> {
    use Kind::*;
    let mut rng = Rng::with_seed(std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?);
    let (lab, kubelet) = Lab::simulated(Parts::Controllers, NODES)?;
    move_pods_on_eviction(&lab, "vm")?;
    let kinds =
        [Plain, Plain, Plain, Plain, Budgeted, Budgeted, Stateful, Vm, Tolerant, Pinned, Critical, Bare, Scratch];
    let objects: Vec<_> =
        (0..WORKLOADS).flat_map(|index| workload(rng.choice(kinds).unwrap(), index, &mut rng)).collect();
    lab.create_all(objects)?;
    lab.until("every workload is Ready", || is_settled(&lab))?;
    // If a StatefulSet's pod is back before its budget's controller has seen it go, the budget stays shut for two minutes.
    kubelet.set_pace(Duration::from_secs(1));
    Ok((lab, kubelet))
}

fn is_settled(lab: &Lab) -> bool {
    let is_ready = |workload: &Value| workload["status"]["readyReplicas"] == workload["spec"]["replicas"];
    let is_counted = |budget: &Value| budget["status"]["currentHealthy"] == budget["status"]["expectedPods"];
    ["deployments", "statefulsets"].iter().all(|kind| lab.list(&format!("/apis/apps/v1/{kind}")).iter().all(is_ready))
        && lab.list("/apis/policy/v1/poddisruptionbudgets").iter().all(is_counted)
}

#[test]
fn kubectl_drains_the_mixed_workloads() -> Result<()> {
    let (lab, _kubelet) = populated_cluster()?;
    // Two at a time, as Refit's are.
    for nodes in Vec::from_iter((0..NODES).map(node_name)).chunks(2) {
        let flags = ["drain", "--force", "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=170s"];
        let (code, text) = run(lab.kubectl()?.args(flags).args(nodes), b"");
        ensure!(code == 0, "{text}");
        ensure!(run(lab.kubectl()?.arg("uncordon").args(nodes), b"").0 == 0);
    }
    Ok(())
}

#[test]
fn refit_drains_them_too_within_their_budgets_and_with_few_evictions() -> Result<()> {
    let (lab, kubelet) = populated_cluster()?;
    let pods = lab.list("/api/v1/namespaces/default/pods").len();
    let _operator = operator(&lab, &[])?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 2}, "packages": rebooting()}));
    lab.create(&rollout)?;
    for finished in 1..=NODES as u64 {
        lab.until("another node is complete", || {
            lab.get(&Client::path_of(&rollout))["status"]["nodeCounts"]["complete"].as_u64() >= Some(finished)
        })?;
    }
    let journal = kubelet.journal();
    assert_eq!(Vec::from_iter(journal.reboots.values().copied()), [1; NODES]);
    let has_budget = |app: &str| ["budgeted", "stateful", "tolerant"].iter().any(|kind| app.starts_with(kind));
    assert_eq!(Vec::from_iter(journal.outages.iter().filter(|app| has_budget(app))), [""; 0]);
    let may_stay = |app: &str| app.starts_with("pinned") || app.starts_with("tolerant");
    assert_eq!(Vec::from_iter(journal.interrupted_apps.iter().filter(|app| !may_stay(app))), [""; 0]);

    let mut evictions = BTreeMap::<u64, usize>::new();
    let writes = lab.control_plane.as_ref().unwrap().operator_writes();
    for (_, code) in writes.iter().filter(|(what, _)| what == "create pods/eviction") {
        *evictions.entry(*code).or_default() += 1;
    }
    note(&format!("evictions of {pods} pods on {NODES} nodes, by status code: {evictions:?}"));
    // A pod can be moved by each of the six batches.
    assert!(evictions.values().sum::<usize>() <= 6 * pods, "{evictions:?}");
    Ok(())
}
