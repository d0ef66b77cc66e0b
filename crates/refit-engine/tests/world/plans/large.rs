//! Above 200 nodes a plan takes shortcuts, and decides nodes on several threads.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const NODES: usize = 210;
const LIMIT: usize = 40;

fn gpus(count: usize) -> Value {
    json!({"containers": [{"resources": {"limits": {"nvidia.com/gpu": count}}}]})
}

/// Each workload's pods take 2 of a node's 8 GPUs and repel each other. Returns each pod's node too.
fn random_cluster(seed: u64) -> (Snapshot, BTreeMap<String, String>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut snapshot, mut places) = (Snapshot::new(NODES), BTreeMap::new());
    for workload in ["a", "b", "c"] {
        let replicas = rng.usize(20..NODES / 2);
        let nodes = rng.choose_multiple(0..NODES, replicas);
        let term =
            json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": workload}}});
        let mut spec = gpus(2);
        spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([term]);
        snapshot = snapshot.workload("ReplicaSet", workload, &nodes, json!({"spec": spec}));
        places.extend(nodes.iter().enumerate().map(|(pod, node)| (format!("default/{workload}-{pod}"), name(*node))));
    }
    (snapshot, places)
}

#[test]
fn the_moves_of_a_large_plan_can_be_played_through() {
    for seed in 0..3 {
        let (snapshot, mut places) = random_cluster(seed);
        let plan = snapshot.plan(LIMIT, json!({}));
        assert_eq!(reasons(&plan.blockers), [""; 0], "seed {seed}");
        let mut nodes = batches(&plan).concat();
        nodes.sort_unstable();
        assert_eq!(nodes, Vec::from_iter(0..NODES), "seed {seed}");

        for (number, batch) in (1..).zip(&plan.batches) {
            assert!(batch.nodes.len() <= LIMIT, "seed {seed}");
            for moved in plan.moves.iter().filter(|moved| moved.batch == number) {
                assert!(batch.nodes.contains(&moved.from), "seed {seed}: {moved:?}");
                assert_eq!(places.insert(moved.pod.clone(), moved.to.clone()).as_ref(), Some(&moved.from));
            }
            assert!(places.values().all(|node| !batch.nodes.contains(node)), "seed {seed}: batch {number} keeps a pod");
            let apart: BTreeSet<_> = places.iter().map(|(pod, node)| (pod.split('-').next(), node)).collect();
            assert_eq!(apart.len(), places.len(), "seed {seed}: batch {number} puts two replicas on one node");
        }
    }
}

#[test]
fn a_plan_is_the_same_on_any_number_of_threads() {
    let (snapshot, _) = random_cluster(3);
    let [one, four] = [1, 4].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        json!(pool.install(|| snapshot.plan(LIMIT, json!({}))))
    });
    assert_eq!(one, four);
}

#[test]
fn a_large_plan_chooses_other_nodes_where_the_first_have_no_room() {
    // A pod fills its node, and only the last 10 nodes are empty.
    let full = Vec::from_iter(0..NODES - 10);
    let snapshot = Snapshot::new(NODES).workload("ReplicaSet", "web", &full, json!({"spec": gpus(8)}));
    let plan = snapshot.plan(LIMIT, json!({"drainConfig": {"placement": "Require"}}));
    assert_eq!(reasons(&plan.blockers), [""; 0]);
    assert_eq!(batches(&plan).concat().len(), NODES);
    assert!(plan.batches.iter().all(|batch| batch.nodes.len() <= 10));
}
