//! Rollouts with several compartments, and edits of their policy in mid-run.

use refit_engine::Resource;
use serde_json::{Value, json};

use crate::cluster::machines::delete_node;
use crate::cluster::server::merge;
use crate::cluster::{Fate, LEDGER, World, package, rebooting};

/// Each compartment is given by its name, and the one label that it selects.
fn policy(pace: &Value, compartments: &[(&str, &str, &str)]) -> Value {
    let compartments = compartments.iter().map(|(name, key, value)| {
        let mut compartment = json!({"name": name, "selector": {"matchLabels": {*key: value}}});
        merge(&mut compartment, pace);
        compartment
    });
    json!({"default": pace, "compartments": Vec::from_iter(compartments)})
}

fn one_at_a_time() -> Value {
    json!({"budget": {"count": 1}, "strategy": {"fixed": {"failureThreshold": 1}}})
}

fn all_in(name: &str) -> Vec<(&str, &str, &str)> {
    vec![(name, "pool", "gpu")]
}

fn waits_for(world: &World, reason: &str) -> bool {
    world.status("r").waits.iter().any(|wait| wait.reason.to_string() == reason)
}

/// The first node never comes back from its reboot, and its Node is deleted. No other gets through its own.
fn lose_the_first(world: &mut World) {
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"deploymentPolicy": "policy", "rebootTimeout": "24h", "packages": rebooting()}));
    world.settle();
    delete_node(world, "n00");
    world.settle();
}

#[test]
fn no_edit_of_the_compartments_lifts_a_stop_or_passes_a_gate() {
    let overlapping = vec![("all", "pool", "gpu"), ("a-zone", "zone", "z1")];
    let editions = [vec![], all_in("gpu"), all_in("gpus"), vec![], all_in("all"), overlapping];
    for first in 0..editions.len() - 1 {
        for (fate, reason) in [(Fate::Succeed, "ApprovalRequired"), (Fate::Fail, "RolloutStopped")] {
            let mut world = World::new(4);
            world.fate = Box::new(move |_, _| fate);
            world.policy(policy(&one_at_a_time(), &editions[first]));
            let gates = json!({"approveAfterBatches": [1]});
            let packages = json!({"tuning": package(json!({}))});
            world.apply("r", json!({"deploymentPolicy": "policy", "gates": gates, "packages": packages}));
            world.settle();
            for edition in &editions[first + 1..] {
                world.policy(policy(&one_at_a_time(), edition));
                world.settle();
                assert_eq!(world.admitted(), ["n00"], "from {first} to {edition:?}");
                assert!(waits_for(&world, reason), "from {first} to {edition:?}");
            }
        }
    }
}

#[test]
fn a_batch_that_moves_while_under_way_is_judged_whole() {
    let pace = json!({"budget": {"count": 5}, "strategy": {"fixed": {"initialBatch": 5, "batchThreshold": 80, "failureThreshold": 1}}});
    for (failing, stops) in [(&["n00"][..], false), (&["n00", "n01"], true)] {
        let mut world = World::new(20);
        world.fate = Box::new(|node, _| if node == "n00" { Fate::Fail } else { Fate::Hang });
        world.policy(policy(&pace, &[]));
        world.apply("r", json!({"deploymentPolicy": "policy", "packages": {"tuning": package(json!({}))}}));
        world.settle();
        world.policy(policy(&pace, &all_in("gpu")));
        world.settle();
        world.fate = Box::new(move |node, _| if failing.contains(&node) { Fate::Fail } else { Fate::Succeed });
        world.settle();
        let compartments = world.status("r").compartment_statuses;
        let has_stopped = compartments.values().flat_map(|it| &it.batch_state).any(|state| state.should_stop);
        assert_eq!((has_stopped, world.admitted().len()), (stops, if stops { 5 } else { 20 }));
    }
}

