//! What a plan says of the rollouts as a whole, and of the nodes that are in no batch.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::Reason;
use refit_placement::{HOSTNAME, Requirement};

use super::{Batch, Finding, Hold, Plan, edits};
use crate::admission::Pool;
use crate::fleet::Fleet;
use crate::report::Survey;
use crate::some_of;

pub(super) fn warnings(fleet: &Fleet) -> Vec<Finding> {
    let mut warnings = Vec::new();
    let unknown = some_of(fleet.view.cluster.unknown_nodes(), 5);
    if !unknown.is_empty() {
        warnings.push(Finding::new("UnknownNodes", format!("pods run on nodes that are not known: {unknown}")));
    }
    for pool in &fleet.pools {
        let (rollout, name) = (&pool.rollout, &pool.rollout.name);
        let unlimited = rollout.spec.warnings().into_iter().filter(|_| fleet.settings.max_unavailable.is_none());
        warnings.extend(unlimited.map(|warning| Finding::new("NoLimit", format!("{name}: {warning}"))));
        warnings.extend(
            rollout.policy_warnings.iter().map(|warning| Finding::new("SafetyLimit", format!("{name}: {warning}"))),
        );
        warnings.extend(unknown_to_verify(fleet, pool));
        warnings.extend(unknown_labels(fleet, pool));
        warnings.extend(unknown_hostnames(fleet, pool));
        warnings.extend(unknown_to_gates(fleet, pool));
        warnings.extend(nothing_protected(fleet, pool));
        warnings.extend(edits::warnings(fleet, pool));
        warnings.extend(
            rollout.rollback_warning().map(|warning| Finding::new("NoFailureThreshold", format!("{name}: {warning}"))),
        );
        if pool.size() == 0 {
            warnings.push(Finding::new("NoNodes", format!("{name} selects no node")));
        } else if rollout.takes_control_plane_first() && pool.control_plane.is_empty() {
            let message = format!("{name} has controlPlaneFirst, and selects no control-plane node");
            warnings.push(Finding::new("NoControlPlane", message));
        }
    }
    warnings
}

/// A misspelt `failureDomain` would put all nodes in one domain, and a misspelt `keepTogether` in no group.
fn unknown_labels(fleet: &Fleet, pool: &Pool) -> Vec<Finding> {
    let (rollout, name) = (&pool.rollout, &pool.rollout.name);
    let fields = [
        ("failureDomain", rollout.failure_domain(), "they count as one domain"),
        ("keepTogether", rollout.keep_together(), "each goes by itself"),
    ];
    let warnings = fields.into_iter().filter_map(|(field, key, effect)| {
        let key = key?;
        let nodes = pool.nodes().filter_map(|(node, _)| fleet.view.nodes.get(node));
        let lacking: Vec<_> = nodes.filter(|node| !node.labels.contains_key(key)).map(|node| &node.name).collect();
        let which = match lacking.len() {
            0 => return None,
            count if count == pool.size() => "all its nodes".into(),
            _ => some_of(lacking, 3),
        };
        Some(Finding::new(
            "UnknownLabel",
            format!("{name}: the {field} label {key} is missing on {which}, so {effect}"),
        ))
    });
    warnings.collect()
}

/// The nodes that the rollout asks for by name, and that the cluster does not have.
fn unknown_hostnames(fleet: &Fleet, pool: &Pool) -> Option<Finding> {
    let spec = &pool.rollout.spec;
    let affinity = spec.node_affinity.iter();
    let required = affinity.clone().flat_map(|affinity| &affinity.required).flat_map(|all| &all.node_selector_terms);
    let terms = required.chain(affinity.flat_map(|affinity| &affinity.preferred).map(|term| &term.preference));
    let requirements = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
    let requirements = requirements.chain(spec.node_selectors.iter().flat_map(|selector| &selector.match_expressions));
    let names_nodes = |requirement: &&Requirement| [HOSTNAME, "metadata.name"].contains(&requirement.key.as_str());
    let named = requirements.filter(names_nodes).flat_map(|requirement| &requirement.values);
    let named = named.chain(spec.node_selectors.iter().filter_map(|selector| selector.match_labels.get(HOSTNAME)));

    let known = fleet.view.nodes.values().flat_map(|node| node.labels.get(HOSTNAME).into_iter().chain([&node.name]));
    let known: BTreeSet<_> = known.collect();
    let unknown = some_of(named.filter(|name| !known.contains(name)).collect::<BTreeSet<_>>(), 5);
    let message = format!("{} names nodes that the cluster does not have: {unknown}", pool.rollout.name);
    (!unknown.is_empty()).then(|| Finding::new("UnknownHostname", message))
}

fn nothing_protected(fleet: &Fleet, pool: &Pool) -> Option<Finding> {
    let rollout = &pool.rollout;
    rollout.spec.pod_non_interrupt_labels.as_ref().filter(|selector| !selector.is_empty())?;
    let message = format!("{}: podNonInterruptLabels matches no pod now", rollout.name);
    (!fleet.view.cluster.pods().any(|pod| rollout.protects(pod))).then(|| Finding::new("NothingProtected", message))
}

