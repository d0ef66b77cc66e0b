//! What Helm and Argo CD make of a rollout's status.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use refit_lab::objects::{self, rebooting, skyhook};
use refit_lab::{Client, Fate, Lab, conda_tool, on_path, output, repository};
use serde_json::{Value, json};

use crate::support::*;

fn rollout(gates: Value) -> Value {
    skyhook("r", json!({"interruptionBudget": {"count": 1}, "gates": gates, "packages": rebooting()}))
}

#[test]
fn helm_waits_for_a_rollout_from_its_first_instant_until_it_is_complete() -> Result<()> {
    let (lab, kubelet) = cluster_of((0..2).map(objects::node))?;
    let chart = lab.dir().join("chart");
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(chart.join("Chart.yaml"), json!({"apiVersion": "v2", "name": "c", "version": "1.0.0"}).to_string())?;
    fs::write(chart.join("templates/rollout.yaml"), serde_saphyr::to_string(&rollout(json!({})))?)?;
    let helm = conda_tool("helm", "kubernetes-helm")?;
    let install = |timeout| {
        run(lab.command(&helm).args(["upgrade", "--install", "--wait", "--timeout", timeout, "c"]).arg(&chart), b"")
    };

    let (code, text) = install("5s");
    assert!(code != 0 && text.contains("InProgress"), "with no operator: {text}");
    let _operator = operator(&lab, &[])?;
    let (code, text) = install("150s");
    assert_eq!(code, 0, "{text}");
    assert_clean_reboots(&kubelet, 2, 1);
    Ok(())
}

/// As a Lua literal. Every byte of a string is written as its number.
fn lua(value: &Value) -> String {
    let text = |text: &str| format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>());
    match value {
        Value::Null => "nil".into(),
        Value::String(string) => text(string),
        Value::Array(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(lua)).join(",")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| format!("[{}]={}", text(name), lua(field)));
            format!("{{{}}}", Vec::from_iter(fields).join(","))
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn health(interpreter: &Path, lab: &Lab, rollout: &Value) -> Result<String> {
    let script = lab.dir().join("health.lua");
    let object = lua(&lab.get(&Client::path_of(rollout)));
    fs::write(&script, format!("obj = {object}\nio.write(dofile(arg[1]).status)"))?;
    output(Command::new(interpreter).arg(script).arg(repository().join("deploy/argocd-health.lua")))
}

#[test]
fn argo_cds_health_check_follows_a_rollout() -> Result<()> {
    let Some(interpreter) = on_path("lua5.1") else { return skip("needs lua5.1") };
    let (lab, kubelet) = cluster_of((0..2).map(objects::node))?;
    let rollout = rollout(json!({"approveAfterBatches": [1]}));
    let health = || health(&interpreter, &lab, &rollout);
    lab.create(&rollout)?;
    assert_eq!(health()?, "Progressing");

    kubelet.set_fate(|_| Fate::Fail);
    let _operator = operator(&lab, &[])?;
    lab.until_status(&rollout, |status| status["status"] == "erroring")?;
    assert_eq!(health()?, "Degraded");
    kubelet.set_fate(|_| Fate::Succeed);
    until_held(&lab, &rollout, "ApprovalRequired")?;
    assert_eq!(health()?, "Suspended");
    expect(&lab, "approve r", &[]);
    lab.until_complete(&rollout)?;
    assert_eq!(health()?, "Healthy");

    edit(&lab, &rollout, json!({"packages": {"kernel": {"dependsOn": {"kernel": "1.0.0"}}}}))?;
    lab.until_status(&rollout, |status| status["conditions"].to_string().contains("Stalled"))?;
    assert_eq!(health()?, "Degraded");
    Ok(())
}
