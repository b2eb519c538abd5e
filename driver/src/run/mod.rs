//! `smcc run`: makes a program a tenant, with the runtime loaded into it, and reports on its
//! launches.

mod arguments;
mod child;
mod config;
mod dynamic_parallelism;
mod escapes;
pub mod gpus;
mod membership;
mod observed;
mod options;
mod origins;
mod probes;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Result, ensure};
use serde::Serialize;
use smcc_abi::settings::{self, Class, Routing, Settings};
use smcc_registry::Gpu;

pub use self::arguments::Arguments;
use self::membership::{Membership, MpsChoice};
pub use self::observed::{Observer, without_tenant};
use self::options::{Mps, Options};
use self::origins::Origins;
use crate::probe::attached::Checked;
use crate::report::Report;
use crate::usage::Usage;
use crate::{mps, output, process, runtime, stderr};

const SANITIZER_OPTIONS: &str = "ASAN_OPTIONS";

#[derive(Serialize)]
struct ReportFile {
    format: u32,
    route: Routing,
    #[serde(flatten)]
    report: Report,
    usage: Vec<Usage>,
    maps: serde_json::Value,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    as_tenant(arguments, &mut ()).map(process::exit_like)
}

pub fn as_tenant(mut arguments: Arguments, observer: &mut dyn Observer) -> Result<ExitStatus> {
    ensure!(
        env::var_os(settings::VARIABLE).is_none(),
        "this is inside another `smcc run`, whose partition it shares: run the program directly"
    );
    // SAFETY: nothing has started a thread yet.
    let configured = unsafe { mps::stay_out() };
    config::apply(&mut arguments)?;
    let probes = check_probes_and_outputs(&arguments, observer)?;
    let Arguments { origins, name, options, maps, argv0, program } = arguments;

    let (terms, gpus) = (options.terms(), find_gpus(options.device, &origins)?);
    if terms.slowdown.is_some() && terms.class != Class::Latency {
        stderr::warn(format_args!("{} counts only with --class latency", origins.of("slowdown")));
    }
    let mut command = command(&program, argv0)?;
    let mps = choose_mps(&options, configured, &program);
    let membership = Membership::join(name, terms, gpus.clone(), mps, &origins)?;
    Checked::attach_all(&probes, &membership.registry, membership.lease.id)?;
    let (registry, routing) = (membership.registry.folder().into(), options.routing());
    let (stamp, tenant) = (membership.registry.table()?.stamp, membership.lease.id);
    let visible_sms = options.visible_sms.unwrap_or_default();
    let settings = Settings {
        registry,
        stamp,
        tenant,
        terms,
        routing,
        visible_sms,
        smcc: env::current_exe()?,
        path: env::var("PATH").unwrap_or_default(),
    };
    command.env(settings::VARIABLE, serde_json::to_string(&settings)?);
    mps::direct(&mut command, membership.mps.as_ref());
    if terms.class == Class::Batch {
        mps::lower_priority(&mut command);
    }
    gpus::show(&mut command, options.device, &gpus, membership.mps.as_ref())?;
    observer.prepare(&mut command, Some((&membership.registry, membership.lease.id)))?;
    let status = child::run(command, Some(&membership))?;

    let (report, gathered) = (Report::read(&membership.lease.folder), probes::gather(&membership));
    let usage = Usage::of_each_gpu(&membership.registry, tenant);
    let readouts = gathered.as_ref().map_or(&[][..], |it| &it.readouts);
    let observed = observer.conclude(readouts);
    drop(membership);
    stderr::print(&report);
    usage.iter().for_each(stderr::print);
    if !readouts.is_empty() && report.has_unchosen_only() {
        stderr::warn("no probe chose a kernel that was launched");
    }
    let printed = gathered.as_ref().map_or(Ok(()), |it| maps.print(it, &origins));
    let reported = options.report.as_ref().map_or(Ok(()), |path| {
        let maps = probes::for_report(readouts)?;
        let file = ReportFile { format: 1, route: routing, report, usage, maps };
        output::write(path, |sink| output::json(&file, sink))
    });
    let written = output::worst_of([gathered.map(drop), printed, reported, observed]);
    output::excuse_standard_streams(written).map(|()| status)
}

/// Compiles the probes, and checks the outputs against all that the run reads.
fn check_probes_and_outputs(
    arguments: &Arguments,
    observer: &dyn Observer,
) -> Result<Vec<Checked>> {
    let Arguments { options: Options { probe, kernel, .. }, origins, .. } = arguments;
    ensure!(kernel.is_none() || !probe.is_empty(), "{} needs a --probe", origins.of("kernel"));
    let mut probe_files = Vec::new();
    let probes = Checked::all(probe, kernel.as_ref(), &mut probe_files);
    let probes = probes.map_err(|error| origins.blame("probe", error))?;
    observed::check_outputs(arguments, observer, probe_files).map(|()| probes)
}

/// If the GPUs can all be listed, then it is the choice of one that has failed.
fn find_gpus(device: Option<u16>, origins: &Origins) -> Result<Vec<Gpu>> {
    gpus::find(device).map_err(|error| match gpus::find(None) {
        Ok(_) => origins.blame("device", error),
        Err(_) => error,
    })
}

fn choose_mps(options: &Options, configured: PathBuf, program: &[OsString]) -> MpsChoice {
    if options.mps == Some(Mps::Off) {
        MpsChoice::Off
    } else if dynamic_parallelism::is_used_by(program) {
        MpsChoice::Unable("the program uses dynamic parallelism")
    } else {
        MpsChoice::Daemon(configured)
    }
}

fn command(program: &[OsString], argv0: Option<OsString>) -> Result<Command> {
    let mut command = Command::new(&program[0]);
    command.arg0(argv0.as_ref().unwrap_or(&program[0])).args(&program[1..]);
    command.env("LD_PRELOAD", preload()?).env(SANITIZER_OPTIONS, sanitizer_options());
    Ok(command)
}

/// `LD_PRELOAD` with the runtime after what is there, since sanitizers insist on being first.
fn preload() -> Result<OsString> {
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(runtime::unpacked()?);
    Ok(preload)
}

/// A program that links AddressSanitizer refuses to start if another library is loaded ahead of
/// that, lest the library have taken `malloc`. The runtime has not.
fn sanitizer_options() -> OsString {
    let mut options = OsString::from("verify_asan_link_order=0");
    env::var_os(SANITIZER_OPTIONS).inspect(|it| options.extend([":".as_ref(), it.as_os_str()]));
    options
}
