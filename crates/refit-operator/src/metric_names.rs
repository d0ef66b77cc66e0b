//! Finds the metrics that a gate's query names and that Prometheus does not have.
//!
//! A gate is open while its query returns nothing, so a misspelt metric would keep it open for ever.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use refit_api::PrometheusGate;
use regex_lite::Regex;
use serde_json::Value;

/// Strings, comments, label matchers, ranges, and lists of labels.
static NOT_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
    let labels = r"(?i)\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)";
    Regex::new(&format!(r"{string}|#.*|\{{(?:{string}|[^}}])*\}}|\[[^\]]*\]|{labels}")).expect("it is valid")
});
/// A word or a number, with the bracket that makes a word a function.
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([\w:.]+)\s*(\()?").expect("it is valid"));
const KEYWORDS: [&str; 10] =
    ["and", "or", "unless", "bool", "offset", "atan2", "group_left", "group_right", "inf", "nan"];
/// These exist only while an alert does.
const COME_AND_GO: [&str; 2] = ["ALERTS", "ALERTS_FOR_STATE"];

fn named_in(query: &str) -> BTreeSet<String> {
    let bare = NOT_NAMES.replace_all(query, " ");
    let words = WORD.captures_iter(&bare).filter(|found| found.get(2).is_none()).map(|found| found[1].to_owned());
    let is_metric = |word: &String| {
        !word.starts_with(|c: char| c.is_ascii_digit() || c == '.')
            && !KEYWORDS.contains(&word.to_lowercase().as_str())
            && !COME_AND_GO.contains(&word.as_str())
    };
    words.filter(is_metric).collect()
}

/// What to warn of, if anything. `get` begins a request for a path of the gate's server.
pub(crate) async fn warning(
    gate: &PrometheusGate,
    get: impl Fn(&str) -> reqwest::RequestBuilder,
) -> reqwest::Result<Option<String>> {
    let mut unknown = Vec::new();
    for name in named_in(&gate.query) {
        let response = get("label/__name__/values").query(&[("match[]", &name)]).send().await?.error_for_status()?;
        if response.json::<Value>().await?["data"]
            .as_array()
            .is_some_and(|known| !known.contains(&name.as_str().into()))
        {
            unknown.push(name);
        }
    }
    let names = unknown.join(", ");
    Ok((!names.is_empty())
        .then(|| format!("Prometheus has no metric {names}, so it cannot close the gate {}", gate.query)))
}

#[cfg(test)]
mod tests {
    use super::named_in;

    #[test]
    fn only_metrics_are_taken_for_names() {
        for (query, names) in [
            ("up == 0", vec!["up"]),
            (r#"ALERTS{severity="page"}"#, vec![]),
            (r#"sum by (job) (rate(errors_total{path=~"a}b|c"}[5m] offset 1h)) > 1e-3"#, vec!["errors_total"]),
            ("a:b / on(node) group_left(rack) c > bool 0.5 AND vector(1) # d", vec!["a:b", "c"]),
            (r#"max(label_replace(x, "y", "$1", "z", "(.*)")) without (y) < Inf"#, vec!["x"]),
        ] {
            assert_eq!(Vec::from_iter(named_in(query)), names, "{query}");
        }
    }
}
