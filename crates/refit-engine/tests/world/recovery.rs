//! What the limits still count when the ledger is lost, or put back from a backup.

use refit_engine::{Action, Reply, Resource, Task};
use serde_json::{Value, json};

use crate::cluster::commands::retry;
use crate::cluster::machines::{self, boot, delete_node, register};
use crate::cluster::{Fate, LEDGER, World, operator, rebooting};
use crate::lost::{deleted_in_its_reboot, down_in_its_reboot, lose_the_first};
use crate::safety::look_at_nodes;

/// `n00` returns, a ledger that calls it lost is put back, and someone retries the rollout.
fn return_and_retry_under(world: &mut World, backup: Value, rollout: &str) {
    boot(world, "n00");
    register(world, "n00");
    world.settle();
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.settle();
    retry(world, rollout);
    world.settle();
}

#[test]
fn a_ledger_from_a_backup_does_not_cordon_a_machine_that_was_given_up_and_is_back() {
    let mut world = deleted_in_its_reboot();
    world.run(86_400);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    world.fate = Box::new(|node, work| if (node, work) == ("n01", "boot") { Fate::Hang } else { Fate::Succeed });
    retry(&mut world, "r");
    world.settle();
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.settle();
    assert_eq!(world.cordoned(), ["n01"]);
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.settle();
    assert_eq!(world.cordoned(), ["n01"]);
}

#[test]
fn a_ledger_from_a_backup_does_not_cordon_a_machine_that_the_rollout_has_let_go_since() {
    let mut world = deleted_in_its_reboot();
    world.apply("r", json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}}));
    world.run(86_400);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    retry(&mut world, "r");
    world.settle();
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.label(0, "pool", "none");
    world.settle();
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.settle();
    assert_eq!(world.cordoned(), [""; 0]);
}

#[test]
fn a_ledger_from_a_backup_does_not_put_a_finished_turn_back_on_a_machine() {
    let mut world = deleted_in_its_reboot();
    world.settle();
    world.refused_name = Some("n00".into());
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.run(10);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    world.refused_name = None;
    world.run(600);
    world.delete("r");
    world.settle();
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.done.clear();
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.done.len()), ("complete 2/2", 0));
}

#[test]
fn a_ledger_from_before_its_loss_starts_no_node_with_a_ticket_that_another_has_had() {
    let mut world = World::new(2);
    world.safety.budget = Some(1);
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.refused_name = Some("n00".into());
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    world.run(5);
    assert_eq!(world.admitted(), ["n00"]);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    world.set_condition("n00", "Ready", false);
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.run(10);
    assert_eq!(world.cordoned(), ["n01"]);
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.set_condition("n00", "Ready", true);
    world.refused_name = None;
    world.settle();
    assert_eq!(world.cordoned(), ["n01"]);
}

