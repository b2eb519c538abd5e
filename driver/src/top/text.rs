//! A snapshot as text: for each GPU a map of its SMs, and a row for each tenant.

use std::io::{Result, Write};
use std::iter::once;

use smcc_registry::Units;
use smcc_table::aligned::{self, Cell};

use super::snapshot::{Gpu, Snapshot, Tenant};

/// One for each tenant of a GPU, which has fewer units than these.
const MARKS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef";
const FREE: char = '.';
const SMS_PER_MARK: u32 = 2;

type Column = (&'static str, fn(&Tenant) -> String);

/// Those after the tenant's name.
const COLUMNS: [Column; 14] = [
    ("CLASS", |it| it.class.to_string()),
    ("SMS", |it| it.sms.to_string()),
    ("STATE", |it| if it.paused { "paused" } else { "running" }.into()),
    ("BW", |it| it.bandwidth.map_or("-".into(), |it| it.to_string())),
    ("MEM", |it| {
        let cap = it.memory.map(|cap| format!("/{}", memory(cap)));
        memory(it.usage.memory_in_use) + &cap.unwrap_or_default()
    }),
    ("LOAD", |it| format!("{}%", it.load)),
    ("LEND", |it| format!("{}%", it.lending)),
    ("BORROW", |it| format!("{}%", it.borrowing)),
    ("WAIT", |it| format!("{}%", it.giving_way)),
    ("SLOWED", |it| {
        it.slowdown.map_or("-".into(), |most| format!("{}%/{most}", it.usage.slowdown_percent))
    }),
    ("MPS", |it| if it.mps { "yes" } else { "no" }.into()),
    ("TWIN", |it| it.launches.twin.to_string()),
    ("FENCE", |it| it.launches.fence.to_string()),
    ("UNFENCED", |it| it.launches.unfenced.to_string()),
];

pub fn write(Snapshot { gpus, .. }: &Snapshot, sink: &mut dyn Write) -> Result<()> {
    if gpus.is_empty() {
        return writeln!(sink, "No tenant is running.");
    }
    for (index, gpu @ Gpu { name, sms, free_sms, .. }) in gpus.iter().enumerate() {
        let separator = if index > 0 { "\n" } else { "" };
        writeln!(sink, "{separator}GPU {name}: {free_sms} of {sms} SMs free\n[{}]", map(gpu))?;
        write_tenants(&gpu.tenants, sink)?;
        for Tenant { name, not_borrowed, .. } in &gpu.tenants {
            not_borrowed.first().map_or(Ok(()), |it| writeln!(sink, "{name}: {it}"))?;
        }
    }
    Ok(())
}

/// Each name comes after the mark that stands for the tenant on the map.
fn write_tenants(tenants: &[Tenant], sink: &mut dyn Write) -> Result<()> {
    let headings = once("  TENANT").chain(COLUMNS.map(|(heading, _)| heading));
    aligned::write(sink, "", &Vec::from_iter(headings.map(aligned::Column::new)), |visit| {
        tenants.iter().zip(MARKS.chars()).try_for_each(|(tenant, mark)| {
            let name = format!("{mark} {}", tenant.name);
            let texts = once(name).chain(COLUMNS.map(|(_, text)| text(tenant)));
            visit(&Vec::from_iter(texts.map(|text| Cell { text, is_left_aligned: true })))
        })
    })
}

fn map(Gpu { layout, tenants, .. }: &Gpu) -> String {
    let marks = |unit| {
        let holder = tenants.iter().zip(MARKS.chars()).find(|(it, _)| it.units.contains(&unit));
        let width = layout.sms(Units(1 << unit)).div_ceil(SMS_PER_MARK);
        std::iter::repeat_n(holder.map_or(FREE, |(_, mark)| mark), width as usize)
    };
    layout.all().iter().flat_map(marks).collect()
}

/// As `--memory` takes it.
fn memory(bytes: u64) -> String {
    match bytes >> 20 {
        mebibytes if mebibytes % 1024 == 0 => format!("{}G", mebibytes / 1024),
        mebibytes @ 10_240.. => format!("{:.1}G", mebibytes as f64 / 1024.0),
        mebibytes => format!("{mebibytes}M"),
    }
}
