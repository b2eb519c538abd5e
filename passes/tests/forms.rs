//! The form that the partition pass gives small kernels, each at the edge of one rule.

use smcc_passes::Outcome;
use smcc_passes::partition::{self, Options};

/// Returns the traits in the companion's name, any obstacle, and whether the twin looks ahead or
/// has vectors.
fn verdict(statements: &str) -> String {
    let source = format!(
        ".version 8.0 .target sm_90 .address_size 64
        .shared .b32 flag, medium[2000], large[4000]; .extern .shared .b32 dynamic[];
        .entry k(.param .u64 in) {{
        .reg .b32 t, x, size, a, b, c; .reg .b64 in1, at; .reg .f32 f, g, h; .reg .pred p, q;
        mov.u32 t, %tid.x; mov.u32 x, %ctaid.x; mov.u32 size, %ntid.x;
        ld.param.u64 in1, [in]; mad.wide.u32 at, x, 4, in1;
        {statements}
        out: ret; }}"
    );
    let rewrite = partition::run(&source, Options::default()).unwrap();
    let remark = &rewrite.remarks[0];
    let mut verdict = remark.companion.replace("k__smcc2_", "").replace("_p1", "");
    if let Outcome::Single { reason } = remark.outcome {
        verdict += &format!(" {reason}");
    }
    let text = rewrite.additions.concat();
    let marks = [("%smcc_next_", " ahead"), ("%smcc_tries_vectors", " vectors")];
    verdict.extend(marks.iter().filter(|it| text.contains(it.0)).map(|it| it.1));
    verdict
}

#[track_caller]
fn check(cases: &[(&str, &str)], around: impl Fn(&str) -> String) {
    for (statements, expected) in cases {
        assert_eq!(verdict(&around(statements)), *expected, "{statements}");
    }
}

#[test]
fn a_barrier_needs_the_whole_block_to_agree() {
    let no = "single exit_before_barrier";
    let cases = [
        ("setp.eq.u32 p, x, 3;", "loop1"),
        ("setp.eq.u32 p, t, 3;", no),
        ("setp.ge.u32 p, t, 64;", no),
        ("ld.global.nc.u32 a, [at]; setp.eq.u32 p, a, 0;", "loop4"),
        ("ld.global.u32 a, [at]; setp.eq.u32 p, a, 0;", no),
        ("ld.shared.u32 a, [flag]; setp.eq.u32 p, a, 0;", no),
        ("setp.eq.u32 q, t, 3; bar.red.or.pred p, 0, q;", "loop1"),
        // Each definition is uniform, but the choice between them is not.
        ("setp.eq.u32 q, t, 3; mov.u32 a, 0; @q mov.u32 a, x; setp.eq.u32 p, a, 0;", no),
        // Threads leave the loop after different numbers of turns.
        (
            "mov.u32 a, 0; more: add.u32 a, a, 1; setp.lt.u32 q, a, t; @q bra more;
            setp.eq.u32 p, a, 2;",
            no,
        ),
        // A trap ends every thread.
        ("setp.eq.u32 q, t, 3; @!q bra fine; trap; fine: setp.eq.u32 p, x, 3;", "loop1"),
    ];
    check(&cases, |condition| format!("{condition} @p bra out; bar.sync 0;"));
}

#[test]
fn a_collective_needs_each_warp_to_agree() {
    let no = "single exit_before_collective";
    let cases = [
        ("setp.ge.u32 p, t, 64;", "loop1_warps"),
        ("setp.gt.u32 p, t, 63;", "loop1_warps"),
        ("setp.gt.u32 p, t, 64;", no),
        ("setp.ge.u32 p, t, 48;", no),
        ("setp.ge.u32 p, t, x;", no),
        ("mad.lo.u32 a, x, size, t; shr.u32 b, a, 5; setp.ge.u32 p, b, x;", "loop1_warps"),
        ("mad.lo.u32 a, x, size, t; shr.u32 b, a, 4; setp.ge.u32 p, b, x;", no),
        ("mad.lo.u32 a, x, 48, t; shr.u32 b, a, 5; setp.ge.u32 p, b, x;", no),
        ("setp.eq.u32 q, t, 3; vote.sync.any.pred p, q, -1;", "loop1"),
        ("setp.eq.u32 q, t, 3; vote.sync.any.pred p, q, 0xFFFF;", no),
    ];
    check(&cases, |condition| {
        format!("{condition} @p bra out; shfl.sync.bfly.b32 c, t, 1, 31, -1;")
    });
}

