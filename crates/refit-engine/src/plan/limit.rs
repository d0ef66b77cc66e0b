//! The largest limit at which no pod is stranded, found by planning again with others.

use std::collections::BTreeMap;

use refit_api::Kind;
use serde_json::json;

use super::forward::Forward;
use super::{Plan, Premises};
use crate::fleet::Fleet;

/// Bisects. A larger limit is seldom clear where a smaller one is not; in any case the result has been planned and is
/// clear, and one more is not.
pub(super) fn find(fleet: &Fleet, premises: &Premises, plan: &mut Plan) {
    let mut nodes = BTreeMap::<_, usize>::new();
    plan.batches.iter().for_each(|batch| *nodes.entry(&batch.rollout).or_default() += batch.nodes.len());
    let largest_batch = plan.batches.iter().map(|batch| batch.nodes.len()).max().unwrap_or(0);
    let is_stranding = plan.strands_a_pod();
    let has_policy = fleet.view.customs.values().any(|custom| custom.spec["deploymentPolicy"].is_string());
    let most = match () {
        () if is_stranding => largest_batch.saturating_sub(1),
        // A cap cannot make a policy's batches larger.
        () if has_policy => largest_batch,
        () => nodes.into_values().max().unwrap_or(0),
    };
    let (mut clear, mut blocked) = (0, most + 1);
    // The two ends often settle it in one run.
    let mut next = if is_stranding { 1 } else { blocked - 1 };
    let mut has_other_blockers = false;
    while clear + 1 < blocked {
        let Ok(mut trial) = Forward::begin(with_limit(fleet, next), premises) else { return };
        if trial.strands_a_pod() {
            blocked = next;
        } else {
            (clear, has_other_blockers) = (next, trial.has_blockers());
        }
        next = (clear + blocked) / 2;
    }
    if clear == 0 {
        return;
    }
    plan.largest_limit = (!has_other_blockers).then_some(clear);
    if is_stranding {
        let remedy = format!("try a smaller budget of {clear}, or drainConfig.placement: Require");
        plan.advice.insert(0, format!("Every pod fits when fewer nodes are out: {remedy}."));
    }
}

/// Edits the rollouts as their user would. A policy stays, and is capped.
fn with_limit(fleet: &Fleet, nodes: usize) -> Fleet {
    let mut fleet = fleet.copy();
    for ((kind, _), custom) in &mut fleet.view.customs {
        let Kind::Rollout(_) = kind else { continue };
        let spec = &mut custom.spec;
        let has_budget = spec["interruptionBudget"].as_object().is_some_and(|budget| !budget.is_empty());
        let fields = ["maxUnavailable", "maxUnavailableValue", "usePercentage"];
        let config = spec.get_mut("updateConfig").and_then(|config| config.as_object_mut());
        let removed = config.map_or(0, |config| fields.iter().filter_map(|field| config.remove(*field)).count());
        if has_budget {
            spec["interruptionBudget"] = json!({"count": nodes});
        }
        if removed > 0 || !has_budget {
            spec["updateConfig"]["maxUnavailable"] = nodes.into();
        }
    }
    fleet
}
