//! Edits of the spec, and of the node, in the middle of a node's turn.

use refit_api::Flavor;
use refit_engine::Resource;
use refit_placement::{Node, wire};
use serde_json::{Value, json};

use crate::cluster::machines::power_off;
use crate::cluster::{Fate, Oracle, World, package, rebooting};
use crate::lifecycle::service;

fn hanging(work: &'static str) -> Oracle {
    Box::new(move |_, what| if what.contains(work) { Fate::Hang } else { Fate::Succeed })
}

fn go_on(world: &mut World, seconds: i64) -> String {
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(seconds);
    world.summary("r")
}

fn set_gpus(world: &mut World, count: &str) {
    let status = json!({"allocatable": {"pods": 110, "nvidia.com/gpu": count}});
    let with_them = Node::from(serde_json::from_value::<wire::Node>(json!({"status": status})).unwrap());
    world.change(0, |node| node.allocatable = with_them.allocatable);
}

fn verify_gpus() -> Value {
    json!({"allocatable": ["nvidia.com/gpu"], "timeout": "1m"})
}

#[test]
fn an_interrupt_that_is_added_is_not_taken_for_an_earlier_config_interrupt() {
    for is_added_in_the_restart in [false, true] {
        let mut world = World::new(1);
        let tuning = package(json!({"configMap": {"a": "1"}, "configInterrupts": {"a": service(&["tuned"])}}));
        world.apply("r", json!({"packages": {"tuning": tuning}}));
        world.settle();
        if is_added_in_the_restart {
            world.fate = hanging("service");
        }
        world.apply("r", json!({"packages": {"tuning": {"configMap": {"a": "2"}}}}));
        world.settle();
        world.apply("r", json!({"packages": {"tuning": {"interrupt": {"type": "reboot"}}}}));
        world.operate();
        assert_eq!(go_on(&mut world, 600), "complete 1/1");
        assert_eq!(world.machines["n00"].boots, 1);
    }
}

#[test]
fn a_cordon_that_someone_sets_while_the_spec_is_invalid_stays() {
    let mut world = World::new(1);
    world.fate = hanging("apply");
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.apply("r", json!({"autoTaintNewNodes": "perhaps"}));
    for is_cordoned in [false, true] {
        world.settle();
        world.change(0, |node| node.unschedulable = is_cordoned);
    }
    world.apply("r", json!({"autoTaintNewNodes": null}));
    assert_eq!((go_on(&mut world, 120).as_str(), world.cordoned()), ("complete 1/1", vec!["n00"]));
}

#[test]
fn a_half_changed_node_that_cannot_go_on_gets_its_cordon_back() {
    let mut world = World::new(1);
    world.fate = hanging("apply");
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.change(0, |node| node.taints.push("repair:NoSchedule".parse().unwrap()));
    go_on(&mut world, 120);
    world.change(0, |node| node.unschedulable = false);
    world.settle();
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn what_verify_comes_to_ask_for_during_the_drain_is_compared_too() {
    let mut world = World::new(1);
    set_gpus(&mut world, "8");
    world.add_pod("stubborn", "n00", json!({"metadata": {"labels": {"refuse": ""}}}));
    world.apply("r", json!({"verify": {"allocatable": ["nvidia.com/gpus"]}, "packages": rebooting()}));
    world.settle();
    world.apply("r", json!({"verify": verify_gpus()}));
    world.settle();
    world.fate = hanging("apply");
    world.server.remove(Resource::Pod, "shop/stubborn");
    world.settle();
    set_gpus(&mut world, "0");
    assert_eq!(go_on(&mut world, 600), "erroring 0/1 VerificationFailed");
}

#[test]
fn a_package_whose_parent_is_uninstalled_does_not_spare_the_others_their_verify() {
    let mut world = World::new(2);
    set_gpus(&mut world, "8");
    let packages = json!({
        "parent": package(json!({"uninstall": {"enabled": true, "apply": true}})),
        "child": package(json!({"dependsOn": {"parent": "1.0.0"}})),
        "driver": package(json!({})),
    });
    world.fate = hanging("driver");
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "verify": verify_gpus(), "packages": packages}));
    world.settle();
    set_gpus(&mut world, "0");
    assert_eq!(go_on(&mut world, 600), "erroring 0/2 VerificationFailed");
    assert_eq!(world.admitted(), ["n00"]);
    set_gpus(&mut world, "8");
    assert_eq!(go_on(&mut world, 600), "blocked 0/2 DependencyUninstalled");
    assert_eq!(world.admitted(), ["n00", "n01"]);
}

#[test]
fn a_package_that_is_removed_in_its_reboot_is_no_success() {
    let mut world = World::new(1);
    world.fate = hanging("boot");
    let mut packages = rebooting();
    packages["tuning"] = package(json!({}));
    world.apply("r", json!({"packages": packages}));
    world.settle();
    world.apply("r", json!({"packages": {"kernel": null}}));
    world.operate();
    assert_eq!(go_on(&mut world, 120), "complete 1/1");
    assert_eq!(Vec::from_iter(world.status("r").run.unwrap().outcomes.into_keys()), ["withdrawn"]);
}

