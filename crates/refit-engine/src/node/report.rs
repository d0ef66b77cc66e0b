//! What a node shows of a rollout: its status annotation, label and conditions.

use refit_api::{Flavor, NodeKey, NodeState, Progress, Reason, State};

use super::Context;
use super::draft::Draft;
use super::lifecycle::Need;
use super::work::Work;
use crate::Lane;
use crate::fleet::Standing;
use crate::wait::Wait;

impl Work<'_, '_> {
    pub fn has_traces(&self) -> bool {
        let (keys, node) = (&self.rollout.keys, self.node);
        let marked = |flavor| {
            [NodeKey::Status, NodeKey::Cordon].iter().any(|key| node.annotations.contains_key(keys.of(flavor, *key)))
        };
        Flavor::ALL.into_iter().any(marked)
            || node.annotations.contains_key(&keys.record)
            || node.condition(&keys.not_ready).is_some()
            || !self.pods.is_empty()
    }

    /// For a rollout that cannot act yet, or at all: the node keeps what it shows.
    pub fn stand_still(&mut self) {
        let stored = self.node.annotations.get(self.rollout.key(NodeKey::NodeState));
        self.state = stored.and_then(|text| NodeState::parse(text).ok()).unwrap_or_default();
        self.keep_marks();
        self.count_entries();
        self.standing.wait.clone_from(&self.rollout.fault);
    }

    fn count_entries(&mut self) {
        let entry = |key| self.state.0.get(key).map(|entry| (entry.stage, entry.state, entry.restarts));
        self.standing.entries = self.rollout.packages.iter().map(|package| entry(&package.key)).collect();
    }

    fn progress(&self, needs: &[Need]) -> Progress {
        let reason = self.standing.wait.as_ref().map(|wait| wait.reason);
        let bar = self.barred.as_ref().map(|wait| wait.reason);
        let at_work = self.record.runs().next().is_some() || self.has_inherited_work();
        let begun = needs.iter().any(|need| self.record.packages.contains_key(&need.package.name));
        if self.rollout.paused {
            Progress::Paused
        } else if self.rollout.disabled && !self.signals.all_finished {
            Progress::Disabled
        } else if self.standing.finished {
            Progress::Complete
        } else if reason == Some(Reason::NodeStateMalformed)
            || self.failure().is_some() && bar != Some(Reason::NodeIgnored)
        {
            Progress::Erroring
        } else if bar == Some(Reason::DeploymentPolicyNotFound) {
            Progress::Unknown
        } else if bar == Some(Reason::EarlierRollout) {
            Progress::Waiting
        } else if !self.record.is_open() && (bar.is_some() || reason == Some(Reason::DependencyUninstalled)) {
            Progress::Blocked
        } else if at_work || self.record.is_open() && (begun || reason != Some(Reason::NonInterruptPod)) {
            Progress::InProgress
        } else {
            Progress::Waiting
        }
    }

