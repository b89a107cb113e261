//! Three kinds of client: the command, a link held by the test, and a bare socket.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use kernway::Tensor;
use kernway_device::DeviceId;
use kernway_link::{Error, Incoming, KeyFile, Options, Receiver, Sender, Service};
use kernway_module::Module;
use kernway_wire::handshake::{Claim, Greeting, Side, Terms, Transcript, greeting};
use kernway_wire::modules::{Answer, Mode, Reply, Request, TensorType, ToNode};
use kernway_wire::{Compression, random_bytes};

use crate::node::{Node, PATIENCE, isolate};
use crate::sandbox::{Kernway, Sandbox};

/// A user with no keys yet, and with the example's model.
pub struct User(pub Sandbox);

impl User {
    pub fn new() -> User {
        User(Sandbox::new())
    }

    pub fn kernway(&self, arguments: &str) -> Kernway {
        let mut command = self.0.kernway(arguments);
        isolate(&mut command.0, &self.0.path(""));
        command
    }

    pub fn with_key_of(&self, node: &Node, arguments: &str) -> Kernway {
        self.kernway(&format!("{arguments} --key-file {}", node.key_file().display()))
    }

    pub fn compile_example(&self) -> PathBuf {
        self.kernway("compile digits.onnx -o digits.kwm").succeeds();
        self.0.path("digits.kwm")
    }

    /// Runs the example's model on the node at `address`.
    pub fn run_on(&self, address: &str, options: &str) -> Kernway {
        self.kernway(&format!("run digits.onnx --inputs zero_to_nine.npz --device {address}/cpu {options}"))
    }
}

/// What a run of the example must print: its images show these digits.
pub const DIGITS: &str = "0 1 2 3 4 5 6 7 8 9";

pub fn random_images(seed: u64) -> Tensor {
    let (count, mut random) = (seed as usize + 1, fastrand::Rng::with_seed(seed));
    Tensor::new(&[count, 1, 16, 16], &(0..count * 256).map(|_| random.f32()).collect::<Vec<_>>()).unwrap()
}

pub struct Link {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Link {
    /// A client of the module service that has had its first answer.
    #[track_caller]
    pub fn to(node: &Node) -> Link {
        let mut link = Link::open(&node.address, &node.key_file(), Service::Modules).unwrap();
        link.ask().unwrap();
        link
    }

    pub fn open(address: &str, key_file: &Path, service: Service) -> Result<Link, Error> {
        let options = Options { key_file: Some(key_file.to_owned()), ..Options::default() };
        let (sender, receiver) = kernway_link::connect(&address.parse()?, service, &options)?;
        Ok(Link { sender, receiver })
    }

    /// One round trip.
    pub fn ask(&mut self) -> Result<(), Error> {
        self.request(Request::List(Vec::new()), &[])?;
        self.answer().map(drop)
    }

    pub fn request(&self, request: Request, cargo: &[u8]) -> Result<(), Error> {
        self.sender.post(&ToNode::Call { number: 0, overlapped: false, request })?;
        self.sender.stream(0, 0, cargo)?;
        self.sender.flush()
    }

    pub fn answer(&mut self) -> Result<Answer, Error> {
        let Some(Incoming::Message(bytes)) = self.receiver.next(Some(PATIENCE))? else { panic!("no reply came") };
        Ok(kernway_wire::decode::<Reply>(bytes)?.result.unwrap())
    }

    /// Uploads the example's module, and starts to run it on `images`.
    pub fn start_run(&mut self, module: &Path, images: &Tensor, mode: Mode) {
        let (digest, file) = (Module::open(module).unwrap().image().unwrap().digest, std::fs::read(module).unwrap());
        let (upload_bytes, device) = (Some(file.len() as u64), DeviceId::Cpu);
        self.request(Request::Load { digest, upload_bytes, device, threads: Some(1) }, &file).unwrap();
        let Answer::Loaded { session, .. } = self.answer().unwrap() else { panic!("the module did not load") };
        let inputs = vec![("images".to_owned(), TensorType::of(images))];
        self.request(Request::Run { session, mode, inputs }, images.bytes()).unwrap();
    }

    /// The elements of a run's outputs, end to end.
    pub fn outputs(&mut self) -> Vec<u8> {
        let Answer::Tensors(types) = self.answer().unwrap() else { panic!("the run gave no tensors") };
        let mut bytes = vec![0; types.iter().map(TensorType::bytes).sum::<u64>() as usize];
        let mut filled = 0;
        while filled < bytes.len() {
            let Ok(Some(Incoming::Chunk(chunk))) = self.receiver.next(Some(PATIENCE)) else {
                panic!("outputs are cut")
            };
            filled += chunk.len;
            chunk.read_into_stream(&mut bytes).unwrap();
        }
        bytes
    }

    /// Waits for the link to end, and gives the error that a user would see.
    #[track_caller]
    pub fn end(mut self) -> String {
        self.receiver.next(Some(PATIENCE)).err().expect("the link did not end").to_string()
    }
}

/// The process that serves the node's latest client.
pub fn latest_worker(node: &Node) -> u32 {
    node.log().rsplit("worker=").next().unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

pub fn dial(node: &Node) -> TcpStream {
    let socket = TcpStream::connect(&node.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn read_record<const N: usize>(mut socket: &TcpStream) -> [u8; N] {
    let mut record = [0; N];
    socket.read_exact(&mut record).unwrap();
    record
}

/// An admitted socket without TLS, and all that was sent to get it.
pub fn shake_hands(node: &Node) -> (TcpStream, Greeting, Claim) {
    let key = KeyFile { path: node.key_file() }.read().unwrap().remove(0).key;
    let (mut socket, own) = (dial(node), greeting(random_bytes()));
    socket.write_all(&own).unwrap();
    let transcript = Transcript::new(Side::Client, &own, &read_record(&socket)).unwrap();
    let answer =
        transcript.answer(&key, Terms { service: Service::Modules, tls: false, compression: Compression::Off });
    socket.write_all(&answer).unwrap();
    transcript.read_verdict(&key, &answer, &read_record(&socket)).unwrap();
    (socket, own, answer)
}

/// All that arrives until the node hangs up.
#[track_caller]
pub fn read_until_dropped(mut socket: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the node did not hang up");
    }
    bytes
}

pub fn connections(node: &Node, outcome: &str) -> u64 {
    node.metric(&format!("kernway_connections_total{{outcome=\"{outcome}\"}}"))
}
