//! `host` packages, checks, drift and the one-off commands. They share a cluster, as one takes a while to start.

use std::path::Path;

use anyhow::Result;
use refit_lab::objects::{self, nodewright, package, skyhook};
use refit_lab::{Lab, RealNodes, free_port, repository};
use serde_json::{Value, json};

use super::{NODES, each, example, on_real_nodes};
use crate::support::*;

#[test]
fn the_everyday_jobs_need_no_image() -> Result<()> {
    on_real_nodes(|lab, nodes| {
        lab.install(refit_api::crds())?;
        let metrics = free_port();
        let _operator = operator(lab, &[("METRICS_PORT", &format!("127.0.0.1:{metrics}"))])?;
        a_host_package_is_applied_repaired_rolled_back_and_uninstalled(lab, nodes, metrics)?;
        an_image_package_is_spared_where_it_matches_and_repaired(lab, nodes)?;
        a_command_runs_once_on_each_host(lab, nodes)?;
        a_sentinel_reboots_only_its_own_node_twice(lab, nodes)?;
        a_node_is_drained_rebooted_and_released(lab, nodes)
    })
}

fn until_each(lab: &Lab, nodes: &RealNodes, script: &str, expected: [&str; 2]) -> Result<()> {
    lab.until(&format!("{script} prints {expected:?}"), || each(nodes, script).is_ok_and(|seen| seen == expected))
}

