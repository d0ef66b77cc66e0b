//! One watch for each resource. Objects are cut down as they arrive, the first list included.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher;
use refit_engine::{Object, Resource};
use refit_placement::wire::Named;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;

use crate::api::{Api, Seeded, api_resource};
use crate::headway::Headway;
use crate::inventory::{Change, Inventory};
use crate::metrics::Metrics;

/// A page is held whole, in JSON, so its size sets the peak of memory in a small cluster.
const PAGE: u32 = 100;
/// The server ends each watch after this long. So a connection that outlasts it is dead, and the client replaces it.
const WATCH_SECONDS: u32 = 60;
/// How often a kind that is not installed is looked for.
const ABSENT_PAUSE: Duration = Duration::from_secs(2);
/// The same for a kind that only sharpens the forecast.
const OPTIONAL_PAUSE: Duration = Duration::from_secs(60);

/// An object's text, so that one which does not parse costs only itself.
#[derive(Debug, Clone)]
struct Raw {
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Version,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(from)?;
        let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self {
            meta: ObjectMeta { resource_version: head.metadata.resource_version, ..ObjectMeta::default() },
            json,
        })
    }
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

pub(crate) struct Watch {
    pub api: Api,
    pub resource: Resource,
    pub namespace: String,
    pub changes: Sender<Change>,
    /// Drops the connection and lists again.
    pub restart: Arc<Notify>,
    pub metrics: Arc<Metrics>,
    pub stall_timeout: Duration,
}

/// Fails if it has been stuck for the stall timeout although the lease could be renewed, as another replica may fare better.
pub(crate) async fn watch(
    Watch { api, resource, namespace, changes, restart, metrics, stall_timeout }: Watch,
) -> Result<()> {
    let kind = api_resource(resource);
    let objects = match resource.is_local() {
        true => kube::Api::<Raw>::namespaced_with(api.client.clone(), &namespace, &kind),
        false => kube::Api::<Raw>::all_with(api.client.clone(), &kind),
    };
    let start = || watcher(objects.clone(), watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS)).boxed();
    let mut events = start();
    let mut inventory = Inventory::new(resource);
    let mut headway = Headway::new();
    let mut pause = None;
    loop {
        let stalled_for = headway.stalled_for();
        let cause = || format!("the list or watch of {} has been stuck for {} s", kind.plural, stalled_for.as_secs());
        metrics.set_trouble(&kind.plural, (stalled_for >= stall_timeout / 2).then(cause));
        ensure!(stalled_for < stall_timeout || !api.is_leading(), "{}; giving up the lease", cause());
        if let Some(pause) = pause.take() {
            tokio::time::sleep(pause).await;
        }
        let event = tokio::select! {
            event = tokio::time::timeout(stall_timeout / 2, events.next()) => event.ok().flatten(),
            () = restart.notified() => {
                headway.begin_list();
                None
            }
        };
        let Some(event) = event else {
            // A watch may have nothing to tell, and a list always has.
            if headway.is_listing() {
                metrics.count_error("watch", 0);
                tracing::warn!(kind = kind.kind, "the watch has gone silent, and is starting again");
                events = start();
                inventory.note_restart();
            } else {
                headway.recover();
            }
            continue;
        };
        let batch = match event {
            Ok(watcher::Event::Init) => {
                headway.begin_list();
                inventory.begin_list()
            }
            Ok(watcher::Event::InitApply(raw)) => {
                headway.list_one();
                read(resource, &raw).map(|object| inventory.store(object)).unwrap_or_default()
            }
            Ok(watcher::Event::InitDone) => {
                headway.recover();
                inventory.end_list()
            }
            Ok(watcher::Event::Apply(raw)) => {
                headway.recover();
                read(resource, &raw).map(|object| inventory.store(object)).unwrap_or_default()
            }
            Ok(watcher::Event::Delete(raw)) => {
                headway.recover();
                inventory.delete(key_of(&raw))
            }
            // Either API group may be missing from a cluster, and may be installed later.
            Err(error) if is_absent(resource, &error) => {
                headway.recover();
                pause = Some(if Resource::OPTIONAL.contains(&resource) { OPTIONAL_PAUSE } else { ABSENT_PAUSE });
                events = start();
                inventory.note_absence()
            }
            Err(error) => {
                pause = Some(headway.fail());
                metrics.count_error("watch", 0);
                tracing::warn!(kind = kind.kind, %error, "the watch is starting again");
                continue;
            }
        };
        for change in batch {
            if changes.send(change).await.is_err() {
                return Ok(());
            }
        }
    }
}

/// The role of an earlier release does not cover the optional kinds.
fn is_absent(resource: Resource, error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))) = error else {
        return false;
    };
    status.code == 404 || status.code == 403 && Resource::OPTIONAL.contains(&resource)
}

fn read(resource: Resource, raw: &Raw) -> Option<Object> {
    let object = resource.read(raw.json.get()).inspect_err(|error| {
        tracing::warn!(kind = resource.names()[2], key = key_of(raw), %error, "skipping an object that does not parse");
    });
    object.ok()
}

fn key_of(raw: &Raw) -> String {
    serde_json::from_str::<Named>(raw.json.get()).unwrap_or_default().metadata.key()
}
