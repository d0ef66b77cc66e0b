//! When nodes may start: freezes, soaks, approvals, the first batch of a run, and the control plane first.
//!
//! A node starts a little after it is admitted, and only the start can be seen. So once a gate has shut,
//! the rest of the batch that was admitted before may still start, and no more.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::keys;
use refit_engine::Resource;
use serde_json::Value;

use super::{
    Event, Pair, START_LAG, Safety, WATCH_LAG, changes, has_claim, is_claimed_by, is_ignored, is_one_off, status_of,
};
use crate::cluster::World;
use crate::cluster::kubelet::Work;
use crate::cluster::machines::content_of;
use crate::cluster::server::is_terminating;

#[derive(Default)]
pub struct Gates {
    pub freeze: Option<(Timestamp, Timestamp)>,
    pub soak: Option<SignedDuration>,
    /// After the first batch.
    pub needs_approval: bool,
    pub first_batch: Option<usize>,
    /// Control-plane nodes that the rollouts have selected throughout, if they go first.
    pub go_first: BTreeSet<String>,
    runs: BTreeMap<String, Run>,
}

impl Gates {
    /// The rollout's run begins with no node admitted.
    pub fn begin_fresh(&mut self, rollout: &str) {
        self.runs.entry(rollout.into()).or_default().is_fresh = true;
    }
}

/// One pass of a rollout over the nodes.
#[derive(Default)]
struct Run {
    permission: Permission,
    /// It began while no node was admitted, so it starts with a first batch.
    is_fresh: bool,
    /// A reset has begun it in the ledger, which the operator has not written since.
    is_just_reset: bool,
    started: BTreeSet<String>,
    canaries: Vec<Canary>,
    /// One of its canaries has been through its soak.
    has_soaked: bool,
    /// The machine that has each number.
    numbers: BTreeMap<u32, String>,
}

impl Run {
    fn is_unused_rollback(&self) -> bool {
        self.permission == Permission::Waived && self.started.is_empty()
    }

    /// A machine that leaves unfinished may never have taken the step that number 0 takes for all.
    fn give_back_zero(&mut self, machine: &str) {
        self.numbers.retain(|number, owner| *number > 0 || owner != machine);
    }
}

#[derive(Default, PartialEq)]
enum Permission {
    #[default]
    None,
    Approved,
    /// A rollback passes the gates.
    Waived,
}

/// A node that has finished, and so has shut the gates.
struct Canary {
    node: String,
    finished: Timestamp,
    /// It was deleted in its soak.
    is_gone: bool,
    /// The rollout has let go of it since, so only the ledger knows when it finished.
    has_left: bool,
    /// The nodes that have started since.
    followers: BTreeSet<String>,
}

