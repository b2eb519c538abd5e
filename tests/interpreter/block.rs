//! The threads of a block: which of them run together, and where they meet.

use std::rc::Rc;

use smcc_abi::probe::{Operation, Space};
use smcc_ptx::Opcode;

use super::arithmetic;
use super::gpu::{BURST_NANOSECONDS, Gpu, Launch, index};
use super::memory::{Memory, PEER_STRIDE, POISON, WINDOW_BYTES};
use super::step::{Action, Step};
use super::thread::{Deed, Event, Thread};

const LANES: usize = 32;

pub struct Block<'p> {
    pub sm: u32,
    launch: Rc<Launch<'p>>,
    /// In its grid, with x fastest.
    number: u32,
    cluster_rank: u32,
    threads: Vec<Thread<'p>>,
}

/// What a thread can see beyond its registers and its stack.
pub struct Surroundings<'s> {
    gpu: &'s mut Gpu,
    launch: &'s Launch<'s>,
    /// That of each block of the cluster.
    shared: &'s mut [Memory],
    cluster_rank: u32,
    sm: u32,
    number: u32,
}

impl<'p> Block<'p> {
    pub fn new(launch: Rc<Launch<'p>>, number: u32, cluster_rank: u32, sm: u32) -> Self {
        let program = launch.program;
        let kernel = &program.functions[program.indices[launch.kernel]];
        let threads =
            (0..launch.block.iter().product()).map(|it| Thread::new(it, kernel, &launch.arguments));
        Self { sm, number, cluster_rank, threads: threads.collect(), launch }
    }

    pub fn has_ended(&self) -> bool {
        self.threads.iter().all(|it| it.path.is_empty())
    }

    /// Whether all its threads that have not exited are there.
    pub fn is_at_cluster_barrier(&self) -> bool {
        let mut live = self.threads.iter().filter(|it| !it.path.is_empty());
        live.all(|it| it.waits_at.is_some_and(|it| matches!(it.action, Action::ClusterBarrier)))
    }

    pub fn pass_cluster_barrier(&mut self) {
        let live = self.threads.iter_mut().filter(|it| !it.path.is_empty());
        live.for_each(|it| it.finish(it.next(), []));
    }

    /// Runs some lanes of one warp for a few steps.
    pub fn burst(&mut self, gpu: &mut Gpu, shared: &mut [Memory]) {
        let count = self.threads.len();
        let from = gpu.rng.usize(..count);
        let Some(any) = (from..count).chain(0..from).find(|&it| self.threads[it].can_run()) else {
            return;
        };
        let warp = self.threads.chunks_mut(LANES).nth(any / LANES).unwrap();
        // Lanes come together again if those that are behind go first.
        let is_orderly = gpu.rng.f32() >= gpu.disorder;
        let ready = (0..warp.len()).filter(|&it| warp[it].can_run());
        let behind = ready.clone().min_by_key(|&it| &warp[it].path).filter(|_| is_orderly);
        let leader = behind.unwrap_or(any % LANES);
        let goes = |&it: &usize| {
            warp[it].path == warp[leader].path && (is_orderly || it == leader || gpu.rng.bool())
        };
        let lanes = Vec::from_iter(ready.filter(goes));
        let (together, steps) = (mask(lanes.iter().copied()), gpu.rng.usize(1..40));

        let Self { sm, ref launch, number, cluster_rank, .. } = *self;
        let around = &mut Surroundings { gpu, launch, shared, cluster_rank, sm, number };
        for _ in 0..steps {
            lanes.iter().for_each(|&it| warp[it].step(launch.program, together, around));
            let is_with_leader =
                |&it: &usize| warp[it].can_run() && warp[it].path == warp[leader].path;
            if !lanes.iter().all(is_with_leader) || (is_orderly && warp[leader].next().is_head) {
                break;
            }
        }
        if lanes.iter().any(|&it| !warp[it].can_run()) {
            (0..warp.len()).for_each(|lane| meet_in_warp(warp, lane, around));
            meet_at_barrier(&mut self.threads, around);
        }
    }
}

