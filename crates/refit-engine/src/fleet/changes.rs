//! What each change concerns, so that only that is decided again.

use std::collections::BTreeSet;

use refit_api::Reason;
use refit_placement::{Cluster, Pod};

use crate::Ledger;
use crate::admission::{Member, Pool, Unavailability};
use crate::cluster::{Touched, View, is_static_control_plane_pod};
use crate::rollout::Handling;
use crate::stored::{Account, is_of_history};

#[derive(Default)]
pub(crate) struct Dirty {
    pub nodes: BTreeSet<String>,
    pub rollouts: bool,
    pub admission: bool,
    /// Pods that had nowhere to go may fit now. That is costly to find out, so it can wait a little.
    pub room: bool,
}

impl Dirty {
    pub fn mark_all_nodes(&mut self, view: &View) {
        let with_pods = view.package_pods.nodes().chain(view.pull_pods.nodes()).chain(view.check_pods.nodes());
        self.nodes.extend(view.nodes.keys().chain(with_pods).cloned());
    }

    /// Whether a control-plane node may go on depends on all the others.
    fn mark_control_plane(&mut self, view: &View) {
        self.nodes.extend(view.control_plane.iter().cloned());
        self.admission = true;
    }

    pub(super) fn mark(&mut self, touched: Touched, view: &View, pools: &[Pool], unavailability: &Unavailability) {
        let holders = &unavailability.holders;
        let has_unplaced = || pools.iter().any(|pool| !pool.report.unplaced.is_empty());
        match touched {
            Touched::Nothing => {}
            Touched::Node(name) => {
                // A node that has gone may have been one of them.
                if view.control_plane.contains(&name) || !view.nodes.contains_key(&name) {
                    self.mark_control_plane(view);
                }
                // The replacement that a detached pod waits for may be on it, and counts once its drain is over.
                self.nodes.extend(view.detached_pods().map(|pod| pod.node.clone()));
                self.nodes.insert(name);
                self.admission = true;
            }
            Touched::Pod(pods, package_node) => {
                for pod in pods.iter().flatten() {
                    if holders.contains_key(&pod.node) || pools.iter().any(|pool| matters(pool, &view.cluster, pod)) {
                        self.nodes.insert(pod.node.clone());
                    }
                    // It may be the replacement that a detached pod waits for.
                    let namespace = &pod.identity.namespace;
                    for waiting in view.detached_pods().filter(|waiting| waiting.identity.namespace == *namespace) {
                        self.nodes.insert(waiting.node.clone());
                        self.admission = true;
                    }
                    if is_static_control_plane_pod(pod) {
                        self.mark_control_plane(view);
                    }
                }
                self.nodes.extend(package_node);
                self.room |= has_unplaced();
            }
            Touched::Room => self.room |= has_unplaced(),
            Touched::Evictions => {
                self.admission |= !view.surged.is_empty() || !view.detached.is_empty();
                self.nodes.extend(holders.keys().filter(|node| waits_for_eviction(pools, node)).cloned());
            }
            Touched::Custom => self.rollouts = true,
            Touched::Status => self.admission = true,
            Touched::ConfigMap(name) => {
                self.nodes.extend(holders.keys().cloned());
                self.nodes.extend(pools.iter().flat_map(refused_nodes).cloned());
                self.nodes.extend(pools.iter().flat_map(|pool| pool.checks.running()).cloned());
                self.rollouts |= pools.iter().any(|pool| is_of_history(&name, &pool.rollout.name));
                self.admission = true;
            }
        }
    }

    pub(super) fn mark_ledger(&mut self, old: &Ledger, new: &Ledger, view: &View) {
        self.admission = true;
        if old.control_plane != new.control_plane {
            self.mark_control_plane(view);
        }
        for name in old.accounts.keys().chain(new.accounts.keys()).collect::<BTreeSet<_>>() {
            match (old.accounts.get(name), new.accounts.get(name)) {
                (Some(old), Some(new)) if is_same_run(old, new) => self.nodes.extend(changed_nodes(old, new).cloned()),
                _ => self.mark_all_nodes(view),
            }
        }
    }
}

/// Whether the pod concerns the pool although its node is not held.
fn matters(pool: &Pool, cluster: &Cluster, pod: &Pod) -> bool {
    let rollout = &pool.rollout;
    let lacks_room = || {
        let wait = pool.members.get(&pod.node).and_then(|member| member.shown.wait.as_ref());
        wait.is_some_and(|wait| wait.reason == Reason::PackageDoesNotFit)
    };
    let is_unfinished = || pool.members.get(&pod.node).is_some_and(|member| !member.is_finished());
    rollout.protects(pod)
        || pod.job().is_some() && is_unfinished()
        || rollout.may_wait_for_pods() && matches!(Handling::of(rollout, cluster, pod), Handling::Wait(..))
        || pod.daemon && pool.unverified.contains(&pod.node)
        || rollout.packages.iter().any(|package| !package.requests.is_empty()) && lacks_room()
}

/// These may be waiting for a package's ConfigMap.
fn refused_nodes(pool: &Pool) -> impl Iterator<Item = &String> {
    let is_refused =
        |member: &Member| member.shown.wait.as_ref().is_some_and(|wait| wait.reason == Reason::RequestRefused);
    pool.members.iter().filter(move |(_, member)| is_refused(member)).map(|(name, _)| name)
}

fn waits_for_eviction(pools: &[Pool], node: &str) -> bool {
    use Reason::*;
    let mut waits = pools.iter().filter_map(|pool| pool.members.get(node)?.shown.wait.as_ref());
    waits.any(|wait| matches!(wait.reason, DisruptionBudget | MultipleDisruptionBudgets | EvictionRefused | Surge))
}

fn is_same_run(old: &Account, new: &Account) -> bool {
    old.uid == new.uid
        && old.run.epoch == new.run.epoch
        && old.run.work == new.run.work
        && (old.run.waives_gates, &old.run.undoes) == (new.run.waives_gates, &new.run.undoes)
        && old.inherited == new.inherited
        && old.lost == new.lost
}

fn changed_nodes<'a>(old: &'a Account, new: &'a Account) -> impl Iterator<Item = &'a String> {
    let changed = new.slots.iter().filter(|(node, slot)| old.slots.get(*node) != Some(slot)).map(|(node, _)| node);
    let freed = old.slots.keys().filter(|node| !new.slots.contains_key(*node));
    let passed = old.run.probation.keys().filter(|node| !new.run.probation.contains_key(*node));
    changed.chain(freed).chain(passed).chain(old.retries.symmetric_difference(&new.retries))
}
