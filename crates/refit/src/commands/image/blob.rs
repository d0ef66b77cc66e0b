//! A part of an image, named by its digest.

use refit_api::sha256;
use serde_json::{Value, json};

pub(super) struct Blob {
    media_type: String,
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
