//! Which accesses of a looping twin take the eviction policy, and how many bytes it meters.

use smcc_passes::partition::{self, Options};

const HOPPER: &str = ".version 8.0 .target sm_90";
const HINT: &str = ".L2::cache_hint";
/// Makes a kernel loop over single blocks, and keeps its loads where they are.
const FENCE: &str = "membar.cta;";

/// The twin of a kernel that has an address for each thread of the grid (`own`), one for each
/// thread of a block (`by_thread`), and one for each block (`by_block`).
fn twin_for(header: &str, statements: &str) -> String {
    let source = format!(
        "{header} .address_size 64 .shared .b32 tile[256]; .const .b32 table;
        .entry k(.param .u64 in) {{
        .reg .b32 t, x, i, a, b, c, d; .reg .pred p, q;
        .reg .b64 base, own, by_thread, by_block, at, near;
        mov.u32 t, %tid.x; mov.u32 x, %ctaid.x; mad.lo.u32 i, x, 256, t; setp.lt.u32 p, i, 1000;
        ld.param.u64 base, [in]; mad.wide.u32 own, i, 16, base;
        mad.wide.u32 by_thread, t, 16, base; mad.wide.u32 by_block, x, 16, base;
        {statements}
        out: ret; }}"
    );
    partition::run(&source, Options::default()).unwrap().additions.concat()
}

fn twin(statements: &str) -> String {
    twin_for(HOPPER, statements)
}

/// The bytes of each block, or else what each node adds to the counter.
fn metered(statements: &str) -> String {
    let twin = twin(statements);
    let numbers_after = |prefix| {
        let rests = twin.split(prefix).skip(1);
        Vec::from_iter(rests.filter_map(|it| it.split([' ', ';']).next()))
    };
    let counts = numbers_after("add.u32 \t%smcc_moved, %smcc_moved, ");
    assert_eq!(twin.contains(".reg .b32 \t%smcc_moved;"), !counts.is_empty());
    let counts = counts.iter().map(|it| format!("+{it}"));
    numbers_after("A thread moves ").concat() + &Vec::from_iter(counts).join(" ")
}

#[track_caller]
fn check_meter(cases: &[(&str, &str)]) {
    for (statements, expected) in cases {
        assert_eq!(metered(statements), *expected, "{statements}");
    }
}

#[test]
fn only_an_address_made_of_both_indices_streams() {
    for (address, streams) in [
        ("mov.u64 at, own;", true),
        ("mov.u32 a, %laneid; mad.wide.u32 at, a, 4, by_block;", true),
        ("mov.u64 at, by_thread;", false),
        ("mov.u64 at, by_block;", false),
        ("mov.u32 a, %nctaid.x; mad.wide.u32 at, a, 4, by_thread;", false),
        ("ld.global.u32 a, [by_block]; mad.wide.u32 at, a, 4, own;", false),
        ("ld.shared.u32 a, [tile]; mad.wide.u32 at, a, 4, own;", false),
        ("ld.const.u32 a, [table]; mad.wide.u32 at, a, 4, own;", false),
        // The loaded value reaches the address only on the third turn.
        (
            "mov.u32 a, 0; mov.u32 b, 0; more: mad.wide.u32 at, a, 4, own; mov.u32 a, b;
            ld.shared.u32 b, [tile]; @p bra more;",
            false,
        ),
    ] {
        let twin = twin(&format!("{FENCE} {address} st.global.u32 [at], 1;"));
        assert_eq!(twin.contains(HINT), streams, "{address}");
        assert_eq!(twin.contains("createpolicy"), streams, "{address}");
    }
}

#[test]
fn plain_loads_and_stores_take_the_policy() {
    for (stem, rest) in [
        ("ld.global", ".u32 a, [own+4]"),
        ("ld.global.nc", ".v2.u32 {a, b}, [own]"),
        ("ld.global", ".L2::128B.u32 a, [own]"),
        ("@p st.global", ".v4.u32 [own], {t, t, t, t}"),
    ] {
        let twin = twin(&format!("{FENCE} {stem}{rest};"));
        assert!(twin.contains(&format!("{stem}{HINT}{rest}, %smcc_policy;")), "{twin}");
    }
}

#[test]
fn other_accesses_are_left_alone() {
    for access in [
        "ld.u32 a, [own];",
        "ldu.global.u32 a, [own];",
        "ld.volatile.global.u32 a, [own];",
        "ld.global.volatile.u32 a, [own];",
        "ld.global.u32.volatile a, [own];",
        "ld.global.acquire.gpu.u32 a, [own];",
        "st.relaxed.gpu.global.u32 [own], t;",
        "ld.global.cg.u32 a, [own];",
        "st.global.wt.u32 [own], t;",
        "ld.global.nc.L1::no_allocate.u32 a, [own];",
        "ld.global.L2::cache_hint.u32 a, [own], base;",
        "red.global.add.u32 [own], 1;",
    ] {
        let twin = twin(&format!("{FENCE} {access}"));
        assert!(twin.contains(access) && !twin.contains("%smcc_policy"), "{access}");
    }
}

