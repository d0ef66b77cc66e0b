//! What Refit owes a single node: drained before an interrupt, rebooted once, and kept until it is verified.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::{Entry, NodeState, Stage, State, keys};
use refit_engine::{NodePatch, Resource, record_given_back};
use refit_placement::Node;
use serde_json::Value;

use super::{Event, Pair, Safety, WATCH_LAG, changes, has_claim, is_ignored, status_of};
use crate::cluster::kubelet::Work;
use crate::cluster::machines::Power;
use crate::cluster::server::{is_finished, is_terminating};
use crate::cluster::{LEDGER, World, commands};

#[derive(Default)]
pub struct Care {
    reboots: BTreeMap<Pair, Reboots>,
    /// The steps of a package that reboots have run, and its checks have not. With the rollout's UID and the package.
    unverified: BTreeMap<Pair, (String, String)>,
    /// Deleted in mid-change, and not yet back in their turn.
    pub lost: BTreeSet<Pair>,
    /// Nodes that were uncordoned or given a pod since what the operator last read of them, and when.
    intruded: BTreeMap<String, Timestamp>,
    /// Nodes that the operator has not read since their last step.
    unread: BTreeSet<String>,
    /// Until when the create of an interrupt's pod may still land.
    held_up: BTreeMap<String, Timestamp>,
    /// Unverified, and uncordoned by someone else.
    lifted: BTreeSet<Pair>,
    /// A person has had Refit forget or retry them since their last install. A rollback with no steps for one lets it go.
    excused: BTreeSet<Pair>,
    /// As the operator last saw them.
    ignored: BTreeSet<String>,
    /// The operator has seen that they are no longer ignored, and has yet to write the ledger.
    unwatched: BTreeSet<String>,
    /// Someone has lifted their own cordon, and the operator has not written to the node since.
    unseen_uncordons: BTreeSet<String>,
    /// By someone else, as far as the operator may know. Refit may put that cordon back.
    cordoned_when_deleted: BTreeSet<String>,
    /// Someone has undone the package that reboots, and a check has seen that.
    found_to_differ: BTreeSet<Pair>,
    /// When each rollout was last rolled back.
    rolled_back: BTreeMap<String, Timestamp>,
    /// Until when a reboot that has been carried out must be waited for.
    pub rebooting: BTreeMap<String, Timestamp>,
}

/// The reboots that a rollout may still ask of a machine.
struct Reboots {
    due: u8,
    /// What the last steps of the package that reboots were for.
    purpose: String,
}

impl Default for Reboots {
    fn default() -> Self {
        Self { due: 1, purpose: String::new() }
    }
}

impl Care {
    pub fn is_unverified(&self, node: &str) -> bool {
        self.unverified.keys().any(|(name, _)| name == node)
    }

    /// Refit has been made to forget what it did, so it may do it once more. A reboot may be on its way already.
    fn forget(&mut self, concerns: impl Fn(&Pair) -> bool) {
        for (_, reboots) in self.reboots.iter_mut().filter(|(pair, _)| concerns(pair)) {
            reboots.due = (reboots.due + 1).min(2);
        }
    }

    fn excuse(&mut self, world: &World, rollout: &str) {
        self.excused.extend(world.machines.keys().map(|node| (node.clone(), rollout.to_owned())));
    }

    fn give_up_lost(&mut self, concerns: impl Fn(&Pair) -> bool) {
        for (node, _) in self.lost.extract_if(.., concerns).collect::<Vec<_>>() {
            self.write_off(&node);
        }
    }

    /// The Node is gone with all that was stored on it.
    fn write_off(&mut self, node: &str) {
        self.forget(|(name, _)| name == node);
        self.unverified.retain(|(name, _), _| name != node);
        self.rebooting.remove(node);
    }
}

