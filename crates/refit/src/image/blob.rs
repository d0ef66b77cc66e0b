//! A part of an image, named by its digest.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use oci_client::manifest::{IMAGE_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE};
use refit_api::sha256;
use serde_json::{Value, json};

use super::Archive;

#[derive(Clone)]
pub struct Layer {
    pub(super) blob: Blob,
    /// The digest of its tar file before compression.
    pub(super) diff_id: String,
}

impl Layer {
    pub fn plain(files: Archive) -> Result<Self> {
        let blob = Blob::new(IMAGE_LAYER_MEDIA_TYPE, files.finish()?);
        Ok(Self { diff_id: blob.digest(), blob })
    }

    pub fn compressed(files: Archive) -> Result<Self> {
        let plain = Self::plain(files)?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        gzip.write_all(&plain.blob.bytes)?;
        Ok(Self { blob: Blob::new(IMAGE_LAYER_GZIP_MEDIA_TYPE, gzip.finish()?), ..plain })
    }
}

#[derive(Clone)]
pub(super) struct Blob {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

impl Blob {
    pub fn new(media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { media_type: media_type.into(), bytes: bytes.into() }
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", sha256(&self.bytes))
    }

    pub fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.bytes.len()})
    }

    pub fn path(&self) -> String {
        format!("blobs/{}", self.digest().replace(':', "/"))
    }
}