#[test]
fn a_lost_node_whose_compartment_is_not_known_counts_in_all() {
    let pace = json!({"budget": {"count": 1}, "strategy": {"fixed": {}}});
    let mut world = World::new(2);
    world.policy(policy(&pace, &[]));
    lose_the_first(&mut world);
    for name in ["gpu", "gpus"] {
        world.policy(policy(&pace, &all_in(name)));
        world.settle();
        assert_eq!(world.admitted(), ["n00"]);
    }

    // Here the default compartment has nodes of its own, and is the largest.
    for loses_the_ledger in [false, true] {
        let mut world = World::new(6);
        world.policy(policy(&pace, &[("first", "zone", "z0")]));
        lose_the_first(&mut world);
        match loses_the_ledger {
            true => world.server.remove(Resource::ConfigMap, LEDGER),
            false => world.policy(policy(&pace, &[("renamed", "zone", "z0")])),
        }
        world.settle();
        assert_eq!(world.cordoned(), ["n01"]);
    }
}

#[test]
fn the_loss_of_the_default_compartments_only_node_holds_no_other() {
    let mut world = World::new(3);
    world.label(0, "pool", "cpu");
    world.policy(policy(&one_at_a_time(), &all_in("gpu")));
    lose_the_first(&mut world);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.status("r").complete_nodes, "2/3");
}

#[test]
fn a_gate_times_out_for_a_compartment_that_has_had_no_batch() {
    let mut world = World::new(2);
    world.alert = Some("firing".into());
    world.policy(policy(&one_at_a_time(), &[("canary", "name", "n00")]));
    let gates = json!({"prometheus": [{"url": "http://p", "query": "q"}], "timeout": "5m"});
    let limit = json!({"maxUnavailable": 1});
    world.apply(
        "r",
        json!({"deploymentPolicy": "policy", "updateConfig": limit, "gates": gates, "packages": rebooting()}),
    );
    world.run(600);
    assert_eq!(world.summary("r"), "waiting 1/2 RolloutStopped");
}

#[test]
fn a_node_that_is_deleted_as_the_policy_is_edited_keeps_its_place() {
    let mut world = World::new(2);
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.policy(policy(&one_at_a_time(), &[]));
    world.apply("r", json!({"deploymentPolicy": "policy", "packages": rebooting()}));
    world.settle();
    delete_node(&mut world, "n00");
    world.policy(policy(&one_at_a_time(), &all_in("gpu")));
    world.settle();
    assert_eq!(world.admitted(), ["n00"]);
}

#[test]
fn a_budget_that_gives_the_nodes_to_an_overlapping_compartment_passes_no_gate() {
    let mut world = World::new(4);
    let mut spec = policy(&one_at_a_time(), &[("a", "pool", "gpu"), ("b", "pool", "gpu")]);
    spec["compartments"][1]["selector"] = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    world.policy(spec.clone());
    let gates = json!({"approveAfterBatches": [1]});
    world.apply("r", json!({"deploymentPolicy": "policy", "gates": gates, "packages": rebooting()}));
    world.settle();
    spec["compartments"][0]["budget"]["count"] = 2.into();
    world.policy(spec);
    world.settle();
    assert_eq!((world.admitted().len(), waits_for(&world, "ApprovalRequired")), (1, true));
}

#[test]
fn a_lost_canary_stops_the_rollout_also_after_an_edit() {
    let pace = json!({"budget": {"count": 3}, "strategy": {"fixed": {"failureThreshold": 1}}});
    let mut world = World::new(6);
    world.policy(policy(&pace, &[]));
    lose_the_first(&mut world);
    world.policy(policy(&pace, &[("other", "pool", "cpu")]));
    world.run(2 * 86_400);
    assert_eq!((world.admitted().len(), waits_for(&world, "RolloutStopped")), (1, true));
}

#[test]
fn a_node_that_is_moved_alone_leaves_the_failures_of_its_batch_behind() {
    let pace = json!({"budget": {"count": 10}, "strategy": {"fixed": {"initialBatch": 3, "failureThreshold": 1}}});
    let mut world = World::new(20);
    world.fate = Box::new(|node, _| if node == "n00" { Fate::Hang } else { Fate::Fail });
    world.policy(policy(&pace, &[]));
    world.apply("r", json!({"deploymentPolicy": "policy", "packages": {"tuning": package(json!({}))}}));
    world.settle();
    world.policy(policy(&pace, &[("alone", "name", "n00")]));
    world.settle();
    world.fate = Box::new(|node, _| if node == "n00" { Fate::Succeed } else { Fate::Fail });
    world.settle();
    assert_eq!((world.admitted().len(), waits_for(&world, "RolloutStopped")), (3, true));
}
