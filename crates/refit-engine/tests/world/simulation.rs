//! Seeded histories full of faults. `SEEDS=n` or `SEEDS=a..b` runs those; `SEED=n` replays one, with a trace.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use jiff::SignedDuration;
use refit_api::{Flavor, keys};
use refit_engine::{Action, Lane, Object, Outcome, Resource, Settings, Task};
use serde_json::json;

use crate::safety::is_claimed;
use crate::server::merge;
use crate::world::{Fate, World, name, package};

const STEPS: usize = 900;

struct Simulation {
    world: World,
    rng: Rng,
    nodes: usize,
    rollouts: Vec<&'static str>,
    /// Conditional writes of an operator that is gone, which may arrive at any time.
    zombies: Vec<Task>,
    old_nodes: Vec<Object>,
    /// A watch that delivers nothing, and for how many more steps.
    stalled: (Resource, usize),
    edits: usize,
}

impl Simulation {
    fn new(seed: u64, trace: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (nodes, budget, style) = (rng.usize(2..7), rng.usize(1..3), rng.u8(..4));
        let max_unavailable = (style == 3).then(|| budget.to_string().parse().unwrap());
        let mut world = World::with(nodes, Settings { max_unavailable, ..Settings::default() });
        world.traces = trace;
        (world.safety.budget, world.safety.counts_only_cordons) = (Some(budget), style == 2);
        for index in 0..nodes {
            world.add_pod(&format!("web{index}"), &name(index), json!({}));
            if rng.u8(..4) == 0 {
                world.label(index, "node-role.kubernetes.io/control-plane", "");
            }
        }
        world.policy(json!({"default": {"budget": {"count": budget}, "strategy": {"exponential": {}}}}));
        let mut common = [
            json!({"interruptionBudget": {"count": budget}}),
            json!({"updateConfig": {"maxUnavailable": budget, "failureDomain": rng.bool().then_some("zone")}}),
            json!({"deploymentPolicy": "policy"}),
            json!({}),
        ][usize::from(style)]
        .clone();
        if rng.bool() {
            let (from, until) =
                (world.now + SignedDuration::from_secs(rng.i64(0..40)), world.now + SignedDuration::from_secs(60));
            (world.safety.frozen, world.safety.needs_approval) = (Some((from, until)), true);
            let gates =
                json!({"soak": "3s", "approveAfterBatches": [1], "prometheus": [{"url": "http://p", "query": "q"}]});
            let drain = json!({"steerPods": true, "loadBalancerWait": "1s", "surge": true});
            merge(
                &mut common,
                &json!({
                    "gates": gates, "drainConfig": drain, "schedule": {"freezes": [{"from": from, "until": until}]},
                }),
            );
            world.server.put(
                Resource::Deployment,
                "shop/solo",
                json!({"spec": {"replicas": 1}, "status": {"readyReplicas": 2}}),
            );
            let metadata = json!({
                "labels": {"pod-template-hash": "h"},
                "ownerReferences": [{"kind": "ReplicaSet", "name": "solo-h", "controller": true}],
            });
            world.add_pod("solo", &name(0), json!({"metadata": metadata}));
        }
        let rollouts = ["first", "second"][..rng.usize(1..3)].to_vec();
        for rollout in &rollouts {
            let tuning =
                json!({"configMap": {"a": "0"}, "configInterrupts": {"a": {"type": "service", "services": ["x"]}}});
            let parents = if rng.bool() { json!({"tuning": "1.0.0"}) } else { json!({}) };
            let kernel =
                json!({"interrupt": {"type": "reboot"}, "dependsOn": parents, "uninstall": {"enabled": rng.bool()}});
            let mut spec = json!({
                "packages": {"tuning": package(tuning), "kernel": package(kernel)},
                "serial": rng.bool(), "sequencing": if rng.u8(..4) == 0 { "all" } else { "node" },
            });
            merge(&mut spec, &common);
            let flavor = Flavor::ALL[rng.usize(..2)];
            world.say(format_args!("{flavor:?} {rollout} {spec}, MAX_UNAVAILABLE {max_unavailable:?}"));
            world.create(flavor, rollout, spec);
        }
        Self {
            world,
            rng,
            nodes,
            rollouts,
            zombies: Vec::new(),
            old_nodes: Vec::new(),
            stalled: (Resource::Node, 0),
            edits: 0,
        }
    }

