//! What the pass says of each kernel, and what the real ptxas makes of its twins.

use serde_json::{Value, json};

use super::{KINDS, SOURCE};
use crate::support::{Folder, Run, SMCC, fixture};

/// Returns the remarks, and what ptxas says of the result.
fn rewrite(folder: &Folder, file: &str, architecture: &str) -> (String, String) {
    let remarks =
        folder.command(SMCC, &format!("rewrite --passes yield {file} -o once.ptx")).succeed();
    let twice = folder.command(SMCC, "rewrite --passes yield once.ptx").succeed().stdout;
    assert!(twice == folder.read("once.ptx"), "{file}: rewriting again changed it");
    let ptxas = folder.command("ptxas", &format!("-v -arch={architecture} once.ptx")).succeed();
    (remarks.stderr, ptxas.stderr)
}

#[test]
fn each_verdict_is_a_remark() {
    let folder = Folder::new();
    folder.write("kernels.ptx", &*SOURCE);
    let (remarks, _) = rewrite(&folder, "kernels.ptx", "sm_90");
    crate::snapshots::assert_snapshot("yield_points".as_ref(), &remarks);

    // A module that has twins gets the same yielding ones.
    folder.command(SMCC, "rewrite kernels.ptx -o twins.ptx").succeed();
    folder
        .command(SMCC, "rewrite --passes yield twins.ptx -o both.ptx --report both.json")
        .succeed();
    assert_eq!(folder.read("both.ptx").len(), folder.read("once.ptx").len());
    let manifest: Value = folder.read("both.json").parse().unwrap();
    let tiled = &manifest["files"][0]["kernels"][1];
    assert_eq!((&tiled["outcome"], &tiled["yield_points"]["loops"]), (&json!("kept"), &json!(1)));
    assert_eq!(tiled["yielding_twin"]["shared_bytes"], 256);
}

#[test]
fn unusual_ptx_is_declined_or_assembles() {
    let folder = Folder::new();
    std::fs::copy(fixture("yielding/unusual.ptx"), folder.path("unusual.ptx")).unwrap();
    let (remarks, _) = rewrite(&folder, "unusual.ptx", "sm_90");
    crate::snapshots::assert_snapshot("yield_points_in_unusual_ptx".as_ref(), &remarks);
    let ptx = folder.read("once.ptx");
    let (_, twin) = ptx.split_once("promises_uniformity__smcc2_yielding").unwrap();
    assert!(twin.contains("@%more bra \t$smcc_foot_1;"));
    for (kernel, turn) in
        [("carries_in_a_scope", ".b32 \t%carried;"), ("carries_a_constant", "sin.approx")]
    {
        let (_, twin) = ptx.split_once(&format!("{kernel}__smcc2_yielding")).unwrap();
        let twin = twin.split(".entry").next().unwrap();
        assert_eq!(twin.matches(turn).count(), 1, "{twin}");
    }
}

#[test]
fn tritons_products_and_attention_yield_and_keep_their_wgmma_in_flight() {
    let folder = Folder::new();
    let mut python = folder.command("python3", "");
    python
        .arg(fixture("frameworks/triton_loops.py"))
        .env("TRITON_CACHE_DIR", folder.path("cache"))
        .succeed();
    for (kernel, verdict) in [
        ("product", "; yield points in 1 loop\n"),
        ("persistent_product", "; yield points in 2 loops\n"),
        ("product_by_tma", "; yield points in 1 loop; no yield point in 2 loops"),
        ("attention", "; yield points in 1 loop\n"),
    ] {
        let (remarks, ptxas) = rewrite(&folder, &format!("{kernel}.ptx"), "sm_90a");
        assert!(remarks.contains(verdict), "{remarks}");
        assert!(!ptxas.contains("Performance Loss"), "{ptxas}");
    }
}

#[test]
fn a_build_adds_them_only_when_asked_and_for_any_target() {
    let folder = Folder::new();
    for (flags, has_them) in [
        ("-arch=sm_90", false),
        ("-arch=sm_90 --smcc-yield-points -lineinfo", true),
        ("-arch=sm_80 --smcc-yield-points -rdc=true", true),
        ("-arch=sm_120 --smcc-yield-points", true),
    ] {
        let flags = format!("{flags} -w -cubin -o kernels.cubin");
        folder.command(SMCC, &flags).arg(fixture("yielding/kernels.cu")).succeed();
        let listing = folder.command(SMCC, "inspect kernels.cubin").succeed().stdout;
        let expected = if has_them { KINDS.len() } else { 0 };
        assert_eq!(listing.matches("; yield points").count(), expected, "{flags}\n{listing}");
    }
}
