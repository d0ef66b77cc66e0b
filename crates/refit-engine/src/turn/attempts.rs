//! Takes in what has become of the attempts at steps: results, failures, and edits that overtake them.

use std::collections::BTreeSet;

use refit_api::{Entry, Reason, Stage, State};

use super::effect::recheck;
use super::{Effect, Facts, blocker, failures, steps, timing};
use crate::Span;
use crate::cluster::PackagePod;
use crate::digests::changed_keys;
use crate::manifest::fingerprint;
use crate::rollout::Package;
use crate::stored::Attempt;
use crate::wait::Wait;

pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = Vec::new();
    for (name, attempt) in facts.record.attempts() {
        match facts.rollout.package(name).filter(|package| is_current(facts, package, attempt)) {
            Some(package) => effects.extend(review_one(facts, package, attempt)),
            None => effects.push(call_off(facts, name, attempt)),
        }
    }
    // An uninstall that upstream began, and whose interrupt has left the spec since.
    let unfinishable = facts.needs.iter().filter(|need| need.stage.is_interrupt() && need.interrupt.is_none());
    effects.extend(
        unfinishable.filter(|_| facts.phase.order().is_none()).map(|need| Effect::Forget(need.package.key.clone())),
    );
    effects
}

fn review_one<'a>(facts: &Facts<'a>, package: &'a Package, attempt: &Attempt) -> Vec<Effect<'a>> {
    let pod = facts.pod_of(attempt);
    let mut effects = Vec::new();
    let doubted = doubted_files(facts, package, attempt);
    if !doubted.is_empty() {
        effects.push(Effect::DoubtFiles(package, doubted));
    }
    if let Some(pod) = pod.filter(|pod| has_results(facts, attempt, pod)) {
        effects.extend(take_results(facts, package, attempt, pod));
    } else if is_unwanted(facts, package, attempt) {
        effects.push(call_off(facts, &package.name, attempt));
    } else if steps::needs_no_pod(facts, package) {
        effects.extend(attempt.stages.iter().map(|stage| Effect::PassStage { package, stage: *stage, restarts: 0 }));
        effects.push(Effect::Drop(package.name.clone()));
    } else {
        let next =
            failures::supervise(facts, attempt, pod, Some(package), failures::stage_timeout(facts, Some(package)));
        if !attempt.riders.is_empty() && next != *attempt {
            // On their own, each package shows its own failure and has its own tries.
            effects.push(Effect::GoSingly);
            effects.push(call_off(facts, &package.name, attempt));
        } else if next != *attempt || next.failure.is_some() {
            effects.push(Effect::Update { package, attempt: next, restarts: pod.map_or(0, |pod| pod.restarts) });
        }
    }
    effects
}

/// The files that the pod may have read in another version than the one that it was meant to.
///
/// The spec may have been edited back before the node could store a doubt, so the ConfigMap is asked too.
fn doubted_files(facts: &Facts, package: &Package, attempt: &Attempt) -> BTreeSet<String> {
    let record = facts.record.packages.get(&package.name).filter(|_| attempt.stages.contains(&Stage::Config));
    let mut keys = record.map(|record| changed_keys(&record.config, &package.config)).unwrap_or_default();
    let pod = record.and(facts.pod_of(attempt)).filter(|_| !package.is_host() && !package.config.is_empty());
    if let Some((pod, map)) = pod.zip(steps::config_map(facts, package))
        && map.edition() != pod.edition.as_ref()
    {
        keys.extend(map.changed_keys().unwrap_or_default());
    }
    keys
}

fn has_other_files(facts: &Facts, package: &Package) -> bool {
    facts.record.packages.get(&package.name).is_some_and(|record| record.config != package.config)
}

/// Someone has put a failed entry back to `in_progress`, as `package rerun --stage` does.
pub(super) fn is_edited(entry: &Entry, attempt: &Attempt) -> bool {
    attempt.failure.is_some() && entry.state == State::InProgress
}

/// Whether the attempt is at the stage that the package needs. If not, its results count for nothing.
fn is_current(facts: &Facts, package: &Package, attempt: &Attempt) -> bool {
    let need = facts.need_of(package);
    let Some(((stage, entry), need)) = attempt.stages.first().zip(facts.state.0.get(&package.key)).zip(need) else {
        return false;
    };
    let is_open = entry.stage == *stage && entry.state != State::Complete && !is_edited(entry, attempt);
    // A change of files follows as a config stage, once the pod has finished.
    let is_needed = need.stage == *stage || need.stage == Stage::Config && has_other_files(facts, package);
    is_open && is_needed && was_started_last(facts, package)
}

