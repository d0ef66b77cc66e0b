//! Clusters as the upstream operator left them.

use refit_api::{Flavor, Kind};
use refit_engine::Resource;
use serde_json::{Value, json};

use crate::cluster::machines::boot;
use crate::cluster::{World, name, rebooting};

fn leave(world: &mut World, index: usize, flavor: Flavor, position: &str, cordoned: bool) {
    let (stage, state) = position.split_once('/').unwrap();
    let entries = json!({"kernel|1.0.0": {
        "name": "kernel", "version": "1.0.0", "image": "example.com/pkg", "stage": stage, "state": state,
    }});
    world.change(index, |node| {
        node.annotations
            .extend([(flavor.key("nodeState_r"), entries.to_string()), (flavor.key("version_r"), "v0.15.0".into())]);
        node.annotations.extend(cordoned.then(|| (flavor.key("cordon_r"), "true".into())));
        node.unschedulable = cordoned;
    });
}

fn upstream_pod(world: &mut World, index: usize, stage: &str, last: &str, passed: bool) {
    let purpose = json!({"name": "kernel", "version": "1.0.0", "skyhook": "r", "stage": stage}).to_string();
    let metadata = json!({
        "labels": {"skyhook.nvidia.com/name": "r"}, "annotations": {"skyhook.nvidia.com/package": purpose},
        "creationTimestamp": world.now,
    });
    let state = if passed { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {}}) };
    let status = json!({"phase": "Running", "initContainerStatuses": [{"name": last, "state": state}]});
    let spec = json!({"nodeName": name(index), "tolerations": [{"key": "node.kubernetes.io/unschedulable"}]});
    world.server.put(
        Resource::Pod,
        &format!("skyhook/old{index}"),
        json!({"metadata": metadata, "spec": spec, "status": status}),
    );
}

fn skyhook(world: &mut World, packages: Value, status: Value) {
    let spec = json!({"interruptionBudget": {"count": 4}, "packages": packages});
    world.server.put(Resource::Custom(Kind::Rollout(Flavor::Skyhook)), "r", json!({"spec": spec, "status": status}));
}

#[test]
fn a_rollout_goes_on_from_where_it_stood() {
    let mut world = World::new(6);
    leave(&mut world, 0, Flavor::Skyhook, "post-interrupt/complete", false);
    leave(&mut world, 1, Flavor::Skyhook, "apply/in_progress", true);
    upstream_pod(&mut world, 1, "apply", "kernel-applycheck", false);
    (2..5).for_each(|index| leave(&mut world, index, Flavor::Skyhook, "interrupt/in_progress", true));
    boot(&mut world, "n02");
    upstream_pod(&mut world, 3, "interrupt", "interrupt", true);
    skyhook(
        &mut world,
        rebooting(),
        json!({"status": "in_progress", "nodeOrderOffset": 1, "nodeBootIds": {"n02": "first", "n04": "first"}}),
    );
    world.safety.budget = Some(4);
    world.run(60);
    assert_eq!((world.take_done(1).len(), world.cordoned()), (0, vec!["n01", "n03"]));
    upstream_pod(&mut world, 1, "apply", "kernel-applycheck", true);
    world.settle();
    let expected: [&[&str]; 6] = [
        &[],
        &["kernel config", "reboot", "kernel post-interrupt"],
        &["kernel post-interrupt"],
        &["kernel post-interrupt"],
        &["reboot", "kernel post-interrupt"],
        &["kernel apply+config", "reboot", "kernel post-interrupt"],
    ];
    assert_eq!([0, 1, 2, 3, 4, 5].map(|index| world.take_done(index)), expected);
    assert!(world.orders.values().all(|order| order.order > 0) && world.cordoned().is_empty());
    let uid = &world.server.get(world.resource("r"), "r").unwrap()["metadata"]["uid"];
    let repeated = world.orders.values().find_map(|order| order.interrupt.clone().filter(|_| order.node.name == "n04"));
    assert_eq!(repeated.unwrap().1, format!("r-{}-1", uid.as_str().unwrap()), "the old agent's flag must be found");
}

#[test]
fn upstreams_job_finishes_before_anything_else_runs() {
    let mut world = World::new(1);
    leave(&mut world, 0, Flavor::NodeWright, "apply/in_progress", true);
    let labels = json!({"nodewright.nvidia.com/name": "r"});
    let job = json!({"metadata": {"labels": labels}, "spec": {"template": {"spec": {"nodeName": name(0)}}}});
    world.server.put(Resource::Job, "skyhook/old", job);
    world.create(Flavor::NodeWright, "r", json!({"packages": rebooting()}));
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.orders.len()), ("in_progress 0/1 OtherPackages", 0));
    let ended = json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}});
    world.server.patch(Resource::Job, "skyhook/old", &ended);
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config", "reboot", "kernel post-interrupt"]);
}

