//! Holds an object against its schema as the API server would, with no server.

use refit_placement::{Fault, is_subdomain};
use serde_json::Value;

use super::LONGEST_ROLLOUT_NAME;
use super::wording::{NAME_LENGTH, PATTERNS, UNSET_LABEL};
use super::{Kind, PolicySpec, Spec};

/// That of a label, with its prefix.
const LONGEST_KEY: usize = 317;
const METADATA: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// Drops the nulls that the API server would drop, and returns all that is wrong with the object.
/// Its status is not looked at.
pub fn check_object(kind: Kind, object: &mut Value) -> Vec<Fault> {
    let mut faults = Vec::new();
    let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
    check(kind.schema(), object, "", &mut faults);
    let spec = object.get("spec").cloned().unwrap_or_else(|| Value::Object(Default::default()));
    faults.extend(missing_versions(&spec));
    let deeper = match kind {
        Kind::Rollout(flavor) => Spec::parse(&spec).map(|spec| spec.faults(flavor)),
        Kind::Policy(_) => PolicySpec::parse(&spec).map(|spec| spec.faults()),
    };
    match deeper {
        Ok(mut deeper) => {
            deeper.retain(|fault| faults.iter().all(|known| !known.field.starts_with(&fault.field)));
            faults.extend(deeper);
        }
        Err(fault) if faults.is_empty() => faults.push(fault),
        Err(_) => {}
    }
    check_metadata(kind, &object["metadata"], &mut faults);
    if let Some(status) = status {
        object["status"] = status;
    }
    faults
}

/// Only a `host` package may go without. Once it is parsed, every package has one.
fn missing_versions(spec: &Value) -> impl Iterator<Item = Fault> {
    let packages = spec["packages"].as_object().into_iter().flatten();
    let lacks_one = |package: &Value| package.is_object() && package["version"].is_null() && package["host"].is_null();
    let lacking = packages.filter(move |(_, package)| lacks_one(package));
    lacking.map(|(name, _)| Fault::new(format!("spec.packages.{name}.version"), "is required"))
}

fn check_metadata(kind: Kind, metadata: &Value, faults: &mut Vec<Fault>) {
    let name = metadata["name"].as_str().unwrap_or_default();
    if name.is_empty() {
        faults.push(Fault::new("metadata.name", "is required, as a string"));
    } else if !is_subdomain(name) {
        faults.push(Fault::new("metadata.name", "must consist of lower-case letters, digits, dashes and dots"));
    } else if name.len() > LONGEST_ROLLOUT_NAME && matches!(kind, Kind::Rollout(_)) {
        faults.push(Fault::new("metadata.name", NAME_LENGTH));
    }
    for field in metadata.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !METADATA.contains(&field.as_str()) {
            faults.push(unknown_field("metadata", field, METADATA.into_iter()));
        }
    }
    for map in ["labels", "annotations"] {
        let pairs = metadata[map].as_object().into_iter().flatten();
        for (key, value) in pairs.filter(|(_, value)| !value.is_string() && !value.is_null()) {
            faults.push(Fault::new(format!("metadata.{map}.{key}"), mismatch("string", value)));
        }
    }
}

/// The known word that `typed` most likely stands for.
pub fn suggestion<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = known.map(|word| (strsim::jaro_winkler(&typed, &word.to_lowercase()), word));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

fn unknown_field<'a>(path: &str, field: &str, known: impl Iterator<Item = &'a str> + Clone) -> Fault {
    let cause = match suggestion(field, known.clone()) {
        Some(word) => format!("unknown field; did you mean {word}?"),
        None => format!("unknown field; the fields here are {}", known.collect::<Vec<_>>().join(", ")),
    };
    Fault::new(child(path, field), cause)
}

/// A key that is longer than any valid one is cut, as each fault below it repeats it.
fn child(path: &str, field: &str) -> String {
    let dot = if path.is_empty() { "" } else { "." };
    format!("{path}{dot}{field:.LONGEST_KEY$}")
}

