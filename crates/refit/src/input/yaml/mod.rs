//! YAML and JSON as kubectl reads them. The parser gives the syntax; this gives it kubectl's meaning.

mod lines;
mod scalar;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

pub use self::lines::Lines;

/// Far above any Kubernetes object.
const DEEPEST: usize = 64;
/// What a value costs besides its text, in bytes.
const OVERHEAD: usize = 128;
/// Aliases may expand a file to this many times its size, and a small one to `LEAST_BUDGET` bytes.
const EXPANSION: usize = 16;
const LEAST_BUDGET: usize = 64 << 20;

/// Something to say about a line.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Remark {
    pub line: usize,
    pub cause: String,
}

fn refuse<T>(line: usize, cause: impl Into<String>) -> Result<T, Remark> {
    Err(Remark { line, cause: cause.into() })
}

pub struct Document {
    pub value: Value,
    pub lines: Lines,
    /// Where kubectl's reading is likely not what the author meant.
    pub doubts: Vec<Remark>,
    /// Keys that are given twice. As with kubectl, the last has won.
    pub repeats: Vec<Remark>,
}

#[derive(Clone)]
struct Node {
    value: Value,
    lines: Lines,
    /// About the memory that it takes.
    size: usize,
    /// How many levels it has.
    height: usize,
}

impl Node {
    fn new(value: Value, line: usize) -> Self {
        let size = OVERHEAD + value.as_str().map_or(0, str::len);
        Self { value, lines: Lines::at(line), size, height: 1 }
    }

    fn count(&mut self, child: &Self) {
        self.size += child.size;
        self.height = self.height.max(child.height + 1);
    }
}

pub struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// What anchors and aliases may still copy.
    budget: usize,
    doubts: Vec<Remark>,
    repeats: Vec<Remark>,
}

/// Takes the `items` of a list in place of the document, each as soon as it is read.
type Sink<'s> = Option<&'s mut dyn FnMut(Value)>;

