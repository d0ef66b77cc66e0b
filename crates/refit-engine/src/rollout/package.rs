//! One package of a rollout, with what is worked out from its spec.

use refit_api::{ImageRef, NodeState, Version, digest, safe_name};
use refit_placement::{Quantity, is_subdomain};
use serde_json::json;

use super::Rollout;
use crate::digests::{Digests, digests};
use crate::stored::Packages;

#[derive(Debug)]
pub(crate) struct Package {
    pub name: String,
    /// Its key in the node state.
    pub key: String,
    pub spec: refit_api::Package,
    pub version: Option<Version>,
    pub repository: String,
    pub sha: String,
    pub config: Digests,
    /// A digest of its version and its files.
    pub content: String,
    pub uninstall: bool,
    /// CPU in millicores and memory in bytes, if the spec gives them.
    pub requests: Vec<(&'static str, i128)>,
    /// What upstream names the ConfigMap of its files, if that is a valid name. A `host` package has none.
    pub(super) plain_config_map: Option<String>,
    /// A name for that ConfigMap which no other rollout has.
    pub own_config_map: String,
}

/// Not written with `can_uninstall`: optimised by a profile, Rust 1.95 made that true for a package with no `uninstall`.
fn is_to_be_uninstalled(spec: &refit_api::Package, deleting: bool) -> bool {
    spec.uninstall.as_ref().is_some_and(|uninstall| uninstall.enabled && (deleting || uninstall.apply))
}

/// A digest of the part of the packages whose change gives finished nodes new steps.
pub(crate) fn work_of(packages: &Packages, deleting: bool) -> String {
    let work = packages.iter().map(|(name, spec)| {
        let key = NodeState::key(name, &spec.version);
        (key, digests(&spec.files()), &spec.interrupt, is_to_be_uninstalled(spec, deleting))
    });
    digest(&json!(work.collect::<Vec<_>>()).to_string())
}

impl Package {
    pub(super) fn new(rollout: &Rollout, name: &str, spec: &refit_api::Package) -> Self {
        let (image, config) = (ImageRef::parse(&spec.image), digests(&spec.files()));
        let content = digest(&json!([spec.version, config]).to_string());
        let plain = [&rollout.name, name, &spec.version].join("-").to_lowercase();
        let own_config_map = match spec.host {
            // It is named for its content, so that a pod gets what its attempt was stored for.
            Some(_) => safe_name(253, &[&rollout.name, name, &digest(&format!("{} {content}", rollout.uid))]),
            None => safe_name(253, &[&plain, &digest(&rollout.name)]),
        };
        Self {
            name: name.into(),
            key: NodeState::key(name, &spec.version),
            version: Version::parse(&spec.version),
            repository: image.repository.into(),
            sha: spec
                .container_sha
                .as_deref()
                .filter(|sha| !sha.is_empty())
                .or(image.digest)
                .unwrap_or_default()
                .into(),
            content,
            config,
            uninstall: is_to_be_uninstalled(spec, rollout.deleting),
            requests: requests(spec).unwrap_or_default(),
            plain_config_map: (spec.host.is_none() && is_subdomain(&plain)).then_some(plain),
            own_config_map,
            spec: spec.clone(),
        }
    }

    pub fn is_host(&self) -> bool {
        self.spec.host.is_some()
    }

    /// Not for a `host` package, which has none.
    pub fn image(&self) -> String {
        match self.sha.as_str() {
            "" => format!("{}:{}", self.repository, self.spec.version),
            sha => format!("{}@{sha}", self.repository),
        }
    }

    /// Whether an install of it ends in a reboot, or may.
    pub fn reboots(&self) -> bool {
        self.spec.interrupt.as_ref().is_some_and(|interrupt| interrupt.is_reboot() || interrupt.is_manual())
    }
}

fn requests(spec: &refit_api::Package) -> Option<Vec<(&'static str, i128)>> {
    let [cpu, _, memory, _] = spec.resources.as_ref()?.amounts().ok()??;
    let [cpu, memory] = [cpu, memory].map(|text| text.parse().map_or(0, Quantity::millis));
    Some(vec![("cpu", cpu), ("memory", memory / 1000)])
}
