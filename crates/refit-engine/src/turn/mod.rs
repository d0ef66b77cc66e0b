//! One rollout on one node.
//!
//! `phase` has the phases and every transition between them, and each phase has a file that says what is
//! done in it. They read the [`Facts`] that `load` has made, and return [`Effect`]s for `effect` to apply.
//!
//! Nothing is done on the strength of a change that is not stored yet: a decision that patches the node
//! sends no other request. So a crash between any two requests loses nothing.

mod applying;
mod attempts;
mod blocker;
mod checks;
mod drain;
mod draining;
mod effect;
mod ended;
mod facts;
mod failures;
mod fit;
mod interrupting;
mod load;
mod manual;
mod phase;
mod preparing;
mod queued;
mod reapply;
mod scene;
mod steps;
mod strays;
mod timing;
mod verifying;

use refit_api::Reason;

pub(crate) use self::checks::drift;
pub(crate) use self::drain::{held_by_budget, surging_deployment, waits_for_another_node};
pub(crate) use self::effect::Effect;
use self::effect::Output;
pub(crate) use self::facts::Facts;
pub(crate) use self::phase::Phase;
use self::preparing::Pull;
pub(crate) use self::scene::{Neighbours, Removal, Requests, Scene};
pub(crate) use self::steps::new_attempt;
use self::verifying::Proof;
use crate::Action;
use crate::admission::{Activity, Checking, Custody, Disruption, Rank, Tie};
use crate::node::Draft;
use crate::stored::{Outcome, Record};
use crate::wait::Wait;

pub(crate) struct Decision<'a> {
    /// As they will be once the draft is stored.
    pub facts: Facts<'a>,
    pub actions: Vec<Action>,
    pub wait: Option<Wait>,
    pub activity: Activity,
    pub disruption: Disruption,
    /// Set if the node asks for a slot.
    pub rank: Option<Rank>,
    pub ties: Vec<Tie>,
    pub checking: Checking,
    /// The record before this decision, which is all that the ledger may rely on.
    pub stored: Record,
    /// It begins with the draft that takes the node, and ends only once its end is stored.
    pub custody: Custody,
    /// The outcome that the ledger should count.
    pub outcome: Option<Outcome>,
    /// Whether the draft changes the node's state or ends its turn, so that it is too early to call it finished.
    pub is_settling: bool,
    /// It is ignored, and the end of its turn cannot be stored.
    pub cannot_store_its_end: bool,
    /// What is going wrong with the packages that the rollout has now.
    pub failure: Option<Wait>,
}

/// Pencils the rollout's changes into the draft. `None` if the rollout has nothing to do with the node.
pub(crate) fn decide<'a>(scene: Scene<'a>, record: Result<Record, String>, draft: &mut Draft) -> Option<Decision<'a>> {
    if !scene.is_selected && !load::has_traces(&scene) {
        return None;
    }
    let load::Loaded { mut facts, stored, hindrance } = load::load(scene, record, draft);
    let mut output = Output::default();
    let activity = match hindrance {
        Some((activity, wait)) => {
            output.wait = wait;
            activity
        }
        None => advance(&mut facts, draft, &mut output),
    };
    load::save(&facts, &stored, activity, draft);
    let custody = facts::custody(&facts, &stored);
    let is_order_stored = stored.order.as_ref() == facts.phase.order();
    let early_outcome = interrupting::early_outcome(&facts).filter(|_| is_order_stored);
    let cannot_store_its_end = facts::cannot_store_its_end(&facts);
    let early_outcome = early_outcome.or(cannot_store_its_end.then_some(Outcome::Withdrawn));
    let may_ask_soon = activity == Activity::Idle && facts.blocker.is_none() && checks::come_first(&facts);
    let ties = if output.wants_slot || may_ask_soon { queued::ties(&facts) } else { Vec::new() };

    Some(Decision {
        outcome: stored.record.outcome().or(early_outcome),
        is_settling: !custody.is_over() || facts.state != stored.state,
        rank: output.wants_slot.then(|| queued::rank(&facts, &ties)),
        ties,
        disruption: output.disruption.unwrap_or(drain::disruption_ahead(&facts)),
        failure: failures::of_present_work(&facts).cloned(),
        cannot_store_its_end,
        actions: output.actions,
        wait: output.wait,
        activity,
        checking: output.checking,
        stored: stored.record,
        custody,
        facts,
    })
}

/// Takes in what has happened, follows the transitions, and does the work of the phase that they lead to.
fn advance(facts: &mut Facts, draft: &mut Draft, output: &mut Output) -> Activity {
    let is_being_retried = facts.is_retried() && failures::of(facts).is_some();
    for review in [
        crate::compat::upstream_results,
        attempts::review,
        interrupting::review,
        preparing::review,
        drain::review,
        checks::review,
    ] {
        effect::apply(review(facts), facts, draft, output);
    }
    while let Some(next) = phase::next(facts) {
        effect::apply(phase::enter(next, facts), facts, draft, output);
    }
    for act in [verifying::review, phase::work, strays::delete, preparing::clean_up, checks::work, waits] {
        effect::apply(act(facts), facts, draft, output);
    }
    match &facts.phase {
        _ if is_being_retried || failures::of(facts).is_some() => Activity::Failed,
        Phase::Ended(_) if ended::can_retire(facts) => Activity::Retired,
        Phase::Ended(_) if facts.is_leaving => Activity::Retiring,
        Phase::Ended(_) if facts.is_done() => Activity::Finished,
        Phase::Queued | Phase::Ended(_) => Activity::Idle,
        _ => Activity::Working,
    }
}

/// What holds the node in any phase.
fn waits<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut waits: Vec<_> = facts.attempts().filter_map(|attempt| attempt.failure.clone()).collect();
    if let Some(blocker) = facts.blocker.as_ref().filter(|_| !facts.is_done()) {
        let is_rebooting = blocker.wait.reason == Reason::NodeNotReady && facts.awaits_reboot();
        waits.extend((!is_rebooting).then(|| blocker.wait.clone()));
    }
    waits.extend(steps::waits(facts));
    waits.extend(checks::wait(facts));
    waits.extend(manual::wait(facts));
    if let Pull::Failed(_, wait) = &facts.pull {
        waits.push(wait.clone());
    }
    if let Proof::Pending(wait) | Proof::Failed(wait) = &facts.proof {
        waits.push(wait.clone());
    }
    if facts.needs.is_empty() && facts.phase.order().is_none() && !facts.has_finished_its_packages() {
        waits.push(Wait::new(Reason::PodsTerminating, "its package pods have yet to stop"));
    }
    if let Some(refusal) = facts.requests.refusal(&facts.node.name) {
        waits.push(Wait::new(Reason::RequestRefused, format!("the API server refused a request: {refusal}")));
    }
    waits.into_iter().map(Effect::Wait).collect()
}
