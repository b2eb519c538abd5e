//! `smcc rewrite` on LLVM IR.

use crate::support::{Folder, Run, SMCC, fixture};

fn with_nvvm() -> (Folder, String) {
    let (folder, source) = (Folder::new(), std::fs::read_to_string(fixture("ir/nvvm.ll")).unwrap());
    folder.write("k.ll", &source);
    (folder, source)
}

#[test]
fn callees_that_would_stop_a_loop_are_inlined_and_libdevice_is_linked() {
    let folder = Folder::new();
    for (flags, file) in [("-O0 -S", "a.ll"), ("-O2 -g -S", "b.ll"), ("-O2 -c", "c.bc")] {
        folder
            .clang(&format!("{flags} -emit-llvm -o {file}"))
            .arg(fixture("ir/calls.cu"))
            .succeed();
    }
    let remarks = folder.command(SMCC, "rewrite a.ll b.ll c.bc --out-dir out").succeed().stderr;
    assert_eq!(remarks, "smcc: remark: waves: twin, looping over blocks\n".repeat(3));
    for name in ["out/a.ptx", "out/b.ptx", "out/c.ptx"] {
        folder.command("ptxas", "-arch=sm_80").arg(name).succeed();
        let ptx = folder.read(name);
        let kernel = ptx.split(".entry waves").nth(1).unwrap();
        assert_eq!(
            (kernel.matches("call.uni").count(), ptx.contains(".extern")),
            (1, false),
            "{ptx}"
        );
    }

    folder.clang("-O2 -S -o clang.ptx").arg(fixture("ir/calls.cu")).succeed();
    let remark = folder.command(SMCC, "rewrite clang.ptx").succeed().stderr;
    assert!(remark.contains("[external_call]"), "{remark}");
}

#[test]
fn a_module_for_libnvvm_is_compiled_for_the_gpu_that_is_asked_for() {
    let (folder, source) = with_nvvm();
    for (words, gpu) in [("", "sm_75"), ("--arch sm_90a", "sm_90a"), ("--arch sm_120", "sm_120")] {
        let ended =
            folder.command(SMCC, &format!("rewrite k.ll --probe bytes -o k.ptx {words}")).succeed();
        assert_eq!(ended.stderr.matches("twin, looping").count(), 2, "{}", ended.stderr);
        assert!(folder.read("k.ptx").contains(&format!(".target {gpu}\n")));
        folder.command("ptxas", &format!("-arch={gpu} k.ptx")).succeed();
    }
    let clean = folder.command(SMCC, "rewrite k.ll").succeed().stdout;
    folder.write("k.LL", format!("\u{FEFF}{}\0", source.trim_end().replace('\n', "\r\n")));
    assert!(folder.command(SMCC, "rewrite k.LL").succeed().stdout == clean);
}

#[test]
fn modules_of_other_front_ends_get_twins_that_assemble() {
    let folder = Folder::new();
    for (name, instruction) in [("bare", "elect.sync"), ("dialect", "shfl.sync.idx")] {
        let mut smcc = folder.command(SMCC, "rewrite --arch sm_90 -o k.ptx");
        let remark = smcc.arg(fixture(&format!("ir/{name}.ll"))).succeed().stderr;
        assert!(remark.contains(": twin, "), "{remark}");
        assert!(folder.read("k.ptx").contains(instruction));
        folder.command("ptxas", "-arch=sm_90 k.ptx").succeed();
    }
}

#[test]
fn calls_that_double_at_each_level_are_not_all_inlined() {
    let (folder, source) = with_nvvm();
    let call = |it| format!("  call void @f{it}(ptr %p)\n");
    let level = |it| {
        format!("define void @f{it}(ptr %p) noinline {{\n{0}{0}  ret void\n}}\n", call(it + 1))
    };
    let last = "define void @f40(ptr %p) noinline {\n  %x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()\n  \
                store volatile i32 %x, ptr %p\n  ret void\n}\n";
    folder.write("k.ll", format!("{source}{}{last}", String::from_iter((0..40).map(level))));
    assert!(folder.command(SMCC, "rewrite k.ll").succeed().stdout.len() < 4 << 20);
}

#[test]
fn bad_ir_is_named_and_loses_nothing() {
    let (folder, source) = with_nvvm();
    folder.clang("-O2 -c -emit-llvm -o whole.bc").arg(fixture("ir/calls.cu")).succeed();
    folder.write("cut.bc", &std::fs::read(folder.path("whole.bc")).unwrap()[..1000]);
    folder.write("cut.ll", &source[..400]);
    folder.write("host.ll", source.replace("nvptx64-nvidia-cuda", "x86_64-linux-gnu"));
    folder.write("unsound.ll", source.replace("fadd float %old", "fadd float %new"));
    folder.write(
        "unknown.ll",
        source.replace("llvm.nvvm.read.ptx.sreg.ctaid", "llvm.amdgcn.workitem.id"),
    );
    folder.write("dialect.ll", std::fs::read(fixture("ir/dialect.ll")).unwrap());
    folder.write("out.ptx", "earlier");
    for (words, error) in [
        ("cut.bc", "cut.bc: error: "),
        ("cut.ll", "cut.ll:11:"),
        ("host.ll", "host.ll: its target triple is \"x86_64-linux-gnu\""),
        ("unsound.ll", "unsound.ll: Only PHI nodes may reference their own value"),
        ("unknown.ll", "LLVM cannot compile unknown.ll"),
        ("dialect.ll", "dialect.ll: LLVM has no intrinsic named llvm.nvvm.shfl.sync.i32\nNor can"),
        ("whole.bc --arch sm_90", "whole.bc: it was compiled for sm_80, not sm_90"),
        ("k.ll --arch sm_999", "k.ll: LLVM knows no GPU named 'sm_999'"),
        ("whole.bc", "whole.bc: it calls __nv_sinf: libdevice comes with the CUDA toolkit"),
        ("missing.ll", "cannot read missing.ll"),
    ] {
        let mut command = folder.command(SMCC, &format!("rewrite {words} -o out.ptx"));
        let ended = command.env("PATH", "").env_remove("CUDA_HOME").end();
        assert!(ended.stderr.starts_with(&format!("smcc: error: {error}")), "{}", ended.stderr);
        assert_eq!((ended.status.code(), &*folder.read("out.ptx")), (Some(1), "earlier"));
    }
}
