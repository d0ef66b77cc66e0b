//! Which nodes share a batch.

use fastrand::Rng;

use super::*;

#[test]
fn idle_nodes_go_first_and_then_each_job_at_once() {
    let mut nodes: Vec<_> = (0..64).collect();
    Rng::with_seed(1).shuffle(&mut nodes);
    let pool = nodes.chunks(8).take(6).enumerate();
    let pool = pool.fold(Snapshot::new(64), |pool, (job, nodes)| pool.job(&format!("job{job}"), nodes));
    let plan = pool.plan(8, json!({}));
    assert_eq!((plan.batches.len(), plan.jobs.len(), restarts(&plan), plan.blockers.len()), (8, 6, 6, 0));
    assert!(plan.moves.iter().all(|moved| moved.batch > 2));
}

#[test]
fn jobs_are_packed_whole_and_split_only_when_they_must_be() {
    type NodeSets<'a> = &'a [&'a [usize]];
    let table: [(NodeSets, Value, NodeSets); 4] = [
        (&[&[0, 3], &[1, 4, 5], &[2]], json!({}), &[&[6, 7, 8], &[1, 4, 5], &[0, 2, 3]]),
        (&[&[0, 2, 4, 6], &[1, 3]], json!({}), &[&[5, 7, 8], &[0, 2, 4], &[1, 3, 6]]),
        // Two spare nodes have no room for a job of three.
        (&[&[0, 1, 2], &[3, 4, 5], &[6]], json!({"drainConfig": {"placement": "Require"}}), &[&[7, 8], &[6], &[0, 1]]),
        (
            &[&[0, 1, 2]],
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "preference": {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]}},
            ]}}),
            &[&[1, 4, 7]],
        ),
    ];
    for (jobs, spec, first) in table {
        let pool = jobs.iter().enumerate().fold(Snapshot::new(9), |pool, (job, on)| pool.job(&format!("job{job}"), on));
        let plan = pool.plan(3, spec);
        assert_eq!(batches(&plan)[..first.len()], *first, "{jobs:?}");
        assert_eq!((batches(&plan).concat().len(), plan.blockers.len()), (9, 0), "{jobs:?}");
    }
}

/// The fewest times that jobs, each a set of nodes, can be stopped. It tries every first batch for every set of nodes.
fn fewest_stops(nodes: usize, jobs: &[usize], budget: usize) -> usize {
    let mut fewest = vec![0; 1 << nodes];
    let batches: Vec<_> = (1_usize..1 << nodes).filter(|batch| batch.count_ones() as usize <= budget).collect();
    let stops: Vec<_> = (0..1 << nodes).map(|batch| jobs.iter().filter(|job| *job & batch != 0).count()).collect();
    let by_first: Vec<Vec<_>> = (0..nodes)
        .map(|first| batches.iter().filter(|batch| batch.trailing_zeros() as usize == first).collect())
        .collect();
    for set in 1_usize..1 << nodes {
        let within = by_first[set.trailing_zeros() as usize].iter().filter(|batch| **batch & !set == 0);
        fewest[set] = within.map(|batch| stops[**batch] + fewest[set ^ **batch]).min().unwrap();
    }
    fewest[(1 << nodes) - 1]
}

/// The jobs overlap. Another scheduler places them, so that the plan leaves each pod where it is until it is evicted.
#[test]
fn the_order_is_within_a_tenth_of_the_best() {
    let (mut all_stops, mut all_fewest) = (0, 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let (nodes, budget) = (rng.usize(9..=15), rng.usize(2..=4));
        let (mut pool, mut jobs) = (Snapshot::new(nodes), Vec::new());
        for job in 0..rng.usize(3..9) {
            let size = rng.usize(2..=6);
            let on = rng.choose_multiple(0..nodes, size);
            let more = json!({"metadata": {"labels": indexed()}, "spec": {"schedulerName": "volcano"}});
            pool = pool.workload("Job", &format!("job{job}"), &on, more);
            jobs.push(on.iter().map(|node| 1 << node).sum());
        }
        let (stops, fewest) = (restarts(&pool.plan(budget, json!({}))), fewest_stops(nodes, &jobs, budget));
        assert!(fewest <= stops && stops * 10 <= fewest * 11, "seed {seed}: {stops} stops, where {fewest} would do");
        (all_stops, all_fewest) = (all_stops + stops, all_fewest + fewest);
    }
    println!("{all_stops} stops, where {all_fewest} would do");
}

