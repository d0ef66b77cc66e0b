//! The right to act: Refit's own lease, and the absence of the upstream operator.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::Api;
use crate::fence::{Fence, GOOD_FOR};

const LEASES: [&str; 3] = ["coordination.k8s.io", "v1", "leases"];
const OWN: &str = "refit-leader";
const UPSTREAM: &str = "3c22c1ae.nvidia.com";
const LEASE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

/// Whether the operator of this namespace has given up its lease, or has long stopped renewing it.
/// One that runs without an election has no lease, so this is false for it.
pub async fn is_leaderless(api: &Api, namespace: &str) -> bool {
    /// Far above the lease's own length, as the caller's clock is not the operator's.
    const SILENCE: SignedDuration = SignedDuration::from_mins(1);
    let Ok(Some(lease)) = api.get(&own_lease(namespace)).await else { return false };
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok()).unwrap_or_default();
    lease["spec"]["holderIdentity"].is_null() || Timestamp::now().duration_since(renewed) > SILENCE
}

fn own_lease(namespace: &str) -> String {
    Api::path_of(LEASES, &format!("{namespace}/{OWN}"))
}

pub(crate) struct Leadership {
    api: Api,
    namespace: String,
    identity: String,
    fence: Fence,
    /// The other holder's last renewal, and when it was first seen: no two clocks are compared.
    rival: Mutex<Option<(Value, Instant)>>,
}

impl Leadership {
    pub fn new(api: Api, namespace: &str, elect: bool) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        Self {
            api: api.with_own_queue(),
            namespace: namespace.into(),
            identity: format!("{host}_{}", refit_api::digest(&format!("{} {}", std::process::id(), Timestamp::now()))),
            fence: Fence::new(elect),
            rival: Mutex::default(),
        }
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    pub async fn acquire(&self) {
        let mut told = String::new();
        loop {
            let obstacle = match self.upstream().await {
                Ok(None) => match self.renew().await {
                    Ok(None) => return tracing::info!("acting"),
                    other => other,
                },
                other => other,
            };
            let obstacle = obstacle.map_or_else(|error| error.to_string(), Option::unwrap_or_default);
            if obstacle != told {
                tracing::warn!(obstacle, "not acting");
                told = obstacle;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns why the right to act has ended.
    pub async fn keep(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(RETRY).await;
            let round = async { Ok::<_, anyhow::Error>(self.renew().await?.or(self.upstream().await?)) };
            match tokio::time::timeout(GOOD_FOR / 2, round).await {
                Ok(Ok(Some(obstacle))) => {
                    self.fence.set(None);
                    return anyhow!(obstacle);
                }
                Ok(Ok(None)) => {}
                // The fence holds requests back meanwhile, and nobody else can take a lease on a server that is down.
                Ok(Err(error)) => tracing::warn!(%error, "the lease was not renewed"),
                Err(_) => tracing::warn!("the lease was not renewed in time"),
            }
        }
    }

    /// Says so if the upstream operator holds its lease, in any namespace.
    async fn upstream(&self) -> Result<Option<String>> {
        let named = format!("metadata.name={UPSTREAM}");
        let list = self
            .api
            .get(&Api::query(&Api::path_of(LEASES, ""), &[("fieldSelector", &named)]))
            .await?
            .unwrap_or_default();
        Ok(list["items"].as_array().into_iter().flatten().find_map(|lease| {
            let spec = &lease["spec"];
            let holder = spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty())?;
            let renewed: Timestamp = spec["renewTime"].as_str().or(spec["acquireTime"].as_str())?.parse().ok()?;
            let held = Timestamp::now().duration_since(renewed).as_secs()
                <= spec["leaseDurationSeconds"].as_i64().unwrap_or(15);
            held.then(|| format!("the upstream operator ({holder}) holds its lease {UPSTREAM}; stop it first"))
        }))
    }

    /// Takes or renews the lease, or says who has it.
    async fn renew(&self) -> Result<Option<String>> {
        if !self.fence.needs_lease() {
            return Ok(None);
        }
        let began = (Instant::now(), SystemTime::now());
        let path = own_lease(&self.namespace);
        let stored = self.api.get(&path).await?;
        let mut lease = stored.clone().unwrap_or_else(|| json!({"metadata": {"name": OWN}}));
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned();
        let now = format!("{:.6}", Timestamp::now());
        if holder != self.identity {
            let mut rival = self.rival.lock().expect("no holder panics");
            rival.take_if(|(seen, _)| *seen != lease["spec"]);
            let (_, since) = rival.get_or_insert((lease["spec"].clone(), began.0));
            if !holder.is_empty() && since.elapsed() < LEASE {
                return Ok(Some(format!("{holder} holds the lease {OWN}")));
            }
            let transitions = lease["spec"]["leaseTransitions"].as_i64().map_or(0, |n| n + 1);
            lease["spec"] = json!({
                "holderIdentity": self.identity, "leaseDurationSeconds": LEASE.as_secs(), "acquireTime": now,
                "leaseTransitions": transitions,
            });
        }
        lease["spec"]["renewTime"] = now.into();
        match stored {
            Some(_) => self.api.call(Method::PUT, &path, Some(("json", &lease))).await?,
            None => self.api.create(&Api::path_of(LEASES, &format!("{}/", self.namespace)), &lease).await?,
        };
        self.fence.set(Some(began));
        Ok(None)
    }

    pub async fn release(&self) {
        if self.fence.needs_lease() && self.fence.is_open() {
            self.fence.set(None);
            let patch = json!([
                {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
                {"op": "remove", "path": "/spec/holderIdentity"},
            ]);
            let path = own_lease(&self.namespace);
            _ = self.api.send(Method::PATCH, &path, Some(("json-patch+json", &patch))).await;
        }
    }
}
