//! Which rollout a pod, a Job or a ConfigMap belongs to.

use std::sync::LazyLock;

use refit_api::Flavor;
use refit_placement::wire;

static NAME_LABELS: LazyLock<[String; 2]> = LazyLock::new(|| Flavor::ALL.map(|flavor| flavor.key("name")));

/// The rollout that an object's labels name, under either prefix.
pub(crate) fn rollout_label(meta: &wire::Meta) -> Option<&String> {
    NAME_LABELS.iter().find_map(|key| meta.labels.get(key))
}
