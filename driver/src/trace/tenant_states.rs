//! Records a tenant's size, its cap, and when it borrows or gives way, as the registry shows them.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use smcc_abi::control::CLAIM;
use smcc_recording::{Record, TenantState, Writer, now};
use smcc_registry::{Registry, TenantTable};

/// How often it polls, with neighbours and without.
const BUSY_TICK: Duration = Duration::from_micros(200);
const IDLE_TICK: Duration = Duration::from_millis(2);
/// A tenant that borrows adds to its account every 2 ms.
const BORROWING_NANOSECONDS: u64 = 3_000_000;

pub struct Watch {
    thread: JoinHandle<Writer>,
    /// The thread ends when this is dropped.
    stop: Sender<()>,
}

struct Watcher {
    writer: Writer,
    registry: Registry,
    id: u32,
    table: TenantTable,
    /// By the GPU's place in the tenant table.
    gpus: Vec<Seen>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    state: TenantState,
    /// Its account of borrowing, and when that last grew.
    borrowed: Option<u64>,
    borrowed_at: u64,
}

impl Watch {
    pub fn start(recording: &Path, registry: &Registry, id: u32) -> Result<Self> {
        let mut edits = registry.signals.edits.load(Relaxed);
        let (mut writer, table, registry) =
            (Writer::join(recording)?, registry.table()?, registry.clone());
        writer.write(&Record::Tenant(table.tenant(id).map_or("", |it| &it.name)));
        let gpus = vec![Seen::default(); table.gpus.len()];
        let (mut watcher, (stop, stopped)) =
            (Watcher { writer, registry, id, table, gpus }, mpsc::channel());
        let mut tick = watcher.poll();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
                let latest = watcher.registry.signals.edits.load(Relaxed);
                if std::mem::replace(&mut edits, latest) != latest {
                    watcher.table = watcher.registry.table().unwrap_or(watcher.table);
                }
                tick = watcher.poll();
            }
            watcher.table.tenants.clear();
            watcher.poll();
            watcher.writer
        });
        Ok(Self { thread, stop })
    }

    pub fn stop(self) -> Option<Writer> {
        drop(self.stop);
        self.thread.join().ok()
    }
}

impl Watcher {
    /// Records what has changed. Returns how soon to poll again.
    fn poll(&mut self) -> Duration {
        let (at, mut tick) = (now(), IDLE_TICK);
        for (place, seen) in self.gpus.iter_mut().enumerate() {
            let mut state =
                TenantState { at: seen.state.at, gpu: seen.state.gpu, ..TenantState::default() };
            if let Some((tenant, view)) =
                self.table.tenant(self.id).zip(self.table.view(self.id, place))
            {
                let signals = &self.registry.signals.gpus[place];
                let borrowed = signals.activity[tenant.slot].borrowing.load(Relaxed);
                if seen.borrowed.replace(borrowed).is_some_and(|it| it != borrowed) {
                    seen.borrowed_at = at;
                }
                state.sms = view.sms;
                state.bandwidth = view.bandwidth.map(|it| it.fraction());
                state.is_paused = view.is_paused;
                state.is_borrowing = at.saturating_sub(seen.borrowed_at) < BORROWING_NANOSECONDS;
                state.is_giving_way = view.gives_way() && signals.taken.load(Relaxed) & CLAIM != 0;
                tick = if view.neighbours.is_empty() { tick } else { BUSY_TICK };
            }
            if state != seen.state {
                let gpu = self.writer.name(&format!("GPU {}", self.table.gpus[place].name()));
                seen.state = TenantState { at, gpu, ..state };
                self.writer.write(&Record::TenantState(seen.state));
            }
        }
        tick
    }
}
