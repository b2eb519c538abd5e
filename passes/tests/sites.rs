//! What the hook pass makes of single instructions, and what the detach pass makes of variables.

use std::collections::HashMap;
use std::sync::Arc;

use smcc_abi::probe::{Hook, Probed, Space};
use smcc_passes::detach;
use smcc_passes::hook::{self, Attachment, Input, Probes, Shape, Snippet};

const HEADER: &str = ".version 8.7 .target sm_90a .address_size 64";

/// A program whose code says what it was specialised for.
struct Teller([Attachment; 1]);

impl Teller {
    fn at(hook: Hook) -> Self {
        Self([Attachment { name: "teller".into(), hook, kernels: Vec::new() }])
    }
}

impl Probes for Teller {
    fn identity(&self) -> u64 {
        0
    }

    fn arenas(&self) -> usize {
        0
    }

    fn attachments(&self) -> &[Attachment] {
        &self.0
    }

    fn snippet(&self, _: usize, Shape { access, size, .. }: Shape) -> Arc<Snippet> {
        let access = access.map(|(space, operation)| format!("{space:?} {operation:?} "));
        let size = size.map_or("some".into(), |it| it.to_string());
        let code =
            format!("\t{{ // TOLD {}{size}\n\tbra on; on:\n\t}}\n", access.unwrap_or_default());
        Arc::new(Snippet {
            code,
            inputs: vec![Input::Address, Input::Detail],
            ..Snippet::default()
        })
    }
}

/// Gives the whole module, with the copy of its one kernel.
fn probe(hook: Hook, declarations: &str, statements: &str) -> (String, Probed) {
    let source = format!(
        "{HEADER}\n{declarations}\n.entry k(.param .u64 in) {{
        .reg .b32 a, b, c, d, s; .reg .b64 g, h; .reg .f32 x, y; .reg .pred p;
        ld.param.u64 g, [in]; mov.u32 a, %tid.x; setp.eq.u32 p, a, 0;\n{statements}\nret; }}"
    );
    let mut rewrite = hook::run(&source, &Teller::at(hook), hook::Options::default()).unwrap();
    (source + &rewrite.additions.concat(), rewrite.manifest.kernels.remove(0))
}

/// What follows each `mark` in a line.
fn after<'t>(text: &'t str, mark: &str) -> Vec<&'t str> {
    text.lines().filter_map(|it| Some(it.split_once(mark)?.1)).collect()
}

#[test]
fn each_form_of_access_has_its_space_and_size() {
    for (statement, expected) in [
        ("ld.global.nc.v4.u32 {a, b, c, d}, [g+16];", "Global Load 16"),
        ("st.volatile.shared::cta.u16 [s], a;", "Shared Store 2"),
        ("red.add.noftz.f16x2 [g], a;", "Global Atomic 4, Shared Atomic 4"),
        ("cp.async.cg.shared.global [s], [g], 16;", "Global Load 16, Shared Store 16"),
        ("cp.async.ca.shared.global [s], [g], 8, a;", "Global Load some, Shared Store 8"),
        ("cp.async.ca.shared.global [s], [g], 8, 0;", "Shared Store 8"),
        (
            "cp.async.ca.shared.global.L2::cache_hint [s], [g], 4, h;",
            "Global Load 4, Shared Store 4",
        ),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [g], [s], a;",
            "Shared Load some, Global Store some",
        ),
        (
            "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [g], [s], 64;",
            "Shared Load 64, Global Atomic 64",
        ),
        (
            "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [g, {a}], [s];",
            "Shared Load 0, Global Store 0",
        ),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {a, b}, [s];", "Shared Load 16"),
        (
            "wmma.store.d.sync.aligned.row.m16n16k16.global.f16 [g], {a, b, c, d}, 16;",
            "Global Store 16",
        ),
        ("ld.local.u32 a, [g]; ld.const.u32 a, [g]; prefetch.global.L2 [g];", ""),
        ("cvta.local.u64 h, g; st.u32 [h+4], a;", ""),
        ("cvta.local.u64 h, g; @p mov.u64 h, g; st.u32 [h], a;", "Global Store 4, Shared Store 4"),
        ("cp.async.commit_group; mbarrier.init.shared.b64 [s], 1;", ""),
        ("cp.async.mbarrier.arrive.shared.b64 [s];", ""),
    ] {
        let (text, listing) = probe(Hook::Access(None), "", statement);
        assert_eq!(after(&text, "TOLD ").join(", "), expected, "{statement}");
        assert_eq!(
            listing.omissions.len(),
            usize::from(statement.contains("tensor")),
            "{statement}"
        );
    }
    let (_, listing) = probe(Hook::Access(None), "", "tex.1d.v4.u32.s32 {a, b, c, d}, [g, {a}];");
    assert_eq!(listing.omissions, ["the memory that `tex` touches is not seen"]);
}

#[test]
fn a_generic_address_of_a_constant_or_a_parameter_is_not_global() {
    let (text, _) =
        probe(Hook::Access(Some(Space::Global)), "", "cvta.param.u64 h, in; ld.u32 a, [h];");
    let tests = text.split("isspacep.").skip(1).map(|it| it.split_whitespace().collect::<Vec<_>>());
    let required = Vec::from_iter(tests.map(|words| (words[0], words[3])));
    assert_eq!(required, [("global", "mov.pred"), ("const", "not.pred"), ("param", "not.pred")]);
}

#[test]
fn a_thread_has_its_share_of_a_matrix_product() {
    for (statement, operations) in [
        (
            "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {a, b}, {a, b}, {c}, {a, b};",
            2 * 16 * 8 * 8 / 32,
        ),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {a, b}, g, h, p, 1, 1, 0, 0;",
            2 * 64 * 8 * 16 / 128,
        ),
    ] {
        let (text, _) = probe(Hook::Tensor, "", statement);
        assert_eq!(after(&text, "%smcc_in_detail, "), [format!("{operations};")], "{statement}");
    }
}

