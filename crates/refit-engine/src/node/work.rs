//! One rollout's work on one node: take in results, then go on as far as the node's turn allows.

use std::sync::Arc;

use refit_api::{Flavor, NodeKey, NodeState, Reason, Stage, digest};
use refit_placement::{Node, Taint};

use super::lifecycle::{self, Need};
use super::{Context, Earlier, Shared};
use crate::fleet::{Roster, Signals, Standing};
use crate::ledger::Account;
use crate::manifest::{NOT_READY_TAINT, OWN_TAINTS};
use crate::package_pod::PackagePod;
use crate::record::{Ending, Record, Run, Turn};
use crate::wait::Wait;
use crate::{Action, Rollout};

pub(super) struct Work<'a, 'b> {
    pub cx: &'a Context<'a>,
    pub shared: &'b mut Shared<'a>,
    pub rollout: &'a Arc<Rollout>,
    pub node: &'a Arc<Node>,
    pub account: Option<&'a Account>,
    pub signals: Signals,
    pub pods: Vec<&'a PackagePod>,
    pub state: NodeState,
    pub record: Record,
    /// Why nothing new may start, whatever the budgets say.
    pub barred: Option<Wait>,
    /// The node holds a place in the budgets.
    pub permitted: bool,
    pub standing: Standing,
}