#[test]
fn a_barrier_ahead_keeps_lanes_from_leaving() {
    let cases = [
        ("bar.sync 0;", "loop1"),
        ("setp.eq.u32 q, x, 0; @q bar.sync 0;", "single exit_before_collective"),
    ];
    check(&cases, |after| {
        format!("setp.gt.u32 p, t, 4; @p bra join; bar.warp.sync 31; join: {after}")
    });
}

#[test]
fn a_loop_that_looks_for_other_blocks_writes_polls() {
    let cases = [
        ("ld.volatile.global.u32 a, [at];", "loop1_polls"),
        ("ld.acquire.gpu.u32 a, [at];", "loop1_polls"),
        ("atom.global.cas.b32 a, [at], 0, 1;", "loop1_polls"),
        ("membar.gl; ld.global.u32 a, [at];", "loop1_polls"),
        ("multimem.ld_reduce.acquire.sys.global.add.u32 a, [at];", "single_polls block_state"),
        ("ld.volatile.shared.u32 a, [flag];", "loop1"),
        ("fence.proxy.async.shared::cta; ld.shared.u32 a, [flag];", "loop1"),
        ("atom.global.add.u32 b, [at], 1; ld.global.u32 a, [at];", "loop2"),
    ];
    check(&cases, |look| format!("again: {look} setp.eq.u32 p, a, 0; @p bra again;"));
}

#[test]
fn a_load_moves_ahead_only_if_nothing_before_it_matters() {
    let cases = [
        ("st.shared.u32 [flag], t; bar.sync 0;", "loop1 ahead"),
        ("setp.ge.u32 p, t, size; @p bra out;", "loop1 ahead"),
        ("st.global.u32 [in1], t;", "loop1"),
        ("st.u32 [in1], t;", "loop1"),
        ("setp.eq.u32 p, t, 0; @p bra join; red.global.add.u32 [in1], 1; join:", "loop1"),
        ("ld.shared.u32 b, [flag]; setp.eq.u32 p, b, 0; @p bra out;", "loop1"),
        ("add.u64 at, at, 4;", "loop1"),
        ("atom.shared.add.u32 b, [flag], 1;", "loop1 ahead"),
        ("atom.acquire.cta.shared.add.u32 b, [flag], 1;", "loop1"),
    ];
    check(&cases, |before| format!("{before} ld.global.u32 a, [at]; st.shared.u32 [large], a;"));
}

#[test]
fn blocks_do_not_overlap_where_that_could_change_a_result() {
    let cases = [
        ("fma.rn.f32 h, f, f, f;", "loop4"),
        ("mul.f32 g, f, f; add.f32 h, g, f;", "loop1"),
        ("div.approx.f32 g, f, f; add.f32 h, g, f;", "loop1"),
        ("ld.global.b16 g, [at+4]; st.global.b16 [at+8], g;", "loop1 ahead"),
        ("div.rn.f32 g, f, f; add.f32 h, g, f;", "loop4"),
        // The slot may index scratch memory.
        ("mov.u32 a, %warpid;", "loop1"),
    ];
    check(&cases, |work| format!("ld.global.f32 f, [at]; {work} st.global.f32 [at], h;"));
}

#[test]
fn each_interleaved_block_needs_shared_memory_of_its_own() {
    let cases = [
        ("st.shared.u32 [flag], a;", "loop4"),
        (".shared .b32 own; st.shared.u32 [own], a;", "loop4"),
        ("st.shared.u32 [medium], a;", "loop3"),
        ("st.shared.u32 [large], a;", "loop1 ahead"),
        ("st.shared.u32 [dynamic], a;", "loop1 ahead"),
        ("st.shared.u32 [flag], a; { .shared .b32 flag; st.shared.u32 [flag], a; }", "loop1 ahead"),
        ("st.shared.u32 medium[1], a;", "loop1 ahead"),
        (".local .b32 own; st.local.u32 [own], a;", "loop1 ahead"),
        ("st.volatile.shared.u32 [flag], a; ld.volatile.shared.u32 b, [flag];", "loop1 ahead"),
    ];
    check(&cases, |it| format!("ld.global.u32 a, [at]; {it}"));
}

