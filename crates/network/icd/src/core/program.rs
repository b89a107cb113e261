//! A program, which is one native program at each site that has some of its devices.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{self as wire, Answer, DeviceIndex, Fields, Info, Notice, Outcome, Question};

use super::context::Context;
use super::device::Device;
use super::function::{Function, casts_const_away};
use super::handle::{Handle, Object};
use super::includes::Includes;
use super::node::{LOST, Node, new_id};
use super::platform::in_parallel;
use super::{Result, lock};

pub struct Program {
    handle: Handle,
    pub context: Arc<Context>,
    pub devices: Vec<Arc<Device>>,
    pub origin: Origin,
    pub(super) shares: Vec<Share>,
    /// Held through a build, and while a kernel is made.
    building: Mutex<()>,
    state: Mutex<State>,
}

pub enum Origin {
    Source(Vec<u8>),
    Il(Vec<u8>),
    /// One for each device.
    Binaries(Vec<Vec<u8>>),
    /// The kernels' names, between semicolons.
    BuiltIn(Vec<u8>),
    Linked,
}

/// The native program at one site.
pub(super) struct Share {
    pub site: usize,
    pub node: Arc<Node>,
    pub id: Id,
    /// Places among the program's devices.
    pub devices: Vec<usize>,
}

struct State {
    /// One for each device.
    builds: Vec<Build>,
    functions: HashMap<Vec<u8>, Arc<Function>>,
    binaries: Option<Arc<[Vec<u8>]>>,
    keeps_const: bool,
}

/// A program's state on one device.
#[derive(Clone)]
pub struct Build {
    pub status: cl_build_status,
    pub options: Vec<u8>,
    /// The node's answers to `clGetProgramBuildInfo`.
    pub info: Info,
    /// Set if there is an executable.
    kernels: Option<Vec<Vec<u8>>>,
    /// Whether there were options, even empty ones.
    pub(super) has_options: bool,
}

/// The name and the text of a header that `clCompileProgram` was given.
pub type Header = (Vec<u8>, Vec<u8>);

impl Object for Program {
    const INVALID: cl_int = CL_INVALID_PROGRAM;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Program {
    /// `statuses` is filled with each device's verdict on its binary.
    pub fn new(
        context: Arc<Context>,
        devices: Vec<Arc<Device>>,
        origin: Origin,
        statuses: &mut Vec<cl_int>,
    ) -> Result<Arc<Program>> {
        let program = Program::empty(context, devices, origin)?;
        *statuses = vec![CL_SUCCESS; program.devices.len()];
        let mut codes = Vec::new();
        for (share, answer) in program.shares.iter().zip(in_parallel(&program.shares, |share| program.load(share))) {
            let Ok(Answer::Loaded { code, statuses: theirs, outcome }) = answer else {
                codes.push((share, answer.err().unwrap_or(LOST)));
                continue;
            };
            share.devices.iter().zip(theirs).for_each(|(&device, status)| statuses[device] = status);
            program.note(&share.devices, outcome, None, None);
            // IL need only suit some of a context's devices.
            if code != CL_INVALID_OPERATION || !matches!(program.origin, Origin::Il(_)) {
                codes.push((share, code));
            }
        }
        verdict(&codes).map(|()| Arc::new(program))
    }

    fn empty(context: Arc<Context>, devices: Vec<Arc<Device>>, origin: Origin) -> Result<Program> {
        let mut shares: Vec<Share> = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let site = context.site_of(device)?;
            match shares.iter_mut().find(|share| share.site == site) {
                Some(share) => share.devices.push(index),
                None => shares.push(Share { site, node: device.node.clone(), id: new_id(), devices: vec![index] }),
            }
        }
        let none =
            Build { status: CL_BUILD_NONE, options: Vec::new(), info: Info::new(), kernels: None, has_options: false };
        let state = Mutex::new(State {
            builds: vec![none; devices.len()],
            functions: HashMap::new(),
            binaries: None,
            keeps_const: false,
        });
        Ok(Program { handle: Handle::default(), context, devices, origin, shares, building: Mutex::new(()), state })
    }

    fn load(&self, share: &Share) -> Result<Answer> {
        let upload = |bytes: &[u8]| {
            let blob = new_id();
            for piece in bytes.chunks(wire::PIECE_BYTES) {
                share.node.notify(Notice::Append { blob, bytes: piece.to_vec().into() });
            }
            blob
        };
        let origin = match &self.origin {
            Origin::Source(source) => wire::Origin::Source(upload(source)),
            Origin::Il(il) => wire::Origin::Il(upload(il)),
            Origin::Binaries(binaries) => wire::Origin::Binaries(
                share.devices.iter().map(|&at| (self.devices[at].index, upload(&binaries[at]))).collect(),
            ),
            Origin::BuiltIn(names) => {
                wire::Origin::BuiltIn { devices: self.indices(&share.devices), names: names.clone().into() }
            }
            Origin::Linked => return Err(CL_INVALID_OPERATION),
        };
        share
            .node
            .ask(Question::CreateProgram { id: share.id, context: self.context.sites[share.site].id, origin })
            .wait()
    }

