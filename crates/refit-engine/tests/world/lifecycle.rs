//! One node's way through its packages.

use refit_api::{Flavor, Progress};
use refit_engine::{Action, Reply, Resource, Settings, Task};
use serde_json::{Value, json};

use crate::cluster::machines::boot;
use crate::cluster::{Fate, Oracle, World, operator, package, rebooting};
use crate::safety::{has_package, status_of};

pub fn service(services: &[&str]) -> Value {
    json!({"type": "service", "services": services})
}

pub fn started(packages: Value) -> World {
    let mut world = World::new(1);
    world.apply("r", json!({"packages": packages}));
    world.settle();
    world
}

/// What runs after an edit of the packages, which must complete.
pub fn after(world: &mut World, packages: Value) -> Vec<String> {
    world.done.clear();
    world.apply("r", json!({"packages": packages}));
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
    world.take_done(0)
}

pub fn failing(what: &'static str, fate: Fate) -> Oracle {
    Box::new(move |_, work| if work.contains(what) { fate } else { Fate::Succeed })
}

#[test]
fn an_install_leaves_skyhooks_state_and_a_finished_cluster_is_not_written_to() {
    let mut world = started(json!({"tuning": package(json!({"image": "registry:5000/pkg:old"}))}));
    let state = concat!(
        r#"{"tuning|1.0.0":{"name":"tuning","version":"1.0.0","image":"registry:5000/pkg","#,
        r#""stage":"config","state":"complete"}}"#
    );
    assert_eq!(world.node(0).annotations["skyhook.nvidia.com/nodeState_r"], state);
    assert_eq!(world.node(0).labels["skyhook.nvidia.com/status_r"], "complete");
    assert_eq!(world.status("r").condition("Ready").unwrap().message, "1/1 nodes complete (n00)");
    let writes = world.writes;
    world.change(0, |_| {});
    world.restart();
    world.run(7200);
    assert_eq!(world.writes, writes);
    assert_eq!(after(&mut world, json!({"tuning": {"env": [{"name": "A"}]}})), [""; 0]);
    assert_eq!(world.status("r").observed_generation, 2);
}

#[test]
fn interrupts_merge_and_wait_for_every_sharer() {
    let mut world = World::new(1);
    world.fate = failing("zeb apply", Fate::Hang);
    let packages = json!({
        "dax": package(json!({"interrupt": service(&["foobar", "containerd"])})),
        "zeb": package(json!({"interrupt": service(&["cron", "foobar"])})),
    });
    world.apply("r", json!({"packages": packages}));
    world.settle();
    assert_eq!(world.take_done(0), ["dax apply+config"]);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(
        world.take_done(0),
        ["zeb apply+config", "service containerd,cron,foobar", "dax post-interrupt", "zeb post-interrupt"]
    );
    let raised = json!({
        "dax": {"version": "2", "interrupt": {"type": "restartAllServices"}},
        "zeb": {"version": "2", "interrupt": {"type": "reboot"}},
    });
    assert_eq!(after(&mut world, raised)[2..], ["reboot", "dax post-interrupt", "zeb post-interrupt"]);
}

#[test]
fn a_package_waits_for_all_its_parents_and_a_root_can_run_again() {
    let on = |parents: &[&str]| {
        package(json!({
            "dependsOn": parents.iter().map(|name| (*name, "1.0.0")).collect::<Value>(), "configMap": {"k": "1"},
        }))
    };
    let mut world = World::new(1);
    world.fate = failing("cc", Fate::Hang);
    world.apply(
        "r",
        json!({"packages": {
            "aa": on(&[]), "bb": on(&["aa"]), "cc": on(&["aa"]), "dd": on(&["bb", "cc"]), "ee": on(&["dd"]),
        }}),
    );
    world.settle();
    assert_eq!(world.take_done(0), ["aa apply+config", "bb apply+config"]);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(after(&mut world, json!({"aa": {"configMap": {"k": "2"}}})), ["aa config"]);
}

#[test]
fn serial_runs_one_package_at_a_time_on_all_nodes_at_once() {
    let mut world = World::new(2);
    world.apply("r", json!({"serial": true, "packages": {"aa": package(json!({})), "bb": package(json!({}))}}));
    world.operate();
    assert_eq!([world.state(0, "r"), world.state(1, "r")], ["aa|1.0.0 apply/in_progress"; 2]);
    world.settle();
    assert_eq!(world.take_done(1), ["aa apply+config", "bb apply+config"]);
}

