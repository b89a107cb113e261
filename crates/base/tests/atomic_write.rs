#![cfg(unix)]

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;

use kernway_base::{Durability, write_atomically};

fn write(path: &Path, text: &str) -> io::Result<()> {
    write_atomically(path, Durability::Synced, |file| file.write_all(text.as_bytes()))
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    write(&path, "old").unwrap();
    let failed = write_atomically(&path, Durability::Buffered, |file| {
        file.write_all(b"half")?;
        Err::<(), _>(io::Error::other("disk full"))
    });
    assert_eq!(failed.unwrap_err().to_string(), "disk full");
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn permissions_and_links_are_as_after_an_ordinary_write() {
    let folder = tempfile::tempdir().unwrap();
    let [plain, atomic, link] = ["plain", "atomic", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    write(&atomic, "first").unwrap();
    assert_eq!(mode(&atomic), mode(&plain));

    fs::set_permissions(&atomic, Permissions::from_mode(0o640)).unwrap();
    symlink(&atomic, &link).unwrap();
    write(&link, "second").unwrap();
    assert!(link.is_symlink());
    assert_eq!((fs::read_to_string(&atomic).unwrap().as_str(), mode(&atomic)), ("second", 0o640));
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read_to_string(&pipe).unwrap());
        write(&pipe, "through").unwrap();
        assert_eq!(reader.join().unwrap(), "through");
    });
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
}
