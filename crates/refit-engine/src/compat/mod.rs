//! All that is as it is because Skyhook and NodeWright have it so: their annotations, and taking over from them.

mod adopt;
mod annotations;
mod leftovers;
mod takeover;

pub(crate) use adopt::{adopt, upstream_results};
pub(crate) use annotations::{CORDON_AFTER, CORDON_AFTER_KEYS, has_claims, is_claimed, is_cordoned_by_someone_else};
pub(crate) use annotations::{ignore_label, rename_keys, unprefixed};
pub(crate) use leftovers::{Origin, state_with_records};
pub(crate) use takeover::{inherit, upstream_status};
