//! Packages that are written in the manifest.

use refit_api::Flavor;
use serde_json::{Value, json};

use crate::cluster::commands::{release, retry, roll_back};
use crate::cluster::{Fate, World};

fn host(edition: &str) -> Value {
    json!({"host": {"apply": edition, "undo": "remove"}})
}

/// `driver` depends on `tuning`, and reboots.
fn three() -> Value {
    let driver = json!({"host": {"apply": "1"}, "dependsOn": {"tuning": ""}, "interrupt": {"type": "reboot"}});
    json!({"tuning": host("1"), "driver": driver, "tools": host("1")})
}

fn finished(packages: Value) -> World {
    let mut world = World::new(1);
    world.apply("r", json!({"packages": packages}));
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
    world
}

#[test]
fn host_packages_share_a_pod_up_to_their_interrupt() {
    let mut packages = three();
    packages["later"] = json!({"host": {}, "dependsOn": {"driver": ""}});
    let done = finished(packages).take_done(0);
    assert_eq!(done, ["tools,tuning,driver apply+config", "reboot", "driver post-interrupt", "later apply+config"]);
}

#[test]
fn an_edit_applies_only_its_package_again_and_with_its_interrupt() {
    let rebooted = &["driver apply+config", "reboot", "driver post-interrupt"][..];
    for (edit, expected) in [
        (json!({"tuning": host("2")}), &["tuning apply+config"][..]),
        (json!({"driver": host("2")}), rebooted),
        (json!({"driver": {"env": [{"name": "A", "value": "1"}]}}), rebooted),
        (json!({"driver": {"stageTimeout": "1h"}}), &[]),
        (json!({"tools": {"host": null, "image": "example.com/tools", "version": "0.0.0"}}), &["tools apply+config"]),
    ] {
        let mut world = finished(three());
        (world.done, world.safety.allows_reruns) = (Vec::new(), true);

        world.apply("r", json!({"packages": edit}));
        world.settle();
        assert_eq!(world.take_done(0), expected, "{edit}");
    }
}

#[test]
fn when_a_shared_pod_fails_the_package_at_fault_is_named() {
    for flavor in Flavor::ALL {
        let mut world = World::new(1);
        world.fate = Box::new(|_, work| if work.contains("tuning") { Fate::Fail } else { Fate::Succeed });
        world.create(flavor, "r", json!({"packages": three()}));
        world.settle();
        assert_eq!(world.take_done(0), ["tools apply+config"]);
        assert!(world.status("r").waits[0].message.starts_with("apply of tuning failed"));
        world.fate = Box::new(|_, _| Fate::Succeed);
        retry(&mut world, "r");
        world.settle();
        assert_eq!(
            world.take_done(0),
            ["tuning apply+config", "driver apply+config", "reboot", "driver post-interrupt"]
        );
    }
}

#[test]
fn a_rollback_uninstalls_a_new_host_package_and_applies_the_earlier_content() {
    let mut world = finished(json!({"tuning": host("1")}));
    world.apply("r", json!({"packages": {"tuning": host("2"), "extra": host("1")}}));
    world.settle();
    world.done.clear();
    roll_back(&mut world, "r");
    world.settle();
    assert_eq!(world.take_done(0), ["extra uninstall", "tuning apply+config"]);
    assert!(crate::safety::has_package(&world, "n00", "r", "tuning", &host("1")));
}

#[test]
fn a_rollback_leaves_a_node_cordoned_on_which_a_script_with_no_undo_has_failed() {
    for (undo, cordoned) in [(None, &["n00"][..]), (Some("remove"), &[])] {
        let mut world = finished(json!({"tuning": host("1")}));
        let driver = json!({"host": {"apply": "install", "undo": undo}, "interrupt": {"type": "reboot"}});
        world.fate = Box::new(|_, work| if work == "driver post-interrupt" { Fate::Fail } else { Fate::Succeed });
        world.apply("r", json!({"packages": {"tuning": host("1"), "driver": driver}, "onFailure": "Rollback"}));
        world.run(600);
        assert_eq!(world.cordoned(), cordoned, "{undo:?}");
    }
}

#[test]
fn a_manual_interrupt_and_a_reboot_do_not_stand_in_for_each_other() {
    let mut world = World::new(1);
    let with = |kind: &str| json!({"host": {}, "interrupt": {"type": kind}});
    world.apply("r", json!({"packages": {"disk": with("manual"), "kernel": with("reboot")}}));
    world.settle();
    assert_eq!(world.take_done(0), ["disk,kernel apply+config", "reboot", "kernel post-interrupt"]);
    assert_eq!(world.summary("r"), "in_progress 0/1 AwaitingRelease");
    assert!(release(&mut world, "n00"));
    world.settle();
    assert_eq!((world.take_done(0), world.cordoned().len()), (vec!["disk post-interrupt".into()], 0));
}

#[test]
fn a_package_with_a_time_limit_of_its_own_shares_no_pod() {
    let mut world = finished(json!({"slow": {"host": {}, "stageTimeout": "3h"}, "tuning": host("1")}));
    assert_eq!(world.take_done(0), ["slow apply+config", "tuning apply+config"]);
}
