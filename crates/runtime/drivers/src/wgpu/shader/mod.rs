//! Makes a whole shader of a kernel's `run_task`, for one adapter and one way of binding its buffers.

mod memory;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memory::{Access, View};

/// What an adapter has beyond plain WGSL with 64-bit integers. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// The fewest threads in a subgroup, or zero.
    pub subgroup: u32,
    /// Whether it has 16-bit floats and integers.
    pub has_f16: bool,
    pub has_f64: bool,
    /// Whether a store to one component of a vector leaves the others alone. On Metal it need not.
    pub stores_components: bool,
    /// Whether it runs on the processor, which divides exactly.
    pub is_processor: bool,
    /// Whether it silently ends every loop once a thread has made 65,535 rounds in all, as Mesa's llvmpipe does.
    pub cuts_loops: bool,
}

impl Abilities {
    /// wgpu promises no more than four threads in one of Metal's subgroups.
    pub fn at_most_metals(self) -> Abilities {
        Abilities { subgroup: self.subgroup.min(4), has_f64: false, stores_components: false, ..self }
    }
}

/// A kernel's source, and what that calls.
pub struct Shader {
    source: String,
    threads: u32,
    buffers: BTreeMap<usize, BTreeSet<Access>>,
    scratch: BTreeSet<Access>,
    swaps: BTreeSet<u32>,
    uses_f64: bool,
}

/// How one launch passes its arguments. The bindings are those of storage, then of the arguments, then, where loops may
/// be cut, of a word to report that in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    /// For each of [`Shader::buffers`].
    pub reaches: Vec<Reach>,
    /// For each storage binding.
    pub is_constant: Vec<bool>,
    /// How many bytes each binding has of a buffer that takes several.
    pub span: usize,
    pub scratch_bytes: usize,
    pub symbols: usize,
}

/// Where a kernel finds one buffer: in parts of it, in one binding, or in a binding that it shares.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    pub bindings: Range<usize>,
    /// Where it starts in a shared binding.
    pub start: usize,
}

/// The arguments are two words, the number of tasks and a mark to report by, and then the free dimensions.
pub const ARGUMENT_WORDS: usize = 2;

impl Shader {
    pub fn new(source: String, threads: u32) -> Shader {
        let (mut buffers, mut scratch, mut swaps) =
            (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new(), BTreeSet::new());
        let body = source.split_once('{').map_or("", |(_, body)| body);
        let is_in_name = |byte: char| byte.is_ascii_alphanumeric() || byte == '_';
        for (what, of) in body.split(|byte| !is_in_name(byte)).filter_map(|name| name.split_once('_')) {
            match (Access::named(what), of.strip_prefix('b').and_then(|digits| digits.parse().ok())) {
                (Some(access), Some(position)) => drop(buffers.entry(position).or_default().insert(access)),
                (Some(access), None) => drop(scratch.insert(access)),
                (None, _) => swaps.extend(of.parse::<u32>().ok().filter(|_| what == "swap")),
            }
        }
        Shader { uses_f64: body.contains("f64"), source, threads, buffers, scratch, swaps }
    }

    /// The positions of the buffers that it touches.
    pub fn buffers(&self) -> impl Iterator<Item = usize> {
        self.buffers.keys().copied()
    }

    /// The shared memory that it needs besides its scratch memory.
    pub fn relay_bytes(&self, abilities: &Abilities) -> usize {
        let has_far_swap = self.swaps.last().is_some_and(|distance| *distance >= abilities.subgroup);
        if has_far_swap { self.threads as usize * size_of::<u32>() } else { 0 }
    }

    /// Its entry point is `main`.
    pub fn complete(&self, abilities: &Abilities, interface: &Interface) -> String {
        let has_f64 = self.uses_f64 && abilities.has_f64;
        let mut parts = Vec::new();
        parts.extend(has_f64.then(|| "enable wgpu_f64;".to_owned()));
        parts.push(if abilities.has_f16 { NATIVE_F16 } else { PACKED_F16 }.into());
        parts.push(format!("const IS_PROCESSOR = {};", abilities.is_processor));
        parts.push(include_str!("basic.wgsl").into());
        if self.uses_f64 {
            parts.push(include_str!("f64.wgsl").into());
            parts.push(if has_f64 { include_str!("f64_native.wgsl") } else { include_str!("f64_soft.wgsl") }.into());
        }
        parts.extend(self.storage(abilities, interface));
        parts.extend(self.workgroup(abilities, interface.scratch_bytes));
        parts.extend([self.source.clone(), self.entry(abilities, interface)]);
        parts.join("\n")
    }

