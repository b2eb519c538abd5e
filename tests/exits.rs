//! However an MPS client ends, it is taken off the GPU first, and its status is its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use libc::{SIGABRT, SIGHUP, SIGINT, SIGSEGV, SIGTERM, SIGUSR2, c_int};

use crate::mock::{MPS_TOOL, Machine, Running};
use crate::mps::configure_daemon;
use crate::support::{Ended, Folder, GPU, Run, SMCC, fixture};

/// The arguments of `fixtures/process/exits.c` with which it ends, and its status as `wait` has it.
const WAYS: [(&str, c_int); 21] = [
    ("exit_waiting", 7 << 8),
    ("exit_capturing", 7 << 8),
    ("_exit", 7 << 8),
    ("_Exit", 7 << 8),
    ("quick_exit", 7 << 8),
    ("bare", 7 << 8),
    ("execl", SIGUSR2),
    ("execlp", SIGUSR2),
    ("execle", SIGUSR2),
    ("execv", SIGUSR2),
    ("execvp", SIGUSR2),
    ("execve", SIGUSR2),
    ("execvpe", SIGUSR2),
    ("fexecve", SIGUSR2),
    ("execveat", SIGUSR2),
    ("fault", SIGSEGV),
    ("reset", SIGINT),
    ("resethand", SIGTERM),
    ("sysv_signal", SIGHUP),
    ("abort", SIGABRT),
    ("assert", SIGABRT),
];

fn build(folder: &Folder) {
    let mut nvcc = folder.command("nvcc", "-cudart none -L. -lcuda -o exits");
    nvcc.arg(fixture("process/exits.c")).succeed();
}

/// A machine with a daemon, whose driver launches.
fn machine() -> Machine {
    let machine = Machine::new();
    build(&machine);
    configure_daemon(&machine);
    machine
}

/// Starts a tenant that the mock daemon lists. A script has taken the daemon's tool off its `PATH`.
fn client(machine: &Machine, way: &str, fault: &str) -> Running {
    let mut smcc = machine.run(&format!("--sms 8 -- env PATH=/usr/bin:/bin ./exits {way}"));
    let running = start(smcc.env("MOCK_MPS_CLIENT", "1").env("MOCK_MPS", fault));
    let namespace = Path::new("/proc/self/ns/pid").metadata().unwrap().ino();
    let clients = machine.path("configured/clients");
    let mut clients = std::fs::File::options().create(true).append(true).open(clients).unwrap();
    writeln!(clients, "{} 0 5 GPU-aa {namespace} ./exits", running.line).unwrap();
    running
}

#[track_caller]
fn start(smcc: &mut Command) -> Running {
    let running = Running::start(smcc.process_group(0));
    assert!(
        running.line.parse::<u32>().is_ok(),
        "{} {}",
        running.line.clone(),
        running.end().stderr
    );
    running
}

/// Gives the tenant's end, and whether the daemon took it off the GPU, once and in time.
fn end(machine: &Machine, running: Running) -> (Ended, bool) {
    let request = format!("terminate 5 {}\n", running.line);
    (running.end(), machine.read("mps.log").matches(&request).count() == 1)
}

/// Sends SIGTERM to the groups of tenants that were started with `wait`, once their kernels run.
fn terminate_together(tenants: &mut [Running]) {
    for tenant in &mut *tenants {
        drop(tenant.smcc.stdin.take());
        let mut line = String::new();
        BufReader::new(tenant.smcc.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "running\n");
    }
    // SAFETY: no leader has been reaped, so each group is still the tenant's own.
    tenants.iter().for_each(|it| _ = unsafe { libc::killpg(it.smcc.id() as i32, SIGTERM) });
}

#[test]
fn every_way_of_ending_leaves_mps_first() {
    let machine = machine();
    // The numbers from 17 to 23, and 28, are those of signals that end no process.
    let signals = (1..17).chain(24..28).chain(29..32).chain([libc::SIGRTMIN(), libc::SIGRTMAX()]);
    let signals = signals.filter(|&it| it != libc::SIGKILL).map(|it| (it.to_string(), it));
    for (way, status) in WAYS.map(|(way, it)| (way.to_owned(), it)).into_iter().chain(signals) {
        let (ended, has_left) = end(&machine, client(&machine, &way, ""));
        let expected = (ExitStatus::from_raw(status), true);
        assert_eq!((ended.status, has_left), expected, "{way}: {}{}", ended.stdout, ended.stderr);
        assert_eq!(ended.stdout, if way == "quick_exit" { "handler\n" } else { "" });
    }
}

