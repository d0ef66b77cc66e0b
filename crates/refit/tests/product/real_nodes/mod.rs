//! Real packages on nodes with systemd, a kubelet and containerd.

mod everyday;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::Scope;
use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, package, skyhook};
use refit_lab::{Client, Lab, RealNodes, conda_tool, output, repository};
use serde_json::{Value, json};

use crate::release;
use crate::support::*;

const NODES: [&str; 2] = ["node1", "node2"];

/// Two real clusters at once would starve each other on a small machine.
fn on_real_nodes(test: impl FnOnce(&Lab, &RealNodes) -> Result<()>) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    if let Some(obstacle) = RealNodes::obstacle() {
        return skip(&obstacle);
    }
    let _turn = TURN.lock();
    let lab = Lab::real(NODES.len())?;
    let nodes = lab.real_nodes.as_ref().unwrap();
    let unit = "[Service]\nExecStart=/bin/sh -c 'echo boot >>/boots'\n[Install]\nWantedBy=multi-user.target";
    each(nodes, &format!(": >/boots; echo \"{unit}\" >/etc/systemd/system/count.service; systemctl enable count"))?;
    test(&lab, nodes)
}

/// What the script prints on each node.
fn each(nodes: &RealNodes, script: &str) -> Result<Vec<String>> {
    NODES.iter().map(|node| Ok(nodes.shell(node, script)?.trim().into())).collect()
}

fn example(lab: &Lab, name: &str) -> Result<Value> {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&std::fs::read_to_string(repository().join("examples").join(name))?)?;
    lab.create_all(objects.clone()).map(|()| objects[0].clone())
}

#[test]
fn a_config_a_restart_and_a_reboot_go_over_two_nodes_under_a_budget() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        lab.install(refit_api::crds())?;
        nodes.load_package(Path::new(REFIT), &repository().join("examples/demo/package"), "localhost/demo")?;
        let web = objects::deployment("web", 3, json!({}));
        lab.create_all([web.clone(), objects::disruption_budget("web", 2)])?;
        lab.until_available(&web)?;
        let _operator = operator(lab, &[])?;
        let rollout = example(lab, "demo/rollout.yaml")?;
        let serves = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["containerStatuses"][0]["ready"] == true
        };
        for finished in 1..=2 {
            lab.until("another node is complete", || {
                assert!(
                    lab.list("/api/v1/namespaces/default/pods").iter().filter(serves).count() >= 2,
                    "below the budget"
                );
                lab.get(&Client::path_of(&rollout))["status"]["nodeCounts"]["complete"].as_u64() >= Some(finished)
            })?;
        }
        lab.until_complete(&rollout)?;
        assert_eq!(each(nodes, "cat /etc/refit-demo/motd /boots")?, ["Patched by Refitboot"; 2]);
        let mut numbers = each(nodes, "cat /etc/refit-demo/order")?;
        numbers.sort();
        assert_eq!(numbers, ["0", "1"]);
        assert!(each(nodes, "cat /etc/refit-demo/labels.json")?[1].contains("\"kubernetes.io/hostname\":\"node2\""));
        expect(
            lab,
            "package logs motd --skyhook demo --node node2",
            &["installed as node", "systemctl restart systemd-journald"],
        );
        let of_another_version =
            r#"cd /var/log/skyhook/demo/motd && set -- * && mkdir "$1"0 && echo stray >"$1"0/x.log"#;
        let not_utf8 = r#"printf 'caf\351\nthe end\n' >"$1"/x.log"#;
        nodes.shell("node2", &format!("{of_another_version} && {not_utf8}"))?;
        let logs = expect(lab, "package logs motd --skyhook demo --node node2", &["caf\u{fffd}\nthe end"]);
        assert!(!logs.contains("stray"), "{logs}");
        Ok(())
    })
}

