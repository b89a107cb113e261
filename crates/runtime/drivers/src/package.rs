//! Finds an outside library: where the user says, in the system, in its maker's toolkit, or in a pip wheel.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use kernway_base::python_folders;
use libloading::Library;

use crate::gpu::library;

pub(crate) struct Package {
    pub title: &'static str,
    /// Best first.
    pub files: &'static [&'static str],
    pub toolkit: Option<Toolkit>,
    /// Where NVIDIA's wheels put it, under a folder of Python packages. Empty for another maker's.
    pub wheel_folders: &'static [&'static str],
    /// Names the file, or a folder that holds it.
    pub variable: &'static str,
    pub install: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) struct Toolkit {
    /// Names its folder.
    variable: &'static str,
    usual_folder: &'static str,
}

impl Toolkit {
    pub const CUDA: Toolkit = Toolkit { variable: "CUDA_PATH", usual_folder: "/usr/local/cuda" };
    pub const ROCM: Toolkit = Toolkit { variable: "ROCM_PATH", usual_folder: "/opt/rocm" };
}

impl Package {
    /// The first file in which `find` finds its functions. The error is for the user.
    pub fn open<T>(&self, find: fn(&'static Library) -> Result<T, &'static str>) -> Result<(T, PathBuf), String> {
        self.open_or("compile without it", find)
    }

    /// The same, with what else a user can do than to install it.
    pub fn open_or<T>(
        &self,
        otherwise: &str,
        find: fn(&'static Library) -> Result<T, &'static str>,
    ) -> Result<(T, PathBuf), String> {
        self.first_of(self.candidates(), find).map_err(|refusal| format!("{refusal}, or {otherwise}"))
    }

    fn first_of<T>(
        &self,
        candidates: impl Iterator<Item = PathBuf>,
        find: fn(&'static Library) -> Result<T, &'static str>,
    ) -> Result<(T, PathBuf), String> {
        let Package { title, variable, install, .. } = self;
        let mut tried = String::new();
        for path in candidates {
            let cause = match library::open(&path.to_string_lossy()).map(find) {
                Ok(Ok(functions)) => return Ok((functions, path)),
                Ok(Err(function)) => format!("it lacks {function}"),
                // A bare name is only a guess at what the system has.
                Err(_) if self.files.iter().any(|file| path == Path::new(file)) => continue,
                Err(cause) => cause,
            };
            tried += &format!("\n  tried {}: {cause}", path.display());
        }
        if tried.is_empty() {
            let toolkit = self.toolkit.map_or(String::new(), |toolkit| format!(", {}", toolkit.variable));
            let python = if self.wheel_folders.is_empty() { "" } else { ", Python" };
            tried = format!("\n  none was found through {variable}{toolkit}{python} or the system's libraries");
        }
        Err(format!("cannot open {title}{tried}\n  install it ({install}), set {variable} to the library's path"))
    }

    /// Lazy, since asking Python costs a process. A place that the user names is the only one tried.
    fn candidates(&self) -> Box<dyn Iterator<Item = PathBuf> + '_> {
        if let Some(path) = setting(self.variable).map(PathBuf::from) {
            let found = self.under(&path);
            return Box::new(if found.is_empty() { vec![path] } else { found }.into_iter());
        }
        let Some(Toolkit { variable, usual_folder }) = self.toolkit else {
            return Box::new(self.files.iter().map(PathBuf::from));
        };
        let toolkit = setting(variable).into_iter().flat_map(|root| self.under(Path::new(&root)));
        let system = self.files.iter().map(PathBuf::from).chain(self.under(Path::new(usual_folder)));
        let python = std::iter::once_with(python_folders).take((!self.wheel_folders.is_empty()).into());
        let wheels = python.flatten().flat_map(|root| self.under(&root));
        Box::new(toolkit.chain(system).chain(wheels))
    }

    /// `root` is the library's own folder, a toolkit, or a folder of Python packages.
    fn under(&self, root: &Path) -> Vec<PathBuf> {
        let folders = ["", "lib64", "lib"].iter().chain(self.wheel_folders).map(|folder| root.join(folder));
        let paths = folders.flat_map(|folder| self.files.iter().map(move |file| folder.join(file)));
        paths.filter(|path| path.is_file()).collect()
    }
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::cuda::libraries::{cublas, cudnn};

    #[test]
    fn a_missing_or_wrong_library_is_reported_with_its_package() {
        let refusal = |paths: &[&str]| {
            cudnn::PACKAGE.first_of::<()>(paths.iter().map(Into::into), |_| Err("cudnnCreate")).unwrap_err()
        };
        let missing = refusal(&[]);
        assert!(missing.contains("cannot open cuDNN") && missing.contains("pip install nvidia-cudnn"), "{missing}");
        let wrong = refusal(&["/absent/libcudnn.so.9", "libc.so.6"]);
        assert!(wrong.contains("tried /absent/") && wrong.contains("libc.so.6: it lacks cudnnCreate"), "{wrong}");
    }

    #[test]
    fn wheels_of_both_cuda_versions_are_found_newest_first() {
        let root = tempfile::tempdir().unwrap();
        let files =
            ["nvidia/cu13/lib/libcublas.so.13", "nvidia/cublas/lib/libcublas.so.12"].map(|file| root.path().join(file));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        assert_eq!(cublas::PACKAGE.under(root.path()), files);
    }
}