#[test]
fn a_shared_variable_that_is_defined_after_its_kernel_is_copied_too() {
    let source = ".version 8.0 .target sm_90 .address_size 64 .extern .shared .b32 tile[256];
        .entry k(.param .u64 in) { .reg .b64 at; .reg .b32 a; ld.param.u64 at, [in];
        ld.global.u32 a, [at]; st.shared.u32 [tile], a; } .visible .shared .b32 tile[256];";
    let twin = partition::run(source, Options::default()).unwrap().additions.concat();
    assert!(twin.contains("loop4") && !twin.contains("tile"), "{twin}");
}

#[test]
fn a_loop_is_interleaved_if_it_waits_and_its_threads_meet_in_the_same_turn() {
    let (load, shuffle) = ("ld.global.u32 b, [at];", "shfl.sync.bfly.b32 c, t, 1, 31, -1;");
    let again = "setp.lt.u32 q, a, t; @q bra more;";
    let cases = [
        (&*format!("{load} {again}"), "loop2"),
        ("bar.sync 0;", "loop2"),
        (shuffle, "loop1 ahead"),
        (&load.repeat(3), "loop1 ahead"),
        (&format!("{load} {shuffle}"), "loop2"),
        (&format!("{load} setp.ge.u32 q, t, 32; @!q {shuffle} bar.sync 0;"), "loop2_warps"),
        (&format!("{load} setp.ge.u32 q, t, 16; @!q {shuffle} bar.sync 0;"), "loop1 ahead"),
        // Each thread meets the others equally often, but after turns of its own.
        (&format!("{load} {again} bar.sync 0;"), "loop1 ahead"),
        (&format!("{load} {again} {shuffle}"), "loop1 ahead"),
        (&format!("{load} activemask.b32 c;"), "loop1 ahead"),
        (&format!("{{ $smcc_probe_begin: {load} $smcc_probe_end: }}"), "loop1 ahead"),
    ];
    check(&cases, |turn| {
        format!(
            "ld.global.f32 f, [at]; mov.u32 a, 0; mov.u32 size, 0; more: add.u32 a, a, 1; {turn}
            add.u32 size, size, 1; setp.lt.u32 p, size, x; @p bra more;"
        )
    });
}

#[test]
fn a_worker_claims_little_where_the_data_decide_the_length_of_a_block() {
    let is_limited = |step: &str| {
        let source = format!(
            ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u32 n) {{
            .reg .b32 i, size; .reg .pred p; ld.param.u32 size, [n]; mov.u32 i, %ctaid.x;
            more: {step} setp.lt.u32 p, i, size; @p bra more; }}"
        );
        let twin = partition::run(&source, Options::default()).unwrap().additions.concat();
        twin.contains("min.u32 \t%smcc_a, %smcc_a, 2;")
    };
    let steps = ["mad.lo.u32 i, size, 2, i;", "mad.lo.u32 i, i, i, 3;", "ld.global.u32 i, [i];"];
    assert_eq!(steps.map(is_limited), [false, true, true]);
}

#[test]
fn interleaving_hides_no_constant_from_an_approximate_operation() {
    let cases = [
        ("mov.f32 g, 0f40400000;", "loop4"),
        ("mov.f32 g, 0f3F800000; mov.f32 g, 0f40400000;", "loop1 ahead"),
        ("setp.lt.f32 p, f, 1.0; mov.f32 g, f; @p bra out; mov.f32 g, 3.0;", "loop1 ahead"),
        ("mov.f32 h, f; mov.f32 h, 3.0; neg.f32 g, h;", "loop1 ahead"),
        // A masked load is no constant.
        ("setp.lt.u32 p, t, 9; mov.f32 g, 0.0; @p ld.global.f32 g, [at+4];", "loop4"),
        ("setp.lt.f32 p, f, 1.0; mov.f32 g, f; @p bra on; mov.f32 g, 3.0; on:", "loop4"),
    ];
    check(&cases, |set| format!("ld.global.f32 f, [at]; {set} ex2.approx.f32 h, g;"));
}