#[test]
fn a_program_that_goes_on_keeps_the_gpu_and_sees_no_handler_of_ours() {
    let machine = machine();
    let (ended, _) = end(&machine, client(&machine, "survive", ""));
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(0), ""), "{}", ended.stderr);
    assert_eq!(machine.read("mps.log"), "");
}

#[test]
fn ten_clients_that_end_together_all_leave() {
    let machine = machine();
    let mut tenants = [(); 10].map(|()| client(&machine, "wait", "slow"));
    terminate_together(&mut tenants);
    for (ended, has_left) in tenants.map(|it| end(&machine, it)) {
        assert_eq!((ended.status.signal(), has_left), (Some(SIGTERM), true), "{}", ended.stderr);
    }
}

#[test]
fn a_thread_that_exits_meanwhile_does_not_change_the_status() {
    let machine = machine();
    let (ended, has_left) = end(&machine, client(&machine, "race", "slow"));
    assert_eq!((ended.status.signal(), has_left), (Some(SIGTERM), true));
}

#[test]
fn a_signal_does_not_stop_the_thread_that_must_answer_the_daemon() {
    let machine = machine();
    let (ended, has_left) = end(&machine, client(&machine, "interrupt_driver", "asking"));
    assert_eq!((ended.status.signal(), has_left), (Some(SIGTERM), true), "{}", ended.stderr);
}

#[test]
fn a_request_that_fails_is_made_again_and_at_last_reported() {
    let machine = machine();
    for (fault, leaves) in [("flaky", true), ("refusing", false)] {
        let (ended, has_left) = end(&machine, client(&machine, "_exit", fault));
        assert_eq!((ended.status.code(), has_left), (Some(7), leaves), "{fault}");
        assert_eq!(ended.stderr.contains("neighbours may fault: 999"), !leaves, "{}", ended.stderr);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_bystander_survives_however_its_neighbours_end() {
    let folder = Folder::new();
    build(&folder);
    // NVIDIA's tool, behind a script that notes each command with its answer.
    let tool = folder.command("which", MPS_TOOL).succeed().stdout;
    let (tool, log) = (tool.trim(), folder.path("mps.log").display().to_string());
    let script = format!(
        "#!/bin/sh\n[ $# = 0 ] || exec {tool} \"$@\"\nread -r line\n\
         answer=$(echo \"$line\" | {tool} 2>&1); status=$?\n\
         echo \"$line: $answer\" >>{log}; echo \"$answer\"; exit $status\n"
    );
    folder.write(MPS_TOOL, script);
    folder.command("chmod", "+x").arg(MPS_TOOL).succeed();
    let path = format!("{}:{}", folder.path("").display(), std::env::var("PATH").unwrap());
    let _alone = GPU.write();
    let start = |way: &str| {
        let words = format!("run --sms 8 -- timeout --foreground -s KILL 120 ./exits {way}");
        start(folder.command(SMCC, &words).env("PATH", &path))
    };
    let start_all = |ways: &[&str]| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(ways.iter().map(|way| scope.spawn(|| start(way))));
            Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap()))
        })
    };
    let check = |way: &str, tenant: Running, status: c_int| {
        let success = format!(" {}: 0\n", tenant.line);
        let (Ended { status: found, stdout, stderr }, log) = (tenant.end(), folder.read("mps.log"));
        assert_eq!(log.contains(&success), status != 0, "{way}: {stdout}{stderr}\n{log}");
        assert_eq!(found, ExitStatus::from_raw(status), "{way}: {stdout}{stderr}");
        assert!(!stderr.contains("warning") && !stderr.contains("takes turns"), "{way}: {stderr}");
    };
    let bystander = start("bystander");
    let mut tenants = start_all(&["wait"; 10]);
    terminate_together(&mut tenants);
    tenants.into_iter().for_each(|it| check("wait", it, SIGTERM));
    let others = [("10", libc::SIGUSR1), ("24", libc::SIGXCPU), ("survive", 0)];
    for ways in [&WAYS[..], &others].concat().chunks(11) {
        let tenants = start_all(&Vec::from_iter(ways.iter().map(|it| it.0)));
        tenants.into_iter().zip(ways).for_each(|(it, &(way, status))| check(way, it, status));
    }
    check("bystander", bystander, 0);
}