#[test]
fn an_opcode_is_named_with_any_of_its_modifiers() {
    let statements =
        "ld.shared::cta.v2.u32 {a, b}, [s]; ld.global.u32 a, [g]; ldu.global.u32 a, [g];";
    for (pattern, count) in [("ld", 3), ("ld.shared", 1), ("ld.u32.global", 1), ("ld.v4", 0)] {
        let (text, _) = probe(Hook::Opcode(pattern.into()), "", statements);
        assert_eq!(after(&text, "TOLD ").len(), count, "{pattern}");
    }
}

#[test]
fn no_probe_parts_a_sum_from_the_product_that_it_is_pinned_to() {
    let statements =
        "ld.global.f32 y, [g]; mul.f32 x, y, y; add.f32 x, x, y; st.global.f32 [g], x;";
    let (text, _) = probe(Hook::Opcode("add".into()), "", statements);
    let [probe, product, sum] = ["TOLD", "mul.f32", "add.f32"].map(|it| text.rfind(it).unwrap());
    assert!(probe < product && product < sum, "{text}");
}

#[test]
fn a_copy_that_calls_what_is_not_probed_has_a_limit_if_ptxas_clones_its_callees() {
    for (target, is_whole, has_limit) in
        [("sm_90", true, true), ("sm_90", false, false), ("sm_90, debug", true, false)]
    {
        let source = format!(
            ".version 8.0\n.target {target}\n.address_size 64
            .func again() {{ call again; }} .entry k() {{ call again; }}"
        );
        let options = hook::Options { is_whole, ..Default::default() };
        let copy =
            hook::run(&source, &Teller::at(Hook::Entry), options).unwrap().additions.concat();
        assert_eq!(copy.contains(".maxnreg 64"), has_limit, "{copy}");
    }
}

#[test]
fn a_copy_launches_with_any_block_that_its_original_can() {
    let polls = ".reg .b32 a; ld.volatile.global.u32 a, [0];";
    for (directives, statements, registers, expected) in [
        ("", "", None, ".maxnreg 64"),
        ("", "", Some(20), ".maxntid 1024, 1, 1"),
        ("", "", Some(100), ".maxnreg 128"),
        ("", polls, Some(20), ".maxnreg 32"),
        (".maxnreg 200", "", Some(60), ".maxnreg 64"),
        (".maxntid 256", "", Some(20), ".maxntid 256"),
        (".maxntid 256", polls, Some(60), ".maxntid 256 .maxnreg 64"),
    ] {
        let source = format!("{HEADER} .entry k() {directives} {{ {statements} }}");
        let registers = HashMap::from_iter(registers.map(|it| ("k".to_owned(), it)));
        let options = hook::Options { registers: Some(&registers), ..Default::default() };
        let copy =
            hook::run(&source, &Teller::at(Hook::Entry), options).unwrap().additions.concat();
        let between = copy.split([')', '{']).nth(1).unwrap();
        assert_eq!(Vec::from_iter(between.split_whitespace()).join(" "), expected, "{source}");
    }
}

#[test]
fn a_section_names_kernels_as_the_linker_or_the_source_does() {
    let (plain, template) = ("_Z5scalePf", "_ZN2nn5scaleIfEEvPT_");
    for (name, expected) in [
        (plain, [true, false]),
        ("scale", [true, false]),
        ("sca", [false, false]),
        ("nn::scale", [false, true]),
        ("nn::scale<float>", [false, true]),
        ("nn::scale<int>", [false, false]),
    ] {
        assert_eq!(
            [plain, template].map(|it| hook::is_for(&[name.into()], it)),
            expected,
            "{name}"
        );
    }
}

#[test]
fn what_two_modules_cannot_share_is_refused() {
    for (declarations, statements, expected) in [
        (".global .u32 v, unused;", "mov.u64 h, v+4;", "v"),
        (".extern .const .u32 v[4];", "ld.const.u32 a, [v+8];", "v"),
        (".global .b8 $str[1] = {0};", "cvta.global.u64 h, $str;", ""),
        (".global .u32 in;", "", ""),
        (".global .u32 v; .func f() { red.global.add.u32 [v], 1; ret; }", "call f;", "v"),
        (".const .u32 v; .global .u64 w = generic(v);", "ld.const.u32 a, [v];", "v"),
        (".const .u32 v; .global .u64 w = v;", "ld.const.u32 a, [h];", "[constant_pointer]"),
        ("", "isspacep.const p, g;", "[constant_pointer]"),
        (".const .u32 v;", "mov.u32 a, v;", "[variable_operand]"),
        (".global .u32 v[4];", "mov.u64 h, v[1];", "[variable_operand]"),
        (".func f() { ret; }", "mov.u64 h, f;", "[function_pointer]"),
        (".func f() { .global .u32 v; ret; }", "call f;", "[private_variable]"),
        (".extern .shared .u32 v;", "ld.shared.u32 a, [v];", "[external_symbol]"),
        (".global .texref v;", "tex.1d.v4.u32.s32 {a, b, c, d}, [v, {a}];", "[opaque_variable]"),
    ] {
        let detached = detach::run(&probe(Hook::Entry, declarations, statements).0).unwrap();
        let reason = detached.left_out.first().and_then(|it| it.1.rsplit(' ').next());
        assert_eq!(
            reason.unwrap_or(&detached.variables.join(" ")),
            expected,
            "{declarations} {statements}"
        );
        assert_eq!(detached.text.matches(".entry").count(), usize::from(reason.is_none()));
    }
}
