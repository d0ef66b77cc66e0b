//! Whole rollouts over simulated nodes.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, node_name, nodewright, package, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Lab, Parts, free_port};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_rollout_shows_itself_in_status_events_pods_and_metrics() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let ports = [free_port(), free_port()];
    let [metrics, probes] = ports.map(|port| format!("127.0.0.1:{port}"));
    let process = operator(&lab, &[("METRICS_PORT", &metrics), ("PROBE_PORT", &probes), ("IMAGE_PULL_POLICY", "")])?;
    kubelet.set_fate(|_| Fate::Hang);
    let taint = json!({"key": "sla", "value": "950", "effect": "NoExecute"});
    lab.merge(
        &node_path(0),
        &json!({"spec": {"taints": [taint]}, "metadata": {"annotations": {"big": "x".repeat(220 << 10)}}}),
    )?;
    let kernel = json!({
        "image": "registry:5000/pkg:old", "configMap": {"a": "1"}, "env": [{"name": "A", "value": "b"}],
        "gracefulShutdown": "46s",
    });
    let below =
        json!([{"key": "sla", "operator": "Lt", "value": "990", "effect": "NoExecute", "tolerationSeconds": 60}]);
    let rollout = skyhook(
        "r",
        json!({
            "interruptionBudget": {"count": 1}, "additionalTolerations": below,
            "packages": with(rebooting(), json!({"kernel": kernel})),
        }),
    );
    let uid = lab.create(&rollout)?["metadata"]["uid"].as_str().unwrap().to_owned();
    let pods = || lab.list("/api/v1/namespaces/skyhook/pods");
    lab.until("a pod exists", || !pods().is_empty())?;
    let (pod, dir) = (&pods()[0], format!("/var/lib/skyhook/r/kernel-1.0.0-{uid}-1"));
    let containers: Vec<_> =
        ["initContainers", "containers"].iter().flat_map(|list| pod["spec"][list].as_array().unwrap()).collect();
    let arguments: Vec<_> = containers[1..].iter().map(|container| container["args"].clone()).collect();
    assert_eq!(arguments, ["apply", "apply-check", "config", "config-check"].map(|mode| json!([mode, "/root", dir])));
    assert_eq!(
        (&containers[0]["image"], &containers[0]["imagePullPolicy"]),
        (&json!("registry:5000/pkg:1.0.0"), &json!("Always"))
    );
    assert_eq!(
        (&pod["spec"]["automountServiceAccountToken"], &pod["metadata"]["labels"]["skyhook.nvidia.com/package"]),
        (&json!(false), &json!("kernel-1.0.0"))
    );
    assert!(
        pod["spec"]["tolerations"]
            .as_array()
            .unwrap()
            .contains(&with(taint, json!({"operator": "Equal", "tolerationSeconds": 60})))
    );
    let overflow = pod["spec"]["volumes"][1]["configMap"]["name"].as_str().unwrap();
    assert!(
        lab.get(&format!("/api/v1/namespaces/skyhook/configmaps/{overflow}"))["data"]["annotations.json"]
            .to_string()
            .len()
            > 220 << 10
    );

    kubelet.set_fate(|_| Fate::Succeed);
    let status = lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 2, 1);
    assert_eq!(
        (&status["nodeOrderOffset"], &status["nodeState"]["node-01"]["kernel|1.0.0"]["stage"]),
        (&json!(2), &json!("post-interrupt"))
    );
    let table = run(lab.kubectl()?.args(["get", "skyhooks"]), b"").1;
    assert!(
        ["NODES IN-PROGRESS", "complete", "2/2", "kernel:1.0.0"].iter().all(|part| table.contains(part)),
        "{table}"
    );
    lab.until("the events are stored", || {
        ["Apply", "Interrupt", "State"].iter().all(|r| lab.list("/api/v1/events").iter().any(|e| e["reason"] == *r))
    })?;
    let scraped = http_get(ports[0], "/metrics");
    for line in [
        r#"skyhook_status{skyhook_name="r",status="complete"} 1"#,
        concat!(
            r#"nodewright_package_stage_count{nodewright_name="r",package_name="kernel","#,
            r#"package_version="1.0.0",stage="post-interrupt"} 2"#
        ),
        concat!(
            r#"skyhook_rollout_ceiling{skyhook_name="r",policy_name="legacy","#,
            r#"compartment_name="__default__",strategy="fixed"} 1"#
        ),
        "refit_reboot_duration_seconds_count 2",
    ] {
        assert!(scraped.contains(line), "{line} is not in\n{scraped}");
    }
    assert!(["/healthz", "/readyz"].iter().all(|path| http_get(ports[1], path).ends_with("ok")));

    remove(&lab, &rollout)?;
    lab.until("its series are gone", || !http_get(ports[0], "/metrics").contains("skyhook_"))?;
    let node = lab.get(&node_path(1));
    assert_eq!(
        Vec::from_iter(node["metadata"]["annotations"].as_object().unwrap().keys()),
        ["refit.dev/history", "skyhook.nvidia.com/nodeState_r", "skyhook.nvidia.com/version_r"]
    );
    assert_eq!(node["status"]["conditions"].as_array().unwrap().len(), 1);
    process.signal(rustix::process::Signal::TERM)?;
    lab.until("the operator exits", || process.has_exited())?;
    assert!(
        process.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
            && process.log().contains("\"stopped\"")
    );
    Ok(())
}

