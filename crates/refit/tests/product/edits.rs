//! What the plan says of an edit that gives the nodes no step.

use anyhow::Result;
use refit_lab::objects::{package, skyhook, with};
use refit_lab::{Lab, Parts};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_plan_warns_of_edits_that_will_not_reach_the_hosts() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 1)?;
    let _operator = operator(&lab, &[])?;
    let packages = json!({
        "image": package(json!({"configMap": {"apply.sh": "one", "a.conf": "one"}})),
        "host": {"host": {"apply": "one"}},
    });
    let rollout = skyhook("r", json!({"packages": packages}));
    lab.until_complete(&lab.create(&rollout)?)?;

    let env = json!({"env": [{"name": "A", "value": "two"}]});
    for (packages, warning) in [
        (json!({}), None),
        (json!({"host": {"host": {"apply": "two"}}}), None),
        (
            json!({"host": {"host": {"apply": "two", "modules": ["m"]}, "skipIfChecksPass": true}}),
            Some("the apply script of host"),
        ),
        (json!({"host": env}), None),
        (json!({"image": {"configMap": {"a.conf": "two"}}}), None),
        (json!({"image": {"configMap": {"apply.sh": "two"}, "version": "2.0.0"}}), None),
        (json!({"image": {"configMap": {"apply.sh": "two"}}}), Some("the edit of apply.sh in image")),
        (json!({"image": {"image": "localhost/other"}}), Some("the new image of image")),
        (json!({"image": env}), Some("an edit of the packages' env")),
    ] {
        let edited = with(rollout.clone(), json!({"spec": {"packages": packages}}));
        let (_, text) = run(lab.command(REFIT).args(["plan", "-", "-o", "json"]), edited.to_string().as_bytes());
        let plan: Value = serde_json::from_str(&text)?;
        let found = plan["warnings"].as_array().unwrap().iter().find(|found| found["reason"] == "EditNotApplied");
        let message = found.and_then(|found| found["message"].as_str());
        assert_eq!(message.is_some(), warning.is_some(), "{packages}: {text}");
        assert!(message.unwrap_or_default().contains(warning.unwrap_or_default()), "{packages}: {text}");
    }
    Ok(())
}
