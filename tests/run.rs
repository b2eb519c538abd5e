//! What `smcc run` does around the GPU, with a mock of the driver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::support::{Folder, Run, SMCC, fixture};

fn with_mock_driver() -> Folder {
    let folder = Folder::new();
    let flags = "-shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 -o libcuda.so.1";
    folder.command("cc", flags).arg(fixture("toolchain/mock_driver.c")).succeed();
    std::os::unix::fs::symlink("libcuda.so.1", folder.path("libcuda.so")).unwrap();
    folder
}

fn run(folder: &Folder, words: &str) -> Command {
    let mut command = folder.command(SMCC, &format!("run {words}"));
    command.env("LD_LIBRARY_PATH", folder.path("")).env_remove("CUDA_VISIBLE_DEVICES");
    command
}

#[test]
fn what_cannot_work_is_refused_in_one_line_before_the_program_starts() {
    let folder = with_mock_driver();
    for (options, setting, error) in [
        ("", Some(("MOCK_INIT", "100")), "found no GPU"),
        ("", Some(("MOCK_INIT", "803")), "SYSTEM_DRIVER_MISMATCH"),
        ("", Some(("MOCK_VERSION", "12020")), "for CUDA 12.2: upgrade"),
        ("--sms 133", None, "GPU 0 has 132 SMs: give --sms 132 or fewer"),
        ("--device 2", None, "there is no GPU 2"),
        ("--report missing/r.json", None, "cannot write missing/r.json"),
    ] {
        let ended = run(&folder, &format!("{options} -- echo started")).envs(setting).end();
        assert!(ended.stderr.contains(error), "{}", ended.stderr);
        assert_eq!(
            (ended.status.code(), &*ended.stdout, ended.stderr.lines().count()),
            (Some(1), "", 1)
        );
    }
}

#[test]
fn output_and_status_are_the_programs() {
    let folder = with_mock_driver();
    let ended = run(&folder, "--report r.json -- sh -c").arg("echo out; exit 7").end();
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(7), "out\n"));
    assert!(folder.read("r.json").contains("\"kernels\": []"));
    assert_eq!(
        run(&folder, "-- sh -c").arg("kill -TERM $$").end().status.signal(),
        Some(libc::SIGTERM)
    );
}

#[test]
fn signals_reach_the_program() {
    let folder = with_mock_driver();
    let script = "trap 'exit 42' TERM; echo ready; for i in $(seq 200); do sleep 0.05; done";
    let mut smcc = run(&folder, "-- sh -c")
        .arg(script)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(smcc.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    folder.command("sh", "-c").arg(format!("kill -TERM {}", smcc.id())).succeed();
    assert_eq!(smcc.wait().unwrap().code(), Some(42));
}

#[test]
fn device_counts_among_the_visible_gpus() {
    let folder = with_mock_driver();
    let mut command = run(&folder, "--device 1 -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(command.succeed().stdout, "1\n");
    assert_eq!(command.env("CUDA_VISIBLE_DEVICES", "3,GPU-ab").succeed().stdout, "GPU-ab\n");
}

#[test]
fn a_copy_of_the_binary_hooks_every_lookup_in_child_processes() {
    let folder = with_mock_driver();
    folder
        .command("cc", "-o lookups")
        .arg(fixture("toolchain/lookups.c"))
        .args(["-L.", "-lcuda", "-ldl"])
        .succeed();
    folder.command("cp", "").args([SMCC, "copy"]).succeed();
    let mut command = folder.command("./copy", "run --sms 25% -- sh -c ./lookups");
    command.env("LD_LIBRARY_PATH", folder.path("")).env("XDG_CACHE_HOME", folder.path("cache"));
    assert_eq!(command.succeed().stdout, "33 33 33 33\n");
}
