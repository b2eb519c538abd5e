//! Streams and events.

use cudarc::driver::sys::{CUevent_flags, CUstream_flags};

use super::{Context, Event, GreenContext, Result, Status, Stream, api, get};

impl Stream {
    const LEGACY: Self = Self(1);
    const PER_THREAD: Self = Self(2);

    /// The stream that this handle means in a `_ptsz` call, where null is the thread's own.
    pub fn in_call(self, per_thread: bool) -> Self {
        if per_thread && self == Self::default() { Self::PER_THREAD } else { self }
    }

    pub fn new() -> Result<Self> {
        get(|it| api::cuStreamCreate(it, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
    }

    pub fn destroy(self) {
        _ = api::cuStreamDestroy_v2(self);
    }

    /// Unlike the handle, it is never reused, and differs among threads' default streams.
    pub fn id(self) -> Result<u64> {
        get(|it| api::cuStreamGetId(self, it))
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

    /// Whether a launch would go into a graph.
    pub fn is_capturing(self) -> bool {
        get(|it| api::cuStreamIsCapturing(self, it)).is_ok_and(|status| status != 0)
    }

    /// Makes later work in this stream wait for what is in `other` now.
    pub fn follow(self, other: Self, through: Event) -> Result<()> {
        through.record(other)?;
        api::cuStreamWaitEvent(self, through, 0).result()
    }

    pub fn synchronize(self) -> Result<()> {
        api::cuStreamSynchronize(self).result()
    }
}

impl Event {
    pub fn new() -> Result<Self> {
        get(|it| api::cuEventCreate(it, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
    }

    pub fn timed() -> Result<Self> {
        get(|it| api::cuEventCreate(it, CUevent_flags::CU_EVENT_DEFAULT as u32))
    }

    pub fn destroy(self) {
        _ = api::cuEventDestroy_v2(self);
    }

    pub fn record(self, stream: Stream) -> Result<()> {
        api::cuEventRecord(self, stream).result()
    }

    pub fn is_pending(self) -> bool {
        let _relaxed = super::RelaxedCapture::begin();
        api::cuEventQuery(self) == Status::NOT_READY
    }

    pub fn microseconds_since(self, start: Self) -> Result<f32> {
        let _relaxed = super::RelaxedCapture::begin();
        get(|it| api::cuEventElapsedTime(it, start, self)).map(|milliseconds| milliseconds * 1000.0)
    }
}
