//! `smcc rewrite`.

use serde_json::json;

use crate::support::{Folder, Run, SMCC, fixture};

fn with_fixtures() -> Folder {
    let folder = Folder::new();
    for name in ["add.ptx", "protocol.ptx", "triton_matmul.ptx"] {
        std::fs::copy(fixture("ptx").join(name), folder.path(name)).unwrap();
    }
    folder
}

#[test]
fn with_no_pass_the_input_comes_back_byte_for_byte() {
    let folder = with_fixtures();
    let output = folder.command(SMCC, "rewrite --passes none triton_matmul.ptx").succeed().stdout;
    assert!(output == folder.read("triton_matmul.ptx"));
}

#[test]
fn output_does_not_depend_on_the_number_of_threads() {
    let folder = with_fixtures();
    let on = |threads| {
        folder
            .command(SMCC, "rewrite protocol.ptx")
            .env("RAYON_NUM_THREADS", threads)
            .succeed()
            .stdout
    };
    assert!(on("1") == on("7"));
}

#[test]
fn many_files_and_chosen_kernels_are_reported() {
    let folder = with_fixtures();
    folder
        .command(
            SMCC,
            "rewrite add.ptx protocol.ptx --out-dir out --kernel ^(add|single)$ --report r.json",
        )
        .succeed();
    let report: serde_json::Value = serde_json::from_str(&folder.read("r.json")).unwrap();
    let twin = |parameters, width| json!({"parameters": parameters, "width": width, "needs_whole_warps": false, "polls": false, "clusters": false});
    let expected = json!([
        {"input": "add.ptx", "probed": [], "kernels": [
            {"kernel": "add", "companion": "add__smcc2_loop4_p3", "outcome": "loop", "width": 4,
             "twin": twin(3, 4)}]},
        {"input": "protocol.ptx", "probed": [], "kernels": [
            {"kernel": "single", "companion": "single__smcc2_single_p1", "outcome": "single",
             "reason": "exit_before_barrier", "twin": twin(1, 0)}]},
    ]);
    assert_eq!((&report["format"], &report["files"]), (&json!(1), &expected));
    assert_eq!(folder.read("out/protocol.ptx").matches(".entry").count(), 9);
}

#[test]
fn probes_that_are_there_are_not_doubled() {
    let folder = with_fixtures();
    let once = folder.command(SMCC, "rewrite add.ptx --probe bytes").succeed().stdout;
    folder.write("once.ptx", &once);
    assert_eq!(once.matches(".entry").count(), 4);
    assert!(folder.command(SMCC, "rewrite once.ptx --probe bytes").succeed().stdout == once);
}

#[test]
fn files_as_people_save_them_get_the_same_twins() {
    let folder = with_fixtures();
    let clean = folder.read("add.ptx");
    let twin_of = |source: &str| {
        folder.write("in.ptx", source);
        let input = std::fs::File::open(folder.path("in.ptx")).unwrap();
        folder.command(SMCC, "rewrite - -o out.ptx").stdin(input).succeed();
        folder.command("ptxas", "-arch=sm_80 out.ptx").succeed();
        folder.read("out.ptx").split_once("add__smcc").unwrap().1.replace('\r', "")
    };
    let variants = [
        clean.replace('\n', "\r\n"),
        format!("\u{FEFF}{clean}"),
        format!("{clean}\0"),
        format!("{clean}\0\r\n"),
        format!("{clean}// no final newline"),
    ];
    variants.iter().for_each(|variant| assert!(twin_of(variant) == twin_of(&clean), "{variant}"));
}

#[test]
fn bad_input_is_named_and_loses_nothing() {
    let folder = with_fixtures();
    let add = folder.read("add.ptx");
    folder.write("cut.ptx", &add[..add.len() - 10]);
    folder.write("typo.ptx", add.replace("%past, %i, %n;", "%past, %i %n;"));
    folder.write("binary.ptx", b"\x7FELF\xFF\xFE");
    folder.write("hole.ptx", format!("{add}\0{add}"));
    folder.write("out.ptx", "earlier");
    for (words, error) in [
        ("cut.ptx", "cut.ptx:7:1: this `{` is never closed"),
        ("typo.ptx", "typo.ptx:19:25: expected `,` or `;`, found `%n`"),
        ("binary.ptx", "cannot read binary.ptx as PTX text"),
        ("hole.ptx", "cannot read hole.ptx as PTX text: it is binary, with a NUL at byte"),
        ("missing.ptx", "cannot read missing.ptx"),
        ("add.ptx protocol.ptx", "several inputs need --out-dir"),
    ] {
        let ended = folder.command(SMCC, &format!("rewrite {words} -o out.ptx")).end();
        assert!(ended.stderr.starts_with(&format!("smcc: error: {error}")), "{}", ended.stderr);
        assert_eq!((ended.status.code(), &*folder.read("out.ptx")), (Some(1), "earlier"));
    }
}

#[test]
fn names_that_start_as_special_registers_do_are_none() {
    let folder = Folder::new();
    let mut smcc = folder.command(SMCC, "rewrite --probe bytes --probe blocks -o k.ptx");
    let said = smcc.arg(fixture("toolchain/percent_names.ptx")).succeed().stderr;
    assert_eq!((said.matches(": twin, looping").count(), said.lines().count()), (4, 4), "{said}");
    folder.command("ptxas", "-arch=sm_80 k.ptx").succeed();
}

#[test]
fn a_probe_is_compiled_by_a_numbered_clang_and_told_how_much_it_can_print() {
    let folder = Folder::new();
    std::os::unix::fs::symlink(std::env::var("CLANG").unwrap(), folder.path("clang-22")).unwrap();
    let rewrite = |call: &str| {
        let program = format!("SEC(\"smcc/entry\") int say(void* at) {{ {call}; return 0; }}");
        folder.write("say.bpf.c", format!("#include <smcc.h>\n{program}"));
        let mut smcc = folder.command(SMCC, "rewrite --probe say.bpf.c -o k.ptx");
        smcc.arg(fixture("ptx/add.ptx")).env_remove("CLANG").env("PATH", folder.path("")).end()
    };
    for call in [r#"bpf_printk("none")"#, r#"bpf_printk("%u %u %u", 1, 2, 3)"#] {
        assert!(rewrite(call).status.success(), "{call}");
    }
    // The second is how libbpf prints four.
    for call in [r#"bpf_printk("%u %u %u %u", 1, 2, 3, 4)"#, "((long (*)(void))177)()"] {
        let said = rewrite(call).stderr;
        assert!(said.contains("at most 3"), "{said}");
    }
}

#[test]
fn many_remarks_are_summed_up_unless_they_are_asked_for() {
    let folder = Folder::new();
    let kernels = String::from_iter((0..30).map(|it| format!(".entry k{it}() {{ ret; }}\n")));
    let odd = ".entry odd() { .reg .b64 id; mov.u64 id, %gridid; }";
    folder.write("k.ptx", format!(".version 8.0 .target sm_90 .address_size 64\n{odd}{kernels}"));
    let said =
        |words: &str| folder.command(SMCC, &format!("rewrite k.ptx {words}")).succeed().stderr;
    let (brief, each) = (said(""), said("--remarks"));
    let [common, rare, advice] = Vec::from_iter(brief.lines())[..] else { panic!("{brief}") };
    assert_eq!(common, "smcc: remark: 30 kernels: twin, looping over blocks");
    assert_eq!((each.lines().next(), each.lines().count()), (Some(rare), 31));
    assert!(advice.contains("--remarks"));
}
