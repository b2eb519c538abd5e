//! The fixed code of twins, which is in `device/`.
//!
//! There, a word in capitals is one of the constants below, so each layout is defined in `smcc_abi`
//! alone. A `<<line>>` is another of those files, or else a hole that each twin fills.

use std::mem::offset_of;
use std::sync::LazyLock;

use smcc_abi::control::{self, ControlBlock, LaunchStatus};
use smcc_abi::dispatch::{self, LoopMailbox, Queue, SM_SLOTS, SingleMailbox};
use smcc_abi::yielding::{self, Counters, Mailbox, SaveArea};

use crate::template::{code, expand};

macro_rules! code {
    ($($name:ident: $file:literal,)*) => {$(
        pub(super) static $name: LazyLock<String> =
            LazyLock::new(|| resolve(include_str!(concat!("device/", $file, ".ptx"))));
    )*};
}

code! {
    SINGLE: "single",
    LOOP: "loop",
    CLAIM_BLOCK: "claim_block",
    CLAIM_CLUSTER: "claim_cluster",
    CLUSTER_INDICES: "cluster_indices",
    STEP_BLOCKS: "step_blocks",
    PREPARE_VECTORS: "prepare_vectors",
    VECTOR_STEP: "vector_step",
    ISSUE_LOADS: "issue_loads",
    LIMIT_CHUNK: "limit_chunk",
    YIELDING_WORKER: "yielding/worker",
    POLL: "yielding/paced_poll",
    FIND_SLOT: "yielding/find_slot",
    COUNT_THREADS: "yielding/count_threads",
    RANK_THREADS: "yielding/rank_threads",
    MARK_EXITED: "yielding/mark_exited",
    EXIT_AGAIN: "yielding/exit_again",
    COPY: "yielding/copy",
}

macro_rules! parts {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($(($name, include_str!(concat!($folder, $name, ".ptx"))),)*)*]
    };
}

/// Those that the other files include.
const PARTS: &[(&str, &str)] = parts! {
    "device/": "await_words" "charge" "claim_chunk" "claim_once" "compare_orders" "give_notice"
        "leader" "leave" "locate" "preempt" "read_words" "start" "throttle" "wait";
    "device/yielding/": "claim" "count_bytes" "count_finished" "count_threads" "find_slot"
        "free_slot" "list_address" "poll" "slot_address" "slot_bit" "spend" "start_count"
        "take_slot";
};

/// Offsets and sizes in bytes.
const LAYOUT: &[(&str, usize)] = &[
    ("MAILBOX_STEP", offset_of!(SingleMailbox, step)),
    ("MAILBOX_BLOCK_SM", offset_of!(SingleMailbox, sm)),
    ("MAILBOX_RUN_START", offset_of!(LoopMailbox, run_start)),
    ("MAILBOX_RUN_END", offset_of!(LoopMailbox, run_end)),
    ("MAILBOX_RUN_Y", offset_of!(LoopMailbox, run_y)),
    ("MAILBOX_RUN_Z", offset_of!(LoopMailbox, run_z)),
    ("MAILBOX_NEXT_STEP", offset_of!(LoopMailbox, next_step)),
    ("MAILBOX_CHUNK_END", offset_of!(LoopMailbox, chunk_end)),
    ("MAILBOX_CHUNK_STEPS", offset_of!(LoopMailbox, chunk_steps)),
    ("MAILBOX_CLAIM_CLOCK", offset_of!(LoopMailbox, claim_clock)),
    ("MAILBOX_RANKED_SM", offset_of!(LoopMailbox, ranked_sm)),
    ("MAILBOX_STEPS_RUN", offset_of!(LoopMailbox, steps_run)),
    ("MAILBOX_CLAIM_TIME", offset_of!(LoopMailbox, claim_time)),
    ("QUEUE_WORD", offset_of!(Queue, word)),
    ("QUEUE_RANKS", offset_of!(Queue, ranks)),
    ("RANK_BYTES", size_of::<dispatch::Rank>()),
    ("CONTROL_HOST_WORDS", offset_of!(ControlBlock, host_words)),
    ("CONTROL_COPY_LOCK", offset_of!(ControlBlock, copy_lock)),
    ("CONTROL_SPENT", offset_of!(ControlBlock, spent)),
    ("CONTROL_LAST_SERIALS", offset_of!(ControlBlock, last_serials)),
    ("ACCOUNT_BYTES", size_of::<control::Account>()),
    ("SERIAL_BYTES", size_of::<control::Serial>()),
    ("STATUS_STATE", offset_of!(LaunchStatus, state)),
    ("STATUS_PROGRESS", offset_of!(LaunchStatus, progress)),
    ("STATUS_NOTICES", offset_of!(LaunchStatus, notices)),
    ("NOTICE_BYTES", size_of::<control::Notice>()),
    ("WORKER_STEP", offset_of!(Mailbox, step)),
    ("WORKER_IS_RESUMED", offset_of!(Mailbox, is_resumed)),
    ("WORKER_SLOT", offset_of!(Mailbox, slot)),
    ("WORKER_STATE", offset_of!(Mailbox, state)),
    ("WORKER_READ_CLOCK", offset_of!(Mailbox, read_clock)),
    ("WORKER_MOVED", offset_of!(Mailbox, moved)),
    ("WORKER_CHARGE_TIME", offset_of!(Mailbox, charge_time)),
    ("WORKER_REST", offset_of!(Mailbox, rest)),
    ("WORKER_FINISHED", offset_of!(Mailbox, finished)),
    ("WORKER_RANKS", offset_of!(Mailbox, ranks)),
    ("COUNTERS_TICKETS", offset_of!(Counters, tickets)),
    ("COUNTERS_SUSPENDED", offset_of!(Counters, suspended)),
    ("COUNTERS_SUSPENSIONS", offset_of!(Counters, suspensions)),
    ("COUNTERS_RESUMPTIONS", offset_of!(Counters, resumptions)),
    ("COUNTERS_WITHOUT_ROOM", offset_of!(Counters, without_room)),
    ("AREA_TAKEN", offset_of!(SaveArea, taken)),
    ("AREA_SUSPENDED", offset_of!(SaveArea, suspended)),
    ("AREA_BYTES", size_of::<SaveArea>()),
];

