//! How each reason comes about, and how its remedy is followed.

use anyhow::Result;
use http::Method;
use jiff::{Timestamp, ToSpan};
use refit_api::Reason::*;
use refit_lab::objects::{self, package, with};
use refit_lab::{Client, Fate, free_port};
use serde_json::{Value, json};

use super::scene::Scene;
use crate::support::*;

pub fn bring_about_and_clear(scene: &Scene) -> Result<()> {
    match scene.reason {
        StageFailed | ImagePullFailed | RebootTimeout | Rebooting | PodPending | StageRunning | PullingImages
        | NodeLost | NodeDeleted | Verifying | VerificationFailed | RequestRefused => in_a_turn(scene),
        DisruptionBudget
        | MultipleDisruptionBudgets
        | EvictionRefused
        | DrainTimeout
        | DrainReleased
        | PodStuck
        | PodsTerminating
        | NonInterruptPod
        | UnmanagedPod
        | EmptyDirData
        | NoPlacement
        | LocalVolume
        | LoadBalancerWait
        | DrainRule
        | Surge
        | VolumeDetach => in_a_drain(scene),
        TaintNotTolerated | NodeIgnored | UnsupportedOS | NodeNotReady | NodeCordoned | NodeStateMalformed
        | PackageDoesNotFit => of_a_node(scene),
        InvalidSpec
        | DeploymentPolicyNotFound
        | DependencyUninstalled
        | Paused
        | Disabled
        | RolloutStopped
        | RollbackFailed
        | RolledBack => of_a_rollout(scene),
        ApprovalRequired | PrometheusGate | ObjectGate | NodeConditionGate | Soak | Freeze | OutsideWindow => {
            at_a_gate(scene)
        }
        MaxUnavailable | FailureDomain | ControlPlane | Budget | Batch | EarlierRollout | OtherPackages => {
            behind_others(scene)
        }
        Checking | CheckFailed | Drifted | DriftPersists | AwaitingRelease => super::host::bring_about_and_clear(scene),
        StaleView => unreachable!("it is left out"),
    }
}

fn version(version: &str) -> Value {
    json!({"packages": {"kernel": {"version": version}}})
}

/// The first node has this fate until the wait is seen.
pub(super) fn with_fate<'a>(scene: &'a Scene, fate: Fate, spec: Value) -> Result<super::scene::Remedy<'a>> {
    scene.set_fate(0, fate);
    scene.start(spec)?;
    let remedy = scene.why(0)?;
    scene.set_fate(0, Fate::Succeed);
    Ok(remedy)
}

fn in_a_turn(scene: &Scene) -> Result<()> {
    let plain = json!({});
    match scene.reason {
        StageFailed => with_fate(scene, Fate::Fail, plain)?.says("mend the cause")?.run("refit retry"),
        ImagePullFailed => {
            let image = json!({"packages": {"kernel": {"image": "localhost/other"}}});
            with_fate(scene, Fate::PullError, plain)?.edit("correct the image", image)
        }
        RebootTimeout => with_fate(scene, Fate::NoReboot, json!({"rebootTimeout": "5s"}))?.run("refit retry"),
        Rebooting => {
            with_fate(scene, Fate::NoReboot, plain)?.is_to_wait()?;
            let booted = json!({"status": {"nodeInfo": {"bootID": "boot-1"}}});
            scene.lab.merge(&(node_path(scene.first) + "/status"), &booted).map(drop)
        }
        PodPending => with_fate(scene, Fate::Stall, plain)?.run("kubectl describe pod"),
        StageRunning => with_fate(scene, Fate::Hang, plain)?.is_to_wait(),
        PullingImages => {
            scene.kubelet.set_holding(&scene.node(0), true);
            let remedy = with_fate(scene, Fate::Succeed, json!({"prePull": true}))?;
            scene.kubelet.set_holding(&scene.node(0), false);
            remedy.is_to_wait()
        }
        NodeLost | NodeDeleted => {
            scene.set_fate(0, Fate::NeverReturn);
            scene.start(json!({"rebootTimeout": if scene.reason == NodeLost { "5s" } else { "1h" }}))?;
            scene.until(|status| waits_for(status, "Rebooting") || waits_for(status, "RebootTimeout"))?;
            delete_node(scene.lab, scene.first)?;
            scene.why(0)?.run("refit retry")
        }
        Verifying | VerificationFailed => {
            let timeout = if scene.reason == Verifying { "1h" } else { "2s" };
            scene.set_condition(1, "Healthy", "True")?;
            scene.start(
                json!({"verify": {"nodeConditions": [{"type": "Healthy", "status": "True"}], "timeout": timeout}}),
            )?;
            let remedy = scene.why(0)?;
            if scene.reason == Verifying {
                remedy.is_to_wait()?
            } else {
                remedy.says("mend the node").map(drop)?
            }
            scene.set_condition(0, "Healthy", "True")
        }
        _ => {
            let map = json!({"metadata": {"name": scene.name()}});
            let probe = || {
                scene.lab.send(Method::POST, "/api/v1/namespaces/skyhook/configmaps?dryRun=All", Some(("json", &map)))
            };
            let binding = scene.refuse("configmaps", probe)?;
            scene.start(json!({"packages": {"kernel": {"configMap": {"a": "b"}}}}))?;
            scene.why(0)?.says("lift the quota or policy")?;
            anyhow::ensure!(!is_cordoned(scene.lab, scene.first), "a node is drained for steps that cannot run");
            scene.delete(&binding)
        }
    }
}

