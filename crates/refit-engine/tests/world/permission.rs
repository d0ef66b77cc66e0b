//! What an approval, a waiver, a passed gate and the number 0 are good for.

use jiff::SignedDuration;
use refit_engine::Resource;
use refit_placement::{Effect, Node, Taint};
use serde_json::{Value, json};

use crate::cluster::commands::{approve, forget_state, forget_state_of, reset, roll_back};
use crate::cluster::machines::delete_node;
use crate::cluster::server::merge;
use crate::cluster::{Fate, LEDGER, World, operator, package, rebooting};
use crate::safety::status_of;

pub const IGNORE: &str = "skyhook.nvidia.com/ignore";

pub fn gated(nodes: usize, gates: Value) -> World {
    let mut world = World::new(nodes);
    world.safety.allows_reruns = true;
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "gates": gates, "packages": rebooting()}));
    world.settle();
    world
}

#[test]
fn a_rollbacks_waiver_does_not_cover_an_edit_that_follows() {
    let mut world = gated(3, json!({}));
    world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    world.settle();
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"gates": {"approveAfterBatches": [1]}}));
    roll_back(&mut world, "r");
    world.settle();
    world.apply("r", json!({"packages": {"kernel": {"image": "example.com/untested"}}}));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/3 ApprovalRequired");
}

#[test]
fn clearing_finished_nodes_voids_the_approval_of_a_run_that_cannot_complete() {
    let mut world = gated(3, json!({"approveAfterBatches": [1]}));
    world.label(2, IGNORE, "true");
    approve(&mut world, "r");
    world.settle();
    assert_eq!(world.status("r").complete_nodes, "2/3");
    world.done.clear();
    forget_state(&mut world, "r");
    world.settle();
    assert_eq!(world.status("r").awaiting_approval, Some(1));
    assert_eq!(world.done, []);
}

#[test]
fn an_approval_is_asked_for_only_once_every_compartment_has_finished_that_batch() {
    let mut world = World::new(6);
    let (budget, strategy) = (json!({"count": 1}), json!({"fixed": {}}));
    let zone =
        json!({"name": "a", "selector": {"matchLabels": {"zone": "z0"}}, "budget": budget, "strategy": strategy});
    world.policy(json!({"default": {"budget": budget, "strategy": strategy}, "compartments": [zone]}));
    world.fate = Box::new(|node, _| if node == "n01" { Fate::Hang } else { Fate::Succeed });
    let gates = json!({"approveAfterBatches": [1]});
    world.apply("r", json!({"deploymentPolicy": "policy", "gates": gates, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.status("r").complete_nodes, "1/6");
    assert_eq!(world.status("r").awaiting_approval, None);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.status("r").awaiting_approval, Some(1));
}

#[test]
fn a_canary_that_holds_a_gate_can_be_run_again_or_ignored() {
    let mut world = gated(2, json!({"nodeConditions": [{"type": "GpuOk", "status": "True"}]}));
    world.done.clear();
    forget_state_of(&mut world, "r", "n00");
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config", "reboot", "kernel post-interrupt"]);
    assert_eq!(world.summary("r"), "waiting 1/2 NodeConditionGate");
    world.label(0, IGNORE, "true");
    world.settle();
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_lone_canary_that_is_deleted_in_its_soak_holds_the_nodes_that_join() {
    let mut world = gated(1, json!({"soak": "1h"}));
    assert_eq!(world.summary("r"), "complete 1/1");
    delete_node(&mut world, "n00");
    world.add_node(1);
    world.run(7200);
    assert_eq!(world.summary("r"), "waiting 0/1 Soak");
}

#[test]
fn a_rollout_that_is_complete_but_for_skipped_nodes_forgets_a_node_deleted_in_its_soak() {
    let mut world = World::new(3);
    (world.safety.budget, world.safety.gates.soak) = (Some(1), Some(SignedDuration::from_mins(10)));
    world.set_condition("n02", "Ready", false);
    let spec = json!({
        "interruptionBudget": {"count": 1}, "gates": {"soak": "10m"}, "updateConfig": {"skipUnavailable": true},
        "packages": rebooting(),
    });
    world.apply("r", spec);
    world.run(700);
    assert_eq!(world.summary("r"), "complete 2/3 NodeNotReady");
    delete_node(&mut world, "n01");
    world.add_node(3);
    world.settle();
    assert_eq!(world.summary("r"), "complete 2/3 NodeNotReady");
}

#[test]
fn a_node_whose_failing_package_leaves_the_spec_has_not_succeeded() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Fail } else { Fate::Succeed });
    let mut packages = rebooting();
    merge(&mut packages, &json!({"tuning": package(json!({}))}));
    world.apply("r", json!({"packages": packages}));
    world.settle();
    world.apply("r", json!({"packages": {"kernel": null}}));
    world.settle();
    assert_eq!(Vec::from_iter(world.status("r").run.unwrap().outcomes.into_keys()), ["withdrawn"]);
}

