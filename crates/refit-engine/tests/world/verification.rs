//! What comes before a node's cordon and before its uncordon: `prePull` and `verify`.

use refit_engine::Resource;
use refit_placement::Resources;
use serde_json::{Value, json};

use crate::cluster::commands::retry;
use crate::cluster::server::merge;
use crate::cluster::tenants::{self, Tenant};
use crate::cluster::{Fate, World, package, rebooting};
use crate::safety;

fn roll_out(world: &mut World, more: Value) {
    let mut spec = json!({"interruptionBudget": {"count": 1}, "packages": rebooting()});
    merge(&mut spec, &more);
    world.apply("r", spec);
    world.settle();
}

fn only(work: &'static str, fate: Fate) -> crate::cluster::Oracle {
    Box::new(move |_, what| if what == work { fate } else { Fate::Succeed })
}

fn stop_at_the_first_failure(world: &mut World) -> Value {
    world.policy(json!({"default": {"budget": {"count": 2}, "strategy": {"exponential": {"failureThreshold": 1}}}}));
    json!({"interruptionBudget": null, "deploymentPolicy": "policy"})
}

#[test]
fn a_slow_or_missing_image_leaves_the_node_in_service_and_unchanged() {
    for (fate, summary) in
        [(Fate::Hang, "in_progress 0/2 PullingImages"), (Fate::PullError, "erroring 0/2 ImagePullFailed")]
    {
        let mut world = World::new(2);
        world.fate = only("pull", fate);
        roll_out(&mut world, json!({"prePull": true, "packages": {"tuning": package(json!({}))}}));
        assert_eq!(world.summary("r"), summary);
        assert!(world.cordoned().is_empty() && world.done.is_empty());
        world.fate = only("", fate);
        world.settle();
        assert_eq!(world.summary("r"), "complete 2/2");
        let pod = world.orders.values().next().unwrap().manifests().1;
        assert_eq!(pod["spec"]["initContainers"][0]["imagePullPolicy"], "IfNotPresent");
    }
}

#[test]
fn a_missing_image_fails_its_batch() {
    let mut world = World::new(6);
    world.fate = only("pull", Fate::PullError);
    let mut spec = stop_at_the_first_failure(&mut world);
    spec["prePull"] = true.into();
    roll_out(&mut world, spec);
    assert_eq!(world.admitted(), ["n00"]);
    assert!(world.status("r").condition("RolloutStopped").is_some());
}

