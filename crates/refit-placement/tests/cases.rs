//! Tables for the matchers. The files in `cases/` are model-labelled from the Kubernetes source.

use refit_placement::{NodeAffinity, NodeSelector, Quantity, Taint, Toleration};
use serde_json::{Value, from_value, json};

fn cases(text: &str) -> Vec<Value> {
    let cases: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() > 20);
    cases
}

#[test]
fn tolerations_match_and_are_refused_as_in_kubernetes() {
    for case in cases(include_str!("cases/tolerations.jsonl")) {
        let toleration: Toleration = from_value(case["toleration"].clone()).unwrap();
        let taint: Taint = from_value(case["taint"].clone()).unwrap();
        assert_eq!(toleration.tolerates(&taint), case["tolerates"] == true, "{case}");
        assert_eq!(toleration.fault().is_some(), case["invalid"] == true, "{case}");
    }
}

#[test]
fn node_affinity_matches_as_in_kubernetes() {
    for case in cases(include_str!("cases/node-affinity.jsonl")) {
        let selector: NodeSelector = from_value(json!({"nodeSelectorTerms": case["nodeSelectorTerms"]})).unwrap();
        let labels = from_value(case["node"]["labels"].clone()).unwrap();
        assert_eq!(selector.matches(case["node"]["name"].as_str(), &labels), case["matches"] == true, "{case}");
        // Kubernetes stores a comparison with a non-integer, which never matches. Refit refuses it.
        let refused = selector.fault().is_some_and(|fault| case["invalid"] == true || !fault.cause.contains("integer"));
        assert_eq!(refused, case["invalid"] == true, "{case}");
    }
}

#[test]
fn preferred_weights_add_up() {
    let term = |weight, key| {
        json!({
            "weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]},
        })
    };
    let terms = json!([term(10, "a"), term(5, "b"), term(70, "c"), {"weight": 1, "preference": {}}]);
    let affinity: NodeAffinity = from_value(json!({"preferredDuringSchedulingIgnoredDuringExecution": terms})).unwrap();
    assert_eq!(affinity.weight("n", &from_value(json!({"a": "", "b": ""})).unwrap()), 15);
}

#[test]
fn a_comparison_becomes_equal_tolerations_for_the_taints_it_covers() {
    let below = json!({"key": "sla", "operator": "Lt", "value": "990", "effect": "NoExecute", "tolerationSeconds": 60});
    let taints = ["sla=950:NoExecute", "sla=950:NoSchedule", "other=1:NoExecute"].map(|text| text.parse().unwrap());
    let portable = from_value::<Toleration>(below).unwrap().portable(&taints);
    let equal =
        json!({"key": "sla", "operator": "Equal", "value": "950", "effect": "NoExecute", "tolerationSeconds": 60});
    assert_eq!(json!(portable), json!([equal]));
}

#[test]
fn quantities_are_exact() {
    let most = i128::from(i64::MAX) * 1000;
    let table = [
        ("1", 1000),
        ("100m", 100),
        (".5", 500),
        ("5.", 5000),
        ("+1k", 1_000_000),
        ("-1.5", -1500),
        ("1Ki", 1_024_000),
        ("1.5Gi", 1_610_612_736_000),
        ("1E3", 1_000_000),
        ("1e-3", 1),
        ("1n", 1),
        ("1E", 10_i128.pow(21)),
        ("0.0011", 2),
        ("0e999999", 0),
        ("1e999999", most),
        ("9Ei", most),
        ("9007199254740993", 9_007_199_254_740_993_000),
        ("1e-999999", 1),
    ];
    for (text, millis) in table {
        assert_eq!(text.parse::<Quantity>().map(Quantity::millis), Ok(millis), "{text}");
    }
    for text in ["", ".", "1K", "1 Gi", "1.2.3", "Gi", "1e", "1e1.5", "--1", "1ki", "٣"] {
        assert!(text.parse::<Quantity>().is_err(), "{text}");
    }
}

#[test]
fn any_quantity_that_parses_survives_being_written() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["0", "1", "9", "99999999999", ".", "-", "+", "e", "E", "m", "n", "Ki", "Ei", "G", "é"];
    let mut parsed = 0;
    for _ in 0..50_000 {
        let text: String = (0..rng.usize(..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        if let Ok(quantity) = text.parse::<Quantity>() {
            assert_eq!(from_value::<Quantity>(json!(quantity)).unwrap(), quantity, "{text}");
            parsed += 1;
        }
    }
    assert!(parsed > 2000);
}
