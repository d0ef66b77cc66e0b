//! Requests to the API server: bounded in number, paused when it says 429, and fenced by the lease.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::{Method, Request, header};
use kube::client::ConfigExt;
use kube::core::{ApiResource, GroupVersionKind, Status};
use refit_api::Kind;
use refit_engine::{Object, Resource, is_budgets_refusal};
use serde::de::DeserializeSeed;
use serde_json::{Value, json};
use tower::Layer;

use crate::fence::Fence;
use crate::throttle::Throttle;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const PAGE: usize = 500;

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    server: Arc<str>,
    throttle: Arc<Throttle>,
    fence: Option<Fence>,
}

#[derive(Debug)]
pub enum Error {
    Status(Box<Status>),
    /// The request was not sent, or has had no answer that can be read.
    Transport(String),
}

impl std::error::Error for Error {}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(status) => {
                let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &cause.message);
                f.write_str(&status.message)?;
                causes.filter(|cause| !status.message.contains(*cause)).try_for_each(|cause| write!(f, " {cause}"))
            }
            Self::Transport(cause) => f.write_str(cause),
        }
    }
}

impl Error {
    /// The HTTP status, or 0 if no answer came.
    pub fn code(&self) -> u16 {
        if let Self::Status(status) = self { status.code } else { 0 }
    }

