//! `Verifying`: the packages' post-interrupt steps run, and then the node must show what `verify` asks for.

use std::collections::BTreeSet;

use jiff::Timestamp;
use refit_api::{Duration, Reason, Stage, Verify};
use refit_placement::{Pod, Resources};

use super::facts::Permit;
use super::{Effect, Facts, drain, steps, timing};
use crate::need::removed_parent;
use crate::stored::Baseline;
use crate::wait::Wait;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// How the node stands with `verify`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Proof {
    /// There is nothing to show, or the packages are not finished.
    NotDue,
    Pending(Wait),
    Failed(Wait),
    Given,
}

impl Proof {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Pending(_) | Self::Failed(_))
    }
}

pub(super) fn is_owed(facts: &Facts) -> bool {
    facts.due_needs().any(|need| need.stage == Stage::PostInterrupt) || facts.proof.is_missing()
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    // Another package may be waiting for an interrupt of its own.
    let mut effects = drain::work(facts);
    effects.extend(steps::work(facts));
    effects
}

/// A package that an automatic rollback has dropped in mid-change. No person has judged the node that it leaves.
fn dropped_package<'f>(facts: &'f Facts) -> Option<&'f String> {
    let mark = facts.rollout.held_rollback().filter(|mark| mark.is_automatic)?;
    let is_due = !facts.is_leaving && facts.record.is_unverified() && facts.has_finished_its_packages();
    facts.record.unchecked.iter().find(|name| is_due && mark.not_undone.contains(name))
}

pub(super) fn proof(facts: &Facts) -> Proof {
    if let Some(package) = dropped_package(facts) {
        let message =
            format!("package {package} had not passed its checks and cannot be undone, so the node stays cordoned");
        return Proof::Failed(Wait::new(Reason::RollbackFailed, message));
    }
    let Some((verify, baseline)) = facts.rollout.spec.verify.as_ref().zip(facts.record.baseline.as_ref()) else {
        return Proof::NotDue;
    };
    let can_do_no_more = facts.is_stranded() && facts.attempts().next().is_none();
    if facts.is_leaving || !facts.record.is_unverified() || !(facts.has_finished_its_packages() || can_do_no_more) {
        return Proof::NotDue;
    }
    let began = baseline.compared_since.unwrap_or(facts.clock.now);
    let timeout = verify.timeout.and_then(Duration::non_zero).unwrap_or(DEFAULT_TIMEOUT);
    let steady_since = match good_since(facts, verify, baseline) {
        Ok(since) => since.max(baseline.passing_since.unwrap_or(facts.clock.now)),
        Err(lack) if facts.clock.has_passed(timeout.after(began)) => {
            return Proof::Failed(Wait::new(Reason::VerificationFailed, format!("{timeout} after the change, {lack}")));
        }
        Err(lack) => return Proof::Pending(Wait::new(Reason::Verifying, lack)),
    };
    match facts.clock.has_passed(steady_since + timing::STEADY) {
        true => Proof::Given,
        false => Proof::Pending(Wait::new(Reason::Verifying, "the node must stay as it is for a moment")),
    }
}

/// Since when the node has had all that is asked of it, as far as Kubernetes tells; or the first thing that it lacks.
fn good_since(facts: &Facts, verify: &Verify, baseline: &Baseline) -> Result<Timestamp, String> {
    let mut since = facts.node.ready_since().ok_or("the node is not Ready")?;
    since = since.max(restored_since(facts, verify, baseline)?);
    for wanted in &verify.node_conditions {
        let condition = facts.node.condition(&wanted.kind);
        let status = condition.map_or("absent", |condition| &condition.status);
        if status != wanted.status {
            return Err(format!("condition {} is {status}, not {}", wanted.kind, wanted.status));
        }
        since = since.max(condition.and_then(|condition| condition.last_transition_time).unwrap_or_default());
    }
    // These times are the node's own, and its clock may be far ahead.
    Ok(if since > facts.clock.now + timing::STEADY { Timestamp::UNIX_EPOCH } else { since })
}