/// This build is what an install from source gives: one program, which links the machine's libraries.
#[test]
fn a_first_change_takes_an_install_and_a_run() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        let registry = nodes.start_registry()?;
        let shell = |line: &str| output(nodes.on_network("bash")?.args(["-o", "pipefail", "-c", line, REFIT]));
        shell(&format!(r#""$0" install --image {registry}/absent | kubectl apply --server-side -f -"#))?;
        lab.until("status names the image", || refit(lab, "status").1.contains("cannot pull localhost:5000/absent"))?;

        shell(&format!(r#""$0" install --push {registry} | kubectl apply --server-side -f -"#))?;
        let said = shell(r#"timeout 240 "$0" run -y -l kubernetes.io/os=linux -- sh -c 'hostname | tee /changed'"#)?;
        assert!(NODES.iter().all(|node| said.contains(node)), "{said}");
        assert_eq!(each(nodes, "cat /changed")?, NODES);
        lab.until("nothing is amiss", || refit(lab, "status").1 == "No rollouts\n")
    })
}

#[test]
fn the_chart_runs_a_package_through_its_whole_life() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        // The images are those of a release archive.
        let (registry, unpacked) = (nodes.start_registry()?, lab.dir().join("images"));
        release::lay_out(lab.dir(), Path::new(REFIT))?;
        std::fs::copy(REFIT, unpacked.join("refit"))?;
        output(nodes.on_network(unpacked.join("refit"))?.args(["install", "--push", registry]))?;
        let second = lab.dir().join("second");
        output(lab.command("cp").arg("-r").arg(repository().join("examples/demo/package")).arg(&second))?;
        nodes.load_package(Path::new(REFIT), &second, "localhost/demo")?;
        std::fs::write(
            second.join("config.json"),
            std::fs::read_to_string(second.join("config.json"))?.replace("1.0.0", "2.0.0"),
        )?;
        nodes.load_package(Path::new(REFIT), &second, "localhost/demo")?;
        let manager = json!({
            "image": {"repository": format!("{registry}/refit")},
            "agent": {"repository": format!("{registry}/refit-agent")}, "env": {"imagePullPolicy": "IfNotPresent"},
        });
        std::fs::write(
            lab.dir().join("values.json"),
            json!({"controllerManager": {"replicas": 1, "manager": manager}}).to_string(),
        )?;
        let helm = || conda_tool("helm", "kubernetes-helm").map(|helm| lab.command(helm));
        let install = ["install", "refit", "--namespace=skyhook", "--create-namespace", "--wait", "--values"];
        output(helm()?.args(install).arg(lab.dir().join("values.json")).arg(repository().join("chart")))?;

        let motd = package(
            json!({"configMap": {"motd": "one"}, "interrupt": {"type": "reboot"}, "uninstall": {"enabled": true}}),
        );
        let rollout = skyhook("life", json!({"interruptionBudget": {"count": 1}, "packages": {"motd": motd}}));
        lab.create(&rollout)?;
        lab.until_status(&rollout, |status| status["completeNodes"] != "0/2")?;
        lab.until_complete(&rollout)?;
        let pod = &lab.list("/api/v1/namespaces/skyhook/pods?labelSelector=app.kubernetes.io/name%3Drefit")[0];
        assert!(pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0), "its own node has rebooted");
        for (change, script, expected) in [
            (
                json!({"version": "2.0.0", "interrupt": {"type": "noop"}}),
                "cat /etc/refit-demo/upgraded",
                "1.0.0 -> 2.0.0",
            ),
            (json!({"configMap": {"motd": "two"}}), "cat /etc/refit-demo/motd", "two"),
            (json!({"uninstall": {"apply": true}}), "ls /etc/refit-demo 2>/dev/null || cat /boots", "boot"),
        ] {
            edit(lab, &rollout, json!({"packages": {"motd": change}}))?;
            lab.until_complete(&rollout)?;
            assert_eq!(each(nodes, script)?, [expected; 2]);
        }
        let leases =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "labelSelector": {}, "expression": "true"});
        let gates = json!({"objects": [leases], "beforeFirstBatch": true});
        edit(lab, &rollout, json!({"gates": gates, "packages": {"motd": {"uninstall": {"apply": false}}}}))?;
        let held = until_waiting(lab, &rollout, "ObjectGate")?["message"].to_string();
        assert!(held.contains("may not list leases") && held.contains("rbac.gateResources"), "{held}");
        let right = r#"--set-json=rbac.gateResources=[{"apiGroups":["coordination.k8s.io"],"resources":["leases"]}]"#;
        output(
            helm()?
                .args(["upgrade", "refit", "--namespace=skyhook", "--reuse-values", right])
                .arg(repository().join("chart")),
        )?;
        lab.until_complete(&rollout)?;
        expect(lab, "version", &["Refit operator:\t0.1.0"]);
        assert!(lab.list("/api/v1/events").iter().any(|event| event["reason"] == "Apply"));
        output(helm()?.args(["uninstall", "refit", "--namespace=skyhook", "--wait"]))?;
        let kept = lab.get(&Client::path_of(&rollout));
        assert!(kept["spec"].is_object() && kept["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    })
}

/// `apt-get`, `kubeadm` and `nvidia-smi` are stand-ins that record their calls: the nodes have no network and no GPU.
#[test]
fn the_examples_run() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        lab.install(refit_api::crds())?;
        each(
            nodes,
            r#"cd /usr/local/sbin
            for p in apt-get kubeadm nvidia-smi; do printf '#!/bin/sh\necho "$*" >>/%s\n' $p >$p; chmod +x $p; done
            echo 'case $* in *confold*) rm /old ;; --simulate*) [ ! -e /old ] || echo Inst bash ;; esac' >>apt-get"#,
        )?;
        let labels = json!({
            "nvidia.com/gpu.present": "true", "nvidia.com/gpu.compute.major": "9",
            "eks.amazonaws.com/nodegroup": "workers",
        });
        NODES.iter().try_for_each(|node| {
            lab.merge(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"labels": labels}})).map(drop)
        })?;
        lab.merge(
            "/api/v1/nodes/node2",
            &json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}),
        )?;
        let _operator = operator(lab, &[])?;
        for (name, script, expected) in [
            ("sysctl", "sysctl -n net.ipv4.tcp_keepalive_time", ["300"; 2]),
            ("containerd", "systemctl show --value -p TasksMax containerd", ["32768"; 2]),
            ("kubeadm-upgrade", "cat /kubeadm", ["upgrade node", "upgrade apply --yes v1.34.3"]),
        ] {
            lab.until_complete(&example(lab, &format!("{name}.yaml"))?)?;
            assert_eq!(each(nodes, script)?, expected, "{name}");
        }

        lab.merge("/api/v1/nodes/node1", &json!({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": null}}}))?;
        lab.until_complete(&example(lab, "eks-node-group.yaml")?)?;
        assert_eq!(each(nodes, "wc -l </boots")?, ["0", "1"]);

        nodes.shell("node1", "touch /old")?;
        let updates = example(lab, "os-updates.yaml")?;
        edit(lab, &updates, json!({"schedule": {"windows": [{"start": "* * * * *", "duration": "1h"}]}}))?;
        lab.until_complete(&updates)?;
        assert_eq!(each(nodes, "grep -c confold /apt-get || :; wc -l </boots")?, ["1\n1", "0\n1"]);

        let taint = json!({"key": "example.com/gpu-generation", "value": "9", "effect": "NoSchedule"});
        lab.merge("/api/v1/nodes/node1", &json!({"spec": {"taints": [taint]}}))?;
        let pool = example(lab, "gpu-pool.yaml")?;
        assert_eq!(until_waiting(lab, &pool, "ApprovalRequired")?["count"], 1);
        assert_eq!(
            each(nodes, "cat /nvidia-smi 2>/dev/null | wc -l; wc -l </boots")?
                .iter()
                .filter(|seen| *seen == "1\n2")
                .count(),
            1
        );
        // An edit of the script reaches the node that has finished.
        let script = json!({"apply": "echo no such module; exit 7"});
        edit(lab, &pool, json!({"deploymentPolicy": null, "gates": null, "packages": {"driver": {"host": script}}}))?;
        lab.until_status(&pool, |status| status["nodeCounts"]["erroring"] == 2)?;
        lab.until("why shows the step's last lines", || refit(lab, "why node1").1.contains("no such module"))
    })
}

