//! What the status of a pod that only pulls images says of them.

use jiff::Timestamp;
use refit_api::keys;
use refit_placement::wire::{self, ContainerStatus};
use refit_placement::{Phase, is_image_trouble};

/// A container's name is this, and the index of its image.
pub(crate) const PULL_CONTAINER: &str = "image-";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PullPod {
    pub key: String,
    pub uid: String,
    pub rollout: String,
    /// A digest of what it is for.
    pub id: String,
    pub created: Timestamp,
    pub terminating: bool,
    pub state: PullState,
    /// When this process first saw [`PullState::Failing`].
    pub failing_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PullState {
    Pulling,
    /// The index of an image, and why.
    Failing(usize, String),
    Pulled,
    /// The kubelet has not admitted the pod.
    Refused,
}

impl PullPod {
    pub fn read(pod: &wire::Pod) -> Option<Self> {
        let meta = &pod.metadata;
        Some(Self {
            rollout: meta.labels.get(keys::PULLS_FOR)?.clone(),
            id: meta.labels.get(keys::RUN)?.clone(),
            key: meta.key(),
            uid: meta.uid.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            state: state(&pod.status),
            failing_since: None,
        })
    }
}

fn state(status: &wire::PodStatus) -> PullState {
    // A webhook may have added containers.
    let own = status
        .container_statuses
        .iter()
        .filter_map(|container| Some((container.name.strip_prefix(PULL_CONTAINER)?.parse().ok()?, container)));
    let own: Vec<_> = own.collect();
    if status.phase == Phase::Failed && (own.is_empty() || !status.reason.is_empty()) {
        return PullState::Refused;
    }
    if let Some(failing) =
        own.iter().find_map(|(index, container)| Some(PullState::Failing(*index, failure(container)?)))
    {
        return failing;
    }
    let has_all = !own.is_empty() && own.iter().all(|(_, container)| has_its_image(container));
    if has_all || status.phase == Phase::Succeeded { PullState::Pulled } else { PullState::Pulling }
}

/// The kubelet alternates between an error and a back-off, whose message repeats the error's.
fn failure(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.waiting.as_ref().filter(|waiting| is_image_trouble(&waiting.reason))?;
    let cause = waiting.message.split_once("ErrImagePull: ").map_or(&*waiting.message, |(_, cause)| cause);
    Some(if cause.is_empty() { &waiting.reason } else { cause }.to_owned())
}

/// A container that cannot be started has got past the pull.
fn has_its_image(container: &ContainerStatus) -> bool {
    let state = &container.state;
    let cannot_start = state.waiting.as_ref().is_some_and(|waiting| waiting.reason.ends_with("ContainerError"));
    state.running.is_some() || state.terminated.is_some() || cannot_start
}