#[test]
fn a_group_starts_together_unless_it_exceeds_the_limit() {
    let racks = json!({"updateConfig": {"keepTogether": "rack"}});
    let table: [(usize, &[&[usize]]); 3] = [
        (4, &[&[0, 3, 6], &[1, 4, 7], &[2, 5, 8]]),
        (6, &[&[0, 1, 3, 4, 6, 7], &[2, 5, 8]]),
        (2, &[&[0, 3], &[6], &[1, 4], &[7], &[2, 5], &[8]]),
    ];
    for (budget, expected) in table {
        assert_eq!(batches(&Snapshot::new(9).plan(budget, racks.clone())), expected, "{budget}");
    }
    let with_a_job = Snapshot::new(9).job("train", &[3]).plan(3, racks);
    assert_eq!(batches(&with_a_job), [[1, 4, 7], [2, 5, 8], [0, 3, 6]]);
}

#[test]
fn replicas_are_kept_apart_where_there_is_a_choice() {
    let budget = json!({"metadata": {"name": "web"}, "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}});
    // Its replacements are left out of the picture, as they might land on any node that is still to do.
    let elsewhere = json!({"spec": {"schedulerName": "other"}});
    let web = |nodes, on: &[usize]| Snapshot::new(nodes).workload("ReplicaSet", "web", on, elsewhere.clone());
    assert_eq!(batches(&web(6, &[0, 1]).plan(2, json!({}))), [[0, 2], [1, 3], [4, 5]]);
    assert_eq!(batches(&web(6, &[4, 5]).plan(2, json!({}))), [[0, 1], [2, 4], [3, 5]]);
    let guarded = web(9, &[6, 7, 8]).with(Resource::Budget, budget);
    assert_eq!(batches(&guarded.plan(3, json!({}))), [[0, 1, 6], [2, 3, 7], [4, 5, 8]]);
    assert_eq!(batches(&web(2, &[0, 1]).plan(2, json!({}))), [[0, 1]], "with no choice the batch is filled");
}

#[test]
fn replicas_with_local_volumes_wait_for_their_nodes_one_at_a_time() {
    let mut pool = Snapshot::new(4);
    for node in 0..3 {
        let claim = format!("data{node}");
        let term =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name(node)]}]});
        let volume =
            json!({"metadata": {"name": claim}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
        let more = json!({"metadata": {"name": format!("db-{node}")}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": claim}}]}});
        pool = pool
            .with(Resource::Volume, volume)
            .with(
                Resource::Claim,
                json!({"metadata": {"name": claim}, "spec": {"volumeName": claim}, "status": {"phase": "Bound"}}),
            )
            .workload("StatefulSet", "db", &[node], more);
    }
    for placement in ["Prefer", "Require"] {
        let plan = pool.plan(3, json!({"drainConfig": {"placement": placement}}));
        assert_eq!(batches(&plan), [vec![0, 3], vec![1], vec![2]]);
        assert_eq!((reasons(&plan.blockers), reasons(&plan.warnings)), (vec![], vec!["WaitsForNode"]));
        assert_eq!((plan.advice.len(), plan.namespaces[0].waiting), (0, 3));
    }
    let under_a_job = pool.clone().job("train", &[0, 1]).plan(3, json!({}));
    assert_eq!(batches(&under_a_job), [vec![2, 3], vec![0], vec![1]], "the job is split for them");
    let mut in_one_rack = pool.clone();
    in_one_rack.0[..4].iter_mut().for_each(|(_, node)| node["metadata"]["labels"]["rack"] = "x".into());
    let plan = in_one_rack.plan(4, json!({"updateConfig": {"keepTogether": "rack"}}));
    assert_eq!(batches(&plan), [vec![0, 3], vec![1], vec![2]], "and so is a group");
    let mut two_racks = pool.clone().job("train", &[2, 3]);
    for (index, (_, node)) in two_racks.0[..4].iter_mut().enumerate() {
        node["metadata"]["labels"]["rack"] = format!("r{}", index / 2).into();
    }
    let plan = two_racks.plan(2, json!({"updateConfig": {"keepTogether": "rack"}}));
    assert_eq!(batches(&plan), [vec![0], vec![1], vec![2, 3]], "which still goes before the jobs");
    let budget =
        json!({"metadata": {"name": "db"}, "spec": {"maxUnavailable": 2, "selector": {"matchLabels": {"app": "db"}}}});
    assert_eq!(batches(&pool.with(Resource::Budget, budget).plan(4, json!({}))), [vec![0, 1, 3], vec![2]]);
}

#[test]
fn a_group_that_exceeds_the_limit_makes_do_with_the_places_that_are_left() {
    let mut pool = Snapshot::new(12);
    pool.0[11].1["status"]["conditions"][0]["status"] = "False".into();
    let plan = pool.planner(json!({"updateConfig": {"keepTogether": "rack", "maxUnavailable": 2}})).run().unwrap();
    assert_eq!((batches(&plan).concat(), plan.batches.len()), (vec![0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8], 11));
    assert_eq!(reasons(&plan.blockers), [""; 0]);
}
