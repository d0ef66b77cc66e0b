//! All pods, found by key, by job and by controller. A forecast changes them only when it is committed.
//!
//! The pod that a commit puts on another node keeps its row, so that such a move changes no index.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use slab::Slab;

use crate::Pod;
use crate::sharing::fingerprint;

#[derive(Debug, Clone, Default)]
pub(crate) struct PodTable {
    rows: Slab<Arc<Pod>>,
    /// Each row with the hash of its key, so that the table can grow without a look at the pods.
    by_key: HashTable<(u64, usize)>,
    hasher: RandomState,
    /// The rows of each job and of each controller.
    groups: HashMap<u64, HashSet<usize>>,
}

/// Where a table has the pod. It makes no difference to the pod.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Row(u32);

impl PartialEq for Row {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

pub(crate) fn job_id(name: &str) -> u64 {
    fingerprint(name)
}

fn group_ids(pod: &Pod) -> impl Iterator<Item = u64> {
    pod.job().map(|name| job_id(name)).into_iter().chain(pod.controller_id())
}

impl PodTable {
    pub fn get(&self, key: &str) -> Option<&Arc<Pod>> {
        let (_, row) = self.by_key.find(self.hasher.hash_one(key), |(_, row)| self.rows[*row].key == key)?;
        Some(&self.rows[*row])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.rows.iter().map(|(_, pod)| pod)
    }

    /// No pod may have its key yet.
    pub fn insert(&mut self, mut pod: Pod) -> Arc<Pod> {
        let (hash, row) = (self.hasher.hash_one(&pod.key), self.rows.vacant_key());
        self.by_key.insert_unique(hash, (hash, row), |(hash, _)| *hash);
        for id in group_ids(&pod) {
            self.groups.entry(id).or_default().insert(row);
        }
        pod.row = Row(row as u32);
        let pod = Arc::new(pod);
        self.rows.insert(pod.clone());
        pod
    }

    pub fn remove(&mut self, key: &str) -> Option<Arc<Pod>> {
        let entry = self.by_key.find_entry(self.hasher.hash_one(key), |(_, row)| self.rows[*row].key == key);
        let ((_, row), _) = entry.ok()?.remove();
        let pod = self.rows.remove(row);
        for id in group_ids(&pod) {
            let Some(rows) = self.groups.get_mut(&id) else { continue };
            rows.remove(&row);
            if rows.is_empty() {
                self.groups.remove(&id);
            }
        }
        Some(pod)
    }

    /// For a copy of one of the table's pods, with the same key, job and controller.
    pub fn replace(&mut self, pod: Arc<Pod>) {
        let row = pod.row.0 as usize;
        debug_assert_eq!(self.rows[row].key, pod.key);
        self.rows[row] = pod;
    }

    pub fn group_size(&self, id: u64) -> usize {
        self.groups.get(&id).map_or(0, HashSet::len)
    }

    /// In no particular order.
    pub fn group(&self, id: u64) -> impl Iterator<Item = &Arc<Pod>> {
        self.groups.get(&id).into_iter().flatten().map(|row| &self.rows[*row])
    }
}
