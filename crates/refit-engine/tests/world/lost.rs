//! Nodes that are deleted in their turn.

use serde_json::json;

use crate::cluster::commands::retry;
use crate::cluster::machines::{boot, delete_node, register};
use crate::cluster::{Fate, World, rebooting};
use refit_engine::Resource;

/// Two nodes and a budget of one. The first has gone down in its reboot, and its Node has been deleted.
fn deleted_in_its_reboot() -> World {
    let mut world = World::new(2);
    world.safety.budget = Some(1);
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "rebootTimeout": "10m", "packages": rebooting()}));
    world.settle();
    delete_node(&mut world, "n00");
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.done.clear();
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
    world.orders.clone().keys().for_each(|key| world.server.remove(Resource::Pod, key));
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.restart();
    world.run(300);
    assert_eq!(world.take_done(0), ["kernel apply+config", "kernel post-interrupt"]);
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
