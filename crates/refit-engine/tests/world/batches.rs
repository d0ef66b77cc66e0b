//! Who goes when.

use refit_engine::{Resource, Settings};
use refit_placement::{Effect, Taint};
use serde_json::{Value, json};

use crate::cluster::commands::change_ledger;
use crate::cluster::machines::boot;
use crate::cluster::{Fate, Oracle, World, name, package, rebooting};

fn plain() -> Value {
    json!({"pkg": package(json!({}))})
}

fn under_policy(nodes: usize, count: usize, strategy: Value) -> World {
    let mut world = World::new(nodes);
    world.policy(json!({"default": {"budget": {"count": count}, "strategy": strategy}}));
    world.apply("r", json!({"deploymentPolicy": "policy", "packages": plain()}));
    world
}

fn on(node: usize, fate: Fate) -> Oracle {
    Box::new(move |at, _| if at == name(node) { fate } else { Fate::Succeed })
}

fn numbers(world: &World) -> Vec<(String, u32)> {
    let mut numbers: Vec<_> = world.orders.values().map(|order| (order.node.name.clone(), order.order)).collect();
    numbers.sort();
    numbers.dedup();
    numbers
}

#[test]
fn a_budget_sizes_the_batches() {
    let table = [
        (10, json!({"count": 3}), vec![3, 3, 3, 1]),
        (10, json!({"percent": 25}), vec![2; 5]),
        (2, json!({"count": 0}), vec![1, 1]),
        (50, json!({"percent": 58}), vec![29, 21]),
        (4, json!({}), vec![4]),
    ];
    for (nodes, budget, sizes) in table {
        let mut world = World::new(nodes);
        world.apply("r", json!({"interruptionBudget": budget, "packages": plain()}));
        world.settle();
        let status = &world.status("r").compartment_statuses["__default__"];
        assert_eq!(
            (status.ceiling, status.batch_state.as_ref().unwrap().current_batch as usize),
            (sizes[0], sizes.len())
        );
        assert_eq!(world.take_batch_sizes(), sizes);
    }
}

#[test]
fn strategies_grow_up_to_the_ceiling() {
    let table = [
        (20, 20, json!({"linear": {"delta": 2}}), vec![1, 3, 5, 7, 4]),
        (15, 4, json!({"exponential": {}}), vec![1, 2, 4, 4, 4]),
        (5, 2, json!({"fixed": {"initialBatch": 3}}), vec![2, 2, 1]),
    ];
    for (nodes, ceiling, strategy, sizes) in table {
        let mut world = under_policy(nodes, ceiling, strategy);
        world.settle();
        assert_eq!(world.take_batch_sizes(), sizes);
        (nodes..nodes + 3).for_each(|index| world.add_node(index));
        world.settle();
        assert_eq!(world.take_batch_sizes()[0], sizes[0], "nodes that join start from the first size");
    }
}

#[test]
fn failures_slow_or_stop_a_rollout_below_the_safety_limit() {
    let table = [
        (40, 7, json!({"exponential": {}}), vec![1, 2, 4, 8, 4, 8, 13]),
        (40, 7, json!({"exponential": {"batchThreshold": 80}}), vec![1, 2, 4, 8, 16, 9]),
        (40, 7, json!({"exponential": {"failureThreshold": 1}}), vec![1, 2, 4, 8]),
        (10, 2, json!({"linear": {"initialBatch": 2, "failureThreshold": 1}}), vec![2, 3, 4, 1]),
        (11, 2, json!({"linear": {"initialBatch": 2, "failureThreshold": 1}}), vec![2, 3]),
    ];
    for (nodes, bad, strategy, sizes) in table {
        let mut world = under_policy(nodes, nodes, strategy);
        world.fate = on(bad, Fate::Fail);
        world.settle();
        let stopped = sizes.iter().sum::<usize>() < nodes;
        assert_eq!(
            (world.take_batch_sizes(), world.status("r").condition("RolloutStopped").is_some()),
            (sizes, stopped)
        );
        change_ledger(&mut world, |ledger| ledger.reset_batches("r"));
        world.settle();
        assert_eq!(world.summary("r"), format!("erroring {}/{nodes} StageFailed", nodes - 1));
    }
}

#[test]
fn a_failed_node_that_is_cordoned_counts_against_the_ceiling() {
    let mut world = under_policy(6, 2, json!({"fixed": {"initialBatch": 2}}));
    world.apply("r", json!({"packages": rebooting()}));
    (world.fate, world.safety.budget) = (on(0, Fate::Fail), Some(2));
    world.settle();
    assert_eq!(world.take_batch_sizes(), [2, 1, 1, 1, 1]);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.summary("r"), "complete 6/6");
}

