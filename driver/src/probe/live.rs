//! `smcc attach`, `detach` and `maps`: the probes of a tenant that is running.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use regex::Regex;
use smcc_bpf::field::Role;
use smcc_registry::{Assignment, Lease, Registry, TenantTable};

use super::attached::{Attached, Checked};
use super::gather::{Gathered, RingOffsets};
use super::print::{self, Readout, Style};
use super::source::Source;
use crate::control::{self, Target};
use crate::report::Report;
use crate::{output, stderr, values};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    target: Target,
    /// A built-in's name, or a .bpf.c or .bpf.o file, with any options after commas
    #[arg(required = true, value_name = "P", value_parser = values::name())]
    probes: Vec<String>,
    /// Probe only the kernels whose name, mangled or not, matches
    #[arg(long, value_name = "REGEX", value_parser = values::regex())]
    kernel: Option<Regex>,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    target: Target,
    /// One of its probes, by its name or its file [default: all]
    #[arg(value_name = "P", value_parser = values::name())]
    probe: Option<String>,
    #[command(flatten)]
    style: Style,
}

#[derive(Args)]
pub struct Maps {
    #[command(flatten)]
    selection: Selection,
    /// Print them every second, with each record of a ring once
    #[arg(long)]
    watch: bool,
    /// First set MAP[KEY]=VALUE, MAP[KEY].FIELD=VALUE or VARIABLE=VALUE
    #[arg(long, value_name = "SETTING", value_parser = values::name())]
    set: Vec<String>,
}

pub fn attach(Attach { target, probes, kernel }: &Attach) -> Result<()> {
    let (registry, probes) =
        (control::open()?, Checked::all(probes, kernel.as_ref(), &mut Vec::new())?);
    let id = control::sweep(&registry)?.named(&target.name)?.id;
    Checked::attach_all(&probes, &registry, id)
}

pub fn detach(selection: &Selection) -> Result<()> {
    let registry = control::open()?;
    let (lease, probes) = registry.edit(|table| {
        let (lease, probes) = selection.find(&registry, table)?;
        let own = &mut table.named(&selection.target.name)?.probes;
        own.retain(|&id| probes.iter().all(|it| it.id != id));
        anyhow::Ok((lease, probes))
    })?;
    let mut gathered = Gathered::default();
    for probe in &probes {
        gathered.add_detached(probe)?;
        probe.probe_folder.remove();
    }
    let printed = output::print(|sink| show(&gathered, lease, &selection.style, sink));
    printed.inspect_err(|_| gathered.rescue())
}

pub fn maps(arguments: &Maps) -> Result<()> {
    output::print(|sink| write_maps(arguments, sink))
}

fn write_maps(Maps { selection, watch, set }: &Maps, sink: &mut dyn Write) -> Result<()> {
    let registry = control::open()?;
    let find = || selection.find(&registry, &mut control::sweep(&registry)?);
    let (mut found, mut settings, mut offsets) = (find()?, &set[..], RingOffsets::default());
    loop {
        let ((lease, probes), mut gathered) = (found, Gathered::default());
        for (probe, assignments) in probes.iter().zip(assignments(&probes, settings)?) {
            gathered.add_live(probe, &assignments, watch.then_some(&mut offsets))?;
        }
        let id = lease.id;
        show(&gathered, lease, &selection.style, sink)?;
        if !watch {
            return Ok(());
        }
        std::thread::sleep(WATCH_INTERVAL);
        let Some(again) = find().ok().filter(|(it, _)| it.id == id) else { return Ok(()) };
        (found, settings) = (again, &[]);
        if selection.style.format == print::Format::Table {
            writeln!(sink)?;
        }
    }
}

impl Selection {
    /// The probes that it names, and a lease that keeps their files if the tenant ends.
    fn find(&self, registry: &Registry, table: &mut TenantTable) -> Result<(Lease, Vec<Attached>)> {
        let name = &self.target.name;
        let tenant = table.named(name)?;
        let lease = registry.attach(tenant.id).with_context(|| format!("{name} has ended"))?;
        let mut probes = Attached::all(&lease.folder, &tenant.probes)?;
        ensure!(!probes.is_empty(), "{name} has no probe: see `smcc attach`");
        if let Some(spec) = &self.probe {
            let names = Vec::from_iter(probes.iter().map(Attached::name)).join(", ");
            let wanted = Source::with_object(spec, Vec::new())?.name;
            probes.retain(|it| it.name() == wanted || it.name() == spec);
            ensure!(!probes.is_empty(), "{name} has no probe named {wanted}, only {names}");
        }
        // A map that is not there is refused before anything is changed.
        let empty = |it: &Attached| {
            let (object, arena) = (it.stored.source.load()?, it.stored.arena.clone());
            Ok(Readout { name: it.name().into(), object, arena, copies: Vec::new() })
        };
        let readouts = probes.iter().map(empty).collect::<Result<Vec<_>>>()?;
        self.style.check(&readouts)?;
        Ok((lease, probes))
    }
}

/// The lease goes first, since a reader that is slow must not keep a tenant's SMs.
fn show(gathered: &Gathered, lease: Lease, style: &Style, sink: &mut dyn Write) -> Result<()> {
    let unprobed = Report::read(&lease.folder).unprobed_summary();
    drop(lease);
    print::print(&gathered.readouts, style, sink)?;
    gathered.warn();
    stderr::print(unprobed);
    Ok(())
}

/// For each probe, those that `settings` make in its maps.
fn assignments(probes: &[Attached], settings: &[String]) -> Result<Vec<Vec<Assignment>>> {
    let objects = probes.iter().map(|it| it.stored.source.load()).collect::<Result<Vec<_>>>()?;
    let mut all = vec![Vec::new(); probes.len()];
    for text in settings {
        let (mut matches, mut refusals) = (Vec::new(), Vec::new());
        for (index, object) in objects.iter().enumerate() {
            match object.setting(text) {
                Ok(setting) => matches.push((index, setting)),
                Err(error) => refusals.push(format!("probe {}: {error}", probes[index].name())),
            }
        }
        let (index, setting) = match &matches[..] {
            [] => bail!("{}", refusals.join("; ")),
            [only] => only,
            _ => bail!("several probes can take `{text}`: name one after the tenant"),
        };
        let (object, map) = (&objects[*index], setting.map);
        ensure!(
            object.layouts[map].role != Role::Constants,
            "`{text}` names a constant: give it with the probe's option set="
        );
        let [value, on_ones] = [0, u8::MAX].map(|fill| {
            let mut value = vec![fill; object.maps[map].value_bytes as usize];
            setting.apply(&mut value);
            value
        });
        let kept = value.iter().zip(on_ones).map(|(a, b)| a ^ b).collect();
        all[*index].push(Assignment { map, key: setting.key.clone(), value, kept });
    }
    Ok(all)
}
