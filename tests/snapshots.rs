//! Every fixture has a snapshot, and its twins pass the real assembler.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{Folder, Run, SMCC, fixture};
use crate::toolchain::extract_twinned;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(fixture(folder)).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

pub fn assert_snapshot(path: &Path, text: &str) {
    let name = path.file_name().unwrap().to_str().unwrap().replace('.', "_");
    insta::with_settings!({
        snapshot_path => "../snapshots",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Rewrites a PTX file. Returns its remarks and the text that was added.
fn rewrite(folder: &Folder, input: &Path) -> (String, String) {
    let source = std::fs::read_to_string(input).unwrap();
    let remarks = folder.command(SMCC, "rewrite -o once.ptx").arg(input).succeed().stderr;
    let target = Regex::new(r"\.target (\w+)").unwrap().captures(&source).unwrap()[1].to_owned();
    folder.command("ptxas", &format!("-c -arch={target} once.ptx")).succeed();

    let once = folder.read("once.ptx");
    let twice = folder.command(SMCC, "rewrite once.ptx").succeed().stdout;
    assert!(twice == once, "{}: rewriting again changed it", input.display());
    (remarks, once.strip_prefix(&source).expect("the source comes first, untouched").to_owned())
}

#[test]
fn ptx_fixtures() {
    for path in files("ptx", "ptx") {
        let (remarks, added) = rewrite(&Folder::new(), &path);
        // These show every part of a twin. The others would only repeat them.
        let shown = ["add.ptx", "calls.ptx", "declines.ptx", "tile.ptx"];
        let is_shown = shown.iter().any(|it| path.ends_with(it));
        assert_snapshot(&path, &if is_shown { remarks + &added } else { remarks });
    }
}

#[test]
fn cuda_fixtures() {
    // Library kernels have names of a page, with the library's version in them.
    let library_name = Regex::new(r"void (?:cub|thrust)::\S*?(\w+)<.*\): ").unwrap();
    for path in [files("cases", "cu"), files("runtime", "cu")].concat() {
        let folder = Folder::new();
        folder.command("nvcc", "-w -O2 -arch=sm_90a -ptx -o in.ptx").arg(&path).succeed();
        let (remarks, _) = rewrite(&folder, &folder.path("in.ptx"));
        assert_snapshot(&path, &library_name.replace_all(&remarks, "$1: "));
    }
}

#[test]
fn debug_information_from_nvcc_changes_no_verdict_to_a_decline() {
    let declines = |flag: &str| {
        let folder = Folder::new();
        let flags = format!("{flag} -arch=sm_90 -ptx -o in.ptx");
        folder.command("nvcc", &flags).arg(fixture("cases/indices.cu")).succeed();
        rewrite(&folder, &folder.path("in.ptx")).0.matches("no twin").count()
    };
    assert_eq!(["", "-lineinfo", "-G"].map(declines), [3; 3]);
}

#[test]
fn ptx_from_clang() {
    let (folder, path) = (Folder::new(), fixture("toolchain/clang.cu"));
    folder.clang("-O2 -g -S -o in.ptx").arg(&path).succeed();
    assert_snapshot(&path, &rewrite(&folder, &folder.path("in.ptx")).0);
}

/// See the note on the loop's shape in `loop.ptx`.
#[test]
fn ptxas_keeps_reconvergence_inside_the_loop() {
    for target in ["sm_75", "sm_80", "sm_87", "sm_90", "sm_120"] {
        let folder = Folder::new();
        folder
            .command(SMCC, &format!("-arch={target} -cubin"))
            .arg(fixture("cases/twins.cu"))
            .succeed();
        extract_twinned(&folder, "twins.cubin");
        let twin = "-sass -fun _Z20diverge_then_shufflePj__smcc2_loop1_p1 twins.cubin";
        let code = folder.command("cuobjdump", twin).succeed().stdout;
        let (before, _) = code.split_once("SHFL.BFLY").unwrap();
        let (_, after_loop) = before.rsplit_once("BRA").unwrap();
        assert!(after_loop.contains("SYNC"), "{target}: {after_loop}");
    }
}

/// See `unshare` in `passes/src/cloning.rs`.
#[test]
fn no_copy_passes_an_argument_in_a_register_that_its_warp_shares() {
    let folder = Folder::new();
    folder.write(
        "k.cu",
        "__device__ __noinline__ unsigned g(unsigned u, unsigned n) { return (u + n) * u ^ gridDim.x; }
        __device__ __noinline__ unsigned f(unsigned u, unsigned n) { return u & 8 ? g(u + n, u) : u * 7; }
        extern \"C\" __global__ void k(unsigned* out, unsigned n) {
          unsigned u = out[threadIdx.x];
          for (int j = 0; j < u % 5; j++) u += f(u, n);
          __syncthreads();
          if (u & 1) u = f(u, n); else atomicAdd(out + u, 1);
          __syncthreads();
          out[threadIdx.x] = u;
        }",
    );
    folder.command(SMCC, "-w -arch=sm_90 -cubin --smcc-probe=coalescing k.cu").succeed();
    extract_twinned(&folder, "k.cubin");
    let listing = folder.command("nvdisasm", "-c k.cubin").succeed().stdout;
    let kernels = listing.split("\n.text.").skip(1);
    // A function may also load such a register for itself, to read it once.
    let shares = |it: &str| {
        let functions = it.split_once("\n$k").unwrap().1;
        functions.matches(", UR").count() > functions.matches("ULDC UR").count()
    };
    let mut found = Vec::from_iter(kernels.map(|it| (it.starts_with("k:"), shares(it))));
    found.sort_unstable();
    assert_eq!(found, [(false, false), (false, false), (false, false), (true, true)], "{listing}");
}
