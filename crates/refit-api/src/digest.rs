//! Stable names and fingerprints. They are stored in clusters, so they must never change.

use sha2::{Digest, Sha256};

pub fn sha256(bytes: &[u8]) -> String {
    let nibbles = Sha256::digest(bytes).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}

/// Twelve hexadecimal digits that tell texts apart.
pub fn digest(text: &str) -> String {
    let mut hex = sha256(text.as_bytes());
    hex.truncate(12);
    hex
}

/// An object name of at most `max` characters that stays unique however much is cut off.
pub fn safe_name(max: usize, parts: &[&str]) -> String {
    let text = parts.join("-").replace('.', "-");
    let head: String = text.chars().take(max - 9).collect();
    format!("{head}-{}", &sha256(text.as_bytes())[..8]).to_lowercase()
}
