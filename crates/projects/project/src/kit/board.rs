//! The board that a makefile builds for. Hosts look for containers under its name, so the device must have it.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use super::Kit;
use crate::model::board_name;
use crate::paths;

const VARIABLES: [&str; 7] = ["PLATFORM", "DEVICE", "DEVICES", "SDX_PLATFORM", "VITIS_PLATFORM", "DSA", "AWS_PLATFORM"];
const ANSWER: &str = "kernway-board";

/// What `make` says if `command` runs it, or else the environment, or else `emconfig.json` in this folder.
pub fn board_of(command: &[OsString], kit: &Kit) -> Option<String> {
    let from_environment = || VARIABLES.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
    let platform = ask_make(command, kit).or_else(from_environment).or_else(from_emconfig)?;
    Some(board_name(&platform).to_owned())
}

fn ask_make(command: &[OsString], kit: &Kit) -> Option<String> {
    let (program, arguments) = command.split_first()?;
    if !["make", "gmake"].contains(&paths::file_name(Path::new(program))) {
        return None;
    }
    let mut make = Command::new(program);
    kit.introduce_to(&mut make).ok()?;
    // Only the arguments that choose the makefile or set variables are kept, so no goal of the user's is made.
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        match argument.to_str()? {
            "-C" | "-f" | "-I" | "--directory" | "--file" => make.arg(argument).arg(rest.next()?),
            text if text.contains('=') || text.starts_with("-C") || text.starts_with("-f") => make.arg(argument),
            _ => continue,
        };
    }
    let values = VARIABLES.map(|name| format!("$({name})")).join(" ");
    make.arg(format!("--eval={ANSWER}: ; $(info {ANSWER} $(firstword {values}))")).arg(ANSWER);
    let printed = make.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?.stdout;
    let printed = String::from_utf8_lossy(&printed);
    let name = printed.lines().find_map(|line| line.strip_prefix(ANSWER))?.trim();
    (!name.is_empty()).then(|| name.to_owned())
}

fn from_emconfig() -> Option<String> {
    let settings: serde_json::Value = serde_json::from_slice(&fs::read("emconfig.json").ok()?).ok()?;
    Some(settings["Platform"]["Boards"][0]["Devices"][0]["Name"].as_str()?.to_owned())
}
