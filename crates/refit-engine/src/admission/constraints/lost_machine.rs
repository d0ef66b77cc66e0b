//! A lost node's machine is never started as a new node, which would reboot it a second time.

use refit_api::Reason;

use super::{Candidate, Constraint, Situation, Verdict};
use crate::stored::LostNode;
use crate::wait::Wait;

pub(super) struct LostMachine;

/// The rollout that has lost the candidate's machine.
fn owner<'a>(situation: &Situation<'a>, candidate: &Candidate) -> Option<&'a String> {
    let node = candidate.node;
    // A cloud's controller sets the provider ID a little after the Node is created.
    let may_be_it = |lost: &LostNode| {
        let may_get_its_id = node.provider_id.is_empty() && !lost.has_failed && !lost.slot.machine.is_empty();
        lost.name == node.name && (may_get_its_id || lost.is_known_by_name_only())
    };
    let is_it = |lost: &LostNode| may_be_it(lost) || lost.returned([node]).is_some();
    situation.ledger.accounts.iter().find(|(_, account)| account.lost.iter().any(is_it)).map(|(name, _)| name)
}

impl Constraint for LostMachine {
    fn check(&self, situation: &Situation, candidate: &Candidate) -> Verdict {
        Verdict::refuse_if(owner(situation, candidate).is_some(), Verdict::NotThisNode)
    }

    fn explain(&self, situation: &Situation, candidate: &Candidate) -> Wait {
        let (node, owner) = (&candidate.node.name, owner(situation, candidate).map_or("", String::as_str));
        Wait::new(Reason::Budget, format!("node {node} may be a machine that rollout {owner} has lost in mid-change"))
    }
}
