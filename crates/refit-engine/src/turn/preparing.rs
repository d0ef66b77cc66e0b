//! `Preparing`: with `prePull`, a pod pulls the packages' images while the node is still in service.

use std::collections::BTreeSet;

use refit_api::{Reason, digest};

use super::effect::with_permit;
use super::{Effect, Facts, timing};
use crate::Action;
use crate::cluster::{PullPod, PullState};
use crate::manifest::{self, agent_image};
use crate::rollout::Package;
use crate::wait::{Wait, some_of};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Pull {
    NotNeeded,
    /// Of these images.
    Pending(Vec<String>),
    Failed(Vec<String>, Wait),
}

impl Pull {
    fn images(&self) -> &[String] {
        match self {
            Self::NotNeeded => &[],
            Self::Pending(images) | Self::Failed(images, _) => images,
        }
    }

    pub fn is_needed(&self) -> bool {
        *self != Self::NotNeeded
    }
}

pub(super) fn state(facts: &Facts) -> Pull {
    let images = missing_images(facts);
    if images.is_empty() {
        return Pull::NotNeeded;
    }
    let pod = pod_for(facts, &images).filter(|pod| !pod.terminating);
    match pod.and_then(|pod| failure(facts, pod, &images)) {
        Some(message) => Pull::Failed(images, Wait::new(Reason::ImagePullFailed, message)),
        None => Pull::Pending(images),
    }
}

fn failure(facts: &Facts, pod: &PullPod, images: &[String]) -> Option<String> {
    match &pod.state {
        PullState::Failing(index, cause) if facts.clock.has_passed(pod.failing_since? + timing::STUCK) => {
            Some(format!("cannot pull image {}: {cause}", images.get(*index)?))
        }
        PullState::Pulling if facts.clock.has_passed(pod.created + timing::PULL) => {
            Some(format!("these images have not been pulled in an hour: {}", some_of(images, 3)))
        }
        _ => None,
    }
}

/// None once the node is out of service, as there is no more time to save.
fn missing_images(facts: &Facts) -> Vec<String> {
    let record = &facts.record;
    let is_wanted = facts.rollout.spec.pre_pull == Some(true) && facts.is_disruptive() && !record.skips_pull;
    if !is_wanted || record.drain.is_some() || facts.is_unfit_for_workloads() {
        return Vec::new();
    }
    let packages = facts.needs.iter().map(|need| need.package);
    let own = packages.clone().filter(|package| !package.is_host()).map(Package::image);
    let of_need = own.chain(packages.map(|package| agent_image(Some(package), facts.settings).into()));
    let images: BTreeSet<_> = of_need.filter(|image| !record.pulled.contains(&digest(image))).collect();
    images.into_iter().collect()
}

fn id(facts: &Facts, images: &[String]) -> String {
    digest(&format!("{} {} {}", facts.rollout.uid, facts.identity, images.join(" ")))
}

fn pod_for<'a>(facts: &Facts<'a>, images: &[String]) -> Option<&'a PullPod> {
    let id = id(facts, images);
    facts.pull_pods().find(|pod| pod.id == id)
}

/// Takes in the pod's result.
pub(super) fn review<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let images = facts.pull.images();
    let pod = Some(images).filter(|images| !images.is_empty()).and_then(|images| pod_for(facts, images));
    match pod.map(|pod| &pod.state) {
        Some(PullState::Pulled) => vec![Effect::NotePulled(images.iter().map(|image| digest(image)).collect())],
        // A full node has no room for the pod until it is drained.
        Some(PullState::Refused) => vec![Effect::SkipPull],
        _ => Vec::new(),
    }
}

pub(super) fn work<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let images = facts.pull.images();
    let wait =
        Effect::Wait(Wait::new(Reason::PullingImages, format!("images are being pulled: {}", some_of(images, 3))));
    let create = || {
        let pod = manifest::pull_pod(facts, &id(facts, images), images);
        Effect::Request(Action::Write(pod))
    };
    let needs_pod = facts.blocker.is_none() && pod_for(facts, images).is_none();
    needs_pod.then(|| with_permit(facts, create)).flatten().into_iter().chain([wait]).collect()
}

/// Deletes the pods that are of no more use, and a failing one that is to be tried afresh.
pub(super) fn clean_up<'a>(facts: &Facts<'a>) -> Vec<Effect<'a>> {
    let is_wanted = |pod: &PullPod| match &facts.pull {
        Pull::NotNeeded => false,
        Pull::Pending(images) => pod.id == id(facts, images),
        Pull::Failed(images, _) => pod.id == id(facts, images) && !facts.is_retried(),
    };
    let unwanted = facts.pull_pods().filter(|pod| !is_wanted(pod));
    // It changes nothing on the host, so there is nothing to wait for.
    unwanted.map(|pod| Effect::Request(Action::delete_at_once(&pod.key, &pod.uid))).collect()
}