#[test]
fn a_reboot_is_proven_by_the_boot_id_alone() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 5)?;
    kubelet.set_pace(Duration::from_millis(300));
    kubelet.set_fate(|work| match (work.node.as_str(), work.payload.is_some()) {
        ("node-01", true) => Fate::NoReboot,
        ("node-02", true) => Fate::NeverReturn,
        ("node-03" | "node-04", false) => Fate::PullError,
        _ => Fate::Succeed,
    });
    let rollout =
        skyhook("r", json!({"rebootTimeout": "15s", "updateConfig": {"maxUnavailable": 5}, "packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until("a pull has failed", || {
        lab.get("/api/v1/namespaces/skyhook/pods?fieldSelector=spec.nodeName%3Dnode-04").to_string().contains("BackOff")
    })?;
    kubelet.set_fate(|work| match (work.node.as_str(), work.payload.is_some()) {
        ("node-01", true) => Fate::NoReboot,
        ("node-02", true) => Fate::NeverReturn,
        ("node-03", false) => Fate::PullError,
        _ => Fate::Succeed,
    });
    let pull = until_waiting(&lab, &rollout, "ImagePullFailed")?;
    assert!(pull["nodes"] == json!(["node-03"]) && pull["message"].as_str().unwrap().contains("localhost/demo:1.0.0"));
    let status = lab.until_status(&rollout, |status| status["nodeCounts"] == json!({"complete": 2, "erroring": 3}))?;
    assert_eq!(until_waiting(&lab, &rollout, "RebootTimeout")?["nodes"], json!(["node-01", "node-02"]));
    assert_eq!((&status["status"], &status["unavailable"]["count"]), (&json!("erroring"), &json!(3)));
    assert!(
        status["nodeState"]["node-00"]["kernel|1.0.0"]["restarts"].is_null()
            && kubelet.journal().reboots["node-00"] == 1
    );
    assert!(
        is_cordoned(&lab, 1)
            && !kubelet.journal().done.iter().any(|work| work.node == "node-01" && work.modes == ["post-interrupt"])
    );

    remove(&lab, &rollout)?;
    assert!(
        !lab.get("/api/v1/nodes").to_string().contains("refit.dev/record_r\":\"")
            && (0..5).all(|index| !is_cordoned(&lab, index))
    );
    Ok(())
}

