//! Pods that run a package's steps: ordering them, and reading their results.

use refit_api::{Entry, Interrupt, Reason, Stage, State, digest};

use super::lifecycle::{Need, next_stage};
use super::timing;
use super::work::Work;
use crate::digests::changed_keys;
use crate::manifest::fingerprint;
use crate::ownership::rollout_label;
use crate::package_pod::PackagePod;
use crate::record::{Note, Run};
use crate::rollout::Package;
use crate::wait::Wait;
use crate::{Action, PodOrder, Span};

impl<'a> Work<'a, '_> {
    pub fn pod_of(&self, run: &Run) -> Option<&'a PackagePod> {
        self.pods.iter().copied().find(|pod| pod.run.as_ref() == Some(&run.id))
    }

    /// The node's version makes the ID unique: only one write can follow it.
    pub fn new_run(&self, purpose: &str, stages: Vec<Stage>, fingerprint: String) -> Run {
        let node = self.node;
        let id = digest(&format!("{} {} {} {} {purpose}", self.rollout.name, node.name, node.uid, node.version));
        Run { id, stages, fingerprint, since: self.cx.now, ..Run::default() }
    }

    pub fn settle_runs(&mut self) {
        let rollout = self.rollout;
        self.record
            .packages
            .iter_mut()
            .filter(|(name, _)| rollout.package(name).is_none())
            .for_each(|(_, note)| note.run = None);
        for package in &rollout.packages {
            let run = self.record.packages.get_mut(&package.name).and_then(|note| note.run.take());
            let run = run.and_then(|run| self.settle(package, run));
            if let Some(note) = self.record.packages.get_mut(&package.name) {
                note.run = run;
            }
        }
    }

    /// Returns the run unless it is over or superseded. A superseded run's results are disregarded.
    fn settle(&mut self, package: &Package, mut run: Run) -> Option<Run> {
        let stage = *run.stages.first()?;
        let entry = self.state.0.get(&package.key).filter(|entry| entry.stage == stage && !is_edited(entry, &run))?;
        let note = self.record.packages.get(&package.name)?;
        let wanted = next_stage(self.rollout, package, &self.state, Some(note)).map(|(stage, _)| stage);
        let reconfigured = note.config != package.config;
        if entry.state == State::Complete || wanted != Some(stage) && !(reconfigured && wanted == Some(Stage::Config)) {
            return None;
        }
        let pod = self.pod_of(&run);
        if let Some(pod) = pod.filter(|pod| pod.passed.contains(&stage))
            && (!pod.is_live()
                || pod.trouble.is_some()
                || self.shared.alarm.has_passed(run.since + timing::QUIET, self.cx.now))
        {
            self.shared.draft.time(Span::Stage(stage), run.since);
            while let Some(stage) = run.stages.first().copied().filter(|stage| pod.passed.contains(stage)) {
                self.pass_stage(package, stage, pod.restarts.max(run.failed_attempts));
                run.stages.remove(0);
            }
            self.set_entry(package, *run.stages.first()?, State::InProgress);
            run = Run { since: self.cx.now, failed_attempts: 0, failure: None, ..run };
        }
        // A healthy pod finishes with the files that it has; the change follows as a config stage.
        let healthy = pod.is_some_and(|pod| pod.trouble.is_none()) && run.failure.is_none();
        let suspended = self.rollout.paused && self.rollout.flavor.supervises_stages() && run.failure.is_none();
        let outdated = run.fingerprint != fingerprint(package, self.cx.settings) || reconfigured && !healthy;
        if suspended || outdated && !self.rollout.paused || self.is_called_off(&run, pod) {
            return None;
        }
        self.supervise(&mut run, pod, Some(package), self.stage_timeout(Some(package)));
        self.show_failure(&package.key, &run, pod);
        Some(run)
    }

    /// A run that cannot go on must not keep its node's place, nor start later without one.
    fn is_called_off(&mut self, run: &Run, pod: Option<&PackagePod>) -> bool {
        let gives_way =
            |bar: &Wait| !matches!(bar.reason, Reason::Paused | Reason::NodeNotReady | Reason::TaintNotTolerated);
        match pod {
            Some(pod) => self.is_dead() && pod.trouble.is_none(),
            None => run.failure.is_none() && self.barred.as_ref().is_some_and(gives_way) && self.is_confirmed(),
        }
    }

    pub fn set_entry(&mut self, package: &Package, stage: Stage, state: State) {
        let pending = matches!(stage, Stage::Apply | Stage::Upgrade | Stage::Config | Stage::Interrupt)
            && package.spec.interrupt.is_some()
            && self.record.packages.get(&package.name).is_some_and(|note| !note.interrupted);
        self.state.insert(Entry {
            name: package.name.clone(),
            version: package.spec.version.clone(),
            image: package.repository.clone(),
            container_sha: package.sha.clone(),
            stage,
            state,
            restarts: 0,
            interrupt_pending: pending && self.rollout.flavor.reports_on_nodes(),
        });
    }

    pub fn pass_stage(&mut self, package: &Package, stage: Stage, restarts: u32) {
        if let Some(entry) = self.state.0.get_mut(&package.key) {
            (entry.stage, entry.state, entry.restarts) = (stage, State::Complete, restarts);
        }
        let Some(note) = self.record.packages.get_mut(&package.name) else { return };
        match stage {
            Stage::Upgrade => self.state.0.retain(|key, entry| entry.name != package.name || *key == package.key),
            Stage::Config => note.changed.retain(|key| package.spec.interrupts_for(key).next().is_some()),
            Stage::PostInterrupt => note.owes_post_interrupt = false,
            Stage::Uninstall if package.spec.interrupt.is_some() => {
                note.uninstall_interrupt.clone_from(&package.spec.interrupt);
                self.set_entry(package, Stage::UninstallInterrupt, State::InProgress);
            }
            Stage::Uninstall => self.erase(&package.key),
            _ => {}
        }
    }

    /// Every version goes: one left by a failed upgrade or a downgrade would later pass for installed.
    pub fn erase(&mut self, key: &str) {
        if let Some(entry) = self.state.0.remove(key) {
            self.state.0.retain(|_, other| other.name != entry.name);
            self.record.packages.remove(&entry.name);
        }
    }

    pub fn start_runs(&mut self, needs: &[Need], drained: bool) {
        let has_run =
            |work: &Self, need: &Need| work.record.packages.get(&need.package.name).is_some_and(|n| n.run.is_some());
        let mut ready: Vec<_> = needs.iter().filter(|need| need.runnable && !need.stage.is_interrupt()).collect();
        if self.rollout.spec.serial {
            ready = ready.iter().find(|need| has_run(self, need)).or(ready.first()).copied().into_iter().collect();
        }
        for need in ready {
            if has_run(self, need) || self.record.interrupt.is_some() {
                continue;
            }
            if self.has_inherited_work() {
                self.wait(Wait::new(Reason::OtherPackages, "a pod of the previous operator is still at work"));
            } else if self.shared.interrupting {
                self.wait(Wait::new(Reason::OtherPackages, "another rollout's interrupt finishes first"));
            } else if (need.interrupt.is_none() || drained) && self.may_start() {
                self.start_run(need);
            }
        }
    }

    fn start_run(&mut self, Need { package, stage, .. }: &Need) {
        let installs = matches!(stage, Stage::Apply | Stage::Upgrade);
        let stages = if installs { vec![*stage, Stage::Config] } else { vec![*stage] };
        let run = self.new_run(&package.name, stages, fingerprint(package, self.cx.settings));
        let note = self.record.packages.entry(package.name.clone()).or_default();
        match stage {
            Stage::Apply | Stage::Upgrade => *note = Note::default(),
            Stage::Config => {
                note.changed.extend(changed_keys(&note.config, &package.config));
                note.interrupted &= !note.changed.is_empty();
            }
            // The uninstall of a version that has not reached this node takes the place of the one that has.
            Stage::Uninstall => _ = self.state.0.remove(&refit_api::NodeState::key(&package.name, &note.version)),
            _ => {}
        }
        (note.version, note.config, note.run) = (package.spec.version.clone(), package.config.clone(), Some(run));
        self.record.inherited = false;
        self.set_entry(package, *stage, State::InProgress);
    }

    pub fn launch_runs(&mut self, needs: &[Need], drained: bool) {
        for Need { package, interrupt, .. } in needs {
            let Some(run) = self.record.packages.get(&package.name).and_then(|note| note.run.clone()) else { continue };
            let in_the_way = |pod: &&PackagePod| {
                pod.is_live() && !pod.is_interrupt() && (pod.package == package.name || self.rollout.spec.serial)
            };
            if self.pod_of(&run).is_some() {
                continue;
            }
            if self.pods.iter().any(in_the_way) {
                self.wait(Wait::new(Reason::PodsTerminating, "an earlier package pod has yet to stop"));
            } else if self.is_due(&run)
                // Only a node that a policy has counted as failed goes on trying without a place.
                && (self.standing.has_failed() || self.may_start())
                && self.has_files(package)
                && (interrupt.is_none() || drained && self.is_confirmed())
            {
                self.launch(&package.key, &run, None);
            }
        }
    }

    pub fn is_due(&mut self, run: &Run) -> bool {
        self.barred.is_none() && !self.is_exhausted(run) && self.shared.alarm.has_passed(run.since, self.cx.now)
    }

    fn has_files(&self, package: &Package) -> bool {
        let map = self.cx.view.config_maps.get(&self.rollout.config_map_name(self.cx.view, package));
        package.config.is_empty()
            || self.cx.trusted
            || map.is_some_and(|map| {
                map.digests == package.config && rollout_label(&map.meta) == Some(&self.rollout.name)
            })
    }

    pub fn launch(&mut self, key: &str, run: &Run, interrupt: Option<(Interrupt, String)>) {
        let Some(entry) = self.state.0.get(key).cloned().filter(|_| !run.stages.is_empty()) else { return };
        let configured = self.rollout.package(&entry.name).filter(|package| !package.config.is_empty());
        self.shared.busy = true;
        self.act(Action::CreatePod(PodOrder {
            rollout: self.rollout.clone(),
            node: self.node.clone(),
            stages: run.stages.clone(),
            order: self.record.turn.map_or(0, |turn| turn.order),
            interrupt,
            settings: self.cx.settings.clone(),
            run: run.id.clone(),
            config_map: configured.map(|package| self.rollout.config_map_name(self.cx.view, package)),
            entry,
        }));
    }
}

/// Someone has put a failed entry back to `in_progress`, as `package rerun --stage` does.
pub(super) fn is_edited(entry: &Entry, run: &Run) -> bool {
    run.failure.is_some() && entry.state == State::InProgress
}
