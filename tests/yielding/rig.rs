//! Runs a kernel on the interpreter, and then its yielding twin under a host that preempts it.

use fastrand::Rng;
use smcc_abi::companion::{Companion, YieldingTwin};
use smcc_abi::dispatch::{self, Dispatch, Room};
use smcc_abi::yielding::{SaveArea, Saving};
use smcc_passes::{Remark, partition};

use crate::generated;
use crate::interpreter::{BURST_NANOSECONDS, Gpu, Launch, Memory, POISON, Placement, Program};
use crate::protocol::any_room;
use crate::protocol::host::Host;
use crate::protocol::scheduler::State;

/// A twin whose lanes poll at every turn, one by one, takes up to so many times its original's
/// bursts.
const SLOWEST: u64 = 500;

/// A module with its twins.
pub struct Rewritten {
    pub text: String,
    pub remarks: Vec<Remark>,
}

pub struct Rig<'r> {
    remarks: &'r [Remark],
    program: Program<'r>,
    /// As each launch finds it.
    memory: Memory,
    pub arguments: Vec<u64>,
}

/// One kernel's launch, whose original has been run.
pub struct Subject<'s> {
    rig: &'s Rig<'s>,
    entry: &'s str,
    pub twin: YieldingTwin,
    shape: [[u32; 3]; 2],
    shared_bytes: u32,
    expected: Memory,
    /// Those that the original took.
    bursts: u64,
}

/// What a launch has reported.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub suspensions: u32,
    pub without_room: u32,
}

impl Rewritten {
    pub fn new(source: &str) -> Self {
        let options = partition::Options { adds_yield_points: true, ..Default::default() };
        let rewrite = partition::run(source, options).unwrap();
        Self { text: rewrite.after(source).collect(), remarks: rewrite.remarks }
    }
}

impl<'r> Rig<'r> {
    pub fn new(Rewritten { text, remarks }: &'r Rewritten) -> Self {
        let mut memory = Memory::default();
        let program = Program::load(text, &mut memory);
        Self { remarks, program, arguments: generated::arguments(&mut memory), memory }
    }

    /// If the kernel has a yielding twin that suits its block.
    pub fn subject(
        &self,
        kernel: &str,
        shape: [[u32; 3]; 2],
        shared_bytes: u32,
    ) -> Option<Subject<'_>> {
        let remark = self.remarks.iter().find(|it| it.kernel == kernel).unwrap();
        let entry = remark.yield_points.as_ref()?.companion.as_deref()?;
        let Some((_, Companion::Yielding(twin))) = Companion::parse(entry) else {
            panic!("{entry}")
        };
        if twin.twin.needs_whole_warps && !shape[1][0].is_multiple_of(32) {
            return None;
        }
        let mut gpu = self.gpu(any_room(&mut Rng::with_seed(0)), &mut Rng::with_seed(0));
        let mut launch = Launch::new((&self.program, kernel), shape, self.arguments.clone());
        launch.shared_bytes = shared_bytes;
        let start = gpu.nanoseconds;
        gpu.run(vec![launch]).expect(kernel);
        let bursts = (gpu.nanoseconds - start) / BURST_NANOSECONDS;
        Some(Subject { rig: self, entry, twin, shape, shared_bytes, expected: gpu.memory, bursts })
    }

    fn gpu(&self, room: Room, rng: &mut Rng) -> Gpu {
        let placement = if rng.u32(..4) == 0 { Placement::Late } else { Placement::Random };
        let disorder = rng.choice([0.05, 0.3]).unwrap();
        Gpu {
            disorder,
            patience: 2_000_000,
            cycles: Some(32 << rng.u32(..6)),
            ..Gpu::new(self.memory.clone(), room, placement, rng.fork())
        }
    }
}

impl Subject<'_> {
    /// On a GPU of any size, with a save area that is sometimes too small, under orders that change
    /// at any time.
    pub fn explore(&self, seed: u64) -> Result<Counts, String> {
        let rng = &mut Rng::with_seed(seed);
        let room = any_room(rng);
        let resident = room.fence_sms * room.workers_per_sm;
        let slots = if rng.u32(..4) == 0 { rng.u32(..resident) } else { resident * rng.u32(1..20) };
        let disturb = |host: &mut Host<'_>, gpu: &mut Gpu| {
            (host.changes, host.steadiness) = (gpu.rng.u32(10..40), 20 << gpu.rng.u32(..5));
            host.cost = gpu.rng.u32(..2) << 22;
            host.run(gpu)
        };
        self.run(room, slots, rng, disturb)
            .map_err(|it| format!("{}, seed {seed}: {it}", self.entry))
    }

    /// `drive` must bring the launch to its end.
    pub fn run(
        &self,
        room: Room,
        slots: u32,
        rng: &mut Rng,
        drive: impl FnOnce(&mut Host<'_>, &mut Gpu) -> Result<(), String>,
    ) -> Result<Counts, String> {
        let (Self { rig, twin, shape: [grid, block], .. }, mut gpu) =
            (self, self.rig.gpu(room, rng));
        gpu.patience += SLOWEST * self.bursts;
        let saving = Saving::plan(*twin, block.iter().product(), self.shared_bytes);
        let mut area = vec![0; size_of::<SaveArea>()];
        area.resize(saving.area_bytes(slots) as usize, POISON);
        let (area, counts) = (gpu.memory.allocate(area), gpu.memory.allocate(vec![0; 16]));
        let saving = Saving {
            suspensions: counts,
            without_room: counts + 8,
            ..saving.in_area(area, saving.area_bytes(slots))
        };

        let workers = |plan: Dispatch| {
            let arguments =
                rig.arguments.iter().copied().chain(plan.values()).chain(saving.values());
            let shape = [[twin.workers(plan.steps, room), 1, 1], *block];
            let mut launch = Launch::new((&rig.program, self.entry), shape, arguments);
            launch.shared_bytes = dispatch::shared_bytes(self.shared_bytes);
            launch
        };
        let outputs = [rig.arguments[1], rig.arguments[4]];
        let is_right =
            |memory: &Memory| outputs.iter().all(|&it| memory.from(it) == self.expected.from(it));
        let mut host = Host::new(&mut gpu, twin.plan(*grid, self.shared_bytes), workers, &is_right);
        host.scheduler = State::new(true);
        drive(&mut host, &mut gpu)?;

        if gpu.memory.from(area)[..size_of::<SaveArea>()].iter().any(|&it| it != 0) {
            return Err("the save area was not cleared".into());
        }
        Ok(Counts {
            suspensions: gpu.memory.word(counts),
            without_room: gpu.memory.word(counts + 8),
        })
    }
}
