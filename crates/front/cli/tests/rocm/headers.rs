//! The driver's declarations against AMD's headers. The mock's behaviour checks the constants.

use std::fmt::Write;
use std::fs;

use crate::mock::{compile, include_folder};
use crate::skip::skip;

const PRELUDE: &str = r#"
#include <cstddef>
#include <type_traits>
#include "mock.h"

// A value's size, and for a pointer that Rust looks behind, the size of what is there.
template <size_t BYTES, size_t BEHIND> struct Ours {
  template <class T> static constexpr bool fits() {
    using Behind = std::remove_pointer_t<T>;
    if constexpr (BEHIND == 0 || std::is_void_v<Behind>) return sizeof(T) == BYTES && !std::is_floating_point_v<T>;
    else return std::is_pointer_v<T> && sizeof(Behind) == BEHIND;
  }
};
template <class Result, class... Ours, class R, class... T> constexpr bool is(R (*)(T...)) {
  return Result::template fits<R>() && (Ours::template fits<T>() && ...);
}
"#;

fn size(ty: &str) -> usize {
    match ty {
        "u8" | "c_char" => 1,
        "i32" | "u32" | "f32" | "Status" => 4,
        "i64" | "u64" | "usize" | "Handle" => 8,
        // The driver asserts these two of its own structs.
        "Solution" => 32,
        "Properties" => 792,
        _ if ty.starts_with('*') || ty.starts_with("extern") => 8,
        _ => panic!("the size of {ty} is not known here"),
    }
}

/// An assertion for each function in the tables of the driver's `files`.
fn assertions(files: &[&str]) -> Vec<String> {
    let ours = |ty: &str| {
        let behind = ty.strip_prefix("*mut ").or(ty.strip_prefix("*const ")).map_or(0, size);
        format!("Ours<{}, {behind}>", size(ty))
    };
    let assertion = |declaration: &str| {
        let (names, rest) = declaration.split_once('(')?;
        let (parameters, result) = rest.rsplit_once(") -> ")?;
        let types = parameters.split(',').filter_map(|parameter| Some(parameter.split_once(':')?.1.trim()));
        let types = Vec::from_iter([result].into_iter().chain(types).map(ours));
        Some(format!("static_assert(is<{}>({}));", types.join(", "), names.rsplit(' ').next()?))
    };
    let of_file = |file: &&str| {
        let source = fs::read_to_string(format!("../../runtime/drivers/src/{file}")).unwrap();
        let table = source.split_once("function_table!(Functions {").unwrap().1.split_once(";\n});").unwrap().0;
        Vec::from_iter(table.split(';').map(|declaration| assertion(declaration).unwrap()))
    };
    files.iter().flat_map(of_file).collect()
}

fn check(files: &[&str], functions: usize, layouts: &str) {
    let (Some(include), folder) = (include_folder(), tempfile::tempdir().unwrap()) else { return };
    let (assertions, mut source) = (assertions(files), format!("{PRELUDE}\n{layouts}\n"));
    assert!(assertions.len() >= functions, "{assertions:?}");
    assertions.iter().for_each(|assertion| writeln!(source, "{assertion}").unwrap());
    fs::write(folder.path().join("check.cpp"), source).unwrap();
    compile(&include, |compiler| compiler.arg("-fsyntax-only").arg(folder.path().join("check.cpp")));
}

#[test]
fn hips_functions_and_structs_are_declared_as_its_header_has_them() {
    let layouts = "static_assert(offsetof(hipDeviceProp_tR0000, gcnArchName) == 396);
        static_assert(hipErrorInvalidKernelFile == 218 && hipErrorInvalidSource == 300);";
    check(&["cuda/api.rs", "hip/runtime.rs"], 39, layouts);
}

#[test]
fn the_libraries_functions_and_structs_are_declared_as_their_headers_have_them() {
    let Some(include) = include_folder() else { return };
    if !["rocblas/rocblas.h", "miopen/miopen.h"].iter().all(|header| include.join(header).exists()) {
        return skip("Debian 12 lacks the headers of rocBLAS and MIOpen; see `cargo xtask rocm --include`");
    }
    let layouts = "static_assert(offsetof(miopenConvSolution_t, workspace_size) == 8);
        static_assert(offsetof(miopenConvSolution_t, solution_id) == 16);
        static_assert(offsetof(miopenConvSolution_t, algorithm) == 24);";
    check(&["hip/rocblas.rs", "hip/miopen.rs"], 19, layouts);
}
