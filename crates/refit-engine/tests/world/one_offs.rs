//! The rollouts that `refit run`, `reboot` and `drain` make.

use refit_api::{OneOff, keys};
use refit_engine::{Resource, Settings};
use serde_json::json;

use crate::cluster::commands::{release, retry, start_one_off};
use crate::cluster::machines::{boot, delete_node, power_off, register};
use crate::cluster::{Fate, World, rebooting};

const DAY: i64 = 86_400;

#[test]
fn a_command_passes_a_rollout_that_waits_and_leaves_only_history() {
    for (kind, expected) in [(OneOff::Run, "run apply+config"), (OneOff::Reboot, "reboot")] {
        let mut world = World::new(1);
        let freeze = json!({"from": "2027-03-01T00:00:00Z", "until": "2028-01-01T00:00:00Z"});
        world.apply("a", json!({"priority": 1, "schedule": {"freezes": [freeze]}, "packages": rebooting()}));
        world.settle();
        let before = world.node(0).clone();
        let name = start_one_off(&mut world, kind, "n00");
        world.settle();
        assert_eq!((world.take_done(0), world.exists(&name)), (vec![expected.into()], false));
        let mut after = world.node(0).clone();
        assert!(after.annotations.remove("refit.dev/history").unwrap().contains(&format!("refit {kind}")));
        assert_eq!((after.annotations, after.labels), (before.annotations, before.labels));
    }
}

#[test]
fn the_pod_of_a_command_stays_for_its_output_when_only_its_container_has_ended() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, _| Fate::Hang);
    let name = start_one_off(&mut world, OneOff::Run, "n00");
    world.run(10);
    let key = world.orders.keys().next().unwrap().clone();
    let ended = json!({"name": "run-host", "state": {"terminated": {"exitCode": 0}}});
    world
        .server
        .change(Resource::Pod, &key, |pod| pod["status"] = json!({"phase": "Running", "containerStatuses": [ended]}));
    for _ in 0..5 {
        world.operate();
        world.now += jiff::SignedDuration::from_secs(5);
    }
    assert_eq!(world.summary(&name), "complete 1/1");
    assert!(world.server.get(Resource::Pod, &key).unwrap()["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_drained_node_keeps_its_place_however_long_it_is_off_or_gone() {
    let mut world = World::with(2, Settings { max_unavailable: Some("1".parse().unwrap()), ..Settings::default() });
    world.safety.budget = Some(1);
    let drain = start_one_off(&mut world, OneOff::Drain, "n00");
    world.settle();
    let reboot = start_one_off(&mut world, OneOff::Reboot, "n01");
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    power_off(&mut world, "n00");
    world.run(DAY);
    assert_eq!(world.summary(&drain), "in_progress 0/1 AwaitingRelease");
    delete_node(&mut world, "n00");
    world.run(DAY);
    assert_eq!(
        [world.summary(&drain), world.summary(&reboot)],
        ["in_progress 0/1 NodeDeleted", "waiting 0/1 MaxUnavailable"]
    );

    world.fate = Box::new(|_, _| Fate::Succeed);
    boot(&mut world, "n00");
    register(&mut world, "n00");
    world.settle();
    assert_eq!(world.cordoned(), ["n00"]);
    assert!(release(&mut world, "n00"));
    world.settle();
    assert_eq!((world.leftovers(), world.machines["n01"].boots), (Vec::new(), 1));
}

#[test]
fn a_drained_node_takes_commands_and_no_other_rollout() {
    let mut world = World::new(1);
    start_one_off(&mut world, OneOff::Drain, "n00");
    world.settle();
    world.apply("r", json!({"packages": rebooting()}));
    for kind in [OneOff::Run, OneOff::Reboot] {
        start_one_off(&mut world, kind, "n00");
        world.settle();
    }
    assert_eq!(world.take_done(0), ["run apply+config", "reboot"]);
    assert_eq!((world.summary("r").as_str(), world.cordoned()), ("waiting 0/1 EarlierRollout", vec!["n00"]));
    assert!(release(&mut world, "n00"));
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.cordoned().len()), ("complete 1/1", 0));
}

#[test]
fn a_command_runs_on_a_node_that_another_rollout_has_failed_on() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Fail } else { Fate::Succeed });
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.done.clear();
    start_one_off(&mut world, OneOff::Run, "n00");
    world.settle();
    assert_eq!((world.take_done(0), world.cordoned()), (vec!["run apply+config".into()], vec!["n00"]));
}

#[test]
fn a_printed_manifest_is_not_deleted_as_gitops_would_make_it_again() {
    let mut world = World::new(1);
    let name = start_one_off(&mut world, OneOff::Reboot, "n00");
    world.annotate(&name, keys::DELETE_WHEN_COMPLETE, None);
    world.run(DAY);
    assert_eq!((world.summary(&name).as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

#[test]
fn a_retry_lets_a_reboot_go_before_a_step_that_keeps_failing() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Fail } else { Fate::Succeed });
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    let reboot = start_one_off(&mut world, OneOff::Reboot, "n00");
    world.settle();
    assert_eq!(world.summary(&reboot), "in_progress 0/1 OtherPackages");
    retry(&mut world, "r");
    world.settle();
    assert_eq!((world.exists(&reboot), world.machines["n00"].boots, world.cordoned()), (false, 2, vec!["n00"]));
}

#[test]
fn a_one_off_stays_unless_its_annotation_says_true() {
    let mut world = World::new(1);
    let name = start_one_off(&mut world, OneOff::Run, "n00");
    world.annotate(&name, keys::DELETE_WHEN_COMPLETE, Some("false"));
    world.run(600);
    assert_eq!(world.summary(&name), "complete 1/1");
}
