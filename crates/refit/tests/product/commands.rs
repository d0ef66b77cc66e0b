//! Skyhook's commands, and Refit's own for seeing a rollout.

use anyhow::Result;
use refit_lab::objects::{ZONE, nodewright, package, skyhook, with};
use refit_lab::{Client, Fate, Lab, Parts, on_path};
use serde_json::{Value, json};

use crate::support::*;

fn plugin(lab: &Lab, name: &str, words: &str, input: &str) -> (i32, String) {
    let link = lab.dir().join(name);
    _ = std::os::unix::fs::symlink(REFIT, &link);
    run(lab.command(link).args(words.split(' ')), input.as_bytes())
}

#[test]
fn commands_read_and_steer_a_rollout() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 3)?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": {"foo": package(json!({}))}}));
    kubelet.set_fate(|work| if work.node == "node-01" { Fate::Fail } else { Fate::Succeed });
    lab.create(&rollout)?;
    let (code, lines) = refit(&lab, "watch r");
    assert!(code == 3 && lines.contains("StageFailed (node-01)"), "{lines}");
    assert_eq!(refit(&lab, "watch --keep-going --timeout 1s").0, 4);
    expect(&lab, "status", &["1/3 complete", "At work     node-01", "Time left"]);
    expect(
        &lab,
        "why node-01",
        &["container foo-init exited with 1", "refit package rerun foo --rollout r --node node-01"],
    );
    expect(&lab, "why node-02", &["the batch under way finishes first"]);
    let table =
        "NODE     STATUS    PACKAGES\n----     ------    --------\nnode-00  complete  1/1\nnode-01  ERRORING  0/1\n";
    expect(
        &lab,
        "node list --skyhook r",
        &["Skyhook: r\nSummary: 2 nodes (1 complete, 1 erroring, 0 in progress)", table],
    );
    let rows: Value = serde_json::from_str(&expect(&lab, "node status node-00|ode-01 -o JSON", &[]))?;
    let entry = json!({
        "name": "foo", "version": "1.0.0", "stage": "config", "state": "complete", "restarts": 0,
        "image": "localhost/demo",
    });
    assert_eq!(
        rows,
        json!([{
            "nodeName": "node-00", "skyhookName": "r", "status": "complete", "packagesComplete": 1, "packagesTotal": 1,
            "packages": [entry],
        }])
    );
    assert_eq!(expect(&lab, "node status nothing -o json", &[]), "[]\n");
    expect(&lab, "package status foo --skyhook r -o wide", &["Packages: foo:1.0.0", "RESTARTS", "apply   erroring"]);
    expect(&lab, "package status foo --nodewright r -o yaml", &["nodeName: node-01"]);
    // A simulated kubelet serves no logs.
    let (code, logs) = refit(&lab, "package logs foo --skyhook r");
    assert!(
        code == 1 && logs.contains("Container: foo-init [Exit: 1], Node: node-01 <==") && logs.contains("node-00"),
        "{logs}"
    );
    assert!(plugin(&lab, "kubectl-nodewright", "node status", "").1.contains("RUNTIME-REQUIRED-CORDON"));
    assert!(plugin(&lab, "kubectl-skyhook", "--version", "").1.starts_with("Skyhook plugin: v"));
    expect(&lab, "version", &["Refit operator:\tunknown ("]);
    for wrong in [
        "node status (",
        "node list",
        "status -o xml",
        "status absent",
        "status --context absent",
        "status --as nobody",
        "reset r",
        "approve r",
    ] {
        assert_eq!(refit(&lab, wrong).0, 1, "{wrong}");
    }

    let paused =
        || lab.get(&Client::path_of(&rollout))["metadata"]["annotations"]["skyhook.nvidia.com/pause"] == "true";
    assert!(plugin(&lab, "kubectl-skyhook", "pause r", "yes\n").0 == 0 && !paused());
    assert!(plugin(&lab, "kubectl-skyhook", "pause r --dry-run", "y\n").0 == 0 && !paused());
    assert!(plugin(&lab, "kubectl-skyhook", "pause r", "Y\n").1.contains("Skyhook \"r\" paused") && paused());
    lab.until_status(&rollout, |status| status["status"] == "paused")?;
    expect(&lab, "status", &["1/3 complete"]);
    expect(&lab, "resume r --dry-run", &["would be resumed"]);
    assert!(plugin(&lab, "kubectl-refit", "resume r", "yes\n").1.contains("resumed") && !paused());
    expect(&lab, "node ignore node-01 typo", &["1 node(s)", "warning: no node matches \"typo\""]);
    lab.until_status(&rollout, |status| status["completeNodes"] == "2/3")?;
    kubelet.set_fate(|_| Fate::Succeed);
    expect(&lab, "node unignore node-0.", &[]);
    lab.until_complete(&rollout)?;

    let runs_after = |words: &str, count: usize| -> Result<Vec<String>> {
        let before = kubelet.journal().done.len();
        expect(&lab, words, &["Successfully"]);
        lab.until("the pods have run", || kubelet.journal().done.len() >= before + count)?;
        lab.until("the nodes are complete", || expect(&lab, "node list --skyhook r", &[]).contains("(3 complete"))?;
        Ok(kubelet.journal().done[before..]
            .iter()
            .map(|work| format!("{} {} {}", work.node, work.modes[0], work.order))
            .collect())
    };
    expect(&lab, "reset r --dry-run", &["node-02", "No changes"]);
    assert_eq!(runs_after("package rerun foo --skyhook r --node node-02 --stage config -y", 1)?, ["node-02 config 2"]);
    assert_eq!(runs_after("update-state r foo 1.0.0 apply complete --node node-00 -y", 1)?, ["node-00 config 0"]);
    lab.merge(&node_path(1), &json!({"metadata": {"annotations": {"skyhook.nvidia.com/nodeState_r": "{oops"}}}))?;
    assert_eq!(runs_after("node reset node-01 --skyhook r -y", 1)?, ["node-01 apply 1"]);
    lab.until_complete(&rollout)?;
    expect(&lab, "dp reset r -y", &[]);
    let status = lab.until_status(&rollout, |status| status["nodeOrderOffset"].is_null())?;
    assert_eq!(status["compartmentStatuses"]["__default__"]["batchState"], json!({"currentBatch": 1}));
    lab.create(&refit_lab::objects::node(3))?;
    lab.until_status(&rollout, |status| status["completeNodes"] == "4/4")?;
    assert_eq!(kubelet.journal().done.last().unwrap().order, 3, "numbers stay taken");
    lab.delete(&node_path(3))?;
    let numbers: Vec<_> = runs_after("reset r -y", 3)?.iter().map(|run| run[8..].to_owned()).collect();
    assert_eq!(numbers, ["apply 0", "apply 1", "apply 2"]);
    Ok(())
}