#[test]
fn no_twin_is_made_where_only_unrolling_tells_an_approximate_operations_operand() {
    let cases = [
        ("cvt.rn.f32.u32 g, a; setp.lt.u32 p, a, 1024;", "declined_rounding"),
        (".pragma \"nounroll\"; cvt.rn.f32.u32 g, a; setp.lt.u32 p, a, 1024;", "loop1"),
        ("cvt.rn.f32.u32 g, a; setp.lt.u32 p, a, size;", "loop1"),
        ("mov.f32 g, 3.0; setp.lt.u32 p, a, 1024;", "loop1"),
        // Only the first turn has a constant.
        ("neg.f32 g, f; ld.shared.f32 f, [flag]; setp.lt.u32 p, a, 8;", "declined_rounding"),
        ("ld.shared.f32 h, [flag]; add.f32 f, f, h; neg.f32 g, f; setp.lt.u32 p, a, 8;", "loop1"),
        ("add.u32 b, a, t; cvt.rn.f32.u32 g, b; setp.lt.u32 p, a, 1024;", "loop1"),
    ];
    check(&cases, |turn| {
        format!(
            "mov.u32 a, 0; mov.f32 f, 3.0; more: {turn} ex2.approx.f32 h, g; st.shared.f32 [large], h;
            add.u32 a, a, 1; @p bra more;"
        )
    });
}

#[test]
fn an_interleaved_load_stays_after_its_blocks_store() {
    let source = ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 in) {
        .reg .b64 at; .reg .b32 a; ld.param.u64 at, [in];
        st.global.u32 [at], 1; bra join; join: ld.global.nc.u32 a, [at]; st.global.u32 [at+4], a; }";
    let twin = partition::run(source, Options::default()).unwrap().additions.concat();
    assert!(twin.contains("loop4") && !twin.contains(".nc"), "{twin}");
}

#[test]
fn a_worker_waits_for_the_last_launch_and_does_not_start_the_next() {
    let statements = "griddepcontrol.launch_dependents; griddepcontrol.wait;";
    assert_eq!(verdict(&format!("{statements} ld.global.u32 a, [at];")), "loop1");
    let twin_of = |functions: &str, statements: &str| {
        let header = ".version 8.0 .target sm_90 .address_size 64";
        let source = format!("{header} {functions} .entry k() {{ {statements} }}");
        partition::run(&source, Options::default()).unwrap().additions.concat()
    };
    let twin = twin_of("", statements);
    assert!(twin.contains("griddepcontrol.wait") && !twin.contains("launch_dependents"), "{twin}");
    assert!(twin_of(&format!(".func f() {{ {statements} }}"), "call f;").contains("_single_"));
}

#[test]
fn a_kernel_that_knows_of_clusters_has_them_for_workers() {
    let twin = "single_clusters cluster";
    let cases = [
        ("mov.u32 a, %clusterid.y;", twin),
        ("mov.u32 a, %cluster_ctarank;", twin),
        ("barrier.cluster.arrive; barrier.cluster.wait;", twin),
        ("mapa.shared::cluster.u32 a, flag, 1;", twin),
        ("mov.v4.u32 {a, b, c, t}, %clusterid;", "declined_special_register"),
        ("clusterlaunchcontrol.try_cancel.async.b128 [a], [b];", "declined_cluster"),
    ];
    check(&cases, str::to_owned);
}

#[test]
fn a_twin_that_moves_registers_starts_with_as_many_as_its_original() {
    let is_limited = |statement: &str| {
        let source =
            format!(".version 8.0 .target sm_90a .address_size 64 .entry k() {{ {statement} }}");
        let registers = [("k".to_owned(), 152)].into();
        let options = Options { registers: Some(&registers), ..Options::default() };
        partition::run(&source, options).unwrap().additions.concat().contains(".maxnreg")
    };
    assert_eq!(["ret;", "setmaxnreg.inc.sync.aligned.u32 160;"].map(is_limited), [true, false]);
}

#[test]
fn parameters_have_the_room_that_the_version_of_ptx_gives() {
    let has_twin = |version: &str| {
        let source = format!(
            ".version {version} .target sm_90 .address_size 64 .entry k(.param .b8 p[4096]) {{}}"
        );
        partition::run(&source, Options::default()).unwrap().remarks[0].companion.contains("loop")
    };
    assert_eq!(["8.0", "8.1"].map(has_twin), [false, true]);
}

#[test]
fn optix_programs_are_left_alone() {
    let source = ".version 8.0 .target sm_90 .address_size 64 .entry __miss__sky() { ret; }";
    assert_eq!(partition::run(source, Options::default()).unwrap().additions.concat(), "");
}

