//! Nodes that are deleted in their turn.

use refit_api::{Flavor, Kind};
use refit_engine::{Resource, RetryScope};
use serde_json::{Value, json};

use crate::cluster::commands::{change_ledger, retry, roll_back};
use crate::cluster::machines::{boot, delete_node, register};
use crate::cluster::server::merge;
use crate::cluster::{Fate, World, operator, package, rebooting};
use crate::drains::stubborn;

/// Two nodes and a budget of one. The first has gone down in its reboot.
pub fn down_in_its_reboot() -> World {
    let mut world = World::new(2);
    world.safety.budget = Some(1);
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "rebootTimeout": "10m", "packages": rebooting()}));
    world.settle();
    world.done.clear();
    world
}

pub fn deleted_in_its_reboot() -> World {
    let mut world = down_in_its_reboot();
    delete_node(&mut world, "n00");
    world.fate = Box::new(|_, _| Fate::Succeed);
    world
}

#[test]
fn a_node_deleted_in_its_reboot_is_lost_and_keeps_its_place() {
    let mut world = deleted_in_its_reboot();
    world.settle();
    assert_eq!(world.summary("r"), "in_progress 0/2 NodeDeleted");
    world.run(86_400);
    assert_eq!(world.summary("r"), "erroring 0/2 NodeLost");
    assert_eq!(world.status("r").run.unwrap().outcomes["lost"], 1);
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

/// Brings the machine back while the ledger's write that gives it up is on its way. Returns the cordons meanwhile.
fn return_while_given_up(world: &mut World, news: Resource) -> Vec<String> {
    operator::deliver(world, news, usize::MAX);
    world.decide();
    let giving_up = std::mem::take(&mut world.in_flight);
    boot(world, "n00");
    register(world, "n00");
    world.operate();
    let cordoned = world.cordoned().iter().map(|node| node.to_string()).collect();
    world.in_flight = giving_up;
    world.settle();
    cordoned
}

#[test]
fn a_machine_that_returns_while_it_is_being_given_up_is_not_cordoned() {
    let mut world = deleted_in_its_reboot();
    world.run(86_400);
    retry(&mut world, "r");
    assert_eq!(return_while_given_up(&mut world, Resource::ConfigMap), [""; 0]);
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_machine_that_returns_while_its_rollout_is_being_deleted_is_not_cordoned() {
    let mut world = deleted_in_its_reboot();
    world.run(86_400);
    world.delete("r");
    assert_eq!(return_while_given_up(&mut world, Resource::Custom(Kind::Rollout(Flavor::Skyhook))), [""; 0]);
}

#[test]
fn another_machine_of_its_name_does_not_take_its_place() {
    let mut world = deleted_in_its_reboot();
    world.add_node(0);
    world.settle();
    assert_eq!(world.done, []);
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config", "reboot", "kernel post-interrupt"]);
}

#[test]
fn a_machine_that_is_back_too_late_goes_on_after_a_retry_with_no_second_reboot() {
    let mut world = deleted_in_its_reboot();
    world.run(3600);
    register(&mut world, "n00");
    world.settle();
    assert_eq!(world.summary("r"), "erroring 0/2 NodeLost");
    assert!(world.status("r").waits[0].message.contains("is back too late"));
    assert_eq!(world.cordoned(), ["n00"]);
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.take_done(0), ["kernel post-interrupt"]);
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn its_interrupt_pod_tells_a_new_operator_how_far_it_had_come() {
    let mut world = deleted_in_its_reboot();
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.restart();
    world.settle();
    assert_eq!(world.take_done(0), ["kernel post-interrupt"]);
}

#[test]
fn with_no_trace_of_how_far_it_had_come_its_steps_run_again_and_the_host_skips_the_reboot() {
    let mut world = deleted_in_its_reboot();
    world.remove_package_pods();
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.restart();
    world.run(300);
    assert_eq!(world.take_done(0), ["kernel apply+config", "kernel post-interrupt"]);
}

#[test]
fn with_no_trace_of_how_far_it_had_come_it_is_not_released_when_its_drain_times_out() {
    let mut world = deleted_in_its_reboot();
    world.remove_package_pods();
    world.apply("r", json!({"drainConfig": {"timeout": "1m", "onTimeout": "Release"}}));
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.add_pod("db", "n00", stubborn());
    world.restart();
    world.run(100);
    assert_eq!(world.summary("r"), "erroring 0/2 DrainTimeout");
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn a_machine_that_returns_is_not_put_through_the_rollouts_that_it_had_finished() {
    let mut world = World::new(1);
    world.apply("early", json!({"packages": rebooting()}));
    world.settle();
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    delete_node(&mut world, "n00");
    world.done.clear();
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.settle();
    assert_eq!(world.take_done(0), ["kernel post-interrupt"]);
    assert_eq!([world.summary("early"), world.summary("r")], ["complete 1/1"; 2]);
}

/// The first node never comes back from its reboot, and its Node is deleted.
pub fn lose_the_first(world: &mut World, more: Value) {
    world.fate = Box::new(|node, work| if (node, work) == ("n00", "boot") { Fate::Hang } else { Fate::Succeed });
    let mut spec = json!({"rebootTimeout": "10m", "packages": rebooting()});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world.settle();
    delete_node(world, "n00");
    world.settle();
}

fn retry_without_names(world: &mut World) {
    let nodes: Vec<_> = world.server.nodes.values().cloned().collect();
    change_ledger(world, |ledger| _ = ledger.retry("r", &[], &nodes, RetryScope::All));
    world.settle();
}

#[test]
fn a_retry_with_no_names_gives_up_a_worker_only_once_it_is_late() {
    let mut world = World::new(2);
    lose_the_first(&mut world, json!({"interruptionBudget": {"count": 1}}));
    retry_without_names(&mut world);
    assert_eq!(world.summary("r"), "in_progress 0/2 NodeDeleted");
    world.run(600);
    retry_without_names(&mut world);
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_control_plane_node_is_given_up_only_by_name() {
    let mut world = World::new(3);
    (0..3).for_each(|index| world.label(index, "node-role.kubernetes.io/control-plane", ""));
    lose_the_first(&mut world, json!({}));
    world.run(600);
    retry_without_names(&mut world);
    assert_eq!(world.summary("r"), "erroring 0/3 NodeLost");
    assert!(world.status("r").waits[0].message.ends_with("refit retry r n00"));
}

#[test]
fn a_lost_node_halts_the_batches_and_holds_the_gates() {
    let policy = json!({"default": {"budget": {"count": 3}, "strategy": {"exponential": {}}}});
    for (spec, summary) in [
        (json!({"interruptionBudget": {"count": 2}}), "erroring 1/5 NodeLost"),
        (json!({"deploymentPolicy": "policy", "gates": {"soak": "1m"}}), "erroring 0/5 NodeLost"),
    ] {
        let mut world = World::new(5);
        world.policy(policy.clone());
        lose_the_first(&mut world, spec);
        world.run(3600);
        assert_eq!(world.summary("r"), summary);
        retry(&mut world, "r");
        world.run(3600);
        assert_eq!(world.summary("r"), "complete 4/4");
    }
}

#[test]
fn someone_elses_cordon_comes_back_with_the_machine_and_stays() {
    let mut world = World::new(1);
    world.change(0, |node| node.unschedulable = true);
    world.safety.foreign_cordons.insert("n00".into());
    lose_the_first(&mut world, json!({}));
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn a_node_that_has_lost_its_label_and_its_rollout_counts_for_the_others() {
    let mut world = World::new(2);
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    let spec = json!({
        "nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "interruptionBudget": {"count": 1}, "packages": rebooting(),
    });
    ["a", "b"].iter().for_each(|rollout| world.apply(rollout, spec.clone()));
    world.settle();
    world.label(0, "pool", "none");
    world.server.remove(world.resource("a"), "a");
    world.settle();
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn a_machine_whose_checks_pass_on_its_return_still_goes_on_with_its_turn() {
    let mut world = World::new(1);
    let tuning = json!({"host": {"apply": "install", "check": "test"}, "skipIfChecksPass": true});
    let kernel = package(json!({"interrupt": {"type": "reboot"}, "dependsOn": {"tuning": ""}}));
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"packages": {"tuning": tuning, "kernel": kernel}}));
    world.settle();
    delete_node(&mut world, "n00");
    world.settle();
    world.refused_name = Some("ledger".into());
    world.fate = Box::new(|_, _| Fate::Succeed);
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.run(30);
    world.refused_name = None;
    world.run(600);
    assert_eq!((world.summary("r").as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

/// Deletes `n00` while no operator runs, and its pods too.
fn lose_without_a_trace(world: &mut World) {
    delete_node(world, "n00");
    world.remove_package_pods();
    world.restart();
}

#[test]
fn a_turn_that_starts_over_reboots_for_a_rollback() {
    let nvidia = package(json!({"interrupt": {"type": "reboot"}, "uninstall": {"enabled": true}}));
    for added in [nvidia, Value::Null] {
        let mut world = World::new(2);
        let reboot = json!({"type": "reboot"});
        let kernel =
            |text| package(json!({"interrupt": reboot, "configMap": {"a": text}, "configInterrupts": {"a": reboot}}));
        world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel("old")}}));
        world.settle();
        world.safety.allows_reruns = true;
        world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
        world.apply("r", json!({"packages": {"kernel": kernel("new"), "nvidia": added}}));
        world.settle();
        lose_without_a_trace(&mut world);
        roll_back(&mut world, "r");
        world.fate = Box::new(|_, _| Fate::Succeed);
        boot(&mut world, "n00");
        register(&mut world, "n00");
        world.run(600);
        assert_eq!((world.summary("r").as_str(), world.machines["n00"].boots), ("complete 2/2", 3));
    }
}

#[test]
fn a_turn_that_starts_over_takes_off_only_what_a_rollback_does() {
    for is_rolled_back in [false, true] {
        let mut world = World::new(1);
        let uninstall = |apply: bool| json!({"enabled": true, "apply": apply});
        let driver = package(json!({"interrupt": {"type": "reboot"}, "uninstall": uninstall(!is_rolled_back)}));
        world.apply("r", json!({"packages": {"tuning": package(json!({}))}}));
        world.settle();
        world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
        world.apply("r", json!({"packages": {"driver": driver, "kernel": rebooting()["kernel"]}}));
        world.settle();
        lose_without_a_trace(&mut world);
        if is_rolled_back {
            roll_back(&mut world, "r");
        }
        world.fate = Box::new(|_, _| Fate::Succeed);
        boot(&mut world, "n00");
        register(&mut world, "n00");
        world.run(600);
        assert_eq!(world.take_done(0).contains(&"driver uninstall".into()), is_rolled_back);
        // The reboot that loaded the driver does not stand in for the one that unloads it.
        assert_eq!(world.machines["n00"].boots, 1 + u32::from(is_rolled_back));
    }
}
