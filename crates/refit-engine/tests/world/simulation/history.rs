//! One history: the operator, the server and the machines move in a random order, between faults.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use refit_api::Flavor;
use refit_engine::{Action, PodOrder, Reply, Resource, Task};
use serde_json::Value;

use super::faults::{self, Fault};
use super::setup::{self, Setup};
use crate::cluster::{World, kubelet, machines, operator, workloads};
use crate::safety::{self, Event};

const STEPS: usize = 450;
/// A request that is held up reaches the server within this time, or never.
const LATEST_ARRIVAL: SignedDuration = SignedDuration::from_secs(25);
/// How far the clock jumps when all are waiting.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(60);

pub struct History {
    pub world: World,
    pub rng: Rng,
    pub nodes: usize,
    /// With the kind and the spec that each would be created again with.
    pub rollouts: Vec<(&'static str, Flavor, Value)>,
    /// The faults that this history has. Few at a time get further than all at once.
    pub faults: Vec<Fault>,
    /// Answers on their way to the operator. What they say may no longer be true when they arrive.
    pub replies: Vec<(Task, Reply)>,
    /// Requests that nobody waits for any more, each with the time at which it arrives.
    pub stragglers: Vec<(Task, Timestamp)>,
    /// Requests that must not land late, as a fault has struck on their way. By [`write_id`].
    never_late: BTreeSet<String>,
    /// A watch that delivers nothing, and until when.
    pub silence: Option<(Resource, Timestamp)>,
    pub ledger_backup: Option<Value>,
    /// Nodes on which what a reboot undoes may go unnoticed, as no rollout was following them.
    pub unfollowed: BTreeSet<String>,
    pub edits: usize,
    /// The rollouts that commands have made.
    pub one_offs: Vec<String>,
}

fn write_id(task: &Task) -> Option<String> {
    match &task.action {
        Action::PatchNode(patch) => Some(format!("{} {}", patch.name, patch.version)),
        Action::CreatePod(order) => Some(order.name()),
        _ => None,
    }
}

impl History {
    pub fn new(seed: u64, traces: bool, allowed: &[Fault]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let Setup { world, nodes, rollouts } = setup::choose(&mut rng, traces);
        let share = rng.u8(1..6);
        let mut faults = allowed.to_vec();
        faults.retain(|_| rng.u8(..8) < share || allowed.len() < 8);
        world.say(format_args!("{faults:?}"));
        let (replies, stragglers, never_late, silence, ledger_backup, unfollowed, edits, one_offs) = Default::default();
        Self {
            world,
            rng,
            nodes,
            rollouts,
            faults,
            replies,
            stragglers,
            never_late,
            silence,
            ledger_backup,
            unfollowed,
            edits,
            one_offs,
        }
    }

    pub fn play(&mut self) {
        for _ in 0..STEPS {
            self.step();
        }
        self.silence = None;
        self.flush();
        while !self.stragglers.is_empty() {
            self.wait();
            self.world.operate();
            self.world.tick();
        }
    }

    fn step(&mut self) {
        if self.rng.u8(..100) < 4 {
            faults::inject(self);
        } else if !self.move_something() {
            self.wait();
        }
        self.recreate_rollouts();
        if self.rng.u8(..8) == 0 {
            let pause = SignedDuration::from_millis(self.rng.i64(0..1500));
            self.pass_time_to(self.world.now + pause);
        }
    }

    /// Lets one of the parties that have something to do, do it. Returns whether there was one.
    fn move_something(&mut self) -> bool {
        let moves: [fn(&mut Self) -> bool; 6] =
            [Self::deliver, Self::deliver, Self::serve, Self::serve, Self::answer, Self::run_machines];
        let first = self.rng.usize(..moves.len());
        let moved = (0..moves.len()).any(|i| moves[(first + i) % moves.len()](self));
        // The operator gathers what arrives together into one decision.
        if !moved || self.rng.bool() {
            self.world.decide();
        }
        moved || !self.world.in_flight.is_empty()
    }

    fn deliver(&mut self) -> bool {
        let silent = self.silence.map(|(resource, _)| resource);
        let open: Vec<_> = self.world.server.watches.keys().copied().filter(|r| Some(*r) != silent).collect();
        let Some(resource) = self.rng.choice(open) else { return false };
        operator::deliver(&mut self.world, resource, self.rng.usize(1..8));
        true
    }

