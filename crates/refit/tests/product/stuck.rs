//! What must neither stall a rollout nor make the operator repeat itself.

use anyhow::Result;
use http::Method;
use refit_lab::objects::{package, rebooting, skyhook};
use refit_lab::{Client, Fate, Parts};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_ignored_node_that_the_operator_may_not_write_gives_up_its_place() -> Result<()> {
    let (_operator, _kubelet, lab) = cluster(Parts::ApiServer, 3)?;
    let admission = |kind: &str, spec: Value| {
        let metadata = json!({"name": "guard"});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]});
    let veto = json!({"expression": "request.name != 'node-00' || !has(object.spec.unschedulable)"});
    let policy = json!({"matchConstraints": {"resourceRules": [nodes]}, "validations": [veto]});
    lab.create_all([
        admission("ValidatingAdmissionPolicy", policy),
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "guard", "validationActions": ["Deny"]})),
    ])?;
    let cordon = json!({"spec": {"unschedulable": true}});
    lab.until("the policy is in force", || lab.merge(&(node_path(0) + "?dryRun=All"), &cordon).is_err())?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    lab.create(&rollout)?;
    assert_eq!(until_waiting(&lab, &rollout, "RequestRefused")?["nodes"], json!(["node-00"]));
    expect(&lab, "node ignore node-00", &[]);
    lab.until_status(&rollout, |status| status["completeNodes"] == "2/3").map(drop)
}

#[test]
fn a_package_pod_that_the_kubelet_evicts_is_a_failure_and_is_replaced() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    kubelet.set_fate(|_| Fate::Stall);
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    let pods = || lab.list("/api/v1/namespaces/skyhook/pods");
    lab.until("the pod exists", || pods().len() == 1)?;
    let path = format!("/api/v1/namespaces/skyhook/pods/{}/status", pods()[0]["metadata"]["name"].as_str().unwrap());
    let status = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory"});
    lab.send(Method::PATCH, &path, Some(("merge-patch+json", &json!({"status": status}))))?;
    assert!(until_waiting(&lab, &rollout, "StageFailed")?["message"].to_string().contains("Evicted"));
    kubelet.set_fate(|_| Fate::Succeed);
    lab.until_complete(&rollout).map(drop)
}

#[test]
fn thirty_rollouts_on_two_nodes_write_few_statuses() -> Result<()> {
    let (_operator, _kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    let spec = json!({"updateConfig": {"maxUnavailable": 1}, "packages": {"tuning": package(json!({}))}});
    let rollouts: Vec<_> = (0..30).map(|index| skyhook(&format!("r{index:02}"), spec.clone())).collect();
    rollouts.iter().try_for_each(|rollout| lab.create(rollout).map(drop))?;
    let is_complete = |rollout: &Value| lab.get(&Client::path_of(rollout))["status"]["completeNodes"] == "2/2";
    lab.until("all are complete", || rollouts.iter().rev().all(is_complete))?;
    let writes = lab.control_plane.as_ref().unwrap().operator_writes();
    let statuses = writes.iter().filter(|(what, _)| what.ends_with("skyhooks/status")).count();
    note(&format!("status writes of 30 rollouts on 2 nodes: {statuses}"));
    assert!((30..450).contains(&statuses));
    Ok(())
}
