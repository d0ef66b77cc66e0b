//! Everything that goes wrong in a history, and everything that people do in it.

use jiff::SignedDuration;
use refit_api::{Flavor, Kind, OneOff};
use refit_engine::{Action, Lane, Resource};
use serde_json::{Value, json};

use super::history::History;
use super::setup::host;
use crate::cluster::machines::Power;
use crate::cluster::server::{is_terminating, merge};
use crate::cluster::{Fate, LEDGER, World, commands, machines, name, operator, workloads};
use crate::safety::{self, Event, has_claim};

const MOST_EDITS: usize = 3;
const IGNORE: &str = "skyhook.nvidia.com/ignore";

#[derive(Debug, Clone, Copy, PartialEq, strum::EnumIter, strum::EnumString)]
pub enum Fault {
    RequestIsLost,
    ReplyIsLost,
    RequestLandsLate,
    /// Its requests may still land.
    OperatorCrashes,
    WatchGoesSilent,
    WatchRelists,
    /// The pods that the operator reads again come from a cache that lags.
    RecheckIsStale,
    LedgerIsLost,
    LedgerIsRestored,

    NodeDies,
    NodeIsDeleted,
    LabelGoes,
    MachineReboots,
    SomeoneCordons,
    SomeoneUncordons,
    /// By name, or from a scheduler that has yet to see the cordon.
    PodLands,
    /// A webhook refuses to evict it, until someone mends the node.
    PodRefusesEviction,
    /// The jobs on one node end, which may free it while others wait for theirs.
    JobsEnd,
    StepsMisbehave,
    PackagePodIsDeleted,
    StaticPodFails,
    NodeIsIgnored,
    /// Someone undoes a package by hand.
    HostDrifts,
    /// `refit run`, `reboot` or `drain`, where the cluster has a limit that they share.
    SomeoneGivesACommand,

    VersionIsRaised,
    /// Its steps fail on every node.
    VersionIsBad,
    FilesChange,
    SpecBreaks,
    RolloutIsPaused,
    RolloutIsDisabled,
    RolloutIsReset,
    RolloutIsRolledBack,
    /// GitOps puts the packages back at once, so only the mark is left.
    RollbackIsOverwritten,
    RolloutIsRecreated,
    RolloutIsRemovedByForce,
    /// All nodes move to a compartment of a new name, with the same budget and strategy.
    CompartmentIsRenamed,
    AlertFires,
}

/// What goes wrong with the request at hand, if anything.
pub fn of_request(history: &mut History) -> Option<Fault> {
    let mishaps = [Fault::RequestIsLost, Fault::ReplyIsLost, Fault::RequestLandsLate];
    mishaps.get(history.rng.usize(..40)).copied().filter(|fault| history.faults.contains(fault))
}

pub fn inject(history: &mut History) {
    let Some(fault) = history.rng.choice(&history.faults).copied() else { return };
    // Most of what can go wrong, goes wrong on a node that is in its turn.
    let mut nodes: Vec<_> = (0..history.nodes).map(name).collect();
    if history.rng.bool() && nodes.iter().any(|node| history.world.safety.is_in_a_turn(node)) {
        nodes.retain(|node| history.world.safety.is_in_a_turn(node));
    }
    let node = history.rng.choice(nodes).unwrap();
    let rollout = history.rng.usize(..history.rollouts.len());
    history.world.say(format_args!("{fault:?} on {node} or {}", history.rollouts[rollout].0));
    strike_operator(history, fault);
    if history.world.server.nodes.contains_key(&node) {
        strike_node(history, fault, &node);
    }
    if history.world.rollout(history.rollouts[rollout].0).is_some_and(|stored| !is_terminating(stored)) {
        strike_rollout(history, fault, rollout);
    }
    safety::look_at_nodes(&mut history.world);
}

