//! What a host has of a rollout's packages, in a form that can be compared with a spec.

use std::collections::BTreeMap;

use refit_api::digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Packages, Record};
use crate::digests::{Digests, digests};
use crate::wait::some_of;

/// By package: its version and a digest of its files, or `None` if it is uninstalled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Content(BTreeMap<String, Option<(String, String)>>);

fn installed(version: &str, files: &Digests) -> Option<(String, String)> {
    Some((version.into(), digest(&json!(files).to_string())))
}

impl Content {
    pub fn of_spec(packages: &Packages) -> Self {
        let content = packages.iter().map(|(name, package)| match package.is_marked_for_uninstall() {
            true => (name.clone(), None),
            false => (name.clone(), installed(&package.version, &digests(&package.files()))),
        });
        Self(content.collect())
    }

    pub fn of_record(record: &Record) -> Self {
        let packages = record.packages.iter();
        Self(packages.map(|(name, package)| (name.clone(), installed(&package.version, &package.config))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, package: &str) -> Option<&(String, String)> {
        self.0.get(package)?.as_ref()
    }

    /// Whether a host with this content has all that `spec` asks for. Packages that have left a spec stay on hosts.
    pub fn satisfies(&self, spec: &Self) -> bool {
        spec.0.iter().all(|(name, wanted)| self.get(name) == wanted.as_ref())
    }

    /// What `new` asks of a host with this content, such as `kernel 1.0.0 -> 2.0.0`. Empty if it asks nothing.
    pub fn changes_to(&self, new: &Self) -> String {
        let changes = new.0.iter().filter_map(|(name, wanted)| match (self.get(name), wanted) {
            (None, None) => None,
            (None, Some((version, _))) => Some(format!("{name} {version}")),
            (Some(_), None) => Some(format!("uninstall of {name}")),
            (Some((old, _)), Some((new, _))) if old != new => Some(format!("{name} {old} -> {new}")),
            (Some((_, old)), Some((_, new))) => (old != new).then(|| format!("content of {name}")),
        });
        some_of(changes, 5)
    }

    /// The packages that are installed here, and that `new` has otherwise or not at all.
    pub fn replaced_by(&self, new: &Self) -> Self {
        let is_replaced = |(name, content): &(&String, &Option<_>)| match new.0.get(*name) {
            Some(None) => false,
            other => content.is_some() && other != Some(content),
        };
        Self(self.0.iter().filter(is_replaced).map(|(name, content)| (name.clone(), content.clone())).collect())
    }

    /// The packages that are listed here and not in `new`.
    pub fn dropped_by<'a>(&'a self, new: &Self) -> Vec<&'a String> {
        self.0.keys().filter(|name| !new.0.contains_key(*name)).collect()
    }
}
