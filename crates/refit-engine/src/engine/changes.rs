//! Takes in what the watches show, and marks only what it concerns.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::Reason;

use super::{Engine, WRITE_INTERVAL};
use crate::fleet::Roster;
use crate::rollout::served;
use crate::view::Touched;
use crate::{LEDGER_KEY, LEDGER_NAME, Ledger, Object, Resource, Rollout};

impl Engine {
    pub fn observe(&mut self, object: Object, now: Timestamp) {
        let touched = self.view.store(object, &self.settings.namespace, now);
        self.note(touched, now);
    }

    pub fn forget(&mut self, resource: Resource, key: &str, now: Timestamp) {
        let touched = self.view.remove(resource, key);
        self.note(touched, now);
    }

    fn note(&mut self, touched: Touched, now: Timestamp) {
        match touched {
            Touched::Nothing => {}
            Touched::Node(name) => self.note_node(name),
            Touched::Pod(pods, package_node) => {
                let concerns = |pod: &&Arc<refit_placement::Pod>| {
                    self.unavailability.engaged.contains_key(&pod.node)
                        || self.rosters.iter().any(|r| r.rollout.protects(pod))
                };
                let nodes: Vec<_> = pods.iter().flatten().filter(concerns).map(|pod| pod.node.clone()).collect();
                self.fleet_changed |= !nodes.is_empty() && !self.view.surged.is_empty();
                self.dirty.extend(nodes.into_iter().chain(package_node));
                self.note(Touched::Room, now);
            }
            Touched::Room if self.rosters.iter().any(|roster| !roster.unplaced.is_empty()) => {
                self.fleet_alarm.set(now + WRITE_INTERVAL)
            }
            Touched::Room => {}
            Touched::Evictions => {
                self.fleet_changed |= !self.view.surged.is_empty();
                self.wake(|reason| {
                    (Reason::DisruptionBudget..=Reason::EvictionRefused).contains(&reason) || reason == Reason::Surge
                });
            }
            Touched::Custom => self.rollouts_changed = true,
            Touched::ConfigMap(name) if name == LEDGER_NAME => self.read_ledger(),
            Touched::ConfigMap(_) => {
                self.fleet_changed = true;
                self.dirty.extend(self.unavailability.engaged.keys().cloned());
                self.rosters.iter_mut().for_each(|roster| roster.status_due = true);
            }
        }
    }

    fn note_node(&mut self, name: String) {
        let node = self.view.cluster.node(&name).cloned();
        let cause = node.as_ref().and_then(|node| {
            if node.is_ready() { node.unschedulable.then_some("cordoned") } else { Some("not Ready") }
        });
        let before = match cause {
            Some(cause) => self.unavailability.down.insert(name.clone(), cause),
            None => self.unavailability.down.remove(&name),
        };
        if before != cause {
            self.rosters.iter_mut().for_each(|roster| roster.status_due = true);
        }
        if self.control_planes.remove(&name) | node.as_ref().is_some_and(|node| node.is_control_plane()) {
            self.control_planes
                .extend(node.iter().filter(|node| node.is_control_plane()).map(|node| node.name.clone()));
            self.dirty.extend(self.control_planes.iter().cloned());
        }
        match node {
            Some(node) => self.nodes.insert(name.clone(), node),
            None => self.nodes.remove(&name),
        };
        self.fleet_changed = true;
        self.dirty.insert(name);
    }

    /// Marks the nodes at work that wait for such a reason.
    fn wake(&mut self, wanted: impl Fn(Reason) -> bool) {
        let waits = |node: &&String| {
            self.rosters
                .iter()
                .any(|r| r.standings.get(*node).and_then(|s| s.wait.as_ref()).is_some_and(|wait| wanted(wait.reason)))
        };
        self.dirty.extend(self.unavailability.engaged.keys().filter(waits).cloned());
    }

    fn read_ledger(&mut self) {
        let text = self.view.config_maps.get(LEDGER_NAME).and_then(|map| map.data.get(LEDGER_KEY));
        match text.map_or(Ok(Ledger::default()), |text| Ledger::parse(text)) {
            Ok(ledger) => self.set_ledger(ledger),
            Err(cause) => self.ledger_fault = Some(format!("ConfigMap {LEDGER_NAME} cannot be read: {cause}")),
        }
    }

    pub(super) fn set_ledger(&mut self, ledger: Ledger) {
        let old = std::mem::replace(&mut self.ledger, ledger);
        (self.ledger_fault, self.fleet_changed) = (None, true);
        if old.control_plane != self.ledger.control_plane {
            self.dirty.extend(self.control_planes.iter().cloned());
        }
        for roster in &mut self.rosters {
            let name = &roster.rollout.name;
            match (old.accounts.get(name), self.ledger.accounts.get(name)) {
                (old, new) if old == new => continue,
                (Some(old), Some(new)) if old.uid == new.uid && old.epoch == new.epoch => {
                    let changed = new.holds.iter().filter(|(node, hold)| old.holds.get(*node) != Some(hold));
                    let freed = old.holds.iter().filter(|(node, _)| !new.holds.contains_key(*node));
                    self.dirty.extend(changed.chain(freed).map(|(node, _)| node.clone()));
                }
                _ => self.dirty.extend(self.nodes.keys().cloned()),
            }
            roster.status_due = true;
        }
    }

    pub(super) fn read_rollouts(&mut self) {
        let mut known: HashMap<_, _> =
            self.rosters.drain(..).map(|roster| (roster.rollout.name.clone(), roster)).collect();
        let mut changed = false;
        for (name, (flavor, custom)) in served(&self.view) {
            let (mut roster, is_new) = match known.remove(name) {
                Some(roster) if roster.rollout.is_current(&self.view, flavor, custom) => (roster, false),
                _ => (Roster::new(Rollout::new(&self.view, flavor, custom)), true),
            };
            if is_new {
                self.memory.probes.remove(name);
                changed = true;
            }
            roster.status_due = true;
            self.rosters.push(roster);
        }
        self.rosters.sort_by_key(|roster| roster.rollout.spec.priority);
        if changed || !known.is_empty() {
            self.dirty.extend(self.nodes.keys().chain(self.view.package_pods.nodes()).cloned());
        }
        (self.rollouts_changed, self.fleet_changed) = (false, true);
    }
}
