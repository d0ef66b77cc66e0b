//! Drains, reboots, schedules and gates: everything that makes a node wait.

use refit_api::Flavor;
use refit_engine::{Milestone, Resource};
use serde_json::{Value, json};

use crate::cluster::commands::approve;
use crate::cluster::machines::boot;
use crate::cluster::server::merge;
use crate::cluster::{Fate, World, rebooting};

fn one_by_one(nodes: usize, more: Value) -> World {
    let mut world = World::new(nodes);
    let mut spec = json!({"interruptionBudget": {"count": 1}, "packages": rebooting()});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world
}

fn after(world: &mut World, seconds: i64) -> String {
    world.run(seconds);
    world.summary("r")
}

#[test]
fn a_reboot_needs_a_new_boot_id_in_time() {
    for (stuck, fate) in [("reboot", Fate::NoReboot), ("boot", Fate::Hang)] {
        let mut world = one_by_one(2, json!({"rebootTimeout": "10m"}));
        world.fate = Box::new(move |_, work| if work == stuck { fate } else { Fate::Succeed });
        assert_eq!(after(&mut world, 500), "in_progress 0/2 Rebooting");
        assert_eq!(after(&mut world, 200), "erroring 0/2 RebootTimeout");
        assert_eq!((world.cordoned(), world.done.len()), (vec!["n00"], 2));
        world.fate = Box::new(|_, _| Fate::Succeed);
        boot(&mut world, "n00");
        assert_eq!(after(&mut world, 60), "complete 2/2");
    }
}

#[test]
fn a_refused_eviction_is_shown_and_a_new_uid_counts_as_gone() {
    let mut world = one_by_one(1, json!({}));
    world.add_pod("db-0", "n00", json!({"metadata": {"labels": {"refuse": ""}}}));
    assert_eq!(after(&mut world, 60), "in_progress 0/1 EvictionRefused");
    assert_eq!(world.status("r").waits[0].message, "pod shop/db-0 was not evicted: denied by a webhook");
    world.server.remove(Resource::Pod, "shop/db-0");
    world.add_pod("db-0", "elsewhere", json!({}));
    assert_eq!(after(&mut world, 60), "complete 1/1");
}

#[test]
fn a_nodewright_drain_can_be_blocked_and_time_out() {
    let mut world = World::new(1);
    world.add_pod("cache", "n00", json!({"spec": {"volumes": [{"emptyDir": {}}]}}));
    world.create(
        Flavor::NodeWright,
        "r",
        json!({"drainConfig": {"deleteEmptyDirData": false, "timeout": "5m"}, "packages": rebooting()}),
    );
    assert_eq!(after(&mut world, 60), "in_progress 0/1 EmptyDirData");
    assert_eq!(world.status("r").condition("DrainBlocked").unwrap().reason, "EmptyDirData");
    assert!(world.node(0).annotations["nodewright.nvidia.com/drainBlocked_r"].contains("cache"));
    assert_eq!(after(&mut world, 300), "erroring 0/1 DrainTimeout");
    assert!(world.notices.iter().any(|notice| notice.reason == "Drain" && notice.warning));
    world.server.remove(Resource::Pod, "shop/cache");
    assert_eq!(after(&mut world, 60), "complete 1/1");
}

#[test]
fn a_node_with_a_protected_pod_goes_last() {
    let mut world = one_by_one(3, json!({"podNonInterruptLabels": {"matchLabels": {"app": "job"}}}));
    world.add_pod("job", "n00", json!({}));
    assert_eq!(after(&mut world, 7 * 86_400), "waiting 2/3 NonInterruptPod");
    assert!(world.status("r").waits[0].message.contains("shop/job") && world.workloads_on("n00") == 1);
    world.server.remove(Resource::Pod, "shop/job");
    assert_eq!(after(&mut world, 60), "complete 3/3");
}

