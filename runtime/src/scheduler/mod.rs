//! What a partition does between the program's calls.
//!
//! A tenant holds a [`reservation`] for as long as it has work in flight. The workers of another
//! tenant's [`preemptible`] launch may then have to leave between blocks, and its scheduler
//! [`thread`] sends new ones when they may come back. Both sets of rules are pure step functions.

mod bandwidth;
mod inbox;
mod preemptible;
mod reservation;
mod reserver;
mod step;
mod thread;
mod tuner;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use self::bandwidth::Bandwidth;
use self::inbox::Inbox;
use self::preemptible::PreemptibleLaunch;
pub use self::preemptible::{HotSwap, NewLaunch, SwapState};
pub use self::reserver::Launching;
use self::reserver::Reserver;
use self::thread::SchedulerThread;
use self::watchdog::Watchdog;
use crate::cuda::Stream;
use crate::error::{Logged, Result};
use crate::resources::{Placement, Resources, StreamProxy, drain};

pub struct Scheduler {
    pub reserver: Arc<Reserver>,
    pub bandwidth: Arc<Bandwidth>,
    inbox: Arc<Inbox>,
    watchdog: Watchdog,
    thread: Mutex<Option<JoinHandle<()>>>,
    resources: Arc<Resources>,
}

impl Scheduler {
    /// The context of `resources` must be current.
    pub fn start(resources: &Arc<Resources>, hot_swap: Arc<dyn HotSwap>) -> Result<Self> {
        let reserver = Arc::new(Reserver::new(resources));
        let (bandwidth, inbox) = (Arc::new(Bandwidth::new(resources)?), Arc::<Inbox>::default());
        let watchdog = Watchdog::start(&resources.tenant, resources.signals.gpu_index)?;
        let thread =
            SchedulerThread::new(resources, &reserver, &bandwidth, &inbox, hot_swap).spawn()?;
        let (thread, resources) = (Mutex::new(Some(thread)), resources.clone());
        Ok(Self { reserver, bandwidth, inbox, watchdog, thread, resources })
    }

    /// Once it is not, nothing may be launched that would wait for it.
    pub fn is_running(&self) -> bool {
        !self.inbox.is_closing.load(SeqCst)
    }

    /// Tells the other tenants that this one has work, until it has none again.
    pub fn begin_launch(&self) -> Option<Launching<'_>> {
        self.is_running().then(|| self.reserver.begin_launch())
    }

    /// Launches the first grid in `stream`, which is inside `placement`, and leaves the rest to
    /// the scheduler's thread.
    pub fn launch(
        &self,
        new: NewLaunch<'_>,
        proxy: &mut StreamProxy,
        (placement, stream): (&Placement, Stream),
    ) -> Result<()> {
        let Self { resources, bandwidth, inbox, watchdog, .. } = self;
        let hand_over = |launch: PreemptibleLaunch| {
            drain::add(resources.context, &launch.watched.counters);
            watchdog.watch(&launch.watched);
            if inbox.add(launch) {
                resources.signals.all.wake_all();
            }
        };
        PreemptibleLaunch::start(new, (resources, bandwidth), proxy, (placement, stream), hand_over)
    }

    /// Waits for the preemptible launches that there are now, and until no grid can be added to
    /// them.
    pub fn wait_for_last_grids(&self) {
        drain::all_launches_if(|| true);
        drop(self.inbox.sending.lock());
    }

    /// The thread stays for as long as work in flight needs it. If none does, it is waited for, and
    /// this returns true.
    pub fn stop(&self) -> bool {
        self.inbox.is_closing.store(true, SeqCst);
        self.resources.signals.all.wake_all();
        let is_idle = !self.resources.is_busy();
        let thread = self.thread.lock().take_if(|_| is_idle);
        thread.map(|it| it.join().or(Err("the scheduler has panicked")).logged());
        is_idle
    }

    /// The same, and the watchdog too, for a partition in which nothing more will be launched.
    pub fn close(&self) {
        if self.stop() {
            self.watchdog.stop();
        }
    }
}
