//! Checks outside a turn: `skipIfChecksPass` and `drift`.

use refit_api::keys;
use refit_engine::{Milestone, Resource};
use serde_json::{Value, json};

use crate::cluster::checks::is_check;
use crate::cluster::commands::{retry, roll_back};
use crate::cluster::machines::boot;
use crate::cluster::server::merge;
use crate::cluster::{Fate, World, name, package};

const HOUR: i64 = 3600;
const REBOOT: [&str; 3] = ["kernel apply+config", "reboot", "kernel post-interrupt"];

fn kernel() -> Value {
    json!({"host": {"check": "test"}, "interrupt": {"type": "reboot"}, "skipIfChecksPass": true})
}

/// Nodes that have the package already, under a budget of one.
fn matching(nodes: usize, more: Value) -> World {
    let mut world = World::new(nodes);
    world.safety.budget = Some(1);
    (0..nodes).for_each(|index| world.preinstall(&name(index), "r", "kernel", &kernel()));
    let mut spec = json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel()}});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world.settle();
    world
}

fn repairing(nodes: usize, mut more: Value) -> World {
    more["drift"] = json!({"checkEvery": "1h", "repair": true});
    matching(nodes, more)
}

#[test]
fn only_a_node_that_fails_its_checks_is_changed() {
    let image = package(json!({"interrupt": {"type": "reboot"}, "skipIfChecksPass": true}));
    for spec in [kernel(), image] {
        let mut world = World::new(3);
        [0, 2].iter().for_each(|index| world.preinstall(&name(*index), "r", "kernel", &spec));
        world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": spec}}));
        world.settle();
        assert_eq!((world.admitted(), world.checks.len()), (vec![name(1)], 3));
        assert_eq!(world.take_done(1), REBOOT);
        let status = world.status("r");
        assert_eq!((world.summary("r").as_str(), status.inherited_nodes), ("complete 3/3", 0));
        assert_eq!(json!(status.run.unwrap().outcomes), json!({"alreadyMatched": 2, "succeeded": 1}));
    }
}

#[test]
fn a_check_that_cannot_run_neither_passes_nor_reboots() {
    for fate in [Fate::Fail, Fate::Hang, Fate::PullError, Fate::Rejected] {
        let mut world = World::new(1);
        world.fate = Box::new(move |_, _| fate);
        world.apply("r", json!({"packages": {"kernel": kernel()}}));
        world.run(HOUR);
        assert_eq!((world.summary("r").as_str(), world.admitted().len()), ("erroring 0/1 CheckFailed", 0), "{fate:?}");
        world.fate = Box::new(|_, _| Fate::Succeed);
        world.settle();
        assert_eq!(world.take_done(0), REBOOT, "{fate:?}");
    }
}

#[test]
fn checks_are_bounded_in_number() {
    let mut world = World::new(70);
    world.fate = Box::new(|_, _| Fate::Hang);
    world.apply("r", json!({"packages": {"kernel": kernel()}}));
    for _ in 0..2 {
        world.settle();
        assert_eq!(world.server.all(Resource::Pod).filter(|(_, pod)| is_check(pod)).count(), 50);
        world.restart();
    }
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.summary("r"), "complete 70/70");
}

#[test]
fn drift_checks_are_spread_and_cost_two_writes_while_they_find_nothing_new() {
    let mut world = matching(60, json!({"drift": {"checkEvery": "1h"}}));
    world.drift("n07", "r", "kernel");
    world.run(HOUR);
    assert_eq!(world.summary("r"), "complete 60/60 Drifted");
    assert_eq!(Vec::from_iter(world.status("r").drift.keys()), ["n07"]);
    assert_eq!(world.notices.iter().filter(|notice| notice.milestone == Some(Milestone::Drift)).count(), 1);

    let (began, writes) = (world.now, world.writes);
    world.checks.clear();
    world.restart();
    world.run(HOUR);
    assert!((60..63).contains(&world.checks.len()), "{}", world.checks.len());
    assert_eq!(world.writes - writes, 2 * world.checks.len());
    let in_tenth =
        |tenth| world.checks.iter().filter(|(_, at)| at.duration_since(began).as_secs() / 360 == tenth).count();
    assert!((0..10).all(|tenth| in_tenth(tenth) < 15));

    world.machines.get_mut("n07").unwrap().drifted.clear();
    world.run(HOUR);
    assert_eq!(
        (world.summary("r").as_str(), world.status("r").drifted_nodes, world.done.len()),
        ("complete 60/60", 0, 0)
    );
}

#[test]
fn each_drift_is_repaired_on_its_own_node_in_a_run_of_its_own() {
    let mut world = repairing(3, json!({}));
    let mut runs = vec![world.status("r").run.unwrap().id];
    for _ in 0..5 {
        world.drift("n01", "r", "kernel");
        world.run(2 * HOUR + 60);
        assert_eq!((world.take_done(1), world.done.len()), (REBOOT.map(String::from).into(), 0));
        let run = world.status("r").run.unwrap();
        assert!(run.cause == "repair" && !runs.contains(&run.id));
        runs.push(run.id);
    }
    assert!(world.node(1).annotations[keys::HISTORY].contains("repair of kernel"));
}

