//! Whether the view of the nodes is current enough to start a node on.
//!
//! A watch can go silent without an error. But it keeps the order of writes, so once it shows one of our
//! own, it has shown all that happened before that write was sent. The write that ends a turn usually
//! serves, at no cost; after a quiet time one is made for the purpose.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

/// A write that was sent this recently is taken to be what has freed the place.
const RECENT: SignedDuration = SignedDuration::from_secs(2);
/// How old the view may be when a node is admitted.
const FRESH: SignedDuration = SignedDuration::from_secs(5);
/// How soon another write is tried, if the last one was not answered.
const CHECK_AGAIN: SignedDuration = SignedDuration::from_secs(1);
/// How long a write may take to come back before the watch should be started again.
const SILENCE: SignedDuration = SignedDuration::from_secs(10);

/// A write of ours to a node: when it was sent, and the version that it made.
#[derive(Clone, Copy)]
struct Write {
    sent: Timestamp,
    version: u64,
}

pub(super) struct Currency {
    /// The newest version of any node that the watch has shown.
    watched: u64,
    /// The view has all that happened before this.
    as_of: Timestamp,
    /// Writes that have yet to come back, by version: the node, and when each was sent and answered.
    awaited: BTreeMap<u64, (String, Timestamp, Timestamp)>,
    last: Write,
    /// When someone last changed a rollout. A write from before that proves nothing for what it allows.
    steered: Timestamp,
    /// What must come back for the nodes that now want to start. It stays put, so that it is reached under load.
    wanted: Option<Write>,
    last_check: Timestamp,
    pub checks: usize,
}

impl Default for Currency {
    fn default() -> Self {
        let never = Timestamp::UNIX_EPOCH;
        let last = Write { sent: never, version: 0 };
        Self {
            watched: 0,
            as_of: never,
            awaited: BTreeMap::new(),
            last,
            steered: never,
            wanted: None,
            last_check: never,
            checks: 0,
        }
    }
}

impl Currency {
    pub fn has_watched(&self, version: u64) -> bool {
        version <= self.watched
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    pub fn note_watched(&mut self, version: u64) {
        self.watched = self.watched.max(version);
        while let Some(write) = self.awaited.first_entry().filter(|write| *write.key() <= self.watched) {
            self.as_of = self.as_of.max(write.remove().1);
        }
    }

    /// A list that starts again may never show a write to a node that has been deleted since.
    pub fn note_deleted(&mut self, node: &str) {
        self.awaited.retain(|_, (name, ..)| name != node);
    }

    pub fn note_written(&mut self, node: &str, version: u64, sent: Timestamp, now: Timestamp) {
        self.last = Write { sent: self.last.sent.max(sent), version: self.last.version.max(version) };
        self.awaited.insert(version, (node.into(), sent, now));
        self.note_watched(self.watched);
    }

    pub fn note_steered(&mut self, now: Timestamp) {
        (self.steered, self.wanted) = (now, None);
    }

    /// Nodes want to start from now on, unless they did already.
    pub fn want(&mut self, now: Timestamp) {
        let will_do = self.last.sent + RECENT > now && self.last.sent >= self.steered;
        self.wanted.get_or_insert(if will_do { self.last } else { Write { sent: now, version: 0 } });
    }

    pub fn stop_wanting(&mut self) {
        self.wanted = None;
    }

    pub fn is_current(&self, now: Timestamp) -> bool {
        let has_come_back = |wanted: Write| self.as_of >= wanted.sent && self.has_watched(wanted.version);
        self.wanted.is_some_and(has_come_back) && self.as_of + FRESH > now
    }

    /// When a write must be made, as none that is on its way back would do.
    pub fn next_check(&self) -> Timestamp {
        let is_on_its_way = self.wanted.is_some_and(|wanted| self.last.sent >= wanted.sent);
        let due = if is_on_its_way { self.last.sent + FRESH } else { Timestamp::MIN };
        due.max(self.last_check + CHECK_AGAIN)
    }

    pub fn note_check(&mut self, now: Timestamp) {
        (self.last_check, self.checks) = (now, self.checks + 1);
    }

    /// When the watch will have been silent for too long, unless it shows our writes.
    pub fn silent_from(&self) -> Option<Timestamp> {
        self.awaited.values().next().map(|(.., answered)| *answered + SILENCE)
    }
}