pub fn observe(safety: &mut Safety, world: &World, event: Event) {
    let care = &mut safety.care;
    if let Event::Read(node) = event {
        care.unread.remove(node);
    }
    match event {
        Event::Patching(patch) => check_patch(safety, world, patch),
        // A pod that has just landed is excused only if the operator has looked.
        Event::Creating(work) if work.order.interrupt.is_some() && !may_be_interrupted(care, world, &work.node) => {
            let is_blind = care.unread.contains(&work.node) && world.workloads_on(&work.node) > 0;
            assert!(!is_blind, "interrupted undrained: {}", work.node);
        }
        Event::Creating(work)
            if work.package == "kernel" && matches!(work.order.stages[0], Stage::Apply | Stage::Upgrade) =>
        {
            care.excused.remove(&(work.node.clone(), work.rollout().into()));
        }
        Event::Ran(work) if work.order.interrupt.is_some() => check_interrupt(safety, world, work),
        Event::Ran(work) => check_steps(care, world, work),
        Event::Checked { node, rollout, package: "kernel", has_passed } => {
            let pair = (node.to_owned(), rollout.to_owned());
            if has_passed {
                care.unverified.remove(&pair);
            } else if world.machines[node].drifted.contains(&(rollout.into(), "kernel".into())) {
                care.found_to_differ.insert(pair);
            }
        }
        Event::PodDeleted(key) => assert!(key.starts_with("skyhook/"), "a workload is deleted past its budget: {key}"),
        Event::Read(node) if !may_be_interrupted(care, world, node) => {
            care.intruded.retain(|name, at| name != node || *at + world.cache_lag > world.now);
        }
        Event::HeldUp(node, until) => _ = care.held_up.insert(node.into(), until),
        Event::Uncordoned(node) => {
            care.unseen_uncordons.extend((!has_claim(world, node)).then(|| node.into()));
            care.intruded.insert(node.into(), world.now);
            care.lifted.extend(care.unverified.keys().filter(|(name, _)| name == node).cloned());
        }
        Event::Intruded(node) => _ = care.intruded.insert(node.into(), world.now),
        Event::Booted(node) => {
            // A rollout that has gone no longer knows of a reboot that it had given up on.
            let is_awaited = |deadline| deadline > world.now || has_claim(world, node);
            let was_asked_for = care.rebooting.remove(node).is_some_and(is_awaited);
            if !was_asked_for && world.settings.reapply_on_reboot {
                care.forget(|(name, _)| name == node);
            }
        }
        Event::MachineAdded(node) => {
            care.reboots.retain(|(name, _), _| name != node);
            care.write_off(node);
        }
        Event::NodeDeleted(node) => note_deletion(safety, world, node),
        Event::Reset(rollout) => {
            care.forget(|(_, name)| name == rollout);
            care.excuse(world, rollout);
        }
        Event::Recreated(rollout) => {
            care.give_up_lost(|(_, name)| name == rollout);
            care.forget(|(_, name)| name == rollout);
        }
        // A step that was only ordered may have run, so the earlier version is applied again.
        Event::RolledBack(rollout) => {
            care.forget(|pair| pair.1 == rollout && safety.turns.contains_key(pair));
            care.rolled_back.insert(rollout.into(), world.now);
        }
        Event::Retried(rollout) => {
            care.give_up_lost(|(_, name)| name == rollout);
            care.excuse(world, rollout);
        }
        // It may find no trace of what a lost node had, and install all of it.
        Event::OperatorRestarted => {
            let untraced: Vec<_> =
                care.lost.iter().filter(|pair| !has_trace(world, pair)).map(|(node, _)| node.clone()).collect();
            care.forget(|(node, _)| untraced.contains(node));
            // Its cordon has gone with the Node, and each rollout sets its own again only at its drain.
            care.lifted.extend(care.unverified.keys().filter(|(node, _)| untraced.contains(node)).cloned());
        }
        Event::StateStored => care.unwatched.clear(),
        Event::StateLost => care.give_up_lost(|_| true),
        _ => {}
    }
}

