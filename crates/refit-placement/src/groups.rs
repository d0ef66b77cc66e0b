//! The pods of each job and of each controller. A forecast does not change them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::Pod;
use crate::sharing::{Shared, fingerprint};

#[derive(Debug, Clone, Default)]
pub(crate) struct Groups(HashMap<u64, HashSet<Shared<Pod>>>);

pub(crate) fn job_id(name: &str) -> u64 {
    fingerprint(name)
}

fn ids(pod: &Pod) -> impl Iterator<Item = u64> {
    pod.job().map(|name| job_id(name)).into_iter().chain(pod.controller_id())
}

impl Groups {
    pub fn insert(&mut self, pod: &Arc<Pod>) {
        for id in ids(pod) {
            self.0.entry(id).or_default().insert(Shared(pod.clone()));
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        for id in ids(pod) {
            let Some(pods) = self.0.get_mut(&id) else { continue };
            pods.remove(&Shared(pod.clone()));
            if pods.is_empty() {
                self.0.remove(&id);
            }
        }
    }

    pub fn size(&self, id: u64) -> usize {
        self.0.get(&id).map_or(0, HashSet::len)
    }

    /// In no particular order.
    pub fn pods(&self, id: u64) -> impl Iterator<Item = &Arc<Pod>> {
        self.0.get(&id).into_iter().flatten().map(|pod| &pod.0)
    }
}
