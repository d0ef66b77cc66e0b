//! A rollout's status. It is written for people and tools. No admission depends on it, unless the ledger is lost.

mod conditions;
mod nodes;
pub(super) mod unserved;
mod waits;

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Kind, NodeState, Progress, RollbackStatus, RunStatus, Status, Unavailable};
use serde_json::json;

pub use self::nodes::MOST_LISTED_NODES;
use super::{Survey, notices};
use crate::admission::{Activity, Member, Membership, Pool, lost_nodes_of};
use crate::clock::{Clock, whole_seconds};
use crate::cluster::View;
use crate::fleet::Fleet;
use crate::rollback::trigger;
use crate::stored::Outcome;
use crate::wait::some_of;
use crate::{Resource, Verb, Write};

/// How many nodes a message or a list names.
const NAMED: usize = 10;

const MOST_SKIPPED: usize = 100;
const MOST_DRIFTED: usize = 100;
const LONGEST_DRIFT: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// All that is new is which nodes other rollouts have in hand.
    Low,
    Normal,
}

/// The write that brings the stored status up to date, if it is not.
pub(crate) fn write(fleet: &Fleet, pool: &Pool, now: Timestamp) -> Option<(Write, Urgency)> {
    let (rollout, kind) = (&pool.rollout, Kind::Rollout(pool.rollout.flavor));
    let old = &fleet.view.object_of(rollout)?.status;
    let account = fleet.ledger.account_of(rollout)?;
    let status = status(fleet, &Survey::new(pool, account), old, whole_seconds(now));
    if status == *old {
        return None;
    }
    let body = json!({"uid": rollout.uid, "status": status});
    let write = Write::new(Verb::ReplaceStatus, Resource::Custom(kind), &rollout.name, body);
    Some((Write { notices: notices::of_status(pool, old, &status), ..write }, urgency(old, status)))
}

fn urgency(old: &Status, mut new: Status) -> Urgency {
    let of_other_causes = |unavailable: &Unavailable| {
        let nodes = unavailable.nodes.iter().filter(|node| !node.contains(" (rollout "));
        (unavailable.limit, nodes.cloned().collect::<Vec<_>>())
    };
    if old.unavailable.as_ref().map(of_other_causes) == new.unavailable.as_ref().map(of_other_causes) {
        new.unavailable.clone_from(&old.unavailable);
    }
    if new == *old { Urgency::Low } else { Urgency::Normal }
}

fn status(fleet: &Fleet, survey: &Survey, old: &Status, now: Timestamp) -> Status {
    let Survey { pool, account, .. } = survey;
    let rollout = &pool.rollout;
    let compartments = rollout.compartments.iter().enumerate().map(|(i, c)| (c.name.clone(), survey.compartment(i)));

    let packages: Vec<_> = rollout.packages.iter().map(|p| format!("{}:{}", p.name, p.spec.version)).collect();
    let inherited_nodes = pool.nodes().filter(|(_, member)| is_complete_by_inheritance(member)).count();
    let mut status = Status {
        status: Some(survey.progress()),
        observed_generation: rollout.generation,
        waits: waits::grouped(survey, old, now),
        warnings: warnings(survey, fleet, now),
        unavailable: unavailable(fleet, pool),
        node_counts: survey.groups.iter().map(|(progress, nodes)| (progress.to_string(), nodes.len())).collect(),
        node_priority: nodes::batch(account),
        node_order_offset: account.run.order_offset,
        config_updates: config_updates(survey, &fleet.view),
        compartment_statuses: compartments.collect(),
        installed_packages: installed_packages(pool),
        skipped_nodes: survey.skipped().take(MOST_SKIPPED).cloned().collect(),
        rollback: rollback(survey),
        drifted_nodes: survey.drift().count(),
        drift: drift(survey),
        revision: rollout.revision.clone(),
        run: Some(run(survey, &fleet.view, inherited_nodes)),
        inherited_nodes,
        awaiting_approval: pool.report.awaiting_approval,
        next_window: pool.report.next_window,
        seconds_per_node: account.seconds_per_node(),
        operator_namespace: fleet.settings.namespace.clone(),
        nodes_in_progress: survey.count(Progress::InProgress) + survey.count(Progress::Erroring),
        complete_nodes: format!("{}/{}", survey.count(Progress::Complete), survey.size()),
        package_list: packages.join(","),
        ..Status::default()
    };
    nodes::list(survey, &fleet.view, &mut status);
    status.conditions = conditions::of(survey, &status, old, now);
    status
}

fn run(Survey { pool, account, .. }: &Survey, view: &View, inherited_nodes: usize) -> RunStatus {
    let deleted = account.run.probation.keys().filter(|name| !view.nodes.contains_key(*name));
    let spared = pool.nodes().filter(|(_, member)| member.shown.is_matched && member.is_finished());
    let matched = inherited_nodes + spared.count();
    let matched = Some((&Outcome::AlreadyMatched, &matched)).filter(|_| matched > 0);
    let outcomes = account.run.outcomes.iter().chain(matched).map(|(outcome, count)| (outcome.to_string(), *count));
    RunStatus {
        id: account.run.id(&pool.rollout.revision),
        cause: account.run.cause.map(|cause| cause.to_string()).unwrap_or_default(),
        outcomes: outcomes.collect(),
        deleted_nodes: deleted.take(NAMED).cloned().collect(),
        failed_gate: account.run.failed_gate.clone(),
    }
}

fn drift(survey: &Survey) -> BTreeMap<String, String> {
    let listed = survey.drift().take(MOST_DRIFTED);
    listed.map(|(node, how)| (node.clone(), how[..how.floor_char_boundary(LONGEST_DRIFT)].into())).collect()
}

