//! Events and notifications. They go out on the side, and never hold a rollout up.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use parking_lot::Mutex;
use refit_api::{Notification, NotificationFormat};
use refit_engine::Notice;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::api::Api;
use crate::outside::{http_client, secret};

const QUEUE: usize = 100;
/// With doubling pauses from a second, about eight minutes.
const RETRIES: usize = 9;

type Message = (Notification, Value);

pub(crate) struct Notifier {
    api: Api,
    namespace: String,
    /// One queue for each target keeps its messages in order, and a dead one from delaying the rest.
    queues: Mutex<HashMap<(String, String), Sender<Message>>>,
}

impl Notifier {
    pub fn new(api: Api, namespace: &str) -> Self {
        Self { api, namespace: namespace.into(), queues: Mutex::default() }
    }

    pub fn publish(&self, notices: &[Notice]) {
        for notice in notices {
            tracing::info!(rollout = notice.rollout.name, reason = notice.reason, "{}", notice.message);
            let (api, event) = (self.api.clone(), event(notice));
            tokio::spawn(async move {
                // Events of cluster-scoped objects live in `default`.
                if let Err(error) = api.create(&Api::path_of(["", "v1", "events"], "default/"), &event).await {
                    tracing::warn!(%error, "an event was not stored");
                }
            });
            for target in notice.rollout.spec.notifications.iter().filter(|_| notice.milestone.is_some()) {
                self.enqueue(target, message(notice, target.format));
            }
        }
    }

    fn enqueue(&self, target: &Notification, message: Value) {
        let mut queues = self.queues.lock();
        let queue =
            queues.entry((target.secret_ref.name.clone(), target.secret_ref.key.clone())).or_insert_with(|| {
                let (sender, receiver) = mpsc::channel(QUEUE);
                tokio::spawn(deliver(self.api.clone(), self.namespace.clone(), receiver));
                sender
            });
        if queue.try_send((target.clone(), message)).is_err() {
            tracing::warn!(secret = target.secret_ref.name, "a notification was dropped: too many are waiting");
        }
    }
}

async fn deliver(api: Api, namespace: String, mut queue: Receiver<Message>) {
    while let Some((target, message)) = queue.recv().await {
        let mut pauses = ExponentialBuilder::new().without_max_delay().with_max_times(RETRIES).build();
        while let Err(error) = post(&api, &namespace, &target, &message).await {
            let pause = pauses.next();
            tracing::warn!(secret = target.secret_ref.name, ?pause, %error, "a notification was not delivered");
            let Some(pause) = pause else { break };
            tokio::time::sleep(pause).await;
        }
    }
}

/// The URL is a secret, so no error may quote it.
async fn post(api: &Api, namespace: &str, target: &Notification, message: &Value) -> Result<()> {
    let url = secret(api, namespace, &target.secret_ref).await?;
    let response =
        http_client(&url, None)?.post(&url).json(message).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "HTTP {}", response.status());
    Ok(())
}

fn message(notice: &Notice, format: NotificationFormat) -> Value {
    let (rollout, milestone) =
        (&notice.rollout, notice.milestone.map(|milestone| milestone.to_string()).unwrap_or_default());
    match format {
        NotificationFormat::Json => json!({
            "event": milestone, "kind": rollout.flavor.kind(), "rollout": rollout.name, "message": notice.message,
            "time": Timestamp::now().to_string(),
        }),
        NotificationFormat::Slack => {
            let text = format!("Rollout {}, {milestone}: {}", rollout.name, notice.message);
            json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
        }
    }
}

fn event(Notice { rollout, reason, message, warning, .. }: &Notice) -> Value {
    let now = Some(Time(k8s_openapi::jiff::Timestamp::now()));
    json!(Event {
        metadata: ObjectMeta { generate_name: Some(format!("{}.", rollout.name)), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(rollout.flavor.api_version()),
            kind: Some(rollout.flavor.kind().into()),
            name: Some(rollout.name.clone()),
            uid: Some(rollout.uid.clone()),
            ..ObjectReference::default()
        },
        source: Some(EventSource { component: Some(format!("{}-controller", rollout.flavor.singular())), host: None }),
        type_: Some(if *warning { "Warning" } else { "Normal" }.into()),
        reason: Some((*reason).into()),
        message: Some(message.clone()),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    })
}
