//! The cluster and the rollouts that a seed starts with.

use fastrand::Rng;
use jiff::SignedDuration;
use refit_api::Flavor;
use refit_engine::{Resource, Settings};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::cluster::server::merge;
use crate::cluster::tenants::{self, Tenant};
use crate::cluster::{World, machines, name, operator, package, workloads};
use crate::safety::{self, Event};

const ROLES: [&str; 3] = ["control-plane", "master", "etcd"];
const SOAK: SignedDuration = SignedDuration::from_secs(100);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Limit {
    Budget,
    MaxUnavailable,
    Policy,
    ClusterWide,
}

pub struct Setup {
    pub world: World,
    pub nodes: usize,
    /// With the kind and the spec that each was created with.
    pub rollouts: Vec<(&'static str, Flavor, Value)>,
}

pub fn choose(rng: &mut Rng, traces: bool) -> Setup {
    let (nodes, budget) = (rng.usize(2..6), rng.usize(1..3));
    let limit = rng.choice([Limit::Budget, Limit::MaxUnavailable, Limit::Policy, Limit::ClusterWide]).unwrap();
    let settings = Settings {
        max_unavailable: (limit == Limit::ClusterWide).then(|| budget.to_string().parse().unwrap()),
        reapply_on_reboot: rng.u8(..6) == 0,
        ..Settings::default()
    };
    let mut world = World::with(0, settings);
    (world.traces, world.batches, world.safety.budget) = (traces, None, Some(budget));
    world.shutdown = SignedDuration::from_secs(rng.choice([0, 0, 3, 15]).unwrap());
    add_nodes(&mut world, rng, nodes);
    let mut common = json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "rebootTimeout": "5m"});
    merge(&mut common, &limits(&mut world, rng, limit, budget));
    merge(&mut common, &gates(&mut world, rng));
    merge(&mut common, &drains(&mut world, rng));
    merge(&mut common, &unattended(rng));
    merge(&mut common, &ties(&mut world, rng, nodes));
    let names = &["first", "second"][..if rng.u8(..3) == 0 { 2 } else { 1 }];
    let rollouts: Vec<_> = names.iter().map(|name| (*name, Flavor::ALL[rng.usize(..2)], spec(rng, &common))).collect();
    for (name, flavor, spec) in &rollouts {
        world.say(format_args!("{flavor:?} {name} {spec}\n{:?}", world.settings));
        world.create(*flavor, name, spec.clone());
        if spec["packages"]["kernel"]["skipIfChecksPass"] == true && rng.bool() {
            prepare(&mut world, &self::name(rng.usize(..nodes)), name, spec);
        }
        safety::observe(&mut world, Event::Edited(name));
        world.safety.gates.begin_fresh(name);
    }
    Setup { world, nodes, rollouts }
}

/// The machine has come with the rollout's packages.
fn prepare(world: &mut World, node: &str, rollout: &str, spec: &Value) {
    for (package, spec) in spec["packages"].as_object().unwrap() {
        world.preinstall(node, rollout, package, spec);
    }
    machines::boot(world, node);
}

fn add_nodes(world: &mut World, rng: &mut Rng, nodes: usize) {
    let has_control_plane = rng.u8(..3) == 0;
    for index in 0..nodes {
        let mut labels = vec![("zone".to_owned(), format!("z{}", index % 3)), ("pool".into(), "gpu".into())];
        if has_control_plane && rng.bool() {
            labels.push((format!("node-role.kubernetes.io/{}", rng.choice(ROLES).unwrap()), String::new()));
            workloads::set_static_pod(world, &name(index), true);
        }
        world.say(format_args!("{} {labels:?}", name(index)));
        machines::add(world, &name(index), labels.into_iter().collect());
        workloads::add_replica(world, &name(index));
    }
    // No rollout selects it, so evicted pods always have somewhere to go.
    machines::add(world, "spare", Default::default());
    world.replicas = nodes;
}

fn limits(world: &mut World, rng: &mut Rng, limit: Limit, budget: usize) -> Value {
    let checks = &mut world.safety.limits;
    checks.counts_outages = matches!(limit, Limit::MaxUnavailable | Limit::ClusterWide);
    let mut spec = match limit {
        Limit::Budget => json!({"interruptionBudget": {"count": budget}}),
        Limit::MaxUnavailable => {
            checks.one_zone_at_a_time = rng.bool();
            json!({"updateConfig": {"maxUnavailable": budget, "failureDomain": checks.one_zone_at_a_time.then_some("zone")}})
        }
        Limit::Policy => {
            checks.counts_only_cordons = true;
            world.safety.gates.first_batch = Some(1);
            let pace = if rng.bool() { json!({"failureThreshold": 1}) } else { json!({}) };
            world.policy(json!({"default": {"budget": {"count": budget}, "strategy": {"exponential": pace}}}));
            json!({"deploymentPolicy": "policy"})
        }
        Limit::ClusterWide => json!({}),
    };
    if rng.bool() {
        let machines = world.machines.iter();
        let control_plane =
            machines.filter(|(_, machine)| machine.labels.keys().any(|key| key.starts_with("node-role")));
        world.safety.gates.go_first = control_plane.map(|(name, _)| name.clone()).collect();
        spec["updateConfig"]["controlPlaneFirst"] = true.into();
    }
    spec
}