#[test]
fn a_node_that_drifts_again_after_three_repairs_is_left_alone_until_a_retry() {
    let mut world = repairing(1, json!({}));
    for _ in 0..10 * 60 {
        world.drift("n00", "r", "kernel");
        world.run(60);
    }
    assert_eq!((world.machines["n00"].boots, world.summary("r").as_str()), (3, "complete 1/1 DriftPersists"));
    retry(&mut world, "r");
    world.settle();
    assert_eq!((world.machines["n00"].boots, world.summary("r").as_str()), (4, "complete 1/1"));
}

#[test]
fn a_repair_waits_for_the_schedule_and_the_gates_and_holds_up_no_later_rollout() {
    let freeze = json!({"freezes": [{"from": "2027-03-01T00:00:00Z", "until": "2027-03-01T18:00:00Z"}]});
    let mut world =
        repairing(1, json!({"schedule": freeze, "gates": {"prometheus": [{"url": "http://p", "query": "q"}]}}));
    world.alert = Some("firing".into());
    world.drift("n00", "r", "kernel");
    world.run(HOUR);
    world.apply("z", json!({"packages": {"pkg": package(json!({}))}}));
    world.settle();
    assert_eq!([world.summary("r"), world.summary("z")], ["waiting 0/1 Freeze", "complete 1/1"]);
    world.run(5 * HOUR);
    assert_eq!((world.summary("r").as_str(), world.status("r").drifted_nodes), ("waiting 0/1 PrometheusGate", 1));
    world.alert = None;
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

#[test]
fn a_repair_takes_no_skipped_node_past_the_approval_and_needs_one_of_its_own() {
    for (is_approved, is_back_first) in [(false, true), (false, false), (true, false)] {
        let mut world = World::new(2);
        world.set_condition("n01", "Ready", false);
        let spec = json!({
            "interruptionBudget": {"count": 2}, "updateConfig": {"skipUnavailable": true},
            "gates": {"approveAfterBatches": [1]}, "drift": {"checkEvery": "1h", "repair": true},
            "schedule": {"freezes": [{"from": "2027-03-01T12:01:00Z", "until": "2027-03-01T15:00:00Z"}]},
            "packages": {"kernel": kernel()},
        });
        world.apply("r", spec);
        world.settle();
        assert_eq!(world.summary("r"), "complete 1/2 NodeNotReady");
        if is_approved {
            let approval = format!("{}:1", world.status("r").run.unwrap().id);
            world.annotate("r", keys::APPROVED, Some(&approval));
        }
        world.set_condition("n01", "Ready", is_back_first);
        world.drift("n00", "r", "kernel");
        world.run(2 * HOUR);
        world.set_condition("n01", "Ready", true);
        world.run(2 * HOUR);
        assert_eq!((world.summary("r").as_str(), world.machines["n01"].boots), ("waiting 0/2 ApprovalRequired", 0));
    }
}

#[test]
fn a_repair_gets_no_first_batch_beside_a_new_node_that_is_blocked() {
    let mut world = World::new(1);
    let (gates, drift) = (json!({"approveAfterBatches": [1]}), json!({"checkEvery": "1h", "repair": true}));
    world.apply("r", json!({"gates": gates, "drift": drift, "packages": {"kernel": kernel()}}));
    world.settle();
    world.add_node(1);
    world.set_condition("n01", "Ready", false);
    world.drift("n00", "r", "kernel");
    world.run(2 * HOUR);
    assert_eq!((world.status("r").awaiting_approval, world.machines["n00"].boots), (Some(1), 1));
}

#[test]
fn a_repair_that_another_reboot_has_made_needless_is_dropped() {
    let freeze = json!({"freezes": [{"from": "2027-03-01T00:00:00Z", "until": "2027-03-01T13:05:00Z"}]});
    let mut world = repairing(1, json!({"schedule": freeze}));
    world.drift("n00", "r", "kernel");
    world.run(HOUR);
    assert_eq!(world.summary("r"), "waiting 0/1 Freeze");
    world.machines.get_mut("n00").unwrap().drifted.clear();
    boot(&mut world, "n00");
    world.run(600);
    assert_eq!((world.summary("r").as_str(), world.done.len()), ("complete 1/1", 0));
}

#[test]
fn a_rollback_uninstalls_nothing_from_a_node_that_was_spared() {
    let mut world = World::new(2);
    world.preinstall("n00", "r", "kernel", &kernel());
    world.apply("r", json!({"packages": {"kernel": kernel()}}));
    world.settle();
    world.done.clear();
    roll_back(&mut world, "r");
    world.settle();
    assert_eq!((world.take_done(0), world.machines["n00"].boots, world.machines["n01"].boots), (vec![], 0, 2));
    assert_eq!(world.summary("r"), "complete 2/2");
    assert!(!json!(world.node(0).annotations.get("skyhook.nvidia.com/nodeState_r")).to_string().contains("kernel"));
}

#[test]
fn a_package_is_spared_only_once_its_parent_is() {
    for (has_parent, boots) in [(true, 0), (false, 1)] {
        let mut world = World::new(1);
        let (parent, mut child) = (json!({"host": {"check": "test"}, "skipIfChecksPass": true}), kernel());
        child["dependsOn"] = json!({"update": ""});
        world.preinstall("n00", "r", "kernel", &child);
        if has_parent {
            world.preinstall("n00", "r", "update", &parent);
        }
        world.apply("r", json!({"packages": {"update": parent, "kernel": child}}));
        world.settle();
        assert_eq!((world.summary("r").as_str(), world.machines["n00"].boots), ("complete 1/1", boots));
        assert_eq!(world.admitted().is_empty(), has_parent);
    }
}
