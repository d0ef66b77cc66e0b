//! `REAPPLY_ON_REBOOT`: packages that a reboot may have undone run again.

use refit_api::{NodeKey, NodeState};

use super::Scene;
use crate::Notice;
use crate::node::{Draft, runtime_taint};
use crate::stored::{Change, InterruptOrder, Outcome, Reapply, Record};

/// Notes a new boot ID, and what it calls for. A rollout's own reboot calls for nothing.
pub(super) fn note_boot(scene: &Scene, record: &mut Record) {
    let is_followed = scene.settings.reapply_on_reboot && (scene.is_selected || record.is_unverified());
    if !is_followed || scene.rollout.deleting || scene.rollout.one_off.is_some() {
        (record.boot, record.reapply) = (String::new(), None);
        return;
    }
    let boot = &scene.node.boot_id;
    // A rollout that has yet to touch the node stores nothing on it.
    if boot.is_empty() || record.boot.is_empty() && (scene.account.is_none() || scene.rollout.is_invalid()) {
        return;
    }
    let before = std::mem::replace(&mut record.boot, boot.clone());
    if before.is_empty() || before == *boot || record.interrupt.as_ref().is_some_and(InterruptOrder::may_reboot) {
        return;
    }
    let undone = if scene.neighbours.rebooting.is_some() { Reapply::ThoseThatDoNotReboot } else { Reapply::All };
    record.reapply = record.reapply.max(Some(undone));
}

pub(super) fn forget_what_was_undone(scene: &Scene, state: &mut NodeState, record: &mut Record, draft: &mut Draft) {
    let Scene { rollout, node, .. } = scene;
    let Some(undone) = record.reapply.take() else { return };
    // A package that a rollback has left on the host may be served again.
    let mut withheld = rollout.held_rollback().map(|mark| mark.not_undone.clone()).unwrap_or_default();
    withheld.retain(|name| record.packages.get(name).is_some_and(|package| !package.interrupted));
    let is_affected = |name: &str| match (undone, rollout.package(name)) {
        (Reapply::All, _) => true,
        (Reapply::ThoseThatDoNotReboot, Some(package)) => !package.reboots(),
        (Reapply::ThoseThatDoNotReboot, None) => withheld.iter().any(|other| other == name),
    };
    // What a reboot leaves of these has yet to be uninstalled, so they are not forgotten.
    let is_going = |name: &str| rollout.package(name).is_some_and(|package| package.uninstall);
    for (name, package) in &mut record.packages {
        package.is_undone |= is_affected(name) && is_going(name);
    }
    let is_undone = |name: &str| is_affected(name) && !is_going(name);
    if !state.entries().any(|entry| is_undone(&entry.name)) {
        return;
    }
    state.0.retain(|_, entry| !is_undone(&entry.name));
    record.packages.retain(|name, package| package.attempt.is_some() || !is_undone(name));
    if let Some(turn) = record.turn.as_mut().filter(|turn| turn.outcome == Some(Outcome::Succeeded)) {
        // Its success no longer holds, so the gates stop judging it.
        turn.outcome = Some(Outcome::Withdrawn);
    }
    if undone == Reapply::ThoseThatDoNotReboot {
        // Refit itself has changed the host, so the node goes on without waiting for a batch.
        record.change = record.change.max(Change::Begun);
    }
    draft.annotate(rollout.key(NodeKey::DrainStart), None);
    runtime_taint::put_back(scene.settings, draft, rollout);
    let message = format!("node {} has rebooted, so its packages are applied again", node.name);
    draft.announce(Notice::new(rollout, "Reboot", message, None));
}
