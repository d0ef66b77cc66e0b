//! Jobs under the real scheduler and Job controller.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{self, rebooting, skyhook};
use refit_lab::{Client, Parts};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_job_stops_once_and_fails_only_if_the_plan_has_said_so() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 0)?;
    lab.create_all((0..12).map(objects::gpu_node))?;
    let ignores = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let jobs = [
        objects::training_job("brittle", 3, json!({"backoffLimit": 0})),
        objects::training_job("patient", 3, json!({"backoffLimitPerIndex": 0, "podFailurePolicy": ignores})),
        objects::training_job("sturdy", 3, json!({"backoffLimitPerIndex": 1})),
    ];
    let status = |job: &Value| lab.get(&Client::path_of(job))["status"].take();
    for job in &jobs {
        lab.create(job)?;
        lab.until("the job runs", || status(job)["ready"] == 3)?;
    }
    let snapshot = lab.dir().join("snapshot.json");
    std::fs::write(&snapshot, expect(&lab, "snapshot", &[]))?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 3}, "packages": rebooting()}));
    let plan = |more: &[&str]| -> Result<Value> {
        let mut plan = lab.command(REFIT);
        plan.args(["plan", "-f", "-", "-o", "json"]).args(more);
        Ok(serde_json::from_str(&run(&mut plan, rollout.to_string().as_bytes()).1)?)
    };
    let fate =
        |job: &str, fails: bool| json!({"job": format!("default/{job}"), "nodes": 3, "restarts": 1, "fails": fails});
    let planned = plan(&["--snapshot", snapshot.to_str().unwrap()])?;
    assert_eq!(planned["jobs"], json!([fate("brittle", true), fate("patient", false), fate("sturdy", false)]));

    kubelet.set_pace(Duration::from_millis(300));
    lab.create(&rollout)?;
    let seconds_per_node = lab.until_complete(&rollout)?["secondsPerNode"].take();
    let journal = kubelet.journal();
    assert_eq!(Vec::from_iter(journal.job_stops.values().map(|batches| batches.len())), [1, 1, 1]);
    assert_eq!(journal.cordoned.len(), 4);
    lab.until("one job has failed", || status(&jobs[0])["conditions"].to_string().contains("BackoffLimitExceeded"))?;
    lab.until("the others run again", || jobs[1..].iter().all(|job| status(job)["ready"] == 3))?;

    let mut next = rollout.clone();
    next["spec"]["packages"]["kernel"]["version"] = "2.0.0".into();
    let (_, text) = run(lab.command(REFIT).args(["plan", "-f", "-"]), next.to_string().as_bytes());
    let expected =
        ["kernel 2.0.0: from 1.0.0 on 12 nodes; interrupt: reboot".into(), format!("at {seconds_per_node}s a node")];
    assert!(expected.iter().all(|part| text.contains(part)), "{text}");
    Ok(())
}