pub fn documents(text: &str) -> Result<Vec<Document>, Remark> {
    let mut reader = Reader::new(text);
    std::iter::from_fn(|| reader.document(None).transpose()).collect()
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let parser = Parser::new_from_str_with_options(text, options);
        Self {
            parser,
            anchors: HashMap::new(),
            budget: LEAST_BUDGET.max(EXPANSION * text.len()),
            doubts: Vec::new(),
            repeats: Vec::new(),
        }
    }

    /// The next one, or `None` at the end of the text.
    pub fn document(&mut self, sink: Sink) -> Result<Option<Document>, Remark> {
        loop {
            match self.event()? {
                (Event::StreamEnd, _) => return Ok(None),
                (event, line) if event.is_node() => {
                    let Node { value, lines, .. } = self.node(event, line, 0, sink)?;
                    self.anchors.clear();
                    let [doubts, repeats] = [&mut self.doubts, &mut self.repeats].map(std::mem::take);
                    return Ok(Some(Document { value, lines, doubts, repeats }));
                }
                _ => {}
            }
        }
    }

    fn event(&mut self) -> Result<(Event<'a>, usize), Remark> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => refuse(error.marker().line(), error.info()),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The first event of the next entry of a list or a map.
    fn entry(&mut self) -> Result<Option<(Event<'a>, usize)>, Remark> {
        Ok(Some(self.event()?).filter(|(event, _)| event.is_node()))
    }

    fn node(&mut self, event: Event, line: usize, depth: usize, sink: Sink) -> Result<Node, Remark> {
        let too_deep = || refuse(line, format!("is nested more than {DEEPEST} levels deep"));
        let anchor = event.anchor_id();
        let node = match event {
            _ if depth > DEEPEST => return too_deep(),
            Event::Scalar(word, style, _, tag) => Node::new(self.scalar(&word, style, tag.as_deref(), line)?, line),
            Event::SequenceStart(..) => self.list(line, depth, sink.filter(|_| depth > 0))?,
            Event::MappingStart(..) => self.map(line, depth, sink.filter(|_| depth == 0))?,
            alias => match alias.alias_id().and_then(|id| self.anchors.get(&id)).cloned() {
                Some(node) if depth + node.height > DEEPEST => return too_deep(),
                Some(node) => self.spend(node, line)?,
                None => return refuse(line, "the alias names no anchor that is complete"),
            },
        };
        if let Some(anchor) = anchor {
            let copy = self.spend(node.clone(), line)?;
            self.anchors.insert(anchor, copy);
        }
        Ok(node)
    }

    fn spend(&mut self, copy: Node, line: usize) -> Result<Node, Remark> {
        let Some(left) = self.budget.checked_sub(copy.size) else {
            return refuse(line, "aliases make the document too large");
        };
        self.budget = left;
        Ok(copy)
    }

    fn scalar(&mut self, word: &str, style: ScalarStyle, tag: Option<&Tag>, line: usize) -> Result<Value, Remark> {
        let is_typed = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
            None => style == ScalarStyle::Plain,
            Some(Some(kind)) if kind == "binary" => {
                let bytes = BASE64_STANDARD.decode(String::from_iter(word.split_whitespace()));
                return bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()).or(refuse(line, "is not base64"));
            }
            Some(kind) => kind.is_some_and(|kind| ["bool", "float", "int", "null"].contains(&&*kind)),
        };
        let value = if is_typed { scalar::resolve(word).or_else(|cause| refuse(line, cause))? } else { word.into() };
        if scalar::is_octal(word, &value) {
            self.doubts.push(Remark { line, cause: format!("{word} is read as octal, which is {value}") });
        }
        Ok(value)
    }

    fn list(&mut self, line: usize, depth: usize, mut sink: Sink) -> Result<Node, Remark> {
        let (mut list, mut items) = (Node::new(Value::Null, line), Vec::new());
        while let Some((event, line)) = self.entry()? {
            let item = self.node(event, line, depth + 1, None)?;
            if let Some(sink) = &mut sink {
                sink(item.value);
                continue;
            }
            list.count(&item);
            list.lines.items.push(Lines { own: line, ..item.lines });
            items.push(item.value);
        }
        Ok(Node { value: items.into(), ..list })
    }

    fn map(&mut self, line: usize, depth: usize, mut sink: Sink) -> Result<Node, Remark> {
        let (mut map, mut fields, mut written) = (Node::new(Value::Null, line), Map::new(), BTreeSet::new());
        while let Some((event, line)) = self.entry()? {
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = match self.node(event, line, depth + 1, None)?.value {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return refuse(line, "a key must be a string"),
            };
            let (event, value_line) = self.event()?;
            let child = self.node(event, value_line, depth + 1, sink.take_if(|_| key == "items"))?;
            map.count(&child);
            if !is_merge {
                if !written.insert(key.clone()) {
                    self.repeats.push(Remark { line, cause: format!("the key {key:?} is given twice") });
                }
                map.size += key.len();
                map.lines.fields.insert(key.clone(), Lines { own: line, ..child.lines });
                fields.insert(key, child.value);
                continue;
            }
            for (key, value, lines) in merged(child, line)? {
                if written.contains(&key) && fields.get(&key) != Some(&value) {
                    let cause = format!("this merge overrides {key} above it; put << first to keep that");
                    self.doubts.push(Remark { line, cause });
                }
                map.lines.fields.insert(key.clone(), lines);
                fields.insert(key, value);
            }
        }
        Ok(Node { value: fields.into(), ..map })
    }
}

/// The fields that `<<` brings, those that win last. Of a list of maps, the first wins.
fn merged(source: Node, line: usize) -> Result<Vec<(String, Value, Lines)>, Remark> {
    let maps = match source.value {
        Value::Array(maps) => maps.into_iter().zip(source.lines.items).rev().collect(),
        map => vec![(map, source.lines)],
    };
    let mut fields = Vec::new();
    for (map, mut lines) in maps {
        let Value::Object(map) = map else { return refuse(line, "<< takes a map, or a list of maps") };
        for (key, value) in map {
            let lines = lines.fields.remove(&key).unwrap_or_default();
            fields.push((key, value, lines));
        }
    }
    Ok(fields)
}
