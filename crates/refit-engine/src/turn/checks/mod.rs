//! Checks outside a turn: first, for `skipIfChecksPass`, and in each period, for `drift`.
//!
//! They change nothing on the host. So they need no slot, and their pod needs no stored attempt: it is named for
//! what it checks, and one that is lost or repeated does no harm. The node is written only if there is news.

mod findings;
mod period;

use jiff::Timestamp;
use refit_api::{Duration, Reason, Stage, State, digest};

pub(crate) use self::findings::drift;
pub(super) use self::findings::{review, wait};
use super::{Effect, Facts, blocker, steps, timing};
use crate::Action;
use crate::admission::{CheckPlace, Checking};
use crate::cluster::CheckPod;
use crate::manifest;
use crate::need::Need;
use crate::rollout::Package;
use crate::wait::{Wait, some_of};

/// The packages that one pod checks.
struct Round<'a> {
    packages: Vec<&'a Package>,
    /// Set for the drift check of the period that began then. Otherwise the node waits for the result.
    period: Option<Timestamp>,
}

impl<'a> Round<'a> {
    /// A result holds only for this content, and until the next turn or boot.
    fn id(&self, facts: &Facts) -> String {
        let packages: Vec<_> = self.packages.iter().map(|package| (&package.name, &package.content)).collect();
        let ticket = facts.record.turn.as_ref().map(|turn| turn.ticket);
        let node = (facts.identity, &facts.node.boot_id, ticket);
        let subject = (&facts.rollout.uid, &facts.rollout.revision, node, packages, self.period.is_some());
        digest(&serde_json::json!(subject).to_string())
    }

    fn pod(&self, facts: &Facts<'a>) -> Option<&'a CheckPod> {
        let mut pods = facts.check_pods().peekable();
        let id = pods.peek().map(|_| self.id(facts))?;
        pods.find(|pod| pod.id == id)
    }

    /// Whether its pod has told all that it will.
    fn is_over(&self, facts: &Facts, pod: &CheckPod) -> bool {
        let has_all = self.packages.iter().all(|package| pod.reports.contains_key(&package.name));
        let is_stuck = || pod.trouble.is_some() && facts.clock.has_passed(pod.created + timing::STUCK);
        has_all || pod.is_finished || is_stuck() || facts.clock.has_passed(self.timeout().after(pod.created))
    }

    fn timeout(&self) -> refit_api::Duration {
        let own = self.packages.iter().filter_map(|package| package.spec.stage_timeout).max();
        own.and_then(Duration::non_zero).unwrap_or(timing::CHECK)
    }
}

/// The rollout has nothing under way on the node. So a check never cuts short a turn that has begun.
fn is_between_turns(facts: &Facts) -> bool {
    let record = &facts.record;
    let is_in_a_turn = record.has_open_turn() || record.drain.is_some() || facts.attempts().next().is_some();
    let is_changing = record.is_unverified() || record.inherited || facts.phase.order().is_some();
    !is_in_a_turn && !is_changing && !facts.is_leaving && !facts.rollout.deleting && facts.requests.can_run_checks()
}

/// Whether a check that passes would make the need go away.
fn can_be_spared(facts: &Facts, need: &Need) -> bool {
    let mut entries = facts.state.entries().filter(|entry| entry.name == need.package.name);
    let is_halfway = entries.any(|e| e.state != State::Complete || matches!(e.stage, Stage::Apply | Stage::Upgrade));
    let is_change = need.installs() || need.stage == Stage::Config;
    // What a parent has yet to do may be what makes the checks fail.
    let follows_a_parent =
        facts.needs.iter().any(|other| need.package.spec.depends_on.contains_key(&other.package.name));
    let may_skip = need.package.spec.skip_if_checks_pass == Some(true);
    need.is_repair || may_skip && is_change && !is_halfway && !follows_a_parent
}

/// The packages that must be checked before the node asks for a slot. A reboot may have mended what was found earlier.
fn awaited<'a>(facts: &Facts<'a>) -> Vec<&'a Package> {
    let is_known_to_differ = |package: &Package| {
        let is_of_this_boot = facts.record.findings.get(&package.name).is_some_and(|f| f.boot == facts.node.boot_id);
        is_of_this_boot && !facts.record.differences(&package.name, &package.content).is_empty()
    };
    let sparable = facts.needs.iter().filter(|need| can_be_spared(facts, need) && is_between_turns(facts));
    sparable.map(|need| need.package).filter(|package| !is_known_to_differ(package)).collect()
}

