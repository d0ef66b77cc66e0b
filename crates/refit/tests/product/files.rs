//! `lint` and `plan` on files alone.

use std::fs;
use std::process::Command;

use anyhow::Result;
use refit_lab::objects::{self, disruption_budget, rebooting, skyhook, with};
use refit_lab::{on_path, output, repository};
use serde_json::{Value, json};

use crate::support::{REFIT, policy_of, run, skip};

const MANIFEST: &str = "apiVersion: skyhook.nvidia.com/v1alpha1\nkind: Skyhook\nmetadata:\n  name: r\n\
    spec:\n  packages:\n    pkg:\n      image: i\n      version: '1.2'\n";

fn lint(input: &[u8]) -> (i32, String) {
    run(Command::new(REFIT).args(["lint", "-"]), input)
}

/// The manifest, with these fields in place of its package's.
fn with_package(fields: &str) -> String {
    MANIFEST.replace("image: i\n      version: '1.2'", fields)
}

#[test]
fn manifests_are_read_however_they_were_saved() {
    let object = skyhook("r", json!({})).to_string();
    let utf16: Vec<u8> =
        format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let table = [
        (format!("\u{feff}{MANIFEST}").into_bytes(), 1),
        (utf16, 1),
        (
            format!("---\n# nothing\n---\n{MANIFEST}---\nkind: Namespace\napiVersion: v1\n---\n{MANIFEST}")
                .into_bytes(),
            2,
        ),
        (format!("{{\"kind\": \"List\",\n\t\"items\": [{object}, {object}]}}").into_bytes(), 2),
        (format!("{MANIFEST}---\nkind: ConfigMap\napiVersion: v1\ndata: {{a: b, a: c}}").into_bytes(), 1),
        (b"{apiVersion: skyhook.nvidia.com/v1alpha1, kind: SkyhookList, items: [{metadata: {name: r}}]}".into(), 1),
        (format!("{object}\n{object}\n{object}").into_bytes(), 3),
    ];
    for (input, count) in table {
        let (code, text) = lint(&input);
        assert!(code == 0 && text.starts_with(&format!("{count} object")), "{text}");
    }
}

#[test]
fn errors_name_the_line_the_field_and_the_cause() {
    let laughs = (1..30)
        .fold("a0: &a0 [x, x]\n".to_owned(), |text, i| format!("{text}a{i}: &a{i} [*a{0}, *a{0}, *a{0}]\n", i - 1));
    let table = [
        (
            MANIFEST.replace("image", "imgae"),
            "<stdin>:8: spec.packages.pkg.imgae: unknown field; did you mean image?\n    8 |       imgae: i\n",
        ),
        (
            MANIFEST.replace("'1.2'", "1.2"),
            "<stdin>:9: spec.packages.pkg.version: must be a string, but YAML reads it as 1.2",
        ),
        (
            MANIFEST.replace("kind: Skyhook", "kind: SkyHook"),
            "<stdin>:2: kind: \"SkyHook\" is not a kind of skyhook.nvidia.com; did you mean Skyhook?",
        ),
        (
            format!("{MANIFEST}      dependsOn: {{pkg: '1.2'}}"),
            "<stdin>:10: spec.packages.pkg.dependsOn: dependency cycle: pkg -> pkg",
        ),
        (
            format!("{MANIFEST}      configMap: {{a: b}}\n      configInterrupts: {{'*.conf': {{type: noop}}}}"),
            "<stdin>:11: spec.packages.pkg.configInterrupts.*.conf: matches no key",
        ),
        (
            format!("{MANIFEST}  schedule: {{timeZone: Mars/Base}}"),
            "<stdin>:10: spec.schedule.timeZone: \"Mars/Base\" is not a time zone",
        ),
        (
            format!("{MANIFEST}  schedule: {{windows: [{{start: 0 25 * * *, duration: 1h}}]}}"),
            "spec.schedule.windows[0].start: cron line",
        ),
        (
            format!(
                "{MANIFEST}  gates:\n    objects: [{{apiVersion: v1, kind: Node, name: m, expression: 1 < self.a}}]"
            ),
            "<stdin>:11: spec.gates.objects[0].expression: line 1, column 5: self is not known",
        ),
        (
            format!("{MANIFEST}  drainConfig: {{rules: [{{action: Leave, podSelector: {{matchLabels: {{app: }}}}}}]}}"),
            "spec.drainConfig.rules[0].podSelector.matchLabels.app: a label has no value",
        ),
        (with_package("host: {files: [{path: etc/a, content: b}]}"), ":8: spec.packages.pkg.host.files[0].path: "),
        (with_package("host: {files: [{path: /a/../b, content: b}]}"), ":8: spec.packages.pkg.host.files[0].path: "),
        (with_package("host: {files: [{path: /sys/a, content: b}]}"), "host.files[0].path: belongs to the kernel"),
        (with_package("host: {files: [{path: /a/zz-refit_b, content: b}]}"), "a name that Refit keeps"),
        (with_package("host: {files: [{path: /a, content: b, mode: '999'}]}"), "host.files[0].mode: "),
        (with_package("host: {files: [{path: /a, content: b, mode: 0644}]}"), "host.files[0].mode: must be a string"),
        (
            with_package("host: {sysctl: {a.b: '1'}}\n    two:\n      host: {sysctl: {a/b: '2'}}"),
            ":10: spec.packages.two.host.sysctl.a/b: /proc/sys/a/b is claimed by spec.packages.pkg.host.sysctl.a.b too",
        ),
        (
            with_package("host: {files: [{path: /a, content: b}, {path: /a/b, content: c}]}"),
            "host.files[1].path: needs /a as a folder",
        ),
        (format!("{MANIFEST}      host: {{}}"), ":8: spec.packages.pkg.image: "),
        (with_package("version: '1.2'"), "spec.packages.pkg.image: "),
        (format!("{MANIFEST}      image: again"), "<stdin>:10: "),
        (format!("{MANIFEST}\t bad: ["), "<stdin>:10: "),
        ("[".repeat(100_000), "<stdin>:1: "),
        (laughs, "<stdin>:"),
        ("#".repeat(17 << 20), "larger than the limit of 16 MiB"),
    ];
    for (input, expected) in table {
        let (code, text) = lint(input.as_bytes());
        assert!(code == 1 && text.contains(expected), "{expected}\n{text}");
    }
}

