//! The way back, and the history that tells of it.

use anyhow::Result;
use refit_lab::objects::{self, nodewright, package, rebooting, skyhook, with};
use refit_lab::{Client, Fate, Lab, Parts};
use serde_json::{Value, json};

use crate::support::*;

fn version(version: &str) -> Value {
    json!({"packages": {"kernel": {"version": version}}})
}

fn events(lab: &Lab, of: &str) -> Result<Vec<String>> {
    let entries: Vec<Value> = serde_json::from_str(&expect(lab, &format!("history {of} -o json"), &[]))?;
    Ok(entries.iter().map(|entry| entry["event"].as_str().unwrap().into()).collect())
}

#[test]
fn a_canary_goes_back_beside_a_dead_node_and_stays_when_the_manifest_is_applied_again() -> Result<()> {
    let large = |letter: &str| package(json!({"configMap": {"file": letter.repeat(600_000)}}));
    let extras = [json!({"kernel": {"uninstall": {"enabled": true}}}), json!({"aa": large("a"), "bb": large("b")})];
    for (index, extra) in extras.into_iter().enumerate() {
        let (lab, kubelet) = cluster_of((0..3).map(objects::node))?;
        set_condition(&lab, 2, "Ready", "False")?;
        let _operator = operator(&lab, &[])?;
        let rollout =
            nodewright("r", json!({"interruptionBudget": {"count": 1}, "packages": with(rebooting(), extra)}));
        lab.create(&rollout)?;
        lab.until_status(&rollout, |status| status["completeNodes"] == "2/3")?;
        edit(&lab, &rollout, with(version("2.0.0"), json!({"gates": {"approveAfterBatches": [1]}})))?;
        until_held(&lab, &rollout, "ApprovalRequired")?;

        expect(&lab, "rollback r -y", &["kernel: 2.0.0 -> 1.0.0", "1 node, within the budget: node-00"]);
        edit(&lab, &rollout, version("2.0.0"))?;
        let status = lab.until_status(&rollout, |status| status["rollback"]["finished"] == true)?;
        let installed =
            lab.get(&node_path(0))["metadata"]["annotations"]["nodewright.nvidia.com/nodeState_r"].to_string();
        assert!(installed.contains("kernel|1.0.0") && !installed.contains("kernel|2.0.0"), "{installed}");
        assert_eq!(json!(kubelet.journal().reboots), json!({"node-00": 3, "node-01": 1}), "case {index}");
        assert!(status["conditions"].to_string().contains("RolledBack"));
        expect(&lab, "status r", &["rolled back (by admin)", "kernel 2.0.0 -> 1.0.0"]);
        assert_eq!([refit(&lab, "watch r").0, refit(&lab, "rollback r -y").0], [3, 1]);

        // Git follows, although the package has uninstall.enabled.
        edit(&lab, &rollout, version("1.0.0"))?;
        lab.until_status(&rollout, |status| status["rollback"].is_null())?;
    }
    Ok(())
}

#[test]
fn history_tells_what_happened_and_who_did_it() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    let gates = json!({"approveAfterBatches": [1]});
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "gates": gates, "packages": rebooting()}));
    lab.create(&rollout)?;
    until_held(&lab, &rollout, "ApprovalRequired")?;
    expect(&lab, "approve r", &[]);
    lab.until_complete(&rollout)?;
    let until_noted =
        |event: &str| lab.until(event, || events(&lab, "--rollout r").unwrap().ends_with(&[event.into()]));
    until_noted("completed")?;
    kubelet.set_fate(|work| if work.resource_id.ends_with("2.0.0") { Fate::Fail } else { Fate::Succeed });
    lab.merge(&(Client::path_of(&rollout) + "?fieldManager=flux"), &json!({"spec": version("2.0.0")}))?;
    until_noted("failed")?;
    until_waiting(&lab, &rollout, "StageFailed")?;
    expect(&lab, "why node-00", &["or refit rollback r"]);
    expect(&lab, "rollback r -y", &[]);
    until_noted("rollbackFinished")?;

    let story = ["created", "approved", "completed", "edited", "failed", "rolledBack", "edited", "rollbackFinished"];
    assert_eq!(events(&lab, "--rollout r")?, story);
    expect(&lab, "history --rollout r", &["flux", "kernel 1.0.0 -> 2.0.0", "refit (admin)", "past batch 1"]);
    assert_eq!(events(&lab, "node-00")?, ["succeeded", "failed", "succeeded"]);
    assert_eq!(events(&lab, "node-01")?, ["succeeded"]);
    expect(&lab, "history node-00", &["flux", "rolled back: kernel 2.0.0 -> 1.0.0", "admin"]);
    assert!(refit(&lab, "history r").1.contains("refit history --rollout r"));
    Ok(())
}

#[test]
fn retry_lifts_a_rollback_only_once_it_has_finished() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    edit(&lab, &rollout, version("2.0.0"))?;
    lab.until_complete(&rollout)?;
    kubelet.set_fate(|_| Fate::Fail);
    expect(&lab, "rollback r -y", &[]);
    edit(&lab, &rollout, version("2.0.0"))?;
    until_waiting(&lab, &rollout, "StageFailed")?;
    kubelet.set_fate(|_| Fate::Hang);
    assert!(!expect(&lab, "retry r", &["to be tried again"]).contains("lifted"));
    until_waiting(&lab, &rollout, "StageRunning")?;
    assert!(refit(&lab, "retry r").1.contains("has not finished, so it stays"));
    kubelet.set_fate(|_| Fate::Succeed);
    lab.until_status(&rollout, |status| status["rollback"]["finished"] == true)?;
    expect(&lab, "retry r", &["the rollback is lifted"]);
    lab.until_status(&rollout, |status| status["status"] == "complete" && status["packageList"] == "kernel:2.0.0")
        .map(drop)
}

#[test]
fn why_offers_no_rollback_that_would_be_refused() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    kubelet.set_fate(|_| Fate::Fail);
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "StageFailed")?;
    assert!(!expect(&lab, "why node-00", &["refit retry"]).contains("rollback"));
    assert_eq!(refit(&lab, "rollback r -y").0, 1);
    Ok(())
}

#[test]
fn a_command_that_does_nothing_of_what_was_asked_fails_unless_it_runs_under_upstreams_name() -> Result<()> {
    let (_operator, _kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    lab.create(&skyhook("r", json!({"nodeSelectors": {"matchLabels": {"no": "node"}}, "packages": rebooting()})))?;
    let plugin = lab.dir().join("kubectl-skyhook");
    std::os::unix::fs::symlink(REFIT, &plugin)?;
    for words in [
        "pause r",
        "node ignore nobody",
        "node reset nobody --skyhook r -y",
        "reset other -y",
        "package rerun kernel --skyhook r --node nobody -y",
        "package logs kernel --skyhook r",
    ] {
        let as_upstream = run(lab.command(&plugin).args(words.split(' ')), b"");
        assert_eq!([refit(&lab, words).0, as_upstream.0], [1, 0], "{words}: {}", as_upstream.1);
    }
    Ok(())
}
