//! Makes sense of state that others wrote: the upstream operator, the CLI, or a person.

use refit_api::{Entry, Flavor, NodeKey, NodeState, Stage, State};

use super::work::Work;
use crate::ledger::Inheritance;
use crate::record::{Note, Request};
use crate::rollout::Package;

impl Work<'_, '_> {
    /// Moves the rollout's keys under the prefix of the kind that is served. Where both exist, NodeWright's wins.
    pub fn rename_keys(&mut self) {
        let (keys, own) = (&self.rollout.keys, self.rollout.flavor);
        let stored = &self.node.annotations;
        if !NodeKey::ALL.iter().any(|key| stored.contains_key(keys.of(own.other(), *key))) {
            return;
        }
        let copied = stored.contains_key(keys.of(Flavor::NodeWright, NodeKey::Version));
        for key in NodeKey::ALL {
            // After the copy, an old cordon mark without its twin is of a cordon that has been lifted.
            let stale = copied && matches!(key, NodeKey::Cordon | NodeKey::DrainStart);
            let old = stored.get(keys.of(Flavor::Skyhook, key)).filter(|_| !stale);
            let value = stored.get(keys.of(Flavor::NodeWright, key)).or(old);
            self.shared.draft.annotate(keys.of(own, key), value.map(String::as_str));
            self.shared.draft.annotate(keys.of(own.other(), key), None);
        }
        self.shared.draft.set_label(keys.of(own.other(), NodeKey::Status), None);
    }

    /// Gives each entry of the spec its note, and drops the notes whose entry is gone.
    pub fn adopt(&mut self) {
        let rollout = self.rollout;
        let inheritance = self.account.and_then(|account| account.inherited.as_ref());
        self.state.0.retain(|_, entry| {
            let rests = entry.stage.is_uninstall() && entry.state == State::Complete;
            !rests || rollout.package(&entry.name).is_none()
        });
        self.record.packages.retain(|name, note| self.state.0.contains_key(&NodeState::key(name, &note.version)));
        for package in &rollout.packages {
            if let Some(entry) =
                self.state.0.get(&package.key).filter(|_| !self.record.packages.contains_key(&package.name))
            {
                self.record.inherited |= entry.state != State::Complete && self.record.turn.is_none();
                self.record.packages.insert(package.name.clone(), note_for(package, entry, inheritance));
                if entry.stage.is_interrupt()
                    && matches!(entry.state, State::InProgress | State::Erroring)
                    && self.record.inherited
                {
                    self.record.interrupt.get_or_insert_default().sharers.push(package.key.clone());
                }
            }
        }
        if let Some(request) = self.record.interrupt.take_if(|request| request.run.id.is_empty()) {
            self.adopt_interrupt(request.sharers, inheritance);
        }
        self.take_inherited_results();
    }

    fn adopt_interrupt(&mut self, mut sharers: Vec<String>, inheritance: Option<&Inheritance>) {
        let skipped =
            self.state.0.iter().filter(|(_, entry)| entry.state == State::Skipped && entry.stage == Stage::Interrupt);
        sharers.extend(skipped.map(|(key, _)| key.clone()));
        let needs = super::lifecycle::needs(self.rollout, &self.state, &self.record);
        let owed =
            needs.into_iter().filter(|need| sharers.contains(&need.package.key)).filter_map(|need| need.interrupt);
        let Some(interrupt) = owed.reduce(refit_api::Interrupt::merge) else { return };
        let own_serial = || format!("{}-{}-{}", self.rollout.name, self.rollout.uid, self.rollout.generation);
        let rebooted = inheritance.is_some_and(|inheritance| inheritance.rebooted.contains(&self.node.name));
        self.shared.expects_reboot |= interrupt.is_reboot();
        self.record.interrupt = Some(Request {
            run: self.new_run("interrupt", vec![self.state.0[&sharers[0]].stage], self.rollout.revision.clone()),
            serial: inheritance.map_or_else(own_serial, |inheritance| inheritance.serial.clone()),
            interrupt: Some(interrupt),
            sharers,
            boot: if rebooted { "earlier".into() } else { self.node.boot_id.clone() },
            inherited: true,
        });
    }

    fn take_inherited_results(&mut self) {
        let rollout = self.rollout;
        for pod in
            self.pods.clone().into_iter().filter(|pod| pod.run.is_none() && pod.succeeded() && !pod.is_interrupt())
        {
            let entry = self.state.0.get(&NodeState::key(&pod.package, &pod.version));
            let open = entry.is_some_and(|entry| entry.stage == pod.stages[0] && entry.state != State::Complete);
            if let Some(package) = rollout.package(&pod.package).filter(|package| package.spec.version == pod.version)
                && open
                && self.record.inherited
                && self.record.packages.get(&package.name).is_some_and(|note| note.run.is_none())
            {
                self.pass_stage(package, pod.stages[0], pod.restarts);
            }
        }
    }

    /// Whether a pod or a Job of the upstream operator may still change the host.
    pub fn has_inherited_work(&self) -> bool {
        self.pods.iter().any(|pod| pod.run.is_none() && pod.is_live())
            || self.cx.view.jobs.values().any(|node| *node == self.node.name)
    }
}

fn note_for(package: &Package, entry: &Entry, inheritance: Option<&Inheritance>) -> Note {
    let config = inheritance.and_then(|inheritance| inheritance.configs.get(&package.key));
    let updates = inheritance.and_then(|inheritance| inheritance.config_updates.get(&package.name));
    let past_interrupt =
        entry.stage == Stage::PostInterrupt || entry.stage == Stage::Interrupt && entry.state == State::Complete;
    // While a config change is listed, upstream uses its interrupts in place of the package's own.
    let reconfigured = matches!(entry.stage, Stage::Config | Stage::Interrupt) && !past_interrupt;
    let changed = updates.filter(|_| reconfigured).cloned().unwrap_or_default();
    Note {
        version: entry.version.clone(),
        config: config.unwrap_or(&package.config).clone(),
        interrupted: package.spec.interrupt.is_some()
            && (past_interrupt || !changed.is_empty())
            && !entry.interrupt_pending,
        changed: changed.into_iter().collect(),
        ..Note::default()
    }
}
