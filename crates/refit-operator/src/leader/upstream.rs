//! The upstream operator's lease, which Refit only reads.

use anyhow::Result;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::jiff::Timestamp;

use super::lease;
use crate::api::Api;

const NAME: &str = "3c22c1ae.nvidia.com";

/// Says so if the upstream operator holds its lease, in any namespace.
pub(super) async fn obstacle(api: &Api) -> Result<Option<String>> {
    let leases = lease::list_named(api, NAME).await?;
    let holder = leases.into_iter().find_map(|lease| current_holder(lease.spec?));
    Ok(holder.map(|holder| format!("the upstream operator ({holder}) holds its lease {NAME}; stop it first")))
}

fn current_holder(spec: LeaseSpec) -> Option<String> {
    let holder = spec.holder_identity.filter(|holder| !holder.is_empty())?;
    let renewed = spec.renew_time.or(spec.acquire_time)?.0;
    let seconds = spec.lease_duration_seconds.unwrap_or(15);
    (Timestamp::now().duration_since(renewed).as_secs() <= seconds.into()).then_some(holder)
}