/// A version that failed earlier keeps its open entry, so the entry does not tell which version a pod is for.
fn was_started_last(facts: &Facts, package: &Package) -> bool {
    facts.record.packages.get(&package.name).is_some_and(|record| record.version == package.spec.version)
}

/// Whether the attempt is to be dropped as soon as that is safe. Until then it gets no pod.
pub(super) fn is_unwanted(facts: &Facts, package: &Package, attempt: &Attempt) -> bool {
    let (rollout, pod) = (facts.rollout, facts.pod_of(attempt));
    if !is_current(facts, package, attempt) || attempt.failure.is_some() && facts.is_retried() {
        return true;
    }
    if facts.record.goes_singly && !attempt.riders.is_empty() {
        return true;
    }
    if rollout.paused {
        return rollout.flavor.supervises_stages() && attempt.failure.is_none();
    }
    let is_healthy = pod.is_some_and(|pod| pod.started && pod.trouble.is_none()) && attempt.failure.is_none();
    // A healthy pod finishes, although its files have changed or a package that it depends on has new work.
    // One that has not started may be waiting for a ConfigMap that is gone.
    let is_due = facts.due_needs().any(|need| need.package.name == package.name);
    let is_overtaken = has_other_files(facts, package) || !is_due;
    let riders = facts.need_of(package).map_or(&[][..], |need| &need.riders);
    let is_outdated =
        attempt.fingerprint != fingerprint(package, riders, facts.settings) || is_overtaken && !is_healthy;
    // One that cannot go on must not keep its node's slot, nor start later without one.
    let gives_way = match pod {
        Some(pod) => blocker::is_ignored_and_down(facts) && pod.trouble.is_none(),
        None => blocker::yields(facts),
    };
    is_outdated || gives_way
}

/// An attempt is dropped only once its pod is known: seen, or known not to exist and not to be on its way.
fn call_off<'a>(facts: &Facts<'a>, package: &str, attempt: &Attempt) -> Effect<'a> {
    let pod = facts.pod_of(attempt);
    let has_finished = pod.is_some_and(|pod| !pod.is_live());
    if !has_finished && facts.may_have_unseen_pod(attempt) {
        Effect::Wait(Wait::new(Reason::PodsTerminating, "a package pod may still be on its way"))
    } else if pod.is_none() && !facts.is_confirmed() {
        recheck(facts)
    } else {
        Effect::Drop(package.into())
    }
}

fn has_results(facts: &Facts, attempt: &Attempt, pod: &PackagePod) -> bool {
    let has_passed = attempt.stages.first().is_some_and(|stage| pod.passed.contains(stage));
    let is_running_on = pod.is_live() && pod.trouble.is_none();
    has_passed && (!is_running_on || facts.clock.has_passed(attempt.since + timing::QUIET))
}

fn take_results<'a>(facts: &Facts<'a>, package: &'a Package, attempt: &Attempt, pod: &PackagePod) -> Vec<Effect<'a>> {
    let count = attempt.stages.iter().take_while(|stage| pod.passed.contains(stage)).count();
    let (passed, left) = attempt.stages.split_at(count);
    let restarts = pod.restarts.max(attempt.failed_attempts);
    let mut effects = vec![Effect::Time(Span::Stage(passed[0]), attempt.since)];
    effects.extend(attempt.riders.iter().flat_map(|rider| pass_rider(facts, rider)));
    effects.extend(passed.iter().map(|stage| Effect::PassStage { package, stage: *stage, restarts }));
    let Some(next) = left.first() else {
        effects.push(Effect::Drop(package.name.clone()));
        return effects;
    };
    let attempt =
        Attempt { stages: left.to_vec(), since: facts.clock.now, failed_attempts: 0, failure: None, ..attempt.clone() };
    effects.push(Effect::SetEntry(package, *next, State::InProgress));
    effects.push(Effect::Update { package, attempt, restarts: 0 });
    effects
}

/// Unless an edit or a reset has overtaken the install that it had begun.
fn pass_rider<'a>(facts: &Facts<'a>, name: &str) -> Vec<Effect<'a>> {
    let package = facts.rollout.package(name).filter(|package| was_started_last(facts, package));
    let Some(package) = package else { return Vec::new() };
    let has_begun =
        |entry: &&Entry| matches!(entry.stage, Stage::Apply | Stage::Upgrade) && entry.state != State::Complete;
    let stages = facts.state.0.get(&package.key).filter(has_begun).map(|entry| [entry.stage, Stage::Config]);
    stages.into_iter().flatten().map(|stage| Effect::PassStage { package, stage, restarts: 0 }).collect()
}
