//! Finds which SMs each unit has, for the roster's [`smcc_board::Atlas`].
//!
//! A census cannot tell, since under MPS each fence numbers its own SMs. So a fence is filled with
//! blocks that share an SM with nothing, and the whole GPU shows which SMs are left. It takes one
//! fence for each bit of a unit's number.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use smcc_abi::dispatch::SM_SLOTS;
use smcc_board::{Layout, Numbering, Units};

use super::Aide;
use crate::cuda::{Device, Mapped, Result, Status};
use crate::fence::{Fence, Fences};
use crate::tenant::Tenant;
use crate::track::Track;

/// For blocks to start. Without MPS, other processes have their turns meanwhile.
const PATIENCE: Duration = Duration::from_millis(50);

struct Surveyor {
    kernel: Aide,
    marks: Mapped<AtomicU32>,
    /// A word for each round, so that no block of one stays for the next.
    stays: Mapped<AtomicU32>,
    whole_gpu: Track,
    by_bit: Vec<Track>,
    layout: Layout,
}

/// Others wait at the board's lock meanwhile, so that none fills the GPU first.
pub fn survey_if_wanted(tenant: &Tenant, numbering: Numbering, device: Device, fences: &Fences) {
    if tenant.board.roster().is_ok_and(|it| it.wants_survey(numbering, tenant.id)) {
        let surveyor = Surveyor::new(device, fences);
        _ = tenant.board.edit(|roster| {
            if roster.wants_survey(numbering, tenant.id) {
                let found = surveyor.as_ref().ok().and_then(|it| it.survey().ok());
                roster.note_survey(numbering, found.unwrap_or_default());
            }
            Ok::<_, smcc_board::Error>(())
        });
    }
}

impl Surveyor {
    fn new(device: Device, fences: &Fences) -> Result<Self> {
        let kernel = Aide::load(include_str!("occupy.ptx"))?.alone_on_its_sm(device)?;
        let layout = fences.layout();
        let units = |bit: u32| layout.all().iter().filter(move |it| it >> bit & 1 == 1);
        let sets = (0..).map(|bit| Units::from_iter(units(bit).map(|it| Units(1 << it))));
        let track = |fence: Arc<Fence>| Ok(Track::new(fence.stream(i32::MIN)?, &fence, i32::MIN));
        let by_bit = sets.take_while(|it| !it.is_empty()).map(|it| track(fences.uncached(it)));
        let (by_bit, whole_gpu) = (by_bit.collect::<Result<Vec<_>>>()?, track(fences.whole_gpu())?);
        let (marks, stays) = (Mapped::new(SM_SLOTS)?, Mapped::new(by_bit.len() + 1)?);
        Ok(Self { kernel, marks, stays, whole_gpu, by_bit, layout })
    }

    fn survey(&self) -> Result<Vec<Vec<u32>>> {
        let all = self.left_by(None)?;
        let left = (0..self.by_bit.len()).map(|bit| self.left_by(Some(bit)));
        let left = left.collect::<Result<Vec<_>>>()?;
        let unit_of = |sm| left.iter().rfold(0, |bits, it| bits << 1 | u32::from(!it.contains(sm)));
        let sms = |unit: u32| {
            let sms = Vec::from_iter(all.iter().filter(|it| unit_of(it) == unit).copied());
            let is_whole = sms.len() == self.layout.sms(Units(1 << unit)) as usize;
            is_whole.then_some(sms).ok_or(Status::NOT_FOUND)
        };
        self.layout.all().iter().map(sms).collect()
    }

    /// The SMs that are outside the fence of `bit`.
    fn left_by(&self, bit: Option<usize>) -> Result<Vec<u32>> {
        let (fence, round) = (bit.map(|it| &self.by_bit[it]), bit.unwrap_or(self.by_bit.len()));
        let sms = self.whole_gpu.fence.sms - fence.map_or(0, |it| it.fence.sms);
        self.stays[round].store(1, SeqCst);
        let filled = fence.map(|it| self.occupy(it, it.fence.sms, round)).transpose();
        let left = filled.and_then(|_| self.occupy(&self.whole_gpu, sms, round));
        self.stays[round].store(0, SeqCst);
        left
    }

    /// Takes so many SMs, and tells which they are.
    fn occupy(&self, track: &Track, sms: u32, round: usize) -> Result<Vec<u32>> {
        let (start, words) = (Instant::now(), [self.marks.address(0), self.stays.address(round)]);
        self.marks.iter().for_each(|it| it.store(0, SeqCst));
        self.kernel.launch(sms, &words, track.stream())?;
        loop {
            let is_late = start.elapsed() > PATIENCE;
            let marked = (0..).zip(&*self.marks).filter(|(_, it)| it.load(SeqCst) != 0);
            let marked = Vec::from_iter(marked.map(|(sm, _)| sm));
            if marked.len() == sms as usize {
                return Ok(marked);
            } else if is_late {
                return Err(Status::NOT_READY);
            }
        }
    }
}
