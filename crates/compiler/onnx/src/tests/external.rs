use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::external_files;

/// Writes `folder/model.onnx`, which adds two external floats to its input.
fn write_model(folder: &Path, entries: &[(&str, &str)]) -> PathBuf {
    let entries = entries.iter().map(|&(key, value)| StringEntry { key: key.into(), value: value.into() });
    let weight = TensorProto { dims: vec![2], data_location: 1, external_data: entries.collect(), ..floats("w", &[]) };
    let path = folder.join("model.onnx");
    fs::create_dir_all(folder).unwrap();
    fs::write(&path, encode(graph(vec![input("x", "2")], vec![weight], vec![node("Add", &["x", "w"], "y")]))).unwrap();
    path
}

fn write_data(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytemuck::cast_slice(&[10.0f32, 20.0, 30.0])).unwrap();
}

#[test]
fn data_is_listed_before_it_exists_and_then_read_at_its_offset() {
    let folder = tempfile::tempdir().unwrap();
    let model = write_model(folder.path(), &[("location", "./parts/w.bin"), ("offset", "4"), ("length", "8")]);
    assert_eq!(external_files(&model).unwrap(), [Path::new("parts/w.bin")]);
    assert_says(crate::import(&model, &[]), &["parts/w.bin", "\"w\"", "cannot be read"]);
    write_data(&folder.path().join("parts/w.bin"));
    assert_eq!(run(&crate::import(&model, &[]).unwrap(), &[1.0, 2.0]).unwrap(), [21.0, 32.0]);
    assert_says(import_bytes(&fs::read(model).unwrap(), &[]), &["in memory"]);
}

#[test]
fn offsets_and_lengths_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    write_data(&folder.path().join("w.bin"));
    let beyond = usize::MAX.to_string();
    for (key, value, cause) in [
        ("offset", "8", "cut off"),
        ("offset", &beyond, "cut off"),
        ("offset", "-4", "bad offset"),
        ("length", "12", "needs 8 bytes"),
    ] {
        assert_says(crate::import(&write_model(folder.path(), &[("location", "w.bin"), (key, value)]), &[]), &[cause]);
    }
}

#[test]
fn a_pointer_in_place_of_the_data_is_not_read_as_weights() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("w.bin"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_says(crate::import(&write_model(folder.path(), &[("location", "w.bin")]), &[]), &["git lfs pull"]);
}

#[test]
fn paths_that_leave_the_folder_are_refused() {
    let root = tempfile::tempdir().unwrap();
    let outside = root.path().join("w.bin");
    write_data(&outside);
    for location in ["../w.bin", "parts/../../w.bin", outside.to_str().unwrap()] {
        let model = write_model(&root.path().join("model"), &[("location", location)]);
        assert_says(crate::import(&model, &[]), &["outside the model's folder"]);
        assert_says(external_files(&model), &["outside the model's folder"]);
    }
}

#[cfg(unix)]
#[test]
fn links_that_leave_the_folder_are_refused() {
    let root = tempfile::tempdir().unwrap();
    write_data(&root.path().join("w.bin"));
    for (link, target, location) in [("w.bin", "../w.bin", "w.bin"), ("up", "..", "up/w.bin")] {
        let model = write_model(&root.path().join("model"), &[("location", location)]);
        std::os::unix::fs::symlink(target, model.with_file_name(link)).unwrap();
        assert_says(crate::import(&model, &[]), &["link", "outside the model's folder"]);
    }
}

#[cfg(unix)]
#[test]
fn the_hugging_face_cache_layout_is_read() {
    let root = tempfile::tempdir().unwrap();
    write_model(&root.path().join("blobs"), &[("location", "model.onnx_data")]);
    write_data(&root.path().join("blobs/5f2c"));
    let snapshot = root.path().join("snapshots/main");
    fs::create_dir_all(&snapshot).unwrap();
    std::os::unix::fs::symlink("../../blobs/model.onnx", snapshot.join("model.onnx")).unwrap();
    std::os::unix::fs::symlink("../../blobs/5f2c", snapshot.join("model.onnx_data")).unwrap();
    assert_eq!(run(&crate::import(&snapshot.join("model.onnx"), &[]).unwrap(), &[1.0, 2.0]).unwrap(), [11.0, 22.0]);
}
