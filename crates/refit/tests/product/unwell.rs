//! An operator that cannot act says so, and makes way for one that can.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use refit_lab::objects::{self, nodewright, rebooting, skyhook, with};
use refit_lab::{Client, Lab, Process, free_port};
use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::support::*;

const LEDGER: &str = "/api/v1/namespaces/skyhook/configmaps/refit-ledger";

fn rollout() -> Value {
    skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}))
}

fn ledger(more: Value) -> Value {
    let metadata = json!({"name": "refit-ledger", "namespace": "skyhook", "labels": {"refit.dev/role": "ledger"}});
    with(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}), more)
}

struct Ports {
    metrics: u16,
    probes: u16,
}

impl Ports {
    fn start(start: impl FnOnce(&[(&str, &str)]) -> Result<Process>) -> Result<(Self, Process)> {
        let ports = Self { metrics: free_port(), probes: free_port() };
        let [metrics, probes] = [ports.metrics, ports.probes].map(|port| format!("127.0.0.1:{port}"));
        let variables = [
            ("METRICS_PORT", &*metrics),
            ("PROBE_PORT", &probes),
            ("LEADER_ELECTION", "true"),
            ("STALL_TIMEOUT", "20s"),
        ];
        Ok((ports, start(&variables)?))
    }

    fn show_trouble_with(&self, subject: &str) -> bool {
        http_get(self.probes, "/readyz").contains("503")
            && http_get(self.metrics, "/metrics").contains(&format!("refit_unable_to_act{{subject=\"{subject}\"}} 1"))
    }
}

fn until_not_ready(lab: &Lab, rollout: &Value, reason: &str) -> Result<()> {
    lab.until(reason, || {
        let conditions = lab.get(&Client::path_of(rollout))["status"]["conditions"].take();
        conditions
            .as_array()
            .into_iter()
            .flatten()
            .any(|c| c["type"] == "Ready" && c["status"] == "False" && c["reason"] == reason)
    })
}

#[test]
fn a_list_that_never_ends_fails_the_probe_and_hands_the_lease_to_the_standby() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(objects::node))?;
    let proxy = Proxy::start(&lab)?;
    proxy.silence_node_watches();
    let (ports, stuck) = Ports::start(|variables| proxy.operator(&lab, variables))?;
    lab.until("the first replica leads", || stuck.log().contains(r#""acting""#))?;
    let _standby = operator(&lab, &[("LEADER_ELECTION", "true")])?;
    lab.create(&rollout())?;
    lab.until("it shows its trouble", || ports.show_trouble_with("nodes"))?;
    lab.until_complete(&rollout())?;
    assert!(stuck.has_exited() && stuck.log().contains("giving up the lease"));
    assert_clean_reboots(&kubelet, 2, 1);
    Ok(())
}

#[test]
fn an_unreadable_ledger_shows_in_status_probe_and_metrics_until_it_is_deleted() -> Result<()> {
    let (lab, kubelet) = cluster_of([objects::node(0)])?;
    lab.create(&ledger(json!({"data": {"ledger.json": "{"}})))?;
    let (ports, _operator) = Ports::start(|variables| operator(&lab, variables))?;
    lab.create(&rollout())?;
    until_not_ready(&lab, &rollout(), "LedgerUnusable")?;
    lab.until("it shows its trouble", || ports.show_trouble_with("ledger"))?;
    expect(&lab, "status r", &["ConfigMap refit-ledger cannot be read"]);
    lab.delete(LEDGER)?;
    lab.until_complete(&rollout())?;
    assert!(http_get(ports.probes, "/readyz").contains("200"));
    assert_clean_reboots(&kubelet, 1, 1);
    Ok(())
}

#[test]
fn a_ledger_that_cannot_be_written_shows_in_status() -> Result<()> {
    let (lab, _kubelet) = cluster_of([objects::node(0)])?;
    lab.create(&ledger(json!({"immutable": true})))?;
    let _operator = operator(&lab, &[])?;
    lab.create(&rollout())?;
    until_not_ready(&lab, &rollout(), "LedgerUnusable")?;
    expect(&lab, "status r", &["cannot be written", "immutable"]);
    lab.delete(LEDGER)?;
    lab.until_complete(&rollout()).map(drop)
}

#[test]
fn a_skyhook_says_that_the_nodewright_of_its_name_is_served() -> Result<()> {
    let (lab, _kubelet) = cluster_of([objects::node(0)])?;
    let served = nodewright("r", rollout()["spec"].take());
    lab.create_all([rollout(), served.clone()])?;
    let _operator = operator(&lab, &[])?;
    until_not_ready(&lab, &rollout(), "ServedByNodeWright")?;
    lab.until_complete(&served).map(drop)
}

#[test]
fn upstreams_lease_holds_while_it_is_renewed_whatever_its_clock_says() -> Result<()> {
    let (lab, _kubelet) = cluster_of([objects::node(0)])?;
    let renewal = || json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now() - SignedDuration::from_secs(60))}});
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "3c22c1ae.nvidia.com"},
        "spec": {"holderIdentity": "upstream", "leaseDurationSeconds": 10},
    });
    lab.create_all([with(lease.clone(), renewal()), rollout()])?;
    let process = operator(&lab, &[])?;
    for _ in 0..14 {
        std::thread::sleep(Duration::from_secs(1));
        lab.merge(&Client::path_of(&lease), &renewal())?;
    }
    assert!(!process.log().contains(r#""acting""#), "{}", process.log());
    lab.until_complete(&rollout()).map(drop)
}

#[test]
fn the_other_groups_crds_can_be_deleted_without_a_word() -> Result<()> {
    let (lab, _kubelet) = cluster_of([objects::node(0)])?;
    let process = operator(&lab, &[])?;
    lab.create(&rollout())?;
    lab.until_complete(&rollout())?;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodewrights.nodewright.nvidia.com";
    lab.delete(crd)?;
    lab.until("the CRD is gone", || lab.get(crd).is_null())?;
    std::thread::sleep(Duration::from_secs(8));
    // The server may answer once or twice in another way while it takes the kind away.
    assert!(process.log().matches("starting again").count() <= 2, "{}", process.log());
    Ok(())
}

#[test]
fn the_operators_own_limit_is_named_by_why_and_known_to_a_plan() -> Result<()> {
    let cordoned = with(objects::node(1), json!({"spec": {"unschedulable": true}}));
    let (lab, _kubelet) = cluster_of([labelled_node(0, "pool", "a"), cordoned])?;
    let _operator = operator(&lab, &[("MAX_UNAVAILABLE", "1")])?;
    let rollout = with(rollout(), json!({"spec": {"nodeSelectors": {"matchLabels": {"pool": "a"}}}}));
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "MaxUnavailable")?;
    expect(&lab, "why node-00", &["raise the operator's MAX_UNAVAILABLE"]);
    let (code, text) = run(lab.command(REFIT).args(["plan", "-"]), rollout.to_string().as_bytes());
    assert!(code == 3 && text.contains("MAX_UNAVAILABLE of 1"), "{text}");
    Ok(())
}
