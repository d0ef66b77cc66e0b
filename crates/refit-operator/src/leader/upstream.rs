//! The upstream operator's lease, which Refit only reads.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;

use super::lease;
use crate::api::Api;

const NAME: &str = "3c22c1ae.nvidia.com";
/// A lease whose time is further behind than this, in seconds, has run out by any working clock.
const MOST_SKEW: i64 = 600;

/// A lease's time is by its holder's clock. So it counts as held until it has been seen unchanged for its duration.
#[derive(Default)]
pub(super) struct Upstream {
    /// By namespace, the last renewal and when it was first seen.
    renewals: BTreeMap<Option<String>, (String, Instant)>,
}

impl Upstream {
    /// Says so if the upstream operator holds its lease, in any namespace.
    pub async fn obstacle(&mut self, api: &Api) -> Result<Option<String>> {
        let leases = lease::list_named(api, NAME).await?;
        let holders: Vec<_> = leases.iter().filter_map(|lease| self.current_holder(lease)).collect();
        Ok(holders
            .first()
            .map(|holder| format!("the upstream operator ({holder}) holds its lease {NAME}; stop it first")))
    }

    fn current_holder<'a>(&mut self, lease: &'a Lease) -> Option<&'a str> {
        let (holder, spec) = (lease::holder(lease)?, lease.spec.as_ref()?);
        let renewal = lease::renewal(lease);
        let (known, seen) =
            self.renewals.entry(lease.metadata.namespace.clone()).or_insert_with(|| (renewal.clone(), Instant::now()));
        if *known != renewal {
            (*known, *seen) = (renewal, Instant::now());
        }
        let seconds = i64::from(spec.lease_duration_seconds.unwrap_or(15));
        let renewed = spec.renew_time.as_ref().or(spec.acquire_time.as_ref())?.0;
        let is_long_over = Timestamp::now().duration_since(renewed).as_secs() > seconds + MOST_SKEW;
        let has_stood_still = seen.elapsed().as_secs() > seconds.unsigned_abs();
        (!is_long_over && !has_stood_still).then_some(holder)
    }
}