#[test]
fn a_cordon_that_is_lifted_before_the_checks_have_passed_is_set_again() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Fail } else { Fate::Succeed });
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.change(0, |node| node.unschedulable = false);
    world.settle();
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn number_0_goes_to_the_first_control_plane_node_that_runs() {
    let mut world = World::new(2);
    (0..2).for_each(|index| world.label(index, "node-role.kubernetes.io/control-plane", ""));
    let (order, drain) = (json!({"controlPlaneFirst": true}), json!({"loadBalancerWait": "1m"}));
    world.apply("r", json!({"updateConfig": order, "drainConfig": drain, "packages": rebooting()}));
    world.run(10);
    world.change(0, |node| node.taints.push(Taint::new("busy", "", Effect::NoSchedule)));
    world.settle();
    world.change(0, |node| node.taints.clear());
    world.settle();
    let numbers: std::collections::BTreeSet<_> =
        world.orders.values().map(|pod| (pod.order, &*pod.node.name)).collect();
    assert_eq!(Vec::from_iter(numbers), [(0, "n01"), (1, "n00")]);
}

#[test]
fn number_0_is_not_given_out_again_once_its_node_has_finished() {
    let mut world = World::new(2);
    let busy = |node: &mut Node| node.taints.push(Taint::new("busy", "", Effect::NoSchedule));
    (0..2).for_each(|index| world.label(index, "node-role.kubernetes.io/control-plane", ""));
    world.change(1, busy);
    let (order, drain) = (json!({"controlPlaneFirst": true}), json!({"loadBalancerWait": "1m"}));
    world.apply("r", json!({"updateConfig": order, "drainConfig": drain, "packages": rebooting()}));
    world.settle();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.settle();
    forget_state_of(&mut world, "r", "n00");
    world.run(10);
    world.change(0, busy);
    world.change(1, |node| node.taints.clear());
    world.settle();
    let numbers: std::collections::BTreeSet<_> =
        world.orders.values().map(|pod| (pod.order, &*pod.node.name)).collect();
    assert_eq!(Vec::from_iter(numbers), [(0, "n00"), (1, "n01")]);
}

#[test]
fn a_canary_that_is_deleted_while_the_watch_is_silent_does_not_pass_its_soak() {
    let mut world = gated(2, json!({"soak": "10m"}));
    delete_node(&mut world, "n00");
    let unseen = world.server.watches.remove(&Resource::Node).unwrap();
    world.now += SignedDuration::from_mins(20);
    for task in world.engine.decide(world.now) {
        let outcome = operator::execute(&mut world, &task);
        world.engine.settle(&task, outcome, world.now);
    }
    let later = world.server.watches.insert(Resource::Node, unseen);
    world.server.watches.get_mut(&Resource::Node).unwrap().extend(later.unwrap_or_default());
    world.settle();
    assert_eq!(world.summary("r"), "waiting 0/1 Soak");
}

#[test]
fn a_slot_that_an_invalid_rollout_cannot_take_up_is_given_back() {
    let mut world = World::new(1);
    world.apply("r", json!({"packages": rebooting()}));
    while world.admitted().is_empty() {
        Resource::all().for_each(|resource| operator::deliver(&mut world, resource, usize::MAX));
        for task in world.engine.decide(world.now) {
            let outcome = operator::execute(&mut world, &task);
            world.engine.settle(&task, outcome, world.now);
        }
        world.now += SignedDuration::from_millis(100);
    }
    world.apply("r", json!({"autoTaintNewNodes": "perhaps"}));
    world.run(30);
    assert_eq!(world.status("r").node_priority.len(), 1);
    world.run(90);
    assert_eq!(world.status("r").node_priority.len(), 0);
}

