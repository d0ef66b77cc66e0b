//! Predictions held against the real scheduler.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use refit_lab::objects::{self, ZONE, node_name, rebooting, skyhook, with};
use refit_lab::{Client, Lab, Parts};
use refit_placement::{Cluster, Pod, wire};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

const HOST: &str = "kubernetes.io/hostname";
const NODES: usize = 5;
const CLUSTERS: u64 = 12;
const PODS_EACH: usize = 35;
const NAMESPACES: [&str; 2] = ["default", "skyhook"];

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_node(rng: &mut Rng, index: usize) -> Value {
    let labels = json!({
        ZONE: pick(rng, &[Some("a"), Some("a"), Some("b"), Some("b"), Some("c"), None]),
        "tier": pick(rng, &["1", "007", "12", "x"]),
    });
    let effect = pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
    let taints =
        (rng.u8(..4) == 0).then(|| json!([{"key": "pool", "value": pick(rng, &["gpu", "db"]), "effect": effect}]));
    let room = json!({
        "cpu": pick(rng, &["2", "3500m"]), "memory": pick(rng, &["4Gi", "4e9"]), "pods": pick(rng, &[2, 30, 30]),
        "nvidia.com/gpu": rng.u8(..3),
    });
    let mut node = with(
        objects::node(index),
        json!({
            "metadata": {"labels": labels}, "spec": {"unschedulable": rng.u8(..6) == 0, "taints": taints},
            "status": {"allocatable": room, "capacity": room},
        }),
    );
    node["metadata"]["labels"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    node
}

fn random_pod(rng: &mut Rng, name: &str) -> Value {
    let mut maybe = {
        let mut dice = rng.fork();
        move |one_in: u8, value: Value| if dice.u8(..one_in) == 0 { value } else { Value::Null }
    };
    let selector = |rng: &mut Rng| {
        let app = pick(rng, &["x", "y", "z"]);
        let test =
            |operator: &str| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [app]}]});
        pick(
            rng,
            &[
                json!({"matchLabels": {"app": app}}),
                json!({"matchLabels": {"app": app}}),
                test("In"),
                test("NotIn"),
                json!({}),
            ],
        )
    };
    let terms = |rng: &mut Rng| {
        let term = |rng: &mut Rng| {
            let scope = pick(
                rng,
                &[json!({}), json!({}), json!({"namespaces": ["skyhook"]}), json!({"namespaceSelector": {}})],
            );
            let keys = pick(
                rng,
                &[json!({}), json!({}), json!({"matchLabelKeys": ["track"]}), json!({"mismatchLabelKeys": ["track"]})],
            );
            with(with(scope, keys), json!({"labelSelector": selector(rng), "topologyKey": pick(rng, &[ZONE, HOST])}))
        };
        json!({
            "requiredDuringSchedulingIgnoredDuringExecution":
                (0..rng.usize(1..3)).map(|_| term(rng)).collect::<Value>(),
        })
    };
    let container = |rng: &mut Rng, name: &str| {
        let requests = json!({
            "cpu": pick(rng, &["0", "100m", "0.25", "100m", "1200m"]),
            "memory": pick(rng, &["0", "64Mi", "0.1G", "64Mi", "1.5Gi"]),
        });
        json!({"name": name, "image": "i", "resources": {"requests": requests}})
    };
    let port = json!([{
        "containerPort": 80, "hostPort": 80, "protocol": pick(rng, &["TCP", "TCP", "UDP"]),
        "hostIP": pick(rng, &["", "", "127.0.0.1", "127.0.0.2"]),
    }]);
    let mut main = with(container(rng, "main"), json!({"ports": maybe(3, port)}));
    main["resources"]["limits"] = maybe(7, json!({"nvidia.com/gpu": 1}));
    let inits = json!([
        with(container(rng, "first"), json!({"restartPolicy": maybe(2, "Always".into())})),
        container(rng, "second")
    ]);
    let (operator, values) = pick(
        rng,
        &[
            ("Gt", vec!["6"]),
            ("Lt", vec!["8"]),
            ("In", vec!["1", "x"]),
            ("NotIn", vec!["12"]),
            ("Exists", vec![]),
            ("DoesNotExist", vec![]),
        ],
    );
    // A pod that names its node tests the verdict on that node alone.
    let named = json!([{"key": "metadata.name", "operator": "In", "values": [node_name(rng.usize(..NODES))]}]);
    let term = json!({
        "matchExpressions": maybe(3, json!([{"key": "tier", "operator": operator, "values": values}])),
        "matchFields": maybe(2, named),
    });
    let spread = json!([{
        "maxSkew": 1, "topologyKey": pick(rng, &[ZONE, HOST]), "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector(rng),
        "minDomains": maybe(4, 4.into()), "nodeAffinityPolicy": maybe(2, "Ignore".into()),
        "nodeTaintsPolicy": maybe(3, "Honor".into()),
        "matchLabelKeys": maybe(4, json!(["track"])),
    }]);
    let toleration = pick(
        rng,
        &[
            json!({"operator": "Exists"}),
            json!({"key": "pool", "value": "gpu"}),
            json!({"key": "pool", "operator": "Exists", "effect": "NoSchedule"}),
        ],
    );
    let claim = pick(rng, &["pinned", "zonal", "pinned", "zonal", "absent"]);
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name, "namespace": pick(rng, &["default", "default", "skyhook"]),
            "labels": {"app": pick(rng, &["x", "y", "z"]), "track": pick(rng, &["1", "2"])},
        },
        "spec": {
            "containers": [main], "initContainers": maybe(4, inits), "terminationGracePeriodSeconds": 0,
            "resources": maybe(8, json!({"requests": {"cpu": "2500m"}})),
            "nodeSelector": maybe(10, json!({ZONE: "a"})), "tolerations": maybe(2, json!([toleration])),
            "affinity": {
                "nodeAffinity": maybe(2, json!({"requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [term],
                }})),
                "podAffinity": maybe(7, terms(rng)), "podAntiAffinity": maybe(6, terms(rng)),
            },
            "topologySpreadConstraints": maybe(3, spread),
            "volumes": maybe(6, json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])),
        },
    })
}

