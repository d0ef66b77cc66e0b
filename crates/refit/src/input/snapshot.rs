//! Reads a saved cluster a few objects at a time, so that memory follows what is kept and not the file.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::thread::ScopedJoinHandle;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use refit_engine::{Object, Resource};
use refit_operator::Seeded;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::json_stream::JsonStream;
use super::yaml;

const LARGEST: u64 = 16 << 30;
/// YAML is read whole.
const LARGEST_YAML: u64 = 512 << 20;
/// Enough to tell JSON from YAML.
const BEGINNING: u64 = 4096;
/// How many items are parsed side by side, and by how many threads at most.
const BATCH: usize = 1024;
const THREADS: usize = 4;

/// What a snapshot holds.
pub fn resources() -> impl Iterator<Item = Resource> {
    Resource::all().filter(|resource| *resource != Resource::ConfigMap)
}

/// Which cluster a snapshot is of, and when. It is the list's `metadata.annotations`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    #[serde(rename = "refit.dev/cluster")]
    pub cluster: Option<String>,
    #[serde(rename = "refit.dev/taken")]
    pub taken: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
}

struct Reader {
    objects: SyncSender<Vec<Object>>,
    /// The items that have yet to be parsed.
    items: Vec<Box<RawValue>>,
    nodes: usize,
    origin: Origin,
}

/// Parses on other threads, while this one hands the objects to `add` in their order.
pub fn read(path: &Path, add: impl FnMut(Object)) -> Result<Origin> {
    let (objects, batches) = std::sync::mpsc::sync_channel(2 * THREADS);
    std::thread::scope(|scope| {
        let parser = scope.spawn(move || parse(path, objects));
        batches.into_iter().flatten().for_each(add);
        join(parser)
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn parse(path: &Path, objects: SyncSender<Vec<Object>>) -> Result<Origin> {
    let mut reader = Reader { objects, items: Vec::new(), nodes: 0, origin: Origin::default() };
    let (mut source, mut bytes) = (super::open(path, LARGEST)?, Vec::new());
    source.by_ref().take(BEGINNING).read_to_end(&mut bytes)?;
    let start: Vec<_> = bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
    if matches!(start[..], [b'{', b'"'] | [b'[', b'{']) {
        reader.documents(&mut JsonStream::new(Cursor::new(bytes).chain(source)))?;
    } else {
        source.take(LARGEST_YAML).read_to_end(&mut bytes)?;
        let text = super::text(bytes, LARGEST_YAML).map_err(|error| anyhow!("{error}, as YAML; JSON may be larger"))?;
        reader.yaml_documents(&text)?;
    }
    ensure!(
        reader.nodes > 0,
        "holds no Node; save it with refit snapshot, or kubectl get nodes,pods,pdb,pv,pvc,ns -A -o json"
    );
    Ok(reader.origin)
}

impl Reader {
    /// Items are kept as compact JSON, since their list may name its kind only after them.
    fn yaml_documents(&mut self, text: &str) -> Result<()> {
        let (mut yaml, mut items) = (yaml::Reader::new(text), Vec::new());
        while let Some(document) = yaml.document(Some(&mut |item| items.push(to_raw_value(&item))))? {
            let kind = document.value["kind"].as_str().unwrap_or_default().trim_end_matches("List");
            for item in items.drain(..) {
                self.push(item?, kind)?;
            }
            self.parse_items(kind)?;
            self.documents(&mut JsonStream::new(&serde_json::to_vec(&document.value)?[..]))?;
        }
        Ok(())
    }

    fn documents(&mut self, json: &mut JsonStream<impl Read>) -> Result<()> {
        while json.peek()?.is_some() {
            match json.peek()? {
                Some(b'{') => self.list_or_object(json)?,
                _ => self.items(json, "")?,
            }
            self.parse_items("")?;
        }
        Ok(())
    }

    fn list_or_object(&mut self, json: &mut JsonStream<impl Read>) -> Result<()> {
        let (mut fields, mut is_list) = (BTreeMap::<String, Value>::new(), false);
        json.parts(*b"{}", |json| {
            let key: String = json.value()?;
            json.expect(b':')?;
            if key != "items" {
                return json.value().map(|value| _ = fields.insert(key, value));
            }
            is_list = true;
            let kind = fields.get("kind").and_then(Value::as_str).unwrap_or_default();
            self.items(json, kind.trim_end_matches("List"))
        })?;
        match fields.get("metadata").filter(|_| is_list) {
            Some(metadata) => self.origin = Origin::deserialize(&metadata["annotations"]).unwrap_or_default(),
            None => self.items.push(to_raw_value(&fields)?),
        }
        Ok(())
    }

    /// `kind` is that of the items of a `PodList` and the like, which do not say it themselves.
    fn items(&mut self, json: &mut JsonStream<impl Read>, kind: &str) -> Result<()> {
        if json.peek()? != Some(b'[') {
            ensure!(json.value::<Value>()?.is_null(), "expected a Kubernetes object or a list of them");
            return Ok(());
        }
        json.parts(*b"[]", |json| self.push(json.value()?, kind))?;
        self.parse_items(kind)
    }

    fn push(&mut self, item: Box<RawValue>, kind: &str) -> Result<()> {
        self.items.push(item);
        if self.items.len() < BATCH { Ok(()) } else { self.parse_items(kind) }
    }

    fn parse_items(&mut self, kind: &str) -> Result<()> {
        let parse = |items: &[Box<RawValue>]| -> Result<Vec<_>> {
            items.iter().filter_map(|item| object(item.get(), kind).transpose()).collect()
        };
        let items = std::mem::take(&mut self.items);
        let mut shares = items.chunks(BATCH / THREADS);
        let batches: Vec<_> = std::thread::scope(|scope| {
            let own = shares.next();
            let threads: Vec<_> = shares.map(|share| scope.spawn(|| parse(share))).collect();
            own.map(parse).into_iter().chain(threads.into_iter().map(join)).collect()
        });
        for objects in batches {
            let objects = objects?;
            self.nodes += objects.iter().filter(|object| object.resource == Resource::Node).count();
            self.objects.send(objects)?;
        }
        Ok(())
    }
}

/// `None` for a kind that a plan does not read.
fn object(json: &str, usual_kind: &str) -> Result<Option<Object>> {
    let head: Head = serde_json::from_str(json).map_err(|_| anyhow!("an item is not a Kubernetes object"))?;
    let kind = if head.kind.is_empty() { usual_kind } else { &head.kind };
    let group = head.api_version.rsplit_once('/').map_or("", |(group, _)| group);
    let is_it = |resource: &Resource| {
        resource.names()[2] == kind && (resource.names()[0] == group || head.api_version.is_empty())
    };
    let Some(resource) = resources().find(is_it) else { return Ok(None) };
    let object = resource.read(json).or_else(|_| read_leniently(resource, json)).map_err(|cause| anyhow!(cause))?;
    if object.key.is_empty() || object.key.ends_with('/') {
        bail!("a {kind} has no metadata.name");
    }
    Ok(Some(object))
}

/// Takes a null as a field that is left out, and names the field that is still wrong.
fn read_leniently(resource: Resource, json: &str) -> Result<Object, String> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| (drop_nulls(field), !field.is_null()).1),
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    drop_nulls(&mut value);
    let mut track = serde_path_to_error::Track::new();
    let result = resource.deserialize(serde_path_to_error::Deserializer::new(&value, &mut track));
    result.map_err(|error| format!("{} {}: {}: {error}", resource.names()[2], value["metadata"]["name"], track.path()))
}
