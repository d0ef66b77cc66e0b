//! Structured logs on standard error.

use jiff::Timestamp;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use crate::Options;

struct Clock(String);

impl FormatTime for Clock {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        let now = Timestamp::now();
        match self.0.as_str() {
            "epoch" => write!(out, "{}", now.as_second()),
            "millis" => write!(out, "{}", now.as_millisecond()),
            "nano" | "nanos" => write!(out, "{}", now.as_nanosecond()),
            "rfc3339nano" => write!(out, "{now}"),
            _ => write!(out, "{now:.3}"),
        }
    }
}

pub(crate) fn start(options: &Options) {
    // Libraries stay quiet: at their debug level they print URLs, and some of ours are secrets.
    let filter = Targets::new().with_target("refit_operator", options.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    let lines = lines.with_timer(Clock(options.log_time_encoder.clone()));
    let lines = if options.log_encoder == "json" { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}
