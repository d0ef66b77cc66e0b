//! The order of nodes while jobs end and replicas come back. `plans` has the order in a cluster that stands still.

use refit_engine::Resource;
use serde_json::{Value, json};

use crate::cluster::{Fate, World, name, rebooting};

fn add_job(world: &mut World, job: &str, nodes: &[usize]) {
    for node in nodes {
        let labels = json!({"jobset.sigs.k8s.io/jobset-name": job, "protected": "yes"});
        world.add_pod(&format!("{job}{node}"), &name(*node), json!({"metadata": {"labels": labels}}));
    }
}

fn end_job(world: &mut World, job: &str, nodes: &[usize]) {
    nodes.iter().for_each(|node| world.server.remove(Resource::Pod, &format!("shop/{job}{node}")));
}

fn limits(nodes: usize) -> [Value; 2] {
    [json!({"interruptionBudget": {"count": nodes}}), json!({"updateConfig": {"maxUnavailable": nodes}})].map(
        |mut spec| {
            spec["packages"] = rebooting();
            spec
        },
    )
}

#[test]
fn nodes_that_wait_for_a_protected_job_make_way_for_free_ones() {
    for mut spec in limits(2) {
        let mut world = World::new(5);
        add_job(&mut world, "a", &[0, 2]);
        add_job(&mut world, "b", &[1, 3]);
        spec["podNonInterruptLabels"] = json!({"matchLabels": {"protected": "yes"}});
        world.apply("r", spec);
        world.run(600);
        assert_eq!((world.cordoned(), &*world.status("r").complete_nodes), (vec!["n00", "n02"], "1/5"));
        end_job(&mut world, "b", &[1, 3]);
        world.run(600);
        assert_eq!((world.cordoned(), &*world.status("r").complete_nodes), (vec!["n00", "n02"], "3/5"));
        end_job(&mut world, "a", &[0, 2]);
        world.settle();
        assert_eq!(world.status("r").complete_nodes, "5/5");
    }
}

#[test]
fn a_free_node_that_cannot_start_does_not_send_protected_ones_back() {
    let mut world = World::new(3);
    add_job(&mut world, "a", &[0, 1]);
    world.add_pod("stuck", "n02", json!({"spec": {"nodeSelector": {"no": "node"}}}));
    let [mut spec, _] = limits(2);
    spec["podNonInterruptLabels"] = json!({"matchLabels": {"protected": "yes"}});
    spec["drainConfig"] = json!({"placement": "Require"});
    world.apply("r", spec);
    world.run(600);
    assert_eq!(world.cordoned(), ["n00", "n01"]);
    assert!(!world.run_until(600, |world| world.cordoned().len() < 2));
}

#[test]
fn a_group_waits_for_its_places_and_a_job_does_not() {
    let start = |keeps_together: bool| {
        let mut world = World::new(4);
        (0..3).for_each(|node| world.label(node, "rack", "x"));
        add_job(&mut world, "a", &[0, 1, 2]);
        world.set_condition("n03", "Ready", false);
        let [_, mut spec] = limits(3);
        spec["updateConfig"]["keepTogether"] = json!(keeps_together.then_some("rack"));
        world.apply("r", spec);
        world.run(600);
        world
    };
    assert_eq!(start(false).status("r").complete_nodes, "3/4");

    let mut world = start(true);
    let status = json!(world.status("r")).to_string();
    assert!(status.contains("3 nodes are to start together") && status.contains("n03 (not Ready)"), "{status}");
    assert_eq!(world.status("r").complete_nodes, "0/4");
    world.set_condition("n03", "Ready", true);
    world.settle();
    assert_eq!(world.status("r").complete_nodes, "4/4");
}