#[test]
fn a_node_with_no_room_for_the_pull_goes_on_without_it() {
    let mut world = World::new(1);
    world.fate = only("pull", Fate::Rejected);
    roll_out(&mut world, json!({"prePull": true}));
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_daemon_set_that_does_not_come_back_fails_the_node_until_it_does() {
    for has_policy in [false, true] {
        let mut world = World::new(6);
        tenants::add(&mut world, Tenant::Daemon);
        world.fate = only("daemon", Fate::Hang);
        let mut spec = if has_policy { stop_at_the_first_failure(&mut world) } else { json!({}) };
        spec["verify"] = json!({"daemonSets": true});
        roll_out(&mut world, spec);
        assert_eq!(world.summary("r"), "in_progress 0/6 Verifying");
        world.run(600);
        assert_eq!(world.summary("r"), "erroring 0/6 VerificationFailed");
        assert_eq!(
            world.status("r").waits[0].message,
            "10m after the change, the pod of DaemonSet shop/daemon-h is missing"
        );
        assert_eq!(world.cordoned(), ["n00"]);
        world.fate = only("", Fate::Hang);
        world.settle();
        retry(&mut world, "r");
        world.settle();
        assert_eq!(world.summary("r"), "complete 6/6");
    }
}

#[test]
fn a_daemon_set_that_was_not_ready_before_is_not_waited_for() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Daemon);
    world.fate = only("daemon", Fate::Hang);
    tenants::stop_daemon(&mut world, "n00");
    roll_out(&mut world, json!({"verify": {"daemonSets": true}}));
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_lost_resource_is_compared_with_the_time_before_the_first_change() {
    let mut world = World::new(1);
    let before = world.node(0).allocatable.clone();
    world.fate = only("boot", Fate::Hang);
    roll_out(&mut world, json!({"verify": {"allocatable": ["cpu"], "timeout": "1m"}}));
    world.change(0, |node| node.allocatable = Resources::default());
    world.fate = only("", Fate::Hang);
    world.settle();
    assert_eq!(world.status("r").waits[0].message, "1m after the change, the node has 0 of cpu allocatable, and had 4");
    roll_out(&mut world, json!({"packages": {"kernel": {"version": "1.0.1"}}}));
    assert_eq!(world.summary("r"), "erroring 0/1 VerificationFailed");
    world.change(0, |node| node.allocatable = before);
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_condition_must_hold_for_a_while() {
    let mut world = World::new(1);
    roll_out(&mut world, json!({"verify": {"nodeConditions": [{"type": "GpuOk", "status": "True"}]}}));
    assert_eq!(world.status("r").waits[0].message, "condition GpuOk is absent, not True");
    world.set_condition("n00", "GpuOk", true);
    world.run(5);
    assert_eq!(world.cordoned(), ["n00"]);
    world.run(10);
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_resource_that_is_back_for_only_a_moment_does_not_pass() {
    let mut world = World::new(1);
    let before = world.node(0).allocatable.clone();
    world.fate = only("boot", Fate::Hang);
    roll_out(&mut world, json!({"verify": {"allocatable": ["cpu"]}}));
    world.fate = only("", Fate::Hang);
    for (allocatable, seconds) in [(Resources::default(), 60), (before, 2), (Resources::default(), 60)] {
        world.change(0, |node| node.allocatable = allocatable);
        world.run(seconds);
    }
    assert_eq!(world.summary("r"), "in_progress 0/1 Verifying");
}

#[test]
fn what_the_first_packages_cost_a_node_is_not_forgotten_when_its_drain_is_released() {
    for (is_lost_before_the_release, summary) in
        [(true, "erroring 0/1 DrainTimeout"), (false, "erroring 0/1 VerificationFailed")]
    {
        let mut world = World::new(1);
        world.add_pod("db", "n00", json!({"metadata": {"labels": {"refuse": ""}}}));
        let spec = json!({
            "packages": {"tuning": package(json!({}))}, "verify": {"allocatable": ["cpu"], "timeout": "1m"},
            "drainConfig": {"timeout": "5m", "onTimeout": "Release"},
        });
        roll_out(&mut world, spec);
        if !is_lost_before_the_release {
            world.run(240);
            assert_eq!(world.cordoned(), [""; 0]);
            world.server.remove(refit_engine::Resource::Pod, "shop/db");
        }
        world.change(0, |node| node.allocatable = Resources::default());
        world.run(600);
        assert_eq!(world.summary("r"), summary);
    }
}

#[test]
fn a_pull_that_never_ends_fails_its_node() {
    let mut world = World::new(1);
    world.fate = only("pull", Fate::Hang);
    roll_out(&mut world, json!({"prePull": true}));
    world.run(3600);
    assert_eq!(world.summary("r"), "erroring 0/1 ImagePullFailed");
}

#[test]
fn a_node_that_failed_only_to_pull_waits_for_the_gates_like_any_other() {
    let mut world = World::new(2);
    world.policy(json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}}));
    world.fate = Box::new(|node, work| if (node, work) == ("n00", "pull") { Fate::PullError } else { Fate::Succeed });
    let spec =
        json!({"interruptionBudget": null, "deploymentPolicy": "policy", "prePull": true, "gates": {"soak": "1h"}});
    roll_out(&mut world, spec);
    world.fate = only("", Fate::Hang);
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/2 Soak");
}

#[test]
fn a_node_that_pulled_under_another_cordon_keeps_its_place_when_that_is_lifted() {
    let mut world = World::new(2);
    (world.safety.budget, world.safety.limits.counts_outages) = (Some(1), true);
    world.change(0, |node| node.unschedulable = true);
    world.safety.foreign_cordons.insert("n00".into());
    world.add_pod("job", "n00", json!({}));
    world.set_condition("n01", "Ready", false);
    safety::look_at_nodes(&mut world);
    let spec = json!({
        "interruptionBudget": null, "updateConfig": {"maxUnavailable": 1}, "prePull": true,
        "podNonInterruptLabels": {"matchLabels": {"app": "job"}},
    });
    roll_out(&mut world, spec);

    // An invalid spec keeps Refit from taking the cordon over at once.
    world.apply("r", json!({"serial": "perhaps"}));
    world.settle();
    world.change(0, |node| node.unschedulable = false);
    world.safety.foreign_cordons.clear();
    safety::look_at_nodes(&mut world);
    world.server.remove(Resource::Pod, "shop/job");
    world.settle();
    assert_eq!(world.cordoned(), [""; 0]);

    world.apply("r", json!({"serial": null}));
    world.settle();
    assert_eq!(world.summary("r"), "blocked 1/2 NodeNotReady");
}
