//! Finds the Kubernetes programs, or installs them into a cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::output;

const KUBERNETES: &str = "1.34.3";
/// The oldest that the manual claims.
const OLDEST_KUBERNETES: &str = "1.30.3";
const ETCD: &str = "v3.6.5";
pub(crate) const PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet", "kubectl"];

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn cache() -> Result<PathBuf> {
    let home =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let dir = home.context("neither XDG_CACHE_HOME nor HOME is set")?.join("refit-lab");
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// One of the Kubernetes programs, or etcd.
pub fn kubernetes(name: &str) -> Result<PathBuf> {
    let given =
        std::env::var_os("KUBEBUILDER_ASSETS").map(|dir| Path::new(&dir).join(name)).filter(|path| path.is_file());
    if let Some(path) = given.or_else(|| on_path(name)) {
        return Ok(path);
    }
    of_release(KUBERNETES, name)
}

pub(crate) fn oldest_kubernetes(name: &str) -> Result<PathBuf> {
    of_release(OLDEST_KUBERNETES, name)
}

fn of_release(version: &str, name: &str) -> Result<PathBuf> {
    let bin = installed(&format!("kubernetes-{version}"), |prefix| {
        let packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
        conda(prefix, &[&packages[..], &["etcd".into()]].concat()).or_else(|error| {
            eprintln!("{error:#}; downloading the official releases");
            let kubernetes = format!("https://dl.k8s.io/release/v{version}/bin");
            download(
                &prefix.join("bin"),
                &kubernetes,
                &format!("https://github.com/etcd-io/etcd/releases/download/{ETCD}"),
            )
        })
    })?;
    Ok(bin.join(name))
}

/// A program from PATH, or else from that conda-forge package.
pub fn conda_tool(name: &str, package: &str) -> Result<PathBuf> {
    on_path(name).map_or_else(|| Ok(installed(name, |prefix| conda(prefix, &[package.into()]))?.join(name)), Ok)
}

fn installed(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let prefix = cache()?.join(name);
    let lock = File::create(prefix.with_added_extension("lock"))?;
    lock.lock()?;
    if !prefix.join("complete").exists() {
        _ = fs::remove_dir_all(&prefix);
        eprintln!("Installing {name} into {}", prefix.display());
        install(&prefix)?;
        File::create(prefix.join("complete"))?;
    }
    Ok(prefix.join("bin"))
}

fn conda(prefix: &Path, packages: &[String]) -> Result<()> {
    let installer = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(on_path)
        .context("found no micromamba, mamba or conda")?;
    let mut command = Command::new(&installer);
    command.args(["create", "-y", "--override-channels", "-c", "conda-forge", "-p"]).arg(prefix).args(packages);
    ensure!(command.stdout(std::io::stderr()).status()?.success(), "{} failed", installer.display());
    Ok(())
}

pub(crate) fn platform() -> (&'static str, &'static str) {
    (std::env::consts::OS, if std::env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" })
}

fn download(bin: &Path, kubernetes: &str, etcd: &str) -> Result<()> {
    let (os, arch) = platform();
    fs::create_dir_all(bin)?;
    for name in &PROGRAMS[1..] {
        let url = format!("{kubernetes}/{os}/{arch}/{name}");
        fetch(&url, &format!("{url}.sha256"), &bin.join(name))?;
        fs::set_permissions(bin.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    let folder = format!("etcd-{ETCD}-{os}-{arch}");
    let archive = bin.join(format!("{folder}.tar.gz"));
    fetch(&format!("{etcd}/{folder}.tar.gz"), &format!("{etcd}/SHA256SUMS"), &archive)?;
    output(
        Command::new("tar")
            .arg("-xzf")
            .arg(&archive)
            .arg("-C")
            .arg(bin)
            .arg("--strip-components=1")
            .arg(format!("{folder}/etcd")),
    )?;
    Ok(fs::remove_file(archive)?)
}

/// `sums` has one checksum, or one for each file by name.
fn fetch(url: &str, sums: &str, to: &Path) -> Result<()> {
    eprintln!("{url}");
    ensure!(
        Command::new("curl").args(["-fL", "--progress-bar", url, "-o"]).arg(to).status()?.success(),
        "cannot download {url}"
    );
    let (sums, actual) = (output(Command::new("curl").args(["-fsSL", sums]))?, refit_api::sha256(&fs::read(to)?));
    let listed = |line: &str| line.strip_prefix(&actual).is_some_and(|name| url.ends_with(name.trim()));
    ensure!(sums.lines().any(listed), "{url} does not match its checksum");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downloads_are_held_against_their_checksums() -> Result<()> {
        let (mirror, (os, arch)) = (tempfile::tempdir()?, platform());
        let (programs, folder) = (mirror.path().join(os).join(arch), format!("etcd-{ETCD}-{os}-{arch}"));
        fs::create_dir_all(&programs)?;
        for name in PROGRAMS {
            fs::write(programs.join(name), name)?;
            fs::write(programs.join(format!("{name}.sha256")), refit_api::sha256(name.as_bytes()))?;
        }
        let pack = format!("cp -r {os}/{arch} {folder}; tar -czf {folder}.tar.gz {folder}; sha256sum *.gz >SHA256SUMS");
        output(Command::new("sh").args(["-ec", &pack]).current_dir(&mirror))?;
        let (url, bin) = (format!("file://{}", mirror.path().display()), mirror.path().join("bin"));
        download(&bin, &url, &url)?;
        assert_eq!(PROGRAMS.map(|name| fs::read_to_string(bin.join(name)).unwrap()), PROGRAMS);
        fs::write(programs.join("kubelet"), "tampered")?;
        assert!(download(&bin, &url, &url).unwrap_err().to_string().contains("checksum"));
        Ok(())
    }
}
