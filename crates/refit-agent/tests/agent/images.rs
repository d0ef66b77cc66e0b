//! The modes of an image package.

use std::fs;
use std::path::Path;

use refit_agent::Config;
use refit_api::agent::{Payload, PayloadAction};
use serde_json::{Value, json};

use crate::root::{Host, host};

const COPY: &str = "/state/tune-1.0.0-uid-1";

fn step(path: &str, more: Value) -> Value {
    let mut step = json!({"name": "s", "path": path, "arguments": [], "returncodes": [0], "on_host": true,
        "idempotence": false, "upgrade_step": false});
    step.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    step
}

fn config(version: &str, modes: Value) -> Value {
    json!({
        "schema_version": "v1", "package_name": "pkg", "package_version": version, "expected_config_files": [],
        "modes": modes,
    })
}

impl Host {
    /// A package that runs `script` as the one step and the one check of every mode.
    fn package(&self, version: &str, script: &str, more: Value) {
        let modes = ["apply", "config", "post-interrupt", "upgrade", "uninstall"].into_iter().flat_map(|mode| {
            let mut work = step("s.sh", more.clone());
            work["upgrade_step"] = (mode == "upgrade" && work["arguments"] == json!([])).into();
            [(mode.to_owned(), json!([work])), (format!("{mode}-check"), json!([step("s_check.sh", json!({}))]))]
        });
        self.write(&format!("{COPY}/config.json"), &config(version, modes.collect()).to_string());
        self.write(&format!("{COPY}/skyhook_dir/s.sh"), &format!("#!/bin/sh\n{script}"));
        self.write(&format!("{COPY}/skyhook_dir/s_check.sh"), "#!/bin/sh\n[ ! -e /bad ]");
    }

    fn agent(&self, mode: &str, payload: Option<String>) -> (bool, String) {
        let mut command = self.command(mode, Path::new(COPY));
        let output = command.args(payload).env("REFIT_BOOT_ID", "first").env("PEM", "one\ntwo").output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }

    fn run(&self, modes: &[&str]) {
        for mode in modes {
            let (passed, output) = self.agent(mode, None);
            assert!(passed, "{mode}: {output}");
        }
    }

    fn interrupt(&self, action: PayloadAction, services: &[&str]) -> bool {
        let services = services.iter().map(ToString::to_string).collect();
        self.agent("interrupt", Some(Payload { action, services }.encode())).0
    }
}

#[test]
fn a_step_runs_on_the_host_with_its_files_and_variables() {
    let host = host!();
    let script = r#"echo "$PWD|$STEP_ROOT|$1|$OWN|$PEM" >/seen; echo hello; echo oops >&2"#;
    host.package("1.0.0", script, json!({"arguments": ["env:PEM"], "env": {"OWN": "$(x)"}}));
    host.write(&format!("{COPY}/root_dir/etc/tuned.conf"), "fast");
    let (passed, output) = host.agent("apply", None);
    assert!(
        passed && output.contains("SUCEEDED: s.sh") && output.contains("[out]20") && output.contains(" oops"),
        "{output}"
    );
    assert_eq!(host.read("/seen"), format!("{COPY}|{COPY}/skyhook_dir|one\ntwo|$(x)|one\ntwo\n"));
    assert_eq!(host.read("/etc/tuned.conf"), "fast");
    assert_eq!(host.count("/logs/pkg/1.0.0"), 2);
}

#[test]
fn the_real_exit_code_is_compared() {
    let host = host!();
    for (codes, exit, passes) in [([0, 2], 2, true), ([0, 1], 7, false)] {
        host.package("1.0.0", &format!("exit {exit}"), json!({"returncodes": codes}));
        assert_eq!(host.agent("config", None).0, passes);
    }
}