fn mask(lanes: impl Iterator<Item = usize>) -> u32 {
    lanes.map(|it| 1 << it).sum()
}

fn collective<'p>(
    thread: &Thread<'p>,
    around: &mut Surroundings<'_>,
) -> Option<(Opcode<'p>, u32, [u64; 5])> {
    let step = thread.waits_at?;
    let Action::Collective(opcode) = step.action else { return None };
    let inputs = thread.inputs(step, around);
    let named = if opcode.name == "mma" { u32::MAX } else { inputs[step.inputs.len() - 1] as u32 };
    Some((opcode, named, inputs))
}

/// Completes the collective at which `lane` waits, if all that it names have come or have exited.
fn meet_in_warp(warp: &mut [Thread<'_>], lane: usize, around: &mut Surroundings<'_>) {
    let Some((opcode, named, _)) = collective(&warp[lane], around) else { return };
    assert!(named >> lane & 1 == 1, "lane {lane} is not in the mask of {}", warp[lane].next().text);
    let mut members = Vec::new();
    for other in (0..warp.len()).filter(|&it| named >> it & 1 == 1 && !warp[it].path.is_empty()) {
        match collective(&warp[other], around) {
            Some((its, mask, inputs)) if (its.text, mask) == (opcode.text, named) => {
                members.push((other, inputs))
            }
            _ => return,
        }
    }
    let values = || members.iter().map(|it| it.1[0]);
    let holding =
        |value: u64| u64::from(mask(members.iter().filter(|it| it.1[0] == value).map(|it| it.0)));
    for &(lane, inputs @ [own, ..]) in &members {
        let results = match opcode.name {
            "bar" => [0; 2],
            "vote" if opcode.has("ballot") => [holding(1), 0],
            "vote" if opcode.has("any") => [(holding(1) != 0).into(), 0],
            "vote" if opcode.has("all") => [(holding(0) == 0).into(), 0],
            "match" if opcode.has("any") => [holding(own), 0],
            "mma" if opcode.text.ends_with("m8n8k16.row.col.s32.s8.s8.s32") => {
                // Four neighbouring lanes hold a row of the first matrix, and a column of the
                // second.
                let bytes = |line: usize, matrix: usize| {
                    let words = members[4 * line..][..4].iter().map(move |it| it.1[matrix] as u32);
                    words.flat_map(u32::to_le_bytes).map(|it| i64::from(it as i8))
                };
                [0, 1].map(|it| {
                    let products = bytes(lane / 4, 0).zip(bytes(lane % 4 * 2 + it, 1));
                    products.fold(inputs[2 + it], |sum, (a, b)| sum.wrapping_add_signed(a * b))
                })
            }
            "redux" => {
                let join = arithmetic::update(opcode).unwrap();
                [values().reduce(|a, b| join([a, b, 0, 0])).unwrap(), 0]
            }
            "shfl" => {
                let source = shuffled(opcode, lane, inputs);
                let found = members.iter().find(|it| it.0 == source.unwrap_or(lane));
                [
                    found.map_or(u64::from_le_bytes([POISON; 8]), |it| it.1[0]),
                    source.is_some().into(),
                ]
            }
            _ => panic!("cannot run {}", opcode.text),
        };
        warp[lane].finish(warp[lane].next(), results);
    }
}

/// The lane from which a shuffle reads, if that is in range.
fn shuffled(opcode: Opcode<'_>, lane: usize, [_, by, limits, ..]: [u64; 5]) -> Option<usize> {
    let [by, clamp, segment] = [by, limits, limits >> 8].map(|it| it as usize % LANES);
    let (first, bound) = (lane & segment, lane & segment | clamp & !segment);
    match opcode.modifiers().nth(1)? {
        "up" => lane.checked_sub(by).filter(|&it| it >= bound),
        "down" => Some(lane + by).filter(|&it| it <= bound),
        "bfly" => Some(lane ^ by).filter(|&it| it <= bound),
        _ => Some(first | by & !segment).filter(|&it| it <= bound),
    }
}

/// Lets the block through its barrier, if all the threads that have not exited are there.
fn meet_at_barrier(threads: &mut [Thread<'_>], around: &mut Surroundings<'_>) {
    let is_there =
        |it: &Thread<'_>| it.waits_at.is_some_and(|it| matches!(it.action, Action::Barrier(_)));
    if !threads.iter().all(|it| it.path.is_empty() || is_there(it)) {
        return;
    }
    let mut waiting = Vec::from_iter(threads.iter_mut().filter(|it| is_there(it)));
    let Some(step) = waiting.first().map(|it| it.next()) else { return };
    let Action::Barrier(opcode) = step.action else { unreachable!() };
    // Only a barrier that is not aligned may be reached by several instructions, of one kind.
    let is_aligned = opcode.name == "bar" || opcode.has("aligned");
    let is_alike = |other: &Step<'_>| match other.action {
        Action::Barrier(its) if !is_aligned => its.text == opcode.text,
        _ => std::ptr::eq(other, step),
    };
    assert!(waiting.iter().all(|it| is_alike(it.next())), "threads wait at different barriers");
    let is_known = step.inputs.len() == 1 + usize::from(opcode.has("red")) && !opcode.has("arrive");
    assert!(is_known, "cannot run {}", step.text);
    let count: u64 = waiting.iter().map(|it| it.inputs(it.next(), around)[1]).sum();
    let result = match () {
        () if opcode.has("or") => (count > 0).into(),
        () if opcode.has("and") => (count == waiting.len() as u64).into(),
        () => count,
    };
    waiting.iter_mut().for_each(|it| it.finish(it.next(), [result]));
}

impl Surroundings<'_> {
    pub fn special(&mut self, name: &str, rank: u32) -> u64 {
        let (&Launch { grid, block, cluster, .. }, lane) = (self.launch, rank % LANES as u32);
        let (stem, axis) = name.split_once('.').unwrap_or((name, "x"));
        let axis = "xyz".find(axis).unwrap();
        let index = |number, shape| index(number, shape, axis);
        u64::from(match stem {
            "%tid" => index(rank, block),
            "%ntid" => block[axis],
            "%ctaid" => index(self.number, grid),
            "%nctaid" => grid[axis],
            "%clusterid" => index(self.number, grid) / cluster[axis],
            "%nclusterid" => self.launch.clusters()[axis],
            "%cluster_ctaid" => index(self.cluster_rank, cluster),
            "%cluster_nctaid" => cluster[axis],
            "%cluster_ctarank" => self.cluster_rank,
            "%cluster_nctarank" => cluster.iter().product(),
            "%laneid" => lane,
            "%lanemask_lt" => (1 << lane) - 1,
            "WARP_SZ" => LANES as u32,
            // Reading `%smid` changes a kernel's twin, so fixtures have a second name for it.
            "%smid" | "%nsmid" => self.sm,
            "%clock" => match self.gpu.cycles {
                // Each SM has its own.
                Some(it) => {
                    (self.gpu.nanoseconds / BURST_NANOSECONDS * it + (u64::from(self.sm) << 30))
                        as u32
                }
                None => self.gpu.rng.u32(..20_000),
            },
            "%globaltimer_lo" => self.gpu.nanoseconds as u32,
            "%globaltimer" => return self.gpu.nanoseconds,
            _ => panic!("cannot read {name}"),
        })
    }

    pub fn access(
        &mut self,
        rank: u32,
        space: Space,
        operation: Operation,
        address: u64,
        bytes: usize,
    ) -> Option<&mut [u8]> {
        let is_constant = address.wrapping_sub(self.launch.program.bank) < WINDOW_BYTES;
        if !is_constant {
            self.note(rank, Deed::Access { space, operation, address, size: bytes as u32 });
        }
        if space != Space::Shared {
            return self.gpu.memory.at(address, bytes);
        }
        let owner = (address / PEER_STRIDE).checked_sub(1).unwrap_or(self.cluster_rank.into());
        self.shared.get_mut(owner as usize)?.at(address % PEER_STRIDE, bytes)
    }

    pub fn note(&mut self, thread: u32, deed: Deed) {
        if let Some(log) = &mut self.gpu.log {
            log.push(Event { block: self.number, thread, deed });
        }
    }
}
