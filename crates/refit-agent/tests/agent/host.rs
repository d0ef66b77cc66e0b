//! The modes of a `host` package.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::root::{Host, host};

impl Host {
    /// Returns the report.
    fn host_mode(&self, mode: &str, package: &Value) -> String {
        self.write("/package/.refit-host.json", &package.to_string());
        self.command(mode, &self.path("/package")).output().unwrap();
        self.read("/report")
    }

    fn mode_of(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().mode() & 0o7777
    }
}

fn file(path: &str, content: &str) -> Value {
    json!({"path": path, "content": content})
}

#[test]
fn what_a_package_replaces_comes_back_as_it_was() {
    let host = host!();
    host.write("/etc/kept", "old");
    fs::set_permissions(host.path("/etc/kept"), fs::Permissions::from_mode(0o4750)).unwrap();
    let has_attributes = xattr::set(host.path("/etc/kept"), "user.label", b"mine").is_ok();
    let label = || xattr::get(host.path("/etc/kept"), "user.label").ok().flatten();
    symlink("kept", host.path("/etc/link")).unwrap();
    host.write("/proc/sys/vm/swappiness", "60\n");
    let secret = json!({"path": "/new/deep/$(x) y", "content": "`id`", "mode": "600"});
    let package = json!({
        "files": [file("/etc/kept", "new"), file("/etc/link", "plain"), secret],
        "sysctl": {"vm.swappiness": "1"}, "undo": "read -r back </etc/kept || echo $back >/undone",
    });
    for _ in 0..2 {
        assert_eq!(host.host_mode("host-apply-and-verify", &package), "passed");
    }
    assert_eq!(["/etc/kept", "/etc/link", "/new/deep/$(x) y"].map(|path| host.read(path)), ["new", "plain", "`id`"]);
    assert_eq!(["/etc/kept", "/etc/link", "/new/deep/$(x) y"].map(|path| host.mode_of(path)), [0o4750, 0o644, 0o600]);
    assert_eq!(label().is_some(), has_attributes);
    assert_eq!(host.read("/etc/sysctl.d/zz-refit_state_tune.conf"), "vm.swappiness = 1\n");

    assert_eq!(host.host_mode("host-uninstall", &package), "passed");
    assert_eq!(["/undone", "/proc/sys/vm/swappiness"].map(|path| host.read(path)), ["old\n", "60\n"]);
    assert_eq!((host.mode_of("/etc/kept"), label().is_some()), (0o4750, has_attributes));
    assert_eq!(fs::read_link(host.path("/etc/link")).unwrap().as_os_str(), "kept");
    assert!(!host.path("/new").exists() && host.count("/etc") == 2 && host.count("/_claims") == 0);
}

#[test]
fn a_file_moves_between_packages_in_either_order() {
    for order in [["from", "to"], ["to", "from"]] {
        let mut host = host!();
        host.write("/file", "original");
        let mut apply = |package: &str, files: Value| {
            host.id = format!("r_{package}_0.0.0");
            assert_eq!(host.host_mode("host-apply", &json!({"files": files})), "passed");
            host.read("/file")
        };
        apply("from", json!([file("/file", "first")]));
        let steps = order
            .map(|package| apply(package, if package == "to" { json!([file("/file", "second")]) } else { json!([]) }));
        assert_eq!([steps[1].clone(), apply("to", json!([]))], ["second", "original"]);
    }
}

#[test]
fn a_file_that_moves_does_not_match_its_new_package_under_any_spelling() {
    let mut host = host!();
    host.write("/real/file", "original");
    symlink("real", host.path("/alias")).unwrap();
    let [from, to] = ["/real/file", "/alias/file"].map(|path| json!({"files": [file(path, "same")]}));
    assert_eq!(host.host_mode("host-apply", &from), "passed");
    host.id = "r_to_0.0.0".into();
    assert!(host.host_mode("host-inspect", &to).contains("/real/file: still belongs to package tune"));
    assert_eq!(["host-apply-and-verify", "host-uninstall"].map(|mode| host.host_mode(mode, &to)), ["passed"; 2]);
    assert_eq!((host.read("/real/file").as_str(), host.count("/_claims")), ("original", 0));
}

#[test]
fn a_setting_that_cannot_go_back_keeps_nothing_else_from_it() {
    let host = host!();
    host.write("/proc/sys/vm/one_way", "0\n");
    let package = json!({"sysctl": {"vm.one_way": "1"}});
    assert_eq!(host.host_mode("host-apply", &package), "passed");
    // Not even root can write to a folder.
    let setting = host.path("/proc/sys/vm/one_way");
    fs::remove_file(&setting).and_then(|()| fs::create_dir(&setting)).unwrap();
    assert_eq!(host.host_mode("host-uninstall", &package), "passed");
    assert!(!host.path("/etc/sysctl.d").exists() && host.count("/_claims") == 0);
}

