//! What surrounds one rollout's decision for one node. None of it changes while the decision is made.

use std::sync::Arc;

use jiff::Timestamp;
use refit_placement::Node;

use crate::admission::{CheckQueue, Signals};
use crate::clock::Clock;
use crate::cluster::{CheckPod, PackagePod, PullPod, View};
use crate::manifest::NOT_READY_TAINT;
use crate::stored::{Account, Attempt, Slot};
use crate::{Ledger, Rollout, Settings};

/// What is known of the requests that have been sent for a node. A plan's are all answered at once.
pub(crate) trait Requests: Sync {
    /// The server has just confirmed that the view has the node and all its unfinished pods.
    fn is_confirmed(&self, node: &str) -> bool;
    /// The watch has shown this version of the node, and so everything that came before it.
    fn has_watched(&self, node: &Node) -> bool;
    /// Until when the create of a pod may yet land, as it was never answered.
    fn late_creates(&self, node: &str) -> Option<Timestamp>;
    /// Until when the pod of this attempt, which has been created, may be missing from the server's cache.
    fn recent_create(&self, attempt: &str) -> Option<Timestamp>;
    /// A patch of this version of the node is on its way.
    fn is_being_patched(&self, node: &Node) -> bool;
    /// A patch of this version of the node has failed or was not answered, so the server may have a later one.
    fn may_be_outdated(&self, node: &Node) -> bool;
    /// A plan cannot, and takes it that every first check fails.
    fn can_run_checks(&self) -> bool;
    fn refusal(&self, node: &str) -> Option<&str>;
    fn config_map_refusal(&self, key: &str) -> Option<&str>;
    fn last_removal(&self, pod_uid: &str) -> Option<Removal<'_>>;
}

/// The last answer to the eviction or deletion of a pod that is still there.
pub(crate) struct Removal<'a> {
    pub answered: Timestamp,
    /// How often it has been asked for.
    pub count: u32,
    pub refusal: Option<&'a str>,
}

/// What the other rollouts have on the node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Neighbours<'a> {
    /// An earlier rollout that has been rolled back, if this one may be built on what that would have brought.
    pub rolled_back: Option<&'a str>,
    /// The nearest earlier rollout that is not finished on this node. Unlike the first, it seldom changes.
    pub unfinished_here: Option<&'a str>,
    /// The first of those that has begun its turn here.
    pub at_work_here: Option<&'a str>,
    /// The first earlier rollout with `sequencing: all` that is not finished everywhere.
    pub unfinished_elsewhere: Option<&'a str>,
    /// An earlier rollout that has a pod here, or is about to.
    pub stepping: Option<&'a str>,
    /// A rollout that has ordered an interrupt, and one whose interrupt is on its way.
    pub has_ordered: Option<&'a str>,
    pub interrupting: Option<&'a str>,
    /// A rollout that has ordered a reboot, so that a new boot ID is no surprise.
    pub rebooting: Option<&'a str>,
}

pub(crate) struct Scene<'a> {
    pub clock: &'a Clock,
    pub view: &'a View,
    pub settings: &'a Arc<Settings>,
    pub requests: &'a dyn Requests,
    pub ledger: &'a Ledger,
    /// The ledger is older than what nodes have stored, so its slots cannot be trusted.
    pub is_ledger_behind: bool,
    pub rollout: &'a Arc<Rollout>,
    pub account: Option<&'a Account>,
    pub signals: Signals,
    pub checks: &'a CheckQueue,
    pub node: &'a Arc<Node>,
    /// A digest of the node's UID.
    pub identity: &'a str,
    pub is_selected: bool,
    /// The rollout's pods on the node.
    pub pods: Vec<&'a PackagePod>,
    pub neighbours: Neighbours<'a>,
}

impl<'a> Scene<'a> {
    pub fn slot(&self) -> Option<&'a Slot> {
        self.account?.slots.get(&self.node.name).filter(|slot| slot.node == self.identity)
    }

    pub fn pod_of(&self, attempt: &Attempt) -> Option<&'a PackagePod> {
        self.pods.iter().copied().find(|pod| pod.attempt.as_ref() == Some(&attempt.id))
    }

    pub fn pull_pods(&self) -> impl Iterator<Item = &'a PullPod> + use<'a> {
        let rollout = &self.rollout.name;
        self.view.pull_pods.on(&self.node.name).filter(move |pod| pod.rollout == *rollout)
    }

    pub fn check_pods(&self) -> impl Iterator<Item = &'a CheckPod> + use<'a> {
        let rollout = &self.rollout.name;
        self.view.check_pods.on(&self.node.name).filter(move |pod| pod.rollout == *rollout)
    }

    /// Ready; or alive, for a rollout that names the not-ready taint because it is what makes nodes Ready.
    pub fn is_usable(&self) -> bool {
        let is_alive = self.node.condition("Ready").is_some_and(|ready| ready.status == "False");
        let tolerations = &self.rollout.spec.additional_tolerations;
        self.node.is_ready() || is_alive && tolerations.iter().any(|toleration| toleration.key == NOT_READY_TAINT)
    }

    /// Whether a pod or a Job of the upstream operator may still change the host.
    pub fn has_upstream_work(&self) -> bool {
        self.pods.iter().any(|pod| pod.is_upstreams() && pod.is_live())
            || self.view.jobs.values().any(|node| *node == self.node.name)
    }

    pub fn is_confirmed(&self) -> bool {
        self.requests.is_confirmed(&self.node.name)
    }

    /// While this holds, only a pod that exists keeps a late create of its name from running.
    pub fn may_get_late_pod(&self) -> bool {
        self.requests.late_creates(&self.node.name).is_some_and(|until| !self.clock.has_passed(until))
    }

    /// Whether a read that finds no pod for the attempt could be wrong, now or a moment later.
    pub fn may_have_unseen_pod(&self, attempt: &Attempt) -> bool {
        let is_recent = || self.requests.recent_create(&attempt.id).is_some_and(|until| !self.clock.has_passed(until));
        self.may_get_late_pod() || self.pod_of(attempt).is_none() && is_recent()
    }

    /// Whether the rollout has counted this node's machine as lost.
    pub fn is_lost_machine(&self) -> bool {
        let mut lost = self.account.into_iter().flat_map(|account| &account.lost);
        lost.any(|lost| lost.has_failed && lost.returned([&**self.node]).is_some())
    }

    /// Whether `refit retry` has named the node.
    pub fn is_retried(&self) -> bool {
        self.account.is_some_and(|account| account.retries.contains(&self.node.name))
    }
}
