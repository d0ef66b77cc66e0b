//! A rollout's status. It is written for people and tools; no decision reads it.

mod conditions;

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{BatchState, CompartmentStatus, NodeKey, NodeState, Progress, Reason, Status, Unavailable, keys};
use serde_json::json;

use super::{Roster, Unavailability, notices};
use crate::clock::whole_seconds;
use crate::ledger::Account;
use crate::view::View;
use crate::wait::Wait;
use crate::{Ledger, Resource, Settings, Verb, Write};

/// Per-node maps are whole up to this many nodes.
const WHOLE: usize = 250;
/// Beyond that they list this many unfinished nodes.
const LISTED: usize = 100;
const STATE_BYTES: usize = 600 << 10;
const MOST_WAITS: usize = 50;
const NAMED: usize = 10;

type Groups<'a> = BTreeMap<Progress, Vec<&'a str>>;

/// The write that brings the stored status up to date, if it is not.
pub(crate) fn status_write(
    roster: &Roster,
    view: &View,
    (ledger, unavailability): (&Ledger, &Unavailability),
    settings: &Settings,
    now: Timestamp,
) -> Option<Write> {
    let rollout = &roster.rollout;
    let kind = refit_api::Kind::Rollout(rollout.flavor);
    let old = &view.customs.get(&(kind, rollout.name.clone()))?.status;
    let account = ledger.accounts.get(&rollout.name).filter(|account| account.uid == rollout.uid)?;
    let now = whole_seconds(now);
    let groups = roster.by_progress();
    let count = |progress| groups.get(&progress).map_or(0, Vec::len);
    let members = account.holds.iter().filter(|(_, hold)| hold.batch.is_some());
    let mut status = Status {
        status: Some(roster.progress(&groups, account)),
        observed_generation: rollout.generation,
        waits: roster.grouped_waits(account, old, now),
        warnings: roster.warnings(account, settings),
        unavailable: roster.unavailable(view, (ledger, unavailability), settings),
        node_counts: groups.iter().map(|(progress, nodes)| (progress.to_string(), nodes.len())).collect(),
        node_priority: members.take(WHOLE).map(|(node, hold)| (node.clone(), hold.since)).collect(),
        node_order_offset: account.order_offset,
        config_updates: roster.config_updates(view, account),
        compartment_statuses: (rollout.compartments.iter().enumerate())
            .map(|(i, compartment)| (compartment.name.clone(), roster.compartment_status(i, account)))
            .collect(),
        installed_packages: (rollout.packages.iter().enumerate())
            .filter(|(i, _)| roster.is_installed(*i))
            .map(|(_, package)| package.key.clone())
            .collect(),
        revision: rollout.revision.clone(),
        awaiting_approval: roster.awaiting_approval,
        next_window: roster.next_window,
        seconds_per_node: account.seconds_per_node(),
        operator_namespace: settings.namespace.clone(),
        nodes_in_progress: count(Progress::InProgress) + count(Progress::Erroring),
        complete_nodes: format!("{}/{}", count(Progress::Complete), roster.size()),
        package_list: rollout
            .packages
            .iter()
            .map(|p| format!("{}:{}", p.name, p.spec.version))
            .collect::<Vec<_>>()
            .join(","),
        ..Status::default()
    };
    roster.list_nodes(view, &mut status);
    status.conditions = conditions::of(roster, &status, &groups, account, old, now);
    (status != *old).then(|| Write {
        notices: notices::of_status(roster, old, &status),
        ..Write::new(
            Verb::ReplaceStatus,
            Resource::Custom(kind),
            &rollout.name,
            json!({"uid": rollout.uid, "status": status}),
        )
    })
}

