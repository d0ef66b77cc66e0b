//! What the agent tells beyond its exit code, in its container's termination message.
//!
//! The kubelet cuts the end off a long message. So the verdict is the first line, and each detail is a further one.

use std::fmt;

/// The kubelet keeps 12 KiB for all of a pod's containers, and the operator stores the lines on the node.
const MOST_LINES: usize = 8;
const LONGEST_LINE: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Report {
    Passed,
    /// Each as `<what>: <how it differs>`.
    Differs(Vec<String>),
    /// The checks, or the steps, could not run.
    Error(String),
    /// The exit code of the command of `refit run`.
    Exited(i32),
}

impl Report {
    pub fn of_differences(differences: Vec<String>) -> Self {
        if differences.is_empty() { Self::Passed } else { Self::Differs(differences) }
    }

    pub fn parse(message: &str) -> Option<Self> {
        let mut lines = message.lines().map(one_line);
        match lines.next()?.as_str() {
            "passed" => Some(Self::Passed),
            "differs" => Some(Self::Differs(lines.take(MOST_LINES).collect())),
            "error" => Some(Self::Error(lines.next().unwrap_or_default())),
            verdict => verdict.strip_prefix("exit ")?.parse().ok().map(Self::Exited),
        }
    }

    pub fn to_message(&self) -> String {
        let (verdict, details) = match self {
            Self::Passed => ("passed".into(), &[][..]),
            Self::Differs(differences) => ("differs".into(), &differences[..]),
            Self::Error(cause) => ("error".into(), std::slice::from_ref(cause)),
            Self::Exited(code) => (format!("exit {code}"), &[][..]),
        };
        let details = details.iter().take(MOST_LINES).map(|detail| one_line(detail));
        [verdict].into_iter().chain(details).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("the checks pass"),
            Self::Differs(differences) => f.write_str(&differences.join("; ")),
            Self::Error(cause) => f.write_str(cause),
            Self::Exited(code) => write!(f, "exit code {code}"),
        }
    }
}

fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_LINE)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_read_back_and_keeps_its_verdict_when_it_is_cut() {
        let differs = Report::Differs(vec!["file /a: is missing".into(), "check: exit code 1".into()]);
        for report in [Report::Passed, differs.clone(), Report::Error("no sh".into()), Report::Exited(7)] {
            assert_eq!(Report::parse(&report.to_message()), Some(report));
        }
        assert_eq!(Report::parse(&differs.to_message()[..12]), Some(Report::Differs(vec!["file".into()])));
        assert_eq!(Report::Error("a\npassed".into()).to_message(), "error\na passed");
        assert_eq!(Report::parse("OOMKilled"), None);
    }
}
