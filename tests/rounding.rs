//! Twins and probed copies fuse the products and sums that their originals do, and no others.

use std::collections::BTreeMap;

use smcc_abi::companion::{Companion, Decline};
use smcc_passes::probe::Instrumented;

use crate::hooks::{instrument, load};
use crate::support::{Folder, Run, fixture};

/// The fixture with some probe's copies, and with twins of all.
fn instrumented(probe: &str, is_double: bool) -> Instrumented {
    let text = std::fs::read_to_string(fixture("toolchain/rounding.ptx")).unwrap();
    let (both, single) = text.split_once("// Single precision only.").unwrap();
    let text = if is_double { both.replace("f32", "f64") } else { both.to_owned() + single };
    instrument(&text, &[load(probe)])
}

/// For each kernel, how many fused multiply-adds it has.
fn fusions(ptx: &str, options: &str) -> BTreeMap<String, usize> {
    count(ptx, options, &["FFMA", "DFMA"])
}

fn count(ptx: &str, options: &str, opcodes: &[&str]) -> BTreeMap<String, usize> {
    let folder = Folder::new();
    folder.write("in.ptx", ptx);
    folder.command("ptxas", &format!("{options} in.ptx -o out.cubin")).succeed();
    let listing = folder.command("cuobjdump", "-sass out.cubin").succeed().stdout;
    let functions = listing.split("Function : ").skip(1).filter_map(|it| it.split_once('\n'));
    let count = |code: &str| opcodes.iter().map(|it| code.matches(it).count()).sum();
    functions.map(|(name, code)| (name.trim().to_owned(), count(code))).collect()
}

#[test]
fn a_copy_fuses_what_its_original_does() {
    for (probe, is_double, gpu) in [
        ("memtrace", false, "sm_90"),
        ("coalescing", true, "sm_75"),
        ("divergence", false, "sm_120"),
    ] {
        let fusions = fusions(&instrumented(probe, is_double).text, &format!("-arch={gpu}"));
        let mut checked = 0;
        for (name, &count) in fusions.iter().filter(|it| !it.0.starts_with("doubt_")) {
            assert!(!name.contains("declined"), "{name}");
            assert_eq!(count.to_string(), name[1..2], "{name} for {gpu}");
            checked += usize::from(name.starts_with("f1_beside"));
        }
        assert_eq!(checked, 4, "the original, its copy and their twins");
    }
}

#[test]
fn a_packed_product_with_one_use_does_not_go_first() {
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k(.param .u64 in) {
        .reg .b32 a, b, c, d, p, q, x, y; .reg .b64 at; ld.param.u64 at, [in];
        ld.global.v4.b32 {a, b, c, d}, [at]; mul.f16x2 p, a, b; mul.f16x2 q, c, d;
        add.f16x2 y, p, c; sub.f16x2 x, p, q; st.global.v2.b32 [at], {x, y}; ret; }";
    let text = instrument(ptx, &[load("bytes")]).text;
    assert_eq!(Vec::from_iter(count(&text, "-arch=sm_75", &["HFMA2"]).into_values()), [2; 4]);
}

#[test]
fn a_copy_fuses_nothing_where_ptxas_is_told_not_to() {
    let made = instrumented("blocks", false);
    for option in ["--fmad=false", "-O0"] {
        let fusions = fusions(&made.text, &format!("-arch=sm_90 {option}"));
        let beside = fusions.iter().filter(|it| it.0.starts_with("f1_beside"));
        assert_eq!(Vec::from_iter(beside.map(|it| *it.1)), [0; 4], "{option}");
    }
}

#[test]
fn a_kernel_whose_rounding_is_in_doubt_has_no_copy() {
    let Instrumented { manifest, remarks, .. } = instrumented("bytes", false);
    assert!(manifest.kernels.iter().any(|it| it.kernel.starts_with("doubt_")));
    for (probed, remark) in manifest.kernels.into_iter().zip(remarks) {
        let is_refused = probed.entry.is_err_and(|it| it.ends_with("[rounding]"));
        let is_declined =
            remark.companion == Companion::Declined(Decline::Rounding).name(&probed.kernel);
        assert_eq!(
            [is_refused, is_declined],
            [probed.kernel.starts_with("doubt_"); 2],
            "{}",
            probed.kernel
        );
    }
}