#[test]
fn a_command_that_drops_the_count_of_writes_voids_no_approval() {
    let mut world = gated(3, json!({"approveAfterBatches": [1]}));
    let run = world.status("r").run.unwrap().id;
    world.server.change(Resource::ConfigMap, LEDGER, |map| {
        let mut ledger: Value = serde_json::from_str(map["data"]["ledger.json"].as_str().unwrap()).unwrap();
        ledger.as_object_mut().unwrap().remove("writes").unwrap();
        map["data"]["ledger.json"] = ledger.to_string().into();
    });
    world.settle();
    assert_eq!(world.status("r").run.unwrap().id, run);
}

/// A first batch of that size has finished, and the ledger has yet to hear of it.
fn finished_unheard(batch: usize) -> World {
    let mut world = World::new(3);
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Hang } else { Fate::Succeed });
    let gates = json!({"approveAfterBatches": [1]});
    world.apply("r", json!({"interruptionBudget": {"count": batch}, "gates": gates, "packages": rebooting()}));
    world.settle();
    world.refused_name = Some("ledger".into());
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    world
}

#[test]
fn a_node_that_finished_just_before_an_edit_is_not_the_first_batch_of_the_new_packages() {
    let mut world = finished_unheard(1);
    world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    world.refused_name = None;
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/3 ApprovalRequired");
}

#[test]
fn a_node_that_finished_and_was_deleted_just_before_an_edit_is_not_the_first_batch_either() {
    let mut world = finished_unheard(1);
    world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    delete_node(&mut world, "n00");
    world.refused_name = None;
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/2 ApprovalRequired");
}

#[test]
fn a_run_that_begins_just_after_a_finish_has_a_number_0() {
    let edit = |world: &mut World| world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    for begin_a_run in [edit, |world: &mut World| reset(world, "r")] {
        let mut world = finished_unheard(2);
        begin_a_run(&mut world);
        world.refused_name = None;
        world.orders.clear();
        world.settle();
        assert_eq!(world.summary("r"), "waiting 2/3 ApprovalRequired");
        assert_eq!(world.orders.values().map(|order| order.order).min(), Some(0));
    }
}

#[test]
fn a_failure_just_before_an_edit_does_not_stop_the_packages_that_mend_it() {
    let mut world = World::new(3);
    world.policy(json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {"failureThreshold": 1}}}}));
    world.fate = Box::new(|_, _| Fate::Hang);
    world.apply("r", json!({"deploymentPolicy": "policy", "packages": {"tuning": package(json!({}))}}));
    world.settle();
    world.refused_name = Some("ledger".into());
    world.fate = Box::new(|_, _| Fate::Fail);
    world.run(600);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.apply("r", json!({"packages": {"tuning": {"version": "2.0.0"}}}));
    world.refused_name = None;
    world.run(600);
    assert_eq!(world.summary("r"), "complete 3/3");
}

#[test]
fn a_failed_node_that_gets_through_after_an_edit_is_judged_by_the_gates() {
    let mut world = World::new(3);
    world.policy(json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}}));
    world.fate = Box::new(|_, work| if work.contains("tuning") { Fate::Fail } else { Fate::Succeed });
    let packages = json!({"tuning": package(json!({})), "other": package(json!({}))});
    (1..3).for_each(|node| world.label(node, IGNORE, "true"));
    world.apply("r", json!({"deploymentPolicy": "policy", "gates": {"soak": "1h"}, "packages": packages}));
    world.run(600);
    world.apply("r", json!({"packages": {"other": null}}));
    world.operate();
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(600);
    assert_eq!(status_of(&world, "n00", "r"), Some("complete"));
    delete_node(&mut world, "n00");
    (1..3).for_each(|node| world.label(node, IGNORE, "false"));
    world.run(86_400);
    assert_eq!(world.summary("r"), "waiting 1/2 Soak");
}