/// Whether a pod or the ledger has a checkpoint of the lost node.
fn has_trace(world: &World, (node, rollout): &Pair) -> bool {
    let text = world.server.get(Resource::ConfigMap, LEDGER).and_then(|map| map["data"]["ledger.json"].as_str());
    let ledger: Value = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let account = &ledger["accounts"][rollout];
    let lost = account["lost"].as_array().into_iter().flatten().filter(|lost| lost["name"] == *node);
    let mut slots = lost.map(|lost| &lost["slot"]).chain([&account["holds"][node]]);
    slots.any(|slot| !slot["checkpoint"].is_null())
        || world.server.pods_on(node).any(|(_, pod)| pod["metadata"]["annotations"][keys::CHECKPOINT].is_string())
}

/// An interrupt has been sent, so a later look at the node comes too late.
fn may_be_interrupted(care: &Care, world: &World, node: &str) -> bool {
    let is_interrupt = |key: &String| world.orders.get(key).is_some_and(|order| order.interrupt.is_some());
    care.held_up.get(node).is_some_and(|until| *until >= world.now)
        || world.server.pods_on(node).any(|(key, pod)| is_interrupt(key) && !is_finished(pod) && !is_terminating(pod))
}

fn is_being_deleted(world: &World, rollout: &str) -> bool {
    world.rollout(rollout).is_none_or(is_terminating)
}

/// A node is handed to a person only when it is drained, and stays cordoned until that person releases it.
fn check_handover(care: &Care, world: &World, patch: &NodePatch) {
    let node = &world.server.nodes[&patch.name];
    for (key, record) in patch.annotations.iter().filter(|(key, _)| key.starts_with(keys::RECORD)) {
        // Most records have no manual interrupt, and need not be parsed.
        let is_handed_over = |text: &String| text.contains("manual") && record_given_back(text).is_some();
        let waits = |record: Option<&String>| record.is_some_and(is_handed_over);
        let was_waiting = waits(node.annotations.get(key));
        if waits(record.as_ref()) && !was_waiting && !care.lost.iter().any(|(name, _)| *name == node.name) {
            let is_drained = node.unschedulable && world.workloads_on(&node.name) == 0;
            assert!(is_drained || care.intruded.contains_key(&node.name), "handed over undrained: {}", node.name);
        }
        let is_let_go = is_being_deleted(world, &key[keys::RECORD.len()..]) || is_ignored(world, &node.name);
        let is_given_back = was_waiting && patch.unschedulable == Some(false);
        assert!(!is_given_back || is_let_go, "uncordoned before its release: {}", node.name);
    }
}

