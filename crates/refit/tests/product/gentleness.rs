//! What a drain owes particular pods, and what is checked before a cordon and an uncordon.

use anyhow::Result;
use refit_lab::objects::{
    self, deployment, disruption_budget, node_name, nodewright, package, rebooting, skyhook, with,
};
use refit_lab::{Client, Fate, Lab, Parts};
use serde_json::{Value, json};

use crate::support::*;

fn plan(lab: &Lab, rollout: &Value) -> Result<Value> {
    let file = lab.dir().join("rollout.json");
    std::fs::write(&file, rollout.to_string())?;
    let output = lab.command(REFIT).args(["plan", "-o", "json", "-f"]).arg(file).output()?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn reasons(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|finding| finding["reason"].as_str().unwrap()).collect()
}

#[test]
fn replicas_that_tolerate_everything_are_not_rebooted_together() -> Result<()> {
    for rollout in [skyhook, nodewright] {
        let (_operator, kubelet, lab) = cluster(Parts::Controllers, 2)?;
        let term = json!({"labelSelector": {"matchLabels": {"app": "dns"}}, "topologyKey": "kubernetes.io/hostname"});
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let dns = deployment("dns", 2, json!({"tolerations": [{"operator": "Exists"}], "affinity": affinity}));
        let budget = disruption_budget("dns", 1);
        lab.create_all([dns.clone(), budget.clone()])?;
        lab.until("the budget is known", || lab.get(&Client::path_of(&budget))["status"]["currentHealthy"] == 2)?;
        kubelet.set_pace(std::time::Duration::from_millis(300));
        let rollout = rollout("r", json!({"interruptionBudget": {"count": 2}, "packages": rebooting()}));
        let plan = plan(&lab, &rollout)?;
        assert!(reasons(&plan["batches"][0]["holds"]).contains(&"DisruptionBudget"), "{plan}");
        lab.create(&rollout)?;
        lab.until_complete(&rollout)?;
        assert_eq!(Vec::from_iter(kubelet.journal().outages), [""; 0]);
    }
    Ok(())
}

#[test]
fn a_stubborn_node_is_released_and_a_rule_has_a_pod_waited_for() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 3)?;
    let (db, batch) = (objects::pod("db", "node-00"), objects::pod("batch", "node-01"));
    let budget = disruption_budget("db", 1);
    lab.create_all([db, batch.clone(), budget.clone()])?;
    lab.until("the budget is known", || lab.get(&Client::path_of(&budget))["status"]["currentHealthy"] == 1)?;
    let rule = json!({"podSelector": {"matchLabels": {"app": "batch"}}, "action": "Wait", "timeout": "1h"});
    let config = json!({"timeout": "3s", "onTimeout": "Release", "rules": [rule]});
    let rollout =
        skyhook("r", json!({"interruptionBudget": {"count": 1}, "drainConfig": config, "packages": rebooting()}));
    let plan = plan(&lab, &rollout)?;
    assert_eq!(
        (reasons(&plan["blockers"]), reasons(&plan["batches"][2]["holds"])),
        (vec!["DisruptionBudget"], vec!["DrainRule"])
    );
    lab.create(&rollout)?;
    let released = until_waiting(&lab, &rollout, "DrainReleased")?;
    assert!(released["message"].to_string().contains("it needs 1 Ready of 1, so it never will"), "{released}");
    assert_eq!(until_waiting(&lab, &rollout, "DrainRule")?["nodes"], json!(["node-01"]));
    assert!(!is_cordoned(&lab, 0));
    lab.delete(&Client::path_of(&budget))?;
    lab.delete(&Client::path_of(&batch))?;
    lab.until_complete(&rollout)?;
    assert_eq!(Vec::from_iter(kubelet.journal().reboots.into_values()), [1; 3]);
    Ok(())
}

