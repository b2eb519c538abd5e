//! Reads one writer's records.

use rustc_hash::FxHashMap;
use smcc_abi::companion::{Companion, MARK};
use smcc_recording::{self as recording, Filter, Name, Reader, Record, Result, Task, demangle};

use super::detours::Detours;
use crate::model::*;

pub struct Loader<'l> {
    texts: &'l mut Texts,
    extent: &'l mut Extent,
    filter: &'l Filter,
    process: Process,
    /// As CUPTI gave them.
    names: Vec<(String, Role)>,
    detours: Detours,
    /// The places of the ranges that have not ended.
    open: FxHashMap<u64, usize>,
    launch_calls: u64,
    has_captured: bool,
    remainder: Remainder,
}

/// What a name means as that of a call or a kernel.
#[derive(Clone, Copy, Default)]
struct Role {
    launches: bool,
    captures: bool,
    is_own: bool,
    is_twin: bool,
    is_chosen: Option<bool>,
}

/// What is of use only beside another writer's records.
#[derive(Default)]
pub struct Remainder {
    pub is_process: bool,
    pub tenant: Tenant,
    /// By process id.
    pub blocks: FxHashMap<u32, Vec<Block>>,
    /// The calls and numbers of probed launches.
    pub probed: Vec<(u32, u32)>,
}

impl<'l> Loader<'l> {
    pub fn new(texts: &'l mut Texts, extent: &'l mut Extent, filter: &'l Filter) -> Self {
        let (process, names, detours, open, remainder) = Default::default();
        let (launch_calls, has_captured) = Default::default();
        Self {
            texts,
            extent,
            filter,
            process,
            names,
            detours,
            open,
            launch_calls,
            has_captured,
            remainder,
        }
    }

    pub fn read(mut self, reader: &Reader, writer: u32) -> Result<(Process, Remainder)> {
        let mut is_sound = true;
        reader.read(writer, |record| is_sound &= self.take(record).is_some())?;
        is_sound.then(|| self.finish()).ok_or_else(|| reader.damaged())
    }

    /// Gives nothing for a record that refers to one which is not there.
    fn take(&mut self, record: Record<'_>) -> Option<()> {
        let process = &mut self.process;
        match record {
            Record::Process(identity) => {
                (process.identity, self.remainder.is_process) = (identity, true)
            }
            Record::Name(name) => self.name(name),
            Record::Thread { thread, name } => _ = process.threads.insert(thread, name.into()),
            Record::Call(call) => self.call(call)?,
            Record::Work(work) => self.work(work)?,
            Record::Detour(detour) => self.detours.add(detour),
            Record::Aside { correlation } => self.detours.set_aside(correlation),
            Record::Probed { call, launch } => self.remainder.probed.push((call, launch)),
            Record::Begin { id, thread, at, text } => {
                self.open.extend(id.map(|it| (it, process.ranges.len())));
                let extent = Extent::new(at, id.map_or(at, |_| u64::MAX));
                process.ranges.push(Range { extent, thread, text: self.texts.add(text) });
                self.extent.cover(Extent::new(at, at));
            }
            Record::End { id, at } => {
                if let Some(range) = self.open.remove(&id).map(|it| &mut process.ranges[it]) {
                    range.extent = Extent::new(range.extent.start, at);
                    self.extent.cover(range.extent);
                }
            }
            Record::Paused { at } => process.pauses.push(Extent::new(at, u64::MAX)),
            Record::Resumed { at } => process.pauses.last_mut()?.end = at,
            Record::Dropped(count) => {
                process.losses.dropped = process.losses.dropped.checked_add(count)?
            }
            Record::Trouble(text) => process.losses.troubles.push(text.into()),
            Record::Attached => process.losses.is_attached = true,
            Record::Flushed => process.losses.is_flushed = true,
            Record::Metrics { device, metrics } => {
                let counters = process.counters.entry(device).or_default();
                (counters.values.is_empty() || counters.metrics == metrics).then_some(())?;
                counters.metrics = metrics;
            }
            Record::Reading { device, kernel, values } => {
                if self.chooses(kernel)? {
                    let kernel = self.text(kernel)?;
                    self.counters(device, values)?.launches.push(kernel);
                }
            }
            Record::Sample { device, start, end, values } => {
                self.counters(device, values)?.samples.push(Extent::new(start, end));
            }
            Record::Stall(stall) => self.stall(stall)?,
            Record::Tenant(name) => self.remainder.tenant.name = name.into(),
            Record::TenantState(state) => {
                let gpu = self.text(state.gpu)?;
                self.remainder.tenant.states.entry(gpu).or_default().push(state);
            }
            Record::Block(recording::Block {
                pid,
                kernel,
                launch,
                device,
                index,
                sm,
                start,
                end,
            }) => {
                let (extent, kernel) = (Extent::new(start, end), self.text(kernel)?);
                let block = Block { extent, kernel, launch, device, sm, index };
                self.remainder.blocks.entry(pid).or_default().push(block);
            }
        }
        Some(())
    }

