//! What the status of a pod that only runs checks says of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Report, keys};
use refit_placement::is_starting;
use refit_placement::wire::{self, ContainerStatus};

use super::package_pod::report;

/// A container's name is that of its package, and this.
pub(crate) const CHECK_CONTAINER: &str = "-check";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CheckPod {
    pub key: String,
    pub uid: String,
    pub rollout: String,
    /// A digest of what it checks.
    pub id: String,
    pub created: Timestamp,
    /// By package.
    pub reports: BTreeMap<String, Report>,
    pub is_finished: bool,
    /// Why a package may have no report.
    pub trouble: Option<String>,
}

impl CheckPod {
    pub fn read(pod: &wire::Pod) -> Option<Self> {
        let (meta, status) = (&pod.metadata, &pod.status);
        let rollout = meta.labels.get(keys::CHECKS_FOR)?.clone();
        let of_package = |container: &ContainerStatus| {
            Some((container.name.strip_suffix(CHECK_CONTAINER)?.to_owned(), report(container)?))
        };
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let refusal = (!status.reason.is_empty())
            .then(|| format!("the kubelet ended its pod: {} {}", status.reason, status.message));
        Some(Self {
            rollout,
            id: meta.labels.get(keys::RUN)?.clone(),
            key: meta.key(),
            uid: meta.uid.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            reports: status.container_statuses.iter().filter_map(of_package).collect(),
            is_finished: status.phase.is_finished(),
            trouble: refusal.or_else(|| containers.find_map(trouble)),
        })
    }
}

fn trouble(container: &ContainerStatus) -> Option<String> {
    let name = &container.name;
    if let Some(end) = container.state.terminated.as_ref().filter(|end| end.exit_code != 0) {
        return report(container).is_none().then(|| format!("container {name} exited with {}", end.exit_code));
    }
    let waiting = container.state.waiting.as_ref()?;
    (!is_starting(&waiting.reason))
        .then(|| format!("container {name} cannot start: {} {}", waiting.reason, waiting.message))
}