/// A kill shows that the steps are in a safe order. That each is on the disk before the next rests on `fsync`.
#[test]
fn wherever_it_is_killed_each_file_is_old_or_new_and_can_be_restored() {
    let host = host!();
    let (old, new) = ("old".repeat(20_000), "new".repeat(20_000));
    let paths: Vec<_> = (0..8).map(|index| format!("/etc/{index}")).collect();
    let package = json!({"files": paths.iter().map(|path| file(path, &new)).collect::<Value>()});
    paths.iter().for_each(|path| host.write(path, &old));
    host.write("/package/.refit-host.json", &package.to_string());
    for killed_after in 0..paths.len() {
        for mode in ["host-apply", "host-uninstall"] {
            let mut agent = host.command(mode, &host.path("/package")).stdout(Stdio::piped()).spawn().unwrap();
            BufReader::new(agent.stdout.as_mut().unwrap()).lines().take(killed_after + 1).for_each(drop);
            agent.kill().and_then(|()| agent.wait()).unwrap();
            // The lock is free once the agent has gone.
            fs::File::open(host.path("/_claims")).unwrap().lock().unwrap();
            assert!(paths.iter().all(|path| [&old, &new].contains(&&host.read(path))), "{mode}");
        }
        assert_eq!(host.host_mode("host-uninstall", &package), "passed");
        assert!(paths.iter().all(|path| host.read(path) == old) && host.count("/etc") == paths.len());
    }
}

#[test]
fn a_check_says_what_differs_and_changes_nothing() {
    let host = host!();
    host.write("/etc/a", "other");
    host.write("/proc/sys/net/range", "1\t2\n");
    host.write("/proc/sys/vm/swappiness", "60\n");
    let package = json!({
        "files": [file("/etc/a", "a"), file("/etc/b", "b")], "modules": ["dummy"],
        "sysctl": {"net.range": "1 2", "vm.swappiness": "1"}, "check": "echo not yet; false; true",
    });
    let report = host.host_mode("host-inspect", &package);
    let lines: Vec<_> = report.lines().filter(|line| !line.contains("zz-refit")).collect();
    let expected = [
        "differs",
        "file /etc/a: has other content",
        "file /etc/b: is missing",
        "module dummy: is not loaded",
        "sysctl vm.swappiness: is 60, not 1",
        "check: exit code 1 (not yet)",
    ];
    assert_eq!(lines, expected);
    assert!(["/state", "/logs", "/_claims", "/etc/b"].iter().all(|path| !host.path(path).exists()));
    for script in ["tset -e /x", "if true", "kill -9 $$", "exit 143"] {
        assert!(host.host_mode("host-inspect", &json!({"check": script})).starts_with("error\n"), "{script}");
    }
}

#[test]
fn modules_are_loaded_now_and_at_boot_and_a_refused_setting_is_not_kept() {
    let host = host!();
    host.write("/sys/module/has_it/refcnt", "0");
    let package = json!({"modules": ["has-it", "dummy"]});
    assert_eq!(host.host_mode("host-apply", &package), "passed");
    assert_eq!(host.read("/calls"), "modprobe -- dummy\n");
    assert_eq!(host.read("/etc/modules-load.d/zz-refit_state_tune.conf"), "has-it\ndummy\n");
    assert!(host.host_mode("host-verify", &package).contains("module dummy: is not loaded"));
    assert!(host.host_mode("host-apply", &json!({"sysctl": {"vm.nothing": "1"}})).contains("has no such setting"));
    assert!(!host.path("/etc/sysctl.d").exists());
}

#[test]
fn a_command_runs_once_even_if_it_is_cut_short() {
    let mut host = host!();
    for (request, script, report) in [
        ("failing", "echo ran >>/failing; exit 3", "exit 3"),
        (
            "killed",
            "echo ran >>/killed; echo started >/report; while :; do :; done",
            "error\nthe command was cut short, and is not run again",
        ),
    ] {
        host.id = format!("{request}_run_0.0.0");
        host.write("/package/.refit-host.json", &json!({"apply": script}).to_string());
        host.write("/report", "");
        let mut agent = host.command("host-run", &host.path("/package")).spawn().unwrap();
        while host.read("/report").is_empty() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        agent.kill().and_then(|()| agent.wait()).unwrap();
        assert_eq!(host.host_mode("host-run", &json!({"apply": script})), report);
        assert_eq!(host.read(&format!("/{request}")), "ran\n");
    }
}