    fn name(&mut self, name: &str) {
        let is_call = name.trim_start_matches('_').starts_with("cu");
        let role = Role {
            launches: is_call
                && ["LaunchKernel", "LaunchCooperativeKernel"].iter().any(|it| name.contains(it)),
            captures: is_call && name.contains("StreamBeginCapture"),
            is_own: name.starts_with(MARK),
            is_twin: matches!(
                Companion::parse(name),
                Some((_, Companion::Twin(_) | Companion::Yielding(_)))
            ),
            is_chosen: None,
        };
        let origin = Companion::origin(name);
        self.process.names.push(self.texts.add(&demangle(origin)));
        self.names.push((origin.into(), role));
    }

    fn text(&self, name: Name) -> Option<Text> {
        self.process.names.get(name.0 as usize).copied()
    }

    fn chooses(&mut self, kernel: Name) -> Option<bool> {
        let (name, role) = self.names.get_mut(kernel.0 as usize)?;
        Some(*role.is_chosen.get_or_insert_with(|| !role.is_own && self.filter.chooses(name)))
    }

    fn call(&mut self, call: recording::Call) -> Option<()> {
        let (text, role) = (self.text(call.name)?, self.names[call.name.0 as usize].1);
        self.process.calls.entry((call.api, text)).or_default().add(call.nanoseconds);
        self.extent.cover(Extent::new(call.start, call.start.checked_add(call.nanoseconds)?));
        self.launch_calls += u64::from(role.launches && call.status == 0);
        self.has_captured |= role.captures;
        Some(())
    }

    fn work(&mut self, work: recording::Work) -> Option<()> {
        let recording::Work { task, start, end, device, stream, correlation: call, graph } = work;
        let transfer = |name| Shape { name, device, kernel: None, is_twin: false, is_chosen: true };
        let (shape, queued, submitted, bytes) = match task {
            Task::Transfer { name, bytes } => (transfer(self.text(name)?), 0, 0, bytes),
            Task::Kernel { kernel, queued, submitted } => {
                let (name, is_chosen) = (self.text(kernel.name)?, self.chooses(kernel.name)?);
                let Role { is_own, is_twin, .. } = self.names[kernel.name.0 as usize].1;
                if is_own {
                    return Some(());
                }
                let grid = if is_twin { [0; 3] } else { kernel.grid };
                let kernel = Some(recording::Kernel { grid, ..kernel });
                (Shape { name, device, kernel, is_twin, is_chosen }, queued, submitted, 0)
            }
        };
        let shape = self.process.shapes.add(shape);
        let work = Work { start, end, queued, submitted, bytes, shape, call, stream, graph };
        self.process.works.push(work);
        Some(())
    }

    fn counters(&mut self, device: u32, values: Vec<f64>) -> Option<&mut Counters> {
        let counters = self.process.counters.get_mut(&device)?;
        (values.len() == counters.metrics.len()).then_some(())?;
        counters.values.extend(values);
        Some(counters)
    }

    fn stall(&mut self, stall: recording::Stall) -> Option<()> {
        let place = match stall.source {
            Some((file, line)) => Place::Line(self.text(file)?, line),
            None => Place::Offset(stall.offset),
        };
        let key = (Site { function: self.text(stall.function)?, place }, self.text(stall.reason)?);
        if self.chooses(stall.function)? {
            *self.process.stalls.entry(key).or_default() += u64::from(stall.samples);
        }
        Some(())
    }

    fn finish(mut self) -> (Process, Remainder) {
        let process = &mut self.process;
        self.detours.undo(&mut process.works, &mut process.shapes);
        let is_launch = |it: &&Work| it.graph == 0 && process.shape(it).kernel.is_some();
        let launches = process.works.iter().filter(is_launch).count() as u64;
        // A launch that is captured runs nothing.
        if !self.has_captured && process.losses.dropped == 0 {
            process.losses.unanswered = self.launch_calls.saturating_sub(launches);
        }
        let before = process.works.len();
        process.works.retain(Work::is_timed);
        process.losses.untimed = (before - process.works.len()) as u64;
        process.works.sort_unstable_by_key(|it| (it.start, it.call));
        process.works.iter().for_each(|it| self.extent.cover(it.extent()));
        (self.process, self.remainder)
    }
}