#[test]
fn a_newcomer_is_told_what_is_missing() -> Result<()> {
    let lab = Lab::bare(Parts::ApiServer)?;
    expect(&lab, "status", &["the CRDs are not installed"]);
    lab.install(refit_api::crds())?;
    let spec = json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "packages": {"foo": package(json!({}))}});
    let rollout = skyhook("kernel", spec);
    lab.create_all([refit_lab::objects::node(0), rollout.clone()])?;
    assert!(refit(&lab, "watch kernal").1.contains("not found; the cluster has kernel"));
    assert!(!expect(&lab, "status", &["is it running?"]).contains("complete"));

    let process = operator(&lab, &[("LEADER_ELECTION", "true")])?;
    expect(&lab, "watch", &["0/0 nodes complete; it selects no node"]);
    lab.create(&skyhook("second", json!({"priority": 300, "packages": {"foo": package(json!({}))}})))?;
    lab.until("the second rollout is at work", || expect(&lab, "status second", &[]).contains("At work"))?;
    assert!(!expect(&lab, "status second", &[]).contains("seems to be down"));
    process.signal(rustix::process::Signal::TERM)?;
    lab.until("the operator exits", || process.has_exited())?;
    expect(&lab, "why node-00", &["the operator seems to be down"]);
    Ok(())
}

#[test]
fn why_and_the_map_put_nodes_in_the_operators_compartments() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 39)?;
    let compartment = |name: &str, zones: &[&str], strategy: Value| {
        let selector = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]});
        json!({"name": name, "selector": selector, "budget": {"count": 1}, "strategy": strategy})
    };
    // Both select zone-a, and the more cautious one gets it.
    let compartments = [
        compartment("bold", &["zone-a", "zone-b"], json!({"linear": {}})),
        compartment("canary", &["zone-a"], json!({"fixed": {"failureThreshold": 1}})),
    ];
    let spec = json!({"compartments": compartments, "default": {"budget": {"count": 13}, "strategy": {"linear": {}}}});
    kubelet.set_fate(|work| match work.node.as_str() {
        "node-00" => Fate::Fail,
        "node-01" => Fate::Hang,
        _ => Fate::Succeed,
    });
    let rollout = skyhook("r", json!({"deploymentPolicy": "p", "packages": {"foo": package(json!({}))}}));
    lab.create_all([with(skyhook("p", spec), json!({"kind": "DeploymentPolicy"})), rollout.clone()])?;
    until_waiting(&lab, &rollout, "RolloutStopped")?;
    lab.until_status(&rollout, |status| status["completeNodes"] == "13/39")?;
    // The status names only the first ten nodes of a wait, and these are not among them.
    expect(&lab, "why node-36", &["(RolloutStopped)"]);
    expect(&lab, "why node-37", &["(Batch)"]);

    let Some(script) = on_path("script") else { return skip("needs script, for a terminal") };
    let shows = |flags: &str, rows: [&str; 3]| {
        let watch = format!("\"$REFIT\" watch --keep-going --timeout 1s {flags}");
        let mut command = lab.command(&script);
        command.args(["-qc", &watch, "/dev/null"]).env("REFIT", REFIT).env("NO_COLOR", "1").env("TERM", "xterm");
        lab.until("the map is drawn", || {
            let screen = run(&mut command, b"").1.split_whitespace().collect::<Vec<_>>().join(" ");
            rows.iter().all(|row| screen.contains(row))
        })
    };
    shows("", ["__default__ ■■■■■■■■■■■■■ ", "bold s············ ", "canary X············ "])?;
    shows(&format!("--by {ZONE}"), ["zone-a X·", "zone-b s·", "zone-c ■■"])
}