fn in_a_drain(scene: &Scene) -> Result<()> {
    let drain = |config: Value| scene.start(json!({"drainConfig": config}));
    let redrain = |config: Value| json!({"drainConfig": config});
    let its_pod = json!({"matchLabels": {"app": scene.name()}});
    match scene.reason {
        DisruptionBudget | MultipleDisruptionBudgets | DrainTimeout | DrainReleased => held_by_a_budget(scene),
        EvictionRefused => {
            let path = Client::path_of(&scene.add_pod(json!({}))?) + "/eviction?dryRun=All";
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": scene.name()}});
            let binding =
                scene.refuse("pods/eviction", || scene.lab.send(Method::POST, &path, Some(("json", &eviction))))?;
            drain(json!({}))?;
            scene.why(0)?.says("allow the eviction")?;
            scene.delete(&binding)
        }
        PodStuck | PodsTerminating => {
            let pod = scene.add_pod(json!({"metadata": {"finalizers": ["example.com/slow"]}}))?;
            drain(json!({}))?;
            let remedy = scene.why(0)?;
            if scene.reason == PodStuck {
                remedy.says("its finalizer").map(drop)?
            } else {
                remedy.is_to_wait()?
            }
            scene.lab.merge(&Client::path_of(&pod), &json!({"metadata": {"finalizers": null}})).map(drop)
        }
        NonInterruptPod => {
            let pod = scene.add_pod(json!({}))?;
            scene.start(json!({"podNonInterruptLabels": its_pod}))?;
            scene.why(0)?.says("let the pod end")?;
            scene.delete(&pod)
        }
        UnmanagedPod => {
            scene.add_pod(json!({"metadata": {"ownerReferences": []}}))?;
            drain(json!({"force": false}))?;
            scene.why(0)?.edit("allow its eviction", redrain(json!({"force": true})))
        }
        EmptyDirData => {
            scene.add_pod(json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}))?;
            drain(json!({"deleteEmptyDirData": false}))?;
            scene.why(0)?.edit("allow its eviction", redrain(json!({"deleteEmptyDirData": true})))
        }
        NoPlacement => {
            scene.add_pod(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": scene.node(0)}}}))?;
            drain(json!({"placement": "Require"}))?;
            scene.why(0)?.edit("placement to Prefer", redrain(json!({"placement": "Prefer"})))
        }
        LocalVolume => {
            scene.lab.create_all(objects::local_volume(&scene.name(), &scene.node(0)))?;
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": scene.name()}});
            scene.add_pod(json!({"spec": {"volumes": [volume]}}))?;
            let fellow = json!({"metadata": {"name": scene.name() + "-down"}, "spec": {"nodeName": null}});
            scene.lab.create(&with(scene.pod(), fellow))?;
            drain(json!({}))?;
            scene.why(0)?.edit("placement to Ignore", redrain(json!({"placement": "Ignore"})))
        }
        LoadBalancerWait => {
            drain(json!({"loadBalancerWait": "1h"}))?;
            scene.why(0)?.is_to_wait()?;
            scene.edit(redrain(json!({"loadBalancerWait": "1s"})))
        }
        DrainRule => {
            let rule = |timeout| json!({"rules": [{"podSelector": its_pod, "action": "Wait", "timeout": timeout}]});
            scene.add_pod(json!({}))?;
            drain(rule("1h"))?;
            scene.why(0)?.edit("a shorter timeout", redrain(rule("1s")))
        }
        Surge => {
            scene.lab.create(&objects::deployment(&scene.name(), 1, json!({})))?;
            scene.add_pod(json!({"metadata": {"labels": {"pod-template-hash": "1"}}}))?;
            drain(json!({"surge": true}))?;
            scene.why(0)?.is_to_wait()?;
            let labels = json!({"pod-template-hash": "1"});
            let replacement =
                json!({"metadata": {"name": "replacement", "labels": labels}, "spec": {"nodeName": "elsewhere"}});
            scene.add_pod(replacement).map(drop)
        }
        _ => {
            let spec = json!({"attacher": "csi", "nodeName": scene.node(0), "source": {"persistentVolumeName": "pv"}});
            let attachment = scene.lab.create(&json!({
                "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "pv"}, "spec": spec,
            }))?;
            scene.lab.merge(&(Client::path_of(&attachment) + "/status"), &json!({"status": {"attached": true}}))?;
            drain(json!({}))?;
            scene.why(0)?.is_to_wait()?;
            scene.delete(&attachment)
        }
    }
}

