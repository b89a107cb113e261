//! The project that `project new` makes, which is the example in `examples/vector_add`.

use std::path::Path;

use crate::error::{Error, Result};
use crate::{manifest, paths, text};

const FILES: [(&str, &str); 3] = [
    (manifest::FILE_NAME, include_str!("../../../../examples/vector_add/kernway.toml")),
    ("src/host.cpp", include_str!("../../../../examples/vector_add/src/host.cpp")),
    ("src/add.cl", include_str!("../../../../examples/vector_add/src/add.cl")),
];

/// Makes a small working project, named for `folder`, which must be new or have only hidden files.
pub fn create_project(folder: &Path) -> Result<()> {
    if folder.is_file() || paths::entries(folder).iter().any(|entry| !paths::file_name(entry).starts_with('.')) {
        return Err(Error::new(format!("{} exists and is not an empty folder\nname a new one", folder.display())));
    }
    let absolute = std::path::absolute(folder).unwrap_or_default();
    let name = Some(paths::file_name(&absolute)).filter(|name| !name.is_empty()).unwrap_or("project");
    let name = toml::Value::from(name).to_string();
    FILES
        .iter()
        .try_for_each(|(file, content)| text::write(&folder.join(file), &content.replace("\"vector_add\"", &name)))
}
