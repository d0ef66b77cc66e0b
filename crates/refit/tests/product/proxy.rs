//! A loopback proxy between the operator and the lab's API server, with the faults of a network.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use axum::extract::State;
use futures::{FutureExt, StreamExt, future, stream};
use http::request::Parts;
use http::{Method, Request, Response, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use refit_lab::{Lab, Process};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{Notify, watch};

use crate::support::REFIT;

pub struct Proxy {
    runtime: Runtime,
    url: String,
    shared: Arc<Shared>,
}

struct Shared {
    server: kube::Client,
    /// While it is true, new lists and watches of nodes get no answer.
    is_silent: watch::Sender<bool>,
    /// How many silences have begun. A node watch delivers nothing after the first one that it meets.
    silences: AtomicUsize,
    /// The mode of the package pod whose create is to be held back.
    wanted_mode: Mutex<Option<&'static str>>,
    held: Mutex<Option<(Parts, Bytes)>>,
    hang_up: Notify,
}

impl Proxy {
    pub fn start(lab: &Lab) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let kubeconfig = Kubeconfig::read_from(lab.dir().join("operator"))?;
        let (server, listener) = runtime.block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            config.default_retry = false;
            anyhow::Ok((kube::Client::try_from(config)?, TcpListener::bind("127.0.0.1:0").await?))
        })?;
        let shared = Arc::new(Shared {
            server,
            is_silent: watch::Sender::new(false),
            silences: AtomicUsize::new(0),
            wanted_mode: Mutex::default(),
            held: Mutex::default(),
            hang_up: Notify::new(),
        });
        let url = format!("http://{}", listener.local_addr()?);
        let routes = axum::Router::new().fallback(relay).with_state(shared.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { runtime, url, shared })
    }

    /// Starts an operator that reaches the API server through this proxy.
    pub fn operator(&self, lab: &Lab, variables: &[(&str, &str)]) -> Result<Process> {
        lab.operator(Path::new(REFIT), &["operator", "--server", &self.url], variables)
    }

    /// The node watches that are open stay open, and never deliver again. Requests for one node still pass.
    pub fn silence_node_watches(&self) {
        self.shared.is_silent.send_replace(true);
        self.shared.silences.fetch_add(1, Ordering::SeqCst);
    }

    pub fn answer_new_node_watches(&self) {
        self.shared.is_silent.send_replace(false);
    }

    /// The next create of a pod with a step of that mode neither reaches the server nor gets an answer.
    pub fn hold_back_create(&self, mode: &'static str) {
        *self.shared.wanted_mode.lock().unwrap() = Some(mode);
    }

    pub fn holds_a_create(&self) -> bool {
        self.shared.held.lock().unwrap().is_some()
    }

    /// Breaks the connection on which the held create came.
    pub fn hang_up(&self) {
        self.shared.hang_up.notify_one();
    }

    /// Lets the held create reach the server, and returns the code of its answer.
    pub fn deliver_create(&self) -> Result<u16> {
        let (head, body) = self.shared.held.lock().unwrap().take().context("no create is held")?;
        Ok(self.runtime.block_on(self.shared.forward(head, body))?.status().as_u16())
    }
}

impl Shared {
    async fn forward(&self, mut head: Parts, body: Bytes) -> Result<Response<Body>> {
        head.headers.remove(header::HOST);
        let response = self.server.send(Request::from_parts(head, body.into())).await?;
        Ok(response.map(Body::new))
    }

    /// True only once for each [`Proxy::hold_back_create`].
    fn claim_create(&self, head: &Parts, body: &Bytes) -> bool {
        if head.method != Method::POST || !head.uri.path().ends_with("/pods") {
            return false;
        }
        let pod = String::from_utf8_lossy(body);
        self.wanted_mode.lock().unwrap().take_if(|mode| pod.contains(&format!("[\"{mode}\","))).is_some()
    }
}

async fn relay(State(shared): State<Arc<Shared>>, head: Parts, body: Bytes) -> Response<Body> {
    if shared.claim_create(&head, &body) {
        *shared.held.lock().unwrap() = Some((head, body));
        shared.hang_up.notified().await;
        return broken_connection();
    }
    if head.uri.path() != "/api/v1/nodes" {
        return shared.forward(head, body).await.unwrap_or_else(|_| broken_connection());
    }
    _ = shared.is_silent.subscribe().wait_for(|is_silent| !is_silent).await;
    let silences = shared.silences.load(Ordering::SeqCst);
    let Ok(response) = shared.forward(head, body).await else { return broken_connection() };
    let pass_on = move |chunk| {
        let is_silenced = shared.silences.load(Ordering::SeqCst) != silences;
        if is_silenced { future::pending().left_future() } else { future::ready(chunk).right_future() }
    };
    response.map(|body| Body::from_stream(body.into_data_stream().then(pass_on)))
}

fn broken_connection() -> Response<Body> {
    let failure = future::ready(Err::<Bytes, _>(std::io::Error::from(std::io::ErrorKind::ConnectionReset)));
    Response::new(Body::from_stream(stream::once(failure)))
}
