//! Which pods a drain evicts, in which order, and what it says when it cannot.

use refit_api::{Flavor, keys};
use refit_engine::Resource;
use serde_json::{Value, json};

use crate::cluster::commands::retry;
use crate::cluster::server::is_terminating;
use crate::cluster::server::merge;
use crate::cluster::tenants::{self, Tenant};
use crate::cluster::{Fate, World, name, package, rebooting};

fn drain_with(world: &mut World, config: Value) {
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "drainConfig": config, "packages": rebooting()}));
    world.settle();
}

fn rule(app: &str, more: Value) -> Value {
    let mut rule = json!({"podSelector": {"matchLabels": {"app": app}}});
    merge(&mut rule, &more);
    rule
}

fn message(world: &World) -> String {
    world.status("r").waits[0].message.clone()
}

fn add_budget(world: &mut World, app: &str, status: Value) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    world.server.put(Resource::Budget, &format!("shop/{app}"), json!({"spec": spec, "status": status}));
}

pub fn stubborn() -> Value {
    json!({"metadata": {"labels": {"refuse": ""}}})
}

#[test]
fn pods_go_by_order_and_critical_ones_last() {
    let mut world = World::new(1);
    let critical = json!({"spec": {"priority": 2_000_000_000}});
    for (pod, more) in
        [("a-dns", critical.clone()), ("b-proxy", json!({})), ("c-plain", json!({})), ("d-first", critical)]
    {
        world.add_pod(pod, "n00", more);
    }
    world.add_pod("cache", "n00", json!({"metadata": {"labels": {"stays": ""}}}));
    let rules = [
        rule("b-proxy", json!({"action": "Evict", "order": 10})),
        rule("d-first", json!({"action": "Evict", "order": -1})),
        rule("cache", json!({"action": "Leave"})),
        rule("cache", json!({"action": "Evict"})),
    ];
    drain_with(&mut world, json!({"rules": rules}));
    assert_eq!(world.evictions, ["shop/d-first", "shop/c-plain", "shop/b-proxy", "shop/a-dns"]);
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_rule_is_only_for_the_namespaces_that_it_selects() {
    for (team, evictions) in [("web", 0), ("ml", 1)] {
        let mut world = World::new(1);
        world.server.put(Resource::Namespace, "shop", json!({"metadata": {"labels": {"team": "web"}}}));
        world.add_pod("cache", "n00", json!({"metadata": {"labels": {"stays": ""}}}));
        drain_with(
            &mut world,
            json!({"rules": [{"namespaceSelector": {"matchLabels": {"team": team}}, "action": "Leave"}]}),
        );
        assert_eq!(world.evictions.len(), evictions, "{team}");
    }
}

#[test]
fn a_pod_is_waited_for_until_its_deadline_which_the_drains_timeout_does_not_cut_short() {
    let mut world = World::new(2);
    world.add_pod("batch", "n00", json!({}));
    drain_with(
        &mut world,
        json!({"timeout": "5m", "rules": [rule("batch", json!({"action": "Wait", "timeout": "2h"}))]}),
    );
    assert_eq!(world.admitted(), ["n01", "n00"]);
    world.run(7000);
    assert_eq!(world.summary("r"), "in_progress 1/2 DrainRule");
    assert_eq!(world.evictions, [""; 0]);
    world.run(200);
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_stubborn_node_is_released_and_tried_again_last_and_not_for_ever() {
    let mut world = World::new(3);
    world.add_pod("db", "n00", stubborn());
    drain_with(&mut world, json!({"timeout": "1m", "onTimeout": "Release"}));
    assert_eq!(world.summary("r"), "blocked 2/3 DrainReleased");
    assert_eq!(world.cordoned(), [""; 0]);
    assert!(message(&world).ends_with("pod shop/db was not evicted: denied by a webhook"), "{}", message(&world));
    world.run(86_400);
    assert_eq!(world.admitted().iter().filter(|node| *node == "n00").count(), 10);
    assert!(message(&world).contains("waits for refit retry"));
    world.server.remove(Resource::Pod, "shop/db");
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.summary("r"), "complete 3/3");
}

#[test]
fn a_node_in_mid_change_is_not_released() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, _| Fate::Hang);
    drain_with(&mut world, json!({"timeout": "1m", "onTimeout": "Release"}));
    world.add_pod("db", "n00", stubborn());
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(world.summary("r"), "erroring 0/1 DrainTimeout");
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn a_new_version_does_not_hide_that_the_last_one_was_half_applied() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, _| Fate::Hang);
    drain_with(&mut world, json!({"timeout": "1m", "onTimeout": "Release"}));
    world.add_pod("db", "n00", stubborn());
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.run(10);
    world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    world.settle();
    assert_eq!(world.summary("r"), "erroring 0/1 DrainTimeout");
    assert_eq!(world.cordoned(), ["n00"]);
}

