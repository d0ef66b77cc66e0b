//! What device selectors give. The `refit` crate's tests hold them against the real scheduler.

use refit_cel::{Attribute, Device, DeviceSelector, EvaluationError};

fn evaluate(source: &str) -> Result<bool, EvaluationError> {
    let (model, version) = (Attribute::String("H100".into()), Attribute::Version("9.0.1+build".into()));
    let device = Device {
        driver: "gpu.example.com",
        attributes: vec![("model", &model), ("compute", &version), ("bus.example.com/numa", &Attribute::Int(1))],
        capacity: vec![("memory", 80_000)],
    };
    let whole_units = |text: &str| text.parse::<i128>().ok().map(|units| units * 1000);
    DeviceSelector::compile(source, whole_units).unwrap().matches(&device)
}

#[test]
fn selectors_mean_what_they_do_in_kubernetes() {
    for (source, result) in [
        ("device.driver == 'gpu.example.com'", true),
        ("device.attributes['gpu.example.com'].model.lowerAscii().matches('^h1')", true),
        ("device.attributes['bus.example.com'].numa == 0", false),
        ("'model' in device.attributes['other.example.com']", false),
        ("has(device.attributes['other.example.com'].model)", false),
        ("device.attributes['other.example.com'].?model.orValue('none') == 'none'", true),
        ("device.capacity['gpu.example.com'].memory.compareTo(quantity('80')) >= 0", true),
        ("device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('80'))", false),
        ("device.capacity['gpu.example.com'].memory == quantity('80')", true),
        ("device.capacity['gpu.example.com'].memory.asInteger() == 80", true),
        ("device.attributes['gpu.example.com'].compute.isLessThan(semver('10.0.0'))", true),
        ("device.attributes['gpu.example.com'].compute == semver('9.0.1')", true),
        ("cel.bind(gpu, device.attributes['gpu.example.com'], gpu.compute.major() == 9 && gpu.model != '')", true),
    ] {
        assert_eq!(evaluate(source), Ok(result), "{source}");
    }
}

#[test]
fn what_cannot_be_told_is_an_error() {
    for source in [
        "device.attributes['gpu.example.com'].absent == 1",
        "device.capacity['gpu.example.com'].memory.isLessThan(semver('1.0.0'))",
        "unknown(device.driver)",
        "device.driver",
    ] {
        assert!(evaluate(source).is_err(), "{source}");
    }
}
