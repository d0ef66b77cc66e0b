//! One package of a rollout, with what is worked out from its spec.

use refit_api::{ImageRef, NodeState, Version, digest};
use refit_placement::Quantity;

use crate::digests::{Digests, digests};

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
}

impl Package {
    pub(super) fn new(name: &str, spec: &refit_api::Package, deleting: bool) -> Self {
        let (image, config) = (ImageRef::parse(&spec.image), digests(&spec.files()));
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
            content: digest(&serde_json::json!([spec.version, config]).to_string()),
            config,
            uninstall: spec.can_uninstall() && (deleting || spec.is_marked_for_uninstall()),
            requests: requests(spec).unwrap_or_default(),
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