#[test]
fn a_pod_that_is_deleted_past_its_budget_leaves_an_event_and_a_log_line() -> Result<()> {
    let (operator, _kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    lab.create_all([objects::pod("db", "node-00"), disruption_budget("db", 1)])?;
    let rollout = nodewright("r", json!({"drainConfig": {"disableEviction": true}, "packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    let message = "pod default/db was deleted past PodDisruptionBudget default/db";
    let is_it = |event: &Value| event["type"] == "Warning" && event["message"].to_string().contains(message);
    lab.until("the event is stored", || lab.list("/api/v1/events").iter().any(is_it))?;
    assert!(operator.log().contains(message));
    Ok(())
}

#[test]
fn a_package_that_cannot_fit_is_a_blocker_and_one_that_can_has_an_interrupt_that_fits() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 1)?;
    let mut daemon =
        with(objects::pod("daemon", "node-00"), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    daemon["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "7600m"}});
    lab.create(&daemon)?;
    let packages = |cpu: &str| {
        let resources = json!({"cpuRequest": cpu, "cpuLimit": "1", "memoryRequest": "1Mi", "memoryLimit": "64Mi"});
        json!({"packages": {"kernel": package(json!({"interrupt": {"type": "reboot"}, "resources": resources}))}})
    };
    let rollout = nodewright("r", packages("500m"));
    assert_eq!(reasons(&plan(&lab, &rollout)?["blockers"]), ["PackageDoesNotFit"]);
    let _operator = operator(&lab, &[("PACKAGE_PRIORITY_CLASS", "packages")])?;
    lab.create(&json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "packages"}, "value": 9}))?;
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "PackageDoesNotFit")?;
    assert!(kubelet.journal().cordoned.is_empty());

    // The interrupt's pod is looked at while it runs, as a quick reboot has it deleted before it ends.
    let is_interrupting = hang_steps(&kubelet, |work| work.payload.is_some());
    edit(&lab, &rollout, packages("50m"))?;
    lab.until("the interrupt runs", is_interrupting)?;
    let pods = lab.list("/api/v1/namespaces/skyhook/pods");
    assert_eq!(pods.len(), 2, "that of apply and config, and that of the interrupt");
    for pod in pods {
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "50m");
        assert_eq!(pod["spec"]["priority"], 9);
    }
    kubelet.set_fate(|_| Fate::Succeed);
    lab.until_complete(&rollout).map(drop)
}

#[test]
fn a_node_that_has_lost_a_gpu_fails_and_stays_cordoned() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    let set_gpus = |index, count: u32| {
        lab.merge(&(node_path(index) + "/status"), &json!({"status": {"allocatable": {"nvidia.com/gpu": count}}}))
    };
    (0..2).try_for_each(|index| set_gpus(index, 8).map(drop))?;
    let is_checking = hang_steps(&kubelet, |work| work.modes == ["post-interrupt"]);
    let verify = json!({"allocatable": ["nvidia.com/gpu"], "timeout": "2s"});
    let rollout = skyhook(
        "r",
        json!({"interruptionBudget": {"count": 1}, "prePull": true, "verify": verify, "packages": rebooting()}),
    );
    let plan = plan(&lab, &rollout)?;
    assert_eq!((reasons(&plan["blockers"]), reasons(&plan["batches"][1]["holds"])), (vec![], vec!["Verifying"]));
    lab.create(&rollout)?;
    lab.until("the first node has rebooted", is_checking)?;
    set_gpus(0, 7)?;
    kubelet.set_fate(|_| Fate::Succeed);
    until_waiting(&lab, &rollout, "VerificationFailed")?;
    expect(
        &lab,
        &format!("why {}", node_name(0)),
        &["has 7 of nvidia.com/gpu allocatable, and had 8", "mend the node"],
    );
    assert_eq!([is_cordoned(&lab, 0), is_cordoned(&lab, 1)], [true, false]);
    set_gpus(0, 8)?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 2, 1);
    Ok(())
}
