//! Why nothing new may start on a node, whatever the limits say.

use refit_api::Reason;
use refit_placement::Taint;

use super::{Facts, drain, fit, steps};
use crate::compat::ignore_label;
use crate::manifest::OWN_TAINTS;
use crate::node::cordon::is_cordoned_by_someone_else;
use crate::rollout::has_match;
use crate::wait::Wait;

pub(crate) struct Blocker {
    pub wait: Wait,
    pub yields: Yields,
}

/// Whether a blocked node gives its slot to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Yields {
    Never,
    /// The packages may be what blocks a node that has begun to change, and would do the same to the next.
    IfUnchanged,
    Always,
}

type Check = fn(&Facts) -> Option<Wait>;

/// In the order in which they are shown.
const CHECKS: &[(Check, Yields)] = &[
    (paused, Yields::Never),
    (disabled, Yields::Always),
    (fault, Yields::Always),
    (unsupported_os, Yields::Always),
    (earlier_rollout, Yields::IfUnchanged),
    (ignored, Yields::Always),
    (untolerated_taint, Yields::IfUnchanged),
    (not_ready, Yields::IfUnchanged),
    (cordoned, Yields::IfUnchanged),
    (left_by_rollback, Yields::IfUnchanged),
    (refused_files, Yields::IfUnchanged),
    (control_plane_first, Yields::IfUnchanged),
    (free_nodes_first, Yields::IfUnchanged),
    (drain::release::pause, Yields::Always),
    (fit::misfit, Yields::IfUnchanged),
];

pub(super) fn of(facts: &Facts) -> Option<Blocker> {
    let mut blocker =
        CHECKS.iter().find_map(|(check, yields)| Some(Blocker { wait: check(facts)?, yields: *yields }))?;
    if blocker.yields == Yields::IfUnchanged && ignore_label(facts.node).is_some() {
        blocker.yields = Yields::Always;
    }
    Some(blocker)
}

/// A drift check waits for no other rollout and needs no room, so fewer things keep it off a node.
pub(super) fn stops_checks(facts: &Facts) -> bool {
    let checks: [Check; 4] = [unsupported_os, ignored, untolerated_taint, not_ready];
    checks.iter().any(|check| check(facts).is_some())
}

/// Whether the node is blocked in such a way that it gives up its slot.
pub(super) fn yields(facts: &Facts) -> bool {
    facts.blocker.as_ref().is_some_and(|blocker| match blocker.yields {
        Yields::Never => false,
        Yields::IfUnchanged => !facts.record.is_unverified(),
        Yields::Always => true,
    })
}

/// An ignored node that does not answer would never finish its pods, so they are not waited for.
pub(super) fn is_ignored_and_down(facts: &Facts) -> bool {
    !facts.is_usable() && !facts.rollout.paused && ignore_label(facts.node).is_some()
}

fn paused(facts: &Facts) -> Option<Wait> {
    facts.rollout.paused.then(|| Wait::new(Reason::Paused, "the rollout is paused"))
}

fn disabled(facts: &Facts) -> Option<Wait> {
    facts.rollout.disabled.then(|| Wait::new(Reason::Disabled, "the rollout is disabled"))
}

fn fault(facts: &Facts) -> Option<Wait> {
    facts.rollout.fault.clone()
}

fn unsupported_os(facts: &Facts) -> Option<Wait> {
    let os = Some(&facts.node.os).filter(|_| !facts.node.is_linux())?;
    Some(Wait::new(Reason::UnsupportedOS, format!("the node runs {os}, and packages need Linux")))
}