#[test]
fn a_missing_image_cordons_nothing_and_a_daemon_set_that_stays_down_stops_the_rollout() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        lab.install(refit_api::crds())?;
        nodes.load_package(Path::new(REFIT), &repository().join("examples/shell"), "localhost/shell")?;
        let mut plugin =
            objects::deployment("plugin", 1, json!({"volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]}));
        let container = &mut plugin["spec"]["template"]["spec"]["containers"][0];
        container["volumeMounts"] = json!([{"name": "etc", "mountPath": "/host"}]);
        container["readinessProbe"] =
            json!({"exec": {"command": ["test", "!", "-e", "/host/broken"]}, "periodSeconds": 1});
        plugin["kind"] = "DaemonSet".into();
        plugin["spec"].as_object_mut().unwrap().remove("replicas");
        lab.create(&plugin)?;
        lab.until("the DaemonSet is Ready", || lab.get(&Client::path_of(&plugin))["status"]["numberReady"] == 2)?;
        let _operator = operator(lab, &[])?;
        let driver = json!({"image": "localhost/absent", "configMap": {"apply.sh": "touch /etc/broken"}, "interrupt": {"type": "reboot"}});
        let rollout = skyhook(
            "r",
            json!({
                "interruptionBudget": {"count": 1}, "prePull": true, "verify": {"daemonSets": true, "timeout": "20s"},
                "packages": {"driver": package(driver)},
            }),
        );
        let cordons = || {
            Vec::from_iter(NODES.map(|node| lab.get(&format!("/api/v1/nodes/{node}"))["spec"]["unschedulable"] == true))
        };
        lab.create(&rollout)?;
        assert!(
            until_waiting(lab, &rollout, "ImagePullFailed")?["message"].to_string().contains("localhost/absent:1.0.0")
        );
        assert_eq!(cordons(), [false; 2]);

        edit(lab, &rollout, json!({"packages": {"driver": {"image": "localhost/shell"}}}))?;
        let failure = until_waiting(lab, &rollout, "VerificationFailed")?;
        assert!(failure["message"].to_string().contains("DaemonSet default/plugin is not Ready"), "{failure}");
        let is_first = Vec::from_iter(NODES.map(|node| failure["nodes"][0] == node));
        assert_eq!(cordons(), is_first);
        assert_eq!(Vec::from_iter(each(nodes, "cat /boots")?.iter().map(|boots| boots == "boot")), is_first);

        each(nodes, "rm -f /etc/broken")?;
        lab.until_status(&rollout, |status| status["completeNodes"] == "1/2").map(drop)
    })
}

