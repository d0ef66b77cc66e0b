//! What the checks have found: it is taken in, kept while it holds, and told.

use refit_api::{NodeState, Reason, Report};

use super::{Round, can_be_spared, round, wait_for_first};
use crate::cluster::CheckPod;
use crate::need::has_nothing_to_undo;
use crate::rollout::Package;
use crate::stored::{Finding, MOST_REPAIRS};
use crate::turn::{Effect, Facts};
use crate::wait::Wait;

pub(in crate::turn) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = forget_what_is_outdated(facts);
    effects.extend(forget_what_was_only_matched(facts));
    // Looking for a round costs more than this.
    let Some(round) = facts.check_pods().next().and_then(|_| round(facts)) else { return effects };
    if let Some(pod) = round.pod(facts).filter(|pod| round.is_over(facts, pod)) {
        effects.extend(round.packages.iter().flat_map(|package| take(facts, package, report(&round, pod, package))));
    }
    effects
}

fn forget_what_is_outdated<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let (rollout, record) = (facts.rollout, &facts.record);
    let is_watched = |package: &Package| rollout.spec.drift.is_some() && !package.uninstall;
    let holds = |name: &str, finding: &Finding| {
        let Some(package) = rollout.package(name).filter(|package| package.content == finding.content) else {
            return false;
        };
        facts.need_of(package).map_or(is_watched(package), |need| can_be_spared(facts, need))
    };
    let outdated = record.findings.iter().filter(|(name, finding)| !holds(name, finding));
    let starts_afresh = |name: &&String| {
        !rollout.package(name).is_some_and(is_watched) || facts.is_retried() && is_given_up(facts, name)
    };
    let recounted = record.repairs.keys().filter(starts_afresh).map(|name| Effect::ForgetRepairs(name.clone()));
    outdated.map(|(name, _)| Effect::SetFinding(name.clone(), None)).chain(recounted).collect()
}

fn forget_what_was_only_matched<'a>(facts: &Facts<'a>) -> impl Iterator<Item = Effect<'a>> {
    facts.rollout.packages.iter().filter(|package| package.uninstall).filter_map(|package| {
        let record = facts.record.packages.get(&package.name)?;
        let key = NodeState::key(&package.name, &record.version);
        has_nothing_to_undo(facts.rollout, package, record).then_some(Effect::Forget(key))
    })
}

/// Only a report of the agent is a pass.
fn report(round: &Round, pod: &CheckPod, package: &Package) -> Report {
    let cause = match &pod.trouble {
        Some(trouble) => trouble.clone(),
        None if pod.is_finished => "the agent gave no report".into(),
        None => format!("they took longer than {}", round.timeout()),
    };
    pod.reports.get(&package.name).cloned().unwrap_or(Report::Error(cause))
}

fn take<'a>(facts: &Facts<'a>, package: &'a Package, report: Report) -> Vec<Effect<'a>> {
    let name = || package.name.clone();
    let known = facts.record.findings.get(&package.name).filter(|finding| finding.content == package.content);
    let blank = Finding { content: package.content.clone(), ..Finding::default() };
    let finding = match report {
        Report::Passed => {
            let is_spared = facts.need_of(package).is_some_and(|need| !need.is_repair);
            let passed = [Effect::SetFinding(name(), None), Effect::ForgetRepairs(name())];
            return passed.into_iter().chain(is_spared.then_some(Effect::Match(package))).collect();
        }
        Report::Differs(mut differences) => {
            // The kubelet may have cut all of them off.
            differences.extend(differences.is_empty().then(|| "the checks fail".into()));
            Finding { differences, boot: facts.node.boot_id.clone(), ..blank }
        }
        error => Finding { error: Some(error.to_string()), ..known.cloned().unwrap_or(blank) },
    };
    let is_news = known.is_none_or(|known| gist(known) != gist(&finding));
    Vec::from_iter(is_news.then(|| Effect::SetFinding(name(), Some(finding))))
}

/// What is wrong, without the details: a script may print the time, and that is no news.
fn gist(finding: &Finding) -> (Vec<&str>, &str) {
    let lines = finding.differences.iter().chain(&finding.error);
    (lines.map(|line| line.split_once(": ").map_or(&**line, |(subject, _)| subject)).collect(), &finding.boot)
}

/// The finished packages that the node differs from.
fn drifted<'f>(facts: &'f Facts) -> impl Iterator<Item = (&'f String, &'f Finding)> {
    let is_finished = |name: &str| facts.needs.iter().all(|need| need.package.name != name || need.is_repair);
    facts.record.findings.iter().filter(move |(name, finding)| !finding.differences.is_empty() && is_finished(name))
}

/// What differs.
pub(crate) fn drift(facts: &Facts) -> Option<String> {
    let parts = drifted(facts).map(|(name, finding)| format!("{name}: {}", finding.differences.join("; ")));
    parts.reduce(|all, part| format!("{all}; {part}"))
}

fn is_given_up(facts: &Facts, package: &str) -> bool {
    let has_drifted = drifted(facts).any(|(name, _)| name == package);
    has_drifted && facts.rollout.repairs_drift() && !facts.record.has_repairs_left(package)
}

/// A node that is queued for a repair has the wait of its queue.
pub(in crate::turn) fn wait(facts: &Facts) -> Option<Wait> {
    let mut errors = facts.record.findings.iter().filter_map(|(name, finding)| Some((name, finding.error.as_ref()?)));
    let is_shown = facts.needs.is_empty() || super::come_first(facts);
    if let Some((name, error)) = errors.next().filter(|_| is_shown && facts.blocker.is_none()) {
        return Some(Wait::new(Reason::CheckFailed, format!("the checks of {name} cannot run: {error}")));
    }
    let Some(drift) = drift(facts).filter(|_| facts.needs.is_empty()) else { return wait_for_first(facts) };
    Some(match drifted(facts).any(|(name, _)| is_given_up(facts, name)) {
        true => Wait::new(Reason::DriftPersists, format!("left alone after {MOST_REPAIRS} repairs in a row: {drift}")),
        false => Wait::new(Reason::Drifted, drift),
    })
}
