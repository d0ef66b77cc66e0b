//! Once the faults stop, every rollout completes and is true of its hosts. Once they are deleted, nothing is left.

use refit_engine::Resource;

use super::faults;
use super::history::History;
use crate::cluster::server::is_terminating;
use crate::cluster::tenants::{self, Tenant};
use crate::cluster::{World, commands, name};
use crate::safety::{self, has_package};

/// Each round ends where a person is needed: for an approval, or to retry what has failed for good.
const ROUNDS: usize = 12;
/// For each node, apart from evictions.
const MOST_WRITES_A_MINUTE: usize = 4;
/// For each pod. An eviction that is refused is asked for again, but ever more slowly.
const MOST_EVICTIONS_A_MINUTE: usize = 3;

fn is_complete(world: &World, rollout: &str) -> bool {
    world.rollout(rollout).is_some_and(|stored| {
        let is_observed = stored["status"]["observedGeneration"] == stored["metadata"]["generation"];
        let is_whole = ["rollback", "skippedNodes"].iter().all(|field| stored["status"][field].is_null());
        is_observed && is_whole && stored["status"]["status"] == "complete" && !is_terminating(stored)
    })
}

pub fn check(history: &mut History) {
    let rollouts: Vec<_> = history.rollouts.iter().map(|(name, ..)| *name).collect();
    if history.rng.u8(..4) == 0 {
        neglect(&mut history.world, &rollouts);
    }
    complete(history, &rollouts);
    for node in (0..history.nodes).map(name) {
        rollouts.iter().for_each(|rollout| check_host(history, &node, rollout));
    }
    // An uninstall is a whole rollout more, so only some histories end with it.
    if history.rng.u8(..3) == 0 {
        clean_up(&mut history.world, &rollouts);
    }
}

/// Nobody mends anything for hours. By then each node that stands still says why, and the operator is all but silent.
fn neglect(world: &mut World, rollouts: &[&str]) {
    world.say(format_args!("nobody looks"));
    world.run(2 * 3600);
    (world.writes, world.evictions) = (0, Vec::new());
    world.run(600);
    let writes = world.writes - world.evictions.len();
    let most = MOST_WRITES_A_MINUTE * 10 * world.machines.len();
    assert!(writes <= most, "requests without a bound: {writes} in ten minutes");
    let pods = world.server.all(Resource::Pod).filter(|(key, _)| world.evictions.contains(key)).count();
    let (evictions, most) = (world.evictions.len(), MOST_EVICTIONS_A_MINUTE * 10 * pods);
    assert!(evictions <= most, "requests without a bound: {evictions} evictions of {pods} pods in ten minutes");
    for rollout in rollouts.iter().filter(|rollout| world.exists(rollout)) {
        let waits = world.status(rollout).waits;
        for node in world.server.nodes.keys().filter(|node| !waits.iter().any(|wait| wait.nodes.contains(node))) {
            let status = safety::status_of(world, node, rollout);
            assert!(
                matches!(status, None | Some("complete" | "paused" | "disabled")),
                "stands still without a reason: {node} in {rollout}"
            );
        }
    }
}

fn complete(history: &mut History, rollouts: &[&str]) {
    history.world.say(format_args!("the faults stop"));
    for round in 0..ROUNDS {
        faults::mend_surroundings(history);
        (0..history.nodes).for_each(|index| faults::mend_node(history, &name(index)));
        history.recreate_rollouts();
        let world = &mut history.world;
        safety::look_at_nodes(world);
        for rollout in rollouts {
            commands::approve(world, rollout);
            if round % 2 == 1 {
                commands::retry(world, rollout);
                commands::lift_rollback(world, rollout);
            }
        }
        for one_off in history.one_offs.iter().filter(|_| round % 2 == 1) {
            commands::retry(world, one_off);
        }
        run_and_release(world, 400);
        let has_all_nodes = world.server.nodes.len() == world.machines.len();
        let is_clean = history.one_offs.iter().all(|one_off| !world.exists(one_off));
        if has_all_nodes
            && is_clean
            && rollouts.iter().all(|rollout| !has_drift_to_repair(world, rollout))
            && rollouts.iter().all(|rollout| is_complete(world, rollout))
        {
            return;
        }
    }
    let waits: Vec<_> = rollouts
        .iter()
        .map(|rollout| history.world.rollout(rollout).map(|r| r["status"]["waits"].to_string()))
        .collect();
    panic!("stuck: {waits:?}");
}

/// Lets that time pass, and more for as long as there are nodes to release.
fn run_and_release(world: &mut World, seconds: i64) {
    let nodes: Vec<_> = world.machines.keys().cloned().collect();
    world.run(seconds);
    while nodes.iter().filter(|node| commands::release(world, node)).count() > 0 {
        world.run(60);
    }
}

fn has_drift_to_repair(world: &World, rollout: &str) -> bool {
    let selected = world.server.nodes.values().filter(|node| node.labels.contains_key("pool"));
    let mut drifted = selected.flat_map(|node| &world.machines[&node.name].drifted);
    let repairs = world.rollout(rollout).is_some_and(|stored| stored["spec"]["drift"]["repair"] == true);
    repairs && drifted.any(|(of, _)| of == rollout)
}

fn check_host(history: &History, node: &str, rollout: &str) {
    let world = &history.world;
    assert!(!world.safety.is_unverified(node), "left without its checks: {node}");
    if !world.server.nodes[node].labels.contains_key("pool") {
        return;
    }
    for (package, spec) in world.rollout(rollout).unwrap()["spec"]["packages"].as_object().unwrap() {
        assert!(has_package(world, node, rollout, package, spec), "complete without its content: {package} on {node}");
    }
    assert!(world.machines[node].boots > 0, "complete without its reboot: {node}");
    let is_undone = world.machines[node].undone.contains(rollout);
    // A manual interrupt may be a reboot, and what reboots is not applied again for another rollout's reboot.
    let is_manual = world.rollout(rollout).unwrap()["spec"]["packages"]["tuning"]["interrupt"].is_object();
    let must_reapply = world.settings.reapply_on_reboot && !history.unfollowed.contains(node) && !is_manual;
    assert!(!(is_undone && must_reapply), "complete although a reboot undid it: {rollout} on {node}");
}

fn clean_up(world: &mut World, rollouts: &[&str]) {
    rollouts.iter().for_each(|rollout| world.delete(rollout));
    run_and_release(world, 60);
    let are_gone = world.run_until(1000, |world| rollouts.iter().all(|rollout| !world.exists(rollout)));
    assert!(are_gone, "a deletion never ends");
    world.run(60);
    assert_eq!(world.leftovers(), [""; 0], "leftovers");
    assert!(tenants::pods(world, Tenant::Solo).count() <= 1, "a surge was not given back");
}
