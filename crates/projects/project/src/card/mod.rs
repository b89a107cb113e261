//! The folder that is copied to a board's SD card, and what it still lacks.

mod boot;
mod layout;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use kernway_container::Container;

use crate::error::{Place, Result, cannot};
use crate::hardware::{Context, words};
use crate::model::{Kind, Processor, Target};
use crate::paths;
use crate::plan::{Plan, shell_line};
use crate::stage::{built_container, usual_arguments};
use boot::Boot;

pub use layout::Contents;

/// A card as it is planned.
pub struct Card {
    pub folder: PathBuf,
    /// Files and folders with their names on the card. Of two with one name, the first that exists wins.
    entries: Vec<(PathBuf, PathBuf)>,
    /// Where the vendor's tool lays out a card of its own, which comes before the platform's files.
    vendors_card: Option<PathBuf>,
    boot: Option<Boot>,
    /// The names of the containers that the program loads.
    containers: Vec<String>,
    /// What is known to be lacking before anything is built.
    lacks: Vec<String>,
    needs_bitstream: bool,
    runs_linux: bool,
    /// The list of the files that Kernway has put in `folder`.
    record: PathBuf,
}

impl Card {
    /// Adds the steps that only a card needs to `plan`, which has those of the program and the containers.
    pub(crate) fn plan(context: &Context, plan: &mut Plan) -> Result<Card> {
        let Context { project, configuration, .. } = context;
        let mut card = Card {
            folder: plan.folder.join("package/sd_card"),
            entries: Vec::new(),
            vendors_card: context.tool.is_some().then(|| plan.folder.join("sd_card")),
            boot: None,
            containers: configuration.containers.iter().map(|it| paths::as_file_name(&it.name) + ".xclbin").collect(),
            lacks: Vec::new(),
            needs_bitstream: !configuration.containers.is_empty() || !configuration.accelerators.is_empty(),
            runs_linux: !context.is_bare_metal(),
            record: plan.folder.join(".stamps/card"),
        };
        card.add_containers(context, plan)?;
        card.add_program(context, plan);
        if context.processor == Processor::X86_64 {
            let name = &context.platform.name;
            plan.warnings.push(format!("{name} does not boot from a card, so the folder is for its x86-64 host"));
        } else if project.kind == Kind::Sdsoc && context.tool.is_some() {
            card.boot = Some(Boot { obstacle: "sds++ made none".into(), ..Boot::default() });
        } else {
            card.boot = Some(Boot::plan(context, plan)?);
        }
        if project.kind == Kind::Sdsoc && context.tool.is_none() && card.needs_bitstream {
            card.lacks.push("the accelerators: only sds++ builds them, so they run on the processor".into());
        }
        Ok(card)
    }

    fn add_containers(&mut self, context: &Context, plan: &mut Plan) -> Result<()> {
        let Context { project, configuration, options, .. } = context;
        let used: Vec<_> = configuration.containers.iter().filter_map(|it| context.given_container(&it.name)).collect();
        if let Some(stray) = options.containers.iter().find(|file| !used.contains(file)) {
            let names = self.containers.join(", ");
            return Err(Place::whole(stray).error(format!("the project has no such container\nit has: {names}")));
        }
        let packages = context.tool.as_ref().is_some_and(|it| it.is_vitis()) && context.processor != Processor::X86_64;
        for (container, name) in configuration.containers.iter().zip(self.containers.clone()) {
            if let Some(file) = context.given_container(&container.name) {
                let bytes = fs::read(file).map_err(cannot("read", file))?;
                if let Some(flaw) = flaw(&bytes) {
                    return Err(Place::whole(file).error(format!("{flaw}\nname one that was linked with -t hw")));
                }
                self.entries.push((file.clone(), name.into()));
            } else if context.tool.is_some() {
                let packaged = packages.then(|| self.add_vitis_package(context, &name, plan));
                self.entries
                    .extend(packaged.into_iter().chain([plan.folder.join(&name)]).map(|it| (it, (&name).into())));
            } else if container.kernels.iter().all(|it| paths::has_extension(it.source.as_ref(), &["cl"])) {
                // Other kernels would be compiled for this machine. No host looks for a bitstream under this name.
                plan.within("emulation", |plan| project.add_container(configuration, container, plan))?;
                let emulated = Path::new(&name).with_extension("sw_emu.xclbin");
                self.entries.extend(plan.containers.pop().map(|file| (file, emulated)));
            }
        }
        Ok(())
    }