#[test]
fn what_the_pass_does_not_know_is_declined() {
    let cases = [
        ("teleport.b32 a, t;", "declined_unknown_instruction"),
        ("mov.u32 a, %novel;", "declined_special_register"),
        ("bar.sync 1;", "single named_barrier"),
        ("bar.sync 0, 64;", "single named_barrier"),
        ("mbarrier.init.shared.b64 [flag], 1;", "single block_state"),
        ("mov.u32 a, %reserved_smem_offset_1;", "single block_state"),
    ];
    check(&cases, str::to_owned);
}

#[test]
fn a_kernel_that_could_tell_its_worker_grids_apart_is_declined() {
    let (read, no) = ("mov.u64 at, %gridid;", "declined_special_register");
    let in_probe = format!("{{ $smcc_probe_begin: {read} $smcc_probe_end: }}");
    let cases = [(read, no), ("mov.u64 at, %current_graph_exec;", no), (&in_probe, "loop1")];
    check(&cases, str::to_owned);
    let source = format!(
        ".version 8.0 .target sm_90 .address_size 64
        .func f() {{ .reg .b64 at; {read} }} .entry k() {{ call f; }}"
    );
    let rewrite = partition::run(&source, Options::default()).unwrap();
    assert_eq!(rewrite.remarks[0].companion, format!("k__smcc2_{no}"));
}

#[test]
fn an_index_is_replaced_only_as_a_plain_operand() {
    let no = "declined_special_register";
    let cases = [
        ("mov.b64 at, {%ctaid.x, %ctaid.y};", "loop1"),
        ("ld.global.u32 a, [%ctaid.x];", no),
        ("ld.global.u32 a, [at], %ctaid.x;", no),
        ("add.u32 a, t|%ctaid.x, 1;", no),
    ];
    check(&cases, |it| format!("{it} bar.sync 0;"));
}

#[test]
fn a_join_that_a_return_goes_around_keeps_a_twin_from_looping() {
    let parting =
        "again: .pragma \"nounroll\"; sub.u32 t, t, 1; setp.ne.u32 q, t, 0; @q bra again;";
    let cases = [
        ("setp.eq.u32 p, x, 2; @p bra out;", "single shared_join"),
        ("setp.eq.u32 p, x, 2; @p ret;", "single shared_join"),
        ("mov.u32 t, 7;", "loop1"),
    ];
    check(&cases, |otherwise| {
        format!(
            "setp.gt.u32 p, x, 9; @p bra otherwise; setp.eq.u32 q, t, 0; @q bra join; {parting}
            bra join; otherwise: {otherwise} join: vote.sync.ballot.b32 a, q, -1;
            setp.eq.u32 p, x, 1; @p bra out; st.global.u32 [at], a;"
        )
    });
}

#[test]
fn vectors_need_neighbouring_elements_and_arithmetic_that_ptxas_sees_as_before() {
    let (yes, no) = ("loop4 vectors", "loop4");
    let cases = [
        ("ld.global.f32 g, [own];", yes),
        ("ld.global.f32 g, [own+-16];", yes),
        ("ld.global.f32 g, [own+0x20];", yes),
        ("ld.global.f32 g, [own+4];", no),
        ("ld.global.f32 g, [own+0144];", no),
        ("ld.global.f32 {g}, [own];", no),
        ("ld.global.f32 g, [at];", yes),
        ("ldu.global.f32 g, [at];", no),
        // The twin has a barrier after each step, which a warp must not skip.
        ("ld.global.f32 g, [own]; isspacep.shared p, own;", no),
        ("ld.global.f32 g, [own]; mov.u32 b, %tid.y;", yes),
        ("ld.global.f32 g, [own]; mov.u32 b, %tid.r;", no),
        // ptxas would know `b` in each copy.
        ("ld.global.f32 f, [own]; and.b32 b, t, 1; mov.f32 g, f;", yes),
        (
            "ld.global.f32 f, [own]; and.b32 b, t, 1; setp.eq.u32 p, b, 0; selp.f32 g, f, 1.0, p;",
            no,
        ),
        ("ld.global.f32 f, [own]; and.b32 b, t, 3; cvt.rn.f32.u32 h, b; sin.approx.f32 g, h;", no),
    ];
    check(&cases, |load| {
        format!(
            ".reg .b64 own; mad.lo.u32 a, x, size, t; mad.wide.u32 own, a, 4, in1; {load}
            st.global.f32 [own], g;"
        )
    });
}