impl<'a, 'b> Work<'a, 'b> {
    pub fn decide(
        cx: &'a Context<'a>,
        shared: &'b mut Shared<'a>,
        (rollout, roster): (&'a Arc<Rollout>, Option<&Roster>),
        record: Result<Record, String>,
        earlier: Earlier,
    ) -> Option<Standing> {
        let node = shared.draft.stored;
        let selected = roster.is_some() && rollout.spec.selects(node);
        let account = cx.ledger.accounts.get(&rollout.name).filter(|account| account.uid == rollout.uid);
        let mut work = Work {
            standing: Standing::new(rollout, roster, node, selected, record.as_ref().ok()),
            pods: cx.view.package_pods.on(&node.name).filter(|pod| pod.rollout == rollout.name).collect(),
            signals: roster.map(Roster::signals).unwrap_or_default(),
            state: NodeState::default(),
            record: record.clone().unwrap_or_default(),
            barred: None,
            permitted: false,
            cx,
            shared,
            rollout,
            node,
            account,
        };
        if !selected && !work.has_traces() {
            return None;
        }
        if !rollout.deleting && (rollout.is_invalid() || account.is_none() || !rollout.has_finalizer) {
            work.stand_still();
            return Some(work.standing);
        }
        work.rename_keys();
        let stored = work.shared.draft.annotation(rollout.key(NodeKey::NodeState));
        let stored = stored.map_or(Ok(NodeState::default()), NodeState::parse);
        let malformed = match (&stored, record) {
            (Err(error), _) => Some((rollout.key(NodeKey::NodeState), error.to_string())),
            (_, Err(error)) => Some((&*rollout.keys.record, error)),
            _ => None,
        };
        work.state = stored.unwrap_or_default();
        let before = work.state.clone();
        let may_uninstall = rollout.packages.iter().any(|package| package.uninstall);
        match malformed {
            Some((key, cause)) if selected && (may_uninstall || !rollout.deleting) => {
                work.wait(Wait::new(Reason::NodeStateMalformed, format!("annotation {key} does not parse: {cause}")));
                work.report(&[]);
                return Some(work.standing);
            }
            Some(_) => work.retire(false),
            None => work.advance(earlier),
        }
        if work.state != before {
            work.standing.finished = false;
            work.shared.draft.annotate(rollout.key(NodeKey::NodeState), Some(&work.state.to_annotation()));
        }
        work.delete_stray_pods();
        work.standing.finished &= !work.standing.engaged;
        work.shared.draft.annotate(&rollout.keys.record, work.record.into_annotation().as_deref());
        Some(work.standing)
    }

    fn advance(&mut self, earlier: Earlier) {
        let rollout = self.rollout;
        self.reapply_after_reboot();
        self.adopt();
        self.barred = self.bar(earlier);
        self.take_turn();
        self.settle_runs();
        self.settle_interrupt();
        let needs = lifecycle::needs(rollout, &self.state, &self.record);
        if !self.standing.selected || rollout.deleting && needs.is_empty() {
            return self.retire(true);
        }
        self.standing.disruptive = needs.iter().any(|need| need.interrupt.is_some()) || self.record.interrupt.is_some();
        let drained = self.prepare(&needs);
        self.start_runs(&needs, drained);
        self.start_interrupt(&needs, drained);
        self.launch_runs(&needs, drained);
        self.launch_interrupt(drained);
        self.end_turn(&needs);
        self.report(&needs);
    }

    fn take_turn(&mut self) {
        let Some(account) = self.account else { return };
        let Some(hold) = account.holds.get(&self.node.name).filter(|hold| hold.node == digest(&self.node.uid)) else {
            return;
        };
        self.permitted = self
            .record
            .turn
            .is_none_or(|turn| turn.ticket < hold.ticket || turn.ticket == hold.ticket && turn.ending.is_none());
        if self.permitted {
            self.record.turn =
                Some(Turn { ticket: hold.ticket, epoch: account.epoch, order: hold.order, ending: None, ended: None });
        }
    }

    fn end_turn(&mut self, needs: &[Need]) {
        let failed = self.failure().is_some();
        let begun = self.record.interrupt.is_some()
            || needs.iter().any(|need| {
                let opened = self.state.0.get(&need.package.key).is_some_and(|entry| entry.stage == need.stage);
                need.stage == Stage::PostInterrupt
                    || need.interrupt.is_some() && (opened || need.stage != Stage::Apply && self.is_midway(need))
            });
        let bar = self.barred.as_ref().map(|wait| wait.reason);
        // The packages themselves may have made the node unready or tainted it. Freeing its place then
        // would let them do the same to the next.
        let troubled = self.record.runs().any(|run| run.failure.is_some());
        let failed = failed || troubled && !self.is_usable();
        let stays = |reason| match reason {
            Reason::NodeNotReady | Reason::TaintNotTolerated => begun || failed || troubled,
            reason => reason == Reason::Paused,
        };
        let ending = if needs.is_empty() && self.record.interrupt.is_none() {
            Ending::Done
        } else if failed && !self.rollout.paused && self.rollout.spec.policy_name().is_some() {
            Ending::Failed
        } else if bar.is_some_and(|reason| !stays(reason) && self.can_leave()) || self.is_stranded(needs) {
            Ending::Left
        } else {
            return;
        };
        if ending == Ending::Done || ending == Ending::Left && !begun && bar != Some(Reason::Disabled) {
            self.release_cordon();
        }
        self.standing.finished = ending == Ending::Done;
        if let Some(turn) = &mut self.record.turn
            && (turn.ending.is_none() || ending == Ending::Done && turn.ending != Some(ending))
        {
            (turn.ending, turn.ended) = (Some(ending), Some(self.cx.now));
        }
        if ending == Ending::Done {
            self.record.inherited = false;
        }
    }

    /// Nothing is on its way that would then run without a place. Only a pod that is failing goes on trying.
    fn can_leave(&mut self) -> bool {
        if self.is_dead()
            && self.record.packages.values().all(|note| note.run.as_ref().is_none_or(|r| r.failure.is_some()))
        {
            return true;
        }
        let is_trying = |run: &Run| {
            run.failure.is_none() || self.pod_of(run).is_some_and(|pod| pod.is_live() && pod.trouble.is_none())
        };
        if self.record.runs().any(is_trying) || self.has_inherited_work() {
            return false;
        }
        // The pod of the next attempt may have been sent, and not be seen yet.
        !self.record.is_open() || self.record.runs().all(|run| self.pod_of(run).is_some()) || self.is_confirmed()
    }

    /// An ignored node that does not answer would never finish its pods.
    pub fn is_dead(&self) -> bool {
        !self.is_usable() && self.barred.as_ref().is_some_and(|wait| wait.reason == Reason::NodeIgnored)
    }

    fn is_midway(&self, need: &Need) -> bool {
        let entry = self.state.0.get(&need.package.key);
        need.stage.is_interrupt() || entry.is_some_and(|entry| matches!(entry.stage, Stage::Apply | Stage::Upgrade))
    }

    /// All that is left depends on a package that is not there.
    fn is_stranded(&mut self, needs: &[Need]) -> bool {
        if needs.iter().any(|need| need.runnable) || self.record.interrupt.is_some() {
            return false;
        }
        let orphan = needs.iter().find_map(|need| Some((need.package, lifecycle::removed_parent(self.rollout, need)?)));
        if let Some((package, parent)) = orphan {
            let message = format!("package {} depends on {}, which is uninstalled", package.name, parent.name);
            self.wait(Wait::new(Reason::DependencyUninstalled, message));
        }
        true
    }

    fn bar(&self, earlier: Earlier) -> Option<Wait> {
        let Self { rollout, node, .. } = self;
        let ignore = Flavor::ALL.map(|flavor| flavor.key("ignore"));
        // Holding a cordoned node for other nodes' sake could keep those very nodes from getting a place.
        let holder = earlier.unfinished_here.or(earlier.unfinished_elsewhere.filter(|_| self.record.drain.is_none()));
        // An interrupt that has been ordered plays out, as the earlier rollout's own must wait for it.
        let holder = holder.filter(|_| self.record.interrupt.is_none());
        let (reason, message) = if rollout.paused {
            (Reason::Paused, "the rollout is paused".into())
        } else if rollout.disabled {
            (Reason::Disabled, "the rollout is disabled".into())
        } else if let Some(fault) = &rollout.fault {
            return Some(fault.clone());
        } else if !node.is_linux() {
            (Reason::UnsupportedOS, format!("the node runs {}, and packages need Linux", node.os))
        } else if let Some(name) = holder {
            (Reason::EarlierRollout, format!("rollout {name} goes first"))
        } else if let Some(label) = ignore.iter().find(|key| node.labels.get(*key).is_some_and(|value| value == "true"))
        {
            (Reason::NodeIgnored, format!("the node has the label {label}=true"))
        } else if let Some(taint) = node.taints.iter().find(|taint| !self.tolerates(taint)) {
            let compared = rollout
                .spec
                .additional_tolerations
                .iter()
                .any(|t| t.is_comparison() && t.aims_at(&taint.key, taint.effect));
            let why = if compared && !taint.has_integer_value() {
                ": its value is not an integer, so Gt and Lt do not match"
            } else {
                ""
            };
            (Reason::TaintNotTolerated, format!("the taint {taint} is not tolerated{why}"))
        } else if !self.is_usable() {
            (Reason::NodeNotReady, "the node is not Ready".into())
        } else {
            return None;
        };
        Some(Wait::new(reason, message))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        // Readiness is judged by the condition, which the taints lag behind.
        !taint.is_hard()
            || OWN_TAINTS.contains(&taint.key.as_str())
            || self.cx.settings.is_runtime_taint(taint)
            || self.rollout.spec.additional_tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Ready; or alive, for a rollout that names the not-ready taint because it is what makes nodes Ready.
    pub fn is_usable(&self) -> bool {
        self.node.is_ready()
            || self.node.condition("Ready").is_some_and(|ready| ready.status == "False")
                && self.rollout.spec.additional_tolerations.iter().any(|toleration| toleration.key == NOT_READY_TAINT)
    }

    /// Whether something new may start. If only a place in the budgets is missing, the node asks for one.
    pub fn may_start(&mut self) -> bool {
        self.standing.wants_turn |= self.barred.is_none() && !self.permitted;
        self.barred.is_none() && self.permitted
    }

    pub fn failure(&self) -> Option<&Wait> {
        let timeout = self.standing.wait.as_ref().filter(|wait| wait.reason == Reason::DrainTimeout);
        self.record.runs().find_map(|run| self.final_failure(run)).or(timeout)
    }

    /// Keeps the most urgent.
    pub fn wait(&mut self, wait: Wait) {
        if self.standing.wait.as_ref().is_none_or(|known| wait.reason < known.reason) {
            self.standing.wait = Some(wait);
        }
    }

    pub fn act(&mut self, action: Action) {
        self.shared.actions.push(action);
    }

    /// Whether the server has just confirmed the view of this node. If not, it is asked to.
    pub fn is_confirmed(&mut self) -> bool {
        let confirmed = self.cx.trusted || self.cx.memory.confirmed.contains(&self.node.name);
        if !confirmed && !self.shared.actions.iter().any(|action| matches!(action, Action::Recheck(_))) {
            self.act(Action::Recheck(self.node.name.clone()));
        }
        confirmed
    }

    /// Takes everything off a node that has left the rollout, or whose rollout is going.
    fn retire(&mut self, readable: bool) {
        self.record.packages.values_mut().for_each(|note| note.run = None);
        let interrupted = !self.abandon_interrupt();
        if interrupted || self.is_usable() && self.pods.iter().any(|pod| pod.is_live() && pod.run.is_some()) {
            self.standing.has_traces = true;
            self.keep_marks();
            return self.wait(Wait::new(Reason::PodsTerminating, "its package pods have yet to stop"));
        }
        self.release_cordon();
        // A node that comes back must still learn of config changes that it has missed.
        let remembers = !self.rollout.deleting && self.record.packages.values().any(|note| !note.config.is_empty());
        let packages = if remembers { std::mem::take(&mut self.record.packages) } else { Default::default() };
        self.record = Record { packages, ..Record::default() };
        self.erase_report(readable && self.state.0.is_empty());
        self.standing.finished = true;
        self.standing.retired = true;
    }
}
