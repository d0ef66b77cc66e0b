//! What expressions give, and which are refused or cut off.

use refit_cel::{Condition, EvaluationError};
use serde_json::json;

fn evaluate(source: &str) -> Result<bool, EvaluationError> {
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Degraded", "status": "False"}]);
    let object = json!({
        "spec": {"replicas": 3, "items": Vec::from_iter(0..300), "ratio": 0.5},
        "status": {"readyReplicas": 3, "ceph": {"health": "HEALTH_OK"}, "conditions": conditions},
    });
    Condition::compile(source, "object").unwrap_or_else(|error| panic!("{source}: {error}")).evaluate(&object)
}

#[test]
fn expressions_mean_what_they_do_in_kubernetes() {
    for (source, result) in [
        (r#"object.status.ceph.health == "HEALTH_OK""#, true),
        ("object.status.readyReplicas >= object.spec.replicas - 1", true),
        ("object.spec.ratio > 0.6", false),
        ("object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", true),
        ("object.status.conditions.all(c, c.status == 'True')", false),
        ("size(object.spec.items.filter(n, n % 2 == 0).map(n, n * 2)) == 150", true),
        ("object.spec.items.exists_one(n, n == 7)", true),
        ("has(object.status.phase) && object.status.phase == 'Up'", false),
        ("object.status.?phase.orValue('none') == 'none'", true),
        ("optional.of(1).hasValue()", true),
        ("object.status.ceph.health.matches('^HEALTH_(OK|WARN)$')", true),
        ("object.status.ceph.health.startsWith('HEALTH') && 'ceph' in object.status", true),
        ("type(object.spec.replicas) == int && string(object.spec.replicas) == '3'", true),
        ("object.status.missing == 1 || true", true),
    ] {
        assert_eq!(evaluate(source), Ok(result), "{source}");
    }
}

#[test]
fn a_missing_field_or_another_type_is_an_error() {
    assert_eq!(evaluate("object.status.phase == 'Up'"), Err(EvaluationError::Failed("No such key: phase".into())));
    assert_eq!(evaluate("object.spec.replicas"), Err(EvaluationError::NotBoolean("int".into())));
}

#[test]
fn a_mistake_is_refused_with_its_position() {
    let (deep, long) = (format!("{}true{}", "[".repeat(99), "]".repeat(99)), "1+".repeat(2000) + "1");
    for (source, place, part) in [
        ("object.status == ", (1, 18), "Syntax error"),
        ("object.a &&\n  self.b", (2, 3), "self is not known; the variable is object"),
        ("object.a.startswith('x')", (1, 10), "there is no function startswith"),
        ("x > 0 && object.a.all(x, x > 0)", (1, 1), "x is not known"),
        ("", (1, 1), "Syntax error"),
        ("object.?replicas.orValue(0)", (1, 1), "its result is of type int"),
    ] {
        let error = Condition::compile(source, "object").unwrap_err();
        assert_eq!((error.line, error.column), place, "{source}: {error}");
        assert!(error.cause.contains(part), "{source}: {error}");
    }
    for source in [
        deep,
        long,
        "object".to_owned() + &".a".repeat(2000),
        "!".repeat(40) + &"[".repeat(900),
        " ".repeat(5000) + "true",
    ] {
        assert!(Condition::compile(&source, "object").is_err());
    }
}

#[test]
fn what_would_run_or_grow_without_end_is_cut_off() {
    let items = "object.spec.items";
    for source in [
        format!("{items}.all(a, {items}.all(b, {items}.all(c, {items}.all(d, true))))"),
        format!("{items}.exists(a, {items}.exists(b, {items}.exists(c, false))) || true"),
        format!("size(['{}']{}) > 0", "x".repeat(2000), ".map(a, a + a + a + a)".repeat(12)),
        format!("size([{items}]{}) > 0", ".map(a, [a, a, a, a])".repeat(12)),
        format!("{items}.all(a, {items}.all(b, 'x'.matches('x')))"),
    ] {
        assert_eq!(evaluate(&source), Err(EvaluationError::TooCostly), "{source}");
    }
}