fn check_patch(safety: &mut Safety, world: &World, patch: &NodePatch) {
    check_handover(&safety.care, world, patch);
    let (care, node) = (&mut safety.care, &patch.name);
    care.unseen_uncordons.remove(node);
    care.give_up_lost(|(_, rollout)| is_being_deleted(world, rollout));
    care.unverified.retain(|(name, rollout), (uid, package)| {
        let is_released = name == node && is_ignored(world, node) || is_being_deleted(world, rollout);
        let has_package =
            |stored: &Value| stored["metadata"]["uid"] == *uid && stored["spec"]["packages"][&*package].is_object();
        !is_released && world.rollout(rollout).is_some_and(has_package)
    });
    for (rollout, _) in changes(patch, "status").filter(|(_, status)| status.is_none() && is_ignored(world, node)) {
        care.forget(|pair| pair.0 == *node && pair.1 == rollout);
    }
    for (rollout, _) in changes(patch, "status").filter(|(_, status)| *status == Some("complete")) {
        care.lost.remove(&(node.clone(), rollout.to_owned()));
    }
    care.unwatched.extend(care.ignored.take(node));
    care.ignored.extend(is_ignored(world, node).then(|| node.clone()));
    for (rollout, state) in changes(patch, "nodeState") {
        let pair = (node.clone(), rollout.to_owned());
        let state = state.and_then(|text| NodeState::parse(text).ok()).unwrap_or_default();
        care.lost.remove(&pair);
        // An install or an uninstall that is ordered may run, whatever the spec says next.
        let is_ordered = |stage: Stage| state.entries().any(|entry| entry.name == "kernel" && entry.stage == stage);
        let reboots = care.reboots.entry(pair.clone()).or_default();
        let is_uninstalled = reboots.purpose == "uninstall";
        if is_ordered(if is_uninstalled { Stage::Apply } else { Stage::Uninstall }) {
            let purpose = if is_uninstalled { "install" } else { "uninstall" };
            *reboots = Reboots { due: reboots.due.max(1), purpose: purpose.into() };
        }
        // Just after a rollback, the install that begins a turn may still be of the packages that it takes back.
        let may_be_unseen = care.rolled_back.get(rollout).is_some_and(|at| *at + WATCH_LAG > world.now);
        if may_be_unseen && is_ordered(Stage::Apply) && !safety.turns.contains_key(&pair) {
            reboots.purpose.clear();
        }
        if let Some(version) = other_version_ordered(&world.server.nodes[node], rollout, &state) {
            care.reboots.entry(pair).or_default().purpose = version;
        }
    }
    let is_unclaimed = changes(patch, "cordon").all(|(_, claim)| claim.is_none()) && !has_claim(world, node);
    if patch.unschedulable == Some(true) && is_unclaimed && care.cordoned_when_deleted.contains(node) {
        safety.foreign_cordons.insert(node.clone());
    }
    let lets_go = patch.unschedulable == Some(false) || changes(patch, "status").any(|(_, status)| status.is_none());
    let is_excused = |pair: &Pair| pair.0 == *node && care.excused.contains(pair) && has_no_way_back(world, &pair.1);
    care.unverified.retain(|pair, _| !(lets_go && is_excused(pair)));
    if patch.unschedulable != Some(false) {
        return;
    }
    assert!(!safety.foreign_cordons.contains(node), "lifted a foreign cordon: {node}");
    let is_awaited = care.rebooting.get(node).is_some_and(|deadline| *deadline > world.now);
    let is_rebooting = world.machines[node].power != Power::Up;
    assert!(!(is_awaited && is_rebooting) || is_ignored(world, node), "uncordoned before its reboot: {node}");
    let is_owed_checks = care.unverified.keys().any(|pair| pair.0 == *node && !care.lifted.contains(pair));
    assert!(!is_owed_checks, "uncordoned before its checks: {node}");
}

/// The rollout's first packages have been rolled back, so there are none to install in their place.
fn has_no_way_back(world: &World, rollout: &str) -> bool {
    let history = commands::history(world, rollout).unwrap_or_default();
    let rollback = history.entries().iter().rfind(|entry| entry.event == "rolledBack");
    rollback.is_some_and(|entry| {
        ["uninstall of kernel", "cannot undo kernel"].iter().any(|words| entry.message.contains(words))
    })
}

/// The version of the package that reboots whose install the patch orders, if the node had another.
/// It may run, whatever the spec says next, and must then be undone.
fn other_version_ordered(node: &Node, rollout: &str, state: &NodeState) -> Option<String> {
    let is_ordered = |entry: &&Entry| {
        entry.name == "kernel"
            && matches!(entry.stage, Stage::Apply | Stage::Upgrade)
            && entry.state == State::InProgress
    };
    let key = format!("/nodeState_{rollout}");
    let stored = || NodeState::parse(node.annotations.iter().find(|(name, _)| name.ends_with(&key))?.1).ok();
    let is_new = |entry: &&Entry| {
        let before = stored().unwrap_or_default();
        let had_another = before.entries().any(|other| other.name == entry.name && other.version != entry.version);
        had_another && !before.entries().filter(is_ordered).any(|other| other.version == entry.version)
    };
    state.entries().filter(is_ordered).find(is_new).map(|entry| entry.version.clone())
}

