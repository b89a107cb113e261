use std::fs;
use std::os::unix::fs::PermissionsExt;

use kernway_link::*;

fn names(list: &str) -> Vec<String> {
    parse_nodes(list).unwrap().iter().map(Address::to_string).collect()
}

#[test]
fn node_lists_read_as_people_write_them() {
    let list = "\u{feff}# the lab\r\n\r\nGPU-Box\r\n  10.0.0.7:9 # old\r\n[::1]:7, [::2];fe80::1%eth0\tgpu-box:25025";
    assert_eq!(names(list), ["gpu-box:25025", "10.0.0.7:9", "[::1]:7", "[::2]:25025", "[fe80::1%eth0]:25025"]);
    assert!(names(" ,\n# none\n").is_empty());
}

#[test]
fn a_bad_node_is_named() {
    for bad in ["box:", "box:65536", "box:port", ":7", "[::1", "[box]:7", "http://box", "box/cpu", "a:1:2"] {
        let error = parse_nodes(&format!("good\n{bad}")).unwrap_err().to_string();
        assert!(error.contains(&format!("{bad:?} is not a node")), "{error}");
    }
}

#[test]
fn a_key_file_is_private_and_keeps_its_other_lines() {
    let folder = tempfile::tempdir().unwrap();
    let file = KeyFile { path: folder.path().join("new/key") };
    assert!(file.read().unwrap().is_empty());
    assert_eq!([file.create().unwrap(), file.create().unwrap()], [true, false]);
    let before = format!("# ours\n{}", fs::read_to_string(&file.path).unwrap());
    fs::write(&file.path, &before).unwrap();

    let guest = KeyEntry::random("a\nguest");
    assert_eq!([file.add(&guest).unwrap(), file.add(&guest).unwrap()], [true, false]);
    assert_eq!(file.read().unwrap().iter().map(|entry| &*entry.label).collect::<Vec<_>>(), ["", "a guest"]);
    assert_eq!([file.remove(&guest.key).unwrap(), file.remove(&guest.key).unwrap()], [true, false]);
    assert_eq!(fs::read_to_string(&file.path).unwrap(), before);
    assert_eq!(fs::metadata(&file.path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_version_1_key_file_gives_the_same_key_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let file = KeyFile { path: folder.path().join("key") };
    let clean = format!("kwkey1-{} laptop\n", "0123456789abcdef".repeat(4));
    let windows = format!("\u{feff}\r\n  {}\r\n", clean.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [clean.into_bytes(), windows.into_bytes(), wide] {
        fs::write(&file.path, bytes).unwrap();
        let [entry] = &file.read().unwrap()[..] else { panic!("there is one key") };
        assert_eq!((&*entry.key.fingerprint(), &*entry.label), ("cb5f69d4d5a3", "laptop"));
    }
}

#[test]
fn a_password_is_no_key_and_is_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let file = KeyFile { path: folder.path().join("key") };
    fs::write(&file.path, "\nhunter2\n").unwrap();
    let error = file.read().err().unwrap().to_string();
    assert!(error.contains("key:2: this is not a key") && !error.contains("hunter2"), "{error}");
}