fn held_by_a_budget(scene: &Scene) -> Result<()> {
    scene.add_pod(json!({}))?;
    let mut budgets = vec![scene.add_budget("")?];
    if scene.reason == MultipleDisruptionBudgets {
        budgets.push(scene.add_budget("-too")?);
    }
    scene.start(match scene.reason {
        DrainTimeout => json!({"drainConfig": {"timeout": "3s"}}),
        DrainReleased => json!({"drainConfig": {"timeout": "3s", "onTimeout": "Release"}}),
        _ => json!({}),
    })?;
    let remedy = scene.why(0)?;
    budgets.iter().try_for_each(|budget| scene.delete(budget))?;
    match scene.reason {
        DisruptionBudget => remedy.says(&format!("kubectl edit pdb -n default {}", scene.name())).map(drop),
        MultipleDisruptionBudgets => remedy.run("kubectl get pdb"),
        _ => remedy.says("let the pods be evicted")?.run("refit retry"),
    }
}

fn of_a_node(scene: &Scene) -> Result<()> {
    let label = |key: &str, value: &str| scene.change_node(0, json!({"metadata": {"labels": {key: value}}}));
    let why = |spec: Value| scene.start(spec).and_then(|()| scene.why(0));
    let plain = json!({});
    match scene.reason {
        TaintNotTolerated => {
            scene.change_node(0, json!({"spec": {"taints": [{"key": "special", "effect": "NoSchedule"}]}}))?;
            let tolerations = json!({"additionalTolerations": [{"key": "special", "operator": "Exists"}]});
            why(plain)?.edit("add to additionalTolerations", tolerations)
        }
        NodeIgnored => {
            label("skyhook.nvidia.com/ignore", "true")?;
            why(plain)?.run("refit node unignore")
        }
        UnsupportedOS => {
            label("kubernetes.io/os", "windows")?;
            let linux = json!({"nodeSelectors": {"matchLabels": {"kubernetes.io/os": "linux"}}});
            why(plain)?.edit("select kubernetes.io/os=linux", linux)
        }
        NodeNotReady => {
            scene.set_condition(0, "Ready", "False")?;
            why(plain)?.run("kubectl describe node")?;
            scene.set_condition(0, "Ready", "True")
        }
        NodeCordoned => {
            scene.change_node(0, json!({"spec": {"unschedulable": true}}))?;
            why(json!({"updateConfig": {"skipUnavailable": true}}))?.run("kubectl uncordon")?;
            scene.until(|status| status["completeNodes"] == "2/2")
        }
        NodeStateMalformed => {
            let key = format!("skyhook.nvidia.com/nodeState_{}", scene.name());
            scene.change_node(0, json!({"metadata": {"annotations": {key: "{"}}}))?;
            why(plain)?.run("refit node reset")
        }
        _ => {
            let asking = |cpu: &str| {
                let resources =
                    json!({"cpuRequest": cpu, "cpuLimit": cpu, "memoryRequest": "1Mi", "memoryLimit": "64Mi"});
                json!({"packages": {"kernel": {"resources": resources}}})
            };
            why(asking("9"))?.edit("lower the package's resources", asking("1"))
        }
    }
}