    fn step(&mut self) {
        self.stalled.1 = self.stalled.1.saturating_sub(1);
        match self.rng.u8(..100) {
            0..35 => {
                let resources: Vec<_> =
                    self.world.server.watches.iter().filter(|(_, queue)| !queue.is_empty()).map(|(r, _)| *r).collect();
                if let Some(resource) =
                    self.rng.choice(resources).filter(|r| *r != self.stalled.0 || self.stalled.1 == 0)
                {
                    (0..self.rng.usize(1..5)).for_each(|_| _ = self.world.deliver(resource));
                }
            }
            35..70 if !self.world.in_flight.is_empty() => {
                let task = self.world.in_flight.swap_remove(self.rng.usize(..self.world.in_flight.len()));
                let outcome = match self.rng.u8(..20) {
                    0 => Outcome::Failed,
                    1 => (self.world.execute(&task), Outcome::Failed).1,
                    _ => self.world.execute(&task),
                };
                self.world.engine.settle(&task, outcome, self.world.now);
            }
            35..85 => {
                let pods: Vec<_> = self.world.server.all(Resource::Pod).map(|(key, _)| key.clone()).collect();
                self.rng.choose_multiple(pods.iter(), 3).into_iter().for_each(|key| _ = self.world.kubelet(key));
                self.rng
                    .choice(self.world.rebooting.clone())
                    .filter(|_| self.rng.bool())
                    .into_iter()
                    .for_each(|node| self.world.boot(&node));
            }
            85..95 => self.world.now += SignedDuration::from_millis(self.rng.i64(0..2500)),
            _ => self.fault(),
        }
        self.world.decide();
    }

