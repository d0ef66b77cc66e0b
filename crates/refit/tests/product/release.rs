//! What a release is made of.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use refit_lab::{RealNodes, conda_tool, output, repository};
use serde_json::{Value, json};

use crate::support::{REFIT, registry, run, skip};

pub const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Lays out this build as `deploy/build` does. `operator` is the program of the operator's image.
pub fn lay_out(builds: &Path, operator: &Path) -> Result<()> {
    let (own, images) = (builds.join(format!("linux-{ARCH}")), builds.join(format!("images/linux-{ARCH}")));
    [&own, &images].into_iter().try_for_each(fs::create_dir_all)?;
    fs::copy(operator, images.join("refit"))?;
    fs::copy(RealNodes::static_agent()?, images.join("refit-agent"))?;
    // Its symbols are most of a debug build.
    output(Command::new("strip").arg(REFIT).arg("-o").arg(own.join("refit"))).map(drop)
}

#[test]
fn the_workflow_passes_actionlint() -> Result<()> {
    let workflows = fs::read_dir(repository().join(".github/workflows"))?.flatten().map(|entry| entry.path());
    let (code, text) = run(Command::new(conda_tool("actionlint", "actionlint")?).args(workflows), b"");
    assert_eq!(code, 0, "{text}");
    Ok(())
}

/// The images are not run here, so the small agent stands for each program, and for those of the other architecture.
#[test]
fn a_release_has_archives_that_krew_takes_and_images_for_both_architectures() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let (dir, agent) = (temporary.path(), RealNodes::static_agent()?);
    let Some((_registry, port)) = registry(dir, json!({}))? else { return skip("needs docker-registry") };
    lay_out(&dir.join("builds"), &agent)?;
    let (other, machine) =
        if ARCH == "amd64" { ("arm64", elf::abi::EM_AARCH64) } else { ("amd64", elf::abi::EM_X86_64) };
    let (folder, mut foreign) = (dir.join(format!("builds/images/linux-{other}")), fs::read(&agent)?);
    foreign[18..20].copy_from_slice(&machine.to_le_bytes());
    fs::create_dir(&folder)?;
    ["refit", "refit-agent"].iter().try_for_each(|name| fs::write(folder.join(name), &foreign))?;

    let shell = |script: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-ec", script]).arg(repository().join("deploy")).current_dir(dir).env("DOCKER_CONFIG", dir);
        output(sh.env("REGISTRY", format!("127.0.0.1:{port}/ops")).env("HELM", conda_tool("helm", "kubernetes-helm")?))
    };
    shell(&format!(r#""$0/release" {TAG} https://example.com builds release"#))?;
    let checked = shell("cd release; sha256sum --check SHA256SUMS")?;
    assert_eq!(checked.matches(": OK").count(), 4, "the archive, the chart and two manifests: {checked}");

    let archive = format!("release/refit-linux-{ARCH}.tar.gz");
    let mut krew = Command::new(conda_tool("kubectl-krew", "kubectl-krew")?);
    krew.args(["install", "--manifest", "release/refit.yaml", "--archive", &archive]).current_dir(dir);
    output(krew.env("KREW_ROOT", dir.join("krew")).env("KREW_NO_UPGRADE_CHECK", "1"))?;
    assert!(dir.join(format!("krew/store/refit/{TAG}/LICENSE")).exists(), "krew's index takes no plugin without one");

    let manifest = shell(r#"krew/bin/kubectl-refit install --push "$REGISTRY" --dry-run"#)?;
    assert_eq!(manifest, fs::read_to_string(dir.join("release/install.yaml"))?, "the images are reproducible");
    assert!(!manifest.contains("kubernetes.io/arch"));
    for name in ["refit", "refit-agent"] {
        let url = format!("http://127.0.0.1:{port}/v2/ops/{name}/manifests/{}", &TAG[1..]);
        let index =
            shell(&format!("curl -fsS --noproxy '*' -H 'Accept: application/vnd.oci.image.index.v1+json' {url}"))?;
        assert!(manifest.contains(&format!("/{name}:{}@sha256:{}", &TAG[1..], refit_api::sha256(index.as_bytes()))));
        let index: Value = serde_json::from_str(&index)?;
        assert_eq!([0, 1].map(|entry| &index["manifests"][entry]["platform"]["architecture"]), ["amd64", "arm64"]);
    }
    Ok(())
}
