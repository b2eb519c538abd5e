//! Streams and events.

use cudarc::driver::sys::CUlaunchAttributeID::*;
use cudarc::driver::sys::{CUevent_flags, CUstream_flags, CUstreamWaitValue_flags};

use super::{Context, Event, GreenContext, Status, Stream, api, get};
use crate::error::{Logged, Result};

impl Stream {
    const LEGACY: Self = Self(1);
    const PER_THREAD: Self = Self(2);

    /// A non-blocking one, in the current context.
    pub fn new(priority: i32) -> Result<Self> {
        let _relaxed = super::RelaxedCapture::begin();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        get(|it| api::cuStreamCreateWithPriority(it, flags, priority))
    }

    /// The stream that this handle means in a `_ptsz` call, where null is the thread's own.
    pub fn in_call(self, per_thread: bool) -> Self {
        if per_thread && self == Self::default() { Self::PER_THREAD } else { self }
    }

    pub fn destroy(self) {
        api::cuStreamDestroy_v2(self).logged();
    }

    /// Unlike the handle, it is never reused, and differs among threads' default streams.
    pub fn id(self) -> Result<u64> {
        get(|it| api::cuStreamGetId(self, it))
    }

    /// The highest and the lowest.
    pub fn priorities() -> Result<(i32, i32)> {
        get(|(highest, lowest)| api::cuCtxGetStreamPriorityRange(lowest, highest))
    }

    pub fn is_per_thread(self) -> bool {
        self == Self::PER_THREAD
    }

    pub fn is_legacy(self) -> bool {
        self == Self::default() || self == Self::LEGACY
    }

    /// Whether its work is ordered with the legacy stream's.
    pub fn is_blocking(self) -> Result<bool> {
        let flags = get(|it| api::cuStreamGetFlags(self, it))?;
        Ok(flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0)
    }

    /// Lower is more urgent.
    pub fn priority(self) -> Result<i32> {
        get(|it| api::cuStreamGetPriority(self, it))
    }

    pub fn context(self) -> Result<Context> {
        get(|it| api::cuStreamGetCtx(self, it))
    }

    pub fn is_green(self) -> bool {
        get(|it| api::cuStreamGetGreenCtx(self, it)).is_ok_and(|it| it != GreenContext::default())
    }

    /// Gives it all the attributes of `other`.
    pub fn copy_attributes(self, other: Self) -> Result<()> {
        [
            CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
            CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
            CU_LAUNCH_ATTRIBUTE_PRIORITY,
            CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
            CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
        ]
        .into_iter()
        .try_for_each(|id| {
            let of = |stream| get(|it| api::cuStreamGetAttribute(stream, id, it));
            let value = of(other)?;
            // The driver refuses the value of one that has never been set.
            if of(self)? == value { Ok(()) } else { api::cuStreamSetAttribute(self, id, &value) }
        })
    }

    /// Whether a launch would go into a graph.
    pub fn is_capturing(self) -> bool {
        get(|it| api::cuStreamIsCapturing(self, it)).is_ok_and(|status| status != 0)
    }

    /// Makes later work in this stream wait for what is in `other` now.
    pub fn follow(self, other: Self, through: Event) -> Result<()> {
        through.record(other)?;
        self.wait_for(through)
    }

    pub fn wait_for(self, event: Event) -> Result<()> {
        api::cuStreamWaitEvent(self, event, 0)
    }

    /// Makes later work wait until the word at `address` has one of `bits`. It holds no SM
    /// meanwhile.
    pub fn wait_until_set(self, address: u64, bits: u32) -> Result<()> {
        let flags = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_AND as u32;
        api::cuStreamWaitValue32_v2(self, address, bits, flags)
    }

    /// Likewise, until that word lacks `bit`.
    pub fn wait_until_clear(self, address: u64, bit: u32) -> Result<()> {
        let flags = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_NOR as u32;
        api::cuStreamWaitValue32_v2(self, address, !bit, flags)
    }

    pub fn is_pending(self) -> bool {
        Status::from(api::cuStreamQuery(self)) == Status::NOT_READY
    }

    pub fn synchronize(self) -> Result<()> {
        api::cuStreamSynchronize(self)
    }
}

impl Event {
    pub fn record(self, stream: Stream) -> Result<()> {
        api::cuEventRecord(self, stream)
    }

    pub fn is_pending(self) -> bool {
        self.query() == Status::NOT_READY
    }

    pub fn has_faulted(self) -> bool {
        self.query().is_fault()
    }

    fn query(self) -> Status {
        let _relaxed = super::RelaxedCapture::begin();
        api::cuEventQuery(self).into()
    }
}

/// An event of the current context, which is destroyed when this is dropped.
pub struct OwnedEvent(Event);

impl OwnedEvent {
    pub fn new() -> Result<Self> {
        Self::with(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn with(flags: CUevent_flags) -> Result<Self> {
        get(|it| api::cuEventCreate(it, flags as u32)).map(Self)
    }
}

impl std::ops::Deref for OwnedEvent {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        api::cuEventDestroy_v2(self.0).logged();
    }
}

/// Times some work in a stream, without waiting for it.
pub struct Stopwatch {
    start: OwnedEvent,
    end: OwnedEvent,
}

impl Stopwatch {
    /// Gives the stopwatch if it `is_wanted`. One that fails leaves the work unharmed.
    pub fn time(
        is_wanted: bool,
        stream: Stream,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Self>> {
        let start = || {
            let timed = || OwnedEvent::with(CUevent_flags::CU_EVENT_DEFAULT);
            let stopwatch = Self { start: timed()?, end: timed()? };
            stopwatch.start.record(stream).map(|()| stopwatch)
        };
        let stopwatch = is_wanted.then(start).and_then(Result::logged);
        work()?;
        Ok(stopwatch.filter(|it| it.end.record(stream).logged().is_some()))
    }

    pub fn has_started(&self) -> bool {
        !self.start.is_pending()
    }

    pub fn has_ended(&self) -> bool {
        !self.end.is_pending()
    }

    pub fn microseconds(&self) -> Result<f32> {
        let _relaxed = super::RelaxedCapture::begin();
        get(|it| api::cuEventElapsedTime(it, *self.start, *self.end)).map(|it| it * 1000.0)
    }
}