#[test]
fn a_turn_goes_on_under_a_slot_with_an_earlier_ticket() {
    let mut world = World::new(1);
    world.is_kubelet_idle = true;
    world.apply("r", json!({"packages": rebooting()}));
    world.run(10);
    world.server.change(Resource::ConfigMap, LEDGER, |map| {
        let text = map["data"]["ledger.json"].as_str().unwrap();
        assert!(text.contains(r#""ticket":1"#));
        map["data"]["ledger.json"] = text.replace(r#""ticket":1"#, r#""ticket":0"#).into();
    });
    world.is_kubelet_idle = false;
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_control_plane_node_that_a_backup_calls_lost_gets_no_slot_while_another_has_the_turn() {
    let mut world = World::new(0);
    for node in ["n00", "n01"] {
        let labels = [("name".into(), node.into()), ("node-role.kubernetes.io/etcd".into(), String::new())];
        machines::add(&mut world, node, labels.into());
    }
    let of = |node: &str| json!({"nodeSelectors": {"matchLabels": {"name": node}}, "packages": rebooting()});
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("a", of("n00"));
    world.settle();
    delete_node(&mut world, "n00");
    look_at_nodes(&mut world);
    world.run(86_400);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    retry(&mut world, "a");
    world.apply("b", of("n01"));
    world.settle();
    return_and_retry_under(&mut world, backup, "a");
    assert_eq!(world.summary("a"), "waiting 0/1 ControlPlane");
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!([world.summary("a"), world.summary("b")], ["complete 1/1"; 2]);
}

#[test]
fn a_lost_node_still_holds_the_control_plane_when_the_ledger_is_lost_too() {
    let mut world = World::new(0);
    for node in ["n00", "n01", "n02"] {
        machines::add(&mut world, node, [("node-role.kubernetes.io/control-plane".into(), String::new())].into());
    }
    lose_the_first(&mut world, json!({"updateConfig": {"maxUnavailable": 2}}));
    look_at_nodes(&mut world);
    world.done.clear();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.run(3600);
    assert_eq!((world.summary("r"), world.done.len()), ("erroring 0/3 NodeLost".into(), 0));
    retry(&mut world, "r");
    world.run(600);
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_machine_that_only_the_status_knows_as_lost_is_not_rebooted_again_unasked() {
    for is_back_before_the_loss in [false, true] {
        let mut world = World::new(1);
        lose_the_first(&mut world, json!({"updateConfig": {"maxUnavailable": 3}}));
        world.run(3600);
        world.done.clear();
        boot(&mut world, "n00");
        if is_back_before_the_loss {
            register(&mut world, "n00");
            world.settle();
        }
        world.server.remove(Resource::ConfigMap, LEDGER);
        world.settle();
        if !is_back_before_the_loss {
            register(&mut world, "n00");
        }
        world.run(600);
        assert_eq!(world.done, []);
        assert!(world.status("r").waits[0].message.contains("refit retry r"), "{:?}", world.status("r").waits);
        retry(&mut world, "r");
        world.fate = Box::new(|_, _| Fate::Succeed);
        world.safety.allows_reruns = true;
        world.run(600);
        assert_eq!(world.summary("r"), "complete 1/1");
    }
}

#[test]
fn a_machine_that_a_backup_calls_lost_starts_over_within_the_limits() {
    let mut world = World::new(2);
    world.safety.allows_reruns = true;
    world.policy(json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}}));
    lose_the_first(&mut world, json!({"deploymentPolicy": "policy"}));
    world.run(3600);
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    world.fate = Box::new(|_, _| Fate::Fail);
    retry(&mut world, "r");
    world.settle();
    return_and_retry_under(&mut world, backup, "r");
    assert_eq!(world.cordoned(), ["n01"]);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(600);
    assert_eq!(world.summary("r"), "complete 2/2");
    assert!(
        world.take_done(0).ends_with(&["kernel apply+config", "reboot", "kernel post-interrupt"].map(String::from))
    );
}

/// Admits `n01`, and leaves `n00` first in the queue. Returns the requests on their way, with the cordon.
fn cordon_the_second_first(world: &mut World, mut spec: Value) -> Vec<Task> {
    world.fate = Box::new(|_, _| Fate::Hang);
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    spec["packages"] = rebooting();
    world.apply("r", spec);
    let is_cordon = |task: &Task| matches!(&task.action, Action::PatchNode(patch) if patch.unschedulable == Some(true));
    while !world.in_flight.iter().any(is_cordon) {
        world.serve();
        world.look();
        assert!(!world.in_flight.is_empty());
    }
    world.label(0, "skyhook.nvidia.com/ignore", "false");
    std::mem::take(&mut world.in_flight)
}

#[test]
fn a_control_plane_node_keeps_its_turn_if_the_ledger_is_lost_while_its_cordon_is_on_its_way() {
    let mut world = World::new(2);
    (0..2).for_each(|node| world.label(node, "node-role.kubernetes.io/control-plane", ""));
    let on_its_way = cordon_the_second_first(&mut world, json!({}));
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.run(10);
    world.in_flight = on_its_way;
    world.settle();
    assert_eq!(world.cordoned(), ["n01"]);
}

#[test]
fn a_node_that_is_deleted_while_the_ledger_is_being_rebuilt_keeps_its_checkpoint() {
    for is_restarted in [false, true] {
        let mut world = down_in_its_reboot();
        world.server.remove(Resource::ConfigMap, LEDGER);
        if is_restarted {
            world.restart();
        }
        world.look();
        world.serve();
        delete_node(&mut world, "n00");
        world.remove_package_pods();
        [Resource::Node, Resource::Pod].into_iter().for_each(|news| operator::deliver(&mut world, news, usize::MAX));
        world.decide();
        world.settle();
        world.fate = Box::new(|_, _| Fate::Succeed);
        boot(&mut world, "n00");
        register(&mut world, "n00");
        world.run(300);
        assert_eq!(world.take_done(0), ["kernel post-interrupt"]);
    }
}

#[test]
fn a_cordon_that_got_no_answer_keeps_its_place_when_its_slot_is_gone() {
    let mut world = World::new(2);
    world.safety.budget = Some(1);
    let cordon = cordon_the_second_first(&mut world, json!({"interruptionBudget": {"count": 1}}));
    world.server.remove(Resource::ConfigMap, LEDGER);
    cordon.iter().for_each(|task| world.engine.settle(task, Reply::Failed, world.now));
    world.run(10);
    cordon.iter().for_each(|task| _ = operator::execute(&mut world, task));
    world.settle();
    assert_eq!(world.cordoned().len(), 1);
}
