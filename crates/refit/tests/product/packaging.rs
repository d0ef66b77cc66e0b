//! Packages, the agent and the chart.

use std::fs;
use std::process::Command;

use anyhow::Result;
use refit_lab::{RealNodes, conda_tool, on_path, output, repository};
use serde_json::{Value, json};

use crate::support::{REFIT, registry, run, skip};

#[test]
fn a_new_package_checks_builds_reproducibly_and_pushes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let refit = |words: &str| {
        run(Command::new(REFIT).args(words.split(' ')).current_dir(&dir).env("DOCKER_CONFIG", dir.path()), b"")
    };
    fs::write(dir.path().join("busybox"), "a stand-in")?;
    assert_eq!([refit("package new tune").0, refit("package new tune").0], [0, 1]);
    let build =
        || (refit("package build tune --busybox busybox"), fs::read(dir.path().join("tune-0.1.0.tar")).unwrap());
    let first = build();
    fs::File::open(dir.path().join("tune/config.json"))?.set_modified(std::time::UNIX_EPOCH)?;
    assert!(first.0.0 == 0 && first == build(), "{}", first.0.1);

    let dynamic = refit(&format!("package build tune --dry-run --arch {} --busybox /bin/sh", std::env::consts::ARCH));
    assert!(dynamic.1.contains("is not statically linked"), "{}", dynamic.1);

    // The password is "secret".
    fs::write(dir.path().join("htpasswd"), "user:$2b$04$K5FdK.OvpHb2l9PdRloyEeNbEDz0zCMoD87f17oCatGj6gon9iNLC\n")?;
    let login = json!({"auth": {"htpasswd": {"realm": "test", "path": dir.path().join("htpasswd")}}});
    let Some((registry, port)) = registry(dir.path(), login)? else { return skip("needs docker-registry") };
    let push = format!("package build tune --busybox busybox --push --tag 127.0.0.1:{port}/tune");
    assert!(matches!(refit(&push), (1, text) if text.contains("with no login")));
    fs::write(
        dir.path().join("config.json"),
        json!({"auths": {format!("127.0.0.1:{port}"): {"auth": "dXNlcjpzZWNyZXQ="}}}).to_string(),
    )?;
    let (code, pushed) = refit(&push);
    assert!(code == 0 && pushed.rsplit('@').next() == first.0.1.rsplit('@').next(), "{pushed}");
    let layered =
        refit(&format!("package build tune --base 127.0.0.1:{port}/tune:0.1.0 --push --tag 127.0.0.1:{port}/again"));
    assert_eq!(layered.0, 0, "{}", layered.1);
    fs::write(dir.path().join("tune/large"), vec![1; 5 << 20])?;
    assert_eq!(refit(&push).0, 0);
    let requests = registry.log();
    assert!(requests.contains("\"PUT /v2/") && !requests.contains("\"PATCH /v2/"), "some registries take no chunks");

    fs::remove_file(dir.path().join("tune/skyhook_dir/apply.sh"))?;
    let (code, text) = refit("package check tune");
    assert!(
        code == 1 && text.contains("tune/config.json:10: modes.apply[0].path: skyhook_dir/apply.sh does not exist"),
        "{text}"
    );
    Ok(())
}

#[test]
fn the_agent_is_static_and_small() -> Result<()> {
    let agent = RealNodes::static_agent()?;
    assert!(agent.metadata()?.len() < 3_000_000 && !run(Command::new("ldd").arg(&agent), b"").1.contains(".so"));
    Ok(())
}

