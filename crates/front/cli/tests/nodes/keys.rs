//! Keys on both sides, through `kernway key`.

use std::fs::{self, File};

use kernway_link::{Error, Service};

use crate::clients::{DIGITS, Link, User};
use crate::node::Node;
use crate::sandbox::{Kernway, assert_mentions};

fn add_key(user: &User, node: &str, input: &str) -> Kernway {
    user.0.write("input", input);
    let mut command = user.kernway(&format!("key add {node}"));
    command.0.stdin(File::open(user.0.path("input")).unwrap());
    command
}

#[test]
fn a_missing_key_and_a_wrong_key_each_get_their_own_message() {
    let (node, user) = (Node::start(), User::new());
    user.run_on(&node.address, "").fails_saying(&["there is no key for node", &node.address, "--key-file"]);
    user.kernway("key new").succeeds();
    user.run_on(&node.address, "").fails_saying(&[&node.address, "refused the key in", "config/kernway/key"]);
    node.wait_for_log("refused: a wrong key");
}

#[test]
fn a_client_holds_a_key_for_each_node() {
    let (nodes, user) = ([Node::start(), Node::start()], User::new());
    for node in &nodes {
        let key = user.with_key_of(node, "key show").succeeds().out;
        add_key(&user, &node.address, &format!("\u{feff}# by mail\r\n\r\n{}\r\n", key.trim())).succeeds();
        let listed = user.kernway("key list").succeeds().out;
        assert_mentions(&listed, &[&node.address]);
        assert!(!listed.contains(key.trim()));
    }
    for node in &nodes {
        assert_mentions(&user.run_on(&node.address, "").succeeds().out, &[DIGITS]);
    }
    user.kernway(&format!("key remove {}", nodes[0].address)).succeeds();
    user.run_on(&nodes[0].address, "").fails_saying(&["there is no key"]);
    user.run_on(&nodes[1].address, "").succeeds();
}

#[test]
fn withdrawing_a_key_ends_its_clients_and_no_others_without_a_restart() {
    let (node, owner) = (Node::start(), User::new());
    owner.0.write("ada", owner.with_key_of(&node, "key new ada").succeeds().out);
    let as_ada = || Link::open(&node.address, &owner.0.path("ada"), Service::Modules);
    let (mut own, mut ada) = (Link::to(&node), as_ada().unwrap());
    ada.ask().unwrap();
    node.wait_for_log("label=\"ada\"");

    owner.with_key_of(&node, "key withdraw Ada").succeeds();
    assert_mentions(&ada.end(), &["withdrawn this client's key"]);
    assert!(matches!(as_ada(), Err(Error::WrongKey { .. })));
    own.ask().unwrap();
}

#[test]
fn a_damaged_key_file_admits_nobody_and_ends_nobody() {
    let (node, user) = (Node::start(), User::new());
    let (mut client, sound) = (Link::to(&node), fs::read_to_string(node.key_file()).unwrap());
    user.0.write("copy", &sound);
    let connect = || Link::open(&node.address, &user.0.path("copy"), Service::Modules);
    let replace_keys = |text: &str| {
        fs::write(node.folder().join("next"), text).unwrap();
        fs::rename(node.folder().join("next"), node.key_file()).unwrap();
    };

    replace_keys(&format!("{sound}oops\n"));
    assert!(matches!(connect(), Err(Error::WrongKey { .. })));
    node.wait_for_log("key:2: this is not a key");
    client.ask().unwrap();
    fs::remove_file(node.key_file()).unwrap();
    node.wait_for_log("is missing");
    client.ask().unwrap();
    replace_keys(&sound);
    connect().unwrap().ask().unwrap();
}

#[test]
fn slips_with_keys_are_explained_and_change_nothing() {
    let user = User::new();
    add_key(&user, "box", "").fails_saying(&["holds no key", "kernway key show"]);
    add_key(&user, "box", "cat: key: No such file or directory\n").fails_saying(&["not a key"]);
    user.kernway("key remove box").fails_saying(&["no key is held for box:25025"]);
    assert_eq!(user.kernway("key list").succeeds().out, "");

    let key = user.kernway("key new ada").succeeds().out;
    assert_eq!(user.kernway("key show ada").succeeds().out, key);
    assert_ne!(user.kernway("key show").succeeds().out, key, "a guest's key became the owner's own");
    let before = user.0.read("config/kernway/key");
    user.kernway("key new ADA").fails_saying(&["already"]);
    user.kernway("key withdraw bob").fails_saying(&["kernway key list"]);
    assert_eq!(user.0.read("config/kernway/key"), before);
}
