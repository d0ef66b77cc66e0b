//! `refit reboot`, `drain` and `run`, where they are cut off or cannot go on.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use anyhow::Result;
use refit_lab::{Client, Fate, Lab, Parts, objects};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

const ROLLOUTS: &str = "/apis/nodewright.nvidia.com/v1alpha1/nodewrights";

#[test]
fn commands_keep_the_shared_limit_outlive_ctrl_c_and_say_what_has_failed() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 4)?;
    let _operator = operator(&lab, &[("MAX_UNAVAILABLE", "2")])?;
    let [first, second, third, dead] = [0, 1, 2, 3].map(objects::node_name);
    set_condition(&lab, 3, "Ready", "False")?;

    let manifest = expect(&lab, &format!("reboot {first} --dry-run -o yaml"), &[]);
    assert_eq!(
        run(Command::new(REFIT).args(["lint", "-"]), manifest.as_bytes()),
        (0, "1 object checked: no errors\n".into())
    );
    let (code, text) = refit(&lab, &format!("reboot {first} nowhere -y"));
    assert!(code == 1 && text.contains("no node matches \"nowhere\"") && lab.list(ROLLOUTS).is_empty(), "{text}");

    // The dead node and the drained one use up the limit.
    expect(&lab, &format!("drain {first} -y --timeout 2m"), &["drained"]);
    let mut reboot =
        lab.command(REFIT).args(["reboot", "-y", "--timeout", "2m", &second, &third]).stderr(Stdio::piped()).spawn()?;
    let mut progress = BufReader::new(reboot.stderr.take().unwrap());
    assert!(progress.by_ref().lines().any(|line| line.unwrap().contains("MAX_UNAVAILABLE")));
    kill_process(Pid::from_child(&reboot), Signal::INT)?;
    let farewell = std::io::read_to_string(progress)?;
    assert!(
        reboot.wait()?.code() == Some(130) && farewell.contains("kubectl delete nodewright refit-reboot-"),
        "{farewell}"
    );
    expect(&lab, &format!("release {first}"), &["given back"]);
    let [left] = <[Value; 1]>::try_from(lab.list(ROLLOUTS)).unwrap();
    lab.until_complete(&left)?;
    let journal = kubelet.journal();
    assert_eq!((json!(journal.reboots), journal.most_cordoned()), (json!({&second: 1, &third: 1}), 1));

    kubelet.set_fate(|_| Fate::PullError);
    let (code, text) = refit(&lab, &format!("reboot -y --timeout 2m {first} {dead}"));
    assert!(code == 3 && text.contains("ImagePull") && text.contains("left out, as it is not Ready"), "{text}");
    lab.until("the operator has removed the rollout that was cut off", || lab.get(&Client::path_of(&left)).is_null())
}

#[test]
fn a_run_whose_results_cannot_be_read_leaves_nothing_to_run_later() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 1)?;
    kubelet.set_fate(|_| Fate::PullError);
    grant(&lab, "get,list,create,delete", "nodes,nodewrights,skyhooks")?;
    lab.until("the user has the rights", || refit(&lab, "status --as user").0 == 0)?;
    let (code, text) = refit(&lab, &format!("run -y --as user --timeout 2m {} -- true", objects::node_name(0)));
    assert!(code == 1 && text.contains("pods is forbidden"), "{text}");
    lab.until("the rollout is gone", || lab.list(ROLLOUTS).is_empty())
}