fn unknown_to_gates(fleet: &Fleet, pool: &Pool) -> Option<Finding> {
    let conditions = pool.rollout.spec.gates.iter().flat_map(|gates| &gates.node_conditions).map(|gate| &gate.kind);
    let nodes = || pool.nodes().filter_map(|(name, _)| fleet.view.nodes.get(name));
    let unknown = some_of(conditions.filter(|kind| nodes().all(|node| node.condition(kind).is_none())), 5);
    let message = format!("{} has a gate on conditions that none of its nodes has now: {unknown}", pool.rollout.name);
    (!unknown.is_empty() && pool.size() > 0).then(|| Finding::new("UnknownCondition", message))
}

/// What `verify` names and no selected node has. It may be misspelt, unless the packages bring it.
fn unknown_to_verify(fleet: &Fleet, pool: &Pool) -> Option<Finding> {
    let verify = pool.rollout.spec.verify.as_ref()?;
    let nodes = || pool.nodes().filter_map(|(name, _)| fleet.view.nodes.get(name));
    let resources = verify.allocatable.iter().filter(|name| nodes().all(|node| node.allocatable.get(name) == 0));
    let conditions = verify.node_conditions.iter().map(|condition| &condition.kind);
    let conditions = conditions.filter(|kind| nodes().all(|node| node.condition(kind).is_none()));
    let unknown = Some(some_of(resources.chain(conditions), 5)).filter(|unknown| !unknown.is_empty())?;
    Some(Finding::new(
        "UnknownToVerify",
        format!("{} verifies what none of its nodes has now: {unknown}", pool.rollout.name),
    ))
}

/// Nodes that are in no batch are skipped; or blocked, if it is only their turn that never comes.
pub(super) fn note_the_rest(fleet: &Fleet, placed: &BTreeSet<(String, String)>, plan: &mut Plan) {
    let of_nodes = plan.blockers.iter().filter(|blocker| blocker.pod.is_none());
    let reported: BTreeSet<_> = of_nodes.map(|blocker| (blocker.node.clone(), blocker.reason.clone())).collect();
    for pool in &fleet.pools {
        let name = &pool.rollout.name;
        let survey = Survey::new(pool, &fleet.ledger.accounts[name]);
        let waits: BTreeMap<_, _> = survey.waits().map(|waiting| (waiting.node, waiting.wait)).collect();
        let (mut blocked, skipped_before) = (Vec::new(), plan.skipped.len());
        for (node, member) in pool.nodes().filter(|(node, _)| !placed.contains(&(name.clone(), (*node).clone()))) {
            let finding = match waits.get(node.as_str()).filter(|_| !member.is_finished()) {
                Some(wait) => Finding::of_wait(node, wait),
                None => Finding {
                    node: Some(node.clone()),
                    ..Finding::new("AlreadyComplete", "it has all the packages".into())
                },
            };
            let lacks_room = member.shown.wait.as_ref().is_some_and(|wait| wait.reason == Reason::PackageDoesNotFit);
            if member.rank.is_some() || member.has_failed() || lacks_room {
                blocked.push(node.clone());
                if !reported.contains(&(finding.node.clone(), finding.reason.clone())) {
                    plan.blockers.push(finding);
                }
            } else {
                plan.skipped.push(finding);
            }
        }
        let skipped = &plan.skipped[skipped_before..];
        if skipped.len() == pool.size() && skipped.iter().any(|node| node.reason != "AlreadyComplete") {
            let reasons = some_of(skipped.iter().map(|node| &node.reason).collect::<BTreeSet<_>>(), 3);
            plan.warnings
                .push(Finding::new("AllSkipped", format!("{name} changes nothing: every node is skipped ({reasons})")));
        }
        plan.batches.extend((!blocked.is_empty()).then(|| Batch {
            rollout: name.clone(),
            nodes: blocked,
            holds: vec![Hold {
                reason: "Blocked".into(),
                message: "these nodes never start, and are listed as one batch".into(),
            }],
            ..Batch::default()
        }));
    }
}

/// Adds the remedies that go with a kind of blocker.
pub(super) fn advise(plan: &mut Plan) {
    let remedies = [
        (
            Reason::DisruptionBudget,
            "Add a replica or loosen the PodDisruptionBudget; for a one-replica Deployment, set drainConfig.surge.",
        ),
        (Reason::MultipleDisruptionBudgets, "Change the selectors so that one PodDisruptionBudget covers each pod."),
        (Reason::MaxUnavailable, "Bring the unavailable nodes back, or raise the limit above their number."),
        (Reason::OutsideWindow, "Give the schedule a window that comes, and that is as long as a node takes."),
        (Reason::LocalVolume, "Mend the replica that is down, or set drainConfig.placement: Ignore."),
    ];
    for (reason, remedy) in remedies {
        if plan.is_blocked_by(reason) {
            plan.advice.push(remedy.into());
        }
    }
}