#[test]
fn overlapping_compartments_go_by_strategy_then_ceiling() {
    let mut world = World::new(12);
    let all_but = |name: &str, zone: &str, budget: Value, strategy: Value| {
        json!({
            "name": name, "selector": {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": [zone]}]},
            "budget": budget, "strategy": strategy,
        })
    };
    let compartments = [
        all_but("a", "z0", json!({"percent": 50}), json!({"linear": {}})),
        all_but("b", "z1", json!({"count": 3}), json!({"linear": {}})),
        json!({
            "name": "c", "selector": {"matchLabels": {"name": "n02"}}, "budget": {"count": 20},
            "strategy": {"fixed": {}},
        }),
    ];
    world.policy(json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}, "compartments": compartments}));
    world.apply("r", json!({"deploymentPolicy": "policy", "packages": plain()}));
    world.settle();
    let matched: Vec<_> =
        world.status("r").compartment_statuses.values().map(|c| (c.matched, c.ceiling, c.completed)).collect();
    assert_eq!(matched, [(0, 1, 0), (4, 2, 4), (7, 3, 7), (1, 20, 1)]);
}

#[test]
fn a_batch_is_sticky_and_numbers_are_fixed() {
    let mut world = World::new(5);
    world.fate = on(0, Fate::Hang);
    world.apply("r", json!({"interruptionBudget": {"count": 3}, "packages": rebooting()}));
    world.settle();
    world.restart();
    world.settle();
    let status = world.status("r");
    assert_eq!((Vec::from_iter(status.node_priority.keys().cloned()), status.node_order_offset), (vec![name(0)], 2));
    change_ledger(&mut world, |ledger| ledger.reset_batches("r"));
    world.settle();
    assert!(world.status("r").node_priority.is_empty() && world.status("r").node_order_offset == 0);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.add_node(5);
    world.settle();
    let in_order: Vec<_> = (0..6).map(|i| (name(i), i as u32)).collect();
    assert_eq!(numbers(&world), in_order);
    world.orders.clear();
    world.apply("r", json!({"packages": {"kernel": {"version": "2"}}}));
    world.settle();
    assert_eq!((numbers(&world), world.take_batch_sizes()), (in_order, vec![3; 4]));
}

#[test]
fn every_kind_of_work_goes_through_the_budget() {
    let mut world = World::new(4);
    world.safety.budget = Some(1);
    let kernel =
        json!({"configMap": {"a": "1"}, "configInterrupts": {"a": {"type": "noop"}}, "uninstall": {"enabled": true}});
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    for edit in
        [kernel, json!({"version": "2"}), json!({"configMap": {"a": "2"}}), json!({"uninstall": {"apply": true}})]
    {
        world.apply("r", json!({"packages": {"kernel": edit}}));
        world.settle();
        assert_eq!(world.take_batch_sizes(), [1; 4]);
    }
}

#[test]
fn rollouts_share_budgets_and_go_in_order() {
    for (sequencing, passed) in [("node", "waiting 2/3 EarlierRollout"), ("all", "waiting 0/3 EarlierRollout")] {
        let mut world = World::new(3);
        world.safety.budget = Some(1);
        world.label(0, "skyhook.nvidia.com/ignore", "true");
        world.apply("later", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
        world.apply(
            "sooner",
            json!({
                "priority": 1, "sequencing": sequencing, "interruptionBudget": {"count": 1}, "packages": rebooting(),
            }),
        );
        world.settle();
        assert_eq!([world.summary("sooner"), world.summary("later")], ["blocked 2/3 NodeIgnored", passed]);
        world.annotate("sooner", "skyhook.nvidia.com/disable", Some("true"));
        world.settle();
        assert_eq!(
            [world.summary("sooner"), world.summary("later")],
            ["disabled 0/3 Disabled", "blocked 2/3 NodeIgnored"]
        );
    }
}

#[test]
fn a_shared_cordon_goes_with_its_last_holder() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work.starts_with("kernel post") { Fate::Hang } else { Fate::Succeed });
    world.apply("later", json!({"packages": rebooting()}));
    world.settle();
    world.apply("sooner", json!({"priority": 1, "packages": {"pkg": package(json!({"interrupt": {"type": "noop"}}))}}));
    world.settle();
    assert_eq!(world.summary("sooner"), "in_progress 0/1 OtherPackages");
    world.delete("later");
    world.operate();
    world.fate = Box::new(|_, work| if work == "noop" { Fate::Hang } else { Fate::Succeed });
    world.settle();
    assert!(!world.exists("later") && world.node(0).unschedulable);
}

