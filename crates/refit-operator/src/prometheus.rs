//! Prometheus gates.

use anyhow::{Result, bail};
use refit_api::{PrometheusGate, SecretKey};
use refit_engine::{Rollout, some_of};
use serde_json::Value;

use crate::api::Api;
use crate::metric_names;
use crate::outside::{http_client, secret};

const LARGEST_ANSWER: usize = 4 << 20;

/// What holds the rollout's gates, if anything.
pub(crate) async fn hold(api: &Api, namespace: &str, rollout: &Rollout) -> Option<String> {
    let gates = rollout.spec.gates.iter().flat_map(|gates| &gates.prometheus);
    let verdicts = gates.map(|gate| async move {
        match ask(api, namespace, gate).await {
            Ok(series) if series.is_empty() => None,
            Ok(series) => Some(format!("query {} returns {}", gate.query, some_of(series, 3))),
            Err(error) => Some(format!("query {} failed: {}", gate.query, error.root_cause())),
        }
    });
    futures::future::join_all(verdicts).await.into_iter().flatten().next()
}

/// A warning if the gate names a metric that its server does not have. Secrets are read in `namespace`.
pub async fn unknown_metrics(api: &Api, namespace: &str, gate: &PrometheusGate) -> Result<Option<String>> {
    let get = connect(api, namespace, gate).await?;
    Ok(metric_names::warning(gate, get).await.map_err(reqwest::Error::without_url)?)
}

/// Returns what begins a request for a path under the server's API.
async fn connect(
    api: &Api,
    namespace: &str,
    gate: &PrometheusGate,
) -> Result<impl Fn(&str) -> reqwest::RequestBuilder> {
    let read = async |key: &Option<SecretKey>| match key {
        Some(key) => secret(api, namespace, key).await.map(Some),
        None => Ok(None),
    };
    let client = http_client(&gate.url, read(&gate.ca_secret_ref).await?.as_deref())?;
    let token = read(&gate.bearer_token_secret_ref).await?;
    Ok(move |path: &str| {
        let request = client.get(format!("{}/api/v1/{path}", gate.url.trim_end_matches('/')));
        token.iter().fold(request, reqwest::RequestBuilder::bearer_auth)
    })
}

async fn ask(api: &Api, namespace: &str, gate: &PrometheusGate) -> Result<Vec<String>> {
    let request = connect(api, namespace, gate).await?("query").query(&[("query", &gate.query)]);
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Ok(vec!["a very large result".into()]);
        }
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    match answer["data"]["result"]
        .as_array()
        .filter(|_| response.status().is_success() && answer["status"] == "success")
    {
        Some(series)
            if series.is_empty()
                && let Some(warning) = warning(&answer) =>
        {
            bail!("the answer may be incomplete: {warning}")
        }
        Some(series) => {
            Ok(series.iter().map(|one| one.get("metric").map_or("a value".into(), Value::to_string)).collect())
        }
        None => bail!(
            "HTTP {} {}",
            response.status().as_u16(),
            answer["error"].as_str().unwrap_or("without a query result")
        ),
    }
}

/// Thanos and remote reads answer with a warning when a store is down; VictoriaMetrics has a field of its own.
fn warning(answer: &Value) -> Option<&str> {
    answer["warnings"][0].as_str().or((answer["isPartial"] == true).then_some("it is marked as partial"))
}
