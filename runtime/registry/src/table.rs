//! Who holds what. Plain policy, which does no I/O.

use serde::{Deserialize, Serialize};
use smcc_abi::settings::{Class, Size, Terms};

use crate::{Error, Layout, MAX_GPUS, MAX_TENANTS, Result, Units};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantTable {
    /// Every GPU that a tenant has had. Its place here is its place in the signals.
    pub gpus: Vec<Gpu>,
    pub tenants: Vec<Tenant>,
    /// The last id or generation given out.
    serial: u32,
    /// Tells this table from another machine's, or from an earlier one, which has the same ids.
    pub stamp: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: [u8; 16],
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    /// Never reused.
    pub id: u32,
    /// Its place in the signals, which a later tenant may have.
    pub slot: usize,
    /// Changes whenever its [`crate::View`] of a GPU does, or its probes do.
    pub generation: u32,
    pub name: String,
    pub terms: Terms,
    pub is_paused: bool,
    pub domain: Domain,
    pub holdings: Vec<Holding>,
    /// The ids of those that are attached, in the order in which they run.
    pub probes: Vec<u32>,
    /// Changes whenever they do. It is 0 while there are none.
    pub probe_generation: u32,
}

/// Tenants of one domain run side by side. The GPU gives the others turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Domain {
    /// The clients of the MPS daemon that has this pipe folder. A path would not do: containers
    /// mount one folder at several, and have folders of their own at the same one.
    Mps {
        device: u64,
        inode: u64,
    },
    /// The partitions of the process that chose this number.
    Process(u64),
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// An index into [`TenantTable::gpus`].
    pub gpu: usize,
    pub units: Units,
    /// As many as were asked for. The units may have a few more.
    pub sms: u32,
}

/// What a new tenant asks for.
#[derive(Clone, Debug)]
pub struct Request {
    /// Without one, it is named by its id.
    pub name: Option<String>,
    pub terms: Terms,
    pub domain: Domain,
    pub gpus: Vec<Gpu>,
}

impl Gpu {
    /// How its UUID starts, as `nvidia-smi -L` writes it.
    pub fn name(&self) -> String {
        let [a, b, c, d, ..] = self.uuid;
        format!("{:08x}", u32::from_be_bytes([a, b, c, d]))
    }
}

impl Domain {
    pub fn is_mps(self) -> bool {
        matches!(self, Self::Mps { .. })
    }
}

impl Tenant {
    pub fn check_name(name: &str) -> Result<()> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let is_good = (1..=64).contains(&name.len()) && name.chars().all(is_plain);
        is_good.then_some(()).ok_or_else(|| Error::BadName(name.to_owned()))
    }

    pub fn holding(&self, gpu: usize) -> Option<Holding> {
        self.holdings.iter().find(|it| it.gpu == gpu).copied()
    }

    /// Whether its share is an equal part of what the other kinds of tenant leave.
    fn is_unsized(&self) -> bool {
        self.terms.size.is_none() && self.terms.class != Class::Fixed
    }

    /// Whether a GPU runs only one of the two at a time.
    pub fn takes_turns_with(&self, other: &Self) -> bool {
        self.domain != other.domain || self.domain == Domain::Alone
    }
}

impl TenantTable {
    pub fn tenant(&self, id: u32) -> Option<&Tenant> {
        self.tenants.iter().find(|it| it.id == id)
    }

    pub fn named(&mut self, name: &str) -> Result<&mut Tenant> {
        let Some(position) = self.tenants.iter().position(|it| it.name == name) else {
            let names: Vec<_> = self.tenants.iter().map(|it| it.name.as_str()).collect();
            let running = match names.is_empty() {
                true => "none is running".to_owned(),
                false => format!("there are {}", names.join(", ")),
            };
            return Err(Error::Unknown { name: name.to_owned(), running });
        };
        Ok(&mut self.tenants[position])
    }

    /// The tenants of a GPU, with what they hold of it.
    pub fn holders(&self, gpu: usize) -> impl Iterator<Item = (&Tenant, Holding)> {
        self.tenants.iter().filter_map(move |tenant| Some((tenant, tenant.holding(gpu)?)))
    }

    pub fn free(&self, gpu: usize) -> Units {
        self.all_but(gpu, |_| true)
    }

    /// A GPU's units, less those of the chosen tenants.
    pub(crate) fn all_but(&self, gpu: usize, is_chosen: impl Fn(&Tenant) -> bool) -> Units {
        let chosen = self.holders(gpu).filter(|(it, _)| is_chosen(it));
        self.gpus[gpu].layout.all() - chosen.map(|(_, it)| it.units).collect()
    }

    /// Returns the new tenant's id.
    pub(crate) fn admit(&mut self, request: Request) -> Result<u32> {
        let Request { name, terms, domain, gpus } = request;
        let mut id = self.next_serial();
        let by_id = |id| format!("tenant-{id}");
        while self.named(&by_id(id)).is_ok() {
            id = self.next_serial();
        }
        let name = name.unwrap_or_else(|| by_id(id));
        Tenant::check_name(&name)?;
        if self.named(&name).is_ok() {
            return Err(Error::NameTaken(name));
        }
        let is_free = |slot: &usize| self.tenants.iter().all(|it| it.slot != *slot);
        let slot = (0..MAX_TENANTS).find(is_free).ok_or(Error::Full)?;
        let mut holdings = Vec::new();
        for gpu in gpus {
            let gpu = self.place_of(gpu)?;
            holdings.push(self.hold(gpu, terms.size, Default::default())?);
        }
        let (generation, is_paused) = (id, false);
        self.tenants.push(Tenant {
            id,
            slot,
            generation,
            name,
            terms,
            is_paused,
            domain,
            holdings,
            probes: Vec::new(),
            probe_generation: 0,
        });
        Ok(id)
    }