#[test]
fn an_eviction_that_a_budget_will_refuse_is_asked_for_at_a_slow_rate() {
    let mut world = World::new(1);
    world.add_pod("db", "n00", stubborn());
    add_budget(&mut world, "db", json!({"disruptionsAllowed": 0, "desiredHealthy": 1, "expectedPods": 1}));
    drain_with(&mut world, json!({}));
    world.run(480);
    assert!((15..25).contains(&world.evictions.len()), "{} in ten minutes", world.evictions.len());
}

#[test]
fn two_rollouts_that_drain_one_node_ask_for_each_eviction_once() {
    let mut world = World::new(1);
    world.apply("r", json!({"packages": {"disk": package(json!({"interrupt": {"type": "manual"}}))}}));
    world.settle();
    world.add_pod("db", "n00", stubborn());
    world.apply("earlier", json!({"priority": 1, "packages": rebooting()}));
    world.run(600);
    assert!(["r", "earlier"].iter().all(|rollout| world.summary(rollout).ends_with("EvictionRefused")));
    world.evictions.clear();
    world.run(600);
    assert_eq!(world.evictions.len(), 20);
}

#[test]
fn a_blocked_drain_names_the_cause() {
    let unready = |status: Value| {
        let mut pod = json!({"metadata": {"labels": {"app": "db"}}, "status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        merge(&mut pod["status"], &status);
        pod
    };
    let crashing = unready(json!({"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}));
    let unschedulable = unready(json!({"phase": "Pending", "conditions": [{"reason": "Unschedulable"}]}));
    let failed = json!({"conditions": [{"reason": "SyncFailed", "message": "no scale subresource"}]});
    for (own, other, status, cause) in [
        (json!({}), None, json!({"expectedPods": 1}), "it needs 1 Ready of 1, so it never will"),
        (json!({}), None, failed, "its controller fails: no scale subresource"),
        (json!({}), Some(("n01", crashing.clone())), json!({}), "pod shop/db-1 is in CrashLoopBackOff"),
        (json!({}), Some(("", unschedulable)), json!({}), "pod shop/db-1 cannot be scheduled"),
        (
            crashing,
            None,
            json!({}),
            "the pod is in CrashLoopBackOff, and unhealthyPodEvictionPolicy is not AlwaysAllow",
        ),
    ] {
        let (mut world, mut pod) = (World::new(2), stubborn());
        merge(&mut pod, &own);
        world.add_pod("db", "n00", pod);
        other.into_iter().for_each(|(node, pod)| world.add_pod("db-1", node, pod));
        let mut full = json!({"disruptionsAllowed": 0, "desiredHealthy": 1, "expectedPods": 2});
        merge(&mut full, &status);
        add_budget(&mut world, "db", full);
        drain_with(&mut world, json!({"placement": "Ignore"}));
        assert_eq!(
            message(&world),
            format!("PodDisruptionBudget shop/db allows no disruption of pod shop/db: {cause}")
        );
    }
}

#[test]
fn a_pod_that_keeps_coming_back_is_evicted_a_few_times_and_then_stays() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Pinned);
    world.run(5);
    // Its steps take a while, as real ones do.
    world.fate = Box::new(|_, _| Fate::Hang);
    drain_with(&mut world, json!({"placement": "Ignore"}));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("complete 1/1", 3));
    assert!(
        world.notices.iter().any(|notice| notice.message.starts_with("ReplicaSet shop/pinned-h keeps coming back"))
    );
}

#[test]
fn pods_that_stay_count_against_their_budget() {
    let mut world = World::new(2);
    for index in 0..2 {
        let pod = json!({"metadata": {"labels": {"app": "dns", "stays": ""}}, "spec": {"tolerations": [{"operator": "Exists"}]}});
        world.add_pod(&format!("dns-{index}"), &name(index), pod);
    }
    add_budget(&mut world, "dns", json!({"disruptionsAllowed": 1, "desiredHealthy": 1, "expectedPods": 2}));
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    world.create(Flavor::NodeWright, "r", json!({"interruptionBudget": {"count": 2}, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config", "reboot"]);
    assert_eq!(world.take_done(1), [""; 0]);
    assert!(message(&world).contains("cannot spare pod shop/dns-1, which stays on the node"));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("complete 2/2", 0));
}

#[test]
fn a_surge_leaves_the_deployment_alone_and_is_undone_if_the_drain_is() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Solo);
    let before = world.server.get(Resource::Deployment, "shop/solo").cloned();
    drain_with(&mut world, json!({"surge": true}));
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("in_progress 0/1 Surge", 0));
    world.delete("r");
    world.restart();
    world.settle();
    let pods: Vec<_> = tenants::pods(&world, Tenant::Solo).map(|(_, pod)| &pod["metadata"]["labels"]).collect();
    assert_eq!(pods, [&json!({"app": "solo", "pod-template-hash": "h"})]);
    assert_eq!(world.server.get(Resource::Deployment, "shop/solo").cloned(), before);
}

#[test]
fn a_replacement_that_lands_on_the_same_node_replaces_nothing() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Solo);
    let (_, only) = tenants::pods(&world, Tenant::Solo).next().unwrap();
    let replacement = only.clone();
    drain_with(&mut world, json!({"surge": true}));
    world.server.put(Resource::Pod, "shop/solo-2", replacement);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("in_progress 0/1 Surge", 0));
}