fn strike_operator(history: &mut History, fault: Fault) {
    let History { world, rng, .. } = history;
    let rollouts = world.resource(history.rollouts[0].0);
    let watch = rng.choice([Resource::Node, Resource::Node, Resource::Pod, Resource::ConfigMap, rollouts]).unwrap();
    match fault {
        Fault::OperatorCrashes => {
            (history.silence, history.replies) = (None, Vec::new());
            safety::observe(world, Event::OperatorRestarted);
            world.restart().into_iter().for_each(|task| history.hold_up(task));
        }
        Fault::WatchGoesSilent => {
            let seconds = rng.choice([3, 10, 60, 295]).unwrap();
            world.say(format_args!("{watch:?} is silent for {seconds} s"));
            history.silence = Some((watch, world.now + SignedDuration::from_secs(seconds)));
        }
        Fault::WatchRelists => operator::relist(world, watch),
        Fault::RecheckIsStale => world.cache_lag = SignedDuration::from_secs(2),
        Fault::LedgerIsLost => {
            lose_state(history);
            history.world.server.remove(Resource::ConfigMap, LEDGER);
        }
        Fault::LedgerIsRestored => match history.ledger_backup.take() {
            None => history.ledger_backup = world.server.get(Resource::ConfigMap, LEDGER).cloned(),
            Some(backup) => {
                lose_state(history);
                history.world.server.put(Resource::ConfigMap, LEDGER, backup);
            }
        },
        Fault::CompartmentIsRenamed => rename_compartment(world),
        Fault::AlertFires => world.alert = Some("firing".into()),
        _ => {}
    }
}

fn rename_compartment(world: &mut World) {
    let Some(policy) = world.server.get(Resource::Custom(Kind::Policy(Flavor::Skyhook)), "policy") else { return };
    let default = policy["spec"]["default"].clone();
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    let mut all = json!({"name": format!("all{}", world.server.version), "selector": selector});
    merge(&mut all, &default);
    world.policy(json!({"default": default, "compartments": [all]}));
}

/// A node patch that is on its way when the only record of its admission goes is one fault too many.
fn lose_state(history: &mut History) {
    history.rule_out_late(|task| matches!(task.action, Action::PatchNode(_)));
    safety::observe(&mut history.world, Event::StateLost);
}

/// A late create is refused only because its pod exists, so it cannot be survived along with the pod's removal.
fn drop_late_creates(history: &mut History, node: &str) {
    history.rule_out_late(|task| matches!(task.action, Action::CreatePod(_)) && task.lane == Lane::Node(node.into()));
}

fn strike_node(history: &mut History, fault: Fault, node: &str) {
    let History { world, rng, .. } = history;
    let is_up = world.machines[node].power == Power::Up;
    match fault {
        Fault::JobsEnd => end_pods(world, node, "shop/job"),
        Fault::NodeDies => world.set_condition(node, "Ready", false),
        Fault::NodeIsDeleted => {
            machines::delete_node(world, node);
            history.unfollowed.insert(node.into());
            drop_late_creates(history, node);
        }
        Fault::LabelGoes => {
            if world.server.nodes[node].labels.contains_key("pool") {
                safety::observe(world, Event::Unselected(node));
            }
            world.safety.gates.go_first.remove(node);
            history.unfollowed.insert(node.into());
            world.server.change_node(node, |node| _ = node.labels.remove("pool"));
        }
        Fault::MachineReboots if is_up => machines::power_off(world, node),
        // A cordon on top of Refit's changes nothing that Refit could see.
        Fault::SomeoneCordons if !world.server.nodes[node].unschedulable && !has_claim(world, node) => {
            world.safety.foreign_cordons.insert(node.into());
            world.server.change_node(node, |node| node.unschedulable = true);
        }
        Fault::SomeoneUncordons => uncordon(history, node),
        Fault::PodLands => {
            safety::observe(world, Event::Intruded(node));
            world.add_pod(&format!("late{}", world.server.version), node, json!({}));
        }
        Fault::PodRefusesEviction => {
            safety::observe(world, Event::Intruded(node));
            world.add_pod(
                &format!("stubborn{}", world.server.version),
                node,
                json!({"metadata": {"labels": {"refuse": ""}}}),
            );
        }
        Fault::StepsMisbehave => {
            let fate = rng
                .choice([Fate::Fail, Fate::Fail, Fate::Hang, Fate::PullError, Fate::Rejected, Fate::Evicted])
                .unwrap();
            let (place, work) = (
                rng.choice([node, ""]).unwrap().to_owned(),
                rng.choice(["", "", "post", "boot", "daemon", "check"]).unwrap(),
            );
            world.say(format_args!("{fate:?} for {work:?} on {place:?}"));
            world.fate = Box::new(
                move |at, what| if at.starts_with(&place) && what.contains(work) { fate } else { Fate::Succeed },
            );
        }
        Fault::PackagePodIsDeleted => {
            let pods = world.server.pods_on(node).map(|(key, _)| key.clone()).filter(|key| key.starts_with("skyhook/"));
            if let Some(key) = rng.choice(pods.collect::<Vec<_>>()) {
                world.server.remove(Resource::Pod, &key);
                drop_late_creates(history, node);
            }
        }
        Fault::StaticPodFails if world.server.get(Resource::Pod, &workloads::static_pod_key(node)).is_some() => {
            workloads::set_static_pod(world, node, false);
        }
        Fault::HostDrifts => {
            let (rollout, ..) = rng.choice(&history.rollouts).unwrap();
            world.drift(node, rollout, rng.choice(["tuning", "kernel"]).unwrap());
        }
        Fault::SomeoneGivesACommand
            if world.settings.max_unavailable.is_some() && history.one_offs.len() < MOST_EDITS =>
        {
            let kind = rng.choice([OneOff::Run, OneOff::Reboot, OneOff::Drain]).unwrap();
            let name = commands::start_one_off(world, kind, node);
            // The checks of drains are the same for all rollouts.
            let spec = &history.rollouts[0].2;
            world.apply(
                &name,
                ["drainConfig", "prePull", "verify"].iter().map(|field| (*field, spec[field].clone())).collect(),
            );
            history.one_offs.push(name);
        }
        Fault::NodeIsIgnored => {
            world.server.change_node(node, |node| _ = node.labels.insert(IGNORE.into(), "true".into()))
        }
        _ => {}
    }
}