    pub fn report(&mut self, needs: &[Need]) {
        let (rollout, node) = (self.rollout, self.node);
        let finished = self.standing.finished;
        let rebooting =
            self.record.awaits_reboot() && self.barred.as_ref().is_some_and(|bar| bar.reason == Reason::NodeNotReady);
        if let Some(bar) = self.barred.clone().filter(|_| !finished && !rebooting) {
            self.wait(bar);
        }
        let lane = self.cx.memory.lanes.get(&Lane::Node(node.name.clone()));
        if let Some(refusal) = lane.and_then(|lane| lane.refusal.as_ref()) {
            self.standing.owes_cordon = false;
            self.wait(Wait::new(Reason::RequestRefused, format!("the API server refused a request: {refusal}")));
        }
        let progress = self.progress(needs);
        self.keep_marks();
        self.count_entries();
        self.shared.wishes.steer |=
            rollout.drain.steer_pods == Some(true) && self.standing.disruptive && self.barred.is_none();

        let erroring = self
            .standing
            .entries
            .iter()
            .flatten()
            .any(|(_, state, _)| matches!(state, State::Erroring | State::Unknown));
        let draft = &mut self.shared.draft;
        draft.annotate(rollout.key(NodeKey::Status), Some(progress.into()));
        draft.set_label(rollout.key(NodeKey::Status), Some(progress.into()));
        if draft.annotation(rollout.key(NodeKey::Version)).is_none() {
            draft.annotate(rollout.key(NodeKey::Version), Some(rollout.flavor.operator_version()));
        }
        draft.set_condition(
            &rollout.keys.not_ready,
            Some((!finished, if finished { "Complete" } else { "Incomplete" })),
        );
        let reason = if erroring { "Package(s) Erroring or Unknown" } else { "Not Erroring" };
        draft.set_condition(&rollout.keys.erroring, Some((erroring, reason)));
        self.erase_conditions(rollout.flavor.other());

        // The rollout calls a node complete only once the node itself shows it.
        let shown = node.condition(&rollout.keys.not_ready).is_some_and(|condition| condition.status == "False")
            && node.annotations.get(rollout.key(NodeKey::Status)).is_some_and(|status| status == "complete");
        self.standing.shows = progress;
        self.standing.progress = match progress {
            Progress::Complete if !shown && self.standing.turn.is_some() => Progress::InProgress,
            Progress::Complete if !shown => Progress::Waiting,
            _ if self.standing.wait.as_ref().is_some_and(|wait| wait.reason == Reason::RequestRefused) => {
                Progress::Erroring
            }
            _ => progress,
        };
        self.standing.failed = progress == Progress::Erroring;
        if self.standing.wants_turn {
            let protected = self.standing.disruptive && !self.protected_pods().is_empty();
            let cordoned = self.shared.draft.annotation(rollout.key(NodeKey::Cordon)).is_some();
            // A repair reaches a failed node at once, but a node in service is not drained for new work out of turn.
            // The epoch moves on only with the ledger's next write, so the work itself is compared too.
            let current = self.account.filter(|account| account.work == rollout.work);
            let same_work = self.standing.turn.map(|turn| turn.epoch) == current.map(|account| account.epoch);
            let repairs = self.standing.has_failed() && (same_work || !self.standing.disruptive);
            let resumes = self.standing.engaged || cordoned || repairs || self.has_inherited_work();
            self.standing.queue(rollout, node, resumes, protected, self.record.inherited);
        }
    }

    fn erase_conditions(&mut self, flavor: Flavor) {
        let is_ours = |kind: &str| {
            let rest = kind
                .strip_prefix(flavor.group())
                .and_then(|rest| rest.strip_prefix('/')?.strip_prefix(&self.rollout.name));
            matches!(rest, Some("/NotReady" | "/Erroring"))
        };
        for condition in self.node.conditions.iter().filter(|condition| is_ours(&condition.r#type)) {
            self.shared.draft.set_condition(&condition.r#type, None);
        }
    }

    /// The state stays if it has entries, as a sign that files may remain.
    pub fn erase_report(&mut self, with_state: bool) {
        let rollout = self.rollout;
        let keys = [NodeKey::Status, NodeKey::NodeState, NodeKey::Version];
        for key in &keys[..if with_state { 3 } else { 1 }] {
            self.shared.draft.annotate(rollout.key(*key), None);
        }
        self.shared.draft.set_label(rollout.key(NodeKey::Status), None);
        Flavor::ALL.into_iter().for_each(|flavor| self.erase_conditions(flavor));
        self.standing.progress = Progress::Complete;
    }
}

/// One label for all the NodeWrights that select the node.
pub(super) fn summarize(cx: &Context, draft: &mut Draft, standings: &[Option<Standing>]) {
    use Progress::*;
    let counted = cx
        .rosters
        .iter()
        .zip(standings)
        .filter(|(roster, _)| roster.rollout.flavor.reports_on_nodes() && !roster.rollout.disabled);
    let shown: Vec<_> =
        counted.filter_map(|(_, s)| s.as_ref().filter(|s| s.selected && !s.retired)).map(|s| s.shows).collect();
    let summary =
        [Erroring, Blocked, InProgress, Paused, Waiting, Unknown, Complete].into_iter().find(|one| shown.contains(one));
    let key = |suffix| Flavor::NodeWright.key(suffix);
    draft.set_label(&key("status"), summary.map(Into::into));
    if summary == Some(Complete) && draft.label(&key("bootstrapped")).is_none() {
        draft.set_label(&key("bootstrapped"), Some("true"));
        if draft.annotation(&key("bootstrappedAt")).is_none() {
            draft.annotate(&key("bootstrappedAt"), Some(&cx.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()));
        }
    }
}
