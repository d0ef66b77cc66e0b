//! What a drain puts on a node besides the cordon. Each mark goes when the last rollout stops wanting it.

use std::collections::BTreeMap;

use refit_api::keys;
use refit_placement::{Effect, Taint};

use super::Draft;
use crate::admission::Activity;
use crate::turn::{Decision, Facts};

/// The annotations that keep the autoscalers away.
const SHIELDS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
/// The labels that keep NVSentinel and medik8s' node health checks from repairing the node.
/// NVSentinel's other opt-out, `nvsentinel.dgxc.nvidia.com/managed`, would also take its monitors off the node.
const NO_REPAIRS: [(&str, &str); 2] =
    [("k8saas.nvidia.com/ManagedByNVSentinel", "false"), ("remediation.medik8s.io/exclude-from-remediation", "true")];
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Tells Refit's lifecycle conditions from another tool's.
const REASON: &str = "RefitRollout";

/// The cordoned rollouts' drains, taken together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Maintenance {
    None,
    Drained,
    Draining,
}

fn maintenance(facts: &Facts) -> Maintenance {
    match &facts.record.drain {
        None => Maintenance::None,
        Some(times) if times.emptied.is_some() => Maintenance::Drained,
        Some(_) => Maintenance::Draining,
    }
}

pub(super) fn update(draft: &mut Draft, decisions: &[Option<Decision>]) {
    let all = || decisions.iter().flatten().map(|decision| &decision.facts);
    let maintenance = all().map(maintenance).max().unwrap_or(Maintenance::None);
    let is_maintained = maintenance != Maintenance::None;
    // A record that cannot be read may hold a drain, so a cordoned node keeps the marks that it has.
    let is_unreadable = decisions.iter().flatten().any(|decision| decision.activity == Activity::Unreadable);
    if is_unreadable && !is_maintained && draft.is_cordoned() {
        return;
    }
    let excludes = all().any(|facts| facts.record.drain.is_some() && facts.rollout.drain.load_balancer_wait.is_some());
    let steers = |facts: &Facts| {
        facts.rollout.drain.steer_pods == Some(true) && facts.is_disruptive() && facts.blocker.is_none()
    };

    let noted = draft.annotation(keys::MARKS).and_then(|text| serde_json::from_str(text).ok());
    let mut replaced: Replaced = noted.unwrap_or_default();
    for key in SHIELDS {
        let present = draft.annotation(key);
        if let Some(value) = mark(&mut replaced, (key, "true"), is_maintained, present, present == Some("true")) {
            draft.annotate(key, value.as_deref());
        }
    }
    for (key, wanted) in NO_REPAIRS {
        let present = draft.label(key);
        if let Some(value) = mark(&mut replaced, (key, wanted), is_maintained, present, present == Some(wanted)) {
            draft.set_label(key, value.as_deref());
        }
    }
    let present = draft.label(NO_LOAD_BALANCERS);
    if let Some(value) = mark(&mut replaced, (NO_LOAD_BALANCERS, "true"), excludes, present, present.is_some()) {
        draft.set_label(NO_LOAD_BALANCERS, value.as_deref());
    }
    let note = (!replaced.is_empty()).then(|| serde_json::to_string(&replaced).expect("it is plain data"));
    draft.annotate(keys::MARKS, note.as_deref());
    draft.set_taint(&Taint::new(keys::STEER_TAINT, "", Effect::PreferNoSchedule), all().any(steers));

    let is_draining = maintenance == Maintenance::Draining;
    for (kind, status) in [("MaintenanceInProgress", true), ("DrainInProgress", is_draining), ("Drained", !is_draining)]
    {
        if draft.stored.condition(kind).is_none_or(|condition| condition.reason == REASON) {
            draft.set_condition(kind, is_maintained.then_some((status, REASON)));
        }
    }
}

/// What each key was before Refit set it.
type Replaced = BTreeMap<String, Option<String>>;

/// The value that the key must get, if it must change. One that someone else has changed since is left alone.
fn mark(
    replaced: &mut Replaced,
    (key, value): (&str, &str),
    is_wanted: bool,
    present: Option<&str>,
    is_in_force: bool,
) -> Option<Option<String>> {
    if !is_wanted {
        return replaced.remove(key).filter(|_| present == Some(value));
    }
    if is_in_force {
        return None;
    }
    replaced.insert(key.into(), present.map(String::from));
    Some(Some(value.into()))
}