const NUMBERS: &[(&str, u32)] = &[
    ("ADMITTED_SHIFT", Queue::ADMITTED_SHIFT),
    ("CHUNK_GROWTH_SHIFT", dispatch::CHUNK_GROWTH.ilog2()),
    ("QUEUE_POLL_NS", dispatch::QUEUE_POLL_NANOSECONDS),
    ("TICK_SHIFT", ControlBlock::TICK_NANOSECONDS.ilog2()),
    ("GENERATION_BITS", ControlBlock::GENERATION_BITS),
    ("STALE_TICKS", ControlBlock::STALE_TICKS),
    ("COPY_POLL_NS", ControlBlock::COPY_POLL_NANOSECONDS),
    ("NO_ACCOUNT", control::ACCOUNTS as u32),
    ("COST_SHIFT", control::COST_SHIFT),
    ("BURST_NS", control::BURST_NANOSECONDS),
    ("THROTTLE_POLL_NS", control::THROTTLE_POLL_NANOSECONDS),
    ("FINISHED", LaunchStatus::FINISHED),
    ("NOTICE_GIVEN", LaunchStatus::GIVEN),
    ("POLL_CYCLES", yielding::POLL_CYCLES),
    ("POLLED_STALE_TICKS", yielding::STALE_TICKS),
    ("SPAN_INSTRUCTIONS", SPAN_INSTRUCTIONS),
    ("POLL_SPANS", yielding::POLL_CYCLES / SPAN_INSTRUCTIONS),
    ("READ_CYCLES", yielding::READ_CYCLES),
    ("COST_BYTES_SHIFT", yielding::COST_BYTES.ilog2()),
    ("PREEMPTED", Mailbox::PREEMPTED),
    ("LACKS_SLOT", Mailbox::LACKS_SLOT),
    ("PREEMPTED_OR_LACKS_SLOT", Mailbox::PREEMPTED | Mailbox::LACKS_SLOT),
    ("RESTS", Mailbox::RESTS),
];

/// These are written in hexadecimal.
const BITS: &[(&str, u64)] = &[
    ("ONE_CLAIMED", 1 << Queue::CLAIMED_SHIFT),
    ("ONE_ADMITTED", 1 << Queue::ADMITTED_SHIFT),
    ("ALL_ADMITTED", 1 << (Queue::CLAIMED_SHIFT - 1)),
    ("LEFT_MASK", (1 << Queue::ADMITTED_SHIFT) - 1),
    ("SM_SLOT_MASK", SM_SLOTS as u64 - 1),
    ("ONE_TICK", 1 << ControlBlock::GENERATION_BITS),
    ("GENERATION_MASK", (1 << ControlBlock::GENERATION_BITS) - 1),
    ("TICK_MASK", TICK_MASK as u64),
    ("REPORT_PERIOD_MASK", (TICK_MASK & !(LaunchStatus::REPORT_TICKS - 1)) as u64),
    ("PROGRESS_CYCLES_MASK", !LaunchStatus::PROGRESS_STEPS as u64),
    ("COPY_TURN_MASK", ControlBlock::COPY_TURNS as u64 - 1),
    ("SPANS_MASK", MOST_SPANS as u64),
    ("NOT_SPANS_MASK", !MOST_SPANS as u64),
    ("LIST_MASK", yielding::MAX_SLOTS as u64 - 1),
    ("NO_STEP", u32::MAX as u64),
    ("NO_SLOT", u32::MAX as u64),
    ("EXITED", yielding::EXITED as u64),
    ("NOT_LACKS_SLOT", !Mailbox::LACKS_SLOT as u64),
    ("NOT_RESTS", !Mailbox::RESTS as u64),
    ("COST_BYTES_MASK", yielding::COST_BYTES as u64 - 1),
    ("LONGEST_REST_NS", i32::MAX as u64),
];

/// From one poll to the next, a thread runs a whole number of spans of instructions.
const SPAN_INSTRUCTIONS: u32 = 64;
const MOST_SPANS: u32 = 255;
const TICK_MASK: u32 = u32::MAX >> ControlBlock::GENERATION_BITS;

/// `template` with its parts and constants in place. Its holes remain.
fn resolve(template: &str) -> String {
    let mut text = String::new();
    expand(&code(template), &mut text, &|hole, text| match find(PARTS, hole) {
        Some(part) => *text += &resolve(part),
        None => *text += &format!("<<{hole}>>\n"),
    });
    let ends_word = |it: char| !it.is_ascii_alphanumeric() && it != '_';
    let pieces = text.split_inclusive(ends_word).map(|piece| {
        let word = piece.trim_end_matches(ends_word);
        constant(word).map_or_else(|| piece.to_owned(), |value| value + &piece[word.len()..])
    });
    String::from_iter(pieces).replace("+0]", "]")
}

fn constant(name: &str) -> Option<String> {
    let offset = find(LAYOUT, name).map(|it| it.to_string());
    let number = || find(NUMBERS, name).map(|it| it.to_string());
    offset.or_else(number).or_else(|| find(BITS, name).map(|it| format!("{it:#X}")))
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|it| it.0 == name).map(|it| it.1)
}