pub fn observe(safety: &mut Safety, world: &World, event: Event) {
    let gates = &mut safety.gates;
    // With no node left to start, a gate has nothing to hold.
    for (rollout, run) in gates.runs.iter_mut().filter(|(_, run)| !run.canaries.is_empty()) {
        let mut selected = world.server.nodes.values().filter(|node| node.labels.contains_key("pool"));
        run.canaries.retain(|canary| !is_ignored(world, &canary.node));
        let is_completed_now = |node: &str| match event {
            Event::Patching(patch) if patch.name == node => {
                changes(patch, "status").any(|change| change == (rollout, Some("complete")))
            }
            _ => false,
        };
        // Ignored and skipped nodes may still be let in, so they count as left to start until a canary has passed.
        let has_soaked = |canary: &Canary| gates.soak.is_some_and(|soak| canary.finished + soak <= world.now);
        run.has_soaked |= run.canaries.iter().any(has_soaked);
        let is_proven = run.has_soaked && !(gates.needs_approval && run.permission == Permission::None);
        // A pause hides that a node has finished.
        let is_done_unshown = |node: &str| {
            status_of(world, node, rollout) == Some("paused") && has_content(world, &(node.into(), rollout.clone()))
        };
        let is_done = |node: &str| {
            status_of(world, node, rollout) == Some("complete")
                || is_completed_now(node)
                || is_proven && (is_ignored(world, node) || is_skipped(world, node, rollout) || is_done_unshown(node))
        };
        if selected.all(|node| is_done(&node.name)) {
            run.canaries.clear();
        }
    }
    match event {
        // The operator may see the rollback only after the reset.
        Event::Reset(rollout) if gates.runs.get(rollout).is_some_and(Run::is_unused_rollback) => {}
        Event::Edited(rollout) | Event::Recreated(rollout) | Event::Reset(rollout) => {
            let (is_fresh, is_just_reset) = (is_at_rest(world, rollout), matches!(event, Event::Reset(_)));
            gates.runs.insert(rollout.into(), Run { is_fresh, is_just_reset, ..Run::default() });
        }
        Event::StateStored => gates.runs.values_mut().for_each(|run| run.is_just_reset = false),
        Event::RolledBack(rollout) => {
            gates.runs.insert(rollout.into(), Run { permission: Permission::Waived, ..Run::default() });
        }
        Event::Approved(rollout) => {
            let run = gates.runs.entry(rollout.into()).or_default();
            if run.permission == Permission::None {
                run.permission = Permission::Approved;
            }
        }
        Event::Retried(rollout) => {
            let canaries = &mut gates.runs.entry(rollout.into()).or_default().canaries;
            canaries.retain(|canary| !canary.is_gone && world.server.nodes.contains_key(&canary.node));
        }
        Event::StateLost => {
            for run in gates.runs.values_mut() {
                run.is_fresh = false;
                run.numbers.clear();
                run.canaries.retain(|canary| !canary.is_gone && !canary.has_left && is_selected(world, &canary.node));
            }
        }
        // Its batch may be over before the node shows it.
        Event::Misbehaved(rollout) => gates.runs.entry(rollout.into()).or_default().is_fresh = false,
        Event::Patching(patch) => {
            if is_ignored(world, &patch.name) {
                gates.runs.values_mut().for_each(|run| run.give_back_zero(&world.machines[&patch.name].id));
            }
            // A pause hides that a node has finished, but not its uncordon.
            for (rollout, _) in changes(patch, "cordon").filter(|(_, claim)| claim.is_none()) {
                let run = gates.runs.entry(rollout.into()).or_default();
                run.is_fresh = false;
                // An earlier rollout hides that a drain's timeout has released it.
                let record = patch.annotations.get(&keys::record(rollout)).and_then(Option::as_ref);
                if record.is_some_and(|record| record.contains(r#""release":"#)) {
                    run.give_back_zero(&world.machines[&patch.name].id);
                }
            }
            for (rollout, state) in changes(patch, "nodeState") {
                gates.runs.entry(rollout.into()).or_default().is_fresh &=
                    !state.is_some_and(|s| s.contains("erroring"));
            }
            for (rollout, status) in changes(patch, "status") {
                let run = gates.runs.entry(rollout.into()).or_default();
                run.is_fresh &= status != Some("erroring");
                // A machine that has come back, and has the packages, is judged as it is now.
                run.canaries
                    .retain(|canary| !(canary.is_gone && canary.node == patch.name && status == Some("complete")));
                // Without the ledger, a canary that is to run again cannot be told from a node that was reset.
                run.canaries
                    .retain(|canary| !(safety.is_state_lost && canary.node == patch.name && status == Some("waiting")));
                for canary in run.canaries.iter_mut().filter(|canary| canary.node == patch.name) {
                    canary.has_left |= status.is_none();
                }
                if matches!(status, None | Some("blocked")) {
                    run.give_back_zero(&world.machines[&patch.name].id);
                }
            }
        }
        // Without the ledger, a canary that its reboot makes run again cannot be told from a node that was reset.
        Event::Booted(node) if safety.is_state_lost && world.settings.reapply_on_reboot => {
            gates.runs.values_mut().for_each(|run| run.canaries.retain(|canary| canary.node != node));
        }
        Event::NodeDeleted(node) => {
            note_deletion(gates, world, node);
            // Until the ledger is rebuilt, only the Node tells that it was a canary.
            for run in gates.runs.values_mut().filter(|_| safety.is_state_lost) {
                run.canaries.retain(|canary| canary.node != node);
            }
        }
        Event::Creating(work) => check_number(safety, world, work),
        _ => {}
    }
}

fn is_selected(world: &World, node: &str) -> bool {
    world.server.nodes.get(node).is_some_and(|node| node.labels.contains_key("pool"))
}

/// Whether `skipUnavailable` lets the rollout complete without the node.
fn is_skipped(world: &World, node: &str, rollout: &str) -> bool {
    let skips = world.rollout(rollout).is_some_and(|stored| stored["spec"]["updateConfig"]["skipUnavailable"] == true);
    let stored = &world.server.nodes[node];
    let is_out_of_reach = !stored.is_ready() || stored.unschedulable && !has_claim(world, node);
    skips && is_out_of_reach && !is_claimed_by(world, node, rollout)
}

fn has_drained_too_long(world: &World, node: &str, rollout: &str) -> Option<bool> {
    let timeout: SignedDuration = world.rollout(rollout)?["spec"]["drainConfig"]["timeout"].as_str()?.parse().ok()?;
    let key = format!("/drainStart_{rollout}");
    let (_, began) = world.server.nodes[node].annotations.iter().find(|(other, _)| other.ends_with(&key))?;
    Some(began.parse::<Timestamp>().unwrap() + timeout <= world.now)
}

/// A node that is ignored, has failed while it is down, or has run out of time may leave its batch before it shows that.
fn is_at_work(world: &World, node: &str, rollout: &str) -> bool {
    let is_late = || has_drained_too_long(world, node, rollout) == Some(true);
    let may_have_left = || is_ignored(world, node) || !world.server.nodes[node].is_ready() || is_late();
    is_selected(world, node) && status_of(world, node, rollout) == Some("in_progress") && !may_have_left()
}

/// No node is admitted or about to be, and the operator has seen everything.
fn is_at_rest(world: &World, rollout: &str) -> bool {
    let Some(status) = world.rollout(rollout).map(|stored| &stored["status"]) else { return false };
    let is_held = status["status"] == "complete" || status["awaitingApproval"].is_number();
    let is_idle = |node: &String| matches!(status_of(world, node, rollout), None | Some("complete" | "waiting"));
    is_held && world.in_flight.is_empty() && world.server.watches.is_empty() && world.server.nodes.keys().all(is_idle)
}

fn note_deletion(gates: &mut Gates, world: &World, node: &str) {
    gates.go_first.remove(node);
    for run in gates.runs.values_mut() {
        run.started.remove(node);
        run.give_back_zero(&world.machines[node].id);
        for canary in &mut run.canaries {
            canary.followers.remove(node);
            canary.is_gone |=
                canary.node == node && gates.soak.is_some_and(|soak| canary.finished + soak > world.now + WATCH_LAG);
        }
    }
}

/// Whether the machine has what the rollout's spec now asks for.
fn has_content(world: &World, (node, rollout): &Pair) -> bool {
    let packages = world.rollout(rollout).and_then(|stored| stored["spec"]["packages"].as_object());
    packages.is_some_and(|packages| packages.iter().all(|(name, spec)| has_package(world, node, rollout, name, spec)))
}

pub fn has_package(world: &World, node: &str, rollout: &str, package: &str, spec: &Value) -> bool {
    let installed = world.machines[node].installed.get(&(rollout.into(), package.into()));
    installed == Some(&content_of(spec))
}

pub fn note_finish(safety: &mut Safety, world: &World, pair: &Pair, at: Timestamp, is_canary: bool) {
    let (node, rollout) = pair;
    let run = safety.gates.runs.entry(rollout.clone()).or_default();
    run.is_fresh = false;
    // A machine that has come back and finished again is judged as it is now.
    run.canaries.retain(|canary| canary.node != *node || !canary.is_gone);
    // A node that finishes before the operator has heard of a reset is of the run before.
    let is_overtaken = run.is_just_reset && world.server.watches.contains_key(&Resource::ConfigMap);
    if is_canary && !is_overtaken && run.started.contains(node) && has_content(world, pair) {
        run.canaries.push(Canary {
            node: node.clone(),
            finished: at.min(world.now - safety.delay),
            is_gone: false,
            has_left: false,
            followers: BTreeSet::new(),
        });
    }
}

pub fn forget_start(safety: &mut Safety, node: &str) {
    for run in safety.gates.runs.values_mut() {
        run.started.remove(node);
        run.canaries.iter_mut().for_each(|canary| _ = canary.followers.remove(node));
    }
}

pub fn check_start(safety: &mut Safety, world: &World, (node, rollout): &Pair) {
    if is_one_off(rollout) {
        return;
    }
    let gates = &mut safety.gates;
    let is_frozen = gates.freeze.is_some_and(|(from, until)| from + START_LAG < world.now && world.now < until);
    assert!(!is_frozen, "started in a freeze: {node}");
    if world.rollout(rollout).is_none_or(is_terminating) {
        return;
    }
    let is_unfinished = |first: &&String| world.machines[*first].boots == 0;
    let is_worker = !world.machines[node].labels.keys().any(|key| key.starts_with("node-role"));
    if let Some(first) = gates.go_first.iter().find(is_unfinished).filter(|_| is_worker) {
        panic!("started before the control plane: {node}, before {first}");
    }
    let run = gates.runs.entry(rollout.clone()).or_default();
    run.started.insert(node.clone());
    if let Some(first_batch) = gates.first_batch.filter(|_| run.is_fresh) {
        let at_work = run.started.iter().filter(|other| is_at_work(world, other, rollout));
        assert!(at_work.filter(|other| *other != node).count() < first_batch, "the first batch is too large: {node}");
    }
    // A finished node that reboots in its soak gets the same packages again, which exposes no other node to them.
    let may_be_rerun = world.settings.reapply_on_reboot;
    if may_be_rerun && gates.soak.is_some() && has_content(world, &(node.clone(), rollout.clone())) {
        return;
    }
    let Some(budget) = safety.budget.filter(|_| run.permission != Permission::Waived) else { return };
    for canary in &mut run.canaries {
        canary.followers.insert(node.clone());
        if canary.followers.len() < budget {
            continue;
        }
        let is_approved = !gates.needs_approval || run.permission == Permission::Approved;
        assert!(is_approved, "started without approval: {node}, after {}", canary.node);
        let is_soaking = gates.soak.is_some_and(|soak| canary.finished + soak > world.now + WATCH_LAG);
        assert!(!is_soaking, "started in a soak: {node}, after {}", canary.node);
        assert!(!canary.is_gone, "started although the canary is gone: {node}, after {}", canary.node);
    }
}

/// No two machines share a number in a run, and a worker is not number 0 where the control plane goes first.
fn check_number(safety: &mut Safety, world: &World, work: &Work) {
    // An uninstall is a run of its own.
    if world.rollout(work.rollout()).is_none_or(is_terminating) || is_one_off(work.rollout()) {
        return;
    }
    let (node, number) = (&work.node, work.order.order);
    let machine = safety.machine_of(&work.order.node.uid).to_owned();
    let is_worker = !world.machines[node].labels.keys().any(|key| key.starts_with("node-role"));
    let gates = &mut safety.gates;
    assert!(number > 0 || !is_worker || gates.go_first.is_empty(), "a worker is number 0: {node}");
    let run = gates.runs.entry(work.rollout().into()).or_default();
    // Pods of the run before may still be on their way, unless this one began at rest.
    if run.started.contains(node) && (run.is_fresh || !run.numbers.is_empty()) {
        let owner = run.numbers.entry(number).or_insert(machine.clone());
        assert!(*owner == machine, "a number is shared: {number}, by {node}");
    }
}