#[test]
fn a_snapshot_holds_no_secrets() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let mut pod = refit_lab::objects::pod("web", "node-00");
    pod["metadata"]["annotations"] = json!({"note": "hush"});
    pod["spec"]["containers"][0] =
        json!({"name": "main", "image": "hush", "args": ["hush"], "env": [{"name": "A", "value": "hush"}]});
    pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    lab.create(&pod)?;
    let by_kubectl =
        |format: &str| run(lab.kubectl().unwrap().args(["get", "nodes,pods,pdb,pv,pvc,ns", "-A", "-o", format]), b"").1;
    let own = [expect(&lab, "snapshot", &["web"]), expect(&lab, "snapshot -o yaml", &["web"])];
    assert!(own.iter().all(|snapshot| !snapshot.contains("hush")));
    let manifest = refit_lab::repository().join("examples/eks-node-group.yaml");
    lab.merge(&node_path(0), &json!({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "workers"}}}))?;
    for snapshot in
        [expect(&lab, "snapshot", &[]), expect(&lab, "snapshot -o yaml", &[]), by_kubectl("json"), by_kubectl("yaml")]
    {
        let (code, text) =
            run(lab.command(REFIT).args(["plan", "--snapshot", "-", "-f"]).arg(&manifest), snapshot.as_bytes());
        assert!(
            code == 0 && text.contains("EmptyDir: default/web on node-00") && text.contains("NoController"),
            "{text}"
        );
    }
    Ok(())
}

#[test]
fn logs_go_by_exact_name_and_a_reset_lifts_an_orphaned_cordon() -> Result<()> {
    let (process, kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    kubelet.set_fate(|_| Fate::Hang);
    let interrupting = package(json!({"interrupt": {"type": "noop"}}));
    let rollout = skyhook("r", json!({"packages": {"foo": interrupting, "foo-bar": interrupting}}));
    lab.create(&rollout)?;
    let logs = |package: &str| refit(&lab, &format!("package logs {package} --skyhook r")).1;
    lab.until("all pods run", || {
        ["foo", "foo-bar"].iter().all(|package| logs(package).matches("==> Pod").count() == 2)
    })?;
    assert!(!logs("foo").contains("foo-bar"));

    drop(process);
    lab.merge(&Client::path_of(&rollout), &json!({"metadata": {"finalizers": null}}))?;
    remove(&lab, &rollout)?;
    grant(&lab, "get,list", "nodes,skyhooks")?;
    lab.until(
        "a failed patch fails the command",
        || matches!(refit(&lab, "reset r -y --as user"), (1, text) if text.contains("2 nodes could not")),
    )?;
    assert!(is_cordoned(&lab, 0));
    expect(&lab, "reset r -y", &["2 node(s)"]);
    assert!(!is_cordoned(&lab, 0) && !is_cordoned(&lab, 1));
    Ok(())
}

#[test]
fn a_reset_lifts_no_cordon_of_a_rollout_that_the_user_may_not_read() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    kubelet.set_fate(|_| Fate::Fail);
    let rollout = nodewright("r", json!({"packages": {"foo": package(json!({"interrupt": {"type": "reboot"}}))}}));
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "StageFailed")?;
    lab.merge(
        &Client::path_of(&rollout),
        &json!({"metadata": {"annotations": {"nodewright.nvidia.com/pause": "true"}}}),
    )?;
    lab.until_status(&rollout, |status| status["status"] == "paused")?;
    grant(&lab, "get,list,patch", "nodes,skyhooks")?;
    lab.until("the user has the rights", || refit(&lab, "reset r -y --as user").0 == 0)?;
    assert!(is_cordoned(&lab, 0));
    Ok(())
}
