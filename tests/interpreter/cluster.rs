//! Blocks that start together and reach each other's shared memory. Without clusters, each block
//! is one by itself.

use std::rc::Rc;

use super::block::Block;
use super::gpu::{Gpu, Launch, index};
use super::memory::{Memory, POISON};

pub struct Cluster<'p> {
    /// By rank, as is their shared memory.
    blocks: Vec<Block<'p>>,
    shared: Vec<Memory>,
}

impl<'p> Cluster<'p> {
    /// Its `number` is in the grid of clusters.
    pub fn new(launch: &Rc<Launch<'p>>, number: u32, sms: &[u32]) -> Self {
        let Launch { grid, cluster, .. } = **launch;
        let block = |(&sm, rank)| {
            let [x, y, z] = [0, 1, 2].map(|axis| {
                index(number, launch.clusters(), axis) * cluster[axis] + index(rank, cluster, axis)
            });
            Block::new(launch.clone(), (z * grid[1] + y) * grid[0] + x, rank, sm)
        };
        let mut shared = launch.program.shared.clone();
        shared.map(
            0,
            vec![POISON; launch.program.last_dynamic as usize + launch.shared_bytes as usize],
        );
        Self { blocks: sms.iter().zip(0..).map(block).collect(), shared: vec![shared; sms.len()] }
    }

    /// The SM of each block that has not ended.
    pub fn sms(&self) -> impl Iterator<Item = u32> {
        self.blocks.iter().filter(|it| !it.has_ended()).map(|it| it.sm)
    }

    pub fn burst(&mut self, gpu: &mut Gpu) {
        let rank = if self.blocks.len() > 1 { gpu.rng.usize(..self.blocks.len()) } else { 0 };
        self.blocks[rank].burst(gpu, &mut self.shared);
        if self.blocks[rank].has_ended() {
            self.shared[rank] = Memory::default();
        }
        if self.blocks.iter().all(Block::is_at_cluster_barrier) {
            self.blocks.iter_mut().for_each(Block::pass_cluster_barrier);
        }
    }
}
