//! Holds the reader, and what Refit prints, against kubectl.

use std::process::Command;

use anyhow::Result;
use refit_lab::{kubernetes, output};
use serde_json::{Value, json};

const HEAD: &str = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: s}\nspec:\n";

fn as_kubectl_reads(text: &str) -> Result<Value> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let mut kubectl = Command::new(kubernetes("kubectl")?);
    kubectl.args(["annotate", "--local", "-o", "json", "seen=1", "-f"]).arg(file.path());
    Ok(serde_json::from_str::<Value>(&output(&mut kubectl)?)?["spec"].take())
}

fn as_refit_reads(text: &str) -> Result<Value> {
    Ok(super::documents(text)?.remove(0).value["spec"].take())
}

/// Words that are numbers, booleans or nulls, and many that nearly are.
fn words() -> Vec<String> {
    let known = "123e456 1e3 2.0 010 0644 08 0o17 0x1F 0b11 -0x10 +1 1_000 1. .5 -.5 1.10 1e-2 0.1e1 9223372036854775807 \
        -9223372036854775808 1:30 2027-01-08 2027-01-08T21:00:00Z y N yes No ON off oN tRue ~ null NULL nUll inf -inf \
        nan +nan infinity .iNf 1.2.3 10% 500m 0x 0_ _1 = <<";
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random =
        || (0..rng.usize(2..6)).map(|_| char::from(*rng.choice(b"00178._eExob+-").unwrap())).collect::<String>();
    known.split(' ').map(String::from).chain((0..3000).map(|_| random())).filter(|word| word != "---").collect()
}

#[test]
fn unquoted_words_mean_what_they_mean_to_kubectl() -> Result<()> {
    let words = words();
    let text = words.iter().fold(HEAD.to_owned(), |text, word| text + "- " + word + "\n");
    let (ours, theirs) = (as_refit_reads(&text)?, as_kubectl_reads(&text)?);
    for (index, word) in words.iter().enumerate() {
        assert_eq!(ours[index], theirs[index], "{word}");
    }
    Ok(())
}

#[test]
fn documents_mean_what_they_mean_to_kubectl() -> Result<()> {
    let specs = [
        "  base: &b {version: '1', image: i}\n  before: {version: '2', <<: *b}\n  after: {<<: *b, version: '2'}",
        "  a: &a {k: 1}\n  b: &b {k: 2, l: 2}\n  both: {<<: [*a, *b]}\n  quoted: {'<<': *a}\n  list: [*a, &c x, *c]",
        "  {yes: 1, 010: 2, 1.5: 3, 'no': 4, twice: 5, twice: 6}",
        "  [!!str 1, !!int '2', !!float 3, !own 4, !!binary aGk=, !!null '', '1', \"\\u00e9\\t\", !!bool yes]",
        "  a: |\n    one\n    two\n  b: >-\n    one\n    two\n\n    three\n  c: one\n    two # note\n  d:\n  e: |\n    end",
        "  a: [\n  1, 2,\n  ]\n  b: {c: , d: x:y}\n  e: 'it''s'\n",
    ];
    let json = r#"{"apiVersion":"example.com/v1","kind":"Sample","metadata":{"name":"s"},
	"spec":[2.0, 1e3, "010", "\ud83d\ude00\/", {"a":null}]}"#;
    for text in specs.map(|spec| format!("{HEAD}{spec}")).into_iter().chain([json.into()]) {
        assert_eq!(as_refit_reads(&text)?, as_kubectl_reads(&text)?, "{text}");
    }
    for spec in ["  .inf", "  *absent", "  &a [*a]", "  {<<: 1}", "  {[1]: 2}", "  {~: 1}", "  !!binary '?'", "  [a"] {
        let text = format!("{HEAD}{spec}");
        assert!(as_refit_reads(&text).is_err() && as_kubectl_reads(&text).is_err(), "{text}");
    }
    Ok(())
}

#[test]
fn kubectl_reads_what_refit_prints_as_it_was_meant() -> Result<()> {
    let words = words();
    let object = json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "s"}, "spec": words});
    let read = as_kubectl_reads(&crate::output::yaml(&object)?)?;
    for (index, word) in words.iter().enumerate() {
        assert_eq!(read[index], *word);
    }
    Ok(())
}
