//! How an agent is started: `<mode> <root mount> <copy dir> [payload]`, and its variables.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::{Interrupt, InterruptKind};

pub const RESOURCE_ID: &str = "SKYHOOK_RESOURCE_ID";
pub const ROOT_DIR: &str = "SKYHOOK_ROOT_DIR";
pub const LOG_DIR: &str = "SKYHOOK_LOG_DIR";
pub const COPY_RESOLV: &str = "COPY_RESOLV";
pub const NODE_ORDER: &str = "SKYHOOK_NODE_ORDER";
/// Given to a reboot: the boot that it is to end.
pub const BOOT_ID: &str = "REFIT_BOOT_ID";
/// The file to write a [`Report`](crate::Report) to.
pub const REPORT: &str = "REFIT_REPORT";
/// The file in the copy dir that holds a `host` package, as JSON.
pub const HOST_FILE: &str = ".refit-host.json";
/// The mode that runs an image package's checks, changes nothing, and reports what they find.
pub const INSPECT: &str = "inspect";

/// The modes of a `host` package. Their copy dir is a folder of the container.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum HostMode {
    HostApply,
    HostApplyAndVerify,
    /// Fails unless the checks pass.
    HostVerify,
    /// Succeeds whatever the checks find, and reports it.
    HostInspect,
    HostUninstall,
    /// Runs `apply` at most once for a resource ID, and reports its exit code.
    HostRun,
}

/// The modes that run steps. Each has a twin that ends in `-check`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Apply,
    Upgrade,
    Config,
    PostInterrupt,
    Uninstall,
}

impl Mode {
    /// The mode that `text` names, and whether it is the check.
    pub fn parse(text: &str) -> Option<(Self, bool)> {
        let work = text.strip_suffix("-check");
        Some((work.unwrap_or(text).parse().ok()?, work.is_some()))
    }
}

/// The argument of mode `interrupt`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    #[serde(rename = "type")]
    pub action: PayloadAction,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PayloadAction {
    NodeRestart,
    ServiceRestart,
    RestartAllServices,
    NoOp,
    ScriptInterrupt,
}

#[derive(Debug, thiserror::Error)]
#[error("the interrupt payload is not base64 of JSON such as {{\"type\":\"node_restart\"}}: {0}")]
pub struct PayloadError(String);

impl Payload {
    pub fn new(interrupt: &Interrupt) -> Self {
        let action = match interrupt.kind {
            InterruptKind::Noop | InterruptKind::Manual => PayloadAction::NoOp,
            InterruptKind::Service => PayloadAction::ServiceRestart,
            InterruptKind::RestartAllServices => PayloadAction::RestartAllServices,
            InterruptKind::Reboot => PayloadAction::NodeRestart,
        };
        Self { action, services: interrupt.clone().normalized().services }
    }

    pub fn encode(&self) -> String {
        STANDARD.encode(serde_json::to_string(self).expect("a payload is plain data"))
    }

    pub fn decode(text: &str) -> Result<Self, PayloadError> {
        let json = STANDARD.decode(text).map_err(|error| PayloadError(error.to_string()))?;
        serde_json::from_slice(&json).map_err(|error| PayloadError(error.to_string()))
    }
}

/// `<rollout>-<uid>-<serial>_<package>_<version>`. An agent interrupts once for each ID.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResourceId {
    pub request: String,
    pub package: String,
    pub version: String,
}

impl ResourceId {
    pub fn parse(text: &str) -> Option<Self> {
        // The parts become folder names.
        let is_name = |part: &&str| !part.contains('/') && !matches!(*part, "" | "." | "..");
        match text.split('_').collect::<Vec<_>>()[..] {
            [request, package, version] if [request, package, version].iter().all(is_name) => {
                Some(Self { request: request.into(), package: package.into(), version: version.into() })
            }
            _ => None,
        }
    }
}

impl std::fmt::Display for ResourceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}_{}_{}", self.request, self.package, self.version)
    }
}
