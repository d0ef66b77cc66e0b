//! When batches start.

use refit_api::Spec;
use refit_engine::Timetable;

use super::*;

/// Four batches.
fn timed(spec: &Value, pool: Snapshot, node_time: Option<&str>) -> Plan {
    let mut spec = spec.clone();
    spec["interruptionBudget"]["count"] = 2.into();
    let mut planner = pool.planner(spec);
    node_time.into_iter().for_each(|time| planner.set_node_time(time.parse().unwrap()));
    planner.run().unwrap()
}

#[test]
fn the_clock_runs_through_soaks_windows_and_freezes_as_it_does_in_a_status() {
    let nightly = json!([{"start": "0 22 * * *", "duration": "70m"}]);
    let freeze = json!([{"from": "2027-01-08T12:45:00Z", "until": "2027-01-08T15:00:00Z"}]);
    let table = [
        (json!({"gates": {"approveAfterBatches": [1]}}), ["08 12:00", "08 12:30", "08 13:00", "08 13:30"], None),
        (json!({"gates": {"soak": "15m"}}), ["08 12:00", "08 12:45", "08 13:30", "08 14:15"], None),
        (json!({"schedule": {"freezes": freeze}}), ["08 12:00", "08 15:00", "08 15:30", "08 16:00"], None),
        (json!({"schedule": {"windows": nightly}}), ["08 22:00", "08 22:30", "09 22:00", "09 22:30"], Some(2)),
        (
            json!({"schedule": {"windows": [{"start": "0 12 * * *", "duration": "5h"}], "freezes": freeze}}),
            ["08 12:00", "08 15:00", "08 15:30", "08 16:00"],
            Some(1),
        ),
        (
            json!({"schedule": {"windows": nightly, "timeZone": "Europe/Berlin"}, "gates": {"soak": "15m"}}),
            ["08 21:00", "09 21:00", "10 21:00", "11 21:00"],
            Some(4),
        ),
    ];
    for (spec, starts, windows) in table {
        let plan = timed(&spec, Snapshot::new(8), Some("30m"));
        let found: Vec<_> =
            plan.batches.iter().map(|batch| batch.starts.unwrap().strftime("%d %H:%M").to_string()).collect();
        assert_eq!((found, plan.windows), (starts.map(String::from).to_vec(), windows), "{spec}");
        let (first, last) = (plan.batches[0].starts.unwrap(), plan.batches[3].starts.unwrap());
        assert_eq!(plan.seconds, Some(last.duration_since(first).as_secs() + 1800));
        assert_eq!(plan.finishes, plan.batches[3].ends);

        let spec: Spec = serde_json::from_value(spec).unwrap();
        let calendar = spec.schedule.as_ref().map(|schedule| schedule.calendar().unwrap());
        let timetable = Timetable::new(&spec, calendar.as_ref(), "30m".parse().unwrap());
        assert_eq!(timetable.finish(NOW.parse().unwrap(), 4, false), plan.finishes);
    }
}

#[test]
fn a_window_that_is_too_short_for_a_node_is_a_blocker() {
    let spec = json!({"schedule": {"windows": [{"start": "0 22 * * *", "duration": "20m"}]}});
    let plan = timed(&spec, Snapshot::new(8), Some("30m"));
    assert_eq!((reasons(&plan.blockers), plan.finishes, plan.batches[0].starts), (vec!["OutsideWindow"], None, None));
}

#[test]
fn a_clock_that_runs_out_of_years_still_gives_the_batches() {
    let ages = "2000000h";
    let plan = timed(&json!({"gates": {"soak": ages}}), Snapshot::new(60), Some(ages));
    assert_eq!(plan.batches.len(), 30);
}

#[test]
fn a_node_takes_what_the_cluster_has_measured() {
    let measured =
        |name: &str, seconds: i64| json!({"metadata": {"name": name}, "status": {"secondsPerNode": seconds}});
    let others = Snapshot::new(8).with(ROLLOUT, measured("quick", 10)).with(ROLLOUT, measured("slow", 100));
    assert_eq!(timed(&json!({}), Snapshot::new(8), None).seconds, None);
    assert_eq!(timed(&json!({}), others.clone(), None).seconds, Some(400));
    assert_eq!(timed(&json!({}), others.clone().with(ROLLOUT, measured("r", 50)), None).seconds, Some(200));
    assert_eq!(timed(&json!({}), others, Some("1s")).seconds, Some(4));
}

#[test]
fn each_of_two_rollouts_uses_its_own_windows() {
    let spec = |rack: &str, day: &str| {
        json!({
            "nodeSelectors": {"matchLabels": {"rack": rack}}, "interruptionBudget": {"count": 1}, "packages": rebooting(),
            "schedule": {"windows": [{"start": format!("0 0 * * {day}"), "duration": "1h"}]},
        })
    };
    let mut planner = Snapshot::new(6).planner(spec("r0", "TUE"));
    planner.add(ROLLOUT.deserialize(json!({"metadata": {"name": "s"}, "spec": spec("r1", "SAT")})).unwrap());
    planner.set_node_time("45m".parse().unwrap());
    let plan = planner.run().unwrap();
    let starts = plan.batches.iter().map(|batch| format!("{} {}", batch.rollout, batch.starts.unwrap().strftime("%d")));
    assert_eq!(Vec::from_iter(starts), ["s 09", "r 12", "s 16", "r 19"]);
}
