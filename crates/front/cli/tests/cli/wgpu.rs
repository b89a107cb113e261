//! Vulkan and Metal. Kernels run on whatever is `wgpu:0`, which is lavapipe where there is no GPU.

use std::fs;
use std::path::Path;

use naga::back::msl;
use naga::valid::{ValidationFlags, Validator};

use crate::gpu::find;
use crate::hub::check_minilm;
use crate::sandbox::{Sandbox, assert_mentions};
use crate::skip::skip;

fn has_adapter(test: &str) -> bool {
    let found = find("wgpu:0").is_some();
    if !found {
        skip(&format!("{test}: there is no Vulkan or Metal device"));
    }
    found
}

/// As wgpu does on a Mac, for each shader that was saved in `folder`. Returns how many there are.
fn translate_to_metal(folder: &Path) -> usize {
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let translate = |path: &Path| {
        let source = fs::read_to_string(path).unwrap();
        let module = naga::front::wgsl::parse_str(&source).unwrap();
        let info = Validator::new(ValidationFlags::all(), msl::supported_capabilities()).validate(&module);
        let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));
        let (text, translation) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(translation.entry_point_names[0].is_ok() && text.contains("kernel void"), "{source}");
    };
    fs::read_dir(folder).unwrap().map(|file| translate(&file.unwrap().path())).count()
}

#[test]
fn doctors_suite_passes_with_metals_abilities_and_every_shader_translates_to_its_language() {
    if !has_adapter("doctor's suite") {
        return;
    }
    let sandbox = Sandbox::new();
    let doctor = |options: &str| {
        let doctor = sandbox.kernway(&format!("doctor --device wgpu:0 {options}"));
        doctor.env("KERNWAY_WGPU_SHADERS", "shaders").env("KERNWAY_WGPU_EXTENSIONS", "metal").succeeds().out
    };
    // f16 changes only what products and convolutions read.
    let report = doctor("--precision f32") + &doctor("--precision f16 --case product-odd --case conv-odd-channels");
    assert_mentions(&report, &["f32     softmax-", "f32     attention-", "f16     conv-", "f16     product-"]);
    assert!(translate_to_metal(&sandbox.path("shaders")) >= 100);
}

#[test]
#[ignore = "for shaders that other runs saved: set KERNWAY_WGPU_SHADERS to their folder"]
fn saved_shaders_translate_to_metals_language() {
    let count = translate_to_metal(std::env::var_os("KERNWAY_WGPU_SHADERS").unwrap().as_ref());
    assert!(count > 0);
    println!("{count} shaders");
}

#[test]
fn the_example_matches_onnxruntime_with_every_set_of_abilities() {
    if !has_adapter("the example") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx --target wgpu -o m.kwm").succeeds();
    for abilities in ["", "off"] {
        let run = sandbox.kernway("run m.kwm --inputs zero_to_nine.npz -o out.npz --device wgpu:0");
        run.env("KERNWAY_WGPU_EXTENSIONS", abilities).env("KERNWAY_LLVM", "absent.so").succeeds();
        sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
    }
}

#[test]
fn minilm_matches_onnxruntime() {
    if has_adapter("MiniLM") {
        check_minilm("wgpu:0", &[(2, 21)]);
    }
}

/// Lavapipe allows 65,535 blocks in a dimension, 32 bindings or fewer, and 128 MiB in each.
#[test]
fn kernels_past_an_adapters_blocks_bindings_and_binding_size_are_split() {
    if !has_adapter("an adapter's limits") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.python(
        "
        names, long = [f'x{index}' for index in range(40)], 70_000_001
        nodes = [node('Sum', names, ['sum']), node('Range', ['zero', 'long', 'one'], ['all']),
                 node('Add', ['all', 'shift'], ['shifted'])]
        inputs = {name: ('f4', [5]) for name in names} | {'shift': ('i4', [1])}
        bounds = {name: np.array(value, 'i4') for name, value in [('zero', 0), ('long', long), ('one', 1)]}
        save_model('m.onnx', nodes, inputs, {'sum': ('f4', [5]), 'shifted': ('i4', [long])}, bounds)
        np.savez('x.npz', shift=np.array([3], 'i4'), **{name: floats(5) for name in names})",
    );
    sandbox.kernway("run m.onnx --inputs x.npz -o y.npz --device wgpu:0 --no-cache").succeeds();
    sandbox.python(
        "
        x, y = np.load('x.npz'), np.load('y.npz')
        np.testing.assert_allclose(y['sum'], sum(x[f'x{index}'] for index in range(40)), atol=1e-5)
        assert np.array_equal(y['shifted'], np.arange(3, 70_000_004, dtype='i4'))",
    );
}

#[test]
fn a_loop_that_lavapipe_would_cut_short_is_refused_by_name() {
    if !find("wgpu:0").is_some_and(|device| device["description"].to_string().contains("llvmpipe")) {
        return skip("a cut loop: wgpu:0 is not lavapipe");
    }
    let sandbox = Sandbox::new();
    let reducer = "reducer decayed(state = 0.0; value) = 0.5 * state + value";
    sandbox.write("long.kw", format!("input x: f32[n]\n{reducer}\noutput y = decayed(x[k] for k)\n"));
    sandbox.kernway("run long.kw --shape x=1000 --device wgpu:0").succeeds();
    sandbox.kernway("run long.kw --shape x=1000000 --device wgpu:0").fails_saying(&["kernel \"", "65,535"]);
}

#[test]
fn what_the_machine_lacks_is_named_with_the_remedy() {
    let sandbox = Sandbox::new();
    let run = |options: &str| sandbox.kernway(&format!("run digits.onnx {options}"));
    let without_drivers = run("--device vulkan:0").env("VK_ICD_FILENAMES", "/absent").env("VK_DRIVER_FILES", "/absent");
    without_drivers.fails_saying(&["vulkan:0", "mesa-vulkan-drivers"]);
    run("--device metal:0").fails_saying(&["metal:0", "macOS"]);
    sandbox.kernway("compile digits.onnx --target wgpu --precision bf16 -o m.kwm").fails_saying(&["use f32 or f16"]);
    if has_adapter("Metal Performance Shaders") {
        run("--device vulkan:0 --libs mps").fails_saying(&["mps", "only on Metal"]);
    }
}
