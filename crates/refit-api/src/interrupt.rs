//! What a package needs done to the host after its steps.

use serde::{Deserialize, Serialize};

/// In rising order of disruption; a higher one stands in for the lower ones. `Manual` stands in for none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "resources", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum InterruptKind {
    Noop,
    Service,
    RestartAllServices,
    Reboot,
    Manual,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "resources", derive(schemars::JsonSchema))]
pub struct Interrupt {
    /// `reboot`; `service` restarts `services`; `restartAllServices` reloads sysctl settings; `noop` only drains;
    /// `manual` drains, and waits for `refit release`.
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    /// The systemd units that type `service` restarts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
}

impl Interrupt {
    /// The one interrupt that serves both.
    pub fn merge(mut self, other: Self) -> Self {
        self.kind = self.kind.max(other.kind);
        let services = self.services.drain(..).chain(other.services).collect::<std::collections::BTreeSet<_>>();
        self.services = services.into_iter().collect();
        self.normalized()
    }

    /// Only a service restart has services.
    pub fn normalized(mut self) -> Self {
        if self.kind != InterruptKind::Service {
            self.services.clear();
        }
        self
    }

    pub fn is_reboot(&self) -> bool {
        self.kind == InterruptKind::Reboot
    }

    pub fn is_manual(&self) -> bool {
        self.kind == InterruptKind::Manual
    }
}