#[test]
fn the_next_replica_with_a_local_volume_goes_once_the_last_is_ready_again() {
    let mut world = World::new(2);
    let replica = |node: usize, is_ready: bool| {
        let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        json!({
            "metadata": {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}]},
            "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": name(node)}}]}, "status": {"conditions": conditions},
        })
    };
    for node in 0..2 {
        world.label(node, "disk", &name(node));
        let term = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": [name(node)]}]});
        world.server.put(
            Resource::Volume,
            &name(node),
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}),
        );
        let claim = json!({"spec": {"volumeName": name(node)}, "status": {"phase": "Bound"}});
        world.server.put(Resource::Claim, &format!("shop/{}", name(node)), claim);
        world.add_pod(&format!("db{node}"), &name(node), replica(node, true));
    }
    world.fate = Box::new(|_, _| Fate::Hang);
    let [_, spec] = limits(2);
    world.apply("r", spec);
    world.run(120);
    assert_eq!((world.cordoned(), world.workloads_on("n00")), (vec!["n00"], 0), "its replacement is not even made");
    world.add_pod("db0", "", replica(0, false));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(600);
    assert_eq!((world.cordoned().len(), &*world.status("r").complete_nodes), (0, "1/2"));
    world.add_pod("db0", "n00", replica(0, true));
    world.settle();
    assert_eq!(world.status("r").complete_nodes, "2/2");
}

#[test]
fn a_group_waits_for_the_checks_of_all_its_nodes() {
    let mut world = World::new(2);
    (0..2).for_each(|node| world.label(node, "rack", "x"));
    world.fate = Box::new(|node, _| if node == "n01" { Fate::Hang } else { Fate::Succeed });
    let [mut spec, _] = limits(2);
    spec["updateConfig"]["keepTogether"] = "rack".into();
    spec["packages"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|package| package["skipIfChecksPass"] = true.into());
    world.apply("r", spec);
    assert!(!world.run_until(60, |world| !world.cordoned().is_empty()));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.take_batch_sizes(), [2]);
}

#[test]
fn a_protected_group_stays_while_the_next_is_only_partly_free() {
    let mut world = World::new(4);
    (0..4).for_each(|node| world.label(node, "rack", if node < 2 { "x" } else { "y" }));
    add_job(&mut world, "a", &[0, 1]);
    add_job(&mut world, "b", &[2, 3]);
    let [mut spec, _] = limits(2);
    spec["podNonInterruptLabels"] = json!({"matchLabels": {"protected": "yes"}});
    spec["updateConfig"]["keepTogether"] = "rack".into();
    world.apply("r", spec);
    world.run(600);
    end_job(&mut world, "b", &[2]);
    assert!(!world.run_until(600, |world| world.cordoned() != ["n00", "n01"]));
    end_job(&mut world, "b", &[3]);
    world.run(600);
    assert_eq!(world.status("r").complete_nodes, "2/4");
}

#[test]
fn a_group_that_is_out_already_starts_although_it_uses_up_the_limit() {
    for (cordoned, finished) in [([2, 3], "2/4"), ([1, 3], "0/4")] {
        let mut world = World::new(4);
        (0..4).for_each(|node| world.label(node, "rack", if node < 2 { "x" } else { "y" }));
        cordoned.into_iter().for_each(|node| world.change(node, |node| node.unschedulable = true));
        let [_, mut spec] = limits(2);
        spec["updateConfig"]["keepTogether"] = "rack".into();
        world.apply("r", spec);
        world.run(600);
        assert_eq!(world.status("r").complete_nodes, finished, "{cordoned:?}");
        assert_eq!(world.cordoned(), cordoned.map(name));
    }
}

#[test]
fn nodes_that_are_out_and_share_a_job_are_admitted_once_each() {
    let mut world = World::new(4);
    (1..3).for_each(|node| world.label(node, "rack", "x"));
    (0..3).for_each(|node| world.change(node, |node| node.unschedulable = true));
    add_job(&mut world, "a", &[0, 1, 2]);
    let [_, mut spec] = limits(3);
    spec["updateConfig"]["keepTogether"] = "rack".into();
    world.apply("r", spec);
    world.run(600);
    assert_eq!(world.status("r").complete_nodes, "3/4");
    let mut numbers = Vec::from_iter((0..3).map(|node| {
        let record: Value = serde_json::from_str(&world.node(node).annotations["refit.dev/record_r"]).unwrap();
        record["turn"]["order"].as_u64().unwrap_or(0)
    }));
    numbers.sort_unstable();
    assert_eq!(numbers, [0, 1, 2]);
}
