//! `Applying`: the packages' steps run, until all that are due stand at their interrupt.

use refit_api::{Interrupt, Reason, Stage};

use super::drain::Drain;
use super::facts::Permit;
use super::{Effect, Facts, drain, interrupting, new_attempt, steps, timing};
use crate::need::Need;
use crate::stored::InterruptOrder;
use crate::wait::{Wait, some_of};

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let mut effects = drain::work(facts);
    effects.extend(steps::work(facts));
    if let Some(Err(wait)) = interrupt_to_order(facts) {
        effects.push(Effect::Wait(wait));
    }
    effects
}

/// The one interrupt that the packages share, or what it waits for. `None` until the node is ready for it.
pub(super) fn interrupt_to_order(facts: &Facts) -> Option<Result<InterruptOrder, Wait>> {
    let is_ready = facts.drain == Drain::Done && facts.permit == Permit::Granted && facts.attempts().next().is_none();
    if !is_ready || facts.due_needs().any(|need| !need.stage.is_interrupt()) {
        return None;
    }
    let merged = sharers(facts).into_iter().filter_map(|need| need.interrupt.clone()).reduce(Interrupt::merge)?;
    Some(match obstacle(facts, &merged) {
        Some(wait) => Err(wait),
        None => Ok(order(facts, merged)),
    })
}

/// A person's work stands in for no other interrupt, nor any for it. So those go first, and the manual ones after them.
fn sharers<'f, 'a>(facts: &'f Facts<'a>) -> Vec<&'f Need<'a>> {
    let is_manual = |need: &&Need| need.interrupt.as_ref().is_some_and(Interrupt::is_manual);
    let (manual, others): (Vec<_>, Vec<_>) = facts.due_needs().partition(is_manual);
    if others.is_empty() { manual } else { others }
}

fn obstacle(facts: &Facts, interrupt: &Interrupt) -> Option<Wait> {
    if let Some(other) = facts.neighbours.has_ordered {
        return Some(interrupting::waits_for(other));
    }
    if let Some(wait) = interrupting::other_packages(facts) {
        return Some(wait);
    }
    if !interrupt.is_reboot() && !interrupt.is_manual() {
        return None;
    }
    if interrupt.is_reboot() && facts.node.boot_id.is_empty() {
        return Some(Wait::new(Reason::NodeNotReady, "the node reports no boot ID, so a reboot could not be proven"));
    }
    attached_volumes(facts)
}

/// A reboot gives the volumes of evicted pods a while to detach.
fn attached_volumes(facts: &Facts) -> Option<Wait> {
    let (view, node) = (facts.view, &facts.node.name);
    let claims = view.cluster.pods_on(node).iter().flat_map(|pod| pod.claims.iter().chain(&pod.ephemeral_claims));
    let in_use: Vec<_> = claims.filter_map(|key| view.cluster.claim(key)?.volume.as_ref()).collect();
    let attached = view.attachments.on(node).map(|attachment| &attachment.volume);
    let lingering: Vec<_> = attached.filter(|volume| !volume.is_empty() && !in_use.contains(volume)).collect();
    let emptied = facts.record.drain.as_ref().and_then(|times| times.emptied).unwrap_or(facts.clock.now);
    if lingering.is_empty() || facts.clock.has_passed(emptied + timing::DETACH) {
        return None;
    }
    Some(Wait::new(Reason::VolumeDetach, format!("volumes have yet to detach: {}", some_of(lingering, 3))))
}

/// A reboot's serial follows from the slot, so that a turn which is replayed finds the host's flag of the first time.
/// The flag of an install must not stand in for the reboot that undoes it.
fn serial(facts: &Facts, interrupt: &Interrupt, stage: Stage) -> String {
    let (rollout, turn) = (facts.rollout, facts.record.turn.as_ref());
    let number = match facts.slot().zip(turn).filter(|_| interrupt.is_reboot()) {
        Some((slot, turn)) => {
            let kind = if stage == Stage::UninstallInterrupt || rollout.is_rolled_back() { 'u' } else { 'r' };
            format!("{}t{}{kind}{}", slot.since.as_second(), slot.replays.unwrap_or(slot.ticket), turn.reboots)
        }
        None => format!("{}{}", facts.clock.now.as_second(), facts.node.version),
    };
    format!("{}-{}-{number}", rollout.name, rollout.uid)
}

fn order(facts: &Facts, interrupt: Interrupt) -> InterruptOrder {
    let (rollout, node) = (facts.rollout, facts.node);
    // The pod is named for a package that asks for this very kind of interrupt.
    let mut sharers = sharers(facts);
    sharers.sort_by_key(|need| need.interrupt.as_ref().is_none_or(|own| own.kind != interrupt.kind));
    InterruptOrder {
        attempt: new_attempt(facts, "the interrupt", vec![sharers[0].stage], rollout.revision.clone()),
        serial: serial(facts, &interrupt, sharers[0].stage),
        // The host may have had this reboot already, and then the agent lets it pass.
        inherited: interrupt.is_reboot() && facts.slot().is_some_and(|slot| slot.replays.is_some()),
        interrupt: Some(interrupt.normalized()),
        sharers: sharers.iter().map(|need| need.package.key.clone()).collect(),
        boot: node.boot_id.clone(),
        ..InterruptOrder::default()
    }
}
