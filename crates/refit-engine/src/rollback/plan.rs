//! What a rollback goes back to: the packages that the touched nodes had.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Package, Spec};
use refit_placement::Node;

use super::with_uninstalls;
use crate::rollout::work_of;
use crate::stored::{ConfigMaps, Content, History, HistoryEntry, Mark, PackageSet, Packages, Record, revision_of};

pub struct RollbackPlan {
    /// The packages that would be served.
    pub packages: BTreeMap<String, Package>,
    /// The nodes that would go back.
    pub touched: Vec<String>,
    /// The nodes that have later packages than these, and keep them.
    pub left: Vec<String>,
    mark: Mark,
    /// The packages that it goes back to have completed.
    pub(super) goes_to_proven: bool,
}

impl RollbackPlan {
    /// Fails with the cause if there is nothing to go back to.
    pub fn new<'a>(
        history: &History,
        rollout: &str,
        spec: &Spec,
        nodes: impl IntoIterator<Item = &'a Node>,
        maps: ConfigMaps,
    ) -> Result<Self, String> {
        let revision = spec.revision();
        if history.holds_back(spec) {
            return Err("it has been rolled back already".into());
        }
        let records = nodes.into_iter().filter_map(|node| Some((&node.name, Record::of(node, rollout).ok()?)));
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|(name, _)| *name);

        // Until its work has completed, an edit such as of `env` is part of the same change.
        let work = work_of(&spec.packages, false);
        let is_proven = history.has_completed_work(&work);
        let is_undone = |its_revision: &str, its_work: &str| its_revision == revision || !is_proven && its_work == work;
        let sets: Vec<_> = history.sets.iter().filter(|set| !is_undone(&set.revision, &set.work)).collect();
        let target = target(&sets, is_undone, records.iter().map(|(_, record)| record))?;
        let goes_to_proven = target.is_some_and(|index| sets[index].has_completed);
        let earlier = match target {
            Some(index) => history.packages(rollout, &sets[index].revision, maps).ok_or(UNKNOWN)?,
            None => Packages::new(),
        };
        let packages = with_uninstalls(earlier, &spec.packages);
        let (current, restored) = (Content::of_spec(&spec.packages), Content::of_spec(&packages));
        let newer = sets[..target.unwrap_or(sets.len())].iter().map(|set| set.content.clone());
        let mark = Mark {
            from: revision.clone(),
            work: work.clone(),
            replaced: current.replaced_by(&restored),
            to: target.map(|index| sets[index].revision.clone()).unwrap_or_default(),
            restored: revision_of(&packages),
            newer: newer.filter(|content| *content != current && !restored.satisfies(content)).collect(),
            changes: current.changes_to(&restored),
            not_undone: current.dropped_by(&restored).into_iter().cloned().collect(),
            ..Mark::default()
        };

        records.retain(|(_, record)| !record.packages.is_empty() && !Content::of_record(record).satisfies(&restored));
        let (left, touched): (Vec<_>, Vec<_>) = records.into_iter().partition(|(_, record)| mark.leaves_alone(record));
        let [left, touched] = [left, touched].map(|nodes| nodes.into_iter().map(|(name, _)| name.clone()).collect());
        Ok(Self { packages, touched, left, mark, goes_to_proven })
    }

    /// Marks the revision as rolled back by a person. `generation` is that of the spec that the plan was made for.
    pub fn begin(&self, history: &mut History, generation: i64, by: &str, now: Timestamp) {
        let why = "refit rollback".into();
        store(history, Mark { generation, why, by: by.into(), ..self.mark.clone() }, now);
    }

    pub(crate) fn begin_on_failure(self, history: &mut History, generation: i64, why: String, now: Timestamp) {
        // The spec stays as it is, so any edit of the packages is meant.
        let mark = Mark { replaced: Content::default(), is_automatic: true, ..self.mark };
        store(history, Mark { generation, why, by: "onFailure".into(), ..mark }, now);
    }
}

fn store(history: &mut History, mark: Mark, now: Timestamp) {
    let entry = HistoryEntry::new(now, "rolledBack", &mark.summary(), &mark.by);
    history.note(HistoryEntry { revision: mark.from.clone(), ..entry });
    // What was undone is no place to return to.
    let is_proven = history.has_completed_work(&mark.work);
    history.sets.retain(|set| set.revision != mark.from && (is_proven || set.work != mark.work));
    history.rollback = Some(mark);
}

const UNKNOWN: &str = "the packages that its nodes had before are not in its history";

/// The index of the set to go back to; `None` if the nodes had nothing.
fn target<'a>(
    sets: &[&PackageSet],
    is_undone: impl Fn(&str, &str) -> bool,
    records: impl Iterator<Item = &'a Record>,
) -> Result<Option<usize>, String> {
    let (mut before, mut others) = (Vec::new(), Vec::new());
    for record in records {
        match &record.last_change {
            Some(change) if is_undone(&change.revision, &change.work) => before.push(change.before.clone()),
            _ => others.push(Content::of_record(record)),
        }
    }
    let is_any_touched = !before.is_empty();
    // A new node had nothing, and gets what the others have.
    before.retain(|content| !content.is_empty());
    others.retain(|content| !content.is_empty());
    if !before.is_empty() {
        return commonest(sets, &before).map(Some).ok_or(UNKNOWN.into());
    }
    match commonest(sets, &others) {
        Some(index) => Ok(Some(index)),
        None if others.is_empty() => Ok(None),
        // An earlier release has changed these nodes, and did not note what they had.
        None if !is_any_touched => sets.iter().position(|set| set.has_completed).map(Some).ok_or(UNKNOWN.into()),
        None => Err(UNKNOWN.into()),
    }
}

/// The set that most of the hosts have. Each counts for the latest set that it satisfies, which also wins a tie.
fn commonest(sets: &[&PackageSet], hosts: &[Content]) -> Option<usize> {
    let mut votes = BTreeMap::<usize, usize>::new();
    for index in hosts.iter().filter_map(|host| sets.iter().position(|set| host.satisfies(&set.content))) {
        *votes.entry(index).or_default() += 1;
    }
    votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(index, _)| index)
}
