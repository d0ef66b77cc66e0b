//! No text may panic a parser, and whatever parses must survive being written and read again.

#![no_main]

use refit_api::agent::{Payload, ResourceId};
use refit_api::{Duration, ImageRef, NodeState, Version};
use refit_placement::{Quantity, Taint};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert_eq!(serde_json::from_value(serde_json::json!(quantity)).ok(), Some(quantity));
    }
    if let Ok(duration) = text.parse::<Duration>() {
        assert_eq!(duration.to_string().parse(), Ok(duration));
    }
    if let Ok(taint) = text.parse::<Taint>() {
        assert_eq!(taint.to_string().parse(), Ok(taint));
    }
    if let Ok(state) = NodeState::parse(text) {
        assert_eq!(NodeState::parse(&state.to_annotation()).ok(), Some(state));
    }
    if let Ok(payload) = Payload::decode(text) {
        assert_eq!(Payload::decode(&payload.encode()).ok(), Some(payload));
    }
    if let Some(id) = ResourceId::parse(text) {
        assert_eq!(id.to_string(), text);
    }
    if let Ok(config) = refit_agent::Config::parse(text) {
        config.problems("absent".as_ref());
    }
    let ImageRef { repository, tag, digest } = ImageRef::parse(text);
    let part = |mark: char, part: Option<&str>| part.map(|part| format!("{mark}{part}")).unwrap_or_default();
    assert_eq!(format!("{repository}{}{}", part(':', tag), part('@', digest)), text);
    Version::parse(text);
});
