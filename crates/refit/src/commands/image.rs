//! `package build`: the same folder on the same base always gives the same image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use refit_api::{ImageRef, sha256};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::cli::BuildArgs;
use crate::output::say;

struct Blob {
    media_type: String,
    bytes: Vec<u8>,
}

impl Blob {
    fn new(media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { media_type: media_type.into(), bytes: bytes.into() }
    }

    fn digest(&self) -> String {
        format!("sha256:{}", sha256(&self.bytes))
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.bytes.len()})
    }

    fn path(&self) -> String {
        format!("blobs/{}", self.digest().replace(':', "/"))
    }
}

/// A tar file with no times and no owners.
struct Archive(Builder<Vec<u8>>);

impl Archive {
    fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    fn header(kind: EntryType, mode: u32, size: usize) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header
    }

    fn file(&mut self, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.0.append_data(&mut Self::header(EntryType::Regular, mode, bytes.len()), path, bytes)?)
    }

    fn folder(&mut self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.0.append_data(&mut Self::header(EntryType::Directory, 0o755, 0), path, &[][..])?)
    }

    fn link(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        Ok(self.0.append_link(&mut Self::header(EntryType::Symlink, 0o777, 0), path, target)?)
    }

    fn tree(&mut self, from: &Path, to: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
        let metadata = from.symlink_metadata().with_context(|| format!("cannot read {}", from.display()))?;
        if metadata.is_symlink() {
            return self.link(to, fs::read_link(from)?);
        }
        if !metadata.is_dir() {
            ensure!(metadata.is_file(), "{} is not a file, a folder or a link", from.display());
            return self.file(to, mode(&metadata), &fs::read(from)?);
        }
        self.folder(to)?;
        let mut names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.sort();
        let mut wanted = names.iter().filter(|name| is_wanted(&from.join(name)));
        wanted.try_for_each(|name| self.tree(&from.join(name), &to.join(name), &|_| true))
    }
}

/// Only what does not depend on a umask: whether it runs, and whether it is private.
fn mode(metadata: &fs::Metadata) -> u32 {
    #[cfg(unix)]
    let bits = std::os::unix::fs::PermissionsExt::mode(&metadata.permissions());
    #[cfg(not(unix))]
    let bits = if metadata.is_file() { 0o644 } else { 0o755 };
    (if bits & 0o100 == 0 { 0o644 } else { 0o755 }) & if bits & 0o077 == 0 { 0o700 } else { 0o777 }
}

fn client(reference: &Reference, arch: &str) -> (Client, RegistryAuth) {
    let registry = reference.resolve_registry();
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    let loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let arch = arch.to_owned();
    let config = ClientConfig {
        protocol: if loopback { ClientProtocol::HttpsExcept(vec![registry.into()]) } else { ClientProtocol::Https },
        platform_resolver: Some(Box::new(move |entries| {
            let is_it = |platform: &oci_client::manifest::Platform| {
                platform.os.to_string() == "linux" && platform.architecture.to_string() == arch
            };
            entries.iter().find(|entry| entry.platform.as_ref().is_some_and(is_it)).map(|entry| entry.digest.clone())
        })),
        ..ClientConfig::default()
    };
    // Docker files the credentials of its default registry, the only one with an alias, under a URL.
    let server = if registry == reference.registry() { registry.into() } else { format!("https://{registry}/v1/") };
    let auth = match docker_credential::get_credential(&server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
        Ok(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token)
        }
        Err(_) => RegistryAuth::Anonymous,
    };
    refit_operator::use_ring();
    (Client::new(config), auth)
}

/// The base's layers, and the digests of their contents.
async fn base(arguments: &BuildArgs) -> Result<(Vec<Blob>, Vec<Value>)> {
    if let Some(path) = &arguments.busybox {
        let mut archive = Archive::new();
        archive.folder("bin")?;
        archive.file(
            "bin/busybox",
            0o755,
            &fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        )?;
        ["cp", "mkdir", "sh"].iter().try_for_each(|name| archive.link(format!("bin/{name}"), "busybox"))?;
        let layer = Blob::new(IMAGE_LAYER_MEDIA_TYPE, archive.0.into_inner()?);
        let digests = vec![layer.digest().into()];
        return Ok((vec![layer], digests));
    }
    let reference: Reference = arguments.base.parse()?;
    let (client, auth) = client(&reference, &arguments.arch);
    let (manifest, _, config) = client.pull_manifest_and_config(&reference, &auth).await?;
    let mut layers = Vec::new();
    for layer in &manifest.layers {
        let mut bytes = Vec::new();
        client.pull_blob(&reference, layer, &mut bytes).await?;
        let compression =
            ["gzip", "zstd"].iter().find(|name| layer.media_type.ends_with(**name)).map(|name| format!("+{name}"));
        layers.push(Blob::new(&format!("{IMAGE_LAYER_MEDIA_TYPE}{}", compression.unwrap_or_default()), bytes));
    }
    Ok((layers, serde_json::from_value(serde_json::from_str::<Value>(&config)?["rootfs"]["diff_ids"].take())?))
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
    blobs.push(Blob::new(IMAGE_LAYER_MEDIA_TYPE, archive.0.into_inner()?));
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
        push(&reference, &arguments.arch, &manifest, &blobs).await.with_context(|| format!("cannot push {name}"))?;
        say!("Pushed");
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
    Ok(archive.0.into_inner()?)
}

async fn push(reference: &Reference, arch: &str, manifest: &Blob, blobs: &[Blob]) -> Result<()> {
    let (client, auth) = client(reference, arch);
    client.auth(reference, &auth, RegistryOperation::Push).await?;
    for blob in blobs {
        client.push_blob(reference, blob.bytes.clone(), &blob.digest()).await?;
    }
    client.push_manifest_raw(reference, manifest.bytes.clone(), OCI_IMAGE_MEDIA_TYPE.parse()?).await?;
    Ok(())
}