#[test]
fn a_node_that_waits_for_a_protected_pod_after_a_package_has_run_is_in_progress() {
    let mut world = World::new(1);
    world.add_pod("job", "n00", json!({}));
    let packages = json!({
        "first": {"image": "i", "version": "1.0.0"},
        "then": {"image": "i", "version": "1.0.0", "dependsOn": {"first": "1.0.0"}, "interrupt": {"type": "reboot"}},
    });
    world.apply("r", json!({"podNonInterruptLabels": {"matchLabels": {"app": "job"}}, "packages": packages}));
    assert_eq!(after(&mut world, 600), "in_progress 0/1 NonInterruptPod");
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn placement_orders_or_holds_the_nodes_whose_pods_do_not_fit() {
    for (placement, order) in [("Ignore", vec!["n00", "n01"]), ("Prefer", vec!["n01", "n00"]), ("Require", vec!["n01"])]
    {
        let mut world = one_by_one(2, json!({"drainConfig": {"placement": placement}}));
        world.add_pod("pinned", "n00", json!({"spec": {"nodeSelector": {"zone": "z0"}}}));
        world.settle();
        assert_eq!(world.admitted(), order);
        if placement == "Require" {
            let message = "pod shop/pinned has nowhere to go: 0/2 nodes fit: \
                1 is cordoned, 1 does not match its node selector or affinity";
            assert!(world.status("r").waits[0].message == message && world.cordoned().is_empty());
            world.add_node(3);
            assert_eq!(after(&mut world, 60), "complete 3/3");
        }
    }
}

#[test]
fn soak_starts_again_when_a_finished_node_falters() {
    let mut world = one_by_one(2, json!({"gates": {"soak": "60s"}}));
    assert_eq!(after(&mut world, 30), "waiting 1/2 Soak");
    world.set_condition("n00", "Ready", false);
    world.run(10);
    world.restart();
    world.set_condition("n00", "Ready", true);
    assert_eq!(after(&mut world, 59), "waiting 1/2 Soak");
    assert_eq!(after(&mut world, 6), "complete 2/2");
}

#[test]
fn a_window_keeps_local_time_across_a_clock_change() {
    let schedule = json!({"timeZone": "Europe/Berlin", "windows": [{"start": "0 21 * * FRI", "duration": "8h"}]});
    let table = [
        ("2027-03-26T00:00:00Z", Some("2027-03-26T20:00:00Z")),
        ("2027-03-27T00:00:00Z", None),
        ("2027-03-27T04:00:00Z", Some("2027-04-02T19:00:00Z")),
        ("2027-04-02T19:00:00Z", None),
    ];
    for (now, opening) in table {
        let mut world = one_by_one(1, json!({"schedule": schedule}));
        world.now = now.parse().unwrap();
        let expected = if opening.is_some() { "waiting 0/1 OutsideWindow" } else { "complete 1/1" };
        assert_eq!(
            (after(&mut world, 60).as_str(), world.status("r").next_window),
            (expected, opening.map(|at| at.parse().unwrap()))
        );
    }
}

#[test]
fn a_window_takes_only_the_nodes_that_fit_and_the_untouched_go_first_next_time() {
    let schedule = json!({
        "windows": [{"start": "0 12 * * *", "duration": "270s"}],
        "freezes": [{"from": "2027-03-02T00:00:00Z", "until": "2027-03-03T00:00:00Z"}],
    });
    let mut world = one_by_one(10, json!({"schedule": schedule, "drainConfig": {"loadBalancerWait": "59s"}}));
    assert_eq!(after(&mut world, 3600), "waiting 4/10 OutsideWindow");
    assert_eq!(world.status("r").next_window, "2027-03-03T12:00:00Z".parse().ok());
    world.apply("r", json!({"packages": {"kernel": {"version": "2"}}}));
    world.run(2 * 86_400);
    assert_eq!(world.admitted()[4..], ["n04", "n05", "n06", "n07"]);
}

#[test]
fn an_approval_is_for_one_revision() {
    let mut world = one_by_one(3, json!({"gates": {"approveAfterBatches": [1]}}));
    assert_eq!(after(&mut world, 60), "waiting 1/3 ApprovalRequired");
    approve(&mut world, "r");
    world.apply("r", json!({"packages": {"kernel": {"version": "2"}}}));
    world.restart();
    assert_eq!(after(&mut world, 60), "waiting 1/3 ApprovalRequired");
    approve(&mut world, "r");
    assert_eq!(after(&mut world, 60), "complete 3/3");
    let milestones: Vec<_> = world.notices.iter().filter_map(|notice| notice.milestone).collect();
    assert_eq!(
        (&milestones[..2], milestones.last()),
        (&[Milestone::Start, Milestone::Hold][..], Some(&Milestone::Completion))
    );
}

#[test]
fn conditions_and_alerts_hold_after_the_canary() {
    let gates = json!({
        "nodeConditions": [{"type": "KernelDeadlock", "status": "False"}],
        "prometheus": [{"url": "http://p", "query": "q"}],
    });
    let mut world = one_by_one(2, json!({"gates": gates}));
    world.alert = Some("firing".into());
    assert_eq!(after(&mut world, 60), "waiting 1/2 NodeConditionGate");
    world.set_condition("n00", "KernelDeadlock", false);
    world.restart();
    assert_eq!(after(&mut world, 60), "waiting 1/2 PrometheusGate");
    world.alert = None;
    assert_eq!(after(&mut world, 10), "complete 2/2");
}

#[test]
fn a_reboot_waits_a_while_for_volumes_that_no_pod_holds() {
    for (held, waits) in [(false, true), (true, false)] {
        let mut world = one_by_one(1, json!({}));
        world.server.put(
            Resource::Attachment,
            "va",
            json!({"spec": {"nodeName": "n00", "source": {"persistentVolumeName": "pv"}}}),
        );
        world.server.put(
            Resource::Claim,
            "system/data",
            json!({"spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}}),
        );
        let volumes = json!([{"persistentVolumeClaim": {"claimName": if held { "data" } else { "other" }}}]);
        let daemon = json!({
            "metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}, "spec": {"nodeName": "n00", "volumes": volumes},
        });
        world.server.put(Resource::Pod, "system/daemon", daemon);
        assert_eq!(after(&mut world, 100) == "in_progress 0/1 VolumeDetach", waits);
        assert_eq!(after(&mut world, 30), "complete 1/1");
    }
}

#[test]
fn marks_go_and_what_was_there_stays() {
    let (excluded, shield) = (
        "node.kubernetes.io/exclude-from-external-load-balancers",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    );
    let mut world = one_by_one(2, json!({"drainConfig": {"loadBalancerWait": "20s", "steerPods": true}}));
    world.label(1, excluded, "");
    world.change(0, |node| _ = node.annotations.insert(shield.into(), "false".into()));
    world.add_pod("web", "n00", json!({}));
    assert_eq!(after(&mut world, 15), "in_progress 0/2 LoadBalancerWait");
    let node = world.node(0);
    assert_eq!(
        [&node.labels[excluded], &node.annotations[shield], &node.annotations["karpenter.sh/do-not-disrupt"]],
        ["true"; 3]
    );
    assert_eq!(
        ["MaintenanceInProgress", "DrainInProgress", "Drained"].map(|kind| &*node.condition(kind).unwrap().status),
        ["True", "True", "False"]
    );
    assert!(world.notices.iter().any(|notice| notice.message.starts_with("LoadBalancerWait")));
    assert_eq!((world.workloads_on("n00"), world.node(1).taints.len()), (1, 1));
    world.settle();
    world.delete("r");
    world.settle();
    assert_eq!(
        (world.leftovers(), &*world.node(0).annotations[shield]),
        (vec![shield.into(), excluded.into()], "false")
    );
}

#[test]
fn a_node_that_its_package_breaks_keeps_its_place() {
    for flavor in Flavor::ALL {
        let mut world = World::new(2);
        let fate = if flavor == Flavor::Skyhook { Fate::Fail } else { Fate::Hang };
        world.fate = Box::new(move |_, _| fate);
        world.create(
            flavor,
            "r",
            json!({"interruptionBudget": {"count": 1}, "packages": {"pkg": crate::cluster::package(json!({}))}}),
        );
        world.run(10);
        match flavor {
            Flavor::Skyhook => world.change(0, |node| node.taints.push("disk-pressure:NoSchedule".parse().unwrap())),
            Flavor::NodeWright => world.set_condition("n00", "Ready", false),
        }
        world.run(86_400);
        assert_eq!(world.take_batch_sizes(), [1]);
    }
}

#[test]
fn a_node_uncordoned_in_a_pause_is_not_interrupted_and_keeps_a_later_cordon() {
    let mut world = one_by_one(1, json!({}));
    world.fate = Box::new(|_, work| if work == "reboot" { Fate::PullError } else { Fate::Succeed });
    world.run(10);
    world.annotate("r", "skyhook.nvidia.com/pause", Some("true"));
    world.run(10);
    world.change(0, |node| node.unschedulable = false);
    world.operate();
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(10);
    world.change(0, |node| node.unschedulable = true);
    world.annotate("r", "skyhook.nvidia.com/pause", None);
    assert_eq!((after(&mut world, 60).as_str(), world.cordoned()), ("complete 1/1", vec!["n00"]));
}

#[test]
fn a_failed_interrupt_does_not_hold_a_deletion() {
    let mut world =
        one_by_one(1, json!({"packages": {"kernel": {"interrupt": {"type": "noop"}, "uninstall": {"enabled": true}}}}));
    world.fate = Box::new(|_, work| if work == "noop" { Fate::Fail } else { Fate::Succeed });
    assert_eq!(after(&mut world, 60), "erroring 0/1 StageFailed");
    world.delete("r");
    world.run(60);
    assert_eq!(world.take_done(0), ["kernel apply+config", "kernel uninstall"]);
}

#[test]
fn a_passing_taint_after_the_reboot_does_not_end_the_turn() {
    let mut world = one_by_one(2, json!({}));
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.run(10);
    world.change(0, |node| node.taints.push("node.kubernetes.io/network-unavailable:NoSchedule".parse().unwrap()));
    boot(&mut world, "n00");
    world.run(10);
    assert!(world.status("r").node_priority.contains_key("n00"));
}

#[test]
fn a_refused_pod_is_shown_and_asked_for_ever_more_seldom() {
    let mut world = one_by_one(1, json!({}));
    world.refuses_pods = true;
    assert_eq!(after(&mut world, 300), "erroring 0/1 RequestRefused");
    assert!(world.writes < 40, "{}", world.writes);
    world.refuses_pods = false;
    assert_eq!(after(&mut world, 60), "complete 1/1");
}

#[test]
fn the_longest_name_gives_valid_keys() {
    let keys = refit_api::NodeKey::ALL.map(|key| Flavor::NodeWright.node_key(key, &"n".repeat(53)));
    assert!(keys.iter().all(|key| refit_placement::is_label_key(key)), "{keys:?}");
}

#[test]
fn one_blocked_node_does_not_make_a_rollout_in_its_soak_blocked() {
    let mut world = World::new(3);
    world.set_condition("n02", "Ready", false);
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "gates": {"soak": "1h"}, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/3 NodeNotReady");
    world.run(4000);
    assert_eq!(world.summary("r"), "blocked 2/3 NodeNotReady");
}

#[test]
fn a_drains_time_does_not_run_while_the_control_plane_cannot_spare_its_node() {
    let mut world = one_by_one(2, json!({"drainConfig": {"timeout": "10m"}}));
    (0..2).for_each(|index| world.label(index, "node-role.kubernetes.io/control-plane", ""));
    world.add_pod("stubborn", "n00", json!({"metadata": {"labels": {"refuse": ""}}}));
    assert_eq!(after(&mut world, 60), "in_progress 0/2 EvictionRefused");
    world.set_condition("n01", "Ready", false);
    world.run(900);
    world.set_condition("n01", "Ready", true);
    assert_eq!(after(&mut world, 540), "in_progress 0/2 EvictionRefused");
    assert_eq!(after(&mut world, 120), "erroring 0/2 DrainTimeout");
}

#[test]
fn a_drained_node_keeps_its_marks_while_its_record_cannot_be_read() {
    let mut world = one_by_one(1, json!({"drainConfig": {"loadBalancerWait": "1s"}}));
    world.fate = Box::new(|_, work| if work.contains("apply") { Fate::Hang } else { Fate::Succeed });
    world.settle();
    let marks = |world: &World| {
        let node = world.node(0);
        let is_excluded = node.labels.contains_key("node.kubernetes.io/exclude-from-external-load-balancers");
        [node.annotations.contains_key("karpenter.sh/do-not-disrupt"), is_excluded, node.condition("Drained").is_some()]
    };
    assert_eq!(marks(&world), [true; 3]);
    world.change(0, |node| _ = node.annotations.insert("refit.dev/record_r".into(), r#"{"format": 9}"#.into()));
    assert_eq!(after(&mut world, 60), "erroring 0/1 NodeStateMalformed");
    assert_eq!(marks(&world), [true; 3]);
}
