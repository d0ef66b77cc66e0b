//! Gates on a real Prometheus and on objects, rollback, and notifications.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use refit_lab::objects::{rebooting, skyhook, with};
use refit_lab::{Lab, Parts, Process, free_port, on_path};
use serde_json::{Value, json};

use crate::support::*;

fn secret(lab: &Lab, data: Value) -> Result<Value> {
    lab.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "skyhook"}, "stringData": data,
    }))
}

#[test]
fn a_firing_alert_stops_the_rollout_after_its_canary_and_rollback_restores_it() -> Result<()> {
    let Some(prometheus) = on_path("prometheus") else { return skip("needs prometheus") };
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 4)?;
    let (port, tls) = (free_port(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?);
    let rule = json!({"alert": "Broken", "expr": "vector(1)", "labels": {"severity": "critical"}});
    for (name, text) in [
        ("tls.crt", tls.cert.pem()),
        ("tls.key", tls.signing_key.serialize_pem()),
        ("web.yml", json!({"tls_server_config": {"cert_file": "tls.crt", "key_file": "tls.key"}}).to_string()),
        ("rules.yml", json!({"groups": [{"name": "g", "rules": [rule]}]}).to_string()),
        ("prometheus.yml", json!({"global": {"evaluation_interval": "1s"}, "rule_files": ["rules.yml"]}).to_string()),
    ] {
        std::fs::write(lab.dir().join(name), text)?;
    }
    secret(&lab, json!({"ca": tls.cert.pem()}))?;
    let gate = |query: &str| {
        json!({"prometheus": [{
            "url": format!("https://127.0.0.1:{port}"), "query": query, "caSecretRef": {"name": "s", "key": "ca"},
        }]})
    };
    let rollout = skyhook(
        "r",
        json!({
            "interruptionBudget": {"count": 1}, "packages": rebooting(), "gates": gate(r#"ALERTS{severity="a&b"}"#),
        }),
    );
    lab.create(&rollout)?;
    assert!(
        until_waiting(&lab, &rollout, "PrometheusGate")?["message"].to_string().contains("failed"),
        "an error holds"
    );

    let mut command = Command::new(prometheus);
    let paths = [("config.file", "prometheus.yml"), ("web.config.file", "web.yml"), ("storage.tsdb.path", "tsdb")];
    command.args(paths.map(|(flag, name)| format!("--{flag}={}", lab.dir().join(name).display())));
    let _prometheus = Process::start(
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")),
        &lab.dir().join("prometheus.log"),
    )?;
    lab.until_complete(&rollout)?;
    let ask = || {
        run(Command::new("curl").args(["-sk", &format!("https://127.0.0.1:{port}/api/v1/query?query=ALERTS")]), b"").1
    };
    lab.until("the alert fires", || ask().contains("firing"))?;
    edit(
        &lab,
        &rollout,
        json!({"gates": gate(r#"ALERTS{severity="critical"}"#), "packages": {"kernel": {"version": "2.0.0"}}}),
    )?;
    assert!(until_waiting(&lab, &rollout, "PrometheusGate")?["message"].to_string().contains("Broken"));
    expect(&lab, "rollback r -y", &["kernel: 2.0.0 -> 1.0.0", "1 node, within the budget: node-00"]);
    lab.until_complete(&rollout)?;
    let journal = kubelet.journal();
    assert_eq!(Vec::from_iter(journal.reboots.into_values()), [3, 1, 1, 1]);
    assert!(journal.done.last().unwrap().resource_id.ends_with("_kernel_1.0.0") && refit(&lab, "rollback r -y").0 == 1);
    Ok(())
}

#[test]
fn notifications_outlast_a_dead_endpoint_and_keep_their_url_secret() -> Result<()> {
    let (process, _kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    let (port, prometheus) = (free_port(), TcpListener::bind("127.0.0.1:0")?);
    secret(
        &lab,
        json!({
            "slack": format!("http://127.0.0.1:{port}/hush-slack"),
            "json": format!("http://127.0.0.1:{port}/hush-json"), "token": "sesame",
        }),
    )?;
    let targets = ["slack", "json"].map(|format| json!({"secretRef": {"name": "s", "key": format}, "format": format}));
    let query = json!({
        "url": format!("http://{}", prometheus.local_addr()?), "query": "up == 0",
        "bearerTokenSecretRef": {"name": "s", "key": "token"},
    });
    let queries = receive(prometheus);
    let gates = json!({"approveAfterBatches": [1], "prometheus": [query]});
    let rollout = skyhook(
        "r",
        json!({"interruptionBudget": {"count": 1}, "packages": rebooting(), "notifications": targets, "gates": gates}),
    );
    lab.create(&rollout)?;
    until_waiting(&lab, &rollout, "ApprovalRequired")?;
    expect(&lab, "approve r", &["approved past batch 1"]);
    lab.until_complete(&rollout)?;
    assert!(queries.lock().unwrap()[0].contains("authorization: Bearer sesame"));
    let messages = receive(TcpListener::bind(("127.0.0.1", port))?);
    lab.until("the messages arrive", || messages.lock().unwrap().len() == 6)?;
    let messages = messages.lock().unwrap().join("\n");
    assert!(
        ["start", "hold", "completion"]
            .iter()
            .all(|e| messages.contains(&format!("\"event\":\"{e}\"")) && messages.contains(&format!("Rollout r, {e}")))
    );
    assert!(process.log().contains("not delivered") && !process.log().contains("hush"));
    Ok(())
}

#[test]
fn an_empty_answer_with_a_warning_holds_even_the_first_batch() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let query = json!({"url": format!("http://{}", listener.local_addr()?), "query": "up == 0"});
    answer_with(listener, json!({"status": "success", "data": {"result": []}, "warnings": ["a store is down"]}));
    let rollout =
        skyhook("r", json!({"gates": {"prometheus": [query], "beforeFirstBatch": true}, "packages": rebooting()}));
    lab.create(&rollout)?;
    assert!(until_waiting(&lab, &rollout, "PrometheusGate")?["message"].to_string().contains("a store is down"));
    assert_eq!(kubelet.journal().pods, 0);
    Ok(())
}

#[test]
fn an_object_gate_says_what_holds_it() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    let health = |name: &str, state: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"of": "ceph"}}, "data": {"health": state}});
    lab.create_all([health("east", "OK"), health("west", "WARN")])?;
    let all = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"of": "ceph"}},
        "expression": "object.data.health == 'OK'",
    });
    let named = |name: &str| json!({"labelSelector": null, "namespace": "default", "name": name});
    let list = format!("{:?}", Vec::from_iter(0..99));
    // Patterns are dear, so this spends its budget long before the gate's time is up.
    let costly = format!("{list}.all(a, {list}.all(b, 'a'.matches('a')))");
    let rollout = skyhook("r", json!({"gates": {"objects": [all], "beforeFirstBatch": true}, "packages": rebooting()}));
    lab.create(&rollout)?;
    for (change, message) in [
        (json!({}), "ConfigMap default/west does not pass: object.data.health == 'OK'"),
        (named("north"), "ConfigMap default/north does not exist"),
        (json!({"labelSelector": {"matchLabels": {"of": "none"}}}), "no ConfigMap has the labels of=none"),
        (json!({"kind": "CephCluster", "apiVersion": "ceph.rook.io/v1"}), "no kind CephCluster in ceph.rook.io/v1"),
        (json!({"expression": "object.status.ok"}), "for ConfigMap default/east fails: No such key: status"),
        (json!({"expression": costly}), "too costly"),
        (json!({"expression": "object.data.health == "}), "spec.gates.objects[0].expression: line 1, column 23"),
    ] {
        edit(&lab, &rollout, json!({"gates": {"objects": [with(all.clone(), change)]}}))?;
        lab.until_status(&rollout, |status| status.to_string().contains(message))?;
    }
    assert_eq!(kubelet.journal().pods, 0);
    edit(&lab, &rollout, json!({"gates": {"objects": [with(all, named("west"))]}}))?;
    lab.merge("/api/v1/namespaces/default/configmaps/west", &health("west", "OK"))?;
    lab.until_complete(&rollout).map(drop)
}