#[test]
fn flags_are_kept_by_package_mode_and_interrupt() {
    let mut host = host!();
    host.package("1.0.0", "printf x >>/runs", json!({}));
    let runs_after = |host: &Host, modes| (host.run(modes), host.read("/runs").len()).1;
    assert_eq!(runs_after(&host, &["apply", "apply"]), 1);
    assert!(host.read("/state/flags/pkg/1.0.0/s.sh_W11fWzBd").contains("step_always_runs: False"));
    assert_eq!(runs_after(&host, &["post-interrupt", "post-interrupt"]), 2);
    assert!(host.interrupt(PayloadAction::NoOp, &[]));
    assert_eq!(runs_after(&host, &["post-interrupt", "post-interrupt"]), 3);
    host.id = "sh-uid-1_twin_1.0.0".into();
    assert_eq!(runs_after(&host, &["apply", "apply", "config", "config"]), 6);
    assert_eq!(runs_after(&host, &["uninstall", "uninstall-check", "apply"]), 8);
    assert_eq!(runs_after(&host, &["uninstall", "apply"]), 10);
}

#[test]
fn a_flag_of_skyhooks_agent_is_honoured() {
    let host = host!();
    host.package("1.0.0", "printf x >>/runs", json!({"arguments": ["apply"]}));
    host.write(
        "/state/flags/pkg/1.0.0/s.sh_WydhcHBseSddX1swXQ==",
        "last_run: 2026-05-01T00:00:00\nstep_always_runs: False",
    );
    host.run(&["apply", "post-interrupt"]);
    assert_eq!(host.read("/runs"), "");
    host.run(&["config", "apply"]);
    assert_eq!(host.read("/runs"), "x");
}

#[test]
fn an_upgrade_knows_both_versions_and_a_downgrade_applies_again() {
    let host = host!();
    let script = r#"echo "$*|$PREVIOUS_VERSION" >>/runs"#;
    for (version, modes) in [
        ("1.0.0", ["apply", "apply-check"]),
        ("2.0.0", ["upgrade", "upgrade-check"]),
        ("1.0.0", ["apply", "apply-check"]),
    ] {
        host.package(version, script, json!({}));
        host.run(&modes);
    }
    assert_eq!(host.read("/runs"), "|\n1.0.0 2.0.0|1.0.0\n|\n");
    host.write("/state/history/pkg.json", "{");
    host.run(&["upgrade"]);
    assert_eq!(host.read("/state/history/pkg.json.backup"), "{");
}

#[test]
fn a_failed_check_is_recorded_and_leaves_no_history() {
    let host = host!();
    host.package("1.0.0", "", json!({}));
    host.write("/bad", "");
    assert!(!host.agent("apply-check", None).0);
    assert_eq!(host.read("/state/flags/check_results"), "s_check.sh True");
    assert!(!host.path("/state/history/pkg.json").exists());
}

#[test]
fn an_unknown_mode_fails_and_on_host_false_warns() {
    let host = host!();
    host.package("1.0.0", "printf x >/runs", json!({"on_host": false}));
    assert!(!host.agent("aply", None).0);
    assert!(host.agent("apply", None).1.contains("on_host: false has no effect"));
    assert_eq!(host.read("/runs"), "x");
}

#[test]
fn sigterm_lets_the_step_finish_and_starts_no_other() {
    let host = host!();
    host.package("1.0.0", "kill -TERM $PPID; printf x >>/runs", json!({}));
    let twice = json!({
        "config": [step("s.sh", json!({})), step("s.sh", json!({}))], "config-check": [step("s_check.sh", json!({}))],
    });
    host.write(&format!("{COPY}/config.json"), &config("1.0.0", twice).to_string());
    assert!(!host.agent("config", None).0);
    assert_eq!(host.read("/runs"), "x");
}

#[test]
fn a_reboot_is_asked_for_until_the_boot_id_changes_and_never_after() {
    let host = host!();
    for boot in ["first", "first", "second", "third"] {
        host.write("/proc/sys/kernel/random/boot_id", boot);
        assert!(host.interrupt(PayloadAction::NodeRestart, &["ignored"]));
    }
    assert_eq!(host.read("/calls"), "reboot\nreboot\n");
}

#[test]
fn a_copy_on_a_noexec_mount_names_the_setting_that_moves_it() {
    let host = host!();
    host.package("1.0.0", "", json!({}));
    let noexec = r#"mount --bind "$0" "$0"; mount -o remount,bind,noexec "$0"; exec "$@""#;
    let wrapper = ["sh", "-ec", noexec, &host.path("/state").display().to_string()];
    let output = host.command_under(&wrapper, "apply", Path::new(COPY)).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success() && text.contains("noexec, set the operator's COPY_DIR_ROOT"), "{text}");
}