#[test]
fn nodes_that_cannot_start_take_no_place() {
    let mut world = World::new(6);
    world.change(0, |node| node.taints.push(Taint::new("sla", "high", Effect::NoSchedule)));
    world.change(1, |node| node.taints.push(Taint::new("sla", "950", Effect::NoSchedule)));
    world.change(2, |node| node.taints.push(Taint::new("soft", "", Effect::PreferNoSchedule)));
    world.change(3, |node| node.os = "windows".into());
    world.add_pod("stuck", "n04", json!({"metadata": {"labels": {"refuse": ""}}}));
    let below = json!([{"key": "sla", "operator": "Lt", "value": "990"}]);
    world.apply(
        "r",
        json!({"interruptionBudget": {"count": 1}, "additionalTolerations": below, "packages": rebooting()}),
    );
    world.settle();
    world.label(4, "skyhook.nvidia.com/ignore", "true");
    world.settle();
    let waits: Vec<_> = world.status("r").waits.iter().map(|wait| format!("{} {}", wait.who(), wait.message)).collect();
    assert_eq!(
        waits[0],
        "n00 the taint sla=high:NoSchedule is not tolerated: its value is not an integer, so Gt and Lt do not match"
    );
    assert!(waits[2].starts_with("n03 the node runs windows") && world.cordoned().is_empty());
    assert_eq!(world.summary("r"), "blocked 3/6 TaintNotTolerated");
}

#[test]
fn affinity_selects_and_orders() {
    let mut world = World::new(6);
    let zone = |operator: &str, zone: &str| {
        json!({"matchExpressions": [{
            "key": "zone", "operator": operator, "values": [zone],
        }]})
    };
    let affinity = json!({
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("NotIn", "z1")]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 5, "preference": zone("In", "z2")}],
    });
    world.apply("r", json!({"nodeAffinity": affinity, "interruptionBudget": {"count": 1}, "packages": plain()}));
    world.settle();
    assert_eq!(world.admitted(), ["n02", "n05", "n00", "n03"]);
}

#[test]
fn a_dead_node_uses_up_max_unavailable() {
    for (limit, summary, most) in [(1, "blocked 0/20 NodeNotReady", 0), (3, "blocked 19/20 NodeNotReady", 2)] {
        let mut world = World::new(20);
        world.set_condition("n07", "Ready", false);
        world.safety.budget = Some(most);
        world.apply("r", json!({"updateConfig": {"maxUnavailableValue": limit}, "packages": rebooting()}));
        world.settle();
        assert_eq!(
            (world.summary("r").as_str(), world.status("r").unavailable.unwrap().nodes),
            (summary, vec!["n07 (not Ready)".into()])
        );
        world.safety.budget = Some(limit);
        boot(&mut world, "n07");
        world.settle();
        assert_eq!(world.summary("r"), "complete 20/20");
    }
}

#[test]
fn max_unavailable_alone_is_a_sliding_window() {
    let cluster_wide = Settings { max_unavailable: "25%".parse().ok(), ..Settings::default() };
    for (settings, config) in
        [(Settings::default(), json!({"maxUnavailableValue": 25, "usePercentage": true})), (cluster_wide, json!({}))]
    {
        let mut world = World::with(9, settings);
        (world.fate, world.safety.budget) = (on(0, Fate::Hang), Some(2));
        world.apply("r", json!({"updateConfig": config, "packages": rebooting()}));
        world.settle();
        assert_eq!(world.summary("r"), "in_progress 8/9 StageRunning");
    }
}

#[test]
fn one_failure_domain_and_one_control_plane_node_at_a_time() {
    let mut world = World::new(10);
    world.change(9, |node| _ = node.labels.remove("zone"));
    [0, 3, 4].into_iter().for_each(|index| world.label(index, "node-role.kubernetes.io/control-plane", ""));
    world.apply(
        "r",
        json!({"updateConfig": {"maxUnavailable": "50%", "failureDomain": "zone"}, "packages": rebooting()}),
    );
    for _ in 0..30 {
        world.run(1);
        let zones: std::collections::BTreeSet<_> =
            world.cordoned().iter().map(|node| world.server.nodes[*node].labels.get("zone")).collect();
        assert!(zones.len() <= 1);
    }
    assert_eq!(world.summary("r"), "complete 10/10");
    world.set_condition("n04", "Ready", false);
    world.apply("r", json!({"updateConfig": null, "packages": {"kernel": {"version": "2"}}}));
    world.settle();
    assert_eq!(
        (world.summary("r").as_str(), &*world.status("r").waits[1].message),
        ("blocked 7/10 NodeNotReady", "control-plane nodes go one at a time, and n04 is not Ready")
    );
}