fn gates(world: &mut World, rng: &mut Rng) -> Value {
    let (checks, mut spec) = (&mut world.safety.gates, json!({}));
    if rng.u8(..3) == 0 {
        checks.soak = Some(SOAK);
        spec["gates"]["soak"] = format!("{}s", SOAK.as_secs()).into();
    }
    if rng.u8(..3) == 0 {
        checks.needs_approval = true;
        spec["gates"]["approveAfterBatches"] = json!([1]);
    }
    if rng.u8(..6) == 0 {
        spec["gates"]["prometheus"] = json!([{"url": "http://p", "query": "q"}]);
    }
    if rng.u8(..8) == 0 {
        spec["gates"]["objects"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "spare", "expression": "true"}]);
        spec["gates"]["beforeFirstBatch"] = rng.bool().into();
    }
    if rng.u8(..6) == 0 {
        let from = world.now + SignedDuration::from_secs(rng.i64(-70..30));
        let until = from + SignedDuration::from_secs(200);
        checks.freeze = Some((from, until));
        spec["schedule"] = json!({"freezes": [{"from": from, "until": until}]});
    }
    spec
}

/// Jobs that overlap and may be protected, and zones that start together.
fn ties(world: &mut World, rng: &mut Rng, nodes: usize) -> Value {
    for job in 0..rng.choice([0, 0, 1, 2]).unwrap() {
        for node in (0..nodes).filter(|_| rng.bool()) {
            let labels = json!({"jobset.sigs.k8s.io/jobset-name": format!("job{job}")});
            world.add_pod(&format!("job{job}-{node}"), &name(node), json!({"metadata": {"labels": labels}}));
        }
    }
    let mut spec = json!({});
    if rng.u8(..4) == 0 {
        spec["updateConfig"]["keepTogether"] = "zone".into();
    }
    if rng.u8(..3) == 0 {
        spec["podNonInterruptLabels"] = json!({"matchLabels": {"jobset.sigs.k8s.io/jobset-name": "job0"}});
    }
    spec
}

fn unattended(rng: &mut Rng) -> Value {
    let mut spec = json!({});
    if rng.u8(..4) == 0 {
        spec["onFailure"] = "Rollback".into();
    }
    if rng.u8(..4) == 0 {
        spec["gates"]["timeout"] = "3m".into();
    }
    if rng.u8(..4) == 0 {
        spec["updateConfig"]["skipUnavailable"] = true.into();
    }
    spec
}

fn drains(world: &mut World, rng: &mut Rng) -> Value {
    if rng.u8(..3) == 0 {
        workloads::protect(world);
    }
    let mut spec = json!({});
    if rng.u8(..6) == 0 {
        world.safety.drains.pulls_first = true;
        spec["prePull"] = true.into();
    }
    if rng.u8(..6) == 0 {
        tenants::add(world, Tenant::Daemon);
        // A baseline has only the pods that the operator has seen.
        operator::deliver(world, Resource::Pod, usize::MAX);
        world.safety.drains.verifies_daemons = true;
        spec["verify"] = json!({"daemonSets": true, "allocatable": ["cpu"], "timeout": "2m"});
    }
    if rng.u8(..4) > 0 {
        return spec;
    }
    for tenant in Tenant::iter().filter(|tenant| *tenant != Tenant::Daemon) {
        if rng.bool() {
            tenants::add(world, tenant);
        }
    }
    (world.safety.drains.surges, world.safety.drains.batch_timeout) = (true, Some(SignedDuration::from_secs(90)));
    let rule = json!({"podSelector": {"matchLabels": {"app": "batch"}}, "action": "Wait", "timeout": "90s"});
    spec["drainConfig"] = json!({
        "steerPods": true, "loadBalancerWait": "1s", "surge": true, "rules": [rule],
        "timeout": "2m", "onTimeout": if rng.bool() { "Release" } else { "Fail" },
    });
    spec
}

/// A package `tuning`, whose file restarts a service unless it is a `host` package, and a package `kernel`, which reboots.
fn spec(rng: &mut Rng, common: &Value) -> Value {
    let tuning = json!({"configMap": {"a": "0"}, "configInterrupts": {"a": {"type": "service", "services": ["x"]}}});
    let parents = if rng.bool() { json!({"tuning": "1.0.0"}) } else { json!({}) };
    let kernel =
        json!({"interrupt": {"type": "reboot"}, "dependsOn": parents, "uninstall": {"enabled": rng.u8(..4) == 0}});
    let mut spec = json!({
        "packages": {"tuning": package(tuning), "kernel": package(kernel)},
        "serial": rng.bool(), "sequencing": if rng.u8(..4) == 0 { "all" } else { "node" },
    });
    if rng.u8(..3) == 0 {
        let in_place_of_an_image =
            |host| json!({"image": null, "configMap": null, "configInterrupts": null, "host": host});
        let [tuning, kernel] = [in_place_of_an_image(host("0")), in_place_of_an_image(host("0"))];
        merge(&mut spec["packages"], &json!({"tuning": tuning, "kernel": kernel}));
    }
    if rng.u8(..8) == 0 {
        let tuning = &mut spec["packages"]["tuning"];
        merge(tuning, &json!({"interrupt": {"type": "manual"}, "configInterrupts": null}));
    }
    if rng.u8(..4) == 0 {
        let skips = json!({"skipIfChecksPass": true});
        merge(&mut spec["packages"], &json!({"tuning": skips, "kernel": skips}));
    }
    if rng.u8(..4) == 0 {
        spec["drift"] = json!({"checkEvery": "5m", "repair": rng.u8(..4) > 0});
    }
    merge(&mut spec, common);
    spec
}

pub fn host(edition: &str) -> Value {
    json!({"apply": format!("install {edition}"), "check": "check", "undo": "remove"})
}