#[test]
fn a_policy_is_waited_for_and_then_held() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 7)?;
    let rollout = nodewright("r", json!({"deploymentPolicy": "p", "packages": rebooting()}));
    lab.create(&rollout)?;
    let ready = lab.until_status(&rollout, |status| status["status"] == "blocked")?["conditions"][0].take();
    assert_eq!(
        (&ready["reason"], &ready["message"]),
        (&json!("DeploymentPolicyNotFound"), &json!("deploymentPolicy \"p\" not found"))
    );
    let policy = with(
        nodewright("p", json!({"default": {"budget": {"count": 3}, "strategy": {"exponential": {}}}})),
        json!({"kind": "DeploymentPolicy"}),
    );
    kubelet.set_pace(Duration::from_millis(200));
    lab.create(&policy)?;
    lab.until_complete(&rollout)?;
    assert_eq!(Vec::from_iter(kubelet.journal().cordoned.iter().map(|batch| batch.len())), [1, 2, 3, 1]);
    assert_eq!(
        lab.list("/api/v1/namespaces/skyhook/pods?labelSelector=nodewright.nvidia.com/stage%3Dapply").len(),
        7,
        "they stay for their logs"
    );
    lab.delete(&Client::path_of(&policy))?;
    assert!(lab.get(&Client::path_of(&policy))["metadata"]["deletionTimestamp"].is_string());
    remove(&lab, &rollout)?;
    lab.until("the policy is gone", || lab.get(&Client::path_of(&policy)).is_null())
}

#[test]
fn it_waits_for_upstreams_lease_and_then_takes_over() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 3)?;
    for (index, stage, cordoned) in [(0, "post-interrupt", false), (1, "interrupt", true)] {
        let state = json!({"kernel|1.0.0": {
            "name": "kernel", "version": "1.0.0", "image": "localhost/demo", "stage": stage, "state": "complete",
        }});
        let annotations = json!({
            "skyhook.nvidia.com/nodeState_r": state.to_string(),
            "skyhook.nvidia.com/cordon_r": cordoned.then_some("true"),
        });
        lab.merge(
            &node_path(index),
            &json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}}),
        )?;
    }
    let spec = json!({
        "holderIdentity": "upstream", "leaseDurationSeconds": 3600,
        "renewTime": format!("{:.6}", jiff::Timestamp::now()),
    });
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "3c22c1ae.nvidia.com"},
        "spec": spec,
    });
    let spec = json!({"interruptionBudget": {"count": 1}, "packages": rebooting()});
    let rollout = nodewright("r", spec.clone());
    lab.create_all([lease.clone(), skyhook("r", spec), rollout.clone()])?;
    let process = operator(&lab, &[])?;
    lab.until("the operator says why it waits", || process.log().contains("holds its lease"))?;
    assert!(lab.control_plane.as_ref().unwrap().operator_writes().is_empty());
    lab.delete(&Client::path_of(&lease))?;
    lab.until_complete(&rollout)?;
    let journal = kubelet.journal();
    let done: Vec<_> = journal.done.iter().map(|work| format!("{} {}", work.node, work.modes.join("+"))).collect();
    assert_eq!(done, ["node-01 post-interrupt", "node-02 apply+config", "node-02 interrupt", "node-02 post-interrupt"]);
    assert!(journal.most_cordoned() == 1 && !is_cordoned(&lab, 1));
    Ok(())
}

#[test]
fn a_hundred_workers_and_three_control_plane_nodes_at_a_third() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 103)?;
    for index in 0..3 {
        lab.merge(&node_path(index), &json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}))?;
    }
    lab.create(&with(objects::node(103), json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}})))?;
    let _operator = operator(&lab, &[])?;
    let packages = with(rebooting(), json!({"tools": package(json!({}))}));
    let rollout =
        skyhook("r", json!({"updateConfig": {"maxUnavailableValue": 33, "usePercentage": true}, "packages": packages}));
    lab.create(&rollout)?;
    let status = lab.until_status(&rollout, |status| status["completeNodes"] == "103/104")?;
    assert_clean_reboots(&kubelet, 103, 34);
    assert!(
        kubelet
            .journal()
            .cordoned
            .iter()
            .all(|out| (0..3).filter(|index| out.contains(&node_name(*index))).count() <= 1)
    );
    assert_eq!(status["waits"][0]["reason"], "UnsupportedOS");
    Ok(())
}