fn a_host_package_is_applied_repaired_rolled_back_and_uninstalled(
    lab: &Lab,
    nodes: &RealNodes,
    metrics: u16,
) -> Result<()> {
    const LOOK: &str = r#"echo $(cat /etc/old) $(stat -c %a:%u /etc/old) $(sysctl -n net.ipv4.tcp_fin_timeout) \
        $(cat "/etc/a b/\$(new)" 2>/dev/null)"#;
    each(nodes, "echo mine >/etc/old; chown 7 /etc/old; chmod 640 /etc/old; sysctl -qw net.ipv4.tcp_fin_timeout=61")?;
    let old = |content: &str| json!({"path": "/etc/old", "content": content});
    let host = json!({
        "files": [old("one"), {"path": "/etc/a b/$(new)", "content": "$(HOME)"}],
        "sysctl": {"net.ipv4.tcp_fin_timeout": "33"}, "undo": "echo undone >/undone",
    });
    let after = json!({"host": {"apply": "cp /etc/old /seen", "check": "test -s /seen"}, "dependsOn": {"tuning": ""}});
    let packages = json!({"tuning": {"host": host, "uninstall": {"enabled": true}}, "after": after});
    let rollout = lab.create(&nodewright("tuning", json!({"drift": {"checkEvery": "5s"}, "packages": packages})))?;
    lab.until_complete(&rollout)?;
    assert_eq!(each(nodes, &format!("{LOOK} $(cat /seen)"))?, ["one 640:7 33 $(HOME) one"; 2]);

    nodes.shell("node2", "sysctl -qw net.ipv4.tcp_fin_timeout=9")?;
    let drift = lab.until_status(&rollout, |status| status["driftedNodes"] == 1)?["drift"].take();
    assert_eq!(drift, json!({"node2": "tuning: sysctl net.ipv4.tcp_fin_timeout: is 9, not 33"}));
    expect(lab, "why node2", &["is 9, not 33", "drift.repair"]);
    assert!(http_get(metrics, "/metrics").contains(r#"refit_drifted_nodes{rollout="tuning"} 1"#));
    edit(lab, &rollout, json!({"drift": {"repair": true}}))?;
    until_each(lab, nodes, LOOK, ["one 640:7 33 $(HOME)"; 2])?;

    edit(lab, &rollout, json!({"packages": {"tuning": {"host": {"files": [old("two")], "sysctl": null}}}}))?;
    lab.until_complete(&rollout)?;
    assert_eq!(each(nodes, &format!("{LOOK}; test ! -e '/etc/a b'"))?, ["two 640:7 61"; 2]);
    expect(lab, "rollback tuning -y", &["earlier files and settings go back"]);
    lab.until_complete(&rollout)?;
    assert_eq!(each(nodes, LOOK)?, ["one 640:7 33 $(HOME)"; 2]);

    remove(lab, &rollout)?;
    assert_eq!(
        each(nodes, &format!("{LOOK} $(cat /undone) $(ls /etc/sysctl.d | grep refit)"))?,
        ["mine 640:7 61 undone"; 2]
    );
    Ok(())
}

fn an_image_package_is_spared_where_it_matches_and_repaired(lab: &Lab, nodes: &RealNodes) -> Result<()> {
    nodes.load_package(Path::new(REFIT), &repository().join("examples/shell"), "localhost/shell")?;
    nodes.shell("node1", "echo already >/marker")?;
    let files = json!({"config.sh": "echo applied >/marker", "config-check.sh": "test -e /marker"});
    let marker = package(json!({"image": "localhost/shell", "configMap": files, "skipIfChecksPass": true}));
    let spec = json!({"drift": {"checkEvery": "5s", "repair": true}, "packages": {"marker": marker}});
    let rollout = lab.create(&skyhook("image", spec))?;
    assert_eq!(lab.until_complete(&rollout)?["run"]["outcomes"], json!({"alreadyMatched": 1, "succeeded": 1}));
    assert_eq!(each(nodes, "cat /marker")?, ["already", "applied"]);
    nodes.shell("node1", "rm /marker")?;
    until_each(lab, nodes, "cat /marker", ["applied"; 2])?;
    remove(lab, &rollout)
}

fn a_command_runs_once_on_each_host(lab: &Lab, nodes: &RealNodes) -> Result<()> {
    let refit_run = |options: &[&str], script: &str| {
        let mut command = lab.command(REFIT);
        let output = command.args(["run", "-y", "node.*"]).args(options).args(["--", "sh", "-c", script]).output()?;
        anyhow::Ok((output.status.code(), String::from_utf8(output.stdout)?))
    };
    let same = refit_run(&[], "echo \"it's $((1 + 1))\"")?;
    assert_eq!(same, (Some(0), "== node1, node2 (2 nodes): exit code 0\nit's 2\n".into()));

    let script = r#"echo ran >>/ran; [ "$REFIT_NODE_NAME" = node1 ] || { seq 1000000; exit 3; }"#;
    let (code, text) = refit_run(&["-o", "json"], script)?;
    let results: Vec<Value> = serde_json::from_str(&text)?;
    assert_eq!((code, &results[0]), (Some(1), &json!({"node": "node1", "exitCode": 0, "output": ""})));
    let output = results[1]["output"].as_str().unwrap();
    assert_eq!((&results[1]["exitCode"], output.lines().last()), (&json!(3), Some("1000000")));
    assert!(output.len() < 70_000 && output.contains("bytes left out"), "{} bytes", output.len());
    assert_eq!(each(nodes, "cat /ran")?, ["ran"; 2]);
    expect(lab, "history node2", &["refit run: exit code 3"]);
    Ok(())
}

fn a_sentinel_reboots_only_its_own_node_twice(lab: &Lab, nodes: &RealNodes) -> Result<()> {
    let rollout = example(lab, "kured.yaml")?;
    edit(lab, &rollout, json!({"drift": {"checkEvery": "5s"}}))?;
    lab.until_complete(&rollout)?;
    for boots in ["1", "2"] {
        nodes.shell("node2", "touch /var/run/reboot-required")?;
        until_each(lab, nodes, "wc -l </boots", ["0", boots])?;
        assert_eq!(lab.until_complete(&rollout)?["run"]["cause"], "repair");
    }
    remove(lab, &rollout)
}

fn a_node_is_drained_rebooted_and_released(lab: &Lab, nodes: &RealNodes) -> Result<()> {
    let web = lab.create(&objects::deployment("web", 2, json!({})))?;
    lab.until_available(&web)?;
    let cordons = || NODES.map(|node| lab.get(&format!("/api/v1/nodes/{node}"))["spec"]["unschedulable"] == true);
    expect(lab, "drain node1 -y", &["node1 (1 node): drained"]);
    // A pod whose containers have ended is listed until the kubelet has cleaned up.
    let alive = "spec.nodeName%3Dnode1,status.phase!%3DSucceeded,status.phase!%3DFailed";
    assert_eq!(json!(lab.list(&format!("/api/v1/namespaces/default/pods?fieldSelector={alive}"))), json!([]));
    expect(lab, "reboot node1 -y", &["node1 (1 node): rebooted"]);
    assert_eq!((each(nodes, "wc -l </boots")?, cordons()), (vec!["1".into(), "2".into()], [true, false]));
    expect(lab, "release node1", &["verified and given back"]);
    assert_eq!(cordons(), [false; 2]);
    assert!(lab.list("/apis/nodewright.nvidia.com/v1alpha1/nodewrights").is_empty());
    Ok(())
}
