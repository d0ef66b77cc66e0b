//! What the operator was started with.

use refit_api::{Duration, Flavor, Limit};
use refit_placement::Taint;

#[derive(Debug, Clone)]
pub struct Settings {
    pub namespace: String,
    pub agent_image: String,
    pub image_pull_secret: Option<String>,
    pub image_pull_policy: Option<String>,
    /// Of package pods.
    pub priority_class: Option<String>,
    pub copy_dir_root: String,
    pub agent_log_root: String,
    pub reapply_on_reboot: bool,
    /// Unset, each kind has its own.
    pub runtime_required_taint: Option<Taint>,
    pub max_unavailable: Option<Limit>,
    pub stage_timeout: Duration,
    pub backoff_limit: u32,
    /// Unset, a NodeWright's pods stay for an hour and a Skyhook's go at once.
    pub keep_succeeded: Option<Duration>,
    pub keep_failed: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "skyhook".into(),
            agent_image: String::new(),
            image_pull_secret: None,
            image_pull_policy: None,
            priority_class: None,
            copy_dir_root: "/var/lib/skyhook".into(),
            agent_log_root: "/var/log/skyhook".into(),
            reapply_on_reboot: false,
            runtime_required_taint: None,
            max_unavailable: None,
            stage_timeout: Duration::from_secs(3600),
            backoff_limit: 3,
            keep_succeeded: None,
            keep_failed: Duration::from_secs(24 * 3600),
        }
    }
}

impl Settings {
    /// The runtime-required taints that a kind answers for; the first is the one that it adds.
    pub(crate) fn runtime_taints(&self, flavor: Flavor) -> Vec<Taint> {
        let mut taints = vec![self.runtime_required_taint.clone().unwrap_or_else(|| flavor.default_runtime_taint())];
        if flavor != Flavor::Skyhook {
            taints.push(Flavor::Skyhook.default_runtime_taint());
        }
        taints
    }

    pub(crate) fn is_runtime_taint(&self, taint: &Taint) -> bool {
        Flavor::ALL.into_iter().flat_map(|flavor| self.runtime_taints(flavor)).any(|known| known.same_slot(taint))
    }
}
