//! The rules of docs/architecture.md, judged from outside.
//!
//! The checks see what a user could: requests as they reach the server, what runs on the machines, and
//! Skyhook's public annotations. They never read the ledger. Of a record they ask only what `refit release`
//! does: whether the node waits for a person.

mod care;
mod drains;
mod gates;
mod limits;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::{Flavor, Kind, keys};
use refit_engine::{NodePatch, Resource};
use serde_json::Value;

pub use self::drains::Drains;
pub use self::gates::{Gates, has_package};
pub use self::limits::Limits;
use crate::cluster::World;
use crate::cluster::kubelet::Work;

/// What has happened this recently may not have reached the operator.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(6);
/// The longest time from a decision to the arrival of its request.
const LONGEST_REQUEST: SignedDuration = SignedDuration::from_secs(30);
/// The longest time from a node's admission to its start.
const START_LAG: SignedDuration = SignedDuration::from_secs(65);

/// Nodes and rollouts are given by name.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// The operator's patch is about to be stored.
    Patching(&'a NodePatch),
    /// The operator's pod is about to be stored.
    Creating(&'a Work),
    /// The operator deletes this pod without an eviction.
    PodDeleted(&'a str),
    /// The operator asks for this pod's eviction.
    Evicting(&'a str),
    /// The node has pulled its images, or has refused to.
    Pulled(&'a str),
    /// The operator reads the node and its pods from the server.
    Read(&'a str),
    /// Steps or an interrupt have changed a machine.
    Ran(&'a Work),
    /// A package's checks have run outside a turn.
    Checked {
        node: &'a str,
        rollout: &'a str,
        package: &'a str,
        has_passed: bool,
    },
    /// A pod of the rollout has failed.
    Misbehaved(&'a str),
    Booted(&'a str),
    MachineAdded(&'a str),
    /// The Node is about to be deleted.
    NodeDeleted(&'a str),
    /// The node has lost the label that the rollouts select.
    Unselected(&'a str),
    /// Someone has bound a pod to the node.
    Intruded(&'a str),
    /// By someone else.
    Uncordoned(&'a str),
    /// The create of an interrupt's pod is on its way, until that time at most.
    HeldUp(&'a str, Timestamp),
    /// The rollout has other packages.
    Edited(&'a str),
    Recreated(&'a str),
    Reset(&'a str),
    RolledBack(&'a str),
    Approved(&'a str),
    Retried(&'a str),
    /// The ledger is lost or put back, or a rollout is removed by force: what only they knew is gone.
    StateLost,
    /// The operator has written the ledger.
    StateStored,
    OperatorRestarted,
}

/// A rollout's turn on a node, from the first sign of it to the last.
#[derive(Default)]
struct Turn {
    /// Something has been ordered for the host.
    has_begun: bool,
    /// The UID of the rollout whose step or interrupt ran last.
    ran_for: Option<String>,
    /// When the pod of its latest interrupt was created.
    interrupted: Option<Timestamp>,
    /// The node was unavailable before, so the turn took nothing out of service.
    was_down: bool,
    /// Its Node or its label went while a rollout could not count it, so others may have its place.
    has_no_place: bool,
    /// Its Node was deleted, and it has not gone on since.
    is_cut_off: bool,
}

/// A node and a rollout.
type Pair = (String, String);

#[derive(Default)]
pub struct Safety {
    /// The most nodes that rollouts may have cordoned or at work.
    pub budget: Option<usize>,
    pub limits: Limits,
    pub gates: Gates,
    pub drains: Drains,
    pub foreign_cordons: BTreeSet<String>,
    /// Each version of a package reboots a machine once; a test that runs one again turns this off.
    pub allows_reruns: bool,
    /// How long the request at hand may have been held up.
    pub delay: SignedDuration,
    /// A Node that is deleted before the ledger is rebuilt takes the last trace of its turn along.
    is_state_lost: bool,
    turns: BTreeMap<Pair, Turn>,
    /// By the status, when the ledger was last written.
    shown_as_lost: BTreeSet<Pair>,
    /// With no claim, as under someone else's cordon. One that waits for protected pods shows only by its marks.
    unclaimed_drains: BTreeSet<Pair>,
    /// The turns that have seemed to end and may go on, and since when: under a rollout that is created again, or on
    /// a machine that has returned.
    handed_down: BTreeMap<Pair, Timestamp>,
    care: care::Care,
    /// By the UID of each Node that there has been.
    machines: BTreeMap<String, String>,
}

impl Safety {
    pub fn machine_of(&self, node_uid: &str) -> &str {
        &self.machines[node_uid]
    }

    pub fn is_in_a_turn(&self, node: &str) -> bool {
        self.turns.keys().any(|(name, _)| name == node)
    }

    fn has_no_place(&self, node: &str) -> bool {
        self.turns.iter().any(|((name, _), turn)| name == node && turn.has_no_place)
    }

    pub fn is_unverified(&self, node: &str) -> bool {
        self.care.is_unverified(node)
    }
}

/// Checks an event against the rules, and panics with the one that it breaks.
pub fn observe(world: &mut World, event: Event) {
    let mut safety = std::mem::take(&mut world.safety);
    if let Event::Patching(patch) = event {
        let uid = &world.server.nodes[&patch.name].uid;
        if !safety.machines.contains_key(uid) {
            safety.machines.insert(uid.clone(), world.machines[&patch.name].id.clone());
        }
    }
    care::observe(&mut safety, world, event);
    drains::observe(&mut safety, world, event);
    limits::observe(&mut safety, world, event);
    gates::observe(&mut safety, world, event);
    follow_turns(&mut safety, world, event);
    world.safety = safety;
}

/// Notes which nodes are unavailable. Call it after changing any.
pub fn look_at_nodes(world: &mut World) {
    let mut safety = std::mem::take(&mut world.safety);
    limits::look_at_nodes(&mut safety, world);
    world.safety = safety;
}

/// The rollouts whose annotation `name` the patch changes, each with the new value.
fn changes<'a>(patch: &'a NodePatch, name: &'a str) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    patch.annotations.iter().filter_map(move |(key, value)| {
        let rollout = key.split_once(".nvidia.com/")?.1.strip_prefix(name)?.strip_prefix('_')?;
        Some((rollout, value.as_deref()))
    })
}

fn follow_turns(safety: &mut Safety, world: &World, event: Event) {
    match event {
        Event::Patching(patch) => {
            let pair = |rollout: &str| (patch.name.clone(), rollout.to_owned());
            for (rollout, status) in changes(patch, "status") {
                match status {
                    Some("in_progress") => start(safety, world, pair(rollout)),
                    Some("complete") => finish(safety, world, pair(rollout), sent(world, patch)),
                    None => {
                        safety.turns.remove(&pair(rollout));
                        gates::forget_start(safety, &patch.name);
                    }
                    Some("waiting" | "blocked" | "disabled") => give_up(safety, pair(rollout)),
                    Some(_) => {}
                }
            }
            note_unclaimed_drains(safety, world, patch);
            // A pause hides the end of a turn, but a node that is given back is no longer in mid-change.
            if patch.unschedulable == Some(false) {
                let turns = safety.turns.iter_mut().filter(|((name, _), _)| *name == patch.name);
                turns.for_each(|(_, turn)| turn.interrupted = None);
            }
            for (rollout, _) in changes(patch, "nodeState").filter(|(_, state)| state.is_some()) {
                let ends = changes(patch, "status").any(|(r, s)| r == rollout && matches!(s, None | Some("complete")));
                let is_shown =
                    has_status(world, &patch.name, rollout) || changes(patch, "status").any(|c| c.0 == rollout);
                if is_shown && !ends {
                    safety.turns.entry(pair(rollout)).or_default().has_begun = true;
                }
            }
        }
        // The pod may be stored just after its Node is deleted, and says nothing of the next Node of that name.
        Event::Creating(work) if work.order.interrupt.is_some() && world.server.nodes.contains_key(&work.node) => {
            if let Some(turn) = safety.turns.get_mut(&(work.node.clone(), work.rollout().into())) {
                turn.interrupted = Some(world.now);
            }
        }
        Event::Ran(work) => {
            if let Some(turn) = safety.turns.get_mut(&(work.node.clone(), work.rollout().into())) {
                turn.ran_for = Some(work.order.rollout.uid.clone());
            }
        }
        Event::Recreated(rollout) => {
            for (pair, turn) in safety.turns.iter_mut().filter(|((_, name), _)| name == rollout) {
                (turn.interrupted, turn.ran_for) = (None, None);
                safety.handed_down.insert(pair.clone(), world.now);
            }
        }
        Event::StateStored => (safety.is_state_lost, safety.shown_as_lost) = (false, shown_as_lost(world)),
        Event::StateLost => {
            safety.is_state_lost = true;
            for ((node, rollout), turn) in &mut safety.turns {
                turn.has_no_place |= status_of(world, node, rollout).is_none_or(|status| status == "waiting");
            }
        }
        // A rollout that has never seen the node among its own does not count it.
        Event::Unselected(node) if world.settings.max_unavailable.is_none() => {
            for ((_, holder), turn) in safety.turns.iter_mut().filter(|((name, _), _)| name == node) {
                turn.has_no_place |= rollouts(world).any(|(name, _)| name != holder && is_stranger(world, node, name));
            }
        }
        Event::NodeDeleted(node) => {
            let turns = safety.turns.iter_mut().filter(|((name, _), _)| name == node);
            turns.for_each(|(_, turn)| turn.is_cut_off = true);
        }
        Event::MachineAdded(node) => safety.turns.retain(|(name, _), _| name != node),
        _ => {}
    }
}

fn note_unclaimed_drains(safety: &mut Safety, world: &World, patch: &NodePatch) {
    let Some(marks) = patch.annotations.get(keys::MARKS) else {
        // The drain goes on although its claim is dropped, as someone lifted the cordon while the spec was invalid.
        let node = &world.server.nodes[&patch.name];
        let is_lifted = node.annotations.contains_key(keys::MARKS) && !node.unschedulable;
        let dropped = changes(patch, "cordon").filter(|(_, claim)| is_lifted && claim.is_none());
        return safety.unclaimed_drains.extend(dropped.map(|(rollout, _)| (patch.name.clone(), rollout.to_owned())));
    };
    if marks.is_none() {
        safety.unclaimed_drains.retain(|(node, _)| *node != patch.name);
    } else if safety.foreign_cordons.contains(&patch.name) && !safety.is_in_a_turn(&patch.name) {
        let writers = patch.annotations.keys().filter_map(|key| key.strip_prefix(keys::RECORD));
        let waiting = writers.filter(|rollout| status_after(world, patch, rollout) == Some("waiting"));
        safety.unclaimed_drains.extend(waiting.map(|rollout| (patch.name.clone(), rollout.to_owned())));
    }
}

fn rollouts(world: &World) -> impl Iterator<Item = (&String, &Value)> {
    Flavor::ALL.into_iter().flat_map(|flavor| world.server.all(Resource::Custom(Kind::Rollout(flavor))))
}

fn is_stranger(world: &World, node: &str, rollout: &str) -> bool {
    !is_one_off(rollout) && !has_status(world, node, rollout)
}

fn has_status(world: &World, node: &str, rollout: &str) -> bool {
    status_of(world, node, rollout).is_some()
}

/// What the node shows of the rollout.
pub fn status_of<'a>(world: &'a World, node: &str, rollout: &str) -> Option<&'a str> {
    let is_status = |key: &str| key.strip_suffix(rollout).is_some_and(|key| key.ends_with("/status_"));
    world.server.nodes.get(node)?.labels.iter().find(|(key, _)| is_status(key)).map(|(_, status)| status.as_str())
}

fn status_after<'a>(world: &'a World, patch: &'a NodePatch, rollout: &str) -> Option<&'a str> {
    match changes(patch, "status").find(|(changed, _)| *changed == rollout) {
        Some((_, status)) => status,
        None => status_of(world, &patch.name, rollout),
    }
}

fn start(safety: &mut Safety, world: &World, pair: Pair) {
    // What Refit's own reboot has undone is put right at once.
    let may_be_undone = world.machines[&pair.0].undone.contains(&pair.1) || safety.is_in_a_turn(&pair.0);
    let has_finished = world.machines[&pair.0].installed.keys().any(|(rollout, _)| *rollout == pair.1);
    let reapplies = world.settings.reapply_on_reboot && may_be_undone && has_finished;
    if let Some(turn) = safety.turns.get_mut(&pair) {
        turn.is_cut_off = false;
        return;
    }
    if reapplies {
        return;
    }
    // A disabled rollout keeps its nodes cordoned.
    if is_claimed_by(world, &pair.0, &pair.1) {
        safety.turns.insert(pair, Turn::default());
        return;
    }
    // Its view may show the node as it was just before the earlier rollout's traces were removed.
    let is_handed_down = safety.handed_down.remove(&pair).is_some_and(|at| at + LONGEST_REQUEST > world.now);
    if is_handed_down || safety.shown_as_lost.remove(&pair) || safety.unclaimed_drains.remove(&pair) {
        safety.turns.insert(pair, Turn { was_down: true, ..Turn::default() });
        return;
    }
    let was_down = limits::check_start(safety, world, &pair);
    gates::check_start(safety, world, &pair);
    safety.turns.insert(pair, Turn { was_down, ..Turn::default() });
}

/// These have kept their places since their admission, of which they may have shown nothing.
fn shown_as_lost(world: &World) -> BTreeSet<Pair> {
    let mut lost = BTreeSet::new();
    for (rollout, stored) in rollouts(world) {
        let waits = stored["status"]["waits"].as_array().into_iter().flatten();
        let waits = waits.filter(|wait| wait["reason"] == "NodeDeleted" || wait["reason"] == "NodeLost");
        let nodes = waits.flat_map(|wait| wait["nodes"].as_array().unwrap());
        lost.extend(nodes.map(|node| (node.as_str().unwrap().to_owned(), rollout.clone())));
    }
    lost
}

/// When the patch was made, if the node's history tells. It may have been on its way for some time.
fn sent(world: &World, patch: &NodePatch) -> Timestamp {
    let Some(Some(history)) = patch.annotations.get(keys::HISTORY) else { return world.now };
    let entries: Vec<Value> = serde_json::from_str(history).unwrap();
    let latest: Timestamp = entries.last().unwrap()["time"].as_str().unwrap().parse().unwrap();
    latest.max(world.now - LONGEST_REQUEST)
}

fn finish(safety: &mut Safety, world: &World, pair: Pair, at: Timestamp) {
    if let Some(turn) = safety.turns.remove(&pair) {
        // A machine that returns and needs nothing shows that, before the ledger has given it its turn back.
        safety.handed_down.extend(turn.is_cut_off.then(|| (pair.clone(), world.now)));
        let is_of_this_rollout =
            world.rollout(&pair.1).is_some_and(|stored| stored["metadata"]["uid"].as_str() == turn.ran_for.as_deref());
        // A pause hides when it finished.
        let is_prompt = matches!(status_of(world, &pair.0, &pair.1), Some("in_progress" | "erroring"));
        gates::note_finish(safety, world, &pair, at, is_of_this_rollout && is_prompt);
    }
}

fn give_up(safety: &mut Safety, pair: Pair) {
    if safety.turns.get(&pair).is_some_and(|turn| !turn.has_begun) {
        safety.turns.remove(&pair);
        gates::forget_start(safety, &pair.0);
    }
}

/// Its rollout has no limit, gate or schedule of its own.
pub fn is_one_off(rollout: &str) -> bool {
    rollout.starts_with("refit-")
}

fn is_ignored(world: &World, node: &str) -> bool {
    world
        .server
        .nodes
        .get(node)
        .is_some_and(|node| node.labels.get("skyhook.nvidia.com/ignore").is_some_and(|v| v == "true"))
}

fn is_claimed_by(world: &World, node: &str, rollout: &str) -> bool {
    let claim = format!("/cordon_{rollout}");
    world.server.nodes[node].annotations.keys().any(|key| key.ends_with(&claim))
}

/// Whether some rollout says that the node's cordon is its own.
pub fn has_claim(world: &World, node: &str) -> bool {
    world.server.nodes.get(node).is_some_and(|node| node.annotations.keys().any(|key| key.contains("/cordon_")))
}
