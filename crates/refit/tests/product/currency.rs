//! Nothing starts on a view that is not known to be current, or from a request that arrives late.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, package, rebooting, skyhook};
use refit_lab::{Fate, Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::support::*;

/// Fields are dropped in order: clients, then servers.
struct Proxied {
    operator: Process,
    proxy: Proxy,
    kubelet: Kubelet,
    lab: Lab,
}

impl Proxied {
    fn start(nodes: usize) -> Result<Self> {
        let (lab, kubelet) = cluster_of((0..nodes).map(objects::node))?;
        let proxy = Proxy::start(&lab)?;
        Ok(Self { operator: proxy.operator(&lab, &[])?, proxy, kubelet, lab })
    }
}

/// In the first node's turn the node watch goes silent, and the last node dies unseen. Returns the rollout.
fn lose_a_node_in_silence(Proxied { proxy, kubelet, lab, .. }: &Proxied) -> Result<Value> {
    // Unlike a reboot, a restart of a service ends with no news of the node.
    let restart = package(json!({"interrupt": {"type": "service", "services": ["containerd"]}}));
    let rollout = skyhook("r", json!({"updateConfig": {"maxUnavailable": 1}, "packages": {"runtime": restart}}));
    let is_hung = hang_steps(kubelet, |work| work.modes == ["post-interrupt"]);
    lab.create(&rollout)?;
    lab.until("the first node is at its last step", is_hung)?;
    proxy.silence_node_watches();
    set_condition(lab, 4, "Ready", "Unknown")?;
    kubelet.set_fate(|_| Fate::Succeed);
    Ok(rollout)
}

#[test]
fn no_node_starts_while_the_node_watch_is_silent() -> Result<()> {
    let cluster = Proxied::start(5)?;
    let rollout = lose_a_node_in_silence(&cluster)?;
    let started = || nodes_that_ran(&cluster.kubelet, "apply");
    cluster.lab.until_status(&rollout, |status| waits_for(status, "StaleView") || started().len() > 1)?;
    assert_eq!(started(), ["node-00"]);
    Ok(())
}

#[test]
fn a_silent_node_watch_is_replaced_and_what_it_missed_is_counted() -> Result<()> {
    let cluster = Proxied::start(5)?;
    let Proxied { proxy, kubelet, lab, .. } = &cluster;
    let rollout = lose_a_node_in_silence(&cluster)?;
    until_waiting(lab, &rollout, "StaleView")?;
    proxy.answer_new_node_watches();
    until_held(lab, &rollout, "MaxUnavailable")?;
    assert_eq!(nodes_that_ran(kubelet, "apply"), ["node-00"]);

    set_condition(lab, 4, "Ready", "True")?;
    lab.until_complete(&rollout).map(drop)
}

/// An operator that has just started keeps all finished pods for a while, which would hide any other reason to.
fn until_finished_pods_are_deleted(lab: &Lab) -> Result<()> {
    let earlier = skyhook("earlier", json!({"packages": {"tools": package(json!({}))}}));
    lab.create(&earlier)?;
    lab.until_complete(&earlier)?;
    lab.until("its pod is deleted", || lab.list("/api/v1/namespaces/skyhook/pods").is_empty())
}

/// Starts a rollout, whose last pod's create is then on its way. Returns the rollout.
fn hold_back_the_last_create(Proxied { proxy, lab, .. }: &Proxied) -> Result<Value> {
    proxy.hold_back_create("post-interrupt");
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until("the create is held back", || proxy.holds_a_create())?;
    Ok(rollout)
}

fn assert_the_late_create_runs_nothing(Proxied { proxy, kubelet, lab, .. }: &Proxied, rollout: &Value) -> Result<()> {
    lab.until_complete(rollout)?;
    // Time enough for the operator to delete its finished pods, if it would.
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(proxy.deliver_create()?, 409, "the server should refuse it as a duplicate");
    assert_eq!(nodes_that_ran(kubelet, "post-interrupt"), ["node-00"]);
    Ok(())
}

#[test]
fn a_create_that_got_no_answer_and_lands_late_runs_nothing() -> Result<()> {
    let cluster = Proxied::start(1)?;
    until_finished_pods_are_deleted(&cluster.lab)?;
    let rollout = hold_back_the_last_create(&cluster)?;
    cluster.proxy.hang_up();
    assert_the_late_create_runs_nothing(&cluster, &rollout)
}

#[test]
fn a_create_of_a_killed_operator_that_lands_late_runs_nothing() -> Result<()> {
    let mut cluster = Proxied::start(1)?;
    let rollout = hold_back_the_last_create(&cluster)?;
    drop(cluster.operator);
    cluster.operator = cluster.proxy.operator(&cluster.lab, &[])?;
    assert_the_late_create_runs_nothing(&cluster, &rollout)
}
