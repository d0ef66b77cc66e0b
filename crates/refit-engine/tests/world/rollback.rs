//! The way back: by command and by `onFailure`, while the spec still names the bad packages.

use refit_api::{Flavor, Kind, Spec, keys};
use refit_engine::{HistoryEntry, Resource, history_name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::server::merge;
use crate::cluster::{Fate, World, commands, name, package, rebooting};

/// Version 1 is on three nodes, and the fourth is dead.
fn fleet(more: Value) -> World {
    let mut world = World::new(4);
    (world.safety.budget, world.safety.allows_reruns) = (Some(1), true);
    world.set_condition(&name(3), "Ready", false);
    let mut spec = json!({"packages": rebooting(), "interruptionBudget": {"count": 1}});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world.settle();
    world.done.clear();
    world
}

fn automatic() -> Value {
    json!({"onFailure": "Rollback", "updateConfig": {"skipUnavailable": true}})
}

fn set_version(world: &mut World, version: &str) {
    world.apply("r", json!({"packages": {"kernel": {"version": version}}}));
}

fn versions(world: &World) -> Vec<&str> {
    let key = ("r".to_owned(), "kernel".to_owned());
    world.machines.values().map(|machine| machine.installed.get(&key).map_or("-", |(version, _)| version)).collect()
}

fn count(world: &World, version: &str) -> usize {
    versions(world).iter().filter(|its| **its == version).count()
}

fn events(world: &World) -> Vec<String> {
    commands::history(world, "r").unwrap().entries().iter().map(|entry| entry.event.clone()).collect()
}

fn stalled(world: &World) -> Option<String> {
    world.status("r").condition("Stalled").map(|condition| condition.reason.clone())
}

#[test]
fn a_bad_version_goes_back_by_itself_beside_a_dead_node_and_the_next_rolls_out() {
    let mut world = fleet(automatic());
    assert_eq!(world.status("r").skipped_nodes, ["n03"]);
    world.bad_version = Some("2.0.0".into());
    set_version(&mut world, "2.0.0");
    world.run(3600);
    let status = world.status("r");
    assert!(status.rollback.as_ref().is_some_and(|rollback| rollback.finished), "{status:?}");
    assert_eq!(
        (stalled(&world).as_deref(), &*status.condition("Ready").unwrap().status),
        (Some("RolledBack"), "False")
    );
    assert_eq!(world.state(0, "r"), "kernel|1.0.0 post-interrupt/complete");
    assert!(world.done.iter().all(|(node, _)| node == "n00") && world.cordoned().is_empty(), "{:?}", world.done);
    let of_canary = HistoryEntry::of_node(world.node(0)).into_iter().map(|entry| entry.event);
    assert_eq!(of_canary.collect::<Vec<_>>(), ["succeeded", "failed", "succeeded"]);

    let writes = world.writes;
    world.restart();
    world.run(3600);
    assert_eq!(world.writes, writes, "it stays as it is");
    set_version(&mut world, "3.0.0");
    world.settle();
    assert_eq!((versions(&world), stalled(&world)), (vec!["3.0.0", "3.0.0", "3.0.0", "-"], None));
    let story = "created completed edited failed rolledBack rollbackFinished edited rollbackLifted completed";
    assert_eq!(events(&world).join(" "), story);
}

#[test]
fn a_gate_that_times_out_stops_the_rollout_or_takes_it_back() {
    for (on_failure, expected, reason) in [("Hold", "2.0.0", "RolloutStopped"), ("Rollback", "1.0.0", "RolledBack")] {
        let gates = json!({"prometheus": [{"url": "http://p", "query": "q"}], "timeout": "10m"});
        let mut world = fleet(json!({"onFailure": on_failure, "gates": gates}));
        world.run(600);
        set_version(&mut world, "2.0.0");

        world.alert = Some("firing".into());
        world.run(500);
        assert_eq!((count(&world, "2.0.0"), stalled(&world)), (1, None), "{on_failure}");
        world.run(400);
        world.alert = None;
        world.run(600);
        assert_eq!(versions(&world), [expected, "1.0.0", "1.0.0", "-"], "{on_failure}");
        assert_eq!(stalled(&world).as_deref(), Some(reason));

        commands::retry(&mut world, "r");
        commands::lift_rollback(&mut world, "r");
        world.run(600);
        assert_eq!(versions(&world), ["2.0.0", "2.0.0", "2.0.0", "-"], "{on_failure}");
    }
}

#[test]
fn a_rollback_by_command_needs_no_completion_and_holds_when_the_manifest_is_applied_again() {
    let large = |letter: &str| json!({"configMap": {"file": letter.repeat(600_000)}});
    let extras = [
        json!({}),
        json!({"kernel": {"uninstall": {"enabled": true}}}),
        json!({"aa": package(large("a")), "bb": package(large("b"))}),
    ];
    for extra in extras {
        let mut world = fleet(json!({"packages": extra}));
        world.apply("r", json!({"gates": {"approveAfterBatches": [1]}}));
        set_version(&mut world, "2.0.0");
        world.settle();
        assert_eq!(versions(&world), ["2.0.0", "1.0.0", "1.0.0", "-"], "{:?}", world.status("r").waits);
        commands::roll_back(&mut world, "r");
        world.operate();
        set_version(&mut world, "2.0.0");
        world.run(600);
        assert_eq!(versions(&world), ["1.0.0", "1.0.0", "1.0.0", "-"]);
        assert!(!world.state(0, "r").contains("2.0.0"), "{}", world.state(0, "r"));
        assert!(world.done.iter().all(|(node, _)| node == "n00"), "{:?}", world.done);
        let sizes = world.server.all(Resource::ConfigMap).map(|(_, map)| map["data"].to_string().len());
        assert!(sizes.max() < Some(1 << 20));
    }
}

#[test]
fn a_rollback_that_fails_goes_no_further() {
    let mut world = fleet(json!({}));
    set_version(&mut world, "2.0.0");
    world.settle();
    world.fate = Box::new(|_, _| Fate::Fail);
    commands::mark_as_rolled_back(&mut world, "r").unwrap();
    world.run(3600);
    assert_eq!(stalled(&world).as_deref(), Some("RollbackFailed"));
    assert_eq!(versions(&world), ["2.0.0", "2.0.0", "2.0.0", "-"]);
    assert_eq!(events(&world).last().unwrap(), "rollbackFailed");

    world.fate = Box::new(|_, _| Fate::Succeed);
    commands::retry(&mut world, "r");
    world.run(600);
    assert_eq!(versions(&world), ["1.0.0", "1.0.0", "1.0.0", "-"]);
}

#[test]
fn an_added_package_is_uninstalled_or_named_as_not_undone() {
    let mut world = fleet(automatic());
    let removable = package(json!({"uninstall": {"enabled": true}}));
    let bad = package(json!({"version": "9.0.0", "dependsOn": {"removable": "1.0.0"}}));
    world.bad_version = Some("9.0.0".into());
    world.apply("r", json!({"packages": {"removable": removable, "bad": bad}}));
    world.run(3600);
    assert_eq!(world.status("r").rollback.unwrap().not_undone, ["bad"]);
    assert_eq!(world.take_done(0), ["removable apply+config", "removable uninstall"]);
    assert_eq!(world.done, []);
}

#[test]
fn a_node_that_joins_later_and_fails_takes_no_other_back() {
    let mut world = fleet(automatic());
    set_version(&mut world, "2.0.0");
    world.settle();
    world.bad_version = Some("2.0.0".into());
    world.set_condition(&name(3), "Ready", true);
    world.run(3600);
    assert_eq!((world.status("r").rollback, versions(&world)), (None, vec!["2.0.0", "2.0.0", "2.0.0", "-"]));
    assert_eq!(world.summary("r"), "erroring 3/4 StageFailed");
}

#[test]
fn a_history_of_format_1_is_migrated_and_can_be_gone_back_to() {
    let mut world = fleet(json!({}));
    let first = world.rollout("r").unwrap()["spec"].clone();
    set_version(&mut world, "2.0.0");
    world.settle();
    let second = world.rollout("r").unwrap()["spec"].clone();
    let key = format!("skyhook/{}", history_name("r"));
    let mut map = world.server.get(Resource::ConfigMap, &key).unwrap().clone();
    map["data"] =
        json!({"latest.json": second["packages"].to_string(), "previous.json": first["packages"].to_string()});
    map["metadata"]["annotations"][keys::REVISION] = Spec::deserialize(&second).unwrap().revision().into();
    let parts = commands::history(&world, "r").unwrap().part_names("r");
    parts.iter().for_each(|part| world.server.remove(Resource::ConfigMap, &format!("skyhook/{part}")));
    world.server.put(Resource::ConfigMap, &key, map);
    world.restart();
    world.settle();
    let data = world.server.get(Resource::ConfigMap, &key).unwrap()["data"].as_object().unwrap();
    assert_eq!(Vec::from_iter(data.keys()), ["history.json"]);
    commands::roll_back(&mut world, "r");
    world.settle();
    assert_eq!(versions(&world), ["1.0.0", "1.0.0", "1.0.0", "-"]);
}

#[test]
fn a_history_that_cannot_be_read_holds_its_rollout() {
    let mut world = fleet(json!({}));
    let key = format!("skyhook/{}", history_name("r"));
    world.server.patch(Resource::ConfigMap, &key, &json!({"data": {"history.json": "{"}}));
    set_version(&mut world, "2.0.0");
    world.settle();
    assert_eq!((stalled(&world).as_deref(), world.done.len()), (Some("InvalidSpec"), 0));
    world.server.remove(Resource::ConfigMap, &key);
    world.settle();
    assert_eq!(versions(&world), ["2.0.0", "2.0.0", "2.0.0", "-"]);
}

#[test]
fn histories_are_bounded() {
    let mut world = fleet(json!({}));
    for version in 2..60 {
        set_version(&mut world, &format!("{version}.0.0"));
        world.settle();
    }
    let maps = world.server.all(Resource::ConfigMap).filter(|(key, _)| key.contains("-history-")).count();
    assert_eq!((events(&world).len(), maps), (100, 6));
    let of_node = HistoryEntry::of_node(world.node(0));
    assert_eq!((of_node.len(), &*of_node[9].message), (10, "kernel 58.0.0 -> 59.0.0"));
}

fn gated(more: Value) -> World {
    let gates = json!({"prometheus": [{"url": "http://p", "query": "q"}], "timeout": "5m"});
    let mut spec = json!({"onFailure": "Rollback", "gates": gates});
    merge(&mut spec, &more);
    fleet(spec)
}

#[test]
fn a_revert_is_not_rolled_back_to_what_it_fled() {
    for has_completed in [true, false] {
        let mut world = gated(json!({"gates": {"approveAfterBatches": [2]}}));
        if has_completed {
            commands::approve(&mut world, "r");
            world.settle();
        }
        set_version(&mut world, "2.0.0");
        world.settle();
        world.alert = Some("firing".into());
        set_version(&mut world, "1.0.0");
        world.run(3600);
        assert_eq!(count(&world, "2.0.0"), 1, "{:?}", versions(&world));
        assert_eq!(stalled(&world).as_deref(), Some("RolloutStopped"));
    }
}

#[test]
fn an_edit_of_a_bad_versions_settings_does_not_make_it_the_way_back() {
    let mut world = gated(json!({}));
    world.safety.budget = Some(2);
    world.alert = Some("firing".into());
    world.apply("r", json!({"interruptionBudget": {"count": 2}, "packages": {"kernel": {"version": "2.0.0"}}}));
    world.settle();
    world.apply("r", json!({"packages": {"kernel": {"env": [{"name": "DEBUG", "value": "1"}]}}}));
    world.run(3600);
    assert_eq!(versions(&world), ["1.0.0", "1.0.0", "1.0.0", "-"]);
    assert_eq!(world.take_done(2), [""; 0]);
}

#[test]
fn a_manifest_that_is_applied_over_the_restored_spec_stays_rolled_back() {
    let mut world = fleet(json!({"packages": {"kernel": {"env": [{"name": "A", "value": "x"}]}}}));
    let bad = json!({"gates": {"approveAfterBatches": [1]}, "packages": {"kernel": {"version": "2.0.0", "env": null}}});
    world.apply("r", bad);
    world.settle();
    commands::roll_back(&mut world, "r");
    world.settle();
    // It leaves the `env` that the rollback has put back.
    set_version(&mut world, "2.0.0");
    world.run(600);
    assert_eq!((count(&world, "1.0.0"), stalled(&world).as_deref()), (3, Some("RolledBack")));
    set_version(&mut world, "3.0.0");
    world.settle();
    assert_eq!(count(&world, "3.0.0"), 1);
}

#[test]
fn a_gate_times_out_for_nodes_that_were_skipped_at_first() {
    let mut world = gated(automatic());
    (1..3).for_each(|index| world.label(index, "skyhook.nvidia.com/ignore", "true"));
    world.alert = Some("firing".into());
    set_version(&mut world, "2.0.0");
    world.settle();
    assert_eq!(world.status("r").condition("Ready").unwrap().status, "True");
    (1..3).for_each(|index| world.label(index, "skyhook.nvidia.com/ignore", "false"));
    world.run(3600);
    assert_eq!(versions(&world), ["1.0.0", "1.0.0", "1.0.0", "-"]);
}

#[test]
fn a_drain_that_times_out_does_not_condemn_the_packages() {
    let mut world = fleet(json!({"onFailure": "Rollback", "drainConfig": {"timeout": "1m"}}));
    world.add_pod("stubborn", &name(1), json!({"metadata": {"labels": {"refuse": ""}}}));
    set_version(&mut world, "2.0.0");
    world.run(3600);
    assert_eq!((world.summary("r"), versions(&world)[0]), ("erroring 1/4 DrainTimeout".into(), "2.0.0"));
}

#[test]
fn a_control_plane_node_that_was_not_touched_does_not_wait_for_the_workers_that_wait_for_it() {
    let mut world = World::new(2);
    world.apply("r", json!({"updateConfig": {"controlPlaneFirst": true}, "packages": rebooting()}));
    world.settle();
    set_version(&mut world, "2.0.0");
    world.settle();
    commands::roll_back(&mut world, "r");
    world.add_node(2);
    world.label(2, "node-role.kubernetes.io/control-plane", "");
    world.settle();
    assert_eq!((world.summary("r").as_str(), count(&world, "1.0.0")), ("complete 3/3", 3));
}

#[test]
fn of_two_rollouts_that_would_share_a_history_the_later_waits() {
    let mut world = World::new(1);
    for name in ["kernel-6.8", "kernel-6-8"] {
        world.apply(name, json!({"packages": {"tuning": package(json!({}))}}));
        let now = json!(world.now);
        world.server.change(world.resource(name), name, |stored| stored["metadata"]["creationTimestamp"] = now);
        world.settle();
    }
    assert_eq!(world.summary("kernel-6.8"), "complete 1/1");
    let status = world.status("kernel-6-8");
    assert!(status.condition("Stalled").unwrap().message.contains("differs from kernel-6.8 only"));
    let successor =
        json!({"metadata": {"creationTimestamp": world.now}, "spec": world.rollout("kernel-6.8").unwrap()["spec"]});
    world.server.put(Resource::Custom(Kind::Rollout(Flavor::NodeWright)), "kernel-6.8", successor);
    world.settle();
    assert!(world.status("kernel-6.8").condition("Stalled").is_none());
    for _ in Flavor::ALL {
        world.delete("kernel-6.8");
        world.settle();
    }
    assert_eq!(world.summary("kernel-6-8"), "complete 1/1");
}