    /// A PodDisruptionBudget or a webhook refuses evictions with 429 too, and that is no request to slow down.
    pub(crate) fn is_throttling(&self) -> bool {
        let Self::Status(status) = self else { return false };
        status.code == 429 && !is_budgets_refusal(&status.message) && !status.message.contains("admission webhook")
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::Transport(format!("the API server's answer cannot be read: {error}"))
}

pub(crate) fn api_resource(resource: Resource) -> ApiResource {
    let [group, version, kind, plural] = resource.names();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

/// Chooses the cryptography for every TLS client of this process.
#[allow(deprecated, reason = "kube is built with ring, and one provider is enough")]
pub fn use_ring() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

/// Reads JSON as the engine's form of an object.
pub trait Seeded {
    fn read(self, json: &str) -> serde_json::Result<Object>;
}

impl Seeded for Resource {
    fn read(self, json: &str) -> serde_json::Result<Object> {
        match self {
            Self::Pod => Object::pod_from_json(json),
            _ => self.deserialize(&mut serde_json::Deserializer::from_str(json)),
        }
    }
}

/// kube would run a credential plugin three times, and some ask the user each time. So a plugin's token is got once,
/// by a layer of its own that also renews it. A plugin that gives a certificate is left to kube.
fn client(mut config: kube::Config) -> Result<kube::Client> {
    let login = if config.auth_info.exec.is_some() { config.auth_layer()? } else { None };
    let Some(login) = login else { return Ok(config.try_into()?) };
    config.auth_info.exec = None;
    let anonymous = kube::Client::try_from(config)?;
    let namespace = anonymous.default_namespace().to_owned();
    let send = tower::service_fn(move |request| {
        let client = anonymous.clone();
        async move { client.send(request).await.map_err(tower::BoxError::from) }
    });
    Ok(kube::Client::new(login.layer(send), namespace))
}

impl Api {
    pub fn new(mut config: kube::Config, most_in_flight: u16) -> Result<Self> {
        // The client would repeat a refused eviction for minutes, and a write after the lease is lost.
        config.default_retry = false;
        config.headers.push((header::USER_AGENT, concat!("refit/", env!("CARGO_PKG_VERSION")).try_into()?));
        use_ring();
        // Without any user name or password that the URL may hold.
        let server =
            config.cluster_url.authority().and_then(|at| at.as_str().rsplit('@').next()).unwrap_or_default().into();
        let client = client(config).context("cannot set up the API client")?;
        Ok(Self { client, server, throttle: Arc::new(Throttle::new(most_in_flight.into())), fence: None })
    }

    pub(crate) fn fenced(self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// Whether the lease has just been renewed, which shows that the server can be reached.
    pub(crate) fn is_leading(&self) -> bool {
        self.fence.as_ref().is_some_and(Fence::is_open)
    }

    /// The same connection, outside the queue of requests.
    pub(crate) fn with_own_queue(&self) -> Self {
        Self { throttle: Arc::new(Throttle::new(2)), ..self.clone() }
    }

    /// The path of `namespace/name` or `name`; of a collection, with `namespace/` or nothing.
    pub fn path(resource: Resource, key: &str) -> String {
        let [group, version, _, plural] = resource.names();
        Self::path_of([group, version, plural], key)
    }

    pub fn path_of([group, version, plural]: [&str; 3], key: &str) -> String {
        let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let root = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
        let (scope, name) = key
            .split_once('/')
            .map_or((String::new(), key), |(ns, name)| (format!("/namespaces/{}", escape(ns)), name));
        format!("{root}{scope}/{plural}/{}", escape(name)).trim_end_matches('/').into()
    }

    pub fn query(path: &str, pairs: &[(&str, &str)]) -> String {
        format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<String, Error> {
        self.send_text(method, path, body.map(|(kind, body)| (kind, body.to_string()))).await
    }

    /// For requests that queue by the thousand: JSON as text takes far less memory than a `Value`.
    pub(crate) async fn send_text(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, String)>,
    ) -> Result<String, Error> {
        let permit = self.throttle.enter().await;
        if self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(Error::Transport("this replica is not sure to be the leader".into()));
        }
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Some((kind, body)) => {
                request.header(header::CONTENT_TYPE, format!("application/{kind}")).body(body.into_bytes())
            }
            None => request.body(Vec::new()),
        };
        let request = request.map_err(|error| Error::Transport(format!("cannot ask for {path}: {error}")))?;
        let error = match tokio::time::timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(text)) => {
                self.throttle.succeeded();
                return Ok(text);
            }
            Ok(Err(kube::Error::Api(status))) => Error::Status(status),
            Ok(Err(error)) => self.unreachable(anyhow::Error::from(error).root_cause()),
            Err(_) => self.unreachable("no answer in time"),
        };
        if let Error::Status(status) = &error
            && error.is_throttling()
        {
            let seconds = status.details.as_ref().map_or(1, |details| details.retry_after_seconds).clamp(1, 30);
            self.throttle.back_off(permit, Duration::from_secs(seconds.into()));
        }
        Err(error)
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Transport(format!("cannot reach the API server: {}: {cause}", self.server))
    }

    /// Sends JSON and reads JSON.
    pub async fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Value, Error> {
        serde_json::from_str(&self.send(method, path, body).await?).map_err(unreadable)
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.call(Method::GET, path, None).await {
            Err(error) if error.code() == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.call(Method::POST, path, Some(("json", object))).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.call(Method::PATCH, path, Some(("merge-patch+json", patch))).await
    }

    /// Hands over each item's JSON, a page at a time.
    pub async fn list(
        &self,
        path: &str,
        filters: &[(&str, &str)],
        mut each: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        #[derive(serde::Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a serde_json::value::RawValue>>,
        }
        let (mut token, limit) = (String::new(), PAGE.to_string());
        loop {
            let pairs = [filters, &[("limit", &limit), ("continue", &token)]].concat();
            let text = self.send(Method::GET, &Self::query(path, &pairs), None).await?;
            let page: Page = serde_json::from_str(&text).map_err(unreadable)?;
            page.items.into_iter().flatten().try_for_each(|item| each(item.get())).map_err(unreadable)?;
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(next) => token = next,
                None => return Ok(()),
            }
        }
    }

    /// Waits for the API server, and says what is missing from the cluster.
    pub(crate) async fn check(&self, namespace: &str) -> Result<()> {
        loop {
            let paths = Kind::ALL.map(|kind| Self::query(&Self::path(Resource::Custom(kind), ""), &[("limit", "1")]));
            match futures::future::try_join_all(paths.iter().map(|path| self.get(path))).await {
                Ok(lists) if lists.iter().any(Option::is_some) => break,
                Ok(_) => tracing::error!("the CRDs are not installed: refit crds | kubectl apply --server-side -f -"),
                Err(error) if matches!(error.code(), 401 | 403) => bail!("the operator's account is refused: {error}"),
                Err(error) => tracing::warn!(%error, "waiting for the API server"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if let Ok(None) = self.get(&Self::path(Resource::Namespace, namespace)).await {
            let created =
                self.create(&Self::path(Resource::Namespace, ""), &json!({"metadata": {"name": namespace}})).await;
            if let Err(error) = created
                && error.code() != 409
            {
                bail!("namespace {namespace:?} does not exist, and cannot be created: {error}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_429_is_a_request_to_slow_down() {
        for (code, message, throttling) in [
            (429, "Too many requests, please try again later.", true),
            (429, "Cannot evict pod as it would violate the pod's disruption budget.", false),
            (429, "admission webhook \"guard.example.com\" denied the request: not yet", false),
            (503, "Too many requests", false),
        ] {
            let status = Status { code, message: message.into(), ..Status::default() };
            assert_eq!(Error::Status(status.into()).is_throttling(), throttling, "{message}");
        }
    }
}
