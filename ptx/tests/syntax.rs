//! The parser loses nothing, and says where input goes wrong.

use smcc_ptx::{Body, Class, Edits, FlowGraph, Meaning, Module, ParseError, Space, Span};

const HEADER: &str = ".version 8.0\n.target sm_90a, debug\n.address_size 64\n";

fn parse_all(source: &str) -> Result<(), ParseError> {
    let module = Module::parse(source)?;
    module.functions().try_for_each(|it| Body::parse(&module, it).map(drop))
}

fn with_body<T>(statements: &str, read: impl Fn(&Body<'_>) -> T) -> T {
    let source = format!("{HEADER}.entry k() {{ {statements} }}");
    let module = Module::parse(&source).unwrap();
    read(&Body::parse(&module, module.kernels().next().unwrap()).unwrap())
}

fn fixtures() -> impl Iterator<Item = String> {
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/ptx")).unwrap();
    folder.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
}

#[test]
fn items_cover_all_but_space_and_comments() {
    for source in fixtures() {
        parse_all(&source).unwrap();
        let (mut edits, mut rest) = (Edits::default(), String::new());
        Module::parse(&source).unwrap().items.iter().for_each(|(span, _)| edits.remove(*span));
        edits.apply(&source, Span { start: 0, end: source.len() as u32 }, &mut rest);
        assert!(
            rest.lines().map(str::trim).all(|it| it.is_empty() || it.starts_with("//")),
            "{rest}"
        );
    }
}

#[test]
fn damaged_input_never_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for source in fixtures().filter(|it| it.len() < 4000) {
        for _ in 0..300 {
            let (at, mut damaged) = (rng.usize(..source.len()), source.clone());
            let end = (at + rng.usize(..8)).min(source.len());
            damaged.replace_range(
                at..end,
                rng.choice(["", "{", "}", "\"", "/*", "@", ";", "é", "<", ":"]).unwrap(),
            );
            refused += usize::from(parse_all(&damaged).is_err());
        }
    }
    assert!(refused > 300, "only {refused} were refused");
}

#[test]
fn errors_have_a_line_and_a_column() {
    for (text, error) in [
        (".entry k() {\n  bra nowhere;\n}", "5:7: no label is named `nowhere`"),
        (".entry k() {\n  @%p ret;\n}", "5:4: expected a declared predicate, found `%p`"),
        (".entry k() {\n  ret\n}", "6:1: expected `;`, found the end of the input"),
        (".entry k() { /* é */ ld.u32 a, [b; }", "4:34: expected a closing bracket, found `;`"),
        (
            ".entry k() { .reg .b32 %r<99999999>; }",
            "4:14: a function is limited to 16777216 registers",
        ),
        (".global .u32 a /* /*", "4:16: expected `;`, found a comment that never ends"),
        (".visible .entry k()", "4:20: expected `{`, found the end of the input"),
        (".address_size 6", "4:15: expected 32 or 64, found `6`"),
        ("stray", "4:1: expected a directive, found `stray`"),
    ] {
        assert_eq!(parse_all(&format!("{HEADER}{text}")).unwrap_err().to_string(), error);
    }
}

#[test]
fn braces_in_comments_and_strings_close_nothing() {
    let statements = "// }\n /* } */ .pragma \"}\"; { ret; } exit;";
    assert_eq!(with_body(statements, |body| body.instructions.len()), 2);
}

#[test]
fn inner_scopes_shadow_registers_and_labels() {
    let statements = ".reg .b32 r<3>; mov.b32 r1, 0; bra again;
        { .reg .b32 r1; again: mov.b32 r1, r2; bra again; }
        again: mov.b32 r1, 0;";
    with_body(statements, |body| {
        let written = body.instructions.iter().flat_map(|it| body.writes(it));
        assert_eq!(Vec::from_iter(written.map(|it| it.index())), [1, 3, 1]);
        assert_eq!(FlowGraph::new(body).forward_order(), [0, 2, 3]);
    });
}

#[test]
fn cycles_are_found_through_branch_tables() {
    let statements = ".reg .b32 i; table: .branchtargets back, on;
        mov.b32 i, 0; back: add.u32 i, i, 1; brx.idx i, table; on: ret;";
    assert_eq!(
        with_body(statements, |body| FlowGraph::new(body).cyclic_nodes().to_vec()),
        [false, true, false, false]
    );
}

#[test]
fn modifiers_may_be_spaced() {
    with_body(".reg .b32 r; ld .volatile /* x */ .global.b32 r, [0]; bar .warp.sync -1;", |body| {
        assert!(body.instructions[0].opcode.observes_other_threads());
        assert_eq!(body.instructions[1].opcode.class, Class::Collective);
    });
}

/// ptxas takes each of these.
#[test]
fn rare_forms_are_read() {
    for text in [
        "# 1 \"a.ptx\" 1 3\n.entry k() {\n#line 5 \"}.cu\"\nret; }",
        ".file 1 \"C:\\a\\\"\n.entry k() { .pragma \"a\\\"; }\x1A",
        ".extern .func f()\n.extern .func g() .noreturn\n.entry k() {}",
        ".global .u32 a[WARP_SZ]; .entry k() { .reg .b32 r; mov.b32 r, 7 % 3; /***/ /*/}*/ }",
    ] {
        let source = format!("{HEADER}{text}");
        assert_eq!(parse_all(&source), Ok(()), "{text}");
        assert_eq!(Module::parse(&source).unwrap().kernels().count(), 1, "{text}");
    }
    let source = ".version 8.0 .target compute_90 .align 16 .shared .b8 tile[64];";
    let module = Module::parse(source).unwrap();
    let tile = module.variables().map(|it| (it.space, it.align, it.bytes)).next();
    assert_eq!((module.architecture, tile), (90, Some((Space::Shared, 16, 64))));

    let table = ".reg .b32 i; t: .branchtargets L<2>, M; brx.idx i, t; M: ret; L1: ret; L0: ret;";
    assert_eq!(with_body(table, |body| Vec::from_iter(body.targets(0))), [3, 2, 1]);
}

#[test]
fn an_address_is_read_in_any_of_its_forms() {
    with_body(".reg .b64 a, v; st.global.u64 table[a], v; ld.u64 v, [a+8].unified;", |body| {
        let [store, load] = &body.instructions[..] else { panic!() };
        assert_eq!((body.reads(store).count(), body.writes(store).count()), (2, 0));
        let offset = |it, at: usize| body.base_and_offset(&body.operands(it)[at]).map(|it| it.1);
        assert_eq!((offset(store, 0), offset(load, 1)), (None, Some("8")));
    });
    for address in ["[a+,8]", "[a+8 // bytes\n]"] {
        with_body(&format!(".reg .b64 a; st.u64 {address}, a;"), |body| {
            assert!(body.base_and_offset(&body.operands(&body.instructions[0])[0]).is_none());
        });
    }
}

#[test]
fn a_variable_hides_a_special_register_only_in_its_scope() {
    let statements =
        ".reg .b32 r; { .local .u32 %laneid; mov.u32 r, %laneid; } mov.u32 r, %laneid;";
    let meanings = with_body(statements, |body| {
        Vec::from_iter(body.instructions.iter().map(|it| body.inputs(it)[0].meaning))
    });
    assert_eq!(meanings, [Meaning::Symbol, Meaning::Special]);
}