fn replaced_on_another_drained_node() -> World {
    let mut world = World::new(2);
    tenants::add(&mut world, Tenant::Solo);
    let (_, only) = tenants::pods(&world, Tenant::Solo).next().unwrap();
    let mut replacement = only.clone();
    replacement["spec"]["nodeName"] = "n01".into();
    world.add_pod("stubborn", "n01", stubborn());
    world.apply("r", json!({"drainConfig": {"surge": true, "placement": "Ignore"}, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.cordoned(), ["n00", "n01"]);
    world.server.put(Resource::Pod, "shop/solo-2", replacement);
    world
}

#[test]
fn a_replacement_that_lands_on_another_drained_node_replaces_nothing() {
    let mut world = replaced_on_another_drained_node();
    world.settle();
    assert!(world.evictions.iter().all(|key| key == "shop/stubborn"), "{:?}", world.evictions);
}

#[test]
fn a_surge_that_is_called_off_keeps_its_pod_if_the_replacement_is_on_a_drained_node() {
    let mut world = replaced_on_another_drained_node();
    let is_there = |world: &World| {
        let mut pods = tenants::pods(world, Tenant::Solo);
        pods.any(|(_, pod)| pod["spec"]["nodeName"] == "n00" && !is_terminating(pod))
    };
    assert!(is_there(&world));
    world.label(0, "skyhook.nvidia.com/ignore", "true");
    world.operate();
    assert!(is_there(&world));
}

#[test]
fn a_surge_ends_once_a_replacement_that_keeps_coming_back_is_left_to_stay() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Pinned);
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "pinned"}}});
    world.server.put(Resource::Deployment, "shop/pinned", json!({"spec": spec}));
    drain_with(&mut world, json!({"surge": true}));
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_replica_that_an_earlier_release_has_added_is_taken_back() {
    let mut world = World::new(1);
    let surged = json!({"metadata": {"annotations": {keys::SURGE: "shop/solo-1 uid"}}, "spec": {"replicas": 2}});
    world.server.put(Resource::Deployment, "shop/solo", surged);
    world.settle();
    let stored = world.server.get(Resource::Deployment, "shop/solo").unwrap();
    assert_eq!((&stored["spec"]["replicas"], &stored["metadata"]["annotations"]), (&json!(1), &json!({})));
}

#[test]
fn no_drain_starts_for_a_package_that_cannot_fit() {
    let mut world = World::new(1);
    let requests = |cpu: &str| json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]});
    let daemon =
        json!({"labels": {"stays": ""}, "ownerReferences": [{"kind": "DaemonSet", "name": "d", "controller": true}]});
    world.add_pod("daemon", "n00", json!({"metadata": daemon, "spec": requests("3")}));
    world.add_pod("web", "n00", json!({"spec": requests("1")}));
    let resources = json!({"cpuRequest": "1500m", "cpuLimit": "2", "memoryRequest": "1Mi", "memoryLimit": "1Mi"});
    let kernel = package(json!({"interrupt": {"type": "reboot"}, "resources": resources}));
    world.apply("r", json!({"packages": {"kernel": kernel}}));
    world.settle();
    assert_eq!(message(&world), "package kernel requests 1.5 of cpu, and the node, even drained, has 1 free");
    assert_eq!(world.cordoned(), [""; 0]);
    world.server.remove(Resource::Pod, "shop/daemon");
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn repair_tools_are_kept_away_while_the_node_is_out() {
    const NVSENTINEL: &str = "k8saas.nvidia.com/ManagedByNVSentinel";
    const MEDIK8S: &str = "remediation.medik8s.io/exclude-from-remediation";
    let mut world = World::new(1);
    let labels = |world: &World| [NVSENTINEL, MEDIK8S].map(|key| world.node(0).labels.get(key).cloned());
    world.label(0, NVSENTINEL, "true");
    world.fate = Box::new(|_, _| Fate::Hang);
    drain_with(&mut world, json!({}));
    assert_eq!(labels(&world), [Some("false".into()), Some("true".into())]);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!(labels(&world), [Some("true".into()), None]);
}

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[test]
fn a_pod_that_stays_by_default_goes_if_its_budget_has_too_few_elsewhere() {
    let mut world = World::new(1);
    let toleration = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    world.add_pod("dns", "n00", json!({"spec": {"tolerations": toleration}}));
    add_budget(&mut world, "dns", json!({"disruptionsAllowed": 1, "desiredHealthy": 1, "expectedPods": 2}));
    drain_with(&mut world, json!({}));
    assert_eq!(world.evictions, ["shop/dns"]);
    assert_eq!(world.summary("r"), "complete 1/1");
}

