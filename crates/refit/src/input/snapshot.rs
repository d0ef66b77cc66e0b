//! Reads a saved cluster a few objects at a time, so that memory follows what is kept and not the file.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use refit_engine::{Object, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::items::Items;
use super::json_stream::JsonStream;
use super::yaml;

const LARGEST: u64 = 16 << 30;
/// YAML is read whole.
const LARGEST_YAML: u64 = 512 << 20;
/// Enough to tell JSON from YAML.
const BEGINNING: u64 = 4096;
/// How many bytes of items a thread parses at a time, and how many such batches may wait to be stored.
const BATCH: usize = 250_000;
const BATCHES_AHEAD: usize = 16;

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

/// Where the objects of one batch arrive, once they are parsed.
type Parsing = Receiver<Result<Vec<Object>>>;

struct Reader {
    batches: SyncSender<Parsing>,
    items: Items,
    origin: Origin,
}

/// One thread cuts the file into items and others parse them, while this one hands the objects to `add` in their order.
pub fn read(path: &Path, mut add: impl FnMut(Object)) -> Result<Origin> {
    let (sender, batches) = sync_channel(BATCHES_AHEAD);
    std::thread::scope(|scope| {
        let cutter = scope.spawn(move || cut(path, sender));
        let mut has_node = false;
        for parsing in batches {
            for object in parsing.recv()?? {
                has_node |= object.resource == Resource::Node;
                add(object);
            }
        }
        let origin = cutter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        ensure!(
            has_node,
            "holds no Node; save it with refit snapshot, or kubectl get nodes,pods,pdb,pv,pvc,ns,deploy,jobs -A -o json"
        );
        Ok(origin)
    })
}

fn cut(path: &Path, batches: SyncSender<Parsing>) -> Result<Origin> {
    let mut reader = Reader { batches, items: Items::default(), origin: Origin::default() };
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
    Ok(reader.origin)
}

/// `Pod` for a `PodList`, and nothing for a `List`.
fn kind_of_items(list: Option<&Value>) -> &str {
    list.and_then(Value::as_str).unwrap_or_default().trim_end_matches("List")
}

impl Reader {
    /// Items are kept as compact JSON, since their list may name its kind only after them.
    fn yaml_documents(&mut self, text: &str) -> Result<()> {
        let (mut yaml, mut items) = (yaml::Reader::new(text), Vec::new());
        while let Some(document) = yaml.document(Some(&mut |item| items.push(item.to_string())))? {
            let kind = kind_of_items(document.value.get("kind"));
            for item in items.drain(..) {
                self.push(&item, kind)?;
            }
            self.end_list(kind)?;
            self.documents(&mut JsonStream::new(&serde_json::to_vec(&document.value)?[..]))?;
        }
        Ok(())
    }

    fn documents(&mut self, json: &mut JsonStream<impl Read>) -> Result<()> {
        while json.peek()?.is_some() {
            match json.peek()? {
                Some(b'{') => self.list_or_object(json)?,
                _ => self.items(json, "").and_then(|()| self.end_list(""))?,
            }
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
            self.items(json, kind_of_items(fields.get("kind")))
        })?;
        if !is_list {
            self.items.push(&serde_json::to_string(&fields)?);
            return self.end_list("");
        }
        if let Some(metadata) = fields.get("metadata") {
            self.origin = Origin::deserialize(&metadata["annotations"]).unwrap_or_default();
        }
        self.end_list(kind_of_items(fields.get("kind")))
    }

    /// `kind` is that of the items which name none, if it is known by now.
    fn items(&mut self, json: &mut JsonStream<impl Read>, kind: &str) -> Result<()> {
        if json.peek()? != Some(b'[') {
            ensure!(json.value::<Value>()?.is_null(), "expected a Kubernetes object or a list of them");
            return Ok(());
        }
        json.parts(*b"[]", |json| self.push(json.text()?, kind))
    }

    /// Items that name no kind are kept until their list does, which may be only after them.
    fn push(&mut self, item: &str, kind: &str) -> Result<()> {
        self.items.push(item);
        let is_due = self.items.bytes() >= BATCH && (!kind.is_empty() || self.items.name_their_kind());
        if is_due { self.parse_items(kind) } else { Ok(()) }
    }

    fn end_list(&mut self, kind: &str) -> Result<()> {
        self.parse_items(kind)?;
        self.items = Items::default();
        Ok(())
    }

    fn parse_items(&mut self, kind: &str) -> Result<()> {
        let (items, kind) = (self.items.take(), kind.to_owned());
        let (sender, parsing) = sync_channel(1);
        rayon::spawn(move || _ = sender.send(items.parse(&kind)));
        self.batches.send(parsing).map_err(|_| anyhow!("an earlier item has ended the reading"))
    }
}