#[test]
fn hints_need_sm_80_and_isa_7_4() {
    let is_hinted = |header| twin_for(header, "st.global.u32 [own], t;").contains(HINT);
    assert!(is_hinted(".version 7.4 .target sm_80"));
    assert!(!is_hinted(".version 7.3 .target sm_80"));
    assert!(!is_hinted(".version 8.0 .target sm_75"));
}

#[test]
fn every_copy_of_an_access_in_a_looping_twin_is_hinted() {
    for (between, mark, copies) in
        [(FENCE, "%smcc_next_", 3), ("", "_loop4_", 8), ("bar.sync 1;", "_single_", 0)]
    {
        let twin = twin(&format!("ld.global.nc.u32 a, [own]; {between} st.global.u32 [own], a;"));
        assert!(twin.contains(mark), "{twin}");
        assert_eq!(twin.matches(HINT).count(), copies, "{twin}");
        assert_eq!(twin.matches(", %smcc_policy;").count(), copies, "{twin}");
    }
}

#[test]
fn common_kernels_are_metered_exactly() {
    check_meter(&[
        // A sum of vectors, and saxpy.
        (
            "@!p bra out; ld.global.f32 a, [own]; ld.global.f32 b, [own+4096]; add.f32 c, a, b;
            st.global.f32 [own], c;",
            "12",
        ),
        ("ld.global.v4.f32 {a, b, c, d}, [own]; st.global.v4.f32 [own], {a, b, c, d};", "32"),
        // A tree reduction, whose loop stays in shared memory.
        (
            "ld.global.u32 a, [own]; st.shared.u32 [t], a; mov.u32 b, 128;
            more: bar.sync 0; ld.shared.u32 a, [t]; shr.u32 b, b, 1; setp.ne.u32 q, b, 0;
            @q bra more; st.global.u32 [by_block], a;",
            "4",
        ),
        // A transpose.
        (
            "ld.global.u32 a, [own]; st.shared.u32 [t], a; bar.sync 0; ld.shared.u32 b, [t+4];
            st.global.u32 [own], b;",
            "8",
        ),
    ]);
}

#[test]
fn an_access_counts_if_it_is_global_and_differs_by_thread() {
    check_meter(&[
        ("ld.global.u8 a, [by_thread];", "1"),
        ("ld.volatile.u64 at, [own];", "8"),
        ("ld.global.L2::256B.v2.b16 {a, b}, [own];", "4"),
        ("atom.global.add.noftz.bf16x2 a, [own], t; red.add.f64 [own], base;", "12"),
        ("cp.async.cg.shared.global [tile], [own], 16; cp.async.wait_group 0;", "16"),
        ("ld.global.u32 a, [by_block]; red.global.add.u32 [base], t;", "0"),
        ("ld.global.u64 at, [own]; ld.u32 a, [at];", "12"),
        ("ld.global.u64 at, [by_block]; ld.u32 a, [at];", "0"),
        ("atom.global.add.u64 at, [base], 4; st.global.u32 [at], x;", "4"),
        ("cvta.shared.u64 near, tile; ld.u64 at, [near]; st.u32 [at], x;", "4"),
        ("cvta.shared.u64 near, tile; mad.wide.u32 at, t, 4, near; st.u32 [at], x;", "0"),
    ]);
}

#[test]
fn of_two_branches_the_heavier_counts() {
    check_meter(&[
        (
            "@p bra other; st.global.u32 [own], t; bra join; other: st.global.u64 [own], base;
            join: st.global.u8 [own], t;",
            "9",
        ),
        ("@p bra fine; st.global.u64 [own], base; trap; fine: st.global.u32 [own], t;", "4"),
    ]);
}

#[test]
fn a_loop_counts_once_in_each_node() {
    let copy = "ld.global.u32 a, [own]; st.global.u32 [own], a;";
    let copy = format!("{copy} {FENCE}");
    check_meter(&[
        (&format!("more: {copy} add.u64 own, own, 4096; @p bra more;"), "+8"),
        (&format!("more: {copy} @!p bra out; {copy} @p bra more;"), "+8 +8"),
        // Each of two interleaved blocks counts its own turns.
        ("more: ld.global.u32 a, [own]; @p bra more;", "+4 +4"),
        // Unrolled, with a remainder that need not run.
        (&format!("more: {copy} {copy} @p bra more; @p bra out; {copy}"), "+16 +8"),
        // The first load moves ahead, and its bytes stay with its block.
        ("ld.global.u64 at, [own]; more: st.global.u32 [by_thread], t; @p bra more;", "+8 +4"),
    ]);
}