fn policy(scene: &Scene, strategy: Value) -> Result<Value> {
    scene.lab.create(&with(policy_of(1, strategy), json!({"metadata": {"name": scene.name()}})))
}

fn under_its_policy(scene: &Scene) -> Value {
    json!({"interruptionBudget": null, "deploymentPolicy": scene.name()})
}

fn of_a_rollout(scene: &Scene) -> Result<()> {
    let start_with = |annotation: &str| {
        let annotations = json!({"metadata": {"annotations": {format!("skyhook.nvidia.com/{annotation}"): "true"}}});
        scene.lab.create(&with(scene.rollout(json!({})), annotations))
    };
    match scene.reason {
        InvalidSpec => {
            let depends_on = |parent: Value| json!({"packages": {"kernel": {"dependsOn": parent}}});
            scene.start(depends_on(json!({"kernel": "1.0.0"})))?;
            scene.why(0)?.edit("correct the spec", depends_on(Value::Null))
        }
        DeploymentPolicyNotFound => {
            scene.start(under_its_policy(scene))?;
            scene.why(0)?.says("create the policy")?;
            policy(scene, json!({"fixed": {}})).map(drop)
        }
        DependencyUninstalled => {
            let parent = package(json!({"uninstall": {"enabled": true, "apply": true}}));
            scene.start(json!({"packages": {"parent": parent, "kernel": {"dependsOn": {"parent": "1.0.0"}}}}))?;
            scene.why(0)?.edit("correct the spec", json!({"packages": {"parent": {"uninstall": {"apply": false}}}}))
        }
        Paused => start_with("pause").and_then(|_| scene.why(0))?.run("refit resume"),
        Disabled => start_with("disable").and_then(|_| scene.why(0))?.run("refit enable"),
        RolloutStopped => {
            policy(scene, json!({"fixed": {"failureThreshold": 1, "safetyLimit": 100}}))?;
            scene.set_fate(0, Fate::Fail);
            scene.start(under_its_policy(scene))?;
            let remedy = scene.why(1)?;
            scene.set_fate(0, Fate::Succeed);
            remedy.says("mend the cause")?.run("refit retry")
        }
        _ => around_a_rollback(scene),
    }
}

fn around_a_rollback(scene: &Scene) -> Result<()> {
    let name = scene.name();
    let roll_back = || expect(scene.lab, &format!("rollback {name} -y"), &[]);
    let until_complete = || scene.until(|status| status["status"] == "complete");
    scene.start(json!({}))?;
    until_complete()?;
    if scene.reason == RollbackFailed {
        scene.edit(version("2.0.0"))?;
        until_complete()?;
        scene.set_fate(0, Fate::Fail);
        roll_back();
        let remedy = scene.why(1)?;
        scene.set_fate(0, Fate::Succeed);
        return remedy.says("mend that node")?.run("refit retry");
    }
    // Version 2 reaches only the second node, and version 3 only the first.
    for (ignored, number) in [(0, "2.0.0"), (1, "3.0.0")] {
        expect(scene.lab, &format!("node ignore {}", scene.node(ignored)), &[]);
        scene.until(|status| waits_for(status, "NodeIgnored") || status["status"] == "complete")?;
        scene.edit(version(number))?;
        if ignored == 1 {
            expect(scene.lab, &format!("node unignore {}", scene.node(0)), &[]);
        }
        scene.until(|status| status["nodeStatus"][scene.node(1 - ignored)] == "complete")?;
    }
    anyhow::ensure!(roll_back().contains("It leaves 1 node with later packages alone"));
    expect(scene.lab, &format!("node unignore {}", scene.node(1)), &[]);
    scene.until(|status| status["rollback"]["finished"] == true)?;
    scene.why(1)?.run("refit retry")?;
    scene.until(|status| status["rollback"].is_null())
}

