//! Names, payloads and texts whose form is part of the contract.

use refit_api::agent::Payload;
use refit_api::{Duration, Flavor, ImageRef, Interrupt, Kind, Package, Version, check_object, safe_name};
use serde_json::{from_value, json};

#[test]
fn names_and_payloads_are_skyhooks() {
    assert_eq!(safe_name(253, &["demo", "node-a", "metadata"]), "demo-node-a-metadata-1e3fae34");
    assert_eq!(safe_name(63, &[&"x".repeat(100)]).len(), 63);
    let reboot: Interrupt = from_value(json!({"type": "reboot", "services": ["ignored"]})).unwrap();
    assert_eq!(Payload::new(&reboot).encode(), "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0=");
}

#[test]
fn versions_are_ordered_by_precedence() {
    let rising = ["0.9", "1.0.0-rc.2", "1.0.0-rc.10", "v1", "1.2", "1.10.0"].map(|text| Version::parse(text).unwrap());
    assert!(rising.is_sorted_by(|a, b| a < b));
    assert_eq!(Version::parse("1.2"), Version::parse("v1.2.0+build"));
    assert_eq!(["", "01", "1.2.3.4", "1.2-rc", "latest"].map(Version::parse), [const { None }; 5]);
}

#[test]
fn only_a_real_tag_is_a_tag() {
    let table = [
        ("registry:5000/pkg", ("registry:5000/pkg", None, None)),
        ("registry:5000/pkg:1.0", ("registry:5000/pkg", Some("1.0"), None)),
        ("pkg@sha256:ab", ("pkg", None, Some("sha256:ab"))),
    ];
    for (text, parts) in table {
        let image = ImageRef::parse(text);
        assert_eq!((image.repository, image.tag, image.digest), parts);
    }
}

#[test]
fn durations_are_gos() {
    for (text, seconds) in [
        ("0", Some(0)),
        ("1m30s", Some(90)),
        ("1.5h", Some(5400)),
        ("1ms", Some(1)),
        ("5", None),
        ("-1s", None),
        ("1d", None),
        ("9999999h", None),
    ] {
        assert_eq!(text.parse().ok().map(Duration::secs_rounded_up), seconds, "{text}");
    }
}

#[test]
fn config_interrupts_match_as_shell_patterns() {
    let table = [
        ("*.conf", true),
        ("x.con?", true),
        ("[a-z].*", true),
        ("[^x].*", false),
        ("x\\.*", true),
        ("\\*.conf", false),
        ("**f", true),
        ("x", false),
    ];
    for (pattern, matches) in table {
        let package: Package =
            from_value(json!({"version": "1", "image": "i", "configInterrupts": {pattern: {"type": "noop"}}})).unwrap();
        assert_eq!(package.interrupts_for("x.conf").count() == 1, matches, "{pattern}");
    }
}

#[test]
fn lint_says_in_words_what_an_object_gate_must_name() {
    let gate = json!({"apiVersion": "a b", "kind": "Pod", "namespace": "A B", "name": "a/b", "expression": "true"});
    let mut object = json!({
        "apiVersion": "skyhook.nvidia.com/v1alpha1", "kind": "Skyhook", "metadata": {"name": "r"},
        "spec": {"gates": {"objects": [gate]}},
    });
    let faults = check_object(Kind::Rollout(Flavor::Skyhook), &mut object);
    assert_eq!(faults.len(), 3, "{faults:?}");
    assert!(faults.iter().all(|fault| !fault.to_string().contains("does not match")), "{faults:?}");
}
