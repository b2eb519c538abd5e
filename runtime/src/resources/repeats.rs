//! The launches in one stream whose plan is to pass the program's call on as it is. Most launches
//! are like an earlier one, and for a short kernel a new plan would cost a third of the launch.

use rustc_hash::FxHashMap;

use super::Counter;
use crate::cuda::{Function, Geometry, LaunchDetails};
use crate::policy::{self, Cluster, Gate};

/// Then the launch is planned again, which also keeps its measurements fresh.
const USES: u32 = 255;
const MOST_KEPT: usize = 4096;

#[derive(Default)]
pub struct Repeats {
    /// With the uses that are left.
    known: FxHashMap<Key, (Repeat, u32)>,
    epoch: Epoch,
}

/// The tenant's generation, and the kernel cache's. No plan outlasts them.
pub type Epoch = (u32, u32);

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    function: Function,
    geometry: Geometry,
    /// For a launch that has attributes, the size of any clusters.
    attributes: Option<Option<Cluster>>,
}

#[derive(Clone, Copy)]
pub struct Repeat {
    /// See [`policy::Plan::repeats_until`].
    pub until: u32,
    pub gate: Option<Gate>,
    pub microseconds: f32,
    /// For its route, and for what else the report says of it.
    pub counters: [Option<Counter>; 2],
}

impl Key {
    /// A cooperative launch has none.
    pub fn new(function: Function, details: LaunchDetails<'_>) -> Option<Self> {
        let LaunchDetails { geometry, attributes: all, .. } = details;
        let attributes = (!all.is_empty()).then(|| policy::cluster(None, all));
        (!policy::is_cooperative(all)).then_some(Self { function, geometry, attributes })
    }
}

impl Repeats {
    pub fn take(&mut self, key: &Key, epoch: Epoch) -> Option<Repeat> {
        let (repeat, uses) = self.known.get_mut(key).filter(|_| self.epoch == epoch)?;
        *uses = uses.checked_sub(1)?;
        Some(*repeat)
    }

    /// With no `repeat`, the launch's latest plan cannot be repeated.
    pub fn set(&mut self, key: Key, epoch: Epoch, repeat: Option<Repeat>) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch || self.known.len() >= MOST_KEPT {
            self.known.clear();
        }
        match repeat {
            Some(repeat) => self.known.insert(key, (repeat, USES)),
            None => self.known.remove(&key),
        };
    }
}