    /// Resizes tenants on all their GPUs, so that one can take what another gives up.
    pub fn resize(&mut self, sizes: &[(&str, Size)]) -> Result<()> {
        let mut steps = Vec::new();
        for &(name, size) in sizes {
            let tenant = self.named(name)?;
            tenant.terms.size = Some(size);
            steps.extend(tenant.holdings.drain(..).map(|old| (name, size, old)));
        }
        // Those that shrink choose first, and so keep only units that they had.
        steps.sort_by_key(|(_, size, old)| self.gpus[old.gpu].layout.count(*size) > old.sms);
        for (done, &(name, size, old)) in steps.iter().enumerate() {
            let later = steps[done + 1..].iter().filter(|(.., it)| it.gpu == old.gpu);
            let spared = later.map(|(.., it)| it.units).collect();
            let holding = self.hold(old.gpu, Some(size), (old.units, spared))?;
            self.named(name)?.holdings.push(holding);
        }
        Ok(())
    }

    /// Divides what the others leave of each GPU among the tenants that have no size.
    pub(crate) fn divide(&mut self) {
        for gpu in 0..self.gpus.len() {
            let (layout, (mut left, sharers)) = (self.gpus[gpu].layout, self.divisible(gpu));
            let tenants = self.tenants.iter_mut().filter(|it| it.is_unsized());
            let holdings = tenants.flat_map(|it| &mut it.holdings).filter(|it| it.gpu == gpu);
            for (holding, sharers) in holdings.zip((1..=sharers).rev()) {
                holding.units = layout.part(left.count() / sharers, left, holding.units);
                (holding.sms, left) = (layout.sms(holding.units), left - holding.units);
            }
        }
    }

    /// Gives a new generation to each tenant that would now see anything else than `before`.
    pub(crate) fn advance_generations(&mut self, before: &Self) {
        let generation = self.next_serial();
        for position in 0..self.tenants.len() {
            let Tenant { id, ref holdings, .. } = self.tenants[position];
            if holdings.iter().any(|it| self.view(id, it.gpu) != before.view(id, it.gpu)) {
                self.tenants[position].generation = generation;
            }
            let tenant = &mut self.tenants[position];
            if before.tenant(id).is_some_and(|it| it.probes != tenant.probes) {
                tenant.generation = generation;
                tenant.probe_generation = if tenant.probes.is_empty() { 0 } else { generation };
            }
        }
    }

    /// Makes a tenant's worker grids exit, so that new ones are launched.
    pub fn preempt(&mut self, id: u32) -> Result<()> {
        let generation = self.next_serial();
        self.tenants.iter_mut().filter(|it| it.id == id).for_each(|it| it.generation = generation);
        Ok(())
    }

    /// A number that nothing else in the registry has.
    pub fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    fn place_of(&mut self, gpu: Gpu) -> Result<usize> {
        let known = self.gpus.iter().position(|it| it.uuid == gpu.uuid);
        match known {
            // Another driver may split it otherwise, but not while it has tenants.
            Some(place) if self.holders(place).next().is_none() => self.gpus[place] = gpu,
            Some(_) => {}
            None if self.gpus.len() == MAX_GPUS => return Err(Error::Full),
            None => self.gpus.push(gpu),
        }
        Ok(known.unwrap_or(self.gpus.len() - 1))
    }

    /// The units that no tenant has for good, and how many tenants share them.
    fn divisible(&self, gpu: usize) -> (Units, usize) {
        let sharers = self.holders(gpu).filter(|(it, _)| it.is_unsized()).count();
        (self.all_but(gpu, |it| !it.is_unsized()), sharers)
    }

    /// Tenants that have no size make room, down to one unit each. With no size, it gets as much as
    /// each of those. It keeps what it has `held` if it can, and takes `spared` units only if it
    /// must.
    fn hold(
        &self,
        gpu: usize,
        size: Option<Size>,
        (held, spared): (Units, Units),
    ) -> Result<Holding> {
        let (layout, (available, sharers)) = (self.gpus[gpu].layout, self.divisible(gpu));
        let (name, device_sms) = (self.gpus[gpu].name(), layout.sms(layout.all()));
        let (count, most) = (size.map(|it| layout.count(it)), available.count() - sharers);
        let units = match count {
            Some(sms) if sms > device_sms => {
                return Err(Error::TooLarge { gpu: name, sms: device_sms });
            }
            Some(sms) => {
                let choices =
                    [available - spared, available].map(|it| layout.choose(sms, it, held));
                choices.into_iter().flatten().min_by_key(|&it| layout.sms(it))
            }
            None => Some(layout.part(available.count() / (sharers + 1), available, held)),
        };
        let units = units.filter(|it| (1..=most).contains(&it.count())).ok_or_else(|| {
            let holds = |(tenant, it): (&Tenant, Holding)| match tenant.is_unsized() {
                true => format!("{} needs {}", tenant.name, layout.group_sms),
                false => format!("{} holds {}", tenant.name, layout.sms(it.units)),
            };
            let holders = self.holders(gpu).map(holds).collect::<Vec<_>>().join(", ");
            let free = layout.sms(available).saturating_sub(sharers as u32 * layout.group_sms);
            Error::Taken { gpu: name, free, holders }
        })?;
        Ok(Holding { gpu, units, sms: count.unwrap_or(layout.sms(units)) })
    }
}
