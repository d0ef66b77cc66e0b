//! Stable names and fingerprints. They are stored in clusters, so they must never change.

use sha2::{Digest, Sha256};

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Twelve hexadecimal digits that tell texts apart.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

/// An object name of at most `max` characters that stays unique however much is cut off. It does not tell a dot from a dash.
pub fn safe_name(max: usize, parts: &[&str]) -> String {
    let text = parts.join("-").replace('.', "-");
    let end = text.char_indices().nth(max - 9).map_or(text.len(), |(index, _)| index);
    [&text[..end], "-", &digest(&text)[..8]].concat().to_lowercase()
}
