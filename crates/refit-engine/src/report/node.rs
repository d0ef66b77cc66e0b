//! What a node shows of a rollout: its status annotation, label and conditions.

use jiff::Timestamp;
use refit_api::{Flavor, NodeKey, Progress, Reason, Stage, State};

use crate::Rollout;
use crate::admission::{Activity, Member, Pool};
use crate::clock::to_the_second;
use crate::compat::unprefixed;
use crate::node::Draft;
use crate::stored::Outcome;
use crate::turn::{Decision, Facts, Phase, drift};
use crate::wait::Wait;

/// What is shown of one node in one rollout.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Shown {
    /// In the rollout's status.
    pub progress: Progress,
    /// On the node, once its patch is stored; `None` if it has left the rollout.
    pub on_node: Option<Progress>,
    pub wait: Option<Wait>,
    /// How it differs from packages that it has finished.
    pub drift: Option<String>,
    /// Its checks have spared it the packages' steps.
    pub is_matched: bool,
    /// Stage, state and restarts of each package of the spec.
    pub entries: Vec<Option<(Stage, State, u32)>>,
}

pub(crate) fn show(decision: &Decision, draft: &mut Draft) -> Shown {
    let facts = &decision.facts;
    let entry = |key| facts.state.0.get(key).map(|entry| (entry.stage, entry.state, entry.restarts));
    let entries = facts.rollout.packages.iter().map(|package| entry(&package.key)).collect();
    let is_matched = facts.record.last_change.as_ref().is_some_and(|change| change.is_matched);
    let is_matched = is_matched && facts.record.is_touched_by(&facts.rollout.work);
    let shown = Shown { wait: decision.wait.clone(), drift: drift(facts), is_matched, entries, ..Shown::default() };
    match decision.activity {
        Activity::Suspended => Shown { on_node: Some(Progress::Unknown), ..shown },
        Activity::Retiring => {
            if facts.record.outcome() == Some(Outcome::Succeeded) && !facts.rollout.deleting {
                write_status(facts, Progress::Complete, draft);
            }
            Shown { progress: Progress::InProgress, ..shown }
        }
        Activity::Retired => {
            erase(facts, draft);
            Shown { progress: Progress::Complete, ..shown }
        }
        _ => {
            let progress = progress(decision);
            write(decision, progress, &shown, draft);
            Shown { progress: progress_in_status(decision, progress), on_node: Some(progress), ..shown }
        }
    }
}

fn progress(decision: &Decision) -> Progress {
    let facts = &decision.facts;
    let reason = decision.wait.as_ref().map(|wait| wait.reason);
    let blocker = facts.blocker.as_ref().map(|blocker| blocker.wait.reason);
    let has_turn = facts.record.has_open_turn();
    let is_at_work = facts.attempts().next().is_some() || facts.phase.order().is_some() || facts.has_upstream_work();
    // As in Skyhook, a node that waits for a protected pod is `waiting` only if no package has ever run on it.
    let has_begun = !facts.record.packages.is_empty();
    let is_left_alone = blocker == Some(Reason::NodeIgnored) && (!has_turn || !facts.is_usable());
    match decision.activity {
        _ if facts.rollout.paused => Progress::Paused,
        _ if facts.rollout.disabled && !facts.signals.are_all_finished => Progress::Disabled,
        Activity::Finished => Progress::Complete,
        _ if is_left_alone => Progress::Blocked,
        Activity::Unreadable | Activity::Failed => Progress::Erroring,
        _ if reason == Some(Reason::CheckFailed) => Progress::Erroring,
        _ if blocker == Some(Reason::DeploymentPolicyNotFound) => Progress::Unknown,
        _ if blocker == Some(Reason::EarlierRollout) => Progress::Waiting,
        _ if !has_turn && (blocker.is_some() || reason == Some(Reason::DependencyUninstalled)) => Progress::Blocked,
        _ if is_at_work => Progress::InProgress,
        _ if facts.phase == Phase::Draining && reason == Some(Reason::NonInterruptPod) && !has_begun => {
            Progress::Waiting
        }
        _ if has_turn => Progress::InProgress,
        _ => Progress::Waiting,
    }
}

