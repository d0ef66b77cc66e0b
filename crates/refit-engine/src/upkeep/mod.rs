//! The objects around a rollout: its own metadata, its ConfigMaps, and replica counts that a surge has raised.

mod files;
mod history;
mod metadata;
mod surges;

pub(crate) use self::files::writes as package_files;
pub use self::history::{HISTORY_KEYS, history_name};
use crate::Write;
use crate::admission::Pool;
use crate::fleet::Fleet;

pub(crate) fn writes(fleet: &Fleet) -> Vec<Write> {
    let mut writes = metadata::writes(fleet);
    writes.extend(files::writes(fleet));
    writes.extend(
        fleet.pools.iter().filter(|pool| may_write_for(fleet, pool)).filter_map(|pool| history::write(fleet, pool)),
    );
    writes.extend(surges::writes(fleet));
    writes
}

/// Until the account exists, the ConfigMaps still say what the upstream operator has delivered.
fn may_write_for(fleet: &Fleet, pool: &Pool) -> bool {
    let rollout = &pool.rollout;
    let is_open = fleet.ledger.accounts.get(&rollout.name).is_some_and(|account| account.uid == rollout.uid);
    is_open && !rollout.paused && !rollout.is_invalid()
}
