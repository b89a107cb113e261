//! The public interface, as a program outside this workspace uses it.

use kernway::{Compiler, Device, Error, ErrorKind, Extent, LoadOptions, Module, Outputs, Session, Target, Tensor};

const DIGITS: &[u8] = include_bytes!("../../../../examples/digits/digits.onnx");

fn images(count: usize) -> [(&'static str, Tensor); 1] {
    let pixels: Vec<f32> = (0..count * 256).map(|i| (i * 37 % 101) as f32 / 101.0).collect();
    [("images", Tensor::new(&[count, 1, 16, 16], &pixels).unwrap())]
}

#[test]
fn one_session_serves_many_threads_with_many_batch_sizes() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Compiler, Module, Session, Outputs, Error)>();

    let session = Compiler::new().compile_bytes(DIGITS).unwrap().load_with(&LoadOptions::new().threads(2)).unwrap();
    assert_eq!(session.inputs()[0].shape[..2], [Extent::Free("batch".into()), Extent::Fixed(1)]);
    let alone: Vec<_> = (0..6).map(|count| session.run(&images(count)).unwrap()).collect();
    std::thread::scope(|scope| {
        for (count, expected) in alone.iter().enumerate() {
            let session = &session;
            scope.spawn(move || {
                let mut outputs = Outputs::default();
                for _ in 0..50 {
                    session.run_into(&images(count), &mut outputs).unwrap();
                    assert!(outputs.iter().eq(expected.iter()));
                }
            });
        }
    });
}

#[test]
fn a_saved_module_gives_what_the_compiled_one_does() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("digits.kwm");
    let compiled = Compiler::new().target(Target::X86_64).target(Target::X86_64).compile_bytes(DIGITS).unwrap();
    compiled.save(&path).unwrap();
    let opened = Module::open(&path).unwrap();
    opened.verify().unwrap();
    assert_eq!(opened.targets(), [Target::X86_64]);
    let run = |module: Module| module.load().unwrap().run(&images(3)).unwrap().into_tensors();
    assert_eq!(run(opened), run(compiled));
}

#[test]
fn a_fixed_shape_refuses_others_and_leaves_no_stale_outputs() {
    let session = Compiler::new().shape("images", &[2, 1, 16, 16]).compile_bytes(DIGITS).unwrap().load().unwrap();
    let mut outputs = session.run(&images(2)).unwrap();
    assert_eq!(outputs["digit"].shape(), [2]);
    assert_eq!(session.run_into(&images(3), &mut outputs).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(outputs.get("digit"), None);
}

#[test]
fn errors_tell_their_kind() {
    assert_eq!(Compiler::new().compile("absent.onnx").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Compiler::new().compile_bytes(&DIGITS[..999]).unwrap_err().kind(), ErrorKind::InvalidModel);
    assert_eq!(Module::open("absent.kwm").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Module::open("Cargo.toml").unwrap_err().kind(), ErrorKind::InvalidModule);
    assert_eq!("abacus:0".parse::<Device>().unwrap_err().kind(), ErrorKind::Unsupported);
}