    fn serve(&mut self) -> bool {
        if self.world.in_flight.is_empty() {
            return false;
        }
        let task = self.world.in_flight.swap_remove(self.rng.usize(..self.world.in_flight.len()));
        let mishap = faults::of_request(self);
        let outcome = match mishap {
            None => operator::execute(&mut self.world, &task),
            Some(fault) => {
                self.world.say(format_args!("{fault:?} for {:?}", task.lane));
                match fault {
                    Fault::ReplyIsLost => _ = operator::execute(&mut self.world, &task),
                    Fault::RequestLandsLate => self.hold_up(task.clone()),
                    _ => {}
                }
                Reply::Failed
            }
        };
        self.replies.push((task, outcome));
        if self.rng.u8(..4) > 0 {
            self.answer();
        }
        true
    }

    fn answer(&mut self) -> bool {
        let Some((task, outcome)) = self.replies.pop() else { return false };
        self.world.engine.settle(&task, outcome, self.world.now);
        true
    }

    fn run_machines(&mut self) -> bool {
        let world = &mut self.world;
        let mut pods = kubelet::pending(world);
        self.rng.shuffle(&mut pods);
        let ran = pods.iter().filter(|key| kubelet::tick(world, key)).take(2).count() > 0;
        let mut names: Vec<_> = world.machines.keys().cloned().collect();
        self.rng.shuffle(&mut names);
        ran | workloads::reconcile(world) || names.iter().any(|name| machines::tick(world, name))
    }

    pub fn hold_up(&mut self, task: Task) {
        let delay = SignedDuration::from_millis(self.rng.i64(0..LATEST_ARRIVAL.as_millis() as i64));
        if let Action::CreatePod(order @ PodOrder { interrupt: Some(_), .. }) = &task.action {
            let arrival = self.world.now + LATEST_ARRIVAL * 2;
            safety::observe(&mut self.world, Event::HeldUp(&order.node.name, arrival));
        }
        if write_id(&task).is_none_or(|id| !self.never_late.contains(&id)) {
            self.stragglers.push((task, self.world.now + delay));
        }
    }

    /// None of these node patches or creates of pods lands late, of those that have been sent so far.
    pub fn rule_out_late(&mut self, is_meant: impl Fn(&Task) -> bool) {
        self.stragglers.retain(|(task, _)| !is_meant(task));
        self.never_late.extend(self.world.in_flight.iter().filter(|task| is_meant(task)).filter_map(write_id));
    }

    /// Every request that the operator waits for is served and answered.
    pub fn flush(&mut self) {
        while self.answer() || self.serve() {}
    }

    /// Nobody has anything to do, so the clock jumps to the next thing that is due.
    fn wait(&mut self) {
        let world = &self.world;
        let arrivals = self.stragglers.iter().map(|(_, at)| *at).chain(self.silence.map(|(_, until)| until));
        let next = arrivals.chain(world.next_alarm()).fold(world.now + LONGEST_WAIT, Timestamp::min);
        self.pass_time_to(next.max(world.now + SignedDuration::from_millis(100)));
        if self.rng.u8(..3) == 0 {
            faults::tend(self);
        }
    }

    fn pass_time_to(&mut self, time: Timestamp) {
        self.world.now = time;
        self.world.safety.delay = LATEST_ARRIVAL;
        for (task, _) in self.stragglers.extract_if(.., |(_, at)| *at <= time).collect::<Vec<_>>() {
            self.world.say(format_args!("a request lands late"));
            // Nobody gets the answer, so the checks must not take the node for read.
            if !matches!(task.action, Action::Recheck(_)) {
                operator::execute(&mut self.world, &task);
            }
        }
        self.world.safety.delay = SignedDuration::ZERO;
        if let Some((resource, _)) = self.silence.take_if(|(_, until)| *until <= time)
            && self.rng.bool()
        {
            operator::relist(&mut self.world, resource);
        }
    }

    /// A rollout that has gone is applied again, as GitOps or `kubectl replace --force` would.
    pub fn recreate_rollouts(&mut self) {
        for (name, flavor, spec) in &self.rollouts {
            if !self.world.exists(name) {
                self.world.say(format_args!("{name} is created again"));
                self.unfollowed.extend(self.world.machines.keys().cloned());
                safety::observe(&mut self.world, Event::Recreated(name));
                self.world.create(*flavor, name, spec.clone());
            }
        }
    }
}