/// The same, for what the node had before the change.
fn restored_since(facts: &Facts, verify: &Verify, baseline: &Baseline) -> Result<Timestamp, String> {
    for name in &verify.allocatable {
        let before = baseline.allocatable.get(name).copied().unwrap_or(0).into();
        let now = facts.node.allocatable.get(name);
        if now < before {
            let [before, now] = [before, now].map(|amount| Resources::show(name, amount));
            return Err(format!("the node has {now} of {name} allocatable, and had {before}"));
        }
    }
    let mut since = Timestamp::UNIX_EPOCH;
    for name in baseline.daemon_sets.iter().filter(|_| verify.daemon_sets == Some(true)) {
        let pods: Vec<_> = daemon_pods(facts).filter(|(of, _)| of == name).map(|(_, pod)| pod).collect();
        let ready_since = pods.iter().filter_map(|pod| pod.ready_since()).min();
        let state = || pods.first().map_or("is missing".into(), |pod| drain::ailment(pod));
        since = since.max(ready_since.ok_or_else(|| format!("the pod of DaemonSet {name} {}", state()))?);
    }
    Ok(since)
}

/// Whether steps have run, and the node lacks something that it had before them.
pub(super) fn has_lost_something(facts: &Facts) -> bool {
    let Some((verify, baseline)) = facts.rollout.spec.verify.as_ref().zip(facts.record.baseline.as_ref()) else {
        return false;
    };
    (facts.record.is_unverified() || baseline.is_kept) && restored_since(facts, verify, baseline).is_err()
}

/// Each with the `namespace/name` of its DaemonSet.
fn daemon_pods<'a>(facts: &Facts<'a>) -> impl Iterator<Item = (String, &'a Pod)> + use<'a> {
    let pods = facts.view.cluster.pods_on(&facts.node.name).iter().filter(|pod| pod.daemon && !pod.terminating);
    pods.filter_map(|pod| {
        Some((format!("{}/{}", pod.identity.namespace, pod.identity.controller.as_ref()?.name), &**pod))
    })
}

/// Takes the baseline before anything is changed, and starts the time once the packages are finished.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    if facts.is_retried() && dropped_package(facts).is_some() {
        return vec![Effect::ExcuseDropped];
    }
    let record = &facts.record;
    let next = match (&facts.rollout.spec.verify, &record.baseline) {
        (_, Some(baseline)) if !record.has_open_turn() && !record.is_unverified() => {
            (baseline.is_kept && !facts.needs.is_empty()).then(|| baseline.clone())
        }
        // Nothing has been changed yet, so the baseline can still follow an edit.
        (Some(verify), Some(taken)) if !record.is_unverified() && !taken.is_kept => {
            is_to_install(facts).then(|| completed(taken, baseline(facts, verify)))
        }
        (verify, Some(baseline)) => {
            let passes = facts.proof != Proof::NotDue
                && verify.as_ref().is_some_and(|verify| good_since(facts, verify, baseline).is_ok());
            let passing_since = passes.then(|| baseline.passing_since.unwrap_or(facts.clock.now));
            Some(Baseline { compared_since: compared_since(facts, baseline), passing_since, ..baseline.clone() })
        }
        (Some(verify), None) if facts.permit == Permit::Granted => {
            is_to_install(facts).then(|| baseline(facts, verify))
        }
        (_, None) => None,
    };
    Vec::from_iter((next != record.baseline).then_some(Effect::SetBaseline(next)))
}

/// An uninstall is meant to take things away, and is not verified.
fn is_to_install(facts: &Facts) -> bool {
    facts.needs.iter().any(|need| !need.stage.is_uninstall() && removed_parent(facts.rollout, need).is_none())
}

/// What was `taken`, with what `verify` has come to ask for since.
fn completed(taken: &Baseline, mut fresh: Baseline) -> Baseline {
    fresh.allocatable.extend(taken.allocatable.clone());
    if !taken.daemon_sets.is_empty() {
        fresh.daemon_sets.clone_from(&taken.daemon_sets);
    }
    Baseline { unknown: taken.unknown.clone(), ..fresh }
}

fn compared_since(facts: &Facts, baseline: &Baseline) -> Option<Timestamp> {
    match facts.proof {
        Proof::NotDue => None,
        Proof::Failed(_) if facts.is_retried() => Some(facts.clock.now),
        _ => baseline.compared_since.or(Some(facts.clock.now)),
    }
}

fn baseline(facts: &Facts, verify: &Verify) -> Baseline {
    let ready = daemon_pods(facts).filter(|(_, pod)| pod.ready && verify.daemon_sets == Some(true));
    let daemon_sets: BTreeSet<_> = ready.map(|(name, _)| name).collect();
    let amount = |name: &String| (name.clone(), facts.node.allocatable.get(name).try_into().unwrap_or(i64::MAX));
    Baseline { daemon_sets, allocatable: verify.allocatable.iter().map(amount).collect(), ..Baseline::default() }
}
