//! Which rollout a pod, a Job or a ConfigMap belongs to.

use refit_api::Flavor;
use refit_placement::wire;

/// The rollout that an object's labels name, under either prefix.
pub(crate) fn rollout_label(meta: &wire::Meta) -> Option<&String> {
    Flavor::ALL.iter().find_map(|flavor| meta.labels.get(&flavor.key("name")))
}