    fn fault(&mut self) {
        let (index, rollout) = (self.rng.usize(..self.nodes), self.rollouts[self.rng.usize(..self.rollouts.len())]);
        let (node, kind) = (name(index), self.rng.u8(..19));
        self.world.say(format_args!("fault {kind} on {node} or {rollout}"));
        let Self { world, rng, .. } = self;
        let Some(stored) = world.server.nodes.get(&node).cloned() else { return world.add_node(index) };
        // No operator can hold back an interrupt that it has just checked and sent.
        let interrupting = world
            .in_flight
            .iter()
            .any(|task| task.lane == Lane::Node(node.clone()) && matches!(task.action, Action::CreatePod(_)))
            || world
                .server
                .all(Resource::Pod)
                .any(|(key, _)| world.orders.get(key).is_some_and(|o| o.interrupt.is_some() && o.node.name == node));
        match kind {
            0 | 1 => {
                let conditional = |task: &Task| matches!(task.action, Action::PatchNode(_) | Action::Write(_));
                self.zombies.extend(world.restart().into_iter().filter(conditional));
            }
            2 | 3 => self.zombies.pop().into_iter().for_each(|task| _ = self.world.execute(&task)),
            4 => self.old_nodes.push(Object::from_node(stored)),
            5 => {
                // A replayed event, as after a relist from a server that lags.
                let caught_up = world.server.watches.get(&Resource::Node).is_none_or(|queue| queue.is_empty());
                if let Some(old) = self.old_nodes.pop().filter(|_| caught_up) {
                    world.engine.observe(old, world.now);
                }
            }
            6 if !world.rebooting.contains(&node) => {
                world.set_condition(&node, "Ready", !stored.is_ready() || rng.bool())
            }
            7 if rng.u8(..3) == 0 => {
                world.server.remove(Resource::Node, &node);
                self.old_nodes.clear();
                world.rebooting.remove(&node);
                world.safety.foreign_cordons.remove(&node);
                let pods = world
                    .server
                    .all(Resource::Pod)
                    .filter(|(key, pod)| key.starts_with("shop/") && pod["spec"]["nodeName"] == node);
                pods.map(|(key, _)| key.clone())
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|key| world.server.remove(Resource::Pod, key));
            }
            8 if !stored.unschedulable && !is_claimed(&stored) => {
                world.safety.foreign_cordons.insert(node);
                world.change(index, |node| node.unschedulable = true);
            }
            9 | 10 if !interrupting => {
                // A pod can also land on a cordoned node: by name, or from a scheduler that lags.
                if kind == 9 {
                    world.safety.foreign_cordons.remove(&node);
                    world.change(index, |node| node.unschedulable = false);
                }
                self.stalled = (Resource::Pod, rng.usize(..60));
                world.add_pod(&format!("late{}", world.server.version), &node, json!({}));
            }
            11 if self.edits < 3 => {
                self.edits += 1;
                let files = json!({"a": self.edits.to_string()});
                let edits = [
                    json!({"kernel": {"version": format!("1.0.{}", self.edits)}}),
                    // The kernel's file calls for no interrupt, so it must not bring another reboot.
                    json!({"tuning": {"configMap": files}, "kernel": {"configMap": files}}),
                ];
                world.apply(rollout, json!({"packages": edits[rng.usize(..2)]}));
            }
            12 => {
                let fate = [Fate::Succeed, Fate::Succeed, Fate::Fail, Fate::Hang, Fate::PullError, Fate::Rejected]
                    [rng.usize(..6)];
                world.fate = Box::new(move |at, _| if at == node { fate } else { Fate::Succeed });
            }
            13 => {
                let pods: Vec<_> = world
                    .server
                    .all(Resource::Pod)
                    .map(|(key, _)| key.clone())
                    .filter(|key| key.starts_with("skyhook/"))
                    .collect();
                rng.choice(pods).into_iter().for_each(|key| world.server.remove(Resource::Pod, &key));
            }
            14 => {
                let Resource::Custom(kind) = world.resource(rollout) else { return };
                world.annotate(
                    rollout,
                    &kind.flavor().key(["pause", "disable"][rng.usize(..2)]),
                    (rng.u8(..4) == 0).then_some("true"),
                );
            }
            15 => world.label(index, "skyhook.nvidia.com/ignore", if rng.u8(..3) == 0 { "true" } else { "false" }),
            16 => world.alert = (rng.u8(..3) == 0).then(|| "firing".into()),
            17 => {
                self.stalled =
                    ([Resource::Node, Resource::ConfigMap, world.resource(rollout)][rng.usize(..3)], rng.usize(..100))
            }
            _ => approve(world, rollout),
        }
    }

    /// Once the faults stop, every rollout completes; once they are deleted, nothing is left.
    fn finish(&mut self) {
        let Self { world, rollouts, .. } = self;
        world.fate = Box::new(|_, _| Fate::Succeed);
        world.alert = None;
        world.say(format_args!("the faults stop"));
        for node in world.server.nodes.clone().into_values() {
            let foreign = world.safety.foreign_cordons.contains(&node.name)
                && !node.annotations.values().any(|text| text.contains("\"drain\""));
            world.server.change_node(&node.name, |node| {
                node.labels.remove("skyhook.nvidia.com/ignore");
                node.unschedulable &= !foreign;
            });
            world.safety.foreign_cordons.retain(|name| *name != node.name || !foreign);
            if !world.rebooting.contains(&node.name) && !node.is_ready() {
                world.set_condition(&node.name, "Ready", true);
            }
        }
        for (rollout, flavor) in rollouts.iter().flat_map(|rollout| Flavor::ALL.map(|flavor| (rollout, flavor))) {
            ["pause", "disable"].iter().for_each(|suffix| world.annotate(rollout, &flavor.key(suffix), None));
        }
        let complete = |world: &World| rollouts.iter().all(|rollout| world.summary(rollout).starts_with("complete"));
        for round in 0..8 {
            world.run(if round < 4 { 400 } else { 25 * 3600 });
            for node in std::mem::take(&mut world.safety.foreign_cordons) {
                let done = !world.server.nodes[&node].annotations.values().any(|text| text.contains("\"drain\""));
                world.server.change_node(&node, |node| node.unschedulable &= !done);
                world.safety.foreign_cordons.extend((!done).then_some(node));
            }
            if complete(world) {
                break;
            }
            rollouts.iter().for_each(|rollout| approve(world, rollout));
        }
        assert!(
            complete(world),
            "stuck: {:?}",
            rollouts.iter().map(|rollout| world.status(rollout).waits).collect::<Vec<_>>()
        );
        let spec = |rollout| &world.server.get(world.resource(rollout), rollout).unwrap()["spec"]["packages"]["kernel"];
        for (index, rollout) in (0..self.nodes)
            .filter(|i| world.server.nodes.contains_key(&name(*i)))
            .flat_map(|i| rollouts.iter().map(move |r| (i, r)))
        {
            let (state, kernel) = (world.state(index, rollout), spec(rollout));
            let rests_at =
                |stage| state.contains(&format!("kernel|{} {stage}/complete", kernel["version"].as_str().unwrap()));
            // A change of its file after the reboot ends with the config stage.
            let reconfigured =
                kernel["configMap"].is_object() && world.done.contains(&(name(index), "kernel post-interrupt".into()));
            let installed = rests_at("post-interrupt") || reconfigured && rests_at("config");
            assert!(installed && world.node(index).boot_id != "first", "{} is not done", name(index));
        }
        rollouts.iter().for_each(|rollout| world.delete(rollout));
        world.run(600);
        assert!(rollouts.iter().all(|rollout| !world.exists(rollout)), "a deletion never ends");
        assert_eq!(world.leftovers(), [""; 0], "leftovers");
        let replicas = world.server.get(Resource::Deployment, "shop/solo").map(|solo| &solo["spec"]["replicas"]);
        assert!(replicas.is_none_or(|replicas| replicas == 1), "a surge was not given back");
    }
}