    /// Builds for these places among the devices. With `headers`, it compiles and does not link.
    pub fn build(&self, devices: &[usize], options: Option<&[u8]>, headers: Option<&[Header]>) -> Result<()> {
        let _building = lock(&self.building);
        let mut state = lock(&self.state);
        if state.functions.values().any(|function| Arc::strong_count(function) > 1) {
            return Err(CL_INVALID_OPERATION);
        }
        state.functions.clear();
        state.binaries = None;
        devices.iter().for_each(|&device| state.builds[device].status = CL_BUILD_IN_PROGRESS);
        drop(state);

        let source = if let Origin::Source(source) = &self.origin { Some(&source[..]) } else { None };
        let texts = || source.into_iter().chain(headers.into_iter().flatten().map(|(_, text)| &text[..]));
        let includes = Includes::find(options, texts());
        let keeps_const = source.is_some() && !texts().chain(includes.texts()).chain(options).any(casts_const_away);
        lock(&self.state).keeps_const = keeps_const;
        self.at_each_share(devices, options, |share, devices| {
            let mut includes = includes.clone();
            loop {
                let (options, files) = includes.for_node();
                let embed = |(name, text): &Header| (name.clone().into(), text.clone().into());
                let compile_with = headers.map(|headers| headers.iter().map(embed).collect());
                let build =
                    wire::Build { program: share.id, devices: self.indices(devices), options, files, compile_with };
                match share.node.ask(Question::Build(build)).wait()? {
                    Answer::Built { code: ..0, outcome }
                        if outcome
                            .devices
                            .iter()
                            .any(|info| includes.add_missing(&info.text(CL_PROGRAM_BUILD_LOG))) => {}
                    answer => return Ok(answer),
                }
            }
        })
    }

    /// A link that fails gives its program too, for the log.
    pub fn link(
        context: Arc<Context>,
        devices: Vec<Arc<Device>>,
        options: Option<&[u8]>,
        inputs: &[Arc<Program>],
    ) -> Result<(Arc<Program>, Result<()>)> {
        let mut linked = Vec::new();
        for (index, device) in devices.iter().enumerate().filter(|(_, device)| !device.node.is_lost()) {
            let is_ready =
                |input: &&Arc<Program>| input.place_of(device).is_ok_and(|at| input.build_on(at).can_be_linked());
            match inputs.iter().filter(is_ready).count() {
                0 => {}
                ready if ready == inputs.len() => linked.push(index),
                _ => return Err(CL_INVALID_OPERATION),
            }
        }
        let program = Program::empty(context, devices, Origin::Linked)?;
        lock(&program.state).keeps_const = inputs.iter().all(|input| lock(&input.state).keeps_const);
        let outcome = program.at_each_share(&linked, options, |share, devices| {
            let id_here = |input: &Arc<Program>| Some(input.shares.iter().find(|other| other.site == share.site)?.id);
            share
                .node
                .ask(Question::Link {
                    id: share.id,
                    context: program.context.sites[share.site].id,
                    devices: program.indices(devices),
                    options: options.map(|options| options.to_vec().into()),
                    inputs: inputs.iter().filter_map(id_here).collect(),
                })
                .wait()
        });
        Ok((Arc::new(program), outcome))
    }

    /// Runs a build or a link wherever some of `devices` are, and notes how it went.
    fn at_each_share(
        &self,
        devices: &[usize],
        options: Option<&[u8]>,
        step: impl Fn(&Share, &[usize]) -> Result<Answer> + Sync,
    ) -> Result<()> {
        let codes = in_parallel(&self.shares, |share| {
            let devices: Vec<_> = share.devices.iter().copied().filter(|device| devices.contains(device)).collect();
            let (code, outcome) = match (!devices.is_empty()).then(|| step(share, &devices))? {
                Ok(Answer::Built { code, outcome }) => (code, outcome),
                other => (other.err().unwrap_or(LOST), Outcome::default()),
            };
            self.note(&devices, outcome, Some(code), options);
            Some(code)
        });
        verdict(&self.shares.iter().zip(codes).filter_map(|(share, code)| Some((share, code?))).collect::<Vec<_>>())
    }

    /// `code` is a build's, and none after loading.
    fn note(&self, devices: &[usize], outcome: Outcome, code: Option<cl_int>, options: Option<&[u8]>) {
        let kernels = outcome.kernels.map(|names| names.into_iter().map(|name| name.into_vec()).collect::<Vec<_>>());
        let (mut state, mut infos) = (lock(&self.state), outcome.devices.into_iter());
        for &device in devices {
            let info = infos.next().unwrap_or_default();
            let status = match code {
                _ if info.contains_key(&CL_PROGRAM_BUILD_STATUS) => {
                    info.number(CL_PROGRAM_BUILD_STATUS) as cl_build_status
                }
                None => CL_BUILD_NONE,
                Some(CL_SUCCESS) => CL_BUILD_SUCCESS,
                Some(_) => CL_BUILD_ERROR,
            };
            if code == Some(CL_INVALID_OPERATION) {
                // The build was refused, so what the program had still stands.
                state.builds[device].status = status;
                continue;
            }
            let (has_options, options) = (options.is_some(), options.unwrap_or_default().to_vec());
            state.builds[device] = Build { status, options, info, kernels: kernels.clone(), has_options };
        }
    }

