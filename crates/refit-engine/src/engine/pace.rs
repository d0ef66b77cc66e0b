//! Which writes can wait, so that they are made together.

use jiff::SignedDuration;

use crate::Ledger;
use crate::stored::Account;

/// Status, and ledger writes that admit no one, are spaced this far apart.
pub(super) const WRITE_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

/// A status in which only the nodes of other rollouts have changed is written no more often than this.
pub(super) const MINOR_NEWS_INTERVAL: SignedDuration = SignedDuration::from_secs(60);

/// A ledger can wait if all that is new is that some nodes of a batch have ended their turns.
pub(super) fn can_wait(old: &Ledger, new: &Ledger) -> bool {
    let only_progresses = |old: &Account, new: &Account| {
        let is_same_run = old.uid == new.uid && old.run.epoch == new.run.epoch && old.run.tag == new.run.tag;
        let is_same_otherwise = old.lost == new.lost && old.retries == new.retries && old.inherited == new.inherited;
        let has_new_entries = new.slots.keys().any(|node| !old.slots.contains_key(node));
        is_same_run && is_same_otherwise && !has_new_entries && new.active_slots().next().is_some()
    };
    let is_quiet = |(name, new): (&String, &Account)| {
        old.accounts.get(name).is_some_and(|old| old == new || only_progresses(old, new))
    };
    old.tickets == new.tickets && old.control_plane == new.control_plane && new.accounts.iter().all(is_quiet)
}
