//! Why the verifier refuses a program.

use crate::limits;

#[derive(Debug, thiserror::Error)]
#[error("instruction {at} {reason}")]
pub struct Refusal {
    pub at: usize,
    pub reason: Reason,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("may loop forever: count its rounds, or bound them by a constant")]
    Endless,
    #[error("may reach byte {byte} of {region}, which has {size}")]
    OutOfBounds { region: String, byte: i128, size: u32 },
    #[error("may access {bytes} bytes of {region} at an offset that is not a multiple of {bytes}")]
    Misaligned { region: String, bytes: u32 },
    #[error("writes to {0}, which is read-only")]
    ReadOnly(String),
    #[error("uses a pointer into {0} that may be null: test the result of the lookup first")]
    Null(String),
    #[error("uses an address that is not known to be in its context, its stack or a map's value")]
    NoPointer,
    #[error("gives a helper something other than a map")]
    NoMap,
    #[error("cannot {verb} a map of the type of `{map}`")]
    WrongMap { verb: &'static str, map: String },
    #[error("may output {bytes} bytes to `{map}`, whose records have {room}")]
    LongRecord { map: String, bytes: u32, room: u32 },
    #[error("calls helper {0}, which does not exist on the GPU")]
    UnknownHelper(i32),
    #[error("gives bpf_printk too many numbers: it takes at most 3")]
    LongPrint,
    #[error("ends the thread, which changes the program's results: add `,allow-exit` to the probe")]
    EndsThread,
    #[error("has an instruction that is invalid or unsupported (opcode {0:#04x})")]
    Invalid(u8),
    #[error("runs past its last instruction")]
    NoEnd,
    #[error("calls itself, or nests calls more than {} deep", limits::CALL_DEPTH)]
    Recursion,
    #[error("nests loops more than {} deep", limits::LOOP_DEPTH)]
    TooDeep,
    #[error("has more than {} instructions once its calls are inlined", limits::INSTRUCTIONS)]
    TooLong,
    #[error("needs more than {} bytes for all its stacks", limits::FRAME_BYTES)]
    LargeFrame,
    #[error("takes more than {} steps to verify", limits::WORK)]
    TooComplex,
}