#[test]
fn a_reboot_that_a_budget_holds_stays_held_when_its_package_is_removed() {
    let mut world = World::new(2);
    let stays =
        json!({"metadata": {"labels": {"app": "dns", "stays": ""}}, "spec": {"tolerations": [{"operator": "Exists"}]}});
    (0..2).for_each(|index| world.add_pod(&format!("dns-{index}"), &format!("n0{index}"), stays.clone()));
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "dns"}}});
    let status = json!({"disruptionsAllowed": 1, "desiredHealthy": 1, "expectedPods": 2});
    world.server.put(Resource::Budget, "shop/dns", json!({"spec": spec, "status": status}));
    let mut packages = rebooting();
    packages["tuning"] = package(json!({}));
    world.create(
        Flavor::NodeWright,
        "r",
        json!({"nodeSelectors": {"matchLabels": {"name": "n00"}}, "packages": packages}),
    );
    while !world.orders.values().any(|order| order.interrupt.is_some()) {
        world.tick();
        world.now += jiff::SignedDuration::from_secs(1);
        world.operate();
    }
    world.is_kubelet_idle = true;
    world.set_condition("n01", "Ready", false);
    world.change(0, |_| {});
    world.settle();
    world.apply("r", json!({"packages": {"kernel": null}}));
    world.is_kubelet_idle = false;
    world.settle();
    assert_eq!(world.machines["n00"].boots, 0);
    assert!(world.summary("r").ends_with("DisruptionBudget"), "{}", world.summary("r"));
}

#[test]
fn a_node_that_loses_its_label_in_its_turn_loses_the_runtime_taint_too() {
    let mut world = World::new(1);
    world.fate = hanging("apply");
    let selector = json!({"matchLabels": {"pool": "gpu"}});
    let spec =
        json!({"runtimeRequired": true, "autoTaintNewNodes": true, "nodeSelectors": selector, "packages": rebooting()});
    world.apply("r", spec);
    world.settle();
    assert_eq!(world.node(0).taints.len(), 1);
    world.label(0, "pool", "none");
    go_on(&mut world, 120);
    assert_eq!(world.node(0).taints, []);
}

#[test]
fn a_node_that_can_get_no_further_is_verified_once_and_its_uninstall_not_at_all() {
    let mut world = World::new(1);
    set_gpus(&mut world, "8");
    let packages = json!({
        "driver": package(json!({"uninstall": {"enabled": true}})),
        "child": package(json!({"dependsOn": {"driver": "1.0.0"}})),
    });
    world.apply("r", json!({"verify": verify_gpus(), "packages": packages}));
    world.settle();
    world.fate = hanging("uninstall");
    world.apply("r", json!({"packages": {"driver": {"uninstall": {"apply": true}}, "child": {"version": "2.0.0"}}}));
    world.settle();
    set_gpus(&mut world, "0");
    assert_eq!(go_on(&mut world, 600), "blocked 0/1 DependencyUninstalled");

    world.apply("r", json!({"packages": rebooting()}));
    assert_eq!(
        (go_on(&mut world, 600).as_str(), world.machines["n00"].boots),
        ("blocked 0/1 DependencyUninstalled", 1)
    );
    assert_eq!(world.cordoned(), [""; 0]);
}

#[test]
fn a_node_that_returns_is_not_rebooted_again_for_a_package_that_has_lost_its_files() {
    let mut world = World::new(1);
    let with_files = json!({"kernel": {"configMap": {"a": "1"}}});
    for packages in [rebooting(), with_files, json!({"kernel": {"configMap": null}})] {
        world.apply("r", json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "packages": packages}));
        world.settle();
    }
    for pool in ["other", "gpu"] {
        world.label(0, "pool", pool);
        world.settle();
    }
    assert_eq!((world.summary("r").as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

fn down_in_a_reboot_that_was_called_off(kernel: Value) -> World {
    let mut world = World::new(1);
    world.fate = Box::new(|_, what| if what == "reboot" { Fate::PullError } else { Fate::Succeed });
    world.apply("r", json!({"rebootTimeout": "5m", "packages": rebooting()}));
    world.settle();
    world.apply("r", json!({"packages": {"kernel": kernel}}));
    world.operate();
    // Its last try has worked after all.
    world.fate = hanging("boot");
    power_off(&mut world, "n00");
    world.run(600);
    assert_eq!(world.summary("r"), "in_progress 0/1 NodeNotReady");
    world
}

#[test]
fn a_reboot_that_was_called_off_counts_even_if_the_node_is_back_after_its_timeout() {
    let mut world = down_in_a_reboot_that_was_called_off(json!({"configMap": {"a": "1"}}));
    assert_eq!((go_on(&mut world, 600).as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

#[test]
fn a_reboot_that_was_called_off_counts_even_if_the_node_is_ignored_while_it_is_down() {
    let mut world = down_in_a_reboot_that_was_called_off(json!({"configMap": {"a": "1"}}));
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.run(600);
    go_on(&mut world, 600);
    world.label(0, "skyhook.nvidia.com/ignore", "false");
    assert_eq!((go_on(&mut world, 600).as_str(), world.machines["n00"].boots), ("complete 1/1", 1));
}

#[test]
fn a_step_that_passes_for_one_version_does_not_count_for_another_that_failed_before() {
    let mut world = World::new(1);
    let ask_for = |world: &mut World, version: &str| {
        world.apply("r", json!({"packages": {"tuning": package(json!({"version": version}))}}));
    };
    for (version, fate) in [("1.0.0", Fate::Succeed), ("1.0.1", Fate::Fail), ("1.0.2", Fate::Hang)] {
        world.fate = Box::new(move |_, _| fate);
        ask_for(&mut world, version);
        world.settle();
    }
    // The operator learns of the result and of the edit at once.
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.tick();
    ask_for(&mut world, "1.0.1");
    assert_eq!(go_on(&mut world, 600), "complete 1/1");
    assert_eq!(world.machines["n00"].installed[&("r".into(), "tuning".into())].0, "1.0.1");
}

#[test]
fn a_node_that_is_down_and_needs_nothing_is_let_go_once_it_is_ignored() {
    let mut world = down_in_a_reboot_that_was_called_off(Value::Null);
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.run(600);
    assert_eq!(world.summary("r"), "complete 1/1");
    assert_eq!(json!(world.status("r").run.unwrap().outcomes), json!({"withdrawn": 1}));
}