#[test]
fn a_half_migrated_cluster_is_read_under_both_prefixes() {
    let mut world = World::new(3);
    let mut packages = rebooting();
    packages["kernel"]["configMap"] = json!({"notes": "2"});
    skyhook(&mut world, packages.clone(), json!({"status": "complete", "configUpdates": {"kernel": ["notes"]}}));
    world.create(Flavor::NodeWright, "r", json!({"packages": packages}));
    leave(&mut world, 0, Flavor::Skyhook, "config/complete", false);
    leave(&mut world, 1, Flavor::Skyhook, "apply/in_progress", true);
    leave(&mut world, 1, Flavor::NodeWright, "post-interrupt/complete", false);
    world.change(1, |node| node.unschedulable = true);
    world.safety.foreign_cordons.insert(name(1));
    leave(&mut world, 2, Flavor::Skyhook, "post-interrupt/complete", true);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.done.len(), world.cordoned()), ("complete 3/3", 0, vec!["n01"]));
    assert!(
        world.server.nodes.values().flat_map(|node| node.annotations.keys()).all(|key| !key.starts_with("skyhook"))
    );
}

#[test]
fn a_config_change_that_upstream_held_back_is_delivered() {
    let mut world = World::new(1);
    let mut packages = rebooting();
    packages["kernel"]["configMap"] = json!({"a": "new"});
    let stored = json!({"metadata": {"labels": {"skyhook.nvidia.com/name": "r"}}, "data": {"a": "old"}});
    world.server.put(Resource::ConfigMap, "skyhook/r-kernel-1.0.0", stored);
    leave(&mut world, 0, Flavor::Skyhook, "post-interrupt/complete", false);
    skyhook(&mut world, packages, json!({"status": "complete"}));
    world.settle();
    assert_eq!(world.take_done(0), ["kernel config"]);
}

#[test]
fn a_leftover_finished_uninstall_reads_as_uninstalled() {
    let mut world = World::new(1);
    leave(&mut world, 0, Flavor::Skyhook, "uninstall/complete", false);
    let mut packages = rebooting();
    packages["kernel"]["uninstall"] = json!({"enabled": true, "apply": true});
    world.apply("r", json!({"packages": packages}));
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.done.len()), ("complete 1/1", 0));
}

/// The texts are what format 1 stores. They must open in every later release.
#[test]
fn stored_formats_open_and_newer_ones_are_left_alone() {
    let record = r#"{"format":1,"turn":{"ticket":7,"epoch":1,"order":4},"packages":{"kernel":{"version":"1.0.0"}},
        "interrupt":{"run":{"id":"a1","stages":["interrupt"],"fingerprint":"f","since":"2027-03-01T11:59:00Z"},
        "serial":"r-u-1","interrupt":{"type":"reboot"},"sharers":["kernel|1.0.0"],"boot":"before"},
        "drain":{"cordoned":"2027-03-01T11:58:00Z"}}"#;
    let mut world = World::new(2);
    for (index, record) in [(0, record), (1, r#"{"format":2}"#)] {
        leave(&mut world, index, Flavor::Skyhook, "interrupt/in_progress", true);
        world.change(index, |node| _ = node.annotations.insert("refit.dev/record_r".into(), record.into()));
    }
    world.server.put(
        Resource::ConfigMap,
        crate::cluster::LEDGER,
        json!({"metadata": {"labels": {"refit.dev/role": "ledger"}}, "data": {"ledger.json": r#"{"format":2}"#}}),
    );
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    assert_eq!((world.writes, world.status("r").condition("Ready").unwrap().reason.as_str()), (1, "LedgerUnusable"));
    world.server.patch(
        Resource::ConfigMap,
        crate::cluster::LEDGER,
        &json!({"data": {"ledger.json": r#"{"format":1,"tickets":7}"#}}),
    );
    world.settle();
    assert_eq!(
        (world.take_done(0), world.summary("r").as_str()),
        (vec!["kernel post-interrupt".into()], "erroring 1/2 NodeStateMalformed")
    );
    assert!(world.orders.values().all(|order| order.order == 4));
}