fn mismatch(wanted: &str, value: &Value) -> String {
    let wanted = match wanted {
        "object" => "a map",
        "array" => "a list",
        "integer" => "an integer",
        "boolean" => "true or false",
        "string" => "a string",
        _ => "an integer or a string",
    };
    match value {
        Value::Object(_) => format!("must be {wanted}, not a map"),
        Value::Array(_) => format!("must be {wanted}, not a list"),
        Value::Number(_) | Value::Bool(_) if wanted.ends_with("string") => {
            format!("must be {wanted}, but YAML reads it as {value}: put it in quotes")
        }
        _ => format!("must be {wanted}, not {value}"),
    }
}

fn check(schema: &Value, value: &mut Value, path: &str, faults: &mut Vec<Fault>) {
    let wanted = schema["type"].as_str().unwrap_or_default();
    let mut bound = |unit: &str, actual: i64, least: &str, most: &str| {
        if let Some(least) = schema[least].as_i64().filter(|least| actual < *least) {
            faults.push(Fault::new(path, format!("must be at least {least}{unit}")));
        } else if let Some(most) = schema[most].as_i64().filter(|most| actual > *most) {
            faults.push(Fault::new(path, format!("must be at most {most}{unit}")));
        }
    };
    match (wanted, value) {
        ("boolean", Value::Bool(_)) => {}
        ("integer" | "", Value::Number(number)) if number.is_i64() => {
            bound("", number.as_i64().unwrap_or_default(), "minimum", "maximum");
        }
        ("string" | "", Value::String(text)) => {
            bound(" characters long", text.chars().count() as i64, "minLength", "maxLength");
            faults.extend(check_text(schema, text).map(|cause| Fault::new(path, format!("{text:?} {cause}"))));
        }
        ("array", Value::Array(items)) => {
            bound(" items long", items.len() as i64, "minItems", "maxItems");
            for (i, item) in items.iter_mut().enumerate() {
                check(&schema["items"], item, &format!("{path}[{i}]"), faults);
            }
        }
        ("object", Value::Object(fields)) => {
            // Only labels are nullable, and only so that the server can refuse one that has no value.
            fields.retain(|_, value| !value.is_null() || schema["additionalProperties"]["nullable"] == true);
            bound(" entries long", fields.len() as i64, "minProperties", "maxProperties");
            for (field, value) in fields.iter_mut() {
                match (
                    schema["properties"].get(field).or(schema.get("additionalProperties")),
                    schema["properties"].as_object(),
                ) {
                    (Some(schema), _) => check(schema, value, &child(path, field), faults),
                    (None, Some(known)) => faults.push(unknown_field(path, field, known.keys().map(String::as_str))),
                    (None, None) => {}
                }
            }
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let missing = required.filter(|field| !fields.contains_key(*field));
            faults.extend(missing.map(|field| Fault::new(child(path, field), "is required")));
        }
        (_, Value::Null) if schema["nullable"] == true => faults.push(Fault::new(path, UNSET_LABEL)),
        (_, value) => faults.push(Fault::new(path, mismatch(wanted, value))),
    }
}

fn check_text(schema: &Value, text: &str) -> Option<String> {
    if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.iter().any(|word| word == text)) {
        let words: Vec<_> = allowed.iter().filter_map(Value::as_str).filter(|word| !word.is_empty()).collect();
        return Some(format!("is not one of {}", words.join(", ")));
    }
    if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
        return Some("is not a time such as 2027-11-25T00:00:00Z".into());
    }
    let regex = schema["pattern"].as_str()?;
    match PATTERNS.iter().find(|pattern| pattern.regex == regex) {
        Some(pattern) => (!pattern.matches(text)).then(|| pattern.expected.into()),
        None => (!regex_lite::Regex::new(regex).ok()?.is_match(text)).then(|| format!("does not match {regex}")),
    }
}