pub fn approve(world: &mut World, rollout: &str) {
    let status = world.status(rollout);
    if let Some(batch) = status.awaiting_approval {
        world.annotate(rollout, keys::APPROVED, Some(&format!("{}:{batch}", status.revision)));
    }
}

/// Returns what went wrong, if anything.
fn simulate(seed: u64, trace: bool, plant: fn(&mut World)) -> Option<String> {
    let mut simulation = Simulation::new(seed, trace);
    plant(&mut simulation.world);
    let result = catch_unwind(AssertUnwindSafe(|| {
        (0..STEPS).for_each(|_| simulation.step());
        simulation.finish();
    }));
    result.err().map(|panic| {
        panic.downcast_ref::<String>().cloned().unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap().to_string())
    })
}

#[test]
fn every_history_is_safe_and_ends_clean() {
    let number = |text: &str| text.parse::<u64>().expect("write SEED=n, SEEDS=n or SEEDS=a..b");
    let replayed = std::env::var("SEED").ok().map(|text| number(&text));
    let range = std::env::var("SEEDS").unwrap_or("100".into());
    let (first, end) = range.split_once("..").unwrap_or(("0", &range));
    let seeds = replayed.map_or(number(first)..number(end), |seed| seed..seed + 1);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| {
            let seeds = seeds.clone().skip(thread).step_by(threads);
            scope.spawn(move || {
                seeds
                    .filter_map(|seed| Some((seed, simulate(seed, replayed.is_some(), |_| {})?)))
                    .take(5)
                    .collect::<Vec<_>>()
            })
        };
        (0..threads).map(share).collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "replay one with SEED=n: {failures:#?}");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "takes minutes without --release")]
fn planted_bugs_are_caught() {
    let caught = |plant, symptom: &str| {
        (0..400).any(|seed| simulate(seed, false, plant).is_some_and(|failure| failure.contains(symptom)))
    };
    assert!(caught(|world| world.safety.blind_rechecks = true, "undrained"));
    assert!(caught(|world| world.server.ignores_versions = true, "foreign cordon"));
}
