//! Keeps each rollout's history: its sets of packages, its entries, and the mark of a rollback.

mod entries;
mod sets;

use refit_placement::Labels;

use crate::admission::Pool;
use crate::clock::Clock;
use crate::fleet::Fleet;
use crate::rollback::trigger;
use crate::stored::{Account, HISTORY_KEY, HISTORY_KEYS, History};
use crate::{Rollout, Write, manifest};

pub(super) fn writes(fleet: &Fleet, pool: &Pool, account: &Account, clock: &Clock) -> Vec<Write> {
    let (rollout, view) = (&pool.rollout, &fleet.view);
    // A command's own history would go with its rollout. Its nodes keep theirs.
    let is_kept = !rollout.deleting && !rollout.is_invalid() && rollout.one_off.is_none();
    let Some(stored) = pool.history.as_ref().ok().filter(|_| is_kept) else {
        return Vec::new();
    };
    let mut history = stored.clone();
    entries::note_steering(&mut history, rollout, view, clock.now);
    if is_lifted(&history, rollout) {
        history.lift_rollback(clock.now, &rollout.declared.by);
    }
    entries::note_progress(&mut history, pool, account, clock.now);
    let mut writes = sets::keep(&mut history, fleet, rollout);
    if let Some((why, Ok(plan))) = trigger::check(pool, account, view, clock) {
        plan.begin_on_failure(&mut history, rollout.generation, why, clock.now);
    }

    let name = &rollout.history_name;
    let old = view.config_maps.get(name);
    let is_in_place = old.is_some_and(|map| map.data.contains_key(HISTORY_KEY) && sets::is_owned(map, rollout));
    if history != *stored || !is_in_place {
        writes.push(manifest::history(rollout, name, data(&history, view.data_of(name)), view, &fleet.settings));
    }
    writes
}

/// Whether the spec has moved on from a rollback. A view that is older than the mark cannot tell.
fn is_lifted(history: &History, rollout: &Rollout) -> bool {
    rollout.rollback.is_none() && history.rollback.as_ref().is_some_and(|mark| rollout.generation > mark.generation)
}

/// The keys of format 1 stay until their sets are stored in parts.
fn data(history: &History, old: Option<&Labels>) -> Labels {
    let mut data = history.to_data();
    if history.sets.iter().any(|set| set.parts == 0) {
        let of_format_1 = old.into_iter().flatten().filter(|(key, _)| HISTORY_KEYS.contains(&key.as_str()));
        data.extend(of_format_1.map(|(key, text)| (key.clone(), text.clone())));
    }
    data
}
