//! Chooses the nodes that start next. The result is a new ledger, which counts only once it is stored.

mod limits;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::{Placement, Reason, digest};
use refit_placement::Node;

use self::limits::{Load, Obstacle, Places, hold_bytes};
use super::room::Room;
use super::roster::{Rank, Standing};
use super::{Roster, Unavailability, batch, notices};
use crate::clock::{Alarm, whole_seconds};
use crate::ledger::{Account, Hold};
use crate::memory::Memory;
use crate::view::View;
use crate::wait::Wait;
use crate::{Ledger, Notice, Rollout, Settings, Task};

/// Under `Prefer`, the search for nodes whose pods fit ends after this many that do not.
const MOST_MISSES: usize = 500;

/// Checks that a plan waives once it has reported them, to show the batches that would follow.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Leniency {
    pub schedule: bool,
    pub gates: bool,
    pub placement: bool,
    pub unavailability: bool,
}

pub(crate) struct Admission<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub memory: &'a Memory,
    pub nodes: &'a HashMap<String, Arc<Node>>,
    pub control_planes: &'a BTreeSet<String>,
    pub unavailability: &'a Unavailability,
    pub leniency: Leniency,
    pub ledger: Ledger,
    pub alarm: Alarm,
    pub tasks: Vec<Task>,
    pub notices: Vec<Notice>,
    /// Whether any node got a place.
    pub admitted: bool,
}

