//! The one interrupt that a node's packages share. A reboot is proven by the boot ID alone.

use refit_api::{Interrupt, Reason, Stage, State};

use super::lifecycle::Need;
use super::runs::is_edited;
use super::timing;
use super::work::Work;
use crate::Span;
use crate::package_pod::{PackagePod, Trouble};
use crate::record::Request;
use crate::wait::Wait;

impl<'a> Work<'a, '_> {
    fn interrupt_pod(&self, request: &Request) -> Option<&'a PackagePod> {
        let inherited = |pod: &&PackagePod| {
            request.inherited && pod.run.is_none() && pod.is_interrupt() && (pod.is_live() || pod.succeeded())
        };
        self.pod_of(&request.run).or_else(|| self.pods.iter().copied().filter(inherited).max_by_key(|pod| pod.created))
    }

    fn has_rebooted(&self, request: &Request) -> bool {
        request.is_reboot() && !self.node.boot_id.is_empty() && self.node.boot_id != request.boot
    }

    pub fn settle_interrupt(&mut self) {
        let Some(mut request) = self.record.interrupt.take() else { return };
        let pod = self.interrupt_pod(&request);
        let finished_pod = pod.filter(|pod| pod.succeeded());
        let happened = match request.is_reboot() {
            true => {
                let now = self.cx.now;
                let settled = |pod: &PackagePod| {
                    self.shared.alarm.has_passed(pod.ended.unwrap_or(pod.created) + timing::INHERITED_REBOOT, now)
                };
                request.inherited && finished_pod.is_some_and(settled) || self.has_rebooted(&request)
            }
            false => finished_pod.is_some(),
        };
        if happened && self.is_usable() {
            self.shared.draft.time(
                if request.is_reboot() { Span::Reboot } else { Span::Stage(Stage::Interrupt) },
                request.run.since,
            );
            self.shared.interrupting = false;
            return self.pass_interrupt(&request);
        }
        let Some(key) = request.sharers.first().cloned() else { return };
        let carrier =
            self.state.0.get(&key).filter(|entry| entry.stage.is_interrupt() && !is_edited(entry, &request.run));
        let outdated = request.run.fingerprint != self.rollout.revision
            || self.rollout.deleting && request.run.stages == [Stage::Interrupt];
        let respecified = request.run.failure.is_some() && outdated;
        if (carrier.is_none() || respecified) && self.is_usable() && self.can_abandon(&request) {
            return;
        }
        let package = self.rollout.packages.iter().find(|package| package.key == key);
        if request.is_reboot() {
            self.supervise_reboot(&mut request, pod);
        } else {
            self.supervise(&mut request.run, pod, package, self.stage_timeout(package));
        }
        self.show_failure(&key, &request.run, pod);
        self.record.interrupt = Some(request);
    }

    fn supervise_reboot(&mut self, request: &mut Request, pod: Option<&PackagePod>) {
        // The reboot itself ends the container, with any exit code, and the next boot starts it once more.
        let failing = |pod: &&PackagePod| match pod.trouble {
            Some(Trouble::Exited { .. }) => pod.restarts > 2,
            Some(Trouble::Rejected { .. }) => pod.ended.is_none(),
            _ => pod.is_stuck(),
        };
        if self.is_usable() {
            self.supervise(&mut request.run, pod.filter(failing), None, None);
        }
        if pod.is_none() && self.is_usable() {
            return;
        }
        let timeout = self.rollout.reboot_timeout();
        let began = pod.map_or(request.run.since, |pod| pod.created.max(request.run.since));
        self.wait(Wait::new(Reason::Rebooting, "the node is rebooting"));
        if self.shared.alarm.has_passed(timeout.after(began), self.cx.now) {
            let message = format!("the node is not Ready with a new boot ID {timeout} after its reboot was ordered");
            request.run.failure.get_or_insert(Wait::new(Reason::RebootTimeout, message));
        }
    }

    fn pass_interrupt(&mut self, request: &Request) {
        for key in &request.sharers {
            let Some(entry) = self.state.0.get_mut(key) else { continue };
            if entry.stage == Stage::UninstallInterrupt {
                self.erase(key);
            } else if entry.stage == Stage::Interrupt {
                (entry.state, entry.interrupt_pending) = (State::Complete, false);
                if let Some(note) = self.record.packages.get_mut(&entry.name) {
                    note.interrupted = self.rollout.package(&entry.name).is_some_and(|p| p.spec.interrupt.is_some());
                    note.owes_post_interrupt = true;
                    note.changed.clear();
                }
            }
        }
    }

    /// An interrupt that may be under way plays out first, or the node could reboot after its cordon is lifted.
    fn can_abandon(&mut self, request: &Request) -> bool {
        request.run.failure.is_some()
            || self.interrupt_pod(request).is_none() && self.is_usable() && self.is_confirmed()
    }

    /// Returns whether no interrupt is left.
    pub fn abandon_interrupt(&mut self) -> bool {
        let request = self.record.interrupt.take();
        self.record.interrupt = request.filter(|request| !self.can_abandon(request));
        self.record.interrupt.is_none()
    }

    pub fn start_interrupt(&mut self, needs: &[Need], drained: bool) {
        let runnable = || needs.iter().filter(|need| need.runnable);
        let mut sharers: Vec<_> = runnable().filter(|need| need.stage.is_interrupt()).collect();
        if sharers.is_empty() || self.record.interrupt.is_some() {
            return;
        }
        let Some(merged) = sharers.iter().filter_map(|need| need.interrupt.clone()).reduce(Interrupt::merge) else {
            // An inherited uninstall whose interrupt has left the spec.
            return sharers.iter().for_each(|need| self.erase(&need.package.key));
        };
        if runnable().any(|need| !need.stage.is_interrupt()) || !drained || !self.is_quiet() {
            return;
        }
        if merged.is_reboot() && !self.is_ready_to_reboot() || !self.may_start() {
            return;
        }
        sharers.sort_by_key(|need| need.interrupt.as_ref().is_none_or(|own| own.kind != merged.kind));
        for (i, need) in sharers.iter().enumerate() {
            let stands_by = i > 0 && need.stage == Stage::Interrupt;
            self.set_entry(need.package, need.stage, if stands_by { State::Skipped } else { State::InProgress });
        }
        let (rollout, node) = (self.rollout, self.node);
        self.shared.busy = true;
        self.record.inherited = false;
        self.record.interrupt = Some(Request {
            run: self.new_run("the interrupt", vec![sharers[0].stage], rollout.revision.clone()),
            serial: format!("{}-{}-{}{}", rollout.name, rollout.uid, self.cx.now.as_second(), node.version),
            interrupt: Some(merged.normalized()),
            sharers: sharers.iter().map(|need| need.package.key.clone()).collect(),
            boot: node.boot_id.clone(),
            inherited: false,
        });
    }

    /// No package of any rollout is at work on the node.
    fn is_quiet(&mut self) -> bool {
        let mut pods = self.cx.view.package_pods.on(&self.node.name);
        let other =
            pods.find(|pod| pod.is_live() && !(pod.is_interrupt() && pod.terminating)).map(|pod| pod.rollout.as_str());
        let unrecorded = self.record.interrupt.is_none() && self.shared.busy;
        if other.is_some() || unrecorded || self.has_inherited_work() {
            let whose = other.map_or("another rollout".into(), |rollout| format!("rollout {rollout}"));
            self.wait(Wait::new(Reason::OtherPackages, format!("the interrupt waits for a package of {whose}")));
            return false;
        }
        true
    }

    fn is_ready_to_reboot(&mut self) -> bool {
        if self.node.boot_id.is_empty() {
            self.wait(Wait::new(Reason::NodeNotReady, "the node reports no boot ID, so a reboot could not be proven"));
            return false;
        }
        self.are_volumes_detached()
    }

    pub fn launch_interrupt(&mut self, drained: bool) {
        let Some(request) = self.record.interrupt.clone().filter(|request| !self.has_rebooted(request)) else { return };
        match self.interrupt_pod(&request) {
            // Someone has lifted the cordon, or a pod has landed: what has not begun must not begin now.
            Some(pod) if !drained && pod.is_live() && !pod.terminating && !pod.of_job => {
                let between_tries = request.run.failure.is_some() && pod.trouble.is_some();
                if (!pod.started || between_tries) && (self.barred.is_none() || self.is_in_service()) {
                    self.act(super::delete(pod, None));
                }
            }
            Some(_) => {}
            None if drained && self.is_due(&request.run) && self.is_quiet() && self.is_confirmed() => {
                let Request { run, serial, interrupt, sharers, .. } = request;
                self.launch(&sharers[0], &run, interrupt.map(|interrupt| (interrupt, serial)));
            }
            None => {}
        }
    }
}
