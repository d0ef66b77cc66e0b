//! The rollouts that commands make.

use refit_placement::Labels;

use super::keys;

/// Such a rollout goes before all others, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum OneOff {
    Run,
    Reboot,
    Drain,
}

impl OneOff {
    /// By a rollout's labels.
    pub fn of(labels: &Labels) -> Option<Self> {
        labels.get(keys::ONE_OFF)?.parse().ok()
    }
}