fn earlier_rollout(facts: &Facts) -> Option<Wait> {
    // An interrupt that has been ordered plays out, as the earlier rollout's own must wait for it.
    if facts.phase.order().is_some() {
        return None;
    }
    // A node that has begun keeps its slot, which the earlier rollout may need before it can come to this node.
    let neighbours = &facts.neighbours;
    if let Some(name) = neighbours.rolled_back.filter(|_| !facts.record.is_unverified()) {
        return Some(Wait::new(Reason::EarlierRollout, format!("rollout {name} goes first, and has been rolled back")));
    }
    let name = match facts.record.is_unverified() {
        true => neighbours.at_work_here?,
        false => {
            neighbours.unfinished_here.or(neighbours.unfinished_elsewhere.filter(|_| facts.record.drain.is_none()))?
        }
    };
    Some(Wait::new(Reason::EarlierRollout, format!("rollout {name} goes first")))
}

fn ignored(facts: &Facts) -> Option<Wait> {
    let label = ignore_label(facts.node)?;
    Some(Wait::new(Reason::NodeIgnored, format!("the node has the label {label}=true")))
}

fn untolerated_taint(facts: &Facts) -> Option<Wait> {
    let tolerations = &facts.rollout.spec.additional_tolerations;
    // Readiness is judged by the condition, which the taints lag behind.
    let is_expected =
        |taint: &Taint| OWN_TAINTS.contains(&taint.key.as_str()) || facts.settings.is_runtime_taint(taint);
    let mut taints = facts.node.taints.iter().filter(|taint| taint.is_hard() && !is_expected(taint));
    let taint = taints.find(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))?;
    let is_compared = tolerations.iter().any(|t| t.is_comparison() && t.aims_at(&taint.key, taint.effect));
    let why = match is_compared && !taint.has_integer_value() {
        true => ": its value is not an integer, so Gt and Lt do not match",
        false => "",
    };
    Some(Wait::new(Reason::TaintNotTolerated, format!("the taint {taint} is not tolerated{why}")))
}

fn not_ready(facts: &Facts) -> Option<Wait> {
    (!facts.is_usable()).then(|| Wait::new(Reason::NodeNotReady, "the node is not Ready"))
}

fn cordoned(facts: &Facts) -> Option<Wait> {
    let has_begun = facts.record.drain.is_some() || facts.record.is_unverified();
    let is_skipped = facts.rollout.skips_unavailable() && !has_begun && is_cordoned_by_someone_else(facts.node);
    is_skipped
        .then(|| Wait::new(Reason::NodeCordoned, "someone else has cordoned the node, and skipUnavailable is set"))
}

fn left_by_rollback(facts: &Facts) -> Option<Wait> {
    let is_left = facts.rollout.held_rollback()?.leaves_alone(&facts.record) && !facts.rollout.deleting;
    is_left.then(|| {
        Wait::new(Reason::RolledBack, "the node has later packages than the rollback restores, and keeps them")
    })
}

fn refused_files(facts: &Facts) -> Option<Wait> {
    steps::missing_files(facts).find_map(|name| {
        let refusal = facts.requests.config_map_refusal(&format!("{}/{name}", facts.settings.namespace))?;
        Some(Wait::new(Reason::RequestRefused, format!("the API server refused ConfigMap {name}: {refusal}")))
    })
}

/// A worker that was admitted before an edit gave the control plane new work steps back, unless it has begun.
fn control_plane_first(facts: &Facts) -> Option<Wait> {
    let is_behind = facts.signals.control_plane_goes_first && !facts.node.is_control_plane();
    let has_yet_to_begin = facts.record.has_open_turn() && !facts.record.is_unverified();
    (is_behind && has_yet_to_begin).then(|| Wait::new(Reason::ControlPlane, "the control-plane nodes go first"))
}

/// A node that has only waited for protected pods so far gives its place to nodes that have none.
fn free_nodes_first(facts: &Facts) -> Option<Wait> {
    let turn = facts.record.turn.as_ref().filter(|_| facts.record.has_open_turn() && !facts.record.is_unverified())?;
    let is_in_the_way = has_match(facts.signals.free_nodes_wait, facts.rollout.compartment_index(&turn.compartment));
    (is_in_the_way && facts.is_disruptive() && !drain::protected_pods(facts).is_empty())
        .then(|| Wait::new(Reason::NonInterruptPod, "nodes without protected pods go first"))
}