#[test]
fn the_status_of_a_large_rollout_is_bounded() {
    let mut world = World::new(400);
    world.fate = Box::new(|_, _| Fate::Hang);
    world.apply("r", json!({"interruptionBudget": {"count": 2}, "packages": plain()}));
    world.run(3);
    let status = world.status("r");
    assert_eq!((status.node_status.len(), status.node_state.len(), status.waits[0].count), (100, 2, 398));
}

#[test]
fn gauges_count_every_stage_of_the_current_version_alone() {
    let mut world = World::new(5);
    world.fate = Box::new(|node, work| if node < "n03" || work.contains("post") { Fate::Hang } else { Fate::Succeed });
    world.apply("r", json!({"packages": rebooting()}));
    world.settle();
    let packages = |world: &World| world.engine.gauges().remove(0).packages;
    assert_eq!(packages(&world)[0].entries.iter().filter(|entry| entry.1 == refit_api::State::InProgress).count(), 5);
    world.apply("r", json!({"packages": {"kernel": {"version": "2"}}}));
    world.settle();
    assert_eq!(Vec::from_iter(packages(&world).into_iter().map(|package| package.version)), ["2"]);
}

#[test]
fn no_step_starts_under_another_rollouts_reboot() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, work| if work == "reboot" { Fate::Hang } else { Fate::Succeed });
    world.apply("later", json!({"packages": rebooting()}));
    world.settle();
    world.apply("sooner", json!({"priority": 1, "packages": plain()}));
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config"]);
    assert_eq!(world.status("sooner").waits[0].message, "another rollout's interrupt finishes first");
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.take_done(0), ["reboot", "pkg apply+config", "kernel post-interrupt"]);
}

#[test]
fn a_failed_node_in_service_is_not_drained_for_new_work_in_a_freeze() {
    let mut world = under_policy(1, 1, json!({"fixed": {}}));
    world.fate = on(0, Fate::Fail);
    world.settle();
    assert_eq!(world.summary("r"), "erroring 0/1 StageFailed");
    let freeze = json!({"from": world.now, "until": "2028-01-01T00:00:00Z"});
    let packages = json!({"pkg": {"version": "2.0.0", "interrupt": {"type": "reboot"}}});
    world.apply("r", json!({"schedule": {"freezes": [freeze]}, "packages": packages}));
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.cordoned().len()), ("waiting 0/1 Freeze", 0));
}

#[test]
fn a_dead_node_that_is_passed_over_runs_nothing_when_it_returns() {
    let mut world = World::new(2);
    world.fate = on(0, Fate::Hang);
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": plain()}));
    world.settle();
    world.set_condition("n00", "Ready", false);
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.settle();
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.set_condition("n00", "Ready", true);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.take_done(0).len()), ("blocked 1/2 NodeIgnored", 0));
}

#[test]
fn a_step_that_has_no_pod_gives_its_place_to_an_earlier_rollout() {
    let mut world = World::new(2);
    world.refuses_pods = true;
    world.apply("later", json!({"interruptionBudget": {"count": 1}, "packages": plain()}));
    world.settle();
    let spec = json!({"priority": 1, "sequencing": "all", "interruptionBudget": {"count": 1}, "packages": plain()});
    world.apply("sooner", spec);
    world.operate();
    world.refuses_pods = false;
    world.settle();
    assert_eq!([world.summary("sooner"), world.summary("later")], ["complete 2/2"; 2]);
}

#[test]
fn a_retry_under_way_keeps_its_place() {
    let mut world = World::new(2);
    world.fate = on(0, Fate::Rejected);
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "packages": plain()}));
    world.run(3);
    world.fate = on(0, Fate::Hang);
    world.settle();
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.settle();
    assert_eq!(world.take_done(1).len(), 0);
    world.fate = on(0, Fate::Rejected);
    world.settle();
    assert_eq!(world.take_done(1), ["pkg apply+config"]);
}

#[test]
fn a_failed_node_that_someone_uncordons_is_drained_again() {
    let mut world = under_policy(1, 1, json!({"fixed": {}}));
    world.apply("r", json!({"packages": {"pkg": {"interrupt": {"type": "reboot"}}}}));
    world.fate = on(0, Fate::Fail);
    world.settle();
    // The second time, the cordon is all that changes on the node, so no later write has it decided again.
    for (pod, refused) in [("guarded", json!({"refuse": "yes"})), ("late", json!({}))] {
        world.server.remove(Resource::Pod, "shop/guarded");
        world.change(0, |node| node.unschedulable = false);
        world.add_pod(pod, "n00", json!({"metadata": {"labels": refused}}));
        world.settle();
    }
    assert_eq!((world.cordoned(), world.workloads_on("n00")), (vec!["n00"], 0));
}
