//! Cordons and evictions, with the real scheduler and controllers.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, disruption_budget, node_name, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Lab, Parts};
use serde_json::{Value, json};

use crate::support::*;

fn pinned(lab: &Lab, name: &str, node: usize) -> Result<Value> {
    let weight = json!({
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name(node)]}]},
    });
    let deployment = objects::deployment(
        name,
        1,
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [weight]}}}),
    );
    lab.create(&deployment)?;
    lab.until_available(&deployment).map(|()| deployment)
}

#[test]
fn an_admins_cordon_stays_and_a_lifted_one_comes_back() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 3)?;
    pinned(&lab, "web", 0)?;
    lab.merge(&node_path(0), &json!({"spec": {"unschedulable": true}}))?;
    kubelet.set_fate(|work| if work.node == "node-01" { Fate::Hang } else { Fate::Succeed });
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until("the second node is at work", || kubelet.journal().pods == 4)?;
    let owner = json!({
        "apiVersion": "v1", "kind": "Node", "name": "node-02", "uid": lab.get(&node_path(2))["metadata"]["uid"],
    });
    let late = with(
        objects::pod("late", "node-01"),
        json!({"metadata": {"finalizers": ["example.com/slow"], "ownerReferences": [owner]}}),
    );
    lab.merge(&node_path(1), &json!({"spec": {"unschedulable": false}}))?;
    lab.create(&late)?;
    kubelet.set_fate(|_| Fate::Succeed);
    lab.until_status(&rollout, |status| {
        status["nodeState"]["node-01"]["kernel|1.0.0"]["state"] == "complete"
            && status["waits"][0]["reason"] == "PodsTerminating"
    })?;
    assert!(is_cordoned(&lab, 1) && !kubelet.journal().reboots.contains_key("node-01"));
    lab.merge(&Client::path_of(&late), &json!({"metadata": {"finalizers": null}}))?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 3, 2);
    assert_eq!([0, 1, 2].map(|index| is_cordoned(&lab, index)), [true, false, false]);
    Ok(())
}

#[test]
fn what_refuses_an_eviction_is_named_and_the_rest_go_on() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 6)?;
    ["db", "twice", "guarded", "web"]
        .iter()
        .enumerate()
        .try_for_each(|(node, name)| pinned(&lab, name, node).map(drop))?;
    let second = with(disruption_budget("twice", 0), json!({"metadata": {"name": "again"}}));
    let admission = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "spec": spec,
        })
    };
    let evictions =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"], "operations": ["CREATE"]});
    let veto = json!({"expression": "!request.name.startsWith('guarded')", "message": "not on my watch"});
    let binding =
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "guard", "validationActions": ["Deny"]}));
    let policy = admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [evictions]}, "validations": [veto]}),
    );
    lab.create_all([
        disruption_budget("db", 1),
        disruption_budget("twice", 0),
        second.clone(),
        policy,
        binding.clone(),
    ])?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}});
    lab.until("the policy is in force", || {
        lab.send(http::Method::POST, "/api/v1/namespaces/default/pods/guarded/eviction", Some(("json", &probe)))
            .is_err_and(|e| e.to_string().contains("my watch"))
    })?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 4}, "packages": rebooting()}));
    lab.create(&rollout)?;
    for (reason, node, parts) in [
        ("DisruptionBudget", "node-00", ["PodDisruptionBudget default/db", "pod default/db-"]),
        ("MultipleDisruptionBudgets", "node-01", ["default/again", "default/twice"]),
        ("EvictionRefused", "node-02", ["pod default/guarded-", "not on my watch"]),
    ] {
        let wait = until_waiting(&lab, &rollout, reason)?;
        assert!(
            wait["nodes"] == json!([node])
                && wait["since"].is_string()
                && parts.iter().all(|part| wait["message"].to_string().contains(part)),
            "{wait}"
        );
    }
    lab.until_status(&rollout, |status| status["completeNodes"] == "1/6")?;
    assert!(["node-04", "node-05"].contains(&&*kubelet.journal().bindings[4].1), "a replacement landed in the batch");
    expect(&lab, "why node-00", &["default/db", "kubectl edit pdb -n default db"]);
    [disruption_budget("db", 1), second, binding].iter().try_for_each(|object| lab.delete(&Client::path_of(object)))?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 6, 4);
    Ok(())
}

#[test]
fn surge_keeps_a_one_replica_deployment_available() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 3)?;
    let solo = pinned(&lab, "solo", 0)?;
    lab.create(&disruption_budget("solo", 1))?;
    kubelet.set_pace(Duration::from_millis(500));
    let rollout = skyhook(
        "r",
        json!({"interruptionBudget": {"count": 1}, "drainConfig": {"surge": true}, "packages": rebooting()}),
    );
    lab.create(&rollout)?;
    lab.until("the rollout is complete", || {
        let serves =
            |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        assert!(lab.list("/api/v1/namespaces/default/pods").iter().any(serves), "no replica serves");
        lab.get(&Client::path_of(&rollout))["status"]["status"] == "complete"
    })?;
    let stored = lab.get(&Client::path_of(&solo));
    assert!(stored["metadata"]["generation"] == 1 && kubelet.journal().outages.is_empty());
    let writes = lab.control_plane.as_ref().unwrap().operator_writes();
    assert!(writes.iter().all(|(what, _)| !what.contains("deployments")));
    lab.until("one pod is left", || lab.list("/api/v1/namespaces/default/pods").len() == 1)?;
    assert_clean_reboots(&kubelet, 3, 1);
    Ok(())
}

#[test]
fn steering_moves_fewer_pods() -> Result<()> {
    let evictions = |steer: bool| -> Result<usize> {
        let (_operator, kubelet, lab) = cluster(Parts::Controllers, 0)?;
        // Small pods on large nodes: an empty node scores no better than a full one.
        let room = json!({"cpu": 192, "memory": "2Ti"});
        lab.create_all(
            (0..30).map(|i| with(objects::node(i), json!({"status": {"allocatable": room, "capacity": room}}))),
        )?;
        let services: Vec<_> = (0..60).map(|i| objects::deployment(&format!("service{i}"), 1, json!({}))).collect();
        lab.create_all(services.clone())?;
        services.iter().try_for_each(|service| lab.until_available(service))?;
        let rollout = skyhook(
            "r",
            json!({"interruptionBudget": {"count": 3}, "drainConfig": {"steerPods": steer}, "packages": rebooting()}),
        );
        lab.create(&rollout)?;
        lab.until_complete(&rollout)?;
        assert!(lab.list("/api/v1/nodes").iter().all(|node| node["spec"]["taints"].is_null()));
        Ok(kubelet.journal().stopped_pods)
    };
    let (without, with) = (evictions(false)?, evictions(true)?);
    note(&format!("evictions of 60 pods on 30 nodes: {without} without steerPods, {with} with it"));
    assert!(with < without);
    Ok(())
}

#[test]
fn the_operators_pod_stays_through_the_reboot_of_the_only_node() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    let installed: Value = serde_json::from_str(&expect(&lab, "install -o json", &[]))?;
    let deployment = installed["items"].as_array().unwrap().iter().find(|item| item["kind"] == "Deployment").unwrap();
    let own = with(objects::pod("refit", "node-00"), deployment["spec"]["template"].clone());
    lab.create(&own)?;
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 1, 1);
    assert!(kubelet.journal().stopped_pods == 0 && !is_cordoned(&lab, 0));
    Ok(())
}
