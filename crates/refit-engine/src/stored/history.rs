//! A rollout's history: the sets of packages that it can go back to, its rollback, and what has happened to it.
//!
//! It is one ConfigMap, apart from the ledger, so that a lost ledger does not serve a bad revision again.
//! A set can be larger than a ConfigMap, so each is stored in parts of its own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Flavor, Package, Spec, safe_name};
use refit_placement::Labels;

use super::{Content, HistoryEntry, format_of, journal, stored_structs};
use crate::rollout::work_of;

pub(crate) type Packages = BTreeMap<String, Package>;

/// Finds the data of a ConfigMap in the operator's namespace, by its name.
pub type ConfigMaps<'a> = &'a dyn Fn(&str) -> Option<&'a Labels>;

/// The keys of format 1: `spec.packages` as it last completed, and as it did before that.
pub const HISTORY_KEYS: [&str; 2] = ["latest.json", "previous.json"];
pub(crate) const HISTORY_KEY: &str = "history.json";
pub(crate) const PART_KEY: &str = "packages.json";
const FORMAT: u32 = 2;
const MOST_ENTRIES: usize = 100;

pub fn history_name(rollout: &str) -> String {
    safe_name(253, &[rollout, "history"])
}

/// Whether a ConfigMap's name is that of the rollout's history, or of a part of it.
pub(crate) fn is_of_history(name: &str, rollout: &str) -> bool {
    name.starts_with(&format!("{}-history-", rollout.replace('.', "-")))
}

stored_structs! {
    pub struct History {
        format: u32,
        uid: String,
        flavor: Flavor,
        /// The one that was served last comes first.
        pub(crate) sets: Vec<PackageSet>,
        pub(crate) rollback: Option<Mark>,
        pub(crate) seen: Seen,
        entries: Vec<HistoryEntry>,
    }

    pub(crate) struct PackageSet {
        pub revision: String,
        pub work: String,
        pub content: Content,
        /// How many ConfigMaps hold it. One of format 1 has none, and lies under its key of the history's own.
        pub parts: usize,
        pub has_completed: bool,
        /// The spec has come back to it from other work, which it may have been a way out of.
        pub is_revisited: bool,
    }

    /// Says that a revision has been rolled back.
    pub(crate) struct Mark {
        pub from: String,
        /// The work of that revision, by which the nodes that it has touched are known.
        pub work: String,
        /// The set that nodes go back to; empty if they had nothing.
        pub to: String,
        /// The revision of that set with the uninstalls of what `from` had added.
        pub restored: String,
        /// The sets that came between. A node that has one, and was not touched, keeps it.
        pub newer: Vec<Content>,
        /// What `refit rollback` has taken out of the spec. It holds for any spec that has all of that again, as a
        /// manifest that is applied over the restored spec keeps fields of it, and so has another revision.
        pub replaced: Content,
        /// The spec's at the time. Only a later one can be an edit that lifts the mark.
        pub generation: i64,
        pub changes: String,
        pub not_undone: Vec<String>,
        pub why: String,
        pub by: String,
        pub is_automatic: bool,
        /// An entry says that the nodes are back.
        pub is_finished: bool,
    }

    /// The rollout as its entries have told it so far.
    pub(crate) struct Seen {
        pub generation: i64,
        pub revision: String,
        pub content: Content,
        pub approval: Option<String>,
        pub is_paused: bool,
        pub is_disabled: bool,
        pub is_stopped: bool,
        /// The ID of the last run in which a node has failed.
        pub failed_run: String,
        /// The revision has reached the nodes that could be had.
        pub is_complete: bool,
    }
}

impl History {
    /// Reads the data of the history's ConfigMap, of either format, for the rollout that now has its name.
    pub fn read(data: &Labels, uid: &str, flavor: Flavor) -> Result<Self, String> {
        let mut history = match data.get(HISTORY_KEY) {
            Some(text) if format_of(text) > FORMAT => {
                return Err(format!("it has format {}, from a newer Refit", format_of(text)));
            }
            Some(text) => serde_json::from_str(text).map_err(|error| error.to_string())?,
            None => Self::default(),
        };
        if history.uid != uid {
            history.hand_over(uid, flavor);
        }
        if !data.contains_key(HISTORY_KEY) {
            let sets = sets_of_format_1(data).map(|packages| PackageSet::of(&packages));
            history.sets = sets.map(|set| PackageSet { has_completed: true, ..set }).collect();
        }
        Ok(history)
    }

