//! Users' files: manifests and snapshots.

mod items;
mod json_stream;
pub mod manifest;
mod slips;
pub mod snapshot;
pub mod source;
pub mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub fn name(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { path.display().to_string() }
}

fn too_large(limit: u64) -> String {
    format!("is larger than the limit of {} MiB", limit >> 20)
}

/// The file, or standard input for `-`, as UTF-8: a byte order mark says what it was saved as.
fn open(path: &Path, limit: u64) -> Result<impl Read + use<>> {
    let bytes: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= limit, too_large(limit));
        Box::new(file)
    };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes).take(limit + 1))
}

fn text(bytes: Vec<u8>, limit: u64) -> Result<String> {
    ensure!(bytes.len() as u64 <= limit, too_large(limit));
    String::from_utf8(bytes).context("is neither UTF-8, nor UTF-16 with a byte order mark")
}
