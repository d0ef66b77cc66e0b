//! `package build`: the same folder on the same base always gives the same image.

mod archive;
mod blob;
mod registry;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::{EM_AARCH64, EM_X86_64, PT_INTERP};
use elf::endian::AnyEndian;
use oci_client::Reference;
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use refit_api::ImageRef;
use serde_json::{Value, json};

use self::archive::Archive;
use self::blob::Blob;
use crate::cli::BuildArgs;
use crate::output::say;

/// Why a program would not run in an image that holds nothing else.
fn program_fault(program: &[u8], arch: &str) -> Option<String> {
    let Ok(file) = ElfBytes::<AnyEndian>::minimal_parse(program) else { return Some("is not a Linux program".into()) };
    let machines = [("amd64", EM_X86_64), ("arm64", EM_AARCH64)];
    if machines.iter().any(|(name, machine)| (*name == arch) != (*machine == file.ehdr.e_machine)) {
        return Some(format!("is not built for {arch}"));
    }
    file.segments()?.iter().any(|segment| segment.p_type == PT_INTERP).then(|| "is not statically linked".into())
}

/// The base's layers, and the digests of their contents.
async fn base(arguments: &BuildArgs) -> Result<(Vec<Blob>, Vec<Value>)> {
    if let Some(path) = &arguments.busybox {
        let program = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(fault) = program_fault(&program, &arguments.arch) {
            eprintln!("warning: {} {fault}, so the package will not start", path.display());
        }
        let mut archive = Archive::new();
        archive.folder("bin")?;
        archive.file("bin/busybox", 0o755, &program)?;
        ["cp", "mkdir", "sh"].iter().try_for_each(|name| archive.link(format!("bin/{name}"), "busybox"))?;
        let layer = Blob::new(IMAGE_LAYER_MEDIA_TYPE, archive.finish()?);
        let digests = vec![layer.digest().into()];
        return Ok((vec![layer], digests));
    }
    registry::pull_layers(&arguments.base.parse()?, &arguments.arch).await
}

pub async fn build(arguments: &BuildArgs, dry_run: bool) -> Result<()> {
    let package = super::package::check(&arguments.dir)?;
    let (package, version) = (&package.package_name, &package.package_version);
    let given = arguments.tag.clone().unwrap_or(format!("localhost/{package}"));
    let name = if ImageRef::parse(&given).tag.is_some() { given } else { format!("{given}:{version}") };
    let reference: Reference = name.parse().with_context(|| format!("{name:?} is not an image name"))?;
    let default_tarball = PathBuf::from(format!("{}-{version}.tar", package.replace('/', "-")));
    let tarball = arguments.tarball.clone().or((!arguments.push).then(|| default_tarball.clone()));

    let (mut blobs, mut contents) = base(arguments).await.context("cannot get the base; see --base and --busybox")?;
    // Top-level dot files are never copied to a host, and an earlier build is no part of the package.
    let outputs: Vec<_> =
        tarball.iter().chain([&default_tarball]).filter_map(|path| path.canonicalize().ok()).collect();
    let is_wanted = |path: &Path| {
        !outputs.iter().any(|output| output == path)
            && !path.file_name().is_some_and(|n| n.as_encoded_bytes().starts_with(b"."))
    };
    let mut archive = Archive::new();
    archive.tree(&arguments.dir.canonicalize()?, "skyhook-package".as_ref(), &is_wanted)?;
    blobs.push(Blob::new(IMAGE_LAYER_MEDIA_TYPE, archive.finish()?));
    contents.extend(blobs.last().map(|layer| layer.digest().into()));
    let config = json!({
        "os": "linux", "architecture": arguments.arch, "rootfs": {"type": "layers", "diff_ids": contents},
        "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
    });
    let config = Blob::new(IMAGE_CONFIG_MEDIA_TYPE, config.to_string());
    let layers: Vec<_> = blobs.iter().map(Blob::descriptor).collect();
    let manifest =
        json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config.descriptor(), "layers": layers});
    let manifest = Blob::new(OCI_IMAGE_MEDIA_TYPE, manifest.to_string());
    blobs.push(config);

    if let Some(path) = tarball.filter(|_| !dry_run) {
        fs::write(&path, layout(&reference, &manifest, &blobs)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        say!("Wrote {}", path.display());
    }
    if arguments.push && !dry_run {
        registry::push(&reference, &arguments.arch, &manifest, &blobs)
            .await
            .with_context(|| format!("cannot push {name}"))?;
        say!("Pushed");
    }
    if dry_run {
        say!("[dry-run] Nothing was written or pushed");
    }
    say!("{name}@{}", manifest.digest());
    Ok(())
}

/// An OCI layout, with the list that `docker load` reads. The last blob is the config.
fn layout(reference: &Reference, manifest: &Blob, blobs: &[Blob]) -> Result<Vec<u8>> {
    let mut entry = manifest.descriptor();
    entry["annotations"] =
        json!({"io.containerd.image.name": reference.whole(), "org.opencontainers.image.ref.name": reference.tag()});
    let mut layers: Vec<_> = blobs.iter().map(Blob::path).collect();
    let config = layers.pop();
    let mut archive = Archive::new();
    for (path, json) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [entry]})),
        ("manifest.json", json!([{"Config": config, "RepoTags": [reference.whole()], "Layers": layers}])),
    ] {
        archive.file(path, 0o644, json.to_string().as_bytes())?;
    }
    blobs.iter().chain([manifest]).try_for_each(|blob| archive.file(blob.path(), 0o644, &blob.bytes))?;
    archive.finish()
}
