//! Tells what the passes did to each kernel, and what the probes were to see and will not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use smcc_abi::probe::Probed;
use smcc_passes::Remark;

use crate::stderr;
use crate::text::demangle;

/// More would scroll off the screen.
const MOST_LINES: usize = 24;
const REMARK: &str = "smcc: remark:";

pub struct Notes<'n> {
    /// Each with its kernel.
    unprobed: Vec<(&'n str, String)>,
    remarks: Vec<&'n Remark>,
}

impl<'n> Notes<'n> {
    pub fn new(
        remarks: impl IntoIterator<Item = &'n Remark>,
        probed: impl IntoIterator<Item = &'n Probed>,
    ) -> Self {
        let unprobed =
            probed.into_iter().flat_map(|Probed { kernel, entry, omissions, .. }| {
                let refusal = entry.as_ref().err().map(|why| format!("not probed: {why}"));
                refusal.into_iter().chain(omissions.iter().cloned()).map(move |it| (&**kernel, it))
            });
        Self { unprobed: unprobed.collect(), remarks: Vec::from_iter(remarks) }
    }

    pub fn print_each(&self) {
        let unprobed =
            self.unprobed.iter().map(|(kernel, it)| line("smcc:", &demangle(kernel), it));
        let remarks = self.remarks.iter().map(|it| line(REMARK, &demangle(&it.kernel), it));
        stderr::print(String::from_iter(unprobed.chain(remarks)));
    }

    pub fn print_briefly(&self) {
        if self.unprobed.len() + self.remarks.len() <= MOST_LINES {
            return self.print_each();
        }
        let verdicts = |remark: &&'n Remark| {
            let kernel = &*remark.kernel;
            remark.verdicts().map(move |it| (kernel, it))
        };
        let unprobed = sum_up("smcc:", self.unprobed.iter().cloned());
        let remarks = sum_up(REMARK, self.remarks.iter().flat_map(verdicts));
        stderr::print(unprobed + &remarks + "smcc: add --remarks to name each kernel\n");
    }
}

/// A line for each text, with the commonest first.
fn sum_up<'k>(label: &str, texts: impl Iterator<Item = (&'k str, String)>) -> String {
    let mut alike = BTreeMap::new();
    texts.for_each(|(kernel, text)| alike.entry(text).or_insert((kernel, 0)).1 += 1);
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, (_, count))| Reverse(*count));
    let lines = alike.into_iter().map(|(text, (kernel, count))| match count {
        1 => line(label, &demangle(kernel), text),
        _ => line(label, &format!("{count} kernels"), text),
    });
    lines.collect()
}

fn line(label: &str, subject: &str, text: impl Display) -> String {
    format!("{label} {subject}: {text}\n")
}