/// As a GitOps tool would, until the value is dropped.
fn keep_applying<'s>(scope: &'s Scope<'s, '_>, lab: &'s Lab, manifest: &'s Mutex<Value>) -> Sender<()> {
    let (running, stopped) = channel();
    scope.spawn(move || {
        while stopped.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
            let manifest = manifest.lock().unwrap().clone();
            let path = Client::path_of(&manifest) + "?fieldManager=gitops&force=true";
            lab.send(http::Method::PATCH, &path, Some(("apply-patch+yaml", &manifest))).unwrap();
        }
    });
    running
}

/// Loads a version of the demo's package whose config step notes the version, and then runs `more`.
fn load_version(lab: &Lab, nodes: &RealNodes, version: &str, more: &str) -> Result<()> {
    let dir = lab.dir().join(version);
    output(lab.command("cp").arg("-r").arg(repository().join("examples/demo/package")).arg(&dir))?;
    let config = dir.join("config.json");
    std::fs::write(&config, std::fs::read_to_string(&config)?.replace("1.0.0", version))?;
    std::fs::write(dir.join("skyhook_dir/config.sh"), format!("#!/bin/sh\necho {version} >/version\n{more}\n"))?;
    nodes.load_package(Path::new(REFIT), &dir, "localhost/demo")
}

