//! A small GPU whose every choice is random or hostile: where and when a block starts, which lanes
//! run next, and what the clock says.

use std::mem;
use std::rc::Rc;

use fastrand::Rng;
use smcc_abi::dispatch::Room;

use super::cluster::Cluster;
use super::{Event, Memory, Program};

pub const BURST_NANOSECONDS: u64 = 300;

pub struct Gpu {
    pub memory: Memory,
    pub rng: Rng,
    /// The first `partition_sms` of its SMs are the partition's.
    pub room: Room,
    pub placement: Placement,
    /// The chance that a burst is of some lanes of a warp, and not of all that are furthest behind.
    /// At 0 a warp keeps together where it can, and a lane that spins starves the rest.
    pub disorder: f32,
    pub nanoseconds: u64,
    /// The bursts after which a launch counts as hung.
    pub patience: u64,
    /// The cycles that `%clock` gains in a burst. Without it, each reading is random.
    pub cycles: Option<u64>,
    /// If there is one, it gets all that threads do.
    pub log: Option<Vec<Event>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Random,
    /// A block goes to an SM outside the partition whenever one has room.
    SpareFirst,
    /// Blocks start long after those before them.
    Late,
    /// No block is ever put inside the partition.
    SpareOnly,
}

pub struct Launch<'p> {
    pub(super) program: &'p Program<'p>,
    pub(super) kernel: &'p str,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) cluster: [u32; 3],
    pub shared_bytes: u32,
    pub(super) arguments: Vec<u64>,
    /// The numbers of the clusters that have not started, last first.
    pub waiting: Vec<u32>,
}

impl<'p> Launch<'p> {
    pub fn new(
        (program, kernel): (&'p Program<'p>, &'p str),
        [grid, block]: [[u32; 3]; 2],
        arguments: impl IntoIterator<Item = u64>,
    ) -> Self {
        let (arguments, waiting) =
            (arguments.into_iter().collect(), (0..grid.iter().product()).rev().collect());
        Self { program, kernel, grid, block, cluster: [1; 3], shared_bytes: 0, arguments, waiting }
    }

    pub fn in_clusters(mut self, cluster: [u32; 3]) -> Self {
        self.cluster = cluster;
        self.waiting = (0..self.clusters().iter().product()).rev().collect();
        self
    }

    pub(super) fn clusters(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis] / self.cluster[axis])
    }
}

/// One index of what has this `number` in a `shape`, with x fastest.
pub(super) fn index(number: u32, shape: [u32; 3], axis: usize) -> u32 {
    number / shape[..axis].iter().product::<u32>() % shape[axis]
}

impl Gpu {
    pub fn new(memory: Memory, room: Room, placement: Placement, rng: Rng) -> Self {
        Self {
            memory,
            rng,
            room,
            placement,
            disorder: 0.8,
            nanoseconds: 1_234_567_890_123,
            patience: 400_000,
            cycles: None,
            log: None,
        }
    }

    /// Runs launches side by side.
    pub fn run(&mut self, launches: Vec<Launch<'_>>) -> Result<(), String> {
        self.run_under(launches, |_, _| false)
    }

    /// The `host` acts between any two bursts, and may add to the launches that it is given. It
    /// returns whether it is waiting for anything.
    pub fn run_under<'p>(
        &mut self,
        mut launches: Vec<Launch<'p>>,
        mut host: impl FnMut(&mut Self, &mut Vec<Launch<'p>>) -> bool,
    ) -> Result<(), String> {
        let (mut queued, mut clusters) = (Vec::new(), Vec::new());
        for _ in 0..self.patience {
            self.nanoseconds += BURST_NANOSECONDS;
            let is_waiting = host(self, &mut launches);
            queued
                .extend(launches.drain(..).map(|mut it| (mem::take(&mut it.waiting), Rc::new(it))));
            let odds = if self.placement == Placement::Late { 200 } else { 2 };
            let may_start =
                !queued.is_empty() && (clusters.is_empty() || self.rng.u32(..odds) == 0);
            let chosen = may_start.then(|| self.rng.usize(..queued.len()));
            let place = |it: usize| Some((it, self.free_sms(&queued[it].1, &clusters)?));
            if let Some((chosen, sms)) = chosen.and_then(place) {
                let (waiting, launch) = &mut queued[chosen];
                clusters.push(Cluster::new(launch, waiting.pop().unwrap(), &sms));
                if waiting.is_empty() {
                    queued.swap_remove(chosen);
                }
            } else if clusters.is_empty() && !is_waiting {
                return Ok(());
            } else if !clusters.is_empty() {
                let chosen = self.rng.usize(..clusters.len());
                clusters[chosen].burst(self);
                if clusters[chosen].sms().next().is_none() {
                    clusters.swap_remove(chosen);
                }
            }
        }
        Err("the launch hangs".to_owned())
    }

    /// An SM for each block of a cluster. Any may serve for several.
    fn free_sms(&mut self, launch: &Launch<'_>, running: &[Cluster<'_>]) -> Option<Vec<u32>> {
        let mut taken = Vec::from_iter(running.iter().flat_map(Cluster::sms));
        let place = |_| self.free_sm(&taken).inspect(|&sm| taken.push(sm));
        (0..launch.cluster.iter().product::<u32>()).map(place).collect()
    }

    fn free_sm(&mut self, taken: &[u32]) -> Option<u32> {
        let Room { partition_sms, fence_sms, workers_per_sm, .. } = self.room;
        let has_room =
            |sm: &u32| taken.iter().filter(|&it| it == sm).count() < workers_per_sm as usize;
        let mut any_from =
            |first| self.rng.choice((first..fence_sms).filter(has_room).collect::<Vec<_>>());
        match self.placement {
            Placement::Random | Placement::Late => any_from(0),
            Placement::SpareFirst => any_from(partition_sms).or_else(|| any_from(0)),
            Placement::SpareOnly => any_from(partition_sms),
        }
    }
}