    /// A NodeWright that takes a Skyhook's place goes on with its rollback. A rollout that is created again does not.
    fn hand_over(&mut self, uid: &str, flavor: Flavor) {
        if self.flavor == flavor {
            (self.rollback, self.seen) = Default::default();
        }
        self.rollback.iter_mut().for_each(|mark| mark.generation = 0);
        (self.format, self.uid, self.flavor) = (FORMAT, uid.into(), flavor);
    }

    /// Its key and value in the ConfigMap.
    pub fn to_data(&self) -> Labels {
        [(HISTORY_KEY.into(), serde_json::to_string(self).expect("a history is plain data"))].into()
    }

    /// The oldest first.
    pub fn entries(&self) -> &[HistoryEntry] {
        &self.entries
    }

    pub fn note(&mut self, entry: HistoryEntry) {
        journal::append(&mut self.entries, entry, MOST_ENTRIES);
    }

    /// The other ConfigMaps that belong to it.
    pub fn part_names(&self, rollout: &str) -> Vec<String> {
        self.sets.iter().flat_map(|set| set.part_names(rollout)).collect()
    }

    /// The revision that is marked as rolled back.
    pub fn rolled_back(&self) -> Option<&str> {
        self.rollback.as_ref().map(|mark| &*mark.from)
    }

    /// Whether other packages are served in place of this spec's.
    pub fn holds_back(&self, spec: &Spec) -> bool {
        self.rollback.as_ref().is_some_and(|mark| {
            let has_it_again = !mark.replaced.is_empty() && Content::of_spec(&spec.packages).satisfies(&mark.replaced);
            mark.from == spec.revision() || has_it_again
        })
    }

    pub fn lift_rollback(&mut self, now: Timestamp, by: &str) {
        if let Some(mark) = self.rollback.take() {
            let entry = HistoryEntry::new(now, "rollbackLifted", "the spec's own packages are served", by);
            self.note(HistoryEntry { revision: mark.from, ..entry });
        }
    }

    pub(crate) fn has_completed_revision(&self, revision: &str) -> bool {
        self.seen.revision == revision && self.seen.is_complete
    }

    /// Whether packages with this work have completed at any time, as far as they are still known.
    pub(crate) fn has_completed_work(&self, work: &str) -> bool {
        self.sets.iter().any(|set| set.work == work && set.has_completed)
    }

    /// `None` if the set is not stored whole.
    pub(crate) fn packages(&self, rollout: &str, revision: &str, maps: ConfigMaps) -> Option<Packages> {
        let set = self.sets.iter().find(|set| set.revision == revision)?;
        let is_it = |packages: &Packages| revision_of(packages) == revision;
        if set.parts == 0 {
            return sets_of_format_1(maps(&history_name(rollout))?).find(is_it);
        }
        let parts = set.part_names(rollout).map(|name| maps(&name)?.get(PART_KEY).map(String::as_str));
        serde_json::from_str(&parts.collect::<Option<String>>()?).ok().filter(is_it)
    }
}

fn sets_of_format_1(data: &Labels) -> impl Iterator<Item = Packages> {
    HISTORY_KEYS.iter().filter_map(|key| serde_json::from_str(data.get(*key)?).ok())
}

pub(crate) fn revision_of(packages: &Packages) -> String {
    Spec { packages: packages.clone(), ..Spec::default() }.revision()
}

impl PackageSet {
    pub fn of(packages: &Packages) -> Self {
        let (revision, work) = (revision_of(packages), work_of(packages, false));
        Self { revision, work, content: Content::of_spec(packages), ..Self::default() }
    }

    pub fn part_names(&self, rollout: &str) -> impl Iterator<Item = String> {
        (0..self.parts).map(move |part| safe_name(253, &[rollout, "history", &self.revision, &part.to_string()]))
    }
}