/// The rollout calls a node complete only once the node itself shows it.
fn progress_in_status(decision: &Decision, progress: Progress) -> Progress {
    let Facts { record, .. } = &decision.facts;
    let (node, rollout) = (decision.facts.node, decision.facts.rollout);
    let shows_complete = node.condition(&rollout.keys.not_ready).is_some_and(|condition| condition.status == "False")
        && node.annotations.get(rollout.key(NodeKey::Status)).is_some_and(|status| status == "complete");
    match progress {
        Progress::Complete if !shows_complete && record.turn.is_some() => Progress::InProgress,
        Progress::Complete if !shows_complete => Progress::Waiting,
        _ if decision.cannot_store_its_end => progress,
        _ if decision.wait.as_ref().is_some_and(|wait| wait.reason == Reason::RequestRefused) => Progress::Erroring,
        _ => progress,
    }
}

fn write_status(facts: &Facts, progress: Progress, draft: &mut Draft) {
    draft.annotate(facts.rollout.key(NodeKey::Status), Some(progress.into()));
    draft.set_label(facts.rollout.key(NodeKey::Status), Some(progress.into()));
}

fn write(decision: &Decision, progress: Progress, shown: &Shown, draft: &mut Draft) {
    let rollout = decision.facts.rollout;
    write_status(&decision.facts, progress, draft);
    if draft.annotation(rollout.key(NodeKey::Version)).is_none() {
        draft.annotate(rollout.key(NodeKey::Version), Some(rollout.flavor.operator_version()));
    }
    let not_ready = if decision.activity == Activity::Finished { (false, "Complete") } else { (true, "Incomplete") };
    draft.set_condition(&rollout.keys.not_ready, Some(not_ready));
    let is_erroring =
        shown.entries.iter().flatten().any(|(_, state, _)| matches!(state, State::Erroring | State::Unknown));
    let reason = if is_erroring { "Package(s) Erroring or Unknown" } else { "Not Erroring" };
    draft.set_condition(&rollout.keys.erroring, Some((is_erroring, reason)));
    erase_conditions(&decision.facts, rollout.flavor.other(), draft);
}

fn erase(facts: &Facts, draft: &mut Draft) {
    draft.annotate(facts.rollout.key(NodeKey::Status), None);
    draft.set_label(facts.rollout.key(NodeKey::Status), None);
    Flavor::ALL.into_iter().for_each(|flavor| erase_conditions(facts, flavor, draft));
}

fn erase_conditions(facts: &Facts, flavor: Flavor, draft: &mut Draft) {
    for condition in &facts.node.conditions {
        let of_group = unprefixed(&condition.r#type, flavor);
        if matches!(of_group.and_then(|rest| rest.strip_prefix(&facts.rollout.name)), Some("/NotReady" | "/Erroring")) {
            draft.set_condition(&condition.r#type, None);
        }
    }
}

/// One label for all the NodeWrights that select the node.
pub(crate) fn summarize(draft: &mut Draft, pools: &[Pool], members: &[Option<Member>], now: Timestamp) {
    use Progress::*;
    const STATUS: &str = "nodewright.nvidia.com/status";
    const BOOTSTRAPPED: &str = "nodewright.nvidia.com/bootstrapped";
    const BOOTSTRAPPED_AT: &str = "nodewright.nvidia.com/bootstrappedAt";
    let reports =
        |rollout: &Rollout| rollout.flavor.reports_on_nodes() && !rollout.disabled && rollout.one_off.is_none();
    let reporting = pools.iter().zip(members).filter(|(pool, _)| reports(&pool.rollout));
    let shown: Vec<_> =
        reporting.filter_map(|(_, member)| member.as_ref().filter(|m| m.counts())?.shown.on_node).collect();
    let summary =
        [Erroring, Blocked, InProgress, Paused, Waiting, Unknown, Complete].into_iter().find(|one| shown.contains(one));
    draft.set_label(STATUS, summary.map(Into::into));
    if summary == Some(Complete) && draft.label(BOOTSTRAPPED).is_none() {
        draft.set_label(BOOTSTRAPPED, Some("true"));
        if draft.annotation(BOOTSTRAPPED_AT).is_none() {
            draft.annotate(BOOTSTRAPPED_AT, Some(&to_the_second(now)));
        }
    }
}
