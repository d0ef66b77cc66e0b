//! One watch for each resource. Objects are cut down as they arrive, the first list included.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use refit_engine::{Object, Resource};
use refit_placement::wire::Named;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;

use crate::api::{Api, Seeded, api_resource};
use crate::metrics::Metrics;

/// A page is held whole, in JSON, so its size sets the peak of memory in a small cluster.
const PAGE: u32 = 100;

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

/// `restart` drops the connection and lists again.
pub(crate) async fn watch(
    api: Api,
    resource: Resource,
    namespace: String,
    changes: Sender<Change>,
    restart: Arc<Notify>,
    metrics: Arc<Metrics>,
) {
    let kind = api_resource(resource);
    let objects = match resource.is_local() {
        true => kube::Api::<Raw>::namespaced_with(api.client, &namespace, &kind),
        false => kube::Api::<Raw>::all_with(api.client, &kind),
    };
    let start = || watcher(objects.clone(), watcher::Config::default().page_size(PAGE)).backoff(Steady).boxed();
    let mut events = start();
    let (mut known, mut unlisted) = (HashSet::<Box<str>>::new(), HashSet::new());
    let (mut absent, mut is_restarting) = (false, false);
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = restart.notified() => {
                metrics.count_error("watch", 0);
                tracing::warn!(kind = kind.kind, "the watch has gone silent, and is starting again");
                events = start();
                is_restarting = true;
                continue;
            }
        };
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
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                absent = true;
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
                return;
            }
        }
    }
}

fn end_of_list(resource: Resource, unlisted: &mut HashSet<Box<str>>) -> Vec<Change> {
    let gone = std::mem::take(unlisted).into_iter().map(|key| Change::Gone(resource, key.into()));
    gone.chain([Change::Listing(resource, true)]).collect()
}

fn key_of(raw: &Raw) -> String {
    serde_json::from_str::<Named>(raw.json.get()).unwrap_or_default().metadata.key()
}

/// Nothing is decided while a list is incomplete, so the pause after an error stays short.
struct Steady;

impl Iterator for Steady {
    type Item = std::time::Duration;

    fn next(&mut self) -> Option<Self::Item> {
        Some(std::time::Duration::from_secs(2))
    }
}

impl kube::runtime::utils::Backoff for Steady {
    fn reset(&mut self) {}
}