#[test]
fn versions_go_up_and_down() {
    let mut world = started(rebooting());
    world.safety.allows_reruns = true;
    assert_eq!(
        after(&mut world, json!({"kernel": {"version": "2.0"}})),
        ["kernel upgrade+config", "reboot", "kernel post-interrupt"]
    );
    assert_eq!(world.state(0, "r"), "kernel|2.0 post-interrupt/complete");
    assert_eq!(
        after(&mut world, json!({"kernel": {"version": "1.5.0"}})),
        ["kernel apply+config", "reboot", "kernel post-interrupt"]
    );
    assert_eq!(world.state(0, "r"), "kernel|1.5.0 post-interrupt/complete, kernel|2.0 post-interrupt/complete");
    assert_eq!(after(&mut world, json!({"kernel": null})), [""; 0]);
}

#[test]
fn a_config_change_runs_the_interrupts_of_its_keys() {
    let interrupts = json!({"*.conf": service(&["a"]), "boot.conf": {"type": "reboot"}});
    let files = json!({"x.conf": "1", "y.conf": "1", "boot.conf": "1", "notes.txt": "1"});
    let mut world = started(json!({
        "pkg": package(json!({"configMap": files, "configInterrupts": interrupts, "interrupt": {"type": "noop"}})),
    }));
    let table = [
        (json!({"x.conf": "2"}), vec!["pkg config", "service a", "pkg post-interrupt"]),
        (json!({"boot.conf": "2"}), vec!["pkg config", "reboot", "pkg post-interrupt"]),
        (json!({"y.conf": null}), vec!["pkg config", "service a", "pkg post-interrupt"]),
        (json!({"notes.txt": "2"}), vec!["pkg config"]),
    ];
    for (change, expected) in table {
        assert_eq!(after(&mut world, json!({"pkg": {"configMap": change}})), expected);
    }
    assert_eq!(world.status("r").config_updates["pkg"], ["notes.txt"]);
    world.add_node(1);
    world.settle();
    assert_eq!(world.take_done(1), ["pkg apply+config", "noop", "pkg post-interrupt"]);
}

#[test]
fn files_that_change_under_a_pod_and_change_back_are_given_again() {
    let files = |text: &str| json!({"packages": {"pkg": package(json!({"configMap": {"a": text}}))}});
    let mut world = World::new(1);
    world.is_kubelet_idle = true;
    world.apply("r", files("first"));
    world.run(5);
    // The node cannot store that its pod is overtaken.
    (world.refused_name, world.is_kubelet_idle) = (Some("n00".into()), false);
    for text in ["second", "first"] {
        world.apply("r", files(text));
        world.run(5);
    }
    world.refused_name = None;
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
    assert!(has_package(&world, "n00", "r", "pkg", &files("first")["packages"]["pkg"]));
}

#[test]
fn a_first_and_a_removed_config_map_are_changes() {
    let mut world = started(json!({"pkg": package(json!({}))}));
    assert_eq!(after(&mut world, json!({"pkg": {"configMap": {"a": "1"}}})), ["pkg config"]);
    assert_eq!(after(&mut world, json!({"pkg": {"configMap": null}})), ["pkg config"]);
    assert!(world.server.get(Resource::ConfigMap, "skyhook/r-pkg-1.0.0").is_none());
}

#[test]
fn a_repaired_config_reaches_the_failing_node_and_the_rest_still_apply() {
    let mut world = World::new(2);
    world.fate = failing("pkg", Fate::Fail);
    world.apply(
        "r",
        json!({"interruptionBudget": {"count": 1}, "packages": {"pkg": package(json!({"configMap": {"a": "bad"}}))}}),
    );
    world.settle();
    assert_eq!(world.summary("r"), "erroring 0/2 StageFailed");
    world.apply("r", json!({"packages": {"pkg": {"configMap": {"a": "good"}}}}));
    world.operate();
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!([world.take_done(0), world.take_done(1)], [["pkg apply+config"]; 2]);
}

#[test]
fn an_interrupt_added_later_drains_first() {
    let mut world = started(json!({"pkg": package(json!({}))}));
    world.add_pod("web", "n00", json!({}));
    assert_eq!(after(&mut world, json!({"pkg": {"interrupt": {"type": "reboot"}}})), ["reboot", "pkg post-interrupt"]);
    assert_eq!(after(&mut world, json!({"pkg": {"interrupt": null}})), ["pkg apply+config"]);
}

#[test]
fn a_lost_pod_resumes_its_stage_and_a_reset_interrupts_again() {
    let mut world = World::new(1);
    world.fate = failing("post-interrupt", Fate::Hang);
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    world.remove_package_pods();
    world.fate = Box::new(|_, _| Fate::Succeed);
    assert_eq!(after(&mut world, json!({})), ["kernel post-interrupt"]);
    world.safety.allows_reruns = true;
    world.change(0, |node| _ = node.annotations.remove("skyhook.nvidia.com/nodeState_r"));
    assert_eq!(after(&mut world, json!({})), ["kernel apply+config", "reboot", "kernel post-interrupt"]);
}

