//! Control-plane nodes are interrupted one at a time, and with `controlPlaneFirst` before all others.

use refit_api::Reason;

use super::{Candidate, Constraint, Situation, Verdict};
use crate::admission::{Role, Start};
use crate::wait::{Wait, some_of};

pub(super) struct OneAtATime;

fn objection(situation: &Situation, candidate: &Candidate) -> Option<String> {
    let name = &candidate.node.name;
    let turn = situation.ledger.control_plane.as_ref().filter(|other| *other != name);
    let turn = turn.map(|other| format!("control-plane nodes go one at a time, and {other} has the turn"));
    situation.quorum.objection(name).or(turn)
}

impl Constraint for OneAtATime {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        let applies = candidate.member.role == Role::ControlPlane && candidate.member.is_disruptive();
        Verdict::refuse_if(applies && objection(situation, candidate).is_some(), Verdict::NotThisNode)
    }

    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait {
        Wait::new(Reason::ControlPlane, objection(situation, candidate).unwrap_or_default())
    }
}

pub(super) struct ControlPlaneFirst;

impl Constraint for ControlPlaneFirst {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        // A worker that has begun must finish, or its place would never be free for the control plane.
        let is_fresh_worker =
            candidate.member.role == Role::Worker && (candidate.start.needs_batch() || candidate.start == Start::Rerun);
        Verdict::refuse_if(is_fresh_worker && situation.pool.signals().control_plane_goes_first, Verdict::NotThisNode)
    }

    fn explain(&self, situation: &Situation, _: &Candidate) -> Wait {
        let pool = situation.pool;
        let unfinished = pool.control_plane.iter().filter(|name| !pool.members[*name].is_finished());
        let lost = situation.ledger.accounts[&pool.rollout.name].lost.iter().filter(|lost| lost.slot.control_plane);
        let nodes = some_of(unfinished.chain(lost.map(|lost| &lost.name)), 3);
        Wait::new(
            Reason::ControlPlane,
            format!("the control-plane nodes go first, one by one, and these are not finished: {nodes}"),
        )
    }
}

/// With `controlPlaneFirst`, number 0 takes the step that the other control-plane nodes build on.
pub(super) struct ZeroFirst;

fn unfinished_zero<'a>(situation: &Situation<'a>, candidate: &Candidate) -> Option<&'a String> {
    let rollout = &situation.pool.rollout;
    if !rollout.takes_control_plane_first() || candidate.member.role == Role::Worker || !candidate.start.needs_batch() {
        return None;
    }
    let account = &situation.ledger.accounts[&rollout.name];
    account
        .all_slots()
        .find(|(name, slot)| slot.number == 0 && slot.control_plane && **name != candidate.node.name)
        .map(|(name, _)| name)
}

impl Constraint for ZeroFirst {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        Verdict::refuse_if(unfinished_zero(situation, candidate).is_some(), Verdict::NotThisNode)
    }

    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait {
        let node = unfinished_zero(situation, candidate).map_or("", String::as_str);
        Wait::new(Reason::ControlPlane, format!("control-plane node {node} is number 0, and finishes first"))
    }
}
