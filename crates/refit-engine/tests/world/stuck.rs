//! A node that stands still has a reason, no request repeats without a bound, and unavailable nodes can be skipped.

use refit_api::Reason;
use serde_json::{Value, json};

use crate::cluster::server::merge;
use crate::cluster::{Fate, World, commands, name, package, rebooting};

fn start(nodes: usize, prepare: impl FnOnce(&mut World), more: Value) -> World {
    let mut world = World::new(nodes);
    world.safety.budget = Some(1);
    prepare(&mut world);
    let mut spec = json!({"packages": rebooting(), "interruptionBudget": {"count": 1}});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world.settle();
    world
}

#[test]
fn a_refused_config_map_is_a_reason_and_no_node_is_drained_for_it() {
    let refuse = |world: &mut World| {
        world.refused_name = Some("r-kernel".into());
        world.add_pod("web", &name(0), json!({}));
    };
    let mut world = start(2, refuse, json!({"packages": {"kernel": {"configMap": {"a": "b"}}}}));
    assert_eq!(world.summary("r"), "erroring 0/2 RequestRefused");
    assert_eq!((world.evictions.len(), world.cordoned().len()), (0, 0));
    world.refused_name = None;
    world.run(600);
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_pod_that_stays_pending_is_a_reason_and_then_a_failure() {
    let mut world = start(1, |_| (), json!({"packages": {"kernel": {"version": "0.1.0"}}}));
    world.is_kubelet_idle = true;
    world.apply("r", json!({"packages": {"tuning": package(json!({}))}}));
    world.settle();
    assert_eq!(world.summary("r"), "in_progress 0/1 PodPending");
    world.run(3600);
    assert_eq!(world.summary("r"), "erroring 0/1 StageFailed");
    world.is_kubelet_idle = false;
    commands::retry(&mut world, "r");
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn pods_that_the_kubelet_evicts_come_ever_more_slowly_and_then_no_more() {
    let mut world = start(1, |world| world.fate = Box::new(|_, _| Fate::Evicted), json!({}));
    assert!((2..=5).contains(&world.orders.len()), "{} pods in two minutes", world.orders.len());
    world.run(3600);
    let writes = world.writes;
    world.run(3600);
    assert_eq!((world.summary("r"), world.writes), ("erroring 0/1 StageFailed".into(), writes));
}

#[test]
fn an_ignored_node_that_cannot_be_written_gives_up_its_place() {
    let mut world = start(3, |world| world.refused_name = Some(name(0)), json!({}));
    assert!(world.summary("r").ends_with("RequestRefused"), "{}", world.summary("r"));
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.run(600);
    assert_eq!(world.status("r").complete_nodes, "2/3");
}

#[test]
fn skipped_nodes_let_a_rollout_complete_and_catch_up_when_they_return() {
    let make_unavailable = |world: &mut World| {
        world.set_condition(&name(0), "Ready", false);
        world.label(1, "skyhook.nvidia.com/ignore", "true");
        world.safety.foreign_cordons.insert(name(2));
        world.change(2, |node| node.unschedulable = true);
    };
    let mut world = start(5, make_unavailable, json!({"updateConfig": {"skipUnavailable": true}}));
    let status = world.status("r");
    assert!(world.summary("r").starts_with("complete 2/5"), "{}", world.summary("r"));
    assert_eq!(status.skipped_nodes, ["n00", "n01", "n02"]);
    assert_eq!(status.condition("Ready").unwrap().status, "True");

    world.set_condition(&name(0), "Ready", true);
    world.label(1, "skyhook.nvidia.com/ignore", "false");
    world.safety.foreign_cordons.clear();
    world.change(2, |node| node.unschedulable = false);
    world.settle();
    assert_eq!((world.summary("r"), world.status("r").skipped_nodes), ("complete 5/5".into(), vec![]));
}

#[test]
fn a_node_that_dies_in_its_turn_is_not_skipped() {
    let hang = |world: &mut World| world.fate = Box::new(|_, _| Fate::Hang);
    let mut world = start(2, hang, json!({"updateConfig": {"skipUnavailable": true}}));
    world.set_condition(&name(0), "Ready", false);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(7200);
    assert_eq!((&*world.status("r").complete_nodes, world.status("r").skipped_nodes.len()), ("0/2", 0));
}

#[test]
fn thirty_rollouts_on_two_nodes_write_few_statuses() {
    let mut world = World::new(2);
    for index in 0..30 {
        let spec = json!({"packages": {"tuning": package(json!({}))}, "updateConfig": {"maxUnavailable": 1}});
        world.apply(&format!("r{index:02}"), spec);
    }
    world.run(600);
    assert_eq!(world.summary("r29"), "complete 2/2");
    assert!(world.status_writes < 450, "{}", world.status_writes);
}

#[test]
fn a_limit_behind_open_gates_is_one_wait_however_often_they_are_asked() {
    let gates = json!({"prometheus": [{"url": "http://p", "query": "q"}], "beforeFirstBatch": true});
    let spec = json!({"updateConfig": {"maxUnavailable": 1}, "gates": gates});
    let mut world = start(2, |world| world.set_condition(&name(1), "Ready", false), spec);
    let (waits, writes) = (world.status("r").waits, world.writes);
    assert!(waits.iter().any(|wait| wait.reason == Reason::MaxUnavailable), "{waits:?}");
    world.run(600);
    assert_eq!((world.status("r").waits, world.writes), (waits, writes));
}