fn at_a_gate(scene: &Scene) -> Result<()> {
    let gated = |gates: Value| scene.start(json!({"gates": gates})).and_then(|()| scene.why(1));
    let scheduled = |schedule: Value| scene.start(json!({"schedule": schedule})).and_then(|()| scene.why(0));
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    match scene.reason {
        ApprovalRequired => gated(json!({"approveAfterBatches": [1]}))?.run("refit approve"),
        PrometheusGate => {
            let port = free_port();
            gated(json!({"prometheus": [{"url": format!("http://127.0.0.1:{port}"), "query": "up == 0"}]}))?
                .says("mend the cause")?;
            receive(std::net::TcpListener::bind(("127.0.0.1", port))?);
            Ok(())
        }
        ObjectGate => {
            let gate = json!({"apiVersion": "v1", "kind": "Node", "name": scene.node(0), "expression": "'ok' in object.metadata.labels"});
            gated(json!({"objects": [gate]}))?.says("mend the object")?;
            scene.change_node(0, json!({"metadata": {"labels": {"ok": ""}}}))
        }
        NodeConditionGate => {
            let remedy = gated(json!({"nodeConditions": [{"type": "Healthy", "status": "True"}]}))?;
            remedy.says(&format!("mend node {}", scene.node(0)))?;
            (0..2).try_for_each(|index| scene.set_condition(index, "Healthy", "True"))
        }
        Soak => gated(json!({"soak": "1h"}))?.edit("shorten gates.soak", json!({"gates": {"soak": "1s"}})),
        Freeze => scheduled(json!({"freezes": [{"from": now - 1.hour(), "until": now + 1.hour()}]}))?
            .edit("change the schedule", json!({"schedule": null})),
        _ => {
            let start = (now + 6.hours()).strftime("%M %H * * *").to_string();
            scheduled(json!({"windows": [{"start": start, "duration": "1h"}]}))?
                .edit("change the schedule", json!({"schedule": null}))
        }
    }
}

fn behind_others(scene: &Scene) -> Result<()> {
    let unbatched = |config: Value| json!({"interruptionBudget": null, "updateConfig": config});
    let behind_the_first = |spec: Value| {
        scene.set_fate(0, Fate::Hang);
        scene.start(spec)?;
        scene.until(|status| status["nodePriority"][scene.node(0)].is_string())?;
        scene.why(1)?.says(&format!("wait for {}", scene.node(0)))?.run("refit why")?;
        scene.set_fate(0, Fate::Succeed);
        Ok(())
    };
    match scene.reason {
        MaxUnavailable => {
            scene.set_condition(1, "Ready", "False")?;
            scene.start(unbatched(json!({"maxUnavailable": 1})))?;
            scene.why(0)?.says("bring the named nodes back")?;
            scene.set_condition(1, "Ready", "True")
        }
        FailureDomain => {
            behind_the_first(unbatched(json!({"maxUnavailable": 2, "failureDomain": "kubernetes.io/hostname"})))
        }
        ControlPlane => {
            scene.change_node(0, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}))?;
            behind_the_first(unbatched(json!({"maxUnavailable": 2, "controlPlaneFirst": true})))
        }
        Budget => behind_the_first(unbatched(json!({"maxUnavailable": 1}))),
        Batch => {
            policy(scene, json!({"fixed": {}}))?;
            behind_the_first(under_its_policy(scene))
        }
        _ => behind_another_rollout(scene),
    }
}

fn behind_another_rollout(scene: &Scene) -> Result<()> {
    let metadata = json!({"metadata": {"name": format!("before-{}", scene.name())}});

    if scene.reason == EarlierRollout {
        let window = json!({"start": "0 0 29 2 *", "duration": "1m"});
        scene.lab.create(&with(scene.rollout(json!({"priority": 1, "schedule": {"windows": [window]}})), metadata))?;
        scene.start(json!({}))?;
        return scene.why(0)?.run("refit disable");
    }
    // A later rollout has a step running when this one comes to its reboot.
    let set_fate = |fate| scene.fates.lock().unwrap().insert("slow".into(), fate);
    set_fate(Fate::Hang);
    let mut later = with(scene.rollout(json!({"priority": 300})), metadata);
    later["spec"]["packages"] = json!({"slow": package(json!({}))});
    until_waiting(scene.lab, &scene.lab.create(&later)?, "StageRunning")?;
    scene.start(json!({}))?;
    scene.why(0)?.is_to_wait()?;
    set_fate(Fate::Succeed);
    Ok(())
}
