//! Fingerprints of a package's files, which tell what has changed without keeping them.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::digest;

/// A fingerprint of each file.
pub(crate) type Digests = BTreeMap<String, String>;

pub(crate) fn digests(files: &BTreeMap<String, String>) -> Digests {
    files.iter().map(|(name, text)| (name.clone(), digest(text))).collect()
}

pub(crate) fn changed_keys(old: &Digests, new: &Digests) -> BTreeSet<String> {
    old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).cloned().collect()
}