impl Admission<'_> {
    pub fn run(&mut self, rosters: &mut [Roster], view: &mut View) {
        self.ledger.accounts.retain(|name, _| rosters.iter().any(|roster| roster.rollout.name == *name));
        for roster in rosters.iter() {
            let account = self.ledger.accounts.entry(roster.rollout.name.clone()).or_default();
            account.follow_spec(roster, view);
            account.release(roster);
        }
        let held = self.unavailability.held(&self.ledger);
        self.pass_control_plane_turn(rosters, &held);
        let mut room = Room::new(&mut view.cluster);
        for (node, name) in &held {
            let roster = rosters.iter().find(|roster| roster.rollout.name == *name);
            if let Some(roster) = roster.filter(|roster| roster.standings.get(node).is_some_and(|s| s.disruptive)) {
                room.reserve(node, &roster.rollout);
            }
        }
        let holds = self.ledger.accounts.values().flat_map(|account| &account.holds);
        let hold_bytes = holds.map(|(node, hold)| hold_bytes(node, hold.batch.as_ref())).sum();
        let mut load =
            Load { held, hold_bytes, cluster_wide: 0, selected: 0, selected_held: 0, domains: BTreeSet::new(), own: 0 };
        for roster in rosters {
            let name = roster.rollout.name.clone();
            let mut account = self.ledger.accounts.remove(&name).unwrap_or_default();
            self.admit_rollout(roster, &mut account, &mut load, &mut room);
            self.ledger.accounts.insert(name, account);
        }
    }

    /// The turn stays with a node for as long as any rollout has it out.
    fn pass_control_plane_turn(&mut self, rosters: &[Roster], held: &BTreeMap<String, String>) {
        if self.ledger.control_plane.as_ref().is_some_and(|node| held.contains_key(node)) {
            return;
        }
        let disrupted = |node: &&String| {
            rosters.iter().any(|roster| {
                let is_holder = self.ledger.accounts[&roster.rollout.name].holds.contains_key(*node);
                roster
                    .standings
                    .get(*node)
                    .is_some_and(|standing| standing.disruptive && (is_holder || standing.engaged))
            })
        };
        let waiting = self.control_planes.iter().filter(disrupted);
        self.ledger.control_plane = waiting.min_by_key(|node| !self.unavailability.down.contains_key(*node)).cloned();
    }

    fn admit_rollout(&mut self, roster: &mut Roster, account: &mut Account, load: &mut Load, room: &mut Room) {
        let shown = |roster: &Roster| {
            let waits: Vec<_> = roster.tallies.iter().map(|tally| tally.wait.clone()).collect();
            (waits, roster.unplaced.clone(), roster.awaiting_approval, roster.next_window)
        };
        let before = shown(roster);
        roster.unplaced.retain(|node, _| account.holds.contains_key(node));
        (roster.awaiting_approval, roster.next_window) = (None, None);
        let down =
            self.unavailability.down.keys().filter(|node| !load.held.contains_key(*node) && self.is_out(load, node));
        let out: Vec<_> = load.held.keys().chain(down).collect();
        let selected = out.iter().filter_map(|node| roster.standings.get(*node).filter(|standing| standing.selected));
        (load.cluster_wide, load.selected, load.domains) =
            (out.len(), selected.clone().count(), selected.map(|standing| standing.domain.clone()).collect());
        load.own = account.holds.len();
        load.selected_held =
            load.held.keys().filter(|node| roster.standings.get(*node).is_some_and(|s| s.selected)).count();
        let first = account.next_order == 0;
        let mut picked = Vec::new();
        let gated = account.clone();
        for index in 0..roster.tallies.len() {
            roster.tallies[index].wait = None;
            if !roster.tallies[index].queue.is_empty() {
                roster.tallies[index].wait =
                    self.admit_compartment(roster, index, (account, &gated), load, room, &mut picked);
            }
        }
        if !picked.is_empty() && (first || !roster.rollout.is_sliding()) {
            self.notices.extend(notices::of_batch(roster, &picked, first));
        }
        roster.status_due |= before != shown(roster);
    }

    /// Returns why the rest of the queue waits.
    fn admit_compartment(
        &mut self,
        roster: &mut Roster,
        index: usize,
        (account, gated): (&mut Account, &Account),
        load: &mut Load,
        room: &mut Room,
        picked: &mut Vec<String>,
    ) -> Option<Wait> {
        let rollout = roster.rollout.clone();
        let compartment = &rollout.compartments[index];
        let is_here =
            |node: &&String| roster.standings.get(*node).is_some_and(|s| s.selected && s.compartment == index);
        let at_work = account.holds.keys().filter(is_here).count();
        let ceiling = compartment.ceiling(roster.tallies[index].nodes);
        let mut places =
            Places { ceiling, taken: load.held.keys().filter(is_here).count(), left: ceiling.saturating_sub(at_work) };

        // Work that is under way is finished whatever the gates say.
        let resuming = roster.tallies[index].queue.iter().take_while(|rank| !rank.starts_anew);
        let resuming: Vec<_> =
            resuming.map(|rank| rank.node.clone()).filter(|node| !account.holds.contains_key(node)).collect();
        let mut resumed = false;
        for node in resuming {
            if places.left > 0 && self.obstacle(roster, &node, load, &places).is_none() {
                let standing = &roster.standings[&node];
                let inherited = standing.turn.is_none().then(|| compartment.name.clone());
                account.batches.entry(compartment.name.clone()).or_default();
                self.admit(&rollout, account, (&node, standing), inherited, load, &mut places);
                standing.disruptive.then(|| room.reserve(&node, &rollout));
                resumed = true;
            }
        }
        let batches = account.batches.get(&compartment.name).cloned().unwrap_or_default();
        if batches.state.should_stop {
            let message = format!(
                "{} batches failed in a row in compartment {}; mend the cause, then: refit deployment-policy reset {}",
                batches.state.consecutive_failures, compartment.name, rollout.name
            );
            return Some(Wait::new(Reason::RolloutStopped, message));
        }
        if resumed || at_work > 0 && !rollout.is_sliding() {
            return Some(Wait::new(Reason::Batch, "the batch under way finishes first"));
        }
        if let Some(wait) = self.schedule_wait(roster, gated).or_else(|| self.gate_wait(roster, gated, batches.started))
        {
            return Some(wait);
        }
        let size = compartment
            .strategy
            .map_or(ceiling, |strategy| batch::next_size(strategy, &batches.state, &roster.tallies[index]));
        places.left = places.left.min(size);
        let before = picked.len();
        let wait = self.fill(roster, index, account, (load, &mut places), room, picked);
        if picked.len() > before {
            account.batches.entry(compartment.name.clone()).or_default().started += 1;
        }
        wait
    }

    fn fill(
        &mut self,
        roster: &mut Roster,
        index: usize,
        account: &mut Account,
        (load, places): (&mut Load, &mut Places),
        room: &mut Room,
        picked: &mut Vec<String>,
    ) -> Option<Wait> {
        let rollout = roster.rollout.clone();
        let placement = match rollout.drain.placement.unwrap_or_default() {
            Placement::Require if self.leniency.placement => Placement::Prefer,
            placement => placement,
        };
        let queue = &roster.tallies[index].queue;
        let mut unplaced = BTreeMap::new();
        let mut wait = None;
        // First the nodes whose pods fit, then those whose pods do not.
        for regardless in [false, true] {
            // Nodes that are out already cost nothing more, so they can start when the limits are used up.
            let free = load.held.keys().chain(self.unavailability.down.keys());
            let free: BTreeSet<&Rank> = free
                .filter_map(|node| roster.standings.get(node)?.rank.as_ref().filter(|r| queue.contains(r)))
                .collect();
            let (mut in_order, mut free) = (queue.iter(), free.into_iter());
            let mut full = false;
            while let Some(Rank { node, .. }) = if full { free.next() } else { in_order.next() } {
                if places.left == 0 || !regardless && placement == Placement::Prefer && unplaced.len() > MOST_MISSES {
                    break;
                }
                if account.holds.contains_key(node) {
                    continue;
                }
                if let Some(obstacle) = self.obstacle(roster, node, load, places) {
                    full |= matches!(obstacle, Obstacle::Ceiling | Obstacle::Limit { .. } | Obstacle::Ledger);
                    wait = wait.filter(|_| !full).or(Some(obstacle));
                    continue;
                }
                let standing = &roster.standings[node];
                if standing.disruptive && placement == Placement::Ignore {
                    room.reserve(node, &rollout);
                } else if standing.disruptive
                    && let Some(stranded) = room.drain(node, &rollout, regardless).stranded.first()
                {
                    let message = format!("pod {} has nowhere to go: {}", stranded.pod.key, stranded.refusals);
                    unplaced.insert(node.clone(), Wait::new(Reason::NoPlacement, message));
                    if !regardless {
                        continue;
                    }
                }
                self.admit(
                    &rollout,
                    account,
                    (node, standing),
                    Some(rollout.compartments[index].name.clone()),
                    load,
                    places,
                );
                picked.push(node.clone());
            }
            if placement != Placement::Prefer || unplaced.is_empty() {
                break;
            }
            if !regardless {
                unplaced.clear();
            }
        }
        roster.unplaced.extend(unplaced);
        Some(wait.map_or(Wait::new(Reason::Batch, "the batch under way finishes first"), |obstacle| {
            self.explain(obstacle, roster, index, load)
        }))
    }

    fn admit(
        &mut self,
        rollout: &Rollout,
        account: &mut Account,
        (node, standing): (&str, &Standing),
        batch: Option<String>,
        load: &mut Load,
        places: &mut Places,
    ) {
        let order =
            standing.turn.filter(|turn| turn.epoch == account.epoch).map(|turn| turn.order).unwrap_or_else(|| {
                account.next_order += 1;
                account.next_order - 1
            });
        self.ledger.tickets = self.ledger.tickets.max(standing.turn.map_or(0, |turn| turn.ticket)) + 1;
        if standing.control_plane && standing.disruptive {
            self.ledger.control_plane = Some(node.into());
        }
        let costs = usize::from(!self.is_out(load, node));
        (load.cluster_wide, load.selected, load.own) = (load.cluster_wide + costs, load.selected + costs, load.own + 1);
        load.hold_bytes += hold_bytes(node, batch.as_ref());
        load.domains.insert(standing.domain.clone());
        let newly_held = usize::from(load.held.insert(node.into(), rollout.name.clone()).is_none());
        (places.taken, load.selected_held) = (places.taken + newly_held, load.selected_held + newly_held);
        places.left -= 1;
        let since = whole_seconds(self.now);
        account.holds.insert(
            node.into(),
            Hold { node: digest(&standing.uid), ticket: self.ledger.tickets, order, since, batch },
        );
        self.admitted = true;
    }
}
