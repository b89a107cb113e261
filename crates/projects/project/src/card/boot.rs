//! What starts the board: `BOOT.BIN`, which `bootgen` makes from the platform's files, and the Linux image.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::hardware::{Context, find_program, words};
use crate::model::Processor;
use crate::paths;
use crate::plan::Plan;
use crate::text::Text;

pub const LINUX_IMAGES: [&str; 3] = ["image.ub", "Image", "uImage"];

/// Beside a Linux image, what is copied from a folder of boot files.
const OTHER_CARD_FILES: [&str; 11] = [
    "BOOT.BIN",
    "boot.scr",
    "system.dtb",
    "devicetree.dtb",
    "uEnv.txt",
    "uramdisk.image.gz",
    "init.sh",
    "platform_desc.txt",
    "zocl.ko",
    "libxilinxopencl.so",
    "embedded_root",
];

/// For a folder with no description: each partition's attributes and usual file, and whether a board boots without.
const ZYNQ_MP: [(&str, &str, bool); 6] = [
    ("[bootloader, destination_cpu=a53-0]", "fsbl.elf", false),
    ("[pmufw_image]", "pmufw.elf", true),
    ("[destination_device=pl]", "bitstream", true),
    ("[destination_cpu=a53-0, exception_level=el-3, trustzone]", "bl31.elf", false),
    ("[destination_cpu=a53-0, load=0x00100000]", "system.dtb", true),
    ("[destination_cpu=a53-0, exception_level=el-2]", "u-boot.elf", false),
];
const ZYNQ_7000: [(&str, &str, bool); 3] =
    [("[bootloader]", "fsbl.elf", false), ("", "bitstream", true), ("", "u-boot.elf", false)];

#[derive(Default)]
pub struct Boot {
    /// Files and folders for the card, each under its own name.
    pub files: Vec<PathBuf>,
    /// What `bootgen` makes.
    pub image: Option<PathBuf>,
    pub image_has_bitstream: bool,
    /// Why there is no `image`.
    pub obstacle: String,
}

/// A `.bif` file whose placeholders, such as `<boot/fsbl.elf>` and `<bitstream>`, are yet to be filled.
struct Description {
    text: String,
    /// Where its files are looked for.
    folders: Vec<PathBuf>,
}

impl Boot {
    pub fn plan(context: &Context, plan: &mut Plan) -> Result<Boot> {
        let given = context.options.boot_files.as_ref();
        if let Some(folder) = given.filter(|folder| !folder.is_dir()) {
            return Err(Error::new(format!("--boot-files {} is not a folder", folder.display())));
        }
        let folders = given.map_or_else(|| platform_folders(context), |folder| vec![folder.clone()]);
        let mut boot = Boot { files: card_files(context, &folders), ..Boot::default() };
        match description(context, &folders)? {
            Some(description) => boot.add_image(context, &description, &folders, plan),
            None => boot.obstacle = "name the platform with --platform, or its boot files with --boot-files".into(),
        }
        Ok(boot)
    }

    fn add_image(&mut self, context: &Context, description: &Description, folders: &[PathBuf], plan: &mut Plan) {
        let bitstream = bitstream(context, folders);
        let (text, mut inputs) = match description.fill(bitstream.as_deref(), plan.program.as_deref()) {
            Ok(filled) => filled,
            Err(file) => return self.obstacle = format!("the boot file {file} is missing"),
        };
        let Some(bootgen) = find_program("bootgen") else {
            return self.obstacle = "bootgen is missing; on Debian, `apt install xilinx-bootgen`".into();
        };
        self.image_has_bitstream = bitstream.is_some_and(|file| inputs.contains(&file));
        inputs.push(plan.add_file("boot/boot.bif", text));
        let family = match context.processor {
            Processor::Arm32 => "zynq",
            _ if description.text.contains("type=bootimage") || description.text.contains("type = bootimage") => {
                "versal"
            }
            _ => "zynqmp",
        };
        let mut line = vec![bootgen.into()];
        line.extend(words(["-arch", family, "-image", "boot/boot.bif", "-w", "-o", "boot/BOOT.BIN"]));
        self.image = Some(plan.add_command("make BOOT.BIN".into(), line, inputs, "boot/BOOT.BIN"));
    }
}

/// Where a platform keeps the boot files and the Linux image of its system configuration.
fn platform_folders(context: &Context) -> Vec<PathBuf> {
    let Some(top) = context.platform.file.as_deref().and_then(Path::parent) else { return Vec::new() };
    let system = &context.platform.system;
    let described = system.boot_description.as_deref().and_then(Path::parent).map(Path::to_owned);
    if described.is_some() {
        return described.into_iter().chain(system.image_folder.clone()).collect();
    }
    let name = context.project.board.system_configuration.as_deref().unwrap_or_default();
    let homes = [paths::join_ignoring_case(&system.folder, name), system.folder.clone(), top.to_owned()];
    homes.iter().flat_map(|home| [home.join("boot"), home.join("image")]).collect()
}