fn is_complete_by_inheritance(member: &Member) -> bool {
    let has_had_nothing = member.turn.is_none() && !member.shown.is_matched;
    member.activity == Activity::Finished && has_had_nothing && member.shown.entries.iter().any(Option::is_some)
}

/// By the versions that the spec names, also while a rollback serves others.
fn installed_packages(pool: &Pool) -> Vec<String> {
    let is_on_a_node = |name: &str| {
        let index = pool.rollout.packages.iter().position(|package| package.name == name);
        index.is_some_and(|index| is_installed(pool, index))
    };
    let declared = pool.rollout.declared.versions.iter().filter(|(name, _)| is_on_a_node(name));
    declared.map(|(name, version)| NodeState::key(name, version)).collect()
}

fn rollback(Survey { pool, account, .. }: &Survey) -> Option<RollbackStatus> {
    let mark = pool.rollout.held_rollback()?;
    let was_finished = pool.history.iter().flat_map(|history| &history.rollback).any(|mark| mark.is_finished);
    Some(RollbackStatus {
        revision: mark.from.clone(),
        message: mark.summary(),
        by: mark.by.clone(),
        packages: pool.rollout.packages.iter().map(|package| package.key.clone()).collect(),
        not_undone: mark.not_undone.clone(),
        finished: was_finished || pool.has_rolled_back(account),
    })
}

fn is_installed(pool: &Pool, package: usize) -> bool {
    pool.nodes().any(|(_, member)| member.shown.entries.get(package).is_some_and(Option::is_some))
}

fn warnings(survey: &Survey, Fleet { settings, view, .. }: &Fleet, now: Timestamp) -> Vec<String> {
    let Survey { pool, account, .. } = survey;
    let (rollout, mut warnings) = (&pool.rollout, Vec::new());
    let is_live = rollout.fault.is_none() && !rollout.deleting;
    if is_live && survey.size() == 0 {
        warnings.push("it selects no node".into());
    } else if is_live && rollout.takes_control_plane_first() && pool.control_plane.is_empty() {
        warnings.push("spec.updateConfig.controlPlaneFirst is set, and it selects no control-plane node".into());
    }
    if survey.size() > 0 && survey.skipped().count() == survey.size() {
        warnings.push("every node is unavailable, and has been skipped".into());
    }
    if let Some((_, Err(cause))) = trigger::check(pool, account, view, &Clock::at(now)) {
        warnings.push(format!("spec.onFailure is Rollback, and it cannot go back: {cause}"));
    }
    warnings.extend(rollout.rollback_warning());
    if settings.max_unavailable.is_none() {
        warnings.extend(rollout.spec.warnings().iter().map(ToString::to_string));
    }
    warnings.extend(rollout.policy_warnings.iter().cloned());
    for (index, package) in rollout.packages.iter().enumerate() {
        if package.spec.is_marked_for_uninstall() && !is_installed(pool, index) && !rollout.is_rolled_back() {
            let name = &package.name;
            warnings.push(format!(
                "spec.packages.{name}.uninstall.apply is set, and no node has the package: nothing runs"
            ));
        }
    }
    let kept = pool.unverified.iter().filter(|name| pool.members[*name].membership == Membership::Kept);
    let kept = some_of(kept, NAMED);
    if !kept.is_empty() {
        warnings.push(format!("these nodes are no longer selected, and stay until their change is finished: {kept}"));
    }
    let crowded = pool.report.unplaced.iter().filter(|(node, _)| account.has_active_slot(node)).take(NAMED);
    warnings.extend(
        crowded.map(|(node, wait)| format!("{}: node {node} has started although {}", wait.reason, wait.message)),
    );
    warnings
}

/// The tighter of the rollout's limit and the cluster's, with the nodes that use it up.
fn unavailable(fleet: &Fleet, pool: &Pool) -> Option<Unavailable> {
    let (rollout, cluster_wide) = (&pool.rollout, fleet.settings.max_unavailable);
    let of_rollout = rollout.max_unavailable.map(|limit| (limit.of(pool.size()), false));
    let of_cluster = cluster_wide.map(|limit| (limit.of(fleet.view.nodes.len()), true));
    let limits = of_rollout.into_iter().chain(of_cluster).map(|(limit, counts_all)| {
        let counts = |node: &str| counts_all || pool.members.get(node).is_some_and(Member::counts);
        let lost = lost_nodes_of(&fleet.ledger, &rollout.name).into_iter();
        let lost = lost
            .filter(|(owner, lost)| counts_all || **owner == rollout.name || lost.slot.peers.contains(&rollout.name));
        let mut nodes: Vec<_> = lost.map(|(_, lost)| format!("{} (deleted)", lost.name)).collect();
        nodes.extend(fleet.unavailability.describe(&fleet.unavailability.held(&fleet.ledger), counts));
        Unavailable { limit, count: nodes.len(), nodes: nodes.into_iter().take(2 * NAMED).collect() }
    });
    limits.min_by_key(|limit| limit.limit.saturating_sub(limit.count))
}

fn config_updates(Survey { pool, account, .. }: &Survey, view: &View) -> BTreeMap<String, Vec<String>> {
    let updates = pool.rollout.packages.iter().filter_map(|package| {
        let map = view.config_maps.get(pool.rollout.config_map_name(view, package))?;
        let inherited = || account.inherited.as_ref()?.config_updates.get(&package.name).cloned();
        Some((package.name.clone(), map.changed_keys().or_else(inherited)?))
    });
    updates.collect()
}
