//! Starts the packages' steps. An attempt is stored first, and its pod is created by the next decision.

use refit_api::{Interrupt, OneOff, Reason, Stage, digest};

use super::drain::Drain;
use super::effect::{recheck, with_permit};
use super::{Effect, Facts, Phase, Scene, attempts, drain, failures, timing};
use crate::cluster::{ConfigMap, PackagePod, rollout_label};
use crate::manifest::fingerprint;
use crate::need::Need;
use crate::rollout::Package;
use crate::stored::{Attempt, Outcome};
use crate::wait::Wait;
use crate::{Action, NodePatch, PodOrder};

/// The node's version makes the ID unique: only one write can follow it.
pub(crate) fn new_attempt(scene: &Scene, purpose: &str, stages: Vec<Stage>, fingerprint: String) -> Attempt {
    let Scene { rollout, node, .. } = scene;
    let id = digest(&format!("{} {} {} {} {purpose}", rollout.name, node.name, node.uid, node.version));
    Attempt { id, stages, fingerprint, since: scene.clock.now, ..Attempt::default() }
}

/// The steps that are due and have no attempt yet.
pub(super) fn unstarted<'f, 'a>(facts: &'f Facts<'a>) -> Vec<&'f Need<'a>> {
    // With an image missing, the node stays as it is.
    let due = facts.due_needs().filter(|need| !need.stage.is_interrupt() && !facts.pull.is_needed());
    let mut unstarted: Vec<_> = due.filter(|need| facts.record.attempt(&need.package.name).is_none()).collect();
    if facts.rollout.spec.serial {
        unstarted.truncate(usize::from(facts.record.attempts().next().is_none()));
    }
    unstarted
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    if facts.blocker.is_some() {
        return Vec::new();
    }
    let starts = unstarted(facts).into_iter().filter_map(|need| start(facts, need));
    let launches = facts.needs.iter().filter_map(|need| launch(facts, need, facts.record.attempt(&need.package.name)?));
    starts.chain(launches).collect()
}

fn is_drained_for(facts: &Facts, need: &Need) -> bool {
    need.interrupt.is_none() || facts.drain == Drain::Done
}

fn other_interrupt(facts: &Facts) -> Option<Wait> {
    facts
        .neighbours
        .interrupting
        .map(|_| Wait::new(Reason::OtherPackages, "another rollout's interrupt finishes first"))
}

fn start<'a>(facts: &Facts<'a>, need: &Need<'a>) -> Option<Effect<'a>> {
    if facts.has_upstream_work() {
        return Some(Effect::Wait(Wait::new(Reason::OtherPackages, "a pod of the previous operator is still at work")));
    }
    if let Some(wait) = other_interrupt(facts) {
        return Some(Effect::Wait(wait));
    }
    // An attempt may be stored along with the cordon of an empty node. Its pod waits until that is seen.
    if !is_drained_for(facts, need) && !drain::is_empty(facts) {
        return None;
    }
    with_permit(facts, || {
        // One pod runs an install and its config stage.
        let stages = if need.installs() { vec![need.stage, Stage::Config] } else { vec![need.stage] };
        let attempt =
            new_attempt(facts, &need.package.name, stages, fingerprint(need.package, &need.riders, facts.settings));
        let riders = need.riders.iter().map(|rider| rider.name.clone()).collect();
        Effect::Start(need.package, Attempt { riders, ..attempt })
    })
}

/// `refit reboot` and `refit drain` have no steps, and must work on a node that is too unwell to run any.
pub(super) fn needs_no_pod(facts: &Facts, package: &Package) -> bool {
    let is_empty = package.spec.host.as_ref().is_some_and(|host| *host == Default::default());
    is_empty && matches!(facts.rollout.one_off, Some(OneOff::Reboot | OneOff::Drain))
}

