//! One watch for each resource. Objects are cut down as they arrive, the first list included.

use std::borrow::Cow;
use std::collections::HashSet;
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
use crate::metrics::Metrics;

/// A page is held whole, in JSON, so its size sets the peak of memory in a small cluster.
const PAGE: u32 = 100;
/// The server ends each watch after this long. So a connection that outlasts it is dead, and the client replaces it.
const WATCH_SECONDS: u32 = 60;
/// How often a kind that is not installed is looked for.
const ABSENT_PAUSE: Duration = Duration::from_secs(2);
/// The same for a kind that only sharpens the forecast.
const OPTIONAL_PAUSE: Duration = Duration::from_secs(60);

pub(crate) enum Change {
    Stored(Object),
    Gone(Resource, String),
    /// A list has begun, or is complete.
    Listing(Resource, bool),
}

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
    let (mut known, mut unlisted) = (HashSet::<Box<str>>::new(), HashSet::new());
    let (mut absent, mut is_restarting) = (false, false);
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
                is_restarting = true;
            } else {
                headway.recover();
            }
            continue;
        };
        match &event {
            Ok(watcher::Event::Init) => headway.begin_list(),
            Ok(watcher::Event::InitApply(_)) => headway.list_one(),
            Ok(_) => headway.recover(),
            Err(error) if is_absent(resource, error) => {
                headway.recover();
                pause = Some(if Resource::OPTIONAL.contains(&resource) { OPTIONAL_PAUSE } else { ABSENT_PAUSE });
            }
            Err(_) => pause = Some(headway.fail()),
        }
        let batch = match event {
            Ok(watcher::Event::Init) => {
                unlisted.extend(known.drain());
                Vec::from_iter((!absent && !is_restarting).then_some(Change::Listing(resource, false)))
            }
            Ok(watcher::Event::InitApply(raw) | watcher::Event::Apply(raw)) => match resource.read(raw.json.get()) {
                Ok(object) => {
                    unlisted.remove(object.key.as_str());
                    known.insert(object.key.as_str().into());
                    // Until a new list answers, the view is no worse than it was, and status can still say why it waits.
                    let begins = std::mem::take(&mut is_restarting).then_some(Change::Listing(resource, false));
                    begins.into_iter().chain([Change::Stored(object)]).collect()
                }
                Err(error) => {
                    let key = key_of(&raw);
                    tracing::warn!(kind = kind.kind, key, %error, "skipping an object that does not parse");
                    continue;
                }
            },
            Ok(watcher::Event::Delete(raw)) => {
                let key = key_of(&raw);
                known.remove(key.as_str());
                vec![Change::Gone(resource, key)]
            }
            // Either API group may be missing from a cluster, and may be installed later.
            Err(error) if is_absent(resource, &error) => {
                absent = true;
                events = start();
                unlisted.extend(known.drain());
                end_of_list(resource, &mut unlisted)
            }
            Ok(watcher::Event::InitDone) => {
                (absent, is_restarting) = (false, false);
                end_of_list(resource, &mut unlisted)
            }
            Err(error) => {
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

fn end_of_list(resource: Resource, unlisted: &mut HashSet<Box<str>>) -> Vec<Change> {
    let gone = std::mem::take(unlisted).into_iter().map(|key| Change::Gone(resource, key.into()));
    gone.chain([Change::Listing(resource, true)]).collect()
}

fn key_of(raw: &Raw) -> String {
    serde_json::from_str::<Named>(raw.json.get()).unwrap_or_default().metadata.key()
}
