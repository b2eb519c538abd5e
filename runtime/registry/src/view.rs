//! All that bears on one tenant's launches on one GPU.

use smcc_abi::settings::{Class, Share};

use crate::{Layout, TenantTable, Units};

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub layout: Layout,
    pub units: Units,
    pub sms: u32,
    /// Its own units, and all that it may borrow.
    pub reach: Units,
    pub class: Class,
    pub slowdown: Share,
    pub bandwidth: Option<Share>,
    pub is_paused: bool,
    /// Only those with which it has dealings: one of the two is a latency tenant, or both are batch
    /// tenants.
    pub neighbours: Vec<Neighbour>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neighbour {
    pub slot: usize,
    pub class: Class,
    pub units: Units,
    pub slowdown: Share,
    /// Whether the GPU runs only one of the two at a time.
    pub takes_turns: bool,
}

impl TenantTable {
    pub fn view(&self, id: u32, gpu: usize) -> Option<View> {
        let tenant = self.tenant(id)?;
        let (holding, class) = (tenant.holding(gpu)?, tenant.terms.class);
        let others = self.holders(gpu).filter(|(it, _)| it.id != id).map(|(it, held)| Neighbour {
            slot: it.slot,
            class: it.terms.class,
            units: held.units,
            slowdown: it.terms.slowdown(),
            takes_turns: it.takes_turns_with(tenant),
        });
        let has_dealings = |it: &Neighbour| {
            [class, it.class].contains(&Class::Latency) || [class, it.class] == [Class::Batch; 2]
        };
        Some(View {
            layout: self.gpus[gpu].layout,
            units: holding.units,
            sms: holding.sms,
            reach: match class {
                Class::Fixed => holding.units,
                _ => self.all_but(gpu, |it| it.terms.class == Class::Fixed),
            },
            class,
            slowdown: tenant.terms.slowdown(),
            bandwidth: tenant.terms.bandwidth,
            is_paused: tenant.is_paused,
            neighbours: others.filter(has_dealings).collect(),
        })
    }
}

impl View {
    /// The latency tenants to whose work it gives way.
    pub fn above(&self) -> impl Iterator<Item = &Neighbour> + Clone {
        let gives_way = self.class != Class::Latency;
        self.neighbours.iter().filter(move |it| gives_way && it.class == Class::Latency)
    }

    /// The tenants that give way to its work.
    pub fn below(&self) -> impl Iterator<Item = &Neighbour> + Clone {
        let has_priority = self.class == Class::Latency;
        self.neighbours.iter().filter(move |it| has_priority && it.class != Class::Latency)
    }

    /// The units of the tenants of its own class that run beside it.
    pub fn peers(&self) -> Units {
        let is_peer = |it: &&Neighbour| it.class == self.class && !it.takes_turns;
        self.neighbours.iter().filter(is_peer).map(|it| it.units).collect()
    }

    pub fn gives_way(&self) -> bool {
        self.above().next().is_some()
    }

    /// Whether another tenant may use its SMs while it is idle.
    pub fn lends(&self) -> bool {
        self.class != Class::Fixed && self.neighbours.iter().any(|it| it.class != Class::Fixed)
    }
}