impl Roster {
    pub(super) fn by_progress(&self) -> Groups<'_> {
        let mut groups = Groups::new();
        self.selected().for_each(|(name, standing)| groups.entry(standing.progress).or_default().push(name));
        groups
    }

    pub(super) fn progress(&self, groups: &Groups, account: &Account) -> Progress {
        use Progress::*;
        let rollout = &self.rollout;
        let complete = self.signals().all_finished
            && groups.keys().all(|progress| *progress == Complete)
            && account.holds.is_empty();
        match () {
            () if rollout.paused => Paused,
            () if complete && rollout.fault.is_none() => Complete,
            () if rollout.disabled => Disabled,
            () if rollout.fault.is_some() => Blocked,
            () => [InProgress, Erroring, Blocked].into_iter().find(|one| groups.contains_key(one)).unwrap_or(Waiting),
        }
    }

    pub(super) fn compartment_status(&self, index: usize, account: &Account) -> CompartmentStatus {
        let (compartment, tally) = (&self.rollout.compartments[index], &self.tallies[index]);
        let state = account.batches.get(&compartment.name).map(|batches| batches.state.clone()).unwrap_or_default();
        let busy = self.selected().filter(|(_, s)| s.compartment == index && s.progress == Progress::InProgress);
        CompartmentStatus {
            batch_state: compartment
                .strategy
                .map(|_| BatchState { current_batch: state.current_batch.max(1), ..state }),
            matched: tally.nodes,
            ceiling: compartment.ceiling(tally.nodes),
            in_progress: busy.count(),
            completed: tally.finished,
            progress_percent: tally.finished * 100 / tally.nodes.max(1),
        }
    }

    /// Each waiting node with its reason, and with its compartment if the reason is the whole queue's.
    pub fn waits<'a>(&'a self, account: &'a Account) -> impl Iterator<Item = (&'a str, &'a Wait, Option<usize>)> {
        self.standings.iter().filter_map(|(name, standing)| {
            let queued = standing.rank.is_some() && !account.holds.contains_key(name);
            let own = standing.wait.as_ref().or(self.unplaced.get(name).filter(|_| queued));
            let of_queue = || {
                Some((self.tallies[standing.compartment].wait.as_ref().filter(|_| queued)?, Some(standing.compartment)))
            };
            let (wait, compartment) = own.map(|wait| (wait, None)).or_else(of_queue)?;
            Some((name.as_str(), wait, compartment))
        })
    }

    fn grouped_waits(&self, account: &Account, old: &Status, now: Timestamp) -> Vec<refit_api::Wait> {
        let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        self.waits(account)
            .for_each(|(node, wait, compartment)| groups.entry((wait, compartment)).or_default().push(node));
        // No one reason may crowd out the others.
        let mut shown = BTreeMap::<Reason, usize>::new();
        let groups = groups
            .into_iter()
            .filter(|((wait, _), _)| *shown.entry(wait.reason).and_modify(|n| *n += 1).or_insert(1) <= MOST_WAITS / 2);
        let waits = groups.take(MOST_WAITS).map(|((wait, compartment), nodes)| {
            let compartment = compartment.map(|i| self.rollout.compartments[i].name.clone()).unwrap_or_default();
            let continues = |old: &&refit_api::Wait| {
                let same_nodes = !compartment.is_empty() || old.nodes.iter().any(|node| nodes.contains(&node.as_str()));
                old.reason == wait.reason && old.compartment == compartment && same_nodes
            };
            refit_api::Wait {
                since: old.waits.iter().find(continues).map_or(now, |old| old.since),
                message: wait.message.clone(),
                nodes: nodes.iter().take(NAMED).map(ToString::to_string).collect(),
                reason: wait.reason,
                count: nodes.len(),
                compartment,
            }
        });
        waits.collect()
    }

    fn is_installed(&self, package: usize) -> bool {
        self.selected().any(|(_, standing)| standing.entries.get(package).is_some_and(Option::is_some))
    }

    fn warnings(&self, account: &Account, settings: &Settings) -> Vec<String> {
        let rollout = &self.rollout;
        let unlimited =
            rollout.spec.warnings().into_iter().filter(|_| settings.max_unavailable.is_none()).map(|w| w.to_string());
        let absent = rollout
            .packages
            .iter()
            .enumerate()
            .filter(|(i, p)| p.spec.is_marked_for_uninstall() && !self.is_installed(*i));
        let absent = absent.map(|(_, p)| {
            format!("spec.packages.{}.uninstall.apply is set, and no node has the package: nothing runs", p.name)
        });
        let taken = self.unplaced.iter().filter(|(node, _)| account.holds.contains_key(*node)).take(NAMED);
        let taken =
            taken.map(|(node, wait)| format!("{}: node {node} is drained although {}", wait.reason, wait.message));
        let selects_none = self.size() == 0 && rollout.fault.is_none() && !rollout.deleting;
        let empty = selects_none.then(|| "it selects no node".into());
        empty.into_iter().chain(unlimited).chain(absent).chain(taken).collect()
    }

    fn unavailable(
        &self,
        view: &View,
        (ledger, unavailability): (&Ledger, &Unavailability),
        settings: &Settings,
    ) -> Option<Unavailable> {
        let own = self.rollout.max_unavailable.map(|limit| (limit.of(self.size()), false));
        let cluster_wide = settings.max_unavailable.map(|limit| (limit.of(view.cluster.nodes().count()), true));
        let held = unavailability.held(ledger);
        let limits = own.into_iter().chain(cluster_wide).map(|(limit, all)| {
            let nodes =
                unavailability.describe(&held, |node| all || self.standings.get(node).is_some_and(|s| s.selected));
            Unavailable { limit, count: nodes.len(), nodes: nodes.into_iter().take(2 * NAMED).collect() }
        });
        limits.min_by_key(|limit| limit.limit.saturating_sub(limit.count))
    }

    fn config_updates(&self, view: &View, account: &Account) -> BTreeMap<String, Vec<String>> {
        let updates = self.rollout.packages.iter().filter_map(|package| {
            let map = view.config_maps.get(&self.rollout.config_map_name(view, package))?;
            let own = map.meta.annotations.get(keys::CHANGED).map(|keys| keys.split(',').map(String::from).collect());
            let inherited = || account.inherited.as_ref()?.config_updates.get(&package.name).cloned();
            Some((package.name.clone(), own.or_else(inherited)?))
        });
        updates.collect()
    }

    fn list_nodes(&self, view: &View, status: &mut Status) {
        let mut listed: Vec<_> = self.selected().collect();
        if listed.len() > WHOLE {
            listed.retain(|(_, standing)| !standing.finished);
            listed.sort_by_key(|(_, s)| (s.progress != Progress::Erroring, s.progress));
            listed.truncate(LISTED);
        }
        let mut bytes = 0;
        for (name, standing) in listed {
            let Some(node) = view.cluster.node(name) else { continue };
            status.node_status.insert(name.clone(), standing.progress);
            status.node_boot_ids.insert(name.clone(), node.boot_id.clone());
            let state = node.annotations.get(self.rollout.key(NodeKey::NodeState));
            bytes += state.map_or(0, String::len);
            if let Some(state) = state.filter(|_| bytes < STATE_BYTES).and_then(|text| NodeState::parse(text).ok()) {
                status.node_state.insert(name.clone(), state);
            }
        }
    }
}