#[test]
fn pods_that_cannot_start_are_failures_with_a_cause() {
    let mut world = World::new(1);
    world.fate = failing("pkg", Fate::PullError);
    world.apply("r", json!({"packages": {"pkg": package(json!({}))}}));
    world.run(20);
    assert_eq!(world.summary("r"), "in_progress 0/1 PodPending");
    world.run(40);
    assert_eq!(world.summary("r"), "erroring 0/1 ImagePullFailed");
    world.fate = failing("pkg", Fate::Rejected);
    world.run(3);
    assert!(world.status("r").waits[0].message.contains("OutOfcpu"));
    world.fate = Box::new(|_, _| Fate::Succeed);
    assert_eq!(after(&mut world, json!({})), ["pkg apply+config"]);
}

#[test]
fn a_crash_looping_pod_gets_the_operators_new_settings() {
    let mut world = World::new(1);
    world.fate = failing("pkg", Fate::Fail);
    world.apply("r", json!({"packages": {"pkg": package(json!({}))}}));
    world.settle();
    world.settings.copy_dir_root = "/data".into();
    world.restart();
    world.settle();
    let pods: Vec<_> = world.server.all(Resource::Pod).map(|(key, _)| world.orders[key].manifests().1).collect();
    assert!(
        matches!(&pods[..], [pod] if pod["spec"]["containers"][0]["args"][2].as_str().unwrap().starts_with("/data/r/"))
    );
}

#[test]
fn a_node_that_leaves_and_a_rollout_removed_by_force_are_cleaned_up() {
    let mut world = World::new(2);
    world.fate = failing("kernel", Fate::Fail);
    world.change(1, |node| _ = node.annotations.insert("skyhook.nvidia.com/autoTaint_r".into(), "true".into()));
    world.apply("r", json!({
        "packages": rebooting(), "nodeSelectors": {"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]},
    }));
    world.settle();
    world.label(0, "out", "");
    world.settle();
    assert_eq!(world.cordoned(), ["n00", "n01"], "it has begun to change, so it stays");
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.settle();
    assert_eq!(world.cordoned(), ["n01"]);
    world.server.remove(world.resource("r"), "r");
    world.settle();
    assert_eq!(world.leftovers(), ["skyhook.nvidia.com/autoTaint_r"]);
}

#[test]
fn bad_objects_stall_only_themselves() {
    let mut world = World::new(2);
    world.change(0, |node| _ = node.annotations.insert("skyhook.nvidia.com/nodeState_good".into(), "{oops".into()));
    let looped = |other: &str| package(json!({"dependsOn": {other: "1.0.0"}}));
    world.apply("a-cycle", json!({"packages": {"aa": looped("bb"), "bb": looped("aa")}}));
    world.apply("b-garbage", json!({"priority": "high"}));
    world.apply("good", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.summary("good"), "erroring 1/2 NodeStateMalformed");
    assert_eq!(world.node(0).annotations["skyhook.nvidia.com/nodeState_good"], "{oops");
    let ready = |rollout| {
        world.status(rollout).condition("Ready").map(|ready| format!("{} {}", ready.reason, ready.message)).unwrap()
    };
    assert_eq!(ready("a-cycle"), "InvalidSpec spec.packages.aa.dependsOn: dependency cycle: aa -> bb -> aa");
    assert!(ready("b-garbage").starts_with("InvalidSpec spec.priority"));
}

#[test]
fn a_reboot_reapplies_all_that_did_not_ask_for_it() {
    let mut world = World::with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    world.safety.allows_reruns = true;
    world.apply("early", json!({"packages": {"pkg": package(json!({}))}}));
    world.apply("r", json!({"packages": rebooting()}));
    for _ in 0..2 {
        world.settle();
        assert_eq!(
            world.take_done(0),
            ["pkg apply+config", "kernel apply+config", "reboot", "pkg apply+config", "kernel post-interrupt"]
        );
        boot(&mut world, "n00");
    }
}

#[test]
fn the_runtime_taint_holds_a_new_node_until_it_is_finished() {
    for flavor in Flavor::ALL {
        let mut world = World::new(1);
        world.fate = failing("kernel", Fate::Hang);
        world.create(flavor, "plain", json!({"priority": 1, "packages": {"pkg": package(json!({}))}}));
        let spec = json!({
            "runtimeRequired": true, "autoTaintNewNodes": true, "runtimeRequiredCordonAfter": true,
            "packages": rebooting(),
        });
        world.create(flavor, "r", spec);
        world.settle();
        assert_eq!(
            (world.summary("plain").as_str(), &world.node(0).taints[..]),
            ("complete 1/1", &[flavor.default_runtime_taint()][..])
        );
        world.fate = Box::new(|_, _| Fate::Succeed);
        world.settle();
        assert!(world.node(0).taints.is_empty() && world.node(0).unschedulable);
        world.change(0, |node| node.unschedulable = false);
        world.settle();
        assert!(!world.node(0).annotations.contains_key(&flavor.key("runtimeRequiredCordon")));
    }
}

#[test]
fn a_nodewright_gives_a_stage_limited_attempts_and_time() {
    for fate in [Fate::Fail, Fate::Hang] {
        let mut world = World::new(1);
        world.fate = failing("pkg", fate);
        world.create(Flavor::NodeWright, "r", json!({"packages": {"pkg": package(json!({"stageTimeout": "2s"}))}}));
        world.run(6);
        assert_eq!(
            (world.state(0, "r").as_str(), world.status("r").status),
            ("pkg|1.0.0 apply/erroring", Some(Progress::InProgress))
        );
        world.run(3600);
        assert_eq!((world.orders.len(), world.summary("r").as_str()), (4, "erroring 0/1 StageFailed"));
        assert_eq!(world.node(0).labels["nodewright.nvidia.com/status"], "erroring");
        world.fate = Box::new(|_, _| Fate::Succeed);
        assert_eq!(after(&mut world, json!({"pkg": {"image": "example.com/mended"}})), ["pkg apply+config"]);
        assert_eq!(world.node(0).labels["nodewright.nvidia.com/bootstrapped"], "true");
    }
}

#[test]
fn a_pause_stops_a_nodewrights_pod_and_not_a_skyhooks() {
    for (flavor, pods) in [(Flavor::Skyhook, 1), (Flavor::NodeWright, 0)] {
        let mut world = World::new(1);
        world.fate = failing("kernel", Fate::Hang);
        world.create(flavor, "r", json!({"packages": rebooting()}));
        world.settle();
        world.annotate("r", &flavor.key("pause"), Some("true"));
        world.settle();
        assert_eq!((world.server.all(Resource::Pod).count(), world.summary("r").as_str()), (pods, "paused 0/1 Paused"));
        world.fate = Box::new(|_, _| Fate::Succeed);
        world.settle();
        assert!(world.take_done(0).len() == pods && world.node(0).unschedulable);
    }
}

#[test]
fn a_package_that_an_earlier_rollout_left_gets_the_files_that_it_is_given_later() {
    let mut world = World::new(1);
    world.apply("r", json!({"packages": {"pkg": package(json!({}))}}));
    world.settle();
    world.delete("r");
    world.settle();
    world.apply("r", json!({"packages": {"other": package(json!({}))}}));
    world.settle();
    world.done.clear();
    world.apply("r", json!({"packages": {"pkg": package(json!({"configMap": {"a": "1"}}))}}));
    world.settle();
    assert_eq!(world.take_done(0), ["pkg config"]);
}

#[test]
fn a_node_that_is_let_go_after_its_reboot_is_not_rebooted_again() {
    let mut world = World::new(1);
    world.fate = failing("boot", Fate::Hang);
    world.apply("r", json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "packages": rebooting()}));
    world.settle();
    boot(&mut world, "n00");
    world.set_condition("n00", "Ready", false);
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.label(0, "pool", "none");
    world.settle();
    world.done.clear();
    world.set_condition("n00", "Ready", true);
    world.label(0, "skyhook.nvidia.com/ignore", "false");
    world.label(0, "pool", "gpu");
    world.settle();
    assert_eq!(world.take_done(0), ["kernel post-interrupt"]);
}

