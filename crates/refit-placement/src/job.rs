//! Jobs: the pods of one namespace that all stop when one of them is evicted.

use std::sync::Arc;

use crate::wire::{Meta, PodSpec};

#[derive(Clone, Copy)]
enum Key {
    Label(&'static str),
    Annotation(&'static str),
}

const KUEUE: &str = "kueue.x-k8s.io/";
const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
const KUEUE_PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// The first that a pod has names its job.
const KEYS: [Key; 8] = [
    Key::Label("jobset.sigs.k8s.io/jobset-name"),
    Key::Label("leaderworkerset.sigs.k8s.io/group-key"),
    Key::Label(KUEUE_GROUP),
    Key::Annotation(KUEUE_GROUP),
    // Volcano and KAI.
    Key::Annotation("scheduling.k8s.io/group-name"),
    Key::Annotation("pod-group-name"),
    Key::Label("training.kubeflow.org/job-name"),
    Key::Label("ray.io/cluster"),
];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Job {
    /// `namespace/name`.
    pub name: Arc<str>,
    /// A node label of which all its nodes must have one value.
    pub required_topology: Option<String>,
}

/// Whether a snapshot must keep this annotation of a pod.
pub fn is_read_pod_annotation(name: &str) -> bool {
    let names_a_job = KEYS.iter().any(|key| matches!(key, Key::Annotation(known) if *known == name));
    names_a_job || name == COMPLETION_INDEX || name.starts_with(KUEUE)
}

impl Job {
    pub fn of(metadata: &Meta, spec: &PodSpec) -> Option<Self> {
        let by_key = || {
            KEYS.iter().find_map(|key| match *key {
                Key::Label(key) => metadata.labels.get(key),
                Key::Annotation(key) => metadata.annotations.get(key),
            })
        };
        let name = spec.scheduling_group.pod_group_name.as_ref().or_else(by_key).or_else(|| indexed_job(metadata))?;
        (!name.is_empty()).then(|| Self {
            name: format!("{}/{name}", metadata.namespace_or_default()).into(),
            required_topology: metadata.annotations.get(KUEUE_REQUIRED_TOPOLOGY).cloned(),
        })
    }
}

fn indexed_job(metadata: &Meta) -> Option<&String> {
    let job = metadata.owner_references.iter().find(|owner| owner.controller && owner.kind == "Job")?;
    let is_indexed = [&metadata.labels, &metadata.annotations].iter().any(|keys| keys.contains_key(COMPLETION_INDEX));
    is_indexed.then_some(&job.name)
}

/// Kueue writes the place that it has chosen into a pod's `nodeSelector`, and chooses again for its replacement.
pub(crate) fn forget_kueues_choice(metadata: &Meta, spec: &mut PodSpec) {
    let is_kueues = || metadata.labels.keys().chain(metadata.annotations.keys()).any(|key| key.starts_with(KUEUE));
    if spec.node_name.is_empty() || spec.node_selector.is_empty() || !is_kueues() {
        return;
    }
    spec.node_selector.remove(crate::node::HOSTNAME);
    for annotation in [KUEUE_REQUIRED_TOPOLOGY, KUEUE_PREFERRED_TOPOLOGY] {
        if let Some(level) = metadata.annotations.get(annotation) {
            spec.node_selector.remove(level);
        }
    }
}
