//! Bounds how many nodes of a rollout run checks at once, and remembers which have had their drift check.
//!
//! None of it is stored, as a check changes nothing.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;

const MOST_AT_ONCE: usize = 50;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum CheckPlace {
    #[default]
    NotNeeded,
    Awaited,
    Taken,
}

/// What a node's decision says of its checks.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Checking {
    pub place: CheckPlace,
    /// Set if the drift check of the period that began then is no longer owed.
    pub period: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct CheckQueue {
    running: BTreeSet<String>,
    /// The one that has waited longest comes first.
    waiting: BTreeSet<(Timestamp, String)>,
    waiting_since: HashMap<String, Timestamp>,
    periods: HashMap<String, Timestamp>,
}

impl CheckQueue {
    /// `running` are the nodes that have a pod already.
    pub fn new(running: BTreeSet<String>) -> Self {
        Self { running, ..Self::default() }
    }

    pub fn has_room_for(&self, node: &str) -> bool {
        self.running.len() < MOST_AT_ONCE || self.running.contains(node)
    }

    pub fn last_period(&self, node: &str) -> Option<Timestamp> {
        self.periods.get(node).copied()
    }

    pub fn running(&self) -> impl Iterator<Item = &String> {
        self.running.iter()
    }

    /// The waiting nodes that there is room for now.
    pub fn next(&self) -> impl Iterator<Item = &String> {
        self.waiting.iter().take(MOST_AT_ONCE.saturating_sub(self.running.len())).map(|(_, node)| node)
    }

    /// `checking` is `None` for a node that is not the rollout's.
    pub fn put(&mut self, node: &str, checking: Option<Checking>, now: Timestamp) {
        let Checking { place, period } = checking.unwrap_or_default();
        match place {
            CheckPlace::Taken => self.running.insert(node.into()),
            _ => self.running.remove(node),
        };
        if place == CheckPlace::Awaited {
            self.waiting.insert((*self.waiting_since.entry(node.into()).or_insert(now), node.into()));
        } else if let Some(since) = self.waiting_since.remove(node) {
            self.waiting.remove(&(since, node.into()));
        }
        match (checking, period) {
            (None, _) => _ = self.periods.remove(node),
            (_, Some(period)) => _ = self.periods.insert(node.into(), period),
            // From now on it is owed, however long it has to wait.
            (_, None) if place != CheckPlace::NotNeeded => {
                _ = self.periods.entry(node.into()).or_insert(Timestamp::MIN)
            }
            (_, None) => {}
        }
    }
}
