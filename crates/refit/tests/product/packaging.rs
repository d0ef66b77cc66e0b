//! Packages, the chart, and what a release is made of.

use std::fs;
use std::process::Command;

use anyhow::Result;
use refit_lab::{Process, RealNodes, conda_tool, free_port, on_path, output, repository};
use serde_json::{Value, json};

use crate::support::{REFIT, http_get, run, skip};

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

    let Some(registry) = on_path("docker-registry") else { return skip("needs docker-registry") };
    let port = free_port();
    // The password is "secret".
    fs::write(dir.path().join("htpasswd"), "user:$2b$04$K5FdK.OvpHb2l9PdRloyEeNbEDz0zCMoD87f17oCatGj6gon9iNLC\n")?;
    let config = json!({
        "version": "0.1", "http": {"addr": format!("127.0.0.1:{port}")},
        "storage": {"filesystem": {"rootdirectory": dir.path().join("blobs")}},
        "auth": {"htpasswd": {"realm": "test", "path": dir.path().join("htpasswd")}},
    });
    fs::write(dir.path().join("registry.yml"), config.to_string())?;
    let registry = Process::start(
        Command::new(registry).arg("serve").arg(dir.path().join("registry.yml")),
        &dir.path().join("log"),
    )?;
    while http_get(port, "/v2/").is_empty() {
        assert!(!registry.has_exited(), "{}", registry.log());
    }
    let push = format!("package build tune --busybox busybox --push --tag 127.0.0.1:{port}/tune");
    assert_eq!(refit(&push).0, 1, "it has no credentials yet");
    fs::write(
        dir.path().join("config.json"),
        json!({"auths": {format!("127.0.0.1:{port}"): {"auth": "dXNlcjpzZWNyZXQ="}}}).to_string(),
    )?;
    let (code, pushed) = refit(&push);
    assert!(code == 0 && pushed.rsplit('@').next() == first.0.1.rsplit('@').next(), "{pushed}");
    let layered =
        refit(&format!("package build tune --base 127.0.0.1:{port}/tune:0.1.0 --push --tag 127.0.0.1:{port}/again"));
    assert_eq!(layered.0, 0, "{}", layered.1);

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
    let parse = |text: &str| serde_saphyr::from_str_multiple::<Value, Vec<_>>(text).unwrap();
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
    let values = "controllerManager.manager.env.agentLogRoot=/logs,imagePullSecret=pull,limitRange=null,\
        monitoring.alerts=true,monitoring.dashboard=true";
    let (code, text) = render(&["-n", "ops", "--set", values]);
    assert!(
        code == 0
            && ["AGENT_LOG_ROOT", "IMAGE_PULL_SECRET", "PrometheusRule"].iter().all(|part| text.contains(part))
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
fn a_release_archive_works_outside_the_checkout() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let script = r#""$0/archive" "$1" refit-linux-amd64.tar.gz; tar -xzf refit-*.tar.gz
        ./kubectl-nodewright completion bash
        "$0/krew" v1.0.0 https://example.com refit-*.tar.gz >krew.yaml"#;
    assert!(
        output(Command::new("sh").args(["-ec", script]).arg(repository().join("deploy")).arg(REFIT).current_dir(&dir))?
            .contains("rollback")
    );
    let krew: Value = serde_saphyr::from_str(&fs::read_to_string(dir.path().join("krew.yaml"))?)?;
    assert_eq!(
        krew["spec"]["platforms"][0]["sha256"],
        refit_api::sha256(&fs::read(dir.path().join("refit-linux-amd64.tar.gz"))?)
    );
    Ok(())
}
