//! What each setting does here: the notes of `project show`, and the comments of `kernway.toml`.

use serde_json::Value;

use crate::model::Project;

/// A table of the model, such as `configurations.containers`, with the settings that are not at their defaults.
pub struct Section {
    /// Empty for the project itself.
    pub path: String,
    /// Whether it is one of a list.
    pub repeats: bool,
    pub settings: Vec<Setting>,
}

pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    pub effect: &'static str,
}

/// For each table, its keys in the order of printing. The last names of the other tables' paths are keys too.
const EFFECTS: &[(&str, &[(&str, &str)])] = &[
    (
        "",
        &[
            ("name", "Names the host program"),
            ("kind", "vitis and sdaccel have containers and a host; sdsoc and software are one native program"),
            ("platform", "The name of the emulated device"),
            ("location", "The author's folder: paths under it are looked for in this one"),
        ],
    ),
    (
        "board",
        &[
            ("file", "Hardware builds look for this platform file"),
            ("uid", "Finds the platform when its file is elsewhere"),
            ("system_configuration", "Chooses the boot files of a card"),
            ("os", "Chooses the compiler and boot files of a card"),
            ("cpu", "Chooses the compiler of a card"),
            ("cpu_instance", "Chooses the compiler of a card"),
            ("sysroot", "The libraries that a card's program is built against"),
            ("linux_image", "The kernel image of a card"),
            ("root_file_system", "The root file system of a card"),
        ],
    ),
    (
        "configurations",
        &[
            ("name", "Chosen with --config"),
            ("target", "sw_emu, hw_emu or hw. All are emulated unless --target is given"),
            ("kernel_debug", "Compiles kernels with debugging information"),
            ("optimization", "The --optimize level of hardware builds"),
            ("toolchain", "Chooses the compiler of a card; emulation uses this machine's"),
            ("sd_card", "Whether hardware builds lay out sd_card/"),
            ("bitstream", "Whether hardware builds make a bitstream"),
            ("data_motion_clock", "The -dmclkid of hardware builds"),
            ("performance_monitor", "Runs are traced; hardware builds get a bus monitor"),
            ("trace_hardware", "Runs are traced; hardware builds get trace monitors"),
            ("trace_application", "Runs are traced"),
            ("estimate_speedup", "An estimate of the vendor's; no effect on emulation"),
            ("kernel_options", "xocc or v++ arguments for every kernel"),
            ("link_options", "xocc or v++ arguments for every container"),
            ("other", "No effect"),
        ],
    ),
    (
        "configurations.host",
        &[
            ("folder", "The host's own project, whose data files the program finds"),
            ("sources", "C and C++ files, and folders of them; kernels' files are left out"),
            ("exclude", "Files, folders and patterns that are not compiled"),
            ("include_folders", "Searched for the host's headers"),
            ("defines", "Macros for the host: NAME or NAME=VALUE"),
            ("compile_options", "More arguments for the host's compiler; emulation drops those for Arm"),
            ("library_folders", "Searched for the host's libraries"),
            ("libraries", "Linked with the host; Kernway stands in for the vendor's"),
            ("link_options", "More arguments for the host's linker; emulation drops those for Arm"),
            ("arguments", "Given to the program unless others follow --"),
        ],
    ),
    (
        "configurations.accelerators",
        &[
            ("name", "Runs as an ordinary function; hardware builds move it into logic"),
            ("source", "The file that defines it"),
            ("clock", "Its -clkid in hardware builds"),
        ],
    ),
    (
        "configurations.containers",
        &[("name", "Built as NAME.xclbin"), ("options", "xocc or v++ arguments for its link, such as --sp and --sc")],
    ),
    (
        "configurations.containers.kernels",
        &[
            ("name", "The kernel's function"),
            ("source", "OpenCL C (.cl), or HLS C or C++"),
            ("folder", "The kernel's own project, where its source is looked for"),
            ("max_memory_ports", "One memory port for each argument; results are the same"),
            ("options", "xocc or v++ arguments for its compile, such as -D and -I"),
        ],
    ),
    (
        "configurations.containers.kernels.compute_units",
        &[
            ("name", "One instance of the kernel, which the host may ask for by name"),
            ("slr", "Its region of the chip in hardware builds"),
            ("memory", "The memory bank of each argument"),
        ],
    ),
];

impl Project {
    /// Every table, each followed by those inside it.
    pub fn sections(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        collect("", false, &serde_json::json!(self), &mut sections);
        sections
    }
}

fn collect(path: &str, repeats: bool, table: &Value, sections: &mut Vec<Section>) {
    let keys = EFFECTS.iter().filter(|(section, _)| *section == path).flat_map(|(_, keys)| *keys);
    let settings = keys.map(|&(key, effect)| Setting { key, value: table[key].clone(), effect });
    let settings: Vec<_> = settings.filter(is_set).collect();
    if repeats || !settings.is_empty() {
        sections.push(Section { path: path.to_owned(), repeats, settings });
    }
    for &(inner, _) in &EFFECTS[1..] {
        let (outer, key) = inner.rsplit_once('.').unwrap_or(("", inner));
        match &table[key] {
            _ if outer != path => {}
            Value::Array(tables) => tables.iter().for_each(|table| collect(inner, true, table, sections)),
            table => collect(inner, false, table, sections),
        }
    }
}

fn is_set(setting: &Setting) -> bool {
    // For these, "none" and "no" differ from saying nothing.
    let is_optional = ["sources", "arguments", "sd_card", "bitstream"].contains(&setting.key);
    match &setting.value {
        Value::Null => false,
        Value::Bool(on) => *on || is_optional,
        Value::Array(items) => !items.is_empty() || is_optional,
        Value::Object(entries) => !entries.is_empty(),
        Value::Number(_) | Value::String(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Configuration, Container, Kernel};

    /// A field with no entry would be lost by `project import`.
    #[test]
    fn every_field_of_the_model_has_its_effect() {
        fn check(path: &str, table: &Value) {
            let (_, keys) = EFFECTS.iter().find(|(section, _)| *section == path).unwrap_or_else(|| panic!("{path}"));
            for (key, value) in table.as_object().unwrap() {
                if !keys.iter().any(|(known, _)| known == key) {
                    check(format!("{path}.{key}").trim_start_matches('.'), value.get(0).unwrap_or(value));
                }
            }
        }
        let kernels = vec![Kernel { compute_units: vec![Default::default()], ..Default::default() }];
        let containers = vec![Container { kernels, ..Default::default() }];
        let configuration = Configuration { containers, accelerators: vec![Default::default()], ..Default::default() };
        check("", &serde_json::json!(Project { configurations: vec![configuration], ..Default::default() }));
    }
}