    /// `v++ --package` puts a container's bitstream into the boot image. Gives the container that goes with that.
    fn add_vitis_package(&mut self, context: &Context, name: &str, plan: &mut Plan) -> PathBuf {
        let Context { project, options, platform, tool, .. } = context;
        let folder = format!("{name}.package");
        let output = format!("{folder}/{name}");
        let mut line: Vec<OsString> = tool.iter().map(|tool| tool.command()).collect();
        line.extend(words(["--package", "-t", options.target.name(), "--platform"]));
        line.push(platform.argument());
        line.extend(words(["--save-temps", "--temp_dir", &format!("{folder}.build"), "--package.out_dir", &folder]));
        line.extend(project.board.cpu.iter().flat_map(|domain| words(["--package.domain", domain])));
        match (context.existing(&project.board.linux_image), context.existing(&project.board.root_file_system)) {
            (Some(image), Some(root)) => {
                line.extend(["--package.kernel_image".into(), image.into(), "--package.rootfs".into(), root.into()]);
            }
            _ => line.push("--package.no_image".into()),
        }
        line.extend(words(["-o", &output, name]));
        // A board boots with the first container.
        if self.entries.is_empty() {
            self.vendors_card = Some(plan.folder.join(&folder).join("sd_card"));
        }
        plan.add_command(format!("package {name} with v++"), line, vec![plan.folder.join(name)], &output)
    }

    /// With `init.sh`, and the data that the program or its arguments name.
    fn add_program(&mut self, context: &Context, plan: &mut Plan) {
        let Context { project, configuration, sources, options, .. } = context;
        let Some(program) = plan.program.clone() else {
            return self.lacks.push("a host program: the project has only kernels".into());
        };
        let name = paths::file_name(&program);
        self.entries.push((program.clone(), name.into()));
        let on_card = Plan { containers: self.containers.iter().map(Into::into).collect(), ..Plan::new(Path::new("")) };
        let arguments: Vec<OsString> = match &configuration.host.arguments {
            Some(own) => own.iter().map(|it| built_container(it, &on_card).map_or(it.into(), Into::into)).collect(),
            None => usual_arguments(sources, &on_card),
        };
        if self.runs_linux {
            let mut script = include_str!("init.sh").to_owned();
            if options.target == Target::HardwareEmulation {
                script += "export XCL_EMULATION_MODE=hw_emu\n";
                self.entries.push((plan.folder.join("emconfig.json"), "emconfig.json".into()));
            }
            if !arguments.is_empty() {
                script += &format!("[ $# -gt 0 ] || set -- {}\n", shell_line(&arguments));
            }
            script += &format!("{} \"$@\"\n", shell_line(&[format!("./{name}").into()]));
            self.entries.push((plan.add_file("package/init.sh", script), "init.sh".into()));
        }

        let strings = sources.scans().flat_map(|scan| &scan.strings).map(String::as_str);
        let strings = strings.chain(arguments.iter().filter_map(|it| it.to_str())).chain(["xrt.ini", "sdaccel.ini"]);
        let named: Vec<_> = strings.filter_map(|path| path.split('/').find(|name| !name.starts_with('.'))).collect();
        for entry in project.data(configuration, sources).iter().filter(|it| named.contains(&paths::file_name(it))) {
            match project.data_files(entry) {
                Some(files) => self.entries.extend(files.into_iter().filter(|(file, _)| file.is_file())),
                None => self.lacks.push(format!("{}: it is large, so copy it yourself", entry.display())),
            }
        }
    }
}

/// Why these bytes cannot configure a board.
fn flaw(bytes: &[u8]) -> Option<String> {
    match Container::read(bytes) {
        Ok(container) if container.is_bitstream() => None,
        Ok(_) => Some("it is an emulation container, and holds no bitstream".into()),
        Err(cause) => Some(cause.to_string()),
    }
}