pub fn uncordon(history: &mut History, node: &str) {
    let world = &mut history.world;
    if world.server.nodes[node].unschedulable {
        world.safety.foreign_cordons.remove(node);
        safety::observe(world, Event::Uncordoned(node));
        world.server.change_node(node, |node| node.unschedulable = false);
    }
}

fn strike_rollout(history: &mut History, fault: Fault, index: usize) {
    let (rollout, flavor, _) = history.rollouts[index];
    let may_edit = history.edits < MOST_EDITS;
    let edition = (history.edits + 1).to_string();
    // The kernel's file calls for no interrupt, so it must not bring another reboot. An edit of `host` does.
    let is_host = history.rollouts[index].2["packages"]["kernel"]["host"].is_object();
    let files = if is_host { json!({"host": host(&edition)}) } else { json!({"configMap": {"a": edition}}) };
    let new_files = json!({"packages": {"tuning": files, "kernel": files}});
    let world = &mut history.world;
    match fault {
        Fault::VersionIsRaised | Fault::VersionIsBad if may_edit => {
            let version = format!("1.0.{}", history.edits + 1);
            if fault == Fault::VersionIsBad {
                world.bad_version = Some(version.clone());
            }
            edit(history, rollout, json!({"packages": {"kernel": {"version": version}}}));
        }
        Fault::FilesChange if may_edit => edit(history, rollout, new_files),
        Fault::SpecBreaks => world.apply(rollout, json!({"autoTaintNewNodes": "perhaps"})),
        Fault::RolloutIsPaused => world.annotate(rollout, &flavor.key("pause"), Some("true")),
        Fault::RolloutIsDisabled => world.annotate(rollout, &flavor.key("disable"), Some("true")),
        Fault::RolloutIsReset if may_edit => {
            history.edits += 1;
            commands::reset(world, rollout);
        }
        Fault::RolloutIsRolledBack => {
            let before = world.rollout(rollout).unwrap()["spec"].clone();
            commands::roll_back(world, rollout);
            // Later faults edit both packages, so a spec that has lost one is overwritten.
            let tuning = &world.rollout(rollout).unwrap()["spec"]["packages"]["tuning"];
            if tuning.is_null() || tuning["uninstall"]["apply"] == true {
                let mut stored = world.rollout(rollout).unwrap().clone();
                stored["spec"] = before;
                world.server.put(world.resource(rollout), rollout, stored);
            }
        }
        Fault::RollbackIsOverwritten => _ = commands::mark_as_rolled_back(world, rollout),
        Fault::RolloutIsRecreated | Fault::RolloutIsRemovedByForce if may_edit => {
            history.edits += 1;
            let spec = &mut history.rollouts[index].2;
            spec["packages"] = world.rollout(rollout).unwrap()["spec"]["packages"].clone();
            if history.rng.bool() {
                merge(spec, &new_files);
            }
            if fault == Fault::RolloutIsRecreated {
                world.delete(rollout);
            } else {
                world.server.remove(world.resource(rollout), rollout);
                lose_state(history);
            }
        }
        _ => {}
    }
}

