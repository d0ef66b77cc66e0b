//! What a plan says of the rollouts as a whole, and of the nodes that are in no batch.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::Reason;

use super::{Batch, Finding, Plan, edits};
use crate::admission::Pool;
use crate::fleet::Fleet;
use crate::report::Survey;
use crate::some_of;

pub(super) fn warnings(fleet: &Fleet) -> Vec<Finding> {
    let mut warnings = Vec::new();
    let hosts: BTreeSet<_> = fleet.view.cluster.pods().map(|pod| &pod.node).collect();
    let unknown = some_of(hosts.iter().filter(|node| !node.is_empty() && !fleet.view.nodes.contains_key(**node)), 5);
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
    for pool in &fleet.pools {
        let name = &pool.rollout.name;
        let survey = Survey::new(pool, &fleet.ledger.accounts[name]);
        let waits: BTreeMap<_, _> = survey.waits().map(|waiting| (waiting.node, waiting.wait)).collect();
        let mut blocked = Vec::new();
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
                plan.blockers.push(finding);
            } else {
                plan.skipped.push(finding);
            }
        }
        plan.batches.extend((!blocked.is_empty()).then(|| Batch {
            rollout: name.clone(),
            nodes: blocked,
            ..Batch::default()
        }));
    }
}
