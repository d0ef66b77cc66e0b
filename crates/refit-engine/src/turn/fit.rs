//! Whether the kubelet will admit the packages' pods. They are bound by name, so no scheduler makes room for them.

use refit_api::Reason;
use refit_placement::{Pod, Resources};

use super::Facts;
use crate::need::Need;
use crate::rollout::{Handling, is_package_pod};
use crate::wait::Wait;

/// The kubelet evicts other pods to admit one of these classes.
const PREEMPTING: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

pub(super) fn misfit(facts: &Facts) -> Option<Wait> {
    let preempts = facts.settings.priority_class.as_deref().is_some_and(|class| PREEMPTING.contains(&class));
    if preempts || facts.phase.order().is_some() {
        return None;
    }
    let is_admitted = |need: &Need| facts.pods.iter().any(|pod| pod.runs(&need.package.name) && pod.is_live());
    facts.needs.iter().filter(|need| !is_admitted(need)).find_map(|need| {
        need.package.requests.iter().find_map(|(resource, amount)| {
            let free = free(facts, need, resource).filter(|free| free < amount)?;
            let [amount, free] = [*amount, free.max(0)].map(|amount| Resources::show(resource, amount));
            let when = if runs_drained(facts, need) { ", even drained," } else { "" };
            let message = format!(
                "package {} requests {amount} of {resource}, and the node{when} has {free} free",
                need.package.name
            );
            Some(Wait::new(Reason::PackageDoesNotFit, message))
        })
    })
}

fn runs_drained(facts: &Facts, need: &Need) -> bool {
    need.interrupt.is_some() || !need.is_due && facts.is_disruptive()
}

/// `None` if the node does not say what it has.
fn free(facts: &Facts, need: &Need, resource: &str) -> Option<i128> {
    let cluster = &facts.view.cluster;
    let allocatable = Some(facts.node.allocatable.get(resource)).filter(|amount| *amount > 0)?;
    let is_evicted =
        |pod: &Pod| runs_drained(facts, need) && Handling::of(facts.rollout, cluster, pod) != Handling::Leave;
    let beside_it = cluster.pods_on(&facts.node.name).iter().filter(|pod| !is_package_pod(pod) && !is_evicted(pod));
    Some(allocatable - beside_it.map(|pod| pod.requests().get(resource)).sum::<i128>())
}