#[test]
fn a_boot_since_the_order_stands_in_for_the_reboot() {
    let host = host!();
    host.write("/proc/sys/kernel/random/boot_id", "second");
    assert!(host.interrupt(PayloadAction::NodeRestart, &[]) && host.read("/calls").is_empty());
}

#[test]
fn service_restarts_resume_at_the_one_that_failed() {
    let mut host = host!();
    host.write("/broken-b", "");
    assert!(!host.interrupt(PayloadAction::ServiceRestart, &["a", "b"]));
    fs::remove_file(host.path("/broken-b")).unwrap();
    assert!(host.interrupt(PayloadAction::ServiceRestart, &["a", "b"]));
    host.id = "sh-uid-2_tune_1.0.0".into();
    assert!(host.interrupt(PayloadAction::ServiceRestart, &[]));
    let calls = "systemctl daemon-reload|systemctl restart a|systemctl restart b|systemctl restart b|\
        systemctl daemon-reload|";
    assert_eq!(host.read("/calls").replace('\n', "|"), calls);
}

#[test]
fn sysctls_are_reloaded_with_or_without_debians_service() {
    let mut host = host!();
    assert!(host.interrupt(PayloadAction::RestartAllServices, &[]));
    host.write("/etc/init.d/procps", "");
    host.id = "sh-uid-2_tune_1.0.0".into();
    assert!(host.interrupt(PayloadAction::RestartAllServices, &[]));
    assert_eq!(host.read("/calls"), "sysctl --system\nservice procps force-reload\n");
}

#[test]
fn old_copies_logs_and_interrupt_flags_are_pruned() {
    let mut host = host!();
    host.package("1.0.0", "", json!({}));
    for i in 2..10 {
        host.write(&format!("/state/tune-1.0.0-uid-{i}/config.json"), "");
        host.write(&format!("/state/tune-up-1.0.0-uid-{i}/config.json"), "");
        for log in ["pkg/1.0.0/s.sh", "tune/1.0.0/interrupts/service_restart_0"] {
            host.write(&format!("/logs/{log}-2026-01-0{i}-000000.log"), "");
            host.write(&format!("/logs/{log}-2026-01-0{i}-000000.log.err"), "");
        }
        host.id = format!("sh-uid-{i}_tune_1.0.0");
        assert!(host.interrupt(PayloadAction::ServiceRestart, &[]));
    }
    host.run(&["apply"]);
    assert_eq!(host.count("/state"), 3 + 8 + ["flags", "interrupts"].len());
    assert_eq!(
        ["/logs/pkg/1.0.0", "/logs/tune/1.0.0/interrupts", "/state/interrupts/flags"].map(|dir| host.count(dir)),
        [10, 10, 5]
    );
}

#[test]
fn a_bad_config_names_the_field() {
    let one = |more| json!([step("lib.rs", more)]);
    let table = [
        (config("v1.0.0", json!({})), "package_version"),
        (config("1.0.0", json!({"aply": one(json!({}))})), "modes.aply"),
        (config("1.0.0", json!({"apply": one(json!({}))})), "modes.apply"),
        (config("1.0.0", json!({"apply": one(json!({"extra": 1}))})), "modes.apply[0].extra"),
        (config("1.0.0", json!({"interrupt": one(json!({"upgrade_step": true}))})), "modes.interrupt[0].upgrade_step"),
        (config("1.0.0", json!({"interrupt": one(json!({}))})), "modes.interrupt[0].path"),
    ];
    for (text, field) in table {
        let problem =
            Config::parse(&text.to_string()).map_or_else(|p| p, |c| c.problems(Path::new("absent")).remove(0));
        assert_eq!((problem.field.as_str(), problem.fatal), (field, true));
    }
}

#[test]
fn an_inspection_runs_the_checks_and_leaves_no_trace() {
    let host = host!();
    host.write("/bad", "");
    host.package("1.0.0", "echo ran >/ran", json!({}));
    host.write(&format!("{COPY}/root_dir/etc/tuned.conf"), "fast");
    host.run(&["inspect"]);
    assert!(host.read("/report").starts_with("differs\napply-check s_check.sh: exit code 1\nconfig-check"));
    assert!(host.count("/state") == 0 && ["/ran", "/logs", "/etc"].iter().all(|path| !host.path(path).exists()));
}