#[test]
fn a_bad_version_goes_back_by_itself_under_gitops_beside_a_dead_node() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        lab.install(refit_api::crds())?;
        for (version, more) in [("1.0.0", ""), ("2.0.0", "exit 1"), ("3.0.0", "")] {
            load_version(lab, nodes, version, more)?;
        }
        lab.create(&objects::with(objects::node(9), json!({"status": {"conditions": []}})))?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = json!({"url": format!("http://{}", listener.local_addr()?)});
        lab.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "skyhook"}}))?;
        let (messages, _operator) = (receive(listener), operator(lab, &[])?);
        lab.create(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "skyhook"}, "stringData": url,
        }))?;

        let rollout = skyhook(
            "r",
            json!({
                "interruptionBudget": {"count": 1}, "updateConfig": {"skipUnavailable": true}, "onFailure": "Rollback",
                "notifications": [{"secretRef": {"name": "s", "key": "url"}}], "packages": {"motd": package(json!({}))},
            }),
        );
        let manifest = Mutex::new(rollout.clone());
        let commit = |version: &str| manifest.lock().unwrap()["spec"]["packages"]["motd"]["version"] = version.into();
        let has = |status: &Value, list: &str| status["status"] == "complete" && status["packageList"] == list;
        std::thread::scope(|scope| {
            let _gitops = keep_applying(scope, lab, &manifest);
            lab.until_status(&rollout, |status| has(status, "motd:1.0.0") && status["completeNodes"] == "2/3")?;
            let written = each(nodes, "stat -c %y /version")?;

            commit("2.0.0");
            until_waiting(lab, &rollout, "StageFailed")?;
            let failed = each(nodes, "cat /version")?;
            let canary = failed.iter().position(|version| version == "2.0.0").unwrap();
            let logs: Vec<Value> = serde_json::from_str(&expect(lab, "package logs motd --rollout r -o json", &[]))?;
            let has_log = |node: usize, source: &str| {
                logs.iter().any(|log| log["node"] == NODES[node] && log[source].is_string())
            };
            assert!(has_log(canary, "pod") && has_log(1 - canary, "file"), "{logs:?}");
            lab.until_status(&rollout, |status| status["rollback"]["finished"] == true)?;
            assert_eq!(each(nodes, "cat /version")?, ["1.0.0"; 2]);
            assert_eq!(each(nodes, "stat -c %y /version")?[1 - canary], written[1 - canary]);
            let is_told = |words: &str| messages.lock().unwrap().iter().any(|message| message.contains(words));
            let story = ["StageFailed", "is rolled back: motd 2.0.0 -> 1.0.0", "the nodes are back"];
            lab.until("the notifications have told the story", || story.into_iter().all(is_told))?;
            expect(lab, "history --rollout r", &["gitops", "motd 1.0.0 -> 2.0.0", "rolledBack", "onFailure"]);
            expect(lab, &format!("history {}", NODES[canary]), &["failed", "rolled back: motd 2.0.0 -> 1.0.0"]);

            commit("3.0.0");
            lab.until_status(&rollout, |status| has(status, "motd:3.0.0") && status["rollback"].is_null())?;
            assert_eq!(each(nodes, "cat /version")?, ["3.0.0"; 2]);
            Ok(())
        })
    })
}