fn edit(history: &mut History, rollout: &str, change: Value) {
    history.edits += 1;
    safety::observe(&mut history.world, Event::Edited(rollout));
    history.world.apply(rollout, change);
}

/// Someone looks at a cluster that has stopped moving, and mends one thing.
pub fn tend(history: &mut History) {
    let node = name(history.rng.usize(..history.nodes));
    let (rollout, ..) = history.rollouts[history.rng.usize(..history.rollouts.len())];
    match history.rng.u8(..8) {
        0..3 => mend_node(history, &node),
        3 => mend_surroundings(history),
        4 => commands::retry(&mut history.world, rollout),
        _ => commands::approve(&mut history.world, rollout),
    }
    safety::look_at_nodes(&mut history.world);
}

pub fn mend_node(history: &mut History, node: &str) {
    let History { world, rng, .. } = history;
    world.say(format_args!("{node} is mended"));
    commands::release(world, node);
    end_pods(world, node, "shop/stubborn");
    end_pods(world, node, "shop/job0");
    let is_up = world.machines[node].power == Power::Up;
    match world.server.nodes.get(node) {
        None if is_up && rng.u8(..4) > 0 => machines::register(world, node),
        None if is_up => machines::add(world, node, world.machines[node].labels.clone()),
        None => return,
        Some(stored) if is_up && !stored.is_ready() => world.set_condition(node, "Ready", true),
        Some(_) => {}
    }
    let labels = &world.server.nodes[node].labels;
    let regains_label = !labels.contains_key("pool") && rng.u8(..3) == 0;
    if regains_label || labels.contains_key(IGNORE) {
        world.server.change_node(node, |node| {
            node.labels.remove(IGNORE);
            node.labels.extend(regains_label.then(|| ("pool".into(), "gpu".into())));
        });
    }
    let etcd = world.server.get(Resource::Pod, &workloads::static_pod_key(node));
    if etcd.is_some_and(|pod| pod["status"]["conditions"][0]["status"] == "False") {
        workloads::set_static_pod(world, node, true);
    }
    if world.safety.foreign_cordons.contains(node) {
        uncordon(history, node);
    }
}

/// Steps succeed again, the alert ends, and the rollouts are valid and running.
pub fn mend_surroundings(history: &mut History) {
    let world = &mut history.world;
    world.say(format_args!("the steps, the alert and the rollouts are mended"));
    world.fate = Box::new(|_, _| Fate::Succeed);
    (world.alert, world.bad_version) = (None, None);
    for (rollout, flavor, _) in &history.rollouts {
        for key in ["pause", "disable"].map(|suffix| flavor.key(suffix)) {
            if world.rollout(rollout).is_some_and(|stored| stored["metadata"]["annotations"][&key].is_string()) {
                world.annotate(rollout, &key, None);
            }
        }
        if world.rollout(rollout).is_some_and(|stored| stored["spec"]["autoTaintNewNodes"].is_string()) {
            world.apply(rollout, json!({"autoTaintNewNodes": null}));
        }
    }
}

fn end_pods(world: &mut World, node: &str, prefix: &str) {
    let keys: Vec<_> =
        world.server.pods_on(node).map(|(key, _)| key.clone()).filter(|key| key.starts_with(prefix)).collect();
    keys.iter().for_each(|key| world.server.remove(Resource::Pod, key));
}
