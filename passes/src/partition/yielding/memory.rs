//! Saves and restores a block's shared memory, and its threads' local arrays.
//!
//! A variable has the same address in every block of a kernel, so pointers to it stay right.

use std::collections::BTreeSet;

use smcc_abi::yielding::{ROW_BYTES, SLOT_HEADER_BYTES};
use smcc_ptx::{Space, Variable};

use super::Kernel;
use crate::NoYield;
use crate::analysis::facts::Survey;
use crate::analysis::footprint::Footprint;
use crate::partition::device;
use crate::template::{emit, expand};

/// The most that a thread copies at a time: in shared memory, and in its own.
const VECTOR_BYTES: u64 = 16;
const WORD_BYTES: u64 = 4;
/// ptxas gives this to dynamic shared memory that asks for less.
const LEAST_DYNAMIC_ALIGN: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Save,
    Restore,
}

pub(super) struct Memory<'m> {
    shared: Vec<&'m Variable<'m>>,
    dynamic: Option<&'m Variable<'m>>,
    local: Vec<&'m Variable<'m>>,
}

impl<'m> Memory<'m> {
    pub fn find(survey: &'m Survey<'m>, Kernel { body, .. }: &Kernel<'m>) -> Result<Self, NoYield> {
        let own = |space| body.variables.iter().filter(move |it| it.space == space);
        let Footprint { named, dynamic, is_in_callees, .. } = Footprint::new(survey, body);
        let is_hidden = |it: &Variable<'_>| {
            body.scope_around(it.span.start).is_some() || it.series.is_some() || it.bytes == 0
        };
        if is_in_callees
            || own(Space::Shared).chain(own(Space::Local)).any(is_hidden)
            || named.iter().any(|it| body.declares(it.name))
            || (dynamic.len() > 1 && may_start_apart(survey))
        {
            return Err(NoYield::HiddenState);
        }
        if own(Space::Local)
            .chain(own(Space::Shared))
            .chain(named.iter().copied())
            .any(|it| it.bytes > 1 << 20)
        {
            return Err(NoYield::TooMuchState);
        }
        let (dynamic, mut shared): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|it| it.bytes == 0);
        shared.extend(own(Space::Shared));
        Ok(Self { shared, dynamic: dynamic.first().copied(), local: own(Space::Local).collect() })
    }

    pub fn static_bytes(&self) -> u32 {
        self.shared.iter().map(|it| it.bytes.next_multiple_of(VECTOR_BYTES) as u32).sum()
    }

    /// The rows before a thread's registers: its yield point, and its arrays.
    pub fn thread_words(&self) -> u32 {
        self.local
            .iter()
            .fold(1, |rows, it| rows.saturating_add((it.bytes / width(it, WORD_BYTES)) as u32))
    }

    /// Appends code by which `%smcc_threads` threads copy it all. `rank` holds each one's number.
    pub fn copy(&self, direction: Direction, rank: &str, text: &mut String) {
        emit!(text, "{{");
        emit!(text, ".reg .b32 \t%smcc_offset, %smcc_end, %smcc_stride, %smcc_piece<4>;");
        let mut at = u64::from(SLOT_HEADER_BYTES);
        let shared = |variable: &Variable<'_>, at, width, text: &mut String| {
            emit!(text, "mad.lo.u32 \t%smcc_offset, {rank}, {width}, %smcc_offset;");
            emit!(text, "mul.lo.u32 \t%smcc_stride, %smcc_threads, {width};");
            pieces(direction, variable, ("%smcc_slot_at", at, 1), width, text);
        };
        for variable in &self.shared {
            emit!(text, "mov.u32 \t%smcc_offset, 0;");
            emit!(text, "mov.u32 \t%smcc_end, {};", variable.bytes);
            shared(variable, at, width(variable, VECTOR_BYTES), text);
            at += variable.bytes.next_multiple_of(VECTOR_BYTES);
        }
        // It ends where the mailbox starts, which is at a whole word.
        if let Some(variable) = self.dynamic {
            emit!(text, "mov.u32 \t%smcc_end, 0;");
            let widest = width(variable, VECTOR_BYTES);
            for width in [widest].into_iter().chain((widest > WORD_BYTES).then_some(WORD_BYTES)) {
                emit!(text, "mov.u32 \t%smcc_offset, %smcc_end;");
                emit!(text, "ld.param.u32 \t%smcc_end, [__smcc_mailbox];");
                emit!(text, "and.b32 \t%smcc_end, %smcc_end, -{width};");
                shared(variable, at, width, text);
            }
        }
        let mut at = u64::from(ROW_BYTES);
        for variable in &self.local {
            let width = width(variable, WORD_BYTES);
            emit!(text, "mov.u32 \t%smcc_offset, 0;");
            emit!(text, "mov.u32 \t%smcc_end, {};", variable.bytes);
            emit!(text, "mov.u32 \t%smcc_stride, {width};");
            let spread = u64::from(ROW_BYTES) / width;
            pieces(direction, variable, ("%smcc_saved_at", at, spread), width, text);
            at += variable.bytes * spread;
        }
        emit!(text, "}}");
    }
}

/// Whether the names of a module's dynamic shared memory may have different addresses.
fn may_start_apart(survey: &Survey<'_>) -> bool {
    let dynamic = survey.shared_variables.values().filter(|it| it.bytes == 0);
    BTreeSet::from_iter(dynamic.map(|it| it.align.max(LEAST_DYNAMIC_ALIGN))).len() > 1
}

/// The largest piece into which a variable can be cut.
fn width(variable: &Variable<'_>, most: u64) -> u64 {
    1 << (variable.align | variable.bytes | most).trailing_zeros()
}

/// Appends the loop over a variable's pieces. The one at an offset is kept at `base`, plus `at`,
/// plus `spread` times that offset.
fn pieces(
    direction: Direction,
    variable: &Variable<'_>,
    (base, at, spread): (&str, u64, u64),
    width: u64,
    text: &mut String,
) {
    let (shape, piece) = match width {
        16 => ("v4.b32".into(), "{%smcc_piece0, %smcc_piece1, %smcc_piece2, %smcc_piece3}"),
        8 => ("v2.b32".into(), "{%smcc_piece0, %smcc_piece1}"),
        _ => (format!("b{}", 8 * width), "%smcc_piece0"),
    };
    let space = if variable.space == Space::Shared { "shared" } else { "local" };
    let (own, kept) =
        ((space, "[%smcc_a]".to_owned()), ("global", format!("[%smcc_address+{at}]")));
    let (from, to) = if direction == Direction::Save { (own, kept) } else { (kept, own) };
    expand(&device::COPY, text, &|_, text| {
        emit!(text, "mov.u32 \t%smcc_a, {};", variable.name);
        emit!(text, "add.u32 \t%smcc_a, %smcc_a, %smcc_offset;");
        emit!(text, "mad.wide.u32 \t%smcc_address, %smcc_offset, {spread}, {base};");
        emit!(text, "ld.{}.{shape} \t{piece}, {};", from.0, from.1);
        emit!(text, "st.{}.{shape} \t{}, {piece};", to.0, to.1);
    });
}
