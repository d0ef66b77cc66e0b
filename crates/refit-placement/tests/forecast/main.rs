//! Drains tried on small clusters. The filters themselves are held against the real scheduler
//! in the `refit` crate's tests.

mod devices;
mod indexes;
mod jobs;

use refit_placement::{Cluster, DrainRules, EvictionHold, Forecast, Pod, Treatment, wire};
use serde_json::{Value, from_value, json};

const RULES: DrainRules =
    DrainRules { spare_kube_system: true, spare_daemon_sets: true, evict_unmanaged: true, evict_empty_dir: true };

fn pod(name: &str, node: &str, mut spec: Value) -> Value {
    spec["nodeName"] = node.into();
    let owner = json!({"kind": "ReplicaSet", "name": "web", "controller": true});
    json!({
        "metadata": {"name": name, "labels": {"app": "web"}, "ownerReferences": [owner]}, "spec": spec,
        "status": {"phase": "Running"},
    })
}

fn slim(pod: Value) -> Pod {
    from_value::<wire::Pod>(pod).unwrap().into()
}

fn asking(resource: &str, amount: impl ToString) -> Value {
    json!({"containers": [{"resources": {"limits": {resource: amount.to_string()}}}]})
}

fn cluster(gpus: &[u32], pods: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::default();
    for (i, gpus) in gpus.iter().enumerate() {
        let node = json!({
            "metadata": {"name": format!("n{i}"), "labels": {"zone": format!("z{i}")}},
            "status": {
                "allocatable": {"pods": 110, "nvidia.com/gpu": gpus},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        cluster.set_node(&format!("n{i}"), Some(from_value::<wire::Node>(node).unwrap().into()));
    }
    for pod in pods.into_iter().map(slim) {
        cluster.set_pod(&pod.key.clone(), Some(pod));
    }
    cluster
}

/// Where the pods of the drained nodes go, as `pod>node`, `pod stranded` or `pod?`.
fn fates(cluster: &mut Cluster, nodes: &[&str]) -> Vec<String> {
    let mut forecast = Forecast::new(cluster);
    nodes.iter().for_each(|node| forecast.cordon(node));
    let mut fates = Vec::new();
    for drain in nodes.iter().map(|node| forecast.drain(node, &RULES)) {
        fates.extend(drain.moves.iter().map(|moved| format!("{}>{}", moved.pod.name(), moved.to)));
        fates.extend(drain.stranded.iter().map(|stranded| format!("{} stranded", stranded.pod.name())));
        fates.extend(drain.unpredictable.iter().map(|(pod, _)| format!("{}?", pod.name())));
    }
    fates.sort();
    fates
}

fn relabel(cluster: &mut Cluster, node: &str, key: &str, value: &str) {
    let mut changed = refit_placement::Node::clone(cluster.node(node).unwrap());
    changed.labels.insert(key.into(), value.into());
    cluster.set_node(node, Some(changed));
}

fn trainer(name: &str, node: &str) -> Value {
    pod(name, node, asking("nvidia.com/gpu", 1))
}

#[test]
fn two_drains_never_claim_the_same_room() {
    let mut cluster = cluster(&[1, 1, 1, 0], [trainer("a", "n0"), trainer("b", "n1")]);
    let mut forecast = Forecast::new(&mut cluster);
    assert_eq!(forecast.try_drain("n0", &RULES).moves[0].to, "n2");
    let second = forecast.try_drain("n1", &RULES);
    assert_eq!(second.stranded[0].refusals.to_string(), "0/4 nodes fit: 2 are cordoned, 2 lack nvidia.com/gpu");
    assert_eq!(forecast.try_drain("n2", &RULES).stranded[0].pod.key, "default/a");
}

#[test]
fn a_pending_pod_is_served_first() {
    let mut cluster = cluster(&[1, 1], [trainer("a", "n0"), trainer("waiting", "")]);
    assert_eq!(Forecast::new(&mut cluster).drain("n0", &RULES).stranded.len(), 1);
}

#[test]
fn a_cordoned_zone_holds_the_spread_down_unless_taints_are_honoured() {
    for (policy, stranded) in [("Ignore", 1), ("Honor", 0)] {
        let spread = json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone",
            "nodeTaintsPolicy": policy, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}}}]});
        let mut cluster = cluster(&[0; 3], (0..3).map(|i| pod(&format!("p{i}"), &format!("n{i}"), spread.clone())));
        assert_eq!(Forecast::new(&mut cluster).drain("n0", &RULES).stranded.len(), stranded, "{policy}");
    }
}

