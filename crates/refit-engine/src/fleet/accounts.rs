//! Keeps a rollout's account in step with its spec and its nodes.

use refit_api::{Flavor, Kind, Progress, digest};

use super::{Roster, batch};
use crate::ledger::{Account, Batches, Inheritance};
use crate::object::Custom;
use crate::ownership::rollout_label;
use crate::record::Ending;
use crate::view::View;

const DURATIONS_KEPT: usize = 9;
const REBOOTS_INHERITED: usize = 1000;

impl Account {
    /// Follows the rollout's identity and packages.
    pub(super) fn follow_spec(&mut self, roster: &Roster, view: &View) {
        let rollout = &roster.rollout;
        let versions = || rollout.packages.iter().map(|p| (p.name.clone(), p.spec.version.clone())).collect();
        if self.uid != rollout.uid && (self.uid.is_empty() || self.flavor == rollout.flavor) {
            // Nodes remember their numbers, in case it is the ledger that is new and not the rollout.
            let turns = roster.standings.values().filter_map(|standing| standing.turn);
            let (epoch, next_order) = turns.map(|turn| (turn.epoch, turn.order + 1)).max().unwrap_or((1, 0));
            let holds = std::mem::take(&mut self.holds);
            *self =
                Self { epoch, next_order, holds, work: rollout.work.clone(), versions: versions(), ..Self::default() };
            self.inherit(roster, view);
        }
        (self.uid, self.flavor) = (rollout.uid.clone(), rollout.flavor);
        if self.work == rollout.work || rollout.is_invalid() {
            return;
        }
        let raised =
            rollout.packages.iter().any(|p| self.versions.get(&p.name).is_some_and(|old| *old != p.spec.version));
        if raised && rollout.resets_batches || rollout.rolling_back {
            self.reset_batches();
        }
        (self.work, self.versions) = (rollout.work.clone(), versions());
        self.renumber();
    }

    fn inherit(&mut self, roster: &Roster, view: &View) {
        let rollout = &roster.rollout;
        let objects =
            [rollout.flavor, Flavor::Skyhook].map(|f| view.customs.get(&(Kind::Rollout(f), rollout.name.clone())));
        let Some(Custom { meta, status, .. }) =
            objects.into_iter().flatten().find(|custom| custom.status.status.is_some())
        else {
            return;
        };
        let configs = rollout.packages.iter().filter_map(|package| {
            let map = view.config_maps.get(&rollout.config_map_name(view, package))?;
            (rollout_label(&map.meta).is_some() && map.digests != package.config)
                .then(|| (package.key.clone(), map.digests.clone()))
        });
        let boots = status.node_boot_ids.iter().filter(|(_, boot)| !boot.is_empty());
        let rebooted = boots.filter(|(name, boot)| view.cluster.node(name).is_some_and(|node| node.boot_id != **boot));
        self.inherited = Some(Inheritance {
            serial: format!("{}-{}-{}", meta.name, meta.uid, meta.generation.unwrap_or(1)),
            configs: configs.collect(),
            config_updates: status.config_updates.clone(),
            rebooted: rebooted.map(|(name, _)| name.clone()).take(REBOOTS_INHERITED).collect(),
        });
        let unfinished = status.status != Some(Progress::Complete);
        let finished_before = status.node_status.values().filter(|status| **status == Progress::Complete).count();
        self.next_order =
            self.next_order.max(if unfinished { status.node_order_offset } else { finished_before as u32 });
        self.order_offset = status.node_order_offset;
        for (name, compartment) in status.compartment_statuses.iter().filter(|_| unfinished) {
            let state = compartment.batch_state.clone().unwrap_or_default();
            self.batches.insert(
                name.clone(),
                Batches { started: state.current_batch.saturating_sub(1), state, ..Batches::default() },
            );
        }
    }

    /// Frees the places of nodes whose turn has ended, and judges the batches that are over.
    pub(super) fn release(&mut self, roster: &Roster) {
        let rollout = &roster.rollout;
        self.holds.retain(|name, hold| {
            let standing = roster.standings.get(name).filter(|standing| digest(&standing.uid) == hold.node);
            let ending =
                match standing.map(|standing| (standing, standing.turn.filter(|turn| turn.ticket >= hold.ticket))) {
                    None => Ending::Left,
                    Some((standing, _)) if standing.retired && !standing.engaged => Ending::Left,
                    Some((_, Some(turn))) if turn.ending.is_some() => {
                        let took = turn.ended.filter(|_| turn.ending == Some(Ending::Done) && hold.batch.is_some());
                        self.durations.extend(took.map(|ended| ended.duration_since(hold.since).as_secs().max(0) + 1));
                        turn.ending.unwrap_or(Ending::Left)
                    }
                    Some(_) => return true,
                };
            if let Some(batches) = hold.batch.as_ref().and_then(|name| self.batches.get_mut(name)) {
                self.order_offset += 1;
                batches.succeeded += usize::from(ending == Ending::Done);
                batches.failed += usize::from(ending == Ending::Failed);
            }
            false
        });
        self.durations.drain(..self.durations.len().saturating_sub(DURATIONS_KEPT));
        if rollout.fault.is_some() {
            return;
        }
        self.batches.retain(|name, _| rollout.compartments.iter().any(|compartment| compartment.name == *name));
        let complete = roster.signals().all_finished;
        for (compartment, tally) in rollout.compartments.iter().zip(&roster.tallies) {
            let is_over = self.holds.values().all(|hold| hold.batch.as_ref() != Some(&compartment.name));
            if let Some(batches) = self.batches.get_mut(&compartment.name).filter(|_| is_over) {
                if let Some((_, pace)) = compartment.strategy.filter(|_| !complete) {
                    batch::judge(batches, &pace, tally);
                }
                (batches.succeeded, batches.failed) = (0, 0);
            }
        }
        if complete && rollout.resets_batches {
            self.reset_batches();
        }
    }
}
