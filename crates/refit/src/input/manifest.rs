//! Rollouts and policies in a user's file, with the line of each field.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_api::{Kind, PolicySpec, Spec, check_object, suggestion};
use refit_placement::Fault;
use serde::de;
use serde_json::Value;

use super::slips;
use super::source::Source;
use super::yaml::{self, Document, Lines, Remark};
use crate::output::plain;

const LARGEST: u64 = 16 << 20;

#[derive(Default)]
pub struct Manifests {
    /// The valid rollouts and policies. Objects of other kinds are passed over.
    pub objects: Vec<(Kind, Value)>,
    /// Each as `file:line: field: cause`, with that line below.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The first rollout that has each path on the host.
    owners: BTreeMap<String, String>,
}

impl Manifests {
    pub fn read<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut manifests = Self::default();
        for path in paths.into_iter().flat_map(files_of) {
            let name = super::name(&path);
            match text_of(&path) {
                Ok(text) => manifests.add_file(&name, &text),
                Err(error) => manifests.errors.push(plain(&format!("{name}: {error:#}"))),
            }
        }
        manifests
    }

    fn add_file(&mut self, name: &str, text: &str) {
        let source = Source::new(name, text);
        let documents = match yaml::documents(&separate_json(text)) {
            Ok(documents) => documents,
            Err(Remark { line, cause }) => return self.errors.push(source.point_at(line, &cause)),
        };
        for Document { value, lines, doubts, repeats } in documents {
            let known = self.objects.len() + self.errors.len();
            self.add(value, "", &source, &lines);
            // A document of other kinds is not Refit's to judge.
            if self.objects.len() + self.errors.len() > known {
                self.errors.extend(repeats.iter().map(|repeat| source.point_at(repeat.line, &repeat.cause)));
                let warn = |doubt: &Remark| source.point_at(doubt.line, &format!("warning: {}", doubt.cause));
                self.warnings.extend(doubts.iter().map(warn));
            }
        }
    }

    /// `path` leads from the document to the object, where that is in a list.
    fn add(&mut self, mut object: Value, path: &str, source: &Source, lines: &Lines) {
        let dot = if path.is_empty() { "" } else { "." };
        let locate = |fault: Fault, label: &str| {
            source.point_at(lines.find(&format!("{path}{dot}{}", fault.field)), &format!("{label}{fault}"))
        };
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default().to_owned());
        let items = match &mut object {
            Value::Null => return,
            Value::Array(items) => Some((path.to_owned(), items)),
            Value::Object(fields) if kind.ends_with("List") => {
                fields.get_mut("items").and_then(Value::as_array_mut).map(|items| (format!("{path}{dot}items"), items))
            }
            _ => None,
        };
        if let Some((path, items)) = items {
            for (index, mut item) in items.drain(..).enumerate() {
                // The items of a `SkyhookList` need not say what they are.
                let of_items = kind.strip_suffix("List").filter(|kind| !kind.is_empty());
                if let Some(kind) = of_items.filter(|_| item.is_object() && item["kind"].is_null()) {
                    (item["apiVersion"], item["kind"]) = (api_version.as_str().into(), kind.into());
                }
                self.add(item, &format!("{path}[{index}]"), source, lines);
            }
            return;
        }
        let Some(kind) = Kind::of(&api_version, &kind) else {
            return self.errors.extend(misnamed(&api_version, &kind).map(|fault| locate(fault, "")));
        };
        let unset = slips::unset_bounds(&object["spec"]);
        let faults = check_object(kind, &mut object);
        if !faults.is_empty() {
            return self.errors.extend(faults.into_iter().map(|fault| locate(fault, "")));
        }
        self.warnings.extend(unset.into_iter().map(|warning| locate(warning, "warning: ")));
        if let (Kind::Rollout(_), Ok(spec)) = (kind, Spec::parse(&object["spec"])) {
            let clashes = self.claim(object["metadata"]["name"].as_str().unwrap_or_default(), &spec);
            let warnings = spec.warnings().into_iter().chain(slips::of(&spec)).chain(clashes);
            self.warnings.extend(warnings.map(|warning| locate(warning, "warning: ")));
        }
        if let (Kind::Policy(_), Ok(policy)) = (kind, PolicySpec::parse(&object["spec"])) {
            self.warnings.extend(policy.warnings().into_iter().map(|warning| locate(warning, "warning: ")));
        }
        self.objects.push((kind, object));
    }

    /// Two rollouts may have one file if they select different nodes, which only a plan can tell.
    fn claim(&mut self, rollout: &str, spec: &Spec) -> Vec<Fault> {
        let clashes = spec.claims().into_iter().filter_map(|(field, path)| {
            let owner = self.owners.entry(path.clone()).or_insert(rollout.into());
            let cause = format!("rollout {owner} claims {path} too, so no node may be selected by both");
            (owner != rollout).then(|| Fault::new(field, cause))
        });
        clashes.collect()
    }
}

/// As with kubectl, a folder stands for the manifests directly in it.
fn files_of(path: &Path) -> Vec<PathBuf> {
    let Some(entries) = std::fs::read_dir(path).ok().filter(|_| path != "-") else { return vec![path.into()] };
    let is_manifest =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    files.sort();
    files
}

/// What is wrong with an object that is not one of ours, if it was surely meant to be, or is no object at all.
fn misnamed(api_version: &str, kind: &str) -> Option<Fault> {
    let group = api_version.split('/').next().unwrap_or_default();
    let of_group = || Kind::ALL.into_iter().filter(|known| known.flavor().group() == group);
    let named = of_group().chain(Kind::ALL).find(|known| known.name() == kind);
    let (field, cause) = match named {
        _ if kind.is_empty() => ("kind", "is required: this is not a Kubernetes object".into()),
        // Other projects have a DeploymentPolicy too.
        Some(Kind::Policy(_)) if !api_version.contains("nvidia") && !api_version.is_empty() => return None,
        Some(known) => ("apiVersion", format!("must be {} for a {kind}", known.flavor().api_version())),
        None if of_group().next().is_none() => return None,
        None => {
            let meant = suggestion(kind, of_group().map(Kind::name)).map(|word| format!("; did you mean {word}?"));
            ("kind", format!("{kind:?} is not a kind of {group}{}", meant.unwrap_or_default()))
        }
    };
    Some(Fault::new(field, cause))
}

fn text_of(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    super::open(path, LARGEST)?.read_to_end(&mut bytes).context("cannot be read")?;
    super::text(bytes, LARGEST)
}

/// Turns JSON values that follow one another, as `jq` prints them, into one list on the same lines.
fn separate_json(text: &str) -> String {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    let ends: Option<Vec<_>> = std::iter::from_fn(|| Some(values.next()?.ok().map(|_| values.byte_offset()))).collect();
    match ends.filter(|ends| ends.len() > 1) {
        Some(ends) => {
            let starts = [0].into_iter().chain(ends.clone());
            format!("[{}]", starts.zip(ends).map(|(start, end)| &text[start..end]).collect::<Vec<_>>().join(","))
        }
        None => text.into(),
    }
}
