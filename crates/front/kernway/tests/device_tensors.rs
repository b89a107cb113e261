//! Inputs and outputs that stay on the device, on each kind of device that this machine has.

#[path = "../../../../tests/skip.rs"]
mod skip;

use kernway::{Compiler, DType, Device, DeviceTensor, ErrorKind, LoadOptions, Module, Session, Tensor};

/// A length-delimited protobuf field, of under 16 KiB.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}

/// `y = x[ids] + x` and `same = ids`, over a free dimension `n`, as ONNX.
fn model() -> Vec<u8> {
    let node = |op: &str, inputs: &[&str], output: &str| {
        let inputs: Vec<_> = inputs.iter().flat_map(|name| field(1, name.as_bytes())).collect();
        field(1, &[inputs, field(2, output.as_bytes()), field(3, op.as_bytes()), field(4, op.as_bytes())].concat())
    };
    let port = |number, name: &str, element| {
        let tensor = [vec![8, element], field(2, &field(1, &field(2, b"n")))].concat();
        field(number, &[field(1, name.as_bytes()), field(2, &field(1, &tensor))].concat())
    };
    let (input, output, float, int64) = (11, 12, 1, 7);
    let graph = [
        node("Gather", &["x", "ids"], "picked"),
        node("Add", &["picked", "x"], "y"),
        node("Identity", &["ids"], "same"),
        port(input, "x", float),
        port(input, "ids", int64),
        port(output, "y", float),
        port(output, "same", int64),
    ];
    // IR version 8, and opset 17.
    [vec![8, 8], field(7, &graph.concat()), field(8, &[16, 17])].concat()
}

/// What loads a new session on `device`, if this machine has it.
fn loader(device: Device) -> Option<impl Fn() -> Session> {
    let module: Module = match Compiler::new().device(device.clone()).compile_bytes(&model()) {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            skip::skip(&format!("{device}: {error}"));
            return None;
        }
        module => module.unwrap(),
    };
    Some(move || module.load_with(&LoadOptions::new().device(device.clone())).unwrap())
}

fn loaders() -> impl Iterator<Item = impl Fn() -> Session> {
    [Device::Cpu, Device::OpenCl(0), Device::Cuda(0)].into_iter().filter_map(loader)
}

fn case(n: usize) -> (Tensor, Tensor) {
    let x: Vec<_> = (0..n).map(|i| i as f32 + 0.5).collect();
    let ids: Vec<_> = (0..n).map(|i| ((i * 7 + 3) % n) as i64).collect();
    (Tensor::new(&[n], &x).unwrap(), Tensor::new(&[n], &ids).unwrap())
}

#[test]
fn runs_chained_through_two_sessions_equal_host_runs_at_any_length() {
    for load in loaders() {
        let sessions = [load(), load()];
        let mut kept = Vec::new();
        for n in [5, 0, 1, 3001, 5] {
            let (mut x, ids) = case(n);
            let mut resident = [&x, &ids].map(|tensor| sessions[0].upload(tensor).unwrap());
            for session in sessions.iter().cycle().take(4) {
                let outputs = session.run_on_device(&[("ids", &resident[1]), ("x", &resident[0])]).unwrap();
                resident = [outputs["y"].clone(), outputs["same"].clone()];
                assert_eq!((resident[0].dtype(), resident[0].shape()), (DType::F32, &[n][..]));
                x = session.run(&[("x", &x), ("ids", &ids)]).unwrap()["y"].clone();
                kept.extend(resident.clone().into_iter().zip([x.clone(), ids.clone()]));
            }
        }
        // They outlast later runs and their sessions, and any thread can read them.
        drop(sessions);
        let compare =
            move || kept.iter().for_each(|(found, expected)| assert_eq!(&found.download().unwrap(), expected));
        std::thread::spawn(compare).join().unwrap();
    }
}

#[test]
fn bad_inputs_fail_as_they_do_from_the_host() {
    for load in loaders() {
        let (session, (x, ids)) = (load(), case(3));
        let run = |inputs: &[(&str, &Tensor)]| {
            let uploaded: Vec<_> =
                inputs.iter().map(|(name, tensor)| (name, session.upload(tensor).unwrap())).collect();
            session.run_on_device(&uploaded)
        };
        let (longer, stray) = (case(4).1, Tensor::new(&[3], &[0i64, 99, 1]).unwrap());
        for second in [("x", &x), ("other", &ids), ("ids", &x), ("ids", &longer), ("ids", &stray)] {
            let inputs = [("x", &x), second];
            let (found, expected) = (run(&inputs).unwrap_err(), session.run(&inputs).unwrap_err());
            assert_eq!((found.kind(), found.to_string()), (ErrorKind::InvalidInput, expected.to_string()));
        }
        let outputs = run(&[("x", &x), ("ids", &ids)]).unwrap();
        assert_eq!(outputs["y"].download().unwrap().values::<f32>().unwrap(), [1.0, 3.0, 5.0]);
    }
}

#[test]
fn a_tensor_from_another_device_is_refused() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<DeviceTensor>();

    let sessions: Vec<_> = loaders().map(|load| load()).collect();
    let (x, ids) = case(3);
    for (index, session) in sessions.iter().enumerate() {
        for other in sessions[..index].iter().chain(&sessions[index + 1..]) {
            let inputs = [("x", session.upload(&x).unwrap()), ("ids", other.upload(&ids).unwrap())];
            let error = session.run_on_device(&inputs).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().starts_with("input \"ids\" is on "), "{error}");
        }
    }
}
