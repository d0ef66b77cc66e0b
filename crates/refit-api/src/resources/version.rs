//! Package versions.

/// Semantic versions with an optional `v` and optional minor and patch parts, ordered by precedence.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let short = text.chars().all(|c| c.is_ascii_digit() || c == '.');
        let missing = if short { 2_usize.saturating_sub(text.matches('.').count()) } else { 0 };
        let version = semver::Version::parse(&format!("{text}{}", ".0".repeat(missing))).ok()?;
        Some(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))
    }
}