/// The patch that ends the turn gets no answer, and someone deletes the finished pod. Returns that patch.
fn end_a_turn_unanswered() -> (World, Task) {
    let mut world = World::new(1);
    world.fate = failing("tuning", Fate::Hang);
    world.apply("r", json!({"packages": {"tuning": package(json!({}))}}));
    world.settle();
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.tick();
    operator::deliver(&mut world, Resource::Pod, usize::MAX);
    world.decide();
    let patch = world.in_flight.extract_if(.., |task| matches!(task.action, Action::PatchNode(_))).next().unwrap();
    world.engine.settle(&patch, Reply::Failed, world.now);
    let pod = world.orders.keys().next().unwrap().clone();
    world.server.remove(Resource::Pod, &pod);
    (world, patch)
}

#[test]
fn a_step_is_not_run_again_on_a_view_that_a_failed_patch_puts_in_doubt() {
    let (mut world, patch) = end_a_turn_unanswered();
    operator::execute(&mut world, &patch);
    world.server.watches.remove(&Resource::Node);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.take_done(0).len()), ("complete 1/1", 1));
}

#[test]
fn a_patch_that_lands_late_does_not_end_a_turn_whose_step_runs_again() {
    let (mut world, patch) = end_a_turn_unanswered();
    world.fate = failing("tuning", Fate::Hang);
    world.run(10);
    operator::execute(&mut world, &patch);
    world.operate();
    assert_eq!(status_of(&world, "n00", "r"), Some("in_progress"));
}