pub(super) fn come_first(facts: &Facts) -> bool {
    !awaited(facts).is_empty()
}

/// The packages that a drift check would look at now.
fn watched<'a>(facts: &Facts<'a>) -> Vec<&'a Package> {
    if facts.rollout.spec.drift.is_none()
        || !is_between_turns(facts)
        || !facts.rollout.is_running()
        || come_first(facts)
    {
        return Vec::new();
    }
    let has_checks = |package: &Package| package.spec.host.as_ref().is_none_or(|host| host.has_checks());
    let is_settled = |package: &Package| facts.need_of(package).is_none_or(|need| can_be_spared(facts, need));
    let packages = facts.rollout.packages.iter();
    packages.filter(|package| !package.uninstall && has_checks(package) && is_settled(package)).collect()
}

/// What is to be checked now. A host that another rollout is changing would give a result that does not last.
fn round<'a>(facts: &Facts<'a>) -> Option<Round<'a>> {
    let awaited = awaited(facts);
    let round = match awaited.is_empty() {
        false => Round { packages: awaited, period: None },
        true => Round { period: Some(period::current(facts)?), packages: watched(facts) },
    };
    let is_blocked = || if round.period.is_some() { blocker::stops_checks(facts) } else { facts.blocker.is_some() };
    let is_busy = || {
        let mut pods = facts.view.package_pods.on(&facts.node.name);
        facts.neighbours.has_ordered.or(facts.neighbours.at_work_here).is_some() || pods.any(|pod| pod.is_live())
    };
    let is_due = || round.period.is_none_or(|period| period::is_owed(facts, period)) || round.pod(facts).is_some();
    (!round.packages.is_empty() && is_due() && !is_blocked() && !is_busy()).then_some(round)
}

/// Starts the pod that is due, and deletes those that are of no more use.
pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let round = round(facts);
    let pod = round.as_ref().and_then(|round| round.pod(facts));
    let is_over = round.as_ref().zip(pod).is_some_and(|(round, pod)| round.is_over(facts, pod));
    let is_periodic = round.as_ref().is_some_and(|round| round.period.is_some());
    // A first check that is over and still due could not run. It keeps its place and its log until the next try.
    let is_spent =
        |pod: &CheckPod| is_over && (is_periodic || facts.clock.has_passed(pod.created + timing::CHECK_AGAIN));
    let kept = pod.filter(|pod| !is_spent(pod));
    let others = facts.check_pods().filter(|other| kept.is_none_or(|kept| kept.uid != other.uid));
    let mut effects: Vec<_> = others.map(deletion).collect();

    let place = match &round {
        None => CheckPlace::NotNeeded,
        Some(_) if pod.is_some() || facts.checks.has_room_for(&facts.node.name) => CheckPlace::Taken,
        Some(_) => CheckPlace::Awaited,
    };
    let unstarted = round.filter(|_| pod.is_none() && place == CheckPlace::Taken);
    effects.extend(unstarted.and_then(|round| creation(facts, &round)));
    // A period in which there is nothing to check has had its check.
    let is_checked =
        |period: &Timestamp| is_over && is_periodic || !period::is_owed(facts, *period) || watched(facts).is_empty();
    effects.push(Effect::Checking(Checking { place, period: period::current(facts).filter(is_checked) }));
    effects
}

fn creation<'a>(facts: &Facts<'a>, round: &Round<'a>) -> Option<Effect<'a>> {
    if !round.packages.iter().all(|package| steps::has_files(facts, package)) {
        return None;
    }
    let occasion = round.period.map(|period| period.to_string()).unwrap_or_default();
    let write = manifest::check_pod(facts, &round.id(facts), &digest(&occasion), &round.packages);
    Some(Effect::Request(Action::Write(write)))
}

fn deletion<'a>(pod: &CheckPod) -> Effect<'a> {
    Effect::Request(Action::delete_at_once(&pod.key, &pod.uid))
}

fn wait_for_first(facts: &Facts) -> Option<Wait> {
    let names = some_of(awaited(facts).iter().map(|package| &package.name), 3);
    (!names.is_empty()).then(|| Wait::new(Reason::Checking, format!("the checks of {names} run first")))
}
