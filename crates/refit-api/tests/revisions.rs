//! Clusters store revisions: in approvals, rollbacks and histories. A spec must keep its revision in every release,
//! whatever fields are added. Add rows to these tables, and never change one.

use refit_api::Spec;
use serde_json::{Value, from_value, json};

fn revision(spec: Value) -> String {
    from_value::<Spec>(spec).unwrap().revision()
}

/// The revision of one package that has these fields beside the two that it must have.
fn revision_with(fields: &Value) -> String {
    let mut package = json!({"version": "1.0.0", "image": "localhost/demo"});
    for (key, value) in fields.as_object().unwrap() {
        package[key] = value.clone();
    }
    revision(json!({"packages": {"kernel": package}}))
}

#[track_caller]
fn assert_revisions(table: &[(&str, Value)]) {
    let mut changed = Vec::new();
    for (released, fields) in table {
        let now = revision_with(fields);
        if now != *released {
            changed.push(format!("{released} is now {now}: {fields}"));
        }
    }
    assert!(changed.is_empty(), "\n{}", changed.join("\n"));
}

#[test]
fn each_field_of_a_package_keeps_its_revision() {
    let from_secret = json!({"secretKeyRef": {"name": "s", "key": "k", "optional": true}});
    let amounts = json!({"cpuRequest": "500m", "cpuLimit": 2, "memoryRequest": "64Mi", "memoryLimit": "1Gi"});
    assert_revisions(&[
        ("a3fcc38564ba", json!({})),
        ("80965b6f8015", json!({"name": "kernel"})),
        ("b064483ae4b4", json!({"version": "v2.1"})),
        ("2a6acdf772c3", json!({"image": "localhost:5000/demo:old"})),
        ("cb6fd0060e06", json!({"containerSHA": format!("sha256:{}", "a".repeat(64))})),
        ("a366207d6aa8", json!({"agentImageOverride": "localhost/agent:1"})),
        ("4c5a5fc748a4", json!({"interrupt": {"type": "reboot"}})),
        ("ee7cb4cc946b", json!({"interrupt": {"type": "noop"}})),
        ("23144f8bb6de", json!({"interrupt": {"type": "restartAllServices"}})),
        ("754c0ad44579", json!({"interrupt": {"type": "service", "services": ["kubelet", "containerd"]}})),
        ("3aec89f5a8eb", json!({"configInterrupts": {"*.conf": {"type": "service", "services": ["cron"]}}})),
        ("d8adc4f7c1a1", json!({"configMap": {"b.conf": "x = \"1\"\n\tü\\", "a.conf": ""}})),
        ("e02dc6adfdc7", json!({"dependsOn": {"tools": "1.0.0"}})),
        ("0aa31202f16c", json!({"env": [{"name": "B", "value": "1"}, {"name": "A"}]})),
        ("68ab0b8e1974", json!({"env": [{"name": "A", "valueFrom": from_secret}]})),
        ("894f63f30925", json!({"resources": amounts})),
        ("cc4a421b48ce", json!({"gracefulShutdown": "46s"})),
        ("3e874a6c9a40", json!({"stageTimeout": "1h30m"})),
        ("90a291c22a39", json!({"uninstall": {"enabled": true}})),
        ("ac2b92499302", json!({"uninstall": {"enabled": true, "apply": true}})),
    ]);
}

#[test]
fn empty_values_and_other_spellings_keep_their_revisions() {
    assert_revisions(&[
        ("a3fcc38564ba", json!({"configMap": {}, "configInterrupts": {}, "dependsOn": {}, "env": []})),
        ("a3fcc38564ba", json!({"name": null, "interrupt": null, "resources": null, "uninstall": null})),
        ("f9592665e573", json!({"containerSHA": "", "agentImageOverride": ""})),
        ("4c5a5fc748a4", json!({"interrupt": {"type": "reboot", "services": []}})),
        ("26ddff7eb7b6", json!({"interrupt": {"type": "reboot", "services": ["unused"]}})),
        ("9840f8409b4d", json!({"env": [{"name": "A", "value": ""}]})),
        ("2a119da26f15", json!({"resources": {}})),
        ("3e874a6c9a40", json!({"stageTimeout": "90m"})),
        ("2c115d1c5624", json!({"stageTimeout": "0"})),
        ("ca63e756b484", json!({"gracefulShutdown": "1.5s"})),
        ("30ba418949bf", json!({"uninstall": {}})),
    ]);
}

/// Fields that are set together show their order.
#[test]
fn a_package_with_every_field_keeps_its_revision() {
    let every_field = json!({
        "name": "kernel",
        "containerSHA": format!("sha256:{}", "a".repeat(64)),
        "agentImageOverride": "localhost/agent:1",
        "interrupt": {"type": "service", "services": ["kubelet"]},
        "configInterrupts": {"a.conf": {"type": "reboot"}},
        "configMap": {"a.conf": "1"},
        "dependsOn": {"tools": "1.0.0"},
        "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"cpuRequest": "1", "cpuLimit": "2", "memoryRequest": "3Mi", "memoryLimit": "4Mi"},
        "gracefulShutdown": "1m",
        "stageTimeout": "2m",
        "uninstall": {"enabled": true, "apply": false},
    });
    assert_revisions(&[("4b4bcca31caa", every_field)]);
}

#[test]
fn a_host_package_keeps_its_revision() {
    let host = json!({
        "files": [{"path": "/a", "content": "b", "mode": "0600"}], "sysctl": {"vm.swappiness": "1"}, "modules": ["tun"],
        "apply": "c", "check": "d", "undo": "e",
    });
    let package = json!({"host": host, "skipIfChecksPass": true, "interrupt": {"type": "manual"}});
    assert_eq!(revision(json!({"packages": {"kernel": package}})), "470f715786ad");
}

#[test]
fn a_spec_with_no_packages_keeps_its_revision() {
    assert_eq!(revision(json!({})), "44136fa355b3");
}

#[test]
fn a_spec_with_several_packages_keeps_its_revision() {
    let package = json!({"version": "1.0.0", "image": "localhost/demo"});
    assert_eq!(revision(json!({"packages": {"tools": package, "kernel": package}})), "6caabab74b65");
}

#[test]
fn only_the_packages_go_into_a_revision() {
    let packages = json!({"kernel": {"version": "1.0.0", "image": "localhost/demo"}});
    let spec = json!({
        "packages": packages, "serial": true, "priority": 1, "interruptionBudget": {"count": 2},
        "nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "gates": {"soak": "1h"},
    });
    assert_eq!(revision(spec), revision_with(&json!({})));
}