#[test]
fn a_gate_on_a_metric_that_does_not_exist_is_warned_of() -> Result<()> {
    let Some(prometheus) = on_path("prometheus") else { return skip("needs prometheus") };
    let (_operator, _kubelet, lab) = cluster(Parts::ApiServer, 2)?;
    let rules = json!({"groups": [{"name": "g", "rules": [{"record": "gpu_errors", "expr": "vector(0)"}]}]});
    let config = json!({"global": {"evaluation_interval": "1s"}, "rule_files": ["rules.yml"]});
    std::fs::write(lab.dir().join("rules.yml"), rules.to_string())?;
    std::fs::write(lab.dir().join("prometheus.yml"), config.to_string())?;
    let (port, mut server) = (free_port(), Command::new(prometheus));
    let paths = [("config.file", "prometheus.yml"), ("storage.tsdb.path", "tsdb")];
    server.args(paths.map(|(flag, name)| format!("--{flag}={}", lab.dir().join(name).display())));
    let _server =
        Process::start(server.arg(format!("--web.listen-address=127.0.0.1:{port}")), &lab.dir().join("p.log"))?;

    let gate = json!({"url": format!("http://127.0.0.1:{port}"), "query": "gpu_errors > 0 or gpu_erorrs > 0"});
    let spec = json!({"interruptionBudget": {"count": 1}, "packages": rebooting(), "gates": {"prometheus": [gate]}});
    let (rollout, warning) = (skyhook("r", spec), "Prometheus has no metric gpu_erorrs, so");
    let plan = || run(lab.command(REFIT).args(["plan", "-f", "-"]), rollout.to_string().as_bytes()).1;
    lab.until("the plan warns of that metric alone", || plan().contains(warning))?;
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    let events = || json!(lab.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DUnknownMetric"));
    lab.until("the operator warns", || events().to_string().contains(warning))
}