    /// A sub-device runs what was built for its parent.
    pub fn place_of(&self, device: &Device) -> Result<usize> {
        let mut lineage = std::iter::successors(Some(device), |device| device.parent.as_deref());
        let place = lineage.find_map(|device| self.devices.iter().position(|own| std::ptr::eq(&**own, device)));
        place.ok_or(CL_INVALID_DEVICE)
    }

    pub fn build_on(&self, place: usize) -> Build {
        lock(&self.state).builds[place].clone()
    }

    pub fn kernel_names(&self) -> Result<Vec<Vec<u8>>> {
        lock(&self.state).builds.iter().find_map(|build| build.kernels.clone()).ok_or(CL_INVALID_PROGRAM_EXECUTABLE)
    }

    /// Only the first kernel of a name costs a round trip.
    pub fn function(&self, name: &[u8]) -> Result<Arc<Function>> {
        let _building = lock(&self.building);
        let state = lock(&self.state);
        if let Some(function) = state.functions.get(name) {
            return Ok(function.clone());
        }
        let has_it = |build: &Build| build.kernels.as_ref().map(|names| names.iter().any(|known| known == name));
        let (found, keeps_const): (Vec<_>, _) = (state.builds.iter().map(has_it).collect(), state.keeps_const);
        drop(state);
        match (found.contains(&Some(true)), found.contains(&Some(false))) {
            (false, false) => return Err(CL_INVALID_PROGRAM_EXECUTABLE),
            (false, true) => return Err(CL_INVALID_KERNEL_NAME),
            (true, true) => return Err(CL_INVALID_KERNEL_DEFINITION),
            (true, false) => {}
        }
        let function = Arc::new(Function::new(self, name, |place| found[place].is_some(), keeps_const)?);
        lock(&self.state).functions.insert(name.to_vec(), function.clone());
        Ok(function)
    }

    /// One for each device, and the same until the next build: a driver's may grow as it runs kernels.
    pub fn binaries(&self) -> Result<Arc<[Vec<u8>]>> {
        let _building = lock(&self.building);
        if let Some(binaries) = &lock(&self.state).binaries {
            return Ok(binaries.clone());
        }
        let places: Vec<_> = (0..self.devices.len()).collect();
        let binaries = in_parallel(&places, |&place| self.binary(place)).into_iter().collect::<Result<_>>()?;
        Ok(lock(&self.state).binaries.insert(binaries).clone())
    }

    fn binary(&self, place: usize) -> Result<Vec<u8>> {
        let share = self.shares.iter().find(|share| share.devices.contains(&place)).ok_or(CL_INVALID_DEVICE)?;
        if self.build_on(place).status != CL_BUILD_SUCCESS || share.node.is_lost() {
            return Ok(if let Origin::Binaries(given) = &self.origin { given[place].clone() } else { Vec::new() });
        }
        let mut binary = Vec::new();
        loop {
            let question =
                Question::Binary { program: share.id, device: self.devices[place].index, offset: binary.len() as u64 };
            let Answer::Piece { size, bytes } = share.node.ask(question).wait()? else { return Err(LOST) };
            binary.extend_from_slice(&bytes);
            if bytes.is_empty() || binary.len() as u64 >= size {
                return Ok(binary);
            }
        }
    }

    pub fn specialize(&self, constant: u32, value: &[u8]) -> Result<()> {
        let set = |share: &Share| {
            let question = Question::Specialize { program: share.id, constant, value: value.to_vec().into() };
            share.node.ask(question).wait().err().unwrap_or(CL_SUCCESS)
        };
        let takes_il = |share: &&Share| share.devices.iter().any(|&device| self.devices[device].takes_il());
        verdict(&self.shares.iter().filter(takes_il).map(|share| (share, set(share))).collect::<Vec<_>>())
    }

    pub(super) fn indices(&self, places: &[usize]) -> Vec<DeviceIndex> {
        places.iter().map(|&place| self.devices[place].index).collect()
    }
}

impl Build {
    fn can_be_linked(&self) -> bool {
        self.status != CL_BUILD_ERROR
            && self.info.number(CL_PROGRAM_BINARY_TYPE) != u64::from(CL_PROGRAM_BINARY_TYPE_NONE)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.node.notify(Notice::Release(self.id));
    }
}

/// The first error of a node that still stands. The others go on without a lost one.
fn verdict(codes: &[(&Share, cl_int)]) -> Result<()> {
    let mut standing = codes.iter().filter(|(share, _)| !share.node.is_lost()).map(|&(_, code)| code).peekable();
    match standing.peek() {
        None if codes.is_empty() => Err(CL_INVALID_OPERATION),
        None => Err(LOST),
        Some(_) => standing.find(|&code| code != CL_SUCCESS).map_or(Ok(()), Err),
    }
}
