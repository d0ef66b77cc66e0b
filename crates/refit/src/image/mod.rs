//! OCI images, built with no container engine. The same files always give the same image.

mod archive;
mod blob;
pub mod program;
pub mod registry;

use anyhow::Result;
use oci_client::Reference;
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use serde_json::{Value, json};

pub use self::archive::Archive;
use self::blob::Blob;
pub use self::blob::Layer;

/// An image for one architecture of Linux.
pub struct Image {
    arch: String,
    manifest: Blob,
    config: Blob,
    layers: Vec<Blob>,
}

impl Image {
    /// `settings` are those of its containers, such as `Entrypoint`.
    pub fn new(arch: &str, layers: Vec<Layer>, mut settings: Value) -> Self {
        let (layers, contents): (Vec<_>, Vec<_>) = layers.into_iter().map(|layer| (layer.blob, layer.diff_id)).unzip();
        settings["Env"] = json!(["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]);
        let config = json!({
            "os": "linux", "architecture": arch, "rootfs": {"type": "layers", "diff_ids": contents}, "config": settings,
        });
        let config = Blob::new(IMAGE_CONFIG_MEDIA_TYPE, config.to_string());
        let manifest = json!({
            "schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config.descriptor(),
            "layers": Vec::from_iter(layers.iter().map(Blob::descriptor)),
        });
        Self { arch: arch.into(), manifest: Blob::new(OCI_IMAGE_MEDIA_TYPE, manifest.to_string()), config, layers }
    }

    pub fn digest(&self) -> String {
        self.manifest.digest()
    }

    fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.layers.iter().chain([&self.config])
    }

    /// An OCI layout, with the list that `docker load` reads.
    pub fn tarball(&self, reference: &Reference) -> Result<Vec<u8>> {
        let mut entry = self.manifest.descriptor();
        entry["annotations"] = json!({
            "io.containerd.image.name": reference.whole(), "org.opencontainers.image.ref.name": reference.tag(),
        });
        let layers: Vec<_> = self.layers.iter().map(Blob::path).collect();
        let for_docker = json!([{"Config": self.config.path(), "RepoTags": [reference.whole()], "Layers": layers}]);
        let mut archive = Archive::new();
        for (path, json) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [entry]})),
            ("manifest.json", for_docker),
        ] {
            archive.file(path, 0o644, json.to_string().as_bytes())?;
        }
        for blob in self.blobs().chain([&self.manifest]) {
            archive.file(blob.path(), 0o644, &blob.bytes)?;
        }
        archive.finish()
    }
}

/// An image for several architectures, of which each node pulls its own.
pub struct Index {
    manifest: Blob,
    images: Vec<Image>,
}

impl Index {
    pub fn new(images: Vec<Image>) -> Self {
        let entry = |image: &Image| {
            let mut entry = image.manifest.descriptor();
            entry["platform"] = json!({"os": "linux", "architecture": image.arch});
            entry
        };
        let entries: Vec<_> = images.iter().map(entry).collect();
        let manifest = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": entries});
        Self { manifest: Blob::new(OCI_IMAGE_INDEX_MEDIA_TYPE, manifest.to_string()), images }
    }

    pub fn digest(&self) -> String {
        self.manifest.digest()
    }
}