#[test]
fn a_pod_is_not_evicted_while_another_of_its_budget_goes_down_with_its_node() {
    let mut world = World::new(2);
    world.add_pod("primary", "n00", labelled(json!({"app": "db", "stays": ""})));
    world.add_pod("replica", "n01", labelled(json!({"app": "db"})));
    add_budget(&mut world, "db", json!({"disruptionsAllowed": 1, "desiredHealthy": 1, "expectedPods": 2}));
    world.fate = Box::new(|_, work| if work == "boot" { Fate::Hang } else { Fate::Succeed });
    let rules = json!([{"podSelector": {"matchLabels": {"stays": ""}}, "action": "Leave"}]);
    world.apply("r", json!({"drainConfig": {"rules": rules, "placement": "Ignore"}, "packages": rebooting()}));
    world.settle();
    assert_eq!(world.take_done(0), ["kernel apply+config", "reboot"]);
    assert_eq!(world.evictions, [""; 0]);
}

#[test]
fn a_pod_that_is_waited_for_never_stays_however_often_it_comes_back() {
    let mut world = World::new(1);
    tenants::add(&mut world, Tenant::Pinned);
    drain_with(&mut world, json!({"placement": "Ignore", "rules": [rule("pinned", json!({"action": "Wait"}))]}));
    for _ in 0..5 {
        let key = tenants::pods(&world, Tenant::Pinned).next().unwrap().0.clone();
        world.server.remove(Resource::Pod, &key);
        world.tick();
        world.settle();
    }
    assert_eq!(world.summary("r"), "in_progress 0/1 DrainRule");
}

#[test]
fn a_stream_of_pods_with_owners_of_their_own_is_not_evicted_for_ever() {
    let mut world = World::new(1);
    world.fate = Box::new(|_, _| Fate::Hang);
    drain_with(&mut world, json!({}));
    for index in 0..50 {
        world.add_pod(&format!("runner{index}"), "n00", labelled(json!({"stays": ""})));
        world.run(5);
    }
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("complete 1/1", 34));
}

#[test]
fn a_pause_does_not_use_up_the_drains_time() {
    let mut world = World::new(1);
    world.add_pod("db", "n00", stubborn());
    drain_with(&mut world, json!({"timeout": "5m"}));
    world.annotate("r", "skyhook.nvidia.com/pause", Some("true"));
    world.run(600);
    world.annotate("r", "skyhook.nvidia.com/pause", None);
    world.settle();
    assert_eq!(world.summary("r"), "in_progress 0/1 EvictionRefused");
}

#[test]
fn a_surge_takes_no_other_deployments_pod_for_the_replacement() {
    let mut world = World::new(2);
    world.change(1, |node| node.unschedulable = true);
    world.safety.foreign_cordons.insert(name(1));
    tenants::add(&mut world, Tenant::Solo);
    let owner = json!([{"kind": "ReplicaSet", "name": "solo-canary-c", "controller": true}]);
    let labels = json!({"app": "solo", "pod-template-hash": "c"});
    world.add_pod("canary", "n01", json!({"metadata": {"labels": labels, "ownerReferences": owner}}));
    drain_with(&mut world, json!({"surge": true, "placement": "Ignore"}));
    assert_eq!((world.summary("r").as_str(), world.evictions.len()), ("in_progress 0/2 Surge", 0));
}

#[test]
fn a_deployment_that_forbids_a_second_pod_gets_none() {
    for strategy in [json!({"type": "Recreate"}), json!({"rollingUpdate": {"maxSurge": 0}})] {
        let mut world = World::new(1);
        tenants::add(&mut world, Tenant::Solo);
        world.server.patch(Resource::Deployment, "shop/solo", &json!({"spec": {"strategy": strategy}}));
        drain_with(&mut world, json!({"surge": true}));
        assert_eq!(world.summary("r"), "complete 1/1", "{strategy}");
    }
}
