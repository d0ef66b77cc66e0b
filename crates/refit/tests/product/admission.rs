//! The API server validates by itself, and `refit lint` agrees with it.

use std::process::Command;

use anyhow::Result;
use refit_lab::objects::{self, nodewright, package, skyhook, with};
use refit_lab::{Client, Lab, Parts, conda_tool, output, repository};
use serde_json::{Value, json};

use crate::support::{REFIT, edit, run, upstream_manifests};

fn with_package(more: Value) -> Value {
    json!({"packages": {"pkg": package(more)}})
}

fn with_host(host: Value) -> Value {
    json!({"packages": {"pkg": {"host": host}}})
}

fn policy(spec: Value) -> Value {
    let default = json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}});
    with(skyhook("p", with(default, spec)), json!({"kind": "DeploymentPolicy"}))
}

fn bad_objects() -> Vec<(Value, &'static str)> {
    let compartment = |name: &str, zone: &str| {
        json!({
            "name": name, "selector": {"matchLabels": {"zone": zone}}, "budget": {"count": 1},
        })
    };
    let term = |test: Value| {
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [test]}],
        }}})
    };
    let specs = [
        (json!({"interruptionBudget": {"count": 1, "percent": 5}}), "not both"),
        (json!({"interruptionBudget": {"count": 1}, "deploymentPolicy": "p"}), "mutually exclusive"),
        (json!({"priority": 0}), "priority"),
        (json!({"nodeSelectors": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "value"),
        (json!({"podNonInterruptLabels": {"matchLabels": {"no good": "x"}}}), "label key"),
        (json!({"nodeSelectors": {"matchLabels": {"pool": null, "os": "linux"}}}), "a label has no value"),
        (term(json!({"key": "a", "operator": "Gt", "values": ["many"]})), "integer"),
        (json!({"additionalTolerations": [{"key": "a", "operator": "Gt", "value": "high"}]}), "integer"),
        (json!({"updateConfig": {"maxUnavailable": 1, "maxUnavailableValue": 1}}), "not both"),
        (json!({"updateConfig": {"maxUnavailableValue": 101, "usePercentage": true}}), "100"),
        (json!({"updateConfig": {"maxUnavailable": "0%"}}), "maxUnavailable"),
        (json!({"packages": {"pkg1": package(json!({}))}}), "package name"),
        (with_package(json!({"name": "other"})), "equal its key"),
        (with_package(json!({"version": "01.2"})), "version"),
        (with_package(json!({"version": "1.0.0+build"})), "version"),
        (json!({"packages": {"p".repeat(43): package(json!({"version": "1.0.0-abcdefghijklmnop"}))}}), "63 characters"),
        (with_package(json!({"gracefulShutdown": "soon"})), "gracefulShutdown"),
        (with_package(json!({"resources": {"cpuLimit": 1}})), "or none"),
        (with_package(json!({"uninstall": {"apply": true}})), "uninstall.apply requires uninstall.enabled"),
        (with_package(json!({"dependsOn": {"absent": "1"}})), "dependsOn"),
        (with_package(json!({"configInterrupts": {"absent": {"type": "noop"}}})), "configInterrupts"),
        (with_package(json!({"imag": "x"})), "unknown field"),
        (json!({"packages": {"pkg": {"version": "1"}}}), "image"),
        (json!({"packages": {"pkg": {"image": "x"}}}), "version"),
        (with_package(json!({"host": {}})), "a host package has no image"),
        (with_host(json!({"files": [{"path": "etc/x", "content": ""}]})), "files[0].path"),
        (with_host(json!({"files": [{"path": "/etc/../x", "content": ""}]})), "files[0].path"),
        (with_host(json!({"files": [{"path": "/x", "content": "", "mode": "0948"}]})), "files[0].mode"),
        (with_host(json!({"files": [{"path": "/x", "content": "", "mode": 420}]})), "files[0].mode"),
        (with_host(json!({"sysctl": {"vm.swappiness": "1\nkernel.panic = 1"}})), "vm.swappiness"),
        (with_host(json!({"modules": ["--force"]})), "modules[0]"),
        (json!({"drift": {"checkEvery": "0s"}}), "at least 1s"),
    ];
    let others = [
        (skyhook(&"n".repeat(54), json!({})), "53 characters"),
        (nodewright("r", with_package(json!({"image": "example.com/pkg:1.0.0"}))), "contains an inline tag"),
        (nodewright("r", with_package(json!({"image": "example.com/pkg@"}))), "contains an inline digest"),
        (policy(json!({"default": {"strategy": {"linear": {}}}})), "exactly one"),
        (policy(json!({"compartments": [compartment("a", "x"), compartment("a", "y")]})), "unique"),
        (policy(json!({"compartments": [compartment("a", "x"), compartment("b", "x")]})), "identical selectors"),
        (policy(json!({"compartments": [compartment("__default__", "x")]})), "reserved"),
    ];
    specs.into_iter().map(|(spec, cause)| (skyhook("r", spec), cause)).chain(others).collect()
}

#[test]
fn the_server_and_lint_refuse_the_same_manifests() -> Result<()> {
    let lab = Lab::bare(Parts::ApiServer)?;
    let crds = output(Command::new(REFIT).arg("crds"))?;
    lab.install(serde_saphyr::from_multiple(&crds)?)?;
    for (object, cause) in bad_objects() {
        let refusal = lab.create(&object).expect_err(cause).to_string();
        let (code, linted) = run(Command::new(REFIT).args(["lint", "-"]), object.to_string().as_bytes());
        assert!(refusal.contains(cause) && code == 1 && linted.contains(cause), "{object}\n{refusal}\n{linted}");
    }
    lab.create(&nodewright(
        "ported",
        with_package(json!({"image": "registry:5000/pkg", "resources": {"cpuLimit": 0}})),
    ))?;
    for (path, valid) in upstream_manifests() {
        let applied = run(lab.kubectl()?.args(["create", "--dry-run=server", "-f"]).arg(&path), b"");
        let linted = run(Command::new(REFIT).arg("lint").arg(&path), b"");
        assert!((applied.0 == 0, linted.0 == 0) == (valid, valid), "{}\n{}\n{}", path.display(), applied.1, linted.1);
    }
    Ok(())
}

#[test]
fn edits_cannot_strand_a_package_that_can_be_uninstalled() -> Result<()> {
    let (lab, _) = Lab::simulated(Parts::ApiServer, 0)?;
    let table = [
        (false, true, json!(null), Some("set uninstall.apply=true first")),
        (false, false, json!(null), None),
        (false, false, json!({"version": "1.9.0"}), Some("uninstall.enabled=true")),
        (false, true, json!({"version": "v1.10.0-rc.1"}), Some("downgraded")),
        (false, true, json!({"version": "2"}), None),
        (true, true, json!({"version": "1.9"}), Some("downgraded")),
        (true, false, json!({"version": "1.9"}), None),
        (true, true, json!({"version": "2"}), Some("being uninstalled")),
        (true, true, json!({"uninstall": {"apply": false}}), None),
    ];
    for (i, (apply, installed, change, refusal)) in table.into_iter().enumerate() {
        let rollout = skyhook(
            &format!("r{i}"),
            with_package(json!({"version": "1.10.0", "uninstall": {"enabled": true, "apply": apply}})),
        );
        lab.create(&rollout)?;
        let status = json!({"status": {"installedPackages": Vec::from_iter(installed.then_some("pkg|1.10.0"))}});
        lab.merge(&(Client::path_of(&rollout) + "/status"), &status)?;
        let result = edit(&lab, &rollout, json!({"packages": {"pkg": change}})).err().map(|error| error.to_string());
        assert!(
            result
                .as_ref()
                .zip(refusal)
                .map_or(result.is_some() == refusal.is_some(), |(got, want)| got.contains(want)),
            "case {i}: {result:?}"
        );
    }

    let mut render = Command::new(conda_tool("helm", "kubernetes-helm")?);
    render.args([
        "template",
        "-n",
        "x",
        "--kube-version",
        "1.34.0",
        "--set",
        "integerTaintKeys={sla}",
        "-s",
        "templates/integer-taints.yaml",
    ]);
    lab.create_all(serde_saphyr::from_multiple::<Value>(&output(render.arg(repository().join("chart")))?)?)?;
    let tainted = |index, key: &str, value: &str| {
        with(objects::node(index), json!({"spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}}))
    };
    let mut index = 2..;
    lab.until("the policy refuses a word", || {
        lab.create(&tainted(index.next().unwrap(), "sla", "high"))
            .is_err_and(|e| e.to_string().contains("taint sla must be an integer"))
    })?;
    lab.create_all([tainted(0, "sla", "950"), tainted(1, "other", "high")])
}
