//! Makes the work in one of the program's streams give way to a latency tenant.
//!
//! Gates hold back what is already queued. But queued work cannot change its fence, so while a
//! latency tenant means to leave this one some SMs, the host is also paced: it stays only a few
//! gates ahead of the GPU.

use std::sync::atomic::Ordering::Relaxed;

use smcc_abi::control::HOLD;

use crate::cuda::{Event, Stream};
use crate::error::{Logged, Result};
use crate::policy::Gate;
use crate::resources::backlog::Urgency;
use crate::resources::{Resources, StreamState};

/// What must have passed before a host that is paced adds more work.
#[must_use]
pub struct Pace(Option<Event>);

/// For just before work goes into `stream`. Adds a gate, unless the work can follow the last one.
#[inline]
pub fn add(
    resources: &Resources,
    (stream, state): (Stream, &mut StreamState),
    gate: Option<Gate>,
) -> Result<Pace> {
    let (Some(gate), signals) = (gate, &resources.signals) else { return Ok(Pace(None)) };
    let (time, mut pace) = (gate.time.unwrap_or(f32::INFINITY), Pace(None));
    if time > state.ungated {
        stream.wait_until_clear(signals.taken_address, HOLD)?;
        signals.note_gate(gate);
        state.ungated = gate.spacing;
        if signals.must_pace() {
            pace.0 = resources.context.enter(|| state.mark(stream)).logged().flatten();
        }
    }
    state.ungated = (state.ungated - time).max(0.0);
    Ok(pace)
}

impl Pace {
    #[inline]
    pub fn wait(self, Resources { backlog, signals, .. }: &Resources) {
        if let Some(mark) = self.0 {
            let has_passed = || (!mark.is_pending()).then_some(());
            let is_short =
                backlog.wait(Urgency::Pacing, has_passed, || signals.is_held()).is_some();
            signals.activity.is_paced.store(is_short.into(), Relaxed);
        }
    }
}