#[test]
fn what_cannot_be_predicted_is_no_fit() {
    for spec in [json!({"schedulerName": "volcano"}), json!({"resourceClaims": [{"name": "gpu"}]})] {
        let mut cluster = cluster(&[0; 2], [pod("a", "n0", spec)]);
        let drain = Forecast::new(&mut cluster).drain("n0", &RULES);
        assert_eq!((drain.moves.len(), drain.stranded.len(), drain.unpredictable.len()), (0, 0, 1));
    }
}

#[test]
fn a_forecast_fills_exactly_the_room_there_is_and_leaves_no_trace() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (busy, idle) = (rng.usize(1..200), rng.usize(..60));
        let mut cluster =
            cluster(&vec![1; busy + idle], (0..busy).map(|i| trainer(&format!("p{i}"), &format!("n{i}"))));
        let before = cluster.spare();
        let mut forecast = Forecast::new(&mut cluster);
        let drained = (0..busy).filter(|i| forecast.try_drain(&format!("n{i}"), &RULES).stranded.is_empty()).count();
        drop(forecast);
        assert_eq!(drained, busy.min(idle), "seed {seed}");
        assert_eq!(cluster.spare(), before, "seed {seed}");
    }
}

#[test]
fn requests_count_sidecars_init_containers_and_overhead() {
    let cpu = |amount: &str, policy: Option<&str>| {
        json!({
            "resources": {"requests": {"cpu": amount}}, "restartPolicy": policy,
        })
    };
    let table = [
        (json!({"containers": [cpu("1", None), cpu("500m", None)]}), 1500),
        (json!({"containers": [cpu("1", None)], "initContainers": [cpu("3", None), cpu("1", Some("Always"))]}), 3000),
        (json!({"containers": [cpu("1", None)], "initContainers": [cpu("1", Some("Always")), cpu("3", None)]}), 4000),
        (
            json!({"containers": [cpu("1", None)], "resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": "1m"}}),
            2001,
        ),
    ];
    for (spec, millis) in table {
        assert_eq!(slim(pod("a", "", spec.clone())).requests().get("cpu"), millis, "{spec}");
    }
}

#[test]
fn a_drain_leaves_pods_that_would_only_come_back() {
    let table = [
        (json!({}), Treatment::Evict),
        (json!({"metadata": {"namespace": "kube-system"}}), Treatment::Leave),
        (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}), Treatment::Leave),
        (json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}}), Treatment::Leave),
        (json!({"spec": {"tolerations": [{"operator": "Exists"}]}}), Treatment::Leave),
        (json!({"spec": {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}}), Treatment::Evict),
        (json!({"status": {"phase": "Succeeded"}}), Treatment::Leave),
    ];
    for (pod, treatment) in table {
        assert_eq!(RULES.treatment(&slim(pod.clone())), treatment, "{pod}");
    }
    let strict = DrainRules { evict_unmanaged: false, evict_empty_dir: false, ..RULES };
    assert_eq!(strict.treatment(&slim(json!({}))), Treatment::BlockUnmanaged);
    assert_eq!(
        strict.treatment(&slim(pod("a", "n", json!({"volumes": [{"emptyDir": {}}]})))),
        Treatment::BlockEmptyDir
    );
}

#[test]
fn disruption_budgets_hold_an_eviction() {
    let mut cluster = cluster(&[1, 1], [trainer("a", "n0"), trainer("b", "n1")]);
    let mut hold_with = |name: &str, min: Value| {
        let budget = json!({"metadata": {"name": name}, "spec": {"selector": {}, "minAvailable": min}});
        cluster.set_budget(name, Some(from_value::<wire::DisruptionBudget>(budget).unwrap().into()));
        cluster.eviction_hold(cluster.pod("default/a").unwrap())
    };
    assert_eq!(hold_with("x", json!(1)), None);
    assert_eq!(hold_with("x", json!("51%")), Some(EvictionHold::Exhausted("default/x".into())));
    assert_eq!(hold_with("y", json!(0)), Some(EvictionHold::Ambiguous(vec!["default/x".into(), "default/y".into()])));
}
