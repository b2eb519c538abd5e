//! The command line.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use serde::Serialize;
use strum::{Display, VariantArray, VariantNames};

use crate::job::Work;
use crate::team::Arrangement;

#[derive(Parser)]
pub struct Options {
    /// All of them, unless some are named
    parts: Vec<Part>,
    /// The most requests, or tokens, to time in each case. Fewer than 2,000 give no 99th percentile
    #[arg(long, default_value = "2000", value_parser = clap::value_parser!(u32).range(1..))]
    pub samples: u32,
    /// Only these arrangements and jobs, with commas between. A kind with none named is left whole
    #[arg(long, value_delimiter = ',', value_parser = filters())]
    only: Vec<String>,
    /// Write all raw figures here
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the decoder's chart here, as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Display, Serialize, ValueEnum, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    /// A decoder beside training: graphed and eager, beside eager and compiled
    Llm,
    /// The graphed decoder at 10%, 60% and 95% busy, and with no rest
    Busy,
    /// Each CUDA job with short requests beside each CUDA batch job
    Pairs,
    /// The same jobs beside attention in Triton
    Attention,
    /// Two latency jobs and two batch jobs at once
    Four,
    /// What smcc adds to a short launch
    Launches,
    /// The error of `--bandwidth`
    Bandwidth,
    /// How soon a running twin leaves its SMs after a pause or a shrink
    Vacate,
    /// How soon a latency job has every SM back from each CUDA batch job
    Reclaim,
    /// What yield points cost while nobody asks for the GPU
    YieldCost,
    /// A latency job's worst request while ten batch jobs start together
    Newcomers,
}

impl Options {
    pub fn parts(&self) -> Vec<Part> {
        if self.parts.is_empty() { Part::VARIANTS.to_vec() } else { self.parts.clone() }
    }

    /// Those of `all` that `--only` names, or else `usual`.
    pub fn among_or<T: Copy + ToString>(&self, all: &[T], usual: &[T]) -> Vec<T> {
        let named: Vec<_> =
            all.iter().copied().filter(|it| self.only.contains(&it.to_string())).collect();
        if named.is_empty() { usual.to_vec() } else { named }
    }

    pub fn among<T: Copy + ToString>(&self, all: &[T]) -> Vec<T> {
        self.among_or(all, all)
    }
}

fn filters() -> PossibleValuesParser {
    <Arrangement as VariantNames>::VARIANTS
        .iter()
        .chain(Work::VARIANTS)
        .copied()
        .collect::<Vec<_>>()
        .into()
}