#[test]
fn the_chart_and_refit_install_say_the_same() -> Result<()> {
    let (helm, dir) = (conda_tool("helm", "kubernetes-helm")?, tempfile::tempdir()?);
    output(Command::new(repository().join("deploy/render")).arg(REFIT).arg(dir.path()).env("HELM", &helm))?;
    let parse = |text: &str| serde_saphyr::from_multiple::<Value>(text).unwrap();
    for file in ["chart/crds/refit.yaml", "crates/refit/assets/install.yaml"] {
        let [fresh, stored] =
            [dir.path(), &repository()].map(|root| parse(&fs::read_to_string(root.join(file)).unwrap()));
        assert!(fresh == stored, "{file} is stale: deploy/render target/debug/refit");
    }
    let render = |more: &[&str]| {
        run(
            Command::new(&helm)
                .args(["template", "--kube-version", "1.34.0"])
                .arg(repository().join("chart"))
                .args(more),
            b"",
        )
    };
    let installed = parse(&output(Command::new(REFIT).args(["install", "-n", "ops"]))?);
    assert_eq!(installed[5..], parse(&render(&["-n", "ops"]).1));
    let installed = parse(&output(Command::new(REFIT).args(["install", "-n", "ops", "--pull-secret", "pull"]))?);
    let pod = |objects: &[Value]| {
        let mut pod = objects.iter().find(|one| one["kind"] == "Deployment").unwrap()["spec"]["template"].clone();
        pod["spec"]["containers"][0]["env"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        pod
    };
    assert_eq!(pod(&installed), pod(&parse(&render(&["-n", "ops", "--set", "imagePullSecret=pull"]).1)));
    let values = "controllerManager.manager.env.agentLogRoot=/logs,imagePullSecret=pull,limitRange=null,\
        monitoring.alerts=true,monitoring.dashboard=true";
    let (code, text) = render(&["-n", "ops", "--set", values]);
    assert!(
        code == 0
            && ["AGENT_LOG_ROOT", "IMAGE_PULL_SECRET", "PrometheusRule", "ServiceMonitor"]
                .iter()
                .all(|part| text.contains(part))
            && !text.contains("LimitRange")
    );
    assert_ne!(render(&["-n", "default"]).0, 0);

    let Some(promtool) = on_path("promtool") else { return skip("needs promtool") };
    let dashboard: Value = serde_json::from_slice(&fs::read(repository().join("chart/files/dashboard.json"))?)?;
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Value =
        targets.zip(0..).map(|(target, i)| json!({"record": format!("panel{i}"), "expr": target["expr"]})).collect();
    fs::write(dir.path().join("panels.yml"), json!({"groups": [{"name": "panels", "rules": rules}]}).to_string())?;
    output(
        Command::new(promtool)
            .args(["check", "rules"])
            .arg(repository().join("chart/files/alerts.yaml"))
            .arg(dir.path().join("panels.yml")),
    )
    .map(drop)
}

#[test]
fn skyhooks_values_work_or_say_what_to_change() -> Result<()> {
    let helm = conda_tool("helm", "kubernetes-helm")?;
    let (proxy, manager) = ("controllerManager.kubeRbacProxy.image.tag=v1", "controllerManager.manager");
    let table = [
        (format!("{manager}.image.repository=example.com/nvidia/skyhook/operator"), 1, "is Skyhook's operator"),
        (format!("{proxy},{manager}.image.tag=v0.15.0"), 1, "manager.image has Skyhook's tag v0.15.0"),
        (format!("{proxy},{manager}.agent.tag=v6.4.1"), 1, "manager.agent has Skyhook's tag v6.4.1"),
        (format!("{manager}.image.tag=v2"), 0, "\"refit:v2\""),
        ("useHostNetwork=true".into(), 0, "dnsPolicy: ClusterFirstWithHostNet"),
        ("fullnameOverride=ops".into(), 0, "serviceAccountName: ops"),
        ("controllerManager.serviceAccount.annotations.role=r".into(), 0, r#"{"role":"r"}"#),
        ("monitoring.serviceMonitor=true,monitoring.labels.release=stack".into(), 0, "\n    release: stack"),
    ];
    for (values, expected_code, expected) in table {
        let mut template = Command::new(&helm);
        template.args(["template", "--kube-version=1.34.0", "--namespace=ops", "--set", &values]);
        let (code, text) = run(template.arg(repository().join("chart")), b"");
        assert!(code == expected_code && text.contains(expected), "{values}\n{text}");
        assert_eq!(text.contains(" name: refit\n"), code == 0 && !values.starts_with("fullname"), "{values}\n{text}");
    }
    Ok(())
}
