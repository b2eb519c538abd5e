//! The options of `smcc run`, which are the same as flags, as variables and in the config file.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, value_parser};
use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use smcc_abi::settings::{Class, Routing, Share, Size, Terms, VisibleSms};
use strum::{EnumString, VariantNames};

use crate::mps;
use crate::values::{self, Bytes, one_of, word};

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a tenant's options")]
pub struct Options {
    /// Its own SMs: a count such as 64, or a share such as 25% [default: a part of what is free]
    #[arg(long, env = "SMCC_SMS", value_parser = word(Size::from_str))]
    #[serde(deserialize_with = "read_word")]
    sms: Option<Size>,
    /// Show the program only this GPU [default: a partition on each GPU that it can see]
    #[arg(long, env = "SMCC_DEVICE", value_name = "D", value_parser = word(value_parser!(u16)))]
    #[serde(deserialize_with = "read_word")]
    pub device: Option<u16>,
    /// How it shares with its neighbours [default: fixed]
    #[arg(long, env = "SMCC_CLASS", value_parser = one_of::<Class>())]
    #[serde(deserialize_with = "read_one_of")]
    class: Option<Class>,
    /// What neighbours may add to a latency tenant's time [default: 5%]
    #[arg(long, env = "SMCC_SLOWDOWN", value_name = "SHARE", value_parser = word(Share::from_str))]
    #[serde(deserialize_with = "read_word")]
    slowdown: Option<Share>,
    /// Cap its share of the GPU's memory bandwidth, such as 30%
    #[arg(long, env = "SMCC_BANDWIDTH", value_name = "SHARE", value_parser = word(Share::from_str))]
    #[serde(deserialize_with = "read_word")]
    bandwidth: Option<Share>,
    /// Cap its memory on each GPU, such as 20G
    #[arg(long, env = "SMCC_MEMORY", value_name = "SIZE", value_parser = word(Bytes::from_str))]
    #[serde(deserialize_with = "read_word")]
    memory: Option<Bytes>,
    /// Whether to use MPS, without which tenants take turns [default: auto]
    #[arg(long, env = "SMCC_MPS", value_parser = one_of::<Mps>())]
    #[serde(deserialize_with = "read_one_of")]
    pub mps: Option<Mps>,
    /// Whether a kernel that has a twin runs as that, or as itself in the fence [default: auto]
    #[arg(long, env = "SMCC_ROUTE", value_parser = one_of::<Routing>())]
    #[serde(deserialize_with = "read_one_of")]
    pub route: Option<Routing>,
    /// Whose number of SMs the program is told when it asks for the GPU's [default: gpu]
    #[arg(long, env = "SMCC_VISIBLE_SMS", value_name = "OF", value_parser = one_of::<VisibleSms>())]
    #[serde(rename = "visible-sms", deserialize_with = "read_one_of")]
    pub visible_sms: Option<VisibleSms>,
    /// Attach a built-in probe, or a .bpf.c or .bpf.o file, with any options after commas
    #[arg(long, env = "SMCC_PROBE", value_name = "P", value_delimiter = ';')]
    #[arg(value_parser = values::name())]
    #[serde(deserialize_with = "read_names")]
    pub probe: Vec<String>,
    /// Probe only the kernels whose name, mangled or not, matches
    #[arg(long, env = "SMCC_KERNEL", value_name = "REGEX", value_parser = values::regex())]
    #[serde(deserialize_with = "read_regex")]
    pub kernel: Option<Regex>,
    /// Write each kernel's launches, by route and reason, and any maps, to this file as JSON
    #[arg(long, env = "SMCC_REPORT", value_name = "FILE", value_parser = values::path())]
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Mps {
    Auto,
    Off,
}

impl Options {
    pub fn or(self, other: Self) -> Self {
        Self {
            sms: self.sms.or(other.sms),
            device: self.device.or(other.device),
            class: self.class.or(other.class),
            slowdown: self.slowdown.or(other.slowdown),
            bandwidth: self.bandwidth.or(other.bandwidth),
            memory: self.memory.or(other.memory),
            mps: self.mps.or(other.mps),
            route: self.route.or(other.route),
            visible_sms: self.visible_sms.or(other.visible_sms),
            probe: if self.probe.is_empty() { other.probe } else { self.probe },
            kernel: self.kernel.or(other.kernel),
            report: self.report.or(other.report),
        }
    }

    /// Whether there is any but the choice of kernels.
    pub fn ask_for_anything(&self) -> bool {
        let Self {
            sms,
            device,
            class,
            slowdown,
            bandwidth,
            memory,
            mps,
            route,
            visible_sms,
            probe,
            kernel: _,
            report,
        } = self;
        let shares = slowdown.or(*bandwidth);
        let terms = [sms.is_some(), class.is_some(), shares.is_some(), memory.is_some()];
        let ways = [device.is_some(), mps.is_some(), route.is_some(), visible_sms.is_some()];
        terms.contains(&true) || ways.contains(&true) || !probe.is_empty() || report.is_some()
    }

    pub fn terms(&self) -> Terms {
        Terms {
            size: self.sms.or_else(mps::allowance),
            class: self.class.unwrap_or_default(),
            slowdown: self.slowdown,
            bandwidth: self.bandwidth,
            memory: self.memory.map(|it| it.0),
        }
    }

    pub fn routing(&self) -> Routing {
        self.route.unwrap_or(Routing::Auto)
    }
}

fn read_word<'de, D, T>(value: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    text_of(value)?.trim().to_lowercase().parse().map(Some).map_err(D::Error::custom)
}

fn read_one_of<'de, D, T>(value: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr + VariantNames,
{
    let word: String = read_word(value)?.unwrap_or_default();
    word.parse().map(Some).map_err(|_| D::Error::unknown_variant(&word, T::VARIANTS))
}

fn read_names<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<String>::deserialize(value)?.iter().map(|it| it.trim().to_owned()).collect())
}

fn read_regex<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Regex>, D::Error> {
    text_of(value)?.parse().map(Some).map_err(D::Error::custom)
}

/// A number or a string of the config file, as it would stand after a flag.
fn text_of<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    let value = serde_json::Value::deserialize(value)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
