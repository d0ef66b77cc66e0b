//! `package build`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_client::Reference;
use refit_api::ImageRef;
use serde_json::json;

use crate::cli::BuildArgs;
use crate::image::{Archive, Image, Layer, program, registry};
use crate::output::say;

pub async fn run(arguments: &BuildArgs, dry_run: bool) -> Result<()> {
    let package = super::package::check(&arguments.dir)?;
    let (package, version) = (&package.package_name, &package.package_version);
    let given = arguments.tag.clone().unwrap_or(format!("localhost/{package}"));
    let name = if ImageRef::parse(&given).tag.is_some() { given } else { format!("{given}:{version}") };
    let reference: Reference = name.parse().with_context(|| format!("{name:?} is not an image name"))?;
    let default_tarball = PathBuf::from(format!("{}-{version}.tar", package.replace('/', "-")));
    let tarball = arguments.tarball.clone().or((!arguments.push).then(|| default_tarball.clone()));

    let mut layers = base(arguments).await.context("cannot get the base; see --base and --busybox")?;
    let outputs = tarball.iter().chain([&default_tarball]).filter_map(|path| path.canonicalize().ok());
    layers.push(files(&arguments.dir, &Vec::from_iter(outputs))?);
    let image = Image::new(&arguments.arch, layers, json!({}));

    if let Some(path) = tarball.filter(|_| !dry_run) {
        fs::write(&path, image.tarball(&reference)?).with_context(|| format!("cannot write {}", path.display()))?;
        say!("Wrote {}", path.display());
    }
    if arguments.push && !dry_run {
        registry::push(&reference, &image).await.with_context(|| format!("cannot push {name}"))?;
        say!("Pushed");
    }
    if dry_run {
        say!("[dry-run] Nothing was written or pushed");
    }
    say!("{name}@{}", image.digest());
    Ok(())
}

async fn base(arguments: &BuildArgs) -> Result<Vec<Layer>> {
    let Some(path) = &arguments.busybox else {
        return registry::pull_layers(&arguments.base.parse()?, &arguments.arch).await;
    };
    let busybox = program::read(path)?;
    if let Some(fault) = program::fault(&busybox, &arguments.arch) {
        eprintln!("warning: {} {fault}, so the package will not start", path.display());
    }
    let mut archive = Archive::new();
    archive.file_in_folders("bin/busybox".as_ref(), 0o755, &busybox)?;
    ["cp", "mkdir", "sh"].iter().try_for_each(|name| archive.link(format!("bin/{name}"), "busybox"))?;
    Ok(vec![Layer::plain(archive)?])
}

/// Top-level dot files are never copied to a host, and the `outputs` of earlier builds are no part of the package.
fn files(dir: &Path, outputs: &[PathBuf]) -> Result<Layer> {
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_wanted = |path: &Path| !is_hidden(path) && !outputs.iter().any(|output| output == path);
    let mut archive = Archive::new();
    archive.tree(&dir.canonicalize()?, "skyhook-package".as_ref(), &is_wanted)?;
    Layer::plain(archive)
}