fn check_steps(care: &mut Care, world: &World, work: &Work) {
    let Work { node, package, version, order, .. } = work;
    care.unread.insert(node.clone());
    assert!(status_of(world, node, work.rollout()) != Some("complete"), "a step ran on a finished node: {node}");
    if !order.rollout.spec.packages[package].interrupt.as_ref().is_some_and(|interrupt| interrupt.is_reboot()) {
        return;
    }
    let pair = (node.clone(), work.rollout().to_owned());
    let purpose = match order.stages[0] {
        Stage::Apply | Stage::Upgrade => {
            // The pod of a Node that was written off may run on its successor before the operator sees it.
            if order.node.uid == world.server.nodes[node].uid || care.lost.contains(&pair) {
                care.unverified.insert(pair.clone(), (order.rollout.uid.clone(), package.clone()));
            }
            if world.server.nodes[node].unschedulable && !care.intruded.contains_key(node) {
                care.lifted.remove(&pair);
            } else {
                care.lifted.insert(pair.clone());
            }
            // Drift earns one more reboot, once a check has found it.
            if care.found_to_differ.remove(&pair) {
                care.reboots.entry(pair.clone()).or_default().purpose.clear();
            }
            format!("{} {version} {:?}", order.rollout.uid, order.rollout.spec.packages[package].host)
        }
        Stage::Uninstall => {
            care.unverified.remove(&pair);
            "uninstall".into()
        }
        Stage::PostInterrupt => {
            care.unverified.remove(&pair);
            return;
        }
        _ => return,
    };
    let reboots = care.reboots.entry(pair).or_default();
    if reboots.purpose != purpose {
        *reboots = Reboots { due: reboots.due.max(1), purpose };
    }
}

fn check_interrupt(safety: &mut Safety, world: &World, work: &Work) {
    let (care, node) = (&mut safety.care, &work.node);
    let is_drained = world.server.nodes[node].unschedulable && world.workloads_on(node) == 0;
    // No operator can hold back an interrupt that it has just checked and sent.
    assert!(is_drained || care.intruded.contains_key(node), "interrupted undrained: {node}");
    // A machine that is going down already does so once.
    if !work.reboots() || world.machines[node].power != Power::Up {
        return;
    }
    let pair = (node.clone(), work.rollout().to_owned());
    let ordered = safety.turns.get(&pair).and_then(|turn| turn.interrupted).unwrap_or(world.now);
    let timeout = work.order.rollout.spec.reboot_timeout.map_or(1800, |timeout| timeout.secs());
    care.rebooting.insert(node.clone(), ordered + SignedDuration::from_secs(timeout));
    let reboots = care.reboots.entry(pair).or_default();
    assert!(reboots.due > 0 || safety.allows_reruns, "second reboot: {node}");
    reboots.due = reboots.due.saturating_sub(1);
}

fn note_deletion(safety: &mut Safety, world: &World, node: &str) {
    let is_known_to_be_down =
        !world.server.nodes[node].is_ready() && !world.server.watches.contains_key(&Resource::Node);
    let care = &mut safety.care;
    for (pair, turn) in safety.turns.iter_mut().filter(|((name, _), _)| name == node) {
        let is_in_mid_change = turn.interrupted.is_some() || turn.ran_for.is_some() && is_known_to_be_down;
        // These hide the end of a turn.
        let is_hidden = matches!(status_of(world, node, &pair.1), Some("paused" | "disabled"));
        let is_over = is_hidden && !care.unverified.contains_key(pair);
        // The operator has yet to see that the rollout was removed by force.
        let is_replaced = |uid: &String| world.rollout(&pair.1).is_some_and(|stored| stored["metadata"]["uid"] != *uid);
        if is_in_mid_change
            && !is_over
            && !turn.ran_for.as_ref().is_some_and(is_replaced)
            && !safety.is_state_lost
            && !is_ignored(world, node)
            && !care.ignored.contains(node)
            && !care.unwatched.contains(node)
            && !is_being_deleted(world, &pair.1)
        {
            care.lost.insert(pair.clone());
        }
        let is_counted =
            world.server.nodes[node].unschedulable || status_of(world, node, &pair.1) == Some("in_progress");
        turn.has_no_place |= !is_counted || !care.lost.contains(pair);
        (turn.interrupted, turn.ran_for) = (None, None);
    }
    if care.lost.iter().all(|(name, _)| name != node) {
        care.write_off(node);
    }
    // A Node that registers again is schedulable.
    care.intruded.insert(node.into(), world.now);
    if safety.foreign_cordons.remove(node) | care.unseen_uncordons.remove(node) {
        care.cordoned_when_deleted.insert(node.into());
    }
}
