//! On the interpreter, probed copies and their twins give their originals' results, and their
//! probes see exactly what the originals did.

use std::collections::BTreeMap;

use rayon::prelude::*;
use smcc_abi::probe::{Operation, Space};
use smcc_passes::probe::{Compiler, Instrumented};
use smcc_passes::{detach, hook, partition};
use smcc_ptx::{Body, Module, Variable};

use super::assembler::assemble;
use super::known::{self, KINDS, KNOWN, Known, LIMIT};
use super::rig::{Call, KERNEL, LAUNCH, Rig, Seen};
use super::{compile, instrument, load};
use crate::generated::{self, Family, Kernel};
use crate::interpreter::{Deed, Event};
use crate::support::{Folder, fixture};

/// As `everywhere.h` numbers them.
const ENTRY: u64 = 0;
const EXIT: u64 = 1;
const BLOCK_START: u64 = 2;
const BLOCK_END: u64 = 3;
const MEMORY: u64 = 4;
const BARRIER: u64 = 5;
const BRANCH: u64 = 6;
const OPCODE: u64 = 8;

/// Calls `check` with the kernels' arguments, for each known kernel.
fn with_known(
    flags: &str,
    probes: &[&str],
    is_detached: bool,
    check: impl Fn(&Rig<'_>, &Known, &[u64]) + Sync,
) {
    let probes = Vec::from_iter(probes.iter().map(|it| load(it)));
    let made = instrument(&compile(&fixture("probes/known.cu"), flags), &probes);
    let (mut rig, detached) = (Rig::new(&made, &probes), detach::run(&made.text).unwrap());
    if is_detached {
        rig.attach(&detached);
    }
    let arguments = known::prepare(&mut rig);
    KNOWN.par_iter().for_each(|known| check(&rig, known, &arguments));
}

fn check_built_ins(rig: &Rig<'_>, known: &Known, arguments: &[u64]) {
    let (_, seen) = rig.compare(&known.call(arguments));
    assert_eq!(seen.len(), 2, "{}", known.kernel);
    for seen @ Seen { entry, memory, .. } in &seen {
        assert_eq!(memory.word(arguments[1] + 4 * known.word.0), known.word.1, "{entry}");
        let of_kind = |kind| {
            seen.table(0).filter(|it| seen.site(it.0).kind == kind).map(|it| it.1[0]).sum::<u64>()
        };
        assert_eq!(KINDS.map(of_kind), known.bytes, "{entry}");
        let index = |it: &Vec<u64>| [it[1] & 0xFFFF_FFFF, it[1] >> 32 & 0xFFFF, it[1] >> 48];
        let mut blocks = Vec::from_iter(seen.records(1).iter().map(index));
        blocks.sort_unstable();
        assert_eq!(blocks, known.blocks(), "{entry}");
    }
}

#[test]
fn bytes_and_blocks_are_exact() {
    // Before sm_80 a warp has no instruction for its sum.
    for flags in ["-arch=sm_75", "-arch=sm_90 -lineinfo", "-arch=sm_90 -G"] {
        with_known(flags, &["bytes", "blocks"], false, check_built_ins);
    }
}

#[test]
fn detached_copies_share_their_originals_variables() {
    for flags in ["-arch=sm_90", "-arch=sm_90 -G"] {
        with_known(flags, &["bytes", "blocks"], true, check_built_ins);
    }
}

/// A run of a program: its hook, block and thread, and then the address, whether a branch is taken,
/// the size, the space and the operation.
type Sighting = [u64; 8];

/// What the programs of `everywhere.h` should see. Those for blocks count as thread 0's.
fn sightings(events: &[Event]) -> Vec<Sighting> {
    let mut all = Vec::new();
    for &Event { block, thread, deed } in events {
        let mut see = |hook, [a, b, c, d, e]: [u64; 5]| {
            all.push([hook, block.into(), thread.into(), a, b, c, d, e])
        };
        match deed {
            Deed::Access { space, operation, address, size } => {
                see(MEMORY, [address, 0, size.into(), space as u64, operation as u64]);
            }
            Deed::Barrier => see(BARRIER, [0; 5]),
            Deed::Branch { is_taken } => see(BRANCH, [0, is_taken.into(), 0, 0, 0]),
            Deed::Exit => {
                let hooks = [ENTRY, EXIT, BLOCK_START, BLOCK_END];
                hooks[..if thread == 0 { 4 } else { 2 }].iter().for_each(|&it| see(it, [0; 5]));
            }
        }
    }
    all.sort_unstable();
    all
}

#[test]
fn probes_are_told_all_that_each_thread_does() {
    let source = std::fs::read_to_string(fixture("probes/known.cu")).unwrap();
    with_known("-arch=sm_90 -lineinfo", &["witness"], false, |rig, known, arguments| {
        let call = known.call(arguments);
        let (events, seen) = rig.compare(&call);
        for seen @ Seen { entry, .. } in &seen {
            let (named, records): (Vec<_>, Vec<_>) =
                seen.records(0).into_iter().partition(|it| it[0] == OPCODE);
            let sighting = |record: &Vec<u64>| {
                let mut it: Sighting = record[..8].try_into().unwrap();
                if matches!(it[0], EXIT | BLOCK_END) {
                    assert_ne!(std::mem::take(&mut it[4]), 0, "{entry} has no time of start");
                }
                it[2] *= u64::from(it[0] != BLOCK_END);
                it
            };
            let mut sighted = Vec::from_iter(records.iter().map(sighting));
            sighted.sort_unstable();
            assert!(sighted == sightings(&events), "{entry} saw {sighted:?}");
            assert_eq!(named.iter().map(|it| it[5]).sum::<u64>(), known.bytes[2], "{entry}");

            for block in 0..known.blocks().len() as u64 {
                let mut hooks = records.iter().filter(|it| it[1] == block).map(|it| it[0]);
                assert_eq!([hooks.next(), hooks.next_back()], [BLOCK_START, BLOCK_END].map(Some));
            }
            let given = [1, 2].map(|it| call.arguments.get(it).copied().unwrap_or(0));
            for record in &records {
                let site = seen.site(record[8]);
                assert_eq!(record[9..], [site.line.into(), KERNEL, LAUNCH, given[0], given[1]]);
                // An atomic is inlined from a header, and counts as the line that called for it.
                if record[7] == Operation::Atomic as u64 {
                    let line = source.lines().nth(site.line as usize - 1).unwrap();
                    assert!(
                        site.file.ends_with("known.cu") && line.contains("atomicAdd"),
                        "{site:?}"
                    );
                }
            }
        }
    });
}

#[test]
fn memtrace_gives_back_every_access() {
    with_known("-arch=sm_90", &["memtrace"], false, |rig, known, arguments| {
        let (events, seen) = rig.compare(&known.call(arguments));
        let global = sightings(&events).into_iter().filter(|it| it[6] == Space::Global as u64);
        let mut expected = Vec::from_iter(global.map(|it| [it[1], it[2], it[3], it[5]]));
        expected.sort_unstable();
        let of_record = |record: Vec<u64>| {
            let [_, who, _, address, how] = record.try_into().unwrap();
            let (first, size, stride) =
                (u64::from(how.trailing_zeros()), how >> 32 & 0x3_FFFF, how >> 50);
            let lanes = (0..32).filter(move |lane| how >> lane & 1 == 1);
            lanes.map(move |it| {
                [who << 8 >> 8, 32 * (who >> 56) + it, address + (it - first) * stride, size]
            })
        };
        for seen in seen {
            let mut traced = Vec::from_iter(seen.records(0).into_iter().flat_map(of_record));
            traced.sort_unstable();
            assert!(traced == expected, "{} traced {traced:?}", seen.entry);
        }
    });
}

#[test]
fn warps_that_keep_together_are_counted_once() {
    let probes = ["coalescing", "divergence", "banks"].map(load);
    let made = instrument(&compile(&fixture("probes/known.cu"), "-arch=sm_90"), &probes);
    let mut rig = Rig::new(&made, &probes);
    let arguments = known::prepare(&mut rig);
    rig.disorder = 0.0;
    for (kernel, probe, kind, expected) in [
        // Each block has a warp and a lane, and only the first block starts at a sector's edge.
        ("offset", 0, "global load", &[10, 4 + 4 * 5 + 5, 660][..]),
        ("early_exit", 1, "branch", &[6, 1]),
        ("block_sum", 2, "shared store", &[10, 0]),
    ] {
        let known = KNOWN.iter().find(|it| it.kernel == kernel).unwrap();
        for seen in rig.compare(&known.call(&arguments)).1 {
            let row = seen.table(probe).find(|it| seen.site(it.0).kind == kind);
            assert_eq!(row.unwrap().1, expected, "{}", seen.entry);
        }
    }
}

#[test]
fn threads_that_wait_for_a_hash_lose_no_count() {
    with_known("-arch=sm_90", &["lanes"], false, |rig, known, arguments| {
        let (events, seen) = rig.compare(&known.call(arguments));
        let mut expected = BTreeMap::new();
        for it in sightings(&events).iter().filter(|it| it[0] == MEMORY) {
            expected.entry(it[2] % 32).or_insert(vec![0])[0] += 1;
        }
        seen.iter()
            .for_each(|it| assert_eq!(BTreeMap::from_iter(it.table(0)), expected, "{}", it.entry));
    });
}

#[test]
fn the_sites_of_a_function_share_one_stack() {
    let made = instrument(&compile(&fixture("probes/known.cu"), "-arch=sm_90"), &[load("indexed")]);
    let module = Module::parse(&made.text).unwrap();
    let vectors = module.kernels().find(|it| it.name.starts_with("vectors__")).unwrap();
    let frames = Body::parse(&module, vectors).unwrap().variables;
    assert!(matches!(frames[..], [Variable { bytes: 256..512, .. }]), "{frames:?}");

    with_known("-arch=sm_90", &["indexed"], false, |rig, known, arguments| {
        for seen in rig.compare(&known.call(arguments)).1 {
            let total = Vec::from_iter(seen.table(0));
            assert_eq!(total, [(0, vec![known.bytes.iter().sum()])], "{}", seen.entry);
        }
    });
}

#[test]
fn a_thread_that_a_probe_ends_leaves_as_any_other_does() {
    with_known("-arch=sm_90", &["stop"], false, |rig, known, arguments| {
        let [blocks, threads] = known.shape.map(|it| u64::from(it.iter().product::<u32>()));
        for seen in rig.probed(&known.call(arguments)) {
            let ended = Vec::from_iter(seen.table(0).map(|it| it.1[0]));
            assert_eq!(ended, [blocks * threads, blocks], "{}", seen.entry);
            if known.kernel == "early_exit" {
                let is_stored = |&it: &u64| seen.memory.word(arguments[1] + 4 * it) == it as u32;
                assert!((0..LIMIT).filter(is_stored).eq((0..LIMIT).step_by(2)), "{}", seen.entry);
            }
        }
    });
}

#[test]
fn a_program_that_runs_alone_is_a_kernel() {
    let probes = [load("alone")];
    let (text, manifest) = hook::alone(&Compiler::new(&probes), 90, (7, 8));
    assert_eq!(assemble(&text, "").len(), 1);
    let twins = partition::run(&text, partition::Options::default()).unwrap();
    let made =
        Instrumented { text: twins.after(&text).collect(), manifest, remarks: twins.remarks };
    let call = Call {
        kernel: "cuda__count",
        shape: [[3, 1, 1], [50, 1, 1]],
        shared_bytes: 0,
        arguments: &[],
    };
    let seen = Rig::new(&made, &probes).probed(&call);
    assert_eq!(Vec::from_iter(seen[0].table(0)), [(0, vec![150])]);
}

#[test]
fn totals_are_exact_on_generated_kernels() {
    let (folder, kernels) =
        (Folder::new(), Vec::from_iter((0..24).map(|it| Kernel::small(it, Family::Mixed))));
    folder.write("kernels.cu", generated::source(&kernels));
    let probes = [load("totals")];
    let made = instrument(&compile(&folder.path("kernels.cu"), "-arch=sm_90 -lineinfo"), &probes);
    let mut rig = Rig::new(&made, &probes);
    let arguments = generated::arguments(&mut rig.memory);

    // Some hold a product across all that they do.
    let is_probed = |it: &&Kernel| {
        made.manifest
            .kernels
            .iter()
            .any(|listing| listing.kernel == it.name && listing.entry.is_ok())
    };
    let probed = Vec::from_iter(kernels.iter().filter(is_probed));
    assert!(10 * probed.len() >= 9 * kernels.len(), "{:?}", made.manifest);
    probed.into_par_iter().for_each(|kernel @ &Kernel { shape, shared_bytes, .. }| {
        let (events, seen) =
            rig.compare(&Call { kernel: &kernel.name, shape, shared_bytes, arguments: &arguments });
        let mut expected = BTreeMap::new();
        for [hook, _, _, _, taken, size, ..] in sightings(&events) {
            let total = expected.entry(hook).or_insert(vec![0; 2]);
            *total = vec![total[0] + 1, total[1] + taken + size];
        }
        for seen in seen {
            let totals = BTreeMap::from_iter(seen.table(0).filter(|it| it.0 != OPCODE));
            assert_eq!(totals, expected, "{}\n{}", seen.entry, kernel.source);
        }
    });
}
