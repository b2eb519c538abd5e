//! How many registers a copy of a kernel may use. What is added to it leads ptxas to keep more, and
//! so to fit fewer warps.

use smcc_abi::companion::Form;

/// About what the loop over blocks keeps in registers, with what ptxas hoists out of it.
const LOOP_REGISTERS: u64 = 4;
/// Assumed of a kernel that has not been assembled: a small one's.
const TYPICAL: u32 = 20;

/// No more than this lets an SM hold all its warps.
pub(crate) const FULL_OCCUPANCY: u32 = 32;
/// No more than this fits a block of any size.
pub(crate) const ANY_BLOCK: u32 = 64;

/// The most that a thread can have, with as many warps resident as `count` allows. A quarter of an
/// SM has 512 for each lane, given out in eights to at most 16 warps.
pub(crate) fn same_occupancy(count: u32) -> u32 {
    let warps = 512 / count.clamp(FULL_OCCUPANCY, 256).next_multiple_of(8);
    (512 / warps / 8 * 8).min(255)
}

pub(crate) fn limit(original: u32, form: Form) -> u32 {
    // Interleaving more than two blocks keeps more loads in flight even with half the warps.
    let least = if matches!(form, Form::Loop { width: 3.. }) { ANY_BLOCK } else { 0 };
    same_occupancy(original.max(least))
}

/// Whether a looping twin can keep `words` more values through a block without spilling.
pub(crate) fn have_room(original: Option<u32>, words: u64) -> bool {
    let original = original.unwrap_or(TYPICAL);
    u64::from(original) + LOOP_REGISTERS + words <= limit(original, Form::Loop { width: 1 }).into()
}