    fn storage(&self, abilities: &Abilities, interface: &Interface) -> Vec<String> {
        let buffers = || self.buffers.iter().zip(&interface.reaches);
        let (mut parts, mut views) = (Vec::new(), Vec::new());
        for (binding, is_constant) in interface.is_constant.iter().enumerate() {
            let users = buffers().filter(|(_, reach)| reach.bindings.contains(&binding));
            let view = View::serving(users.flat_map(|((_, accesses), _)| accesses), abilities.has_f16);
            let (mode, element) = (if *is_constant { "read" } else { "read_write" }, view.element());
            parts.push(format!("@group(0) @binding({binding}) var<storage, {mode}> m{binding}: array<{element}>;"));
            views.push(view);
        }
        for ((position, accesses), reach) in buffers() {
            let arrays: Vec<_> =
                reach.bindings.clone().map(|binding| (format!("m{binding}"), views[binding])).collect();
            let home = format!("b{position}");
            parts.extend(accesses.iter().map(|access| access.function(&home, &arrays, reach.start, interface.span)));
        }
        parts
    }

    fn workgroup(&self, abilities: &Abilities, scratch_bytes: usize) -> Vec<String> {
        let mut parts = Vec::new();
        if !self.scratch.is_empty() {
            let view = match View::serving(&self.scratch, abilities.has_f16) {
                // Tiles are written a word at a time, and read far more often in fours.
                View::Words if abilities.stores_components => View::for_loads(&self.scratch),
                view => view,
            };
            let count = scratch_bytes.div_ceil(view.bytes()).max(1);
            parts.push(format!("var<workgroup> scratch: array<{}, {count}>;", view.element()));
            let arrays = [("scratch".to_owned(), view)];
            parts.extend(self.scratch.iter().map(|access| access.function("scratch", &arrays, 0, 0)));
        }
        if self.relay_bytes(abilities) > 0 {
            parts.push(format!("var<workgroup> relay: array<u32, {}>;", self.threads));
        }
        for &distance in &self.swaps {
            let body = match distance < abilities.subgroup {
                true => format!("return subgroupShuffleXor(value, {distance}u);"),
                false => format!(
                    "relay[thread] = value; workgroupBarrier(); \
                     let other = relay[thread ^ {distance}u]; workgroupBarrier(); return other;"
                ),
            };
            parts.push(format!("fn swap_{distance}(value: u32, thread: u32) -> u32 {{ {body} }}"));
        }
        parts
    }

    /// Tasks come in rows, since one dimension may have no more than 65,535. Zero is no argument, because a driver may
    /// build a shader again with its arguments as constants.
    fn entry(&self, abilities: &Abilities, interface: &Interface) -> String {
        let symbols: String = (0..interface.symbols).map(|symbol| format!(", s{symbol}: i64")).collect();
        let (binding, threads) = (interface.is_constant.len(), self.threads);
        let (report, trial) = match abilities.cuts_loops {
            true => (format!("@group(0) @binding({}) var<storage, read_write> cut: u32;", binding + 1), LOOP_TRIAL),
            false => (String::new(), ""),
        };
        format!(
            "struct Arguments {{ tasks: u32, mark: u32{symbols} }}
@group(0) @binding({binding}) var<uniform> arguments: Arguments;
{report}
@compute @workgroup_size({threads})
fn main(@builtin(workgroup_id) block: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {{
  zero = block.z;
  let task = block.y * grid.x + block.x;
  if task < arguments.tasks {{ run_task(task, thread); }}
{trial}}}
"
        )
    }
}

const NATIVE_F16: &str = "enable f16; enable wgpu_int16;
fn widen_f16(bits: u32) -> f32 { return f32(bitcast<f16>(u16(bits))); }";
const PACKED_F16: &str = "fn widen_f16(bits: u32) -> f32 { return unpack2x16float(bits).x; }";

/// If any loop was cut, so is this one. It has a few rounds, since the driver may peel off the first.
const LOOP_TRIAL: &str = "  var rounds = 0u;
  loop { rounds++; if rounds > zero + 3u { break; } }
  if rounds < 4u { cut = arguments.mark; }
";
