//! When each node is worth another look, although nothing has changed.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::clock::earliest;

/// A node has one alarm at most: each decision asks about every deadline that still matters.
#[derive(Default)]
pub(crate) struct Alarms {
    by_time: BTreeSet<(Timestamp, String)>,
    by_node: HashMap<String, Timestamp>,
}

impl Alarms {
    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Replaces the node's alarm.
    pub(super) fn set(&mut self, node: &str, time: Option<Timestamp>) {
        if self.by_node.get(node) == time.as_ref() {
            return;
        }
        if let Some((node, old)) = self.by_node.remove_entry(node) {
            self.by_time.remove(&(old, node));
        }
        if let Some(time) = time {
            self.by_node.insert(node.into(), time);
            self.by_time.insert((time, node.into()));
        }
    }

    /// Has the node looked at no later than `time`.
    pub fn bring_forward(&mut self, node: &str, time: Timestamp) {
        self.set(node, earliest(self.by_node.get(node).copied(), Some(time)));
    }

    /// Takes out an alarm that is due, and returns its node.
    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<String> {
        self.next().filter(|time| *time <= now)?;
        let (_, node) = self.by_time.pop_first()?;
        self.by_node.remove(&node);
        Some(node)
    }
}
