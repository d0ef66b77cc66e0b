//! The objects around a rollout: its own metadata, its ConfigMaps, and surges that were called off.

mod files;
mod history;
mod metadata;
mod one_offs;
mod surges;

pub(crate) use self::files::writes as package_files;

use crate::Write;
use crate::admission::Pool;
use crate::clock::Clock;
use crate::fleet::Fleet;

pub(crate) fn writes(fleet: &Fleet, clock: &Clock) -> Vec<Write> {
    let mut writes = metadata::writes(fleet);
    writes.extend(files::writes(fleet));
    for pool in &fleet.pools {
        let account = fleet.ledger.account_of(&pool.rollout);
        writes.extend(account.into_iter().flat_map(|account| history::writes(fleet, pool, account, clock)));
        writes.extend(one_offs::deletion(fleet, &pool.rollout, clock));
    }
    writes.extend(surges::writes(fleet));
    writes
}

/// Until the account exists, the ConfigMaps still say what the upstream operator has delivered.
fn may_write_for(fleet: &Fleet, pool: &Pool) -> bool {
    let rollout = &pool.rollout;
    let is_open = fleet.ledger.account_of(rollout).is_some();
    is_open && !rollout.paused && !rollout.is_invalid()
}