fn launch<'a>(facts: &Facts<'a>, need: &Need<'a>, attempt: &Attempt) -> Option<Effect<'a>> {
    let package = need.package;
    if facts.pod_of(attempt).is_some() || needs_no_pod(facts, package) || attempts::is_unwanted(facts, package, attempt)
    {
        return None;
    }
    let packages = || need.riders.iter().chain([&package]);
    let is_in_the_way = |pod: &&PackagePod| {
        let has_one_of_them = packages().any(|package| pod.runs(&package.name));
        pod.is_live() && !pod.is_interrupt() && (has_one_of_them || facts.rollout.spec.serial)
    };
    if facts.pods.iter().any(is_in_the_way) {
        return Some(Effect::Wait(Wait::new(Reason::PodsTerminating, "an earlier package pod has yet to stop")));
    }
    if !failures::is_due(facts, attempt)
        || !packages().all(|package| has_files(facts, package))
        || !is_drained_for(facts, need)
    {
        return None;
    }
    // A patch in doubt may say that this very step has passed. A read shows it, or a write keeps it from landing.
    let is_in_doubt = facts.requests.may_be_outdated(facts.node);
    let send = if (is_in_doubt || need.interrupt.is_some()) && !facts.is_confirmed() {
        recheck(facts)
    } else if is_in_doubt {
        Effect::Request(Action::PatchNode(NodePatch::touching(facts.node, facts.clock.now)))
    } else {
        create_pod(facts, &package.key, attempt, None)?
    };
    // Only a node that a policy has counted as failed goes on trying without a slot.
    let is_retrying = facts.phase == Phase::Ended(Outcome::Failed) && attempt.failure.is_some();
    if is_retrying { Some(send) } else { with_permit(facts, || send) }
}

/// What a node waits for whose pods are on their way or at work.
pub(super) fn waits(facts: &Facts) -> Vec<Wait> {
    let slow = facts.attempts().filter_map(|attempt| {
        let pod = facts.pod_of(attempt).filter(|pod| pod.is_live() && attempt.failure.is_none())?;
        if !facts.clock.has_passed(pod.created + timing::SLOW) {
            return None;
        }
        let what = format!("{} of {}", attempt.stages.first()?, pod.package);
        Some(match pod.started {
            true => Wait::new(Reason::StageRunning, format!("{what} is running")),
            false => Wait::new(Reason::PodPending, format!("the kubelet has yet to start the pod for {what}")),
        })
    });
    let missing = missing_files(facts).filter(|_| facts.record.has_open_turn()).take(1);
    let missing = missing.map(|name| Wait::new(Reason::PodPending, format!("ConfigMap {name} has yet to be stored")));
    slow.chain(missing).collect()
}

/// The names of the ConfigMaps that the node's steps need, and that are not as they should be.
pub(super) fn missing_files<'f>(facts: &'f Facts) -> impl Iterator<Item = &'f String> {
    let needs = facts.needs.iter().filter(|need| !need.stage.is_interrupt() && !has_files(facts, need.package));
    needs.map(|need| facts.rollout.config_map_name(facts.view, need.package))
}

pub(super) fn has_files(facts: &Facts, package: &Package) -> bool {
    if package.config.is_empty() {
        return true;
    }
    let map = config_map(facts, package);
    map.is_some_and(|map| map.digests == package.config && rollout_label(&map.meta) == Some(&facts.rollout.name))
}

pub(super) fn config_map<'a>(facts: &Facts<'a>, package: &Package) -> Option<&'a ConfigMap> {
    facts.view.config_maps.get(facts.rollout.config_map_name(facts.view, package))
}

/// The pod of an attempt at the entry with this state key. `interrupt` comes with its serial.
pub(super) fn create_pod<'a>(
    facts: &Facts,
    key: &str,
    attempt: &Attempt,
    interrupt: Option<(Interrupt, String)>,
) -> Option<Effect<'a>> {
    let entry = facts.state.0.get(key).filter(|_| !attempt.stages.is_empty())?.clone();
    let with_files = facts.rollout.package(&entry.name).filter(|package| !package.config.is_empty());
    Some(Effect::Request(Action::CreatePod(PodOrder {
        rollout: facts.rollout.clone(),
        node: facts.node.clone(),
        stages: attempt.stages.clone(),
        order: facts.record.turn.as_ref().map_or(0, |turn| turn.number),
        interrupt,
        settings: facts.settings.clone(),
        attempt: attempt.id.clone(),
        config_map: with_files.map(|package| facts.rollout.config_map_name(facts.view, package).clone()),
        edition: with_files.and_then(|package| config_map(facts, package)?.edition().cloned()),
        is_pulled: facts
            .rollout
            .package(&entry.name)
            .is_some_and(|package| facts.record.pulled.contains(&digest(&package.image()))),
        is_repair: facts.record.repairs.contains_key(&entry.name),
        riders: attempt.riders.clone(),
        entry,
    })))
}