#[test]
fn a_long_key_over_many_items_costs_no_more_than_their_sum() {
    let (key, items) = ("k".repeat(100_000), |item: &str| [item; 20_000].join(","));
    let fields = ["env", "configMap", "unknown"]
        .into_iter()
        .flat_map(|field| ["1", r#"{"name": "="}"#].map(|item| (field, item)));
    for (field, item) in fields {
        let package = format!(r#"{{"image": "i", "version": "1", "{field}": [{}]}}"#, items(item));
        let manifest =
            MANIFEST.replace("pkg:\n      image: i\n      version: '1.2'", &format!("? {key}\n    : {package}"));
        // The limit on its data ends a program that would take the product.
        let limited = ["-c", r#"ulimit -d 1500000; exec "$0" lint -"#, REFIT];
        let (code, text) = run(Command::new("sh").args(limited), manifest.as_bytes());
        assert!(code == 1 && text.len() < 100 * manifest.len(), "{field} {item}: exit {code}, {} bytes", text.len());
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    for (input, expected) in [
        (format!("{MANIFEST}      interrupt: {{type: reboot}}"), "warning: spec.packages: an interrupt with no limit"),
        (
            format!("{MANIFEST}      interrupt: {{type: service}}"),
            ":10: warning: spec.packages.pkg.interrupt: names no",
        ),
        (format!("{MANIFEST}  drainConfig: {{rules: [{{action: Wait}}]}}"), "rules[0]: matches every pod, also"),
        (format!("{MANIFEST}  drainConfig: {{rules: [{{action: Evict}}, {{action: Wait}}]}}"), "after it never count"),
        (format!("{MANIFEST}  interruptionBudget:\n    count:"), ":11: warning: spec.interruptionBudget.count: has no"),
        (format!("{MANIFEST}  interruptionBudget: {{count: 010}}"), ":10: warning: 010 is read as octal, which is 8"),
        (format!("{MANIFEST}      <<: {{version: '1.3'}}"), ":10: warning: this merge overrides version above it"),
        (format!("{MANIFEST}  gates: {{beforeFirstBatch: true}}"), "beforeFirstBatch: does nothing"),
        (
            policy_of(1, json!({"linear": {"failureThreshold": 1}})).to_string(),
            "spec.default.strategy.linear.failureThreshold: stops nothing once half",
        ),
        (format!("{MANIFEST}      configMap: {{apply.sh: a}}"), "configMap.apply.sh: an edit of this will not run"),
        (
            with_package("skipIfChecksPass: true\n      host: {modules: [a], apply: b}"),
            "host.apply: an edit of this will not reach",
        ),
        (with_package("host: {apply: '#!/bin/bash'}"), "host.apply: is run by /bin/sh"),
        (with_package("host: {apply: a}\n  drift: {checkEvery: 1h}"), "spec.drift: does nothing"),
        (
            [
                with_package("host: {sysctl: {a.b: '1'}}"),
                with_package("host: {sysctl: {a.b: '2'}}").replace(": r", ": s"),
            ]
            .join("---\n"),
            "/proc/sys/a/b",
        ),
        (MANIFEST.replace("image: i", "image: i:1.3"), ":8: warning: spec.packages.pkg.image: the tag 1.3 is dropped"),
    ] {
        let (code, text) = lint(input.as_bytes());
        assert!(code == 0 && text.contains(expected), "{expected}\n{text}");
    }
}

#[test]
fn files_are_named_with_or_without_f_and_a_folder_stands_for_its_manifests() {
    let refit = |words: &str| run(Command::new(REFIT).args(words.split(' ')).current_dir(repository()), b"");
    assert_eq!(refit("lint -f examples/sysctl.yaml examples/demo"), (0, "2 objects checked: no errors\n".into()));
    let taints = json!([{"key": "special", "effect": "NoSchedule"}]);
    let nodes = json!([objects::node(0), with(objects::node(1), json!({"spec": {"taints": taints}}))]);
    let mut plan = Command::new(REFIT);
    plan.args(["plan", "examples/sysctl.yaml", "--snapshot", "-"]).current_dir(repository());
    let (code, text) = run(&mut plan, nodes.to_string().as_bytes());
    assert!(code == 0 && text.contains("stays short of complete by 1 node"), "{text}");
    assert_eq!(refit("lint").0, 1);
}

#[test]
fn no_item_of_a_snapshot_is_lost_for_want_of_a_kind() {
    // They are more than are parsed at a time.
    let pods = (0..2000).map(|index| with(owned(&format!("web{index}"), 7, json!({})), json!({"kind": ""})));
    let with_a_number = Value::from_iter(pods.clone().chain([json!(7)]));
    let pods = Value::from_iter(pods);
    let table = [
        (format!(r#"{{"kind": "PodList", "items": {pods}}}"#), 0, "pods run on nodes that are not known"),
        (format!(r#"{{"items": {pods}, "kind": "PodList"}}"#), 0, "pods run on nodes that are not known"),
        (format!(r#"{{"items": {pods}, "kind": "List"}}"#), 1, "<stdin>: an item has no kind: number 1 of its list"),
        (
            format!(r#"{{"kind": "PodList", "items": {with_a_number}}}"#),
            1,
            "an item is not a Kubernetes object: number 2001 of its list",
        ),
    ];
    for (list, code, message) in table {
        let mut plan = Command::new(REFIT);
        plan.args(["plan", "examples/sysctl.yaml", "--snapshot", "-"]).current_dir(repository());
        let (found, text) = run(&mut plan, format!("{}{list}", objects::node(0)).as_bytes());
        assert!(found == code && text.contains(message), "{message}: {text}");
    }
}

fn owned(name: &str, node: usize, spec: Value) -> Value {
    let owner = json!([{"kind": "ReplicaSet", "name": name.trim_end_matches(char::is_numeric), "controller": true}]);
    let pod = objects::pod(name, &objects::node_name(node));
    with(
        pod,
        json!({
            "metadata": {"ownerReferences": owner}, "spec": with(json!({"fieldOfTheFuture": 1}), spec),
            "status": {"phase": "Running"},
        }),
    )
}

fn plan(spec: Value, items: Vec<Value>, format: &str) -> Result<(i32, String)> {
    let snapshot = tempfile::NamedTempFile::new()?;
    fs::write(&snapshot, json!({"kind": "List", "items": items}).to_string())?;
    let manifest = skyhook("r", with(json!({"packages": rebooting()}), spec)).to_string();
    Ok(run(
        Command::new(REFIT).args(["plan", "-f", "-", "-o", format, "--snapshot"]).arg(snapshot.path()),
        manifest.as_bytes(),
    ))
}

fn troubled(text: &str) -> (Value, Vec<Value>) {
    let big = json!({"containers": [{"resources": {"requests": {"cpu": 7}}}]});
    let mut items: Vec<_> = (0..4).map(objects::node).collect();
    items.extend([
        with(objects::node(4), json!({"spec": {"taints": [{"key": text, "effect": "NoSchedule"}]}})),
        owned("big1", 0, big.clone()),
        owned("big2", 1, big.clone()),
        owned("big3", 2, big),
        owned("db", 0, json!({})),
        owned("twice", 1, json!({})),
        owned("job", 3, json!({})),
        owned(text, 2, json!({"schedulerName": text})),
        disruption_budget("db", 1),
        disruption_budget("twice", 0),
        with(disruption_budget("twice", 0), json!({"metadata": {"name": "again"}})),
    ]);
    (
        json!({
            "interruptionBudget": {"count": 2}, "podNonInterruptLabels": {"matchLabels": {"app": "job"}},
            "gates": {"soak": "5m"},
        }),
        items,
    )
}

#[test]
fn a_plan_names_blockers_and_what_would_clear_them() -> Result<()> {
    let (spec, items) = troubled("odd");
    let (code, text) = plan(spec, items, "json")?;
    let plan: Value = serde_json::from_str(&text)?;
    let reasons = |list: &str| {
        plan[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|f| f["reason"].as_str().unwrap())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        (code, Vec::from_iter(reasons("blockers"))),
        (3, vec!["DisruptionBudget", "MultipleDisruptionBudgets", "NoPlacement", "NonInterruptPod"])
    );
    assert_eq!(
        (Vec::from_iter(reasons("warnings")), Vec::from_iter(reasons("skipped"))),
        (vec!["AllReplicas", "Unpredictable"], vec!["TaintNotTolerated"])
    );
    assert_eq!(
        (&plan["batches"][1]["nodes"], &plan["batches"][1]["holds"][0]["reason"]),
        (&json!(["node-02", "node-03"]), &json!("Soak"))
    );
    assert!(
        ["smaller budget of 1", "request 7 cpu"].iter().all(|part| plan["advice"].to_string().contains(part)),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_plan_knows_which_pods_a_surge_or_a_wait_gets_past() -> Result<()> {
    let metadata = json!({
        "labels": {"pod-template-hash": "h"}, "ownerReferences": [{"kind": "ReplicaSet", "name": "db-h", "controller": true}],
    });
    let pod = with(owned("db", 0, json!({})), json!({"metadata": metadata}));
    let wait = |timeout: Value| json!({"disableEviction": true, "rules": [{"action": "Wait", "timeout": timeout}]});
    for (drain, strategy, blocker) in [
        (json!({"surge": true}), "RollingUpdate", Value::Null),
        (json!({"surge": true}), "Recreate", json!("DisruptionBudget")),
        (wait(json!("1h")), "Recreate", Value::Null),
        (wait(Value::Null), "Recreate", json!("DrainRule")),
    ] {
        let deployment =
            with(objects::deployment("db", 1, json!({})), json!({"spec": {"strategy": {"type": strategy}}}));
        let deployment = with(deployment, json!({"metadata": {"namespace": "default"}}));
        let items = vec![objects::node(0), objects::node(1), pod.clone(), deployment, disruption_budget("db", 1)];
        let (_, text) = plan(json!({"interruptionBudget": {"count": 1}, "drainConfig": drain}), items, "json")?;
        assert_eq!(serde_json::from_str::<Value>(&text)?["blockers"][0]["reason"], blocker, "{drain} {text}");
    }
    Ok(())
}

#[test]
fn a_plan_goes_past_what_holds_the_whole_rollout() -> Result<()> {
    let dead = with(objects::node(2), json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    let frozen = json!({"freezes": [{"from": "2020-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z"}]});
    let spec =
        json!({"updateConfig": {"maxUnavailable": 1}, "schedule": frozen, "drainConfig": {"loadBalancerWait": "1m"}});
    let (code, text) = plan(spec, vec![objects::node(0), objects::node(1), dead, owned("lost", 9, json!({}))], "text")?;
    let expected = [
        "2 nodes in 2 batches, 1 skipped",
        "node-02 (not Ready)",
        "waits, Freeze",
        "waits, LoadBalancerWait",
        "not known: node-09",
    ];
    assert!(code == 3 && expected.iter().all(|part| text.contains(part)), "{text}");
    let (code, text) =
        plan(json!({"interruptionBudget": {"count": 2}}), (0..600).map(objects::node).collect(), "text")?;
    assert!(code == 0 && text.lines().count() < 40, "{text}");
    assert_eq!(plan(json!({"deploymentPolicy": "absent"}), vec![objects::node(0)], "text")?.0, 1);
    assert!(
        plan(json!({}), vec![owned("a", 0, json!({"overhead": {"cpu": "1K"}}))], "text")?
            .1
            .contains("Pod \"a\": spec.overhead.cpu")
    );
    Ok(())
}

#[test]
fn a_plan_says_what_checks_and_a_manual_interrupt_leave_open() -> Result<()> {
    let kernel = json!({"skipIfChecksPass": true, "interrupt": {"type": "manual"}});
    let spec = json!({
        "interruptionBudget": {"count": 1}, "drift": {"checkEvery": "1h"}, "packages": {"kernel": kernel},
    });
    let (code, text) = plan(spec, vec![objects::node(0), objects::node(1)], "text")?;
    let expected = ["2 nodes in 2 batches", "waits, AwaitingRelease", "skips its steps", "is checked every 1h"];
    assert!(code == 0 && expected.iter().all(|part| text.contains(part)), "{text}");
    Ok(())
}

#[test]
fn hostile_text_stays_text_in_the_page() -> Result<()> {
    let Some(chromium) = on_path("chromium") else { return skip("needs chromium") };
    let hostile = "\"><script>document.title='owned'</script><img src=x onerror=document.title='owned'>";
    let (spec, mut items) = troubled(hostile);
    items[0]["metadata"]["labels"][objects::ZONE] = hostile.into();
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("plan.html"), plan(spec, items, "html")?.1)?;
    let mut browser = Command::new(chromium);
    browser.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --dump-dom"
            .split(' '),
    );
    browser
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
    let page = output(browser.arg(dir.path().join("plan.html")))?;
    assert!(
        page.contains("<title>Plan: r</title>")
            && page.matches("&lt;script&gt;").count() >= 3
            && !page.contains("<script")
            && !page.contains("<img")
    );
    assert!(page.find("<h2>Blockers").unwrap() < page.find("<h2>Timeline").unwrap() && page.contains("spare cpu"));
    Ok(())
}

fn describe(schema: &Value, path: &str, rows: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (item, suffix) = match (field.get("items"), field.get("additionalProperties")) {
            (Some(item), _) => (item, "[]"),
            (_, Some(item)) => (item, ".*"),
            _ => (field, ""),
        };
        let choices = item["enum"].as_array().map(|words| {
            words.iter().filter_map(Value::as_str).filter(|w| !w.is_empty()).collect::<Vec<_>>().join(", ")
        });
        let kind = choices.unwrap_or(item["type"].as_str().unwrap_or("integer or string").into());
        let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let default =
            field.get("default").map_or(if required { "required" } else { "" }.into(), |value| format!("`{value}`"));
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
        *rows += &format!("| `{path}{name}{suffix}` | {kind} | {default} | {meaning} |\n");
        // These are Kubernetes' own types, or described elsewhere.
        let opaque = [
            "nodeAffinity",
            "nodeSelectors",
            "podNonInterruptLabels",
            "selector",
            "valueFrom",
            "conditions",
            "nodeState",
        ];
        let repeated = path == "compartments[]." && item["type"] == "object";
        if !(opaque.contains(&name.as_str()) || repeated) {
            describe(item, &format!("{path}{name}{suffix}."), rows);
        }
    }
}

#[test]
fn the_reference_is_generated_from_the_types() -> Result<()> {
    let mut page = "# Resource reference\n\n\
        Generated from the Rust types by `UPDATE=1 cargo test the_reference`. \
        Both API groups, `skyhook.nvidia.com/v1alpha1`\n\
        and `nodewright.nvidia.com/v1alpha1`, have the same fields. \
        `[]` is an item of a list and `.*` a value of a map.\n"
        .to_owned();
    let [rollout, policy] = [0, 1].map(|index| refit_api::Kind::ALL[index].schema());
    for (title, schema, part) in [
        ("Skyhook and NodeWright", rollout, "spec"),
        ("Skyhook and NodeWright", rollout, "status"),
        ("DeploymentPolicy", policy, "spec"),
    ] {
        page += &format!("\n## {title}: {part}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
        describe(&schema["properties"][part], "", &mut page);
    }
    let path = repository().join("docs/reference.md");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, &page)?;
    }
    assert!(fs::read_to_string(path)? == page, "run: UPDATE=1 cargo test the_reference");
    Ok(())
}
