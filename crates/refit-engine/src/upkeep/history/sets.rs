//! Stores each set of packages that a rollout serves, and deletes those that are too old to go back to.

use serde_json::json;

use crate::cluster::ConfigMap;
use crate::fleet::Fleet;
use crate::stored::{History, PART_KEY, PackageSet, Packages};
use crate::upkeep::files::deletion;
use crate::{Rollout, Write, manifest};

/// Besides the last one that completed, and the one that a rollback serves.
const MOST_SETS: usize = 5;
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 << 10;

pub(super) fn is_owned(map: &ConfigMap, rollout: &Rollout) -> bool {
    map.meta.owner_references.iter().any(|owner| owner.kind == rollout.flavor.kind() && owner.name == rollout.name)
}

/// A set is listed once its parts are seen to be stored, and its parts go once it is seen not to be listed.
pub(super) fn keep(history: &mut History, fleet: &Fleet, rollout: &Rollout) -> Vec<Write> {
    let maps = |name: &str| fleet.view.data_of(name);
    let mut wanted = Vec::new();
    let mut writes = Vec::new();
    let mut sets = Vec::new();
    for mut set in with_the_current_first(history, rollout) {
        let is_in_place = |name: &String| fleet.view.config_maps.get(name).is_some_and(|map| is_owned(map, rollout));
        let listed: Vec<_> = set.part_names(&rollout.name).collect();
        let is_whole = set.parts > 0 && listed.iter().all(is_in_place);
        wanted.extend(listed);
        if is_whole {
            sets.push(set);
            continue;
        }
        let stored = history.packages(&rollout.name, &set.revision, &maps);
        let served = Some(&rollout.spec.packages).filter(|_| set.revision == rollout.revision);
        let Some(texts) = stored.as_ref().or(served).map(split) else { continue };
        let names: Vec<_> = PackageSet { parts: texts.len(), ..set.clone() }.part_names(&rollout.name).collect();
        for (name, text) in names.iter().zip(texts).filter(|(name, _)| !is_in_place(name)) {
            let data = [(PART_KEY.into(), text)].into();
            writes.push(manifest::history(rollout, name, data, &fleet.view, &fleet.settings));
        }
        if names.iter().all(is_in_place) {
            set.parts = names.len();
            sets.push(set);
        } else if stored.is_some() {
            sets.push(set);
        }
        wanted.extend(names);
    }
    history.sets = without_the_oldest(sets, history);

    let parts = fleet.view.config_maps.values().filter(|map| is_owned(map, rollout) && map.data.contains_key(PART_KEY));
    writes.extend(parts.filter(|map| !wanted.contains(&map.meta.name)).map(deletion));
    writes
}

/// What a rollback serves keeps its place.
fn with_the_current_first(history: &History, rollout: &Rollout) -> Vec<PackageSet> {
    let mut sets = history.sets.clone();
    if rollout.is_rolled_back() {
        return sets;
    }
    let follows_other_work = sets.first().is_some_and(|latest| latest.work != rollout.work);
    let is_revisited = sets.iter().any(|set| set.work == rollout.work && (follows_other_work || set.is_revisited));
    let known = sets.iter().position(|set| set.revision == rollout.revision).map(|index| sets.remove(index));
    let mut current = known.unwrap_or_else(|| PackageSet::of(&rollout.spec.packages));
    current.has_completed |= history.has_completed_revision(&rollout.revision);
    sets.insert(0, PackageSet { is_revisited, ..current });
    sets
}

fn without_the_oldest(sets: Vec<PackageSet>, history: &History) -> Vec<PackageSet> {
    let last_completed = sets.iter().position(|set| set.has_completed);
    let is_served = |set: &PackageSet| history.rollback.as_ref().is_some_and(|mark| mark.to == set.revision);
    let kept = sets.into_iter().enumerate();
    let kept = kept.filter(|(index, set)| *index < MOST_SETS || Some(*index) == last_completed || is_served(set));
    kept.map(|(_, set)| set).collect()
}

fn split(packages: &Packages) -> Vec<String> {
    let (mut text, mut parts) = (json!(packages).to_string(), Vec::new());
    while !text.is_empty() {
        let rest = text.split_off(text.floor_char_boundary(PART_BYTES));
        parts.push(std::mem::replace(&mut text, rest));
    }
    parts
}