fn card_files(context: &Context, folders: &[PathBuf]) -> Vec<PathBuf> {
    let known = LINUX_IMAGES.iter().chain(&OTHER_CARD_FILES).filter_map(|name| find(folders, name));
    let image_data = context.platform.system.image_folder.iter().flat_map(|folder| paths::entries(folder));
    known.chain(context.existing(&context.project.board.linux_image)).chain(image_data).collect()
}

fn description(context: &Context, folders: &[PathBuf]) -> Result<Option<Description>> {
    let system = &context.platform.system;
    let own = system.boot_description.clone().filter(|file| file.is_file() && context.options.boot_files.is_none());
    if let Some(file) = own.or_else(|| with_extension(folders, "bif")) {
        let above = file.ancestors().skip(1).take(3).map(Path::to_owned);
        return Ok(Some(Description { text: Text::read(&file)?.content, folders: above.collect() }));
    }
    if find(folders, "fsbl.elf").is_none() {
        return Ok(None);
    }
    let partitions = if context.processor == Processor::Arm32 { &ZYNQ_7000[..] } else { &ZYNQ_MP[..] };
    let is_wanted =
        |name: &str, is_optional: bool| !is_optional || name == "bitstream" || find(folders, name).is_some();
    let wanted = partitions.iter().filter(|(_, name, is_optional)| is_wanted(name, *is_optional));
    let lines: String = wanted.map(|(attributes, name, _)| format!("  {attributes} <{name}>\n")).collect();
    Ok(Some(Description { text: format!("the_ROM_image:\n{{\n{lines}}}\n"), folders: folders.to_vec() }))
}

/// The user's; or the platform's bare one, which is right only for a program with nothing in logic.
fn bitstream(context: &Context, folders: &[PathBuf]) -> Option<PathBuf> {
    let configuration = context.configuration;
    let given = with_extension(folders, "bit").filter(|_| context.options.boot_files.is_some());
    let is_software = configuration.containers.is_empty() && configuration.accelerators.is_empty();
    let prebuilt = context.platform.system.prebuilt_folder.as_slice();
    given.or_else(|| with_extension(&[prebuilt, folders].concat(), "bit").filter(|_| is_software))
}

impl Description {
    /// The text for `bootgen` and the files in it, or else the name of one that is missing.
    fn fill(&self, bitstream: Option<&Path>, program: Option<&Path>) -> Result<(String, Vec<PathBuf>), String> {
        let (mut text, mut files) = (String::new(), Vec::new());
        for line in self.text.lines() {
            let Some((before, name, after)) = file_in(line) else {
                text += &format!("{line}\n");
                continue;
            };
            let file = match name {
                "bitstream" if bitstream.is_none() => continue,
                "bitstream" => bitstream.map(Path::to_owned),
                "elf" => program.map(Path::to_owned),
                _ if Path::new(name).is_absolute() && Path::new(name).is_file() => Some(name.into()),
                _ => find(&self.folders, name).or_else(|| find(&self.folders[..1], name.rsplit('/').next()?)),
            };
            let file = file.ok_or(name)?;
            text += &format!("{before}\"{}\"{after}\n", file.display());
            files.push(file);
        }
        Ok((text, files))
    }
}

/// A line's placeholder, which is `<PATH>` or `<ROLE,PATH>`, or the plain file name at its end; and what is around it.
fn file_in(line: &str) -> Option<(&str, &str, &str)> {
    if ["/*", "*", "//"].iter().any(|comment| line.trim_start().starts_with(comment)) {
        return None;
    }
    if let Some((before, rest)) = line.split_once('<') {
        let (inside, after) = rest.split_once('>')?;
        return Some((before, inside.rsplit(',').next()?.trim(), after));
    }
    let (before, name) = line.split_at(line.rfind([']', '=']).map_or(0, |at| at + 1));
    let name = name.trim().trim_matches('"');
    paths::has_extension(Path::new(name), &["elf", "bit", "dtb", "bin", "pdi", "init"]).then_some((before, name, ""))
}

fn find(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    // A folder `image` is not the kernel `Image`.
    let fits = |path: &PathBuf| path.is_file() || name == "embedded_root" && path.is_dir();
    folders.iter().map(|folder| paths::join_ignoring_case(folder, name)).find(fits)
}

fn with_extension(folders: &[PathBuf], extension: &str) -> Option<PathBuf> {
    folders.iter().flat_map(|folder| paths::entries(folder)).find(|file| paths::has_extension(file, &[extension]))
}
