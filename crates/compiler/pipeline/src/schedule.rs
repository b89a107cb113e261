//! Turns a packed graph into kernels, and the plan that launches them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};

use kernway_base::{LibraryCall, Tensor, element_count};
use kernway_graph::nest::Fault;
use kernway_graph::{Graph, Op};
use kernway_kernels::fusion::{Slot, fuse};
use kernway_kernels::{Launch, cpu, gpu, library, written};
use kernway_kir::Kernel;
use kernway_module::plan::{Buffer, Check, CheckKind, Plan, Port, Step};
use rayon::prelude::*;

use crate::Target;
use crate::cost::cost;

/// A program before code generation. The plan's list of kernels is empty: its steps name positions in `kernels`,
/// which go on in `calls`.
pub struct Schedule {
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
    pub calls: Vec<LibraryCall>,
    /// In the order of first use, which is the order that memory is best read in.
    pub weights: Vec<Tensor>,
}

#[derive(PartialEq, Eq, Hash)]
enum Work<'g> {
    Kernel(Arc<Kernel>),
    Call(&'g LibraryCall),
}

impl Schedule {
    /// The name of the kernel or call that steps know by `position`.
    pub fn name(&self, position: u32) -> String {
        match (position as usize).checked_sub(self.kernels.len()) {
            Some(call) => format!("{}_{position}", self.calls[call].name()),
            None => self.kernels[position as usize].name.clone(),
        }
    }

    pub(crate) fn new(graph: &Graph, target: &Target) -> Schedule {
        let plan = interface(graph);
        let mut schedule = Schedule { plan, kernels: Vec::new(), calls: Vec::new(), weights: Vec::new() };

        let groups = fuse(graph);
        // Layers repeat, so each kernel is held once however many groups have it.
        let distinct = Mutex::new(HashSet::<Arc<Kernel>>::new());
        let generate = |group| {
            if let Some((call, launch, slots)) = library::call_of(group) {
                return (Work::Call(call), launch, slots);
            }
            let (kernel, launch) = written::generate(group, target.device()).unwrap_or_else(|| match target {
                Target::Cpu(cpu) => cpu::generate(group, cpu),
                Target::Gpu(gpu) => gpu::generate(group, gpu),
            });
            let mut distinct = distinct.lock().unwrap_or_else(PoisonError::into_inner);
            let kernel = distinct.get(&kernel).cloned().unwrap_or_else(|| {
                let kernel = Arc::new(kernel);
                distinct.insert(kernel.clone());
                kernel
            });
            (Work::Kernel(kernel), launch, group.slots.clone())
        };
        let generated: Vec<_> = groups.par_iter().map(generate).collect();
        let mut kernels_first: Vec<_> = generated.iter().map(|(work, ..)| work).collect();
        kernels_first.sort_by_key(|work| matches!(work, Work::Call(_)));
        let (mut positions, mut buffers) = (HashMap::new(), HashMap::new());
        for work in kernels_first {
            positions.entry(work).or_insert_with(|| schedule.new_work(graph, work));
        }
        for (group, (work, Launch { tasks, scratch_bytes, flops }, slots)) in groups.iter().zip(&generated) {
            let buffer = |&slot| *buffers.entry(slot).or_insert_with(|| schedule.new_buffer(graph, slot));
            let step = Step {
                kernel: positions[work],
                buffers: slots.iter().map(buffer).collect(),
                tasks: tasks.clone(),
                scratch_bytes: scratch_bytes.clone(),
                flops: flops.clone(),
                cost: cost(graph, group),
                origins: match group.knobs.problem().filter(|_| graph.tuning.is_surveying()) {
                    Some(problem) => vec![format!("{scratch_bytes:?}"), problem.to_owned()],
                    None => group.origins.iter().map(ToString::to_string).collect(),
                },
            };
            schedule.plan.steps.push(step);
        }
        schedule
    }

    fn new_work(&mut self, graph: &Graph, work: &Work<'_>) -> u32 {
        match *work {
            Work::Kernel(ref kernel) => {
                debug_assert_eq!(kernway_kir::verify(kernel).map_err(|error| error.to_string()), Ok(()));
                let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(kernel);
                let number = if graph.tuning.is_surveying() { hash() } else { self.kernels.len() as u64 };
                let name = format!("{}_{number}", kernel.name);
                append(&mut self.kernels, Kernel { name, ..Kernel::clone(kernel) })
            }
            Work::Call(call) => self.kernels.len() as u32 + append(&mut self.calls, call.clone()),
        }
    }

    fn new_buffer(&mut self, graph: &Graph, slot: Slot) -> Buffer {
        match slot {
            Slot::Output(position) => Buffer::Output(position as u32),
            Slot::Node(node) => match &graph[node].op {
                Op::Input(position) => Buffer::Input(*position as u32),
                Op::Seed => Buffer::Seed,
                Op::Constant(tensor) => Buffer::Weight(append(&mut self.weights, tensor.clone())),
                _ => Buffer::Temporary(append(
                    &mut self.plan.temporaries,
                    element_count(graph.shape(node)) * graph.dtype(node).size(),
                )),
            },
            Slot::Fault(node, fault) => {
                let Op::Nest(nest) = &graph[node].op else { unreachable!("only a nest has faults") };
                let kind = match nest.faults().swap_remove(fault) {
                    Fault::Index { what, extent } => CheckKind::Read { what: what.to_string(), extent },
                    Fault::Divisor => CheckKind::Divisor,
                };
                Buffer::Check(append(&mut self.plan.checks, Check { origin: graph[node].origin.to_string(), kind }))
            }
            Slot::Check(node) => {
                let kind = match &graph[node].op {
                    Op::WrapIndex { extent } => CheckKind::Index { extent: extent.clone() },
                    _ => CheckKind::Divisor,
                };
                Buffer::Check(append(&mut self.plan.checks, Check { origin: graph[node].origin.to_string(), kind }))
            }
        }
    }
}

/// The plan of `graph`, without its work.
pub fn interface(graph: &Graph) -> Plan {
    let port = |port: &kernway_graph::Port| Port {
        name: port.name.clone(),
        dtype: graph.dtype(port.node),
        shape: graph.shape(port.node).to_vec(),
    };
    Plan {
        symbols: graph.symbols.clone(),
        requirements: graph.requirements.clone(),
        inputs: graph.inputs().iter().map(port).collect(),
        outputs: graph.outputs.iter().map(port).collect(),
        ..Plan::default()
    }
}

/// Returns the item's position.
fn append<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}
