//! An admission webhook on loopback, for evictions.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use refit_operator::Api;
use rustls::{crypto::CryptoProvider, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::Client;

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Like KubeVirt's and Strimzi's, it refuses to evict a pod whose name begins with `prefix`, and moves it by itself.
pub fn move_pods_on_eviction(client: &Client, prefix: &'static str) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let provider = CryptoProvider::get_default().context("the client has chosen no cryptography")?;
    let tls = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)?;
    let listener = client.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("https://{}/", listener.local_addr()?);
    let api = client.api.clone();
    let router = axum::Router::new().fallback(move |review: String| answer(api.clone(), prefix, review));
    client.runtime.spawn(axum::serve(TlsListener(listener, Arc::new(tls).into()), router).into_future());

    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"], "operations": ["CREATE"]});
    client.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "mover"},
        "webhooks": [{
            "name": "mover.example.com", "rules": [rule], "sideEffects": "NoneOnDryRun", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
        }],
    }))?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": prefix}});
    let path = format!("/api/v1/namespaces/default/pods/{prefix}/eviction");
    client.until("the webhook is called", || {
        client
            .send(Method::POST, &path, Some(("json", &probe)))
            .is_err_and(|error| error.to_string().contains("being moved"))
    })
}

async fn answer(api: Api, prefix: &str, review: String) -> ([(&'static str, &'static str); 1], String) {
    let mut review: Value = serde_json::from_str(&review).unwrap_or_default();
    let request = review["request"].take();
    let [namespace, name] = ["namespace", "name"].map(|field| request[field].as_str().unwrap_or_default());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    // Once the pod is gone the eviction is let through, so that its sender learns of that.
    let is_moving = name == prefix || name.starts_with(prefix) && api.send(Method::DELETE, &path, None).await.is_ok();
    review["response"] = json!({"uid": request["uid"], "allowed": !is_moving});
    if is_moving {
        review["response"]["status"] = json!({"code": 429, "message": "the pod is being moved"});
    }
    ([("content-type", "application/json")], review.to_string())
}