fn volumes() -> impl Iterator<Item = Value> {
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{
        "key": HOST, "operator": "In", "values": ["node-00", "node-01"],
    }]}]}});
    let kinds = [
        ("pinned", json!({"spec": {"nodeAffinity": affinity}})),
        ("zonal", json!({"metadata": {"labels": {ZONE: "b__c"}}})),
    ];
    NAMESPACES.into_iter().flat_map(move |namespace| {
        kinds.clone().into_iter().flat_map(move |(name, more)| {
            let (volume, size) = (format!("{namespace}-{name}"), json!({"storage": "1Gi"}));
            let spec = json!({"capacity": size, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/data"}});
            let metadata = json!({
                "name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
            });
            let claim = json!({
                "volumeName": volume, "accessModes": ["ReadWriteMany"], "resources": {"requests": size},
            });
            [
                with(
                    json!({
                        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec,
                    }),
                    more,
                ),
                json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}),
            ]
        })
    })
}

fn read<W: DeserializeOwned, T: From<W>>(lab: &Lab, plural: &str) -> Vec<T> {
    lab.list(&format!("/api/v1/{plural}"))
        .into_iter()
        .map(|item| serde_json::from_value::<W>(item).unwrap().into())
        .collect()
}

/// The node that the scheduler binds the pod to. A pod that it refuses is deleted.
pub fn schedule(lab: &Lab, pod: &Value) -> Result<Option<String>> {
    let path = Client::path_of(pod);
    loop {
        let stored = lab.get(&path);
        // Any other verdict is on a claim that the scheduler has yet to see.
        let verdict = &stored["status"]["conditions"][0];
        let is_refused =
            verdict["status"] == "False" && !verdict["message"].to_string().contains("could not find ResourceClaim");
        match stored["spec"]["nodeName"].as_str() {
            Some(node) => return Ok(Some(node.into())),
            None if is_refused => {
                println!("{path}: {}", verdict["message"]);
                return lab.delete(&path).map(|()| None);
            }
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

#[test]
fn the_prediction_agrees_with_the_scheduler() -> Result<()> {
    let lab = Lab::bare(Parts::Scheduler)?;
    lab.create_all(volumes())?;
    let (mut fits, mut refusals, mut causes) = (0, 0, HashSet::new());
    for seed in 0..CLUSTERS {
        let mut rng = Rng::with_seed(seed);
        NAMESPACES.iter().try_for_each(|namespace| lab.delete(&format!("/api/v1/namespaces/{namespace}/pods")))?;
        lab.delete("/api/v1/nodes")?;
        lab.create_all((0..NODES).map(|index| random_node(&mut rng, index)).collect::<Vec<_>>())?;
        let mut cluster = Cluster::default();
        read::<wire::Node, refit_placement::Node>(&lab, "nodes")
            .into_iter()
            .for_each(|n| cluster.set_node(&n.name.clone(), Some(n)));
        read::<wire::Claim, refit_placement::Claim>(&lab, "persistentvolumeclaims")
            .into_iter()
            .for_each(|c| cluster.set_claim(&c.key.clone(), Some(c)));
        read::<wire::Volume, refit_placement::Volume>(&lab, "persistentvolumes")
            .into_iter()
            .for_each(|v| cluster.set_volume(&v.name.clone(), Some(v)));
        std::thread::sleep(Duration::from_secs(1));
        for index in 0..PODS_EACH {
            let manifest = random_pod(&mut rng, &format!("pod-{seed}-{index}"));
            let mut pod: Pod = serde_json::from_value::<wire::Pod>(lab.create(&manifest)?)?.into();
            let predicted = cluster.fitting_nodes(&pod);
            let agrees = |bound: &Option<String>| {
                bound
                    .as_ref()
                    .map_or(predicted.is_err(), |node| predicted.as_ref().is_ok_and(|fit| fit.contains(&&**node)))
            };
            let mut bound = schedule(&lab, &manifest)?;
            if !agrees(&bound) && index == 0 {
                // The scheduler may not have seen the new nodes yet.
                _ = lab.delete(&Client::path_of(&manifest));
                std::thread::sleep(Duration::from_secs(10));
                bound = lab.create(&manifest).and_then(|_| schedule(&lab, &manifest))?;
            }
            assert!(agrees(&bound), "seed {seed}: predicted {predicted:?}, bound to {bound:?}: {manifest}");
            causes.extend(
                predicted
                    .err()
                    .into_iter()
                    .flat_map(|refusals| refusals.counts.into_keys())
                    .map(|cause| std::mem::discriminant(&cause)),
            );
            (fits, refusals) = (fits + usize::from(bound.is_some()), refusals + usize::from(bound.is_none()));
            if let Some(node) = bound {
                pod.node = node;
                cluster.set_pod(&pod.key.clone(), Some(pod));
            }
        }
    }
    note(&format!("the scheduler agreed on {fits} pods that fit and {refusals} that do not"));
    assert!(fits > 100 && refusals > 100 && causes.len() == 14, "{fits} {refusals} {causes:?}");
    Ok(())
}

/// Three trainers on four nodes of one GPU each: only one node can be out at a time.
fn tight(placement: &str) -> Result<(usize, Value, refit_lab::Journal)> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 0)?;
    let gpu = json!({"nvidia.com/gpu": 1});
    for index in 0..4 {
        lab.create(&with(objects::node(index), json!({"status": {"allocatable": gpu, "capacity": gpu}})))?;
        let trainer = objects::deployment(
            &format!("trainer{index}"),
            1,
            json!({"containers": [{"name": "main", "image": "i", "resources": {"limits": gpu}}]}),
        );
        if index < 3 {
            lab.create(&trainer)?;
            lab.until_available(&trainer)?;
        }
    }
    kubelet.set_pace(Duration::from_millis(200));
    let rollout = skyhook(
        "r",
        json!({"interruptionBudget": {"count": 2}, "drainConfig": {"placement": placement}, "packages": rebooting()}),
    );
    let snapshot = lab.dir().join("snapshot.json");
    std::fs::write(&snapshot, expect(&lab, "snapshot", &[]))?;
    let plan = |more: &[&str]| {
        run(lab.command(REFIT).args(["plan", "-f", "-", "-o", "json"]).args(more), rollout.to_string().as_bytes())
    };
    let live = plan(&[]);
    assert_eq!(live, plan(&["--snapshot", snapshot.to_str().unwrap()]));
    lab.delete("/api/v1/namespaces/default/events")?;
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    let unschedulable = lab.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DFailedScheduling").len();
    Ok((unschedulable, serde_json::from_str(&live.1)?, kubelet.journal()))
}

#[test]
fn require_strands_no_pod_and_goes_as_planned() -> Result<()> {
    let (unschedulable, plan, _) = tight("Ignore")?;
    assert!(unschedulable > 0 && plan["blockers"][0]["reason"] == "NoPlacement", "{plan}");
    let (unschedulable, plan, journal) = tight("Require")?;
    assert_eq!((unschedulable, &plan["blockers"]), (0, &json!([])));
    let batches: Vec<BTreeSet<String>> = plan["batches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|b| serde_json::from_value(b["nodes"].clone()).unwrap())
        .collect();
    assert_eq!(batches, journal.cordoned);
    let moves = plan["moves"]
        .as_array()
        .unwrap()
        .iter()
        .map(|m| (m["pod"].as_str().unwrap()[8..16].to_owned(), m["to"].as_str().unwrap().to_owned()));
    assert_eq!(moves.collect::<Vec<_>>(), journal.bindings[3..]);
    Ok(())
}
