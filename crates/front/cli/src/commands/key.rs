//! `key`: the keys that a node takes, and those that a client holds for nodes.

use std::fs;
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use kernway_link::{Address, KeyEntry, KeyFile, Options};

use crate::terminal;

const MAX_INPUT_BYTES: u64 = 64 << 10;

#[derive(Args)]
pub struct KeyArgs {
    #[command(subcommand)]
    action: Action,
    /// The node's key file [default: your own]
    #[arg(long, value_name = "F", global = true)]
    key_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// List this machine's keys, and those held for nodes, by fingerprint
    List,
    /// On a node: print a key, to bring it to a client
    Show {
        /// Its label or fingerprint [default: the first key]
        key: Option<String>,
    },
    /// On a node: make one more key, and print it
    New {
        /// Whose it is
        label: Option<String>,
    },
    /// On a node: stop taking a key, and end its clients. The node need not be restarted
    Withdraw {
        /// Its label or fingerprint
        key: String,
    },
    /// On a client: hold the key on standard input for a node
    Add {
        /// HOST or HOST:PORT, as it will be named when connecting
        node: Address,
    },
    /// On a client: forget the key held for a node
    Remove { node: Address },
}

pub fn key(args: KeyArgs) -> Result<()> {
    let is_for_client = matches!(args.action, Action::Add { .. } | Action::Remove { .. });
    ensure!(
        !(is_for_client && args.key_file.is_some()),
        "--key-file names a node's own keys; to hold the key in a file, run `kernway key add NODE < FILE`"
    );
    let is_default_file = args.key_file.is_none();
    let own = KeyFile::own(args.key_file.or(Options::from_environment()?.key_file).as_deref())?;
    match args.action {
        Action::List => list(&own),
        Action::Show { key: Some(name) } => terminal::print(find(&own, &name)?.text),
        Action::Show { key: None } => {
            // A file that was named and is missing is likelier a slip of the hand.
            if is_default_file {
                own.create()?;
            }
            let missing = || format!("{} holds no key; make one with `kernway key new`", own.path.display());
            let first = own.read()?.into_iter().next().with_context(missing)?;
            if !first.label.is_empty() {
                terminal::note(format!("this is the key labelled {:?}; `kernway key new` makes another", first.label));
            }
            terminal::print(first.text)
        }
        Action::New { label } => make(&own, &label.unwrap_or_default()),
        Action::Withdraw { key: name } => {
            let key = find(&own, &name).context("no key was withdrawn")?.key;
            own.remove(&key)?;
            terminal::note(format!("withdrew {key:?} from {}", own.path.display()));
            Ok(())
        }
        Action::Add { node } => hold(&node),
        Action::Remove { node } => {
            let path = KeyFile::of_node(&node)?.path;
            ensure!(path.exists(), "no key is held for {node}; `kernway key list` shows those that are");
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

fn list(own: &KeyFile) -> Result<()> {
    let folder = kernway_base::config_folder().map(|folder| folder.join("keys"));
    let held = folder.iter().flat_map(fs::read_dir).flatten().flatten();
    let mut files: Vec<_> =
        held.map(|file| (file.file_name().display().to_string(), KeyFile { path: file.path() })).collect();
    files.sort_by(|a, b| a.0.cmp(&b.0));
    let mut rows = Vec::new();
    for (node, file) in [("this machine".to_owned(), own.clone())].into_iter().chain(files) {
        rows.extend(file.read()?.into_iter().map(|entry| [entry.key.fingerprint(), node.clone(), entry.label]));
    }
    if rows.is_empty() {
        terminal::note("there are no keys yet; `kernway serve` makes one, and `kernway key add` holds a node's");
    }
    terminal::print(terminal::table(&rows, 0))
}

fn make(own: &KeyFile, label: &str) -> Result<()> {
    let entry = KeyEntry::random(label);
    let is_taken = !entry.label.is_empty() && own.read()?.iter().any(|other| is_named(other, &entry.label));
    ensure!(!is_taken, "{} has a key labelled {:?} already; choose another label", own.path.display(), entry.label);
    // The first key is the one that this user's own commands prove, so it is not one to give away and withdraw.
    if !entry.label.is_empty() {
        own.create()?;
    }
    own.add(&entry)?;
    terminal::note(format!(
        "added {:?} to {}; on the client, give it to `kernway key add NODE`",
        entry.key,
        own.path.display()
    ));
    terminal::print(entry.text)
}

fn find(own: &KeyFile, name: &str) -> Result<KeyEntry> {
    let mut named = own.read()?;
    named.retain(|entry| is_named(entry, name.trim()));
    named.dedup_by(|a, b| a.key == b.key);
    let path = own.path.display();
    ensure!(named.len() < 2, "{} keys in {path} are labelled {name:?}; name one by its fingerprint", named.len());
    named
        .pop()
        .with_context(|| format!("no key in {path} has that label or fingerprint; `kernway key list` shows them"))
}

fn is_named(entry: &KeyEntry, name: &str) -> bool {
    let names = [&entry.label, &entry.key.fingerprint()].map(|known| known.to_lowercase());
    !name.is_empty() && (names.contains(&name.to_lowercase()) || entry.text == name)
}

fn hold(node: &Address) -> Result<()> {
    if io::stdin().is_terminal() {
        terminal::note(format!("paste what `kernway key show` prints on {}, and press Enter", node.host));
    }
    for line in io::stdin().lock().take(MAX_INPUT_BYTES).lines() {
        let line = line.context("cannot read a key from standard input")?;
        let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            let entry =
                KeyEntry::parse(line).map_err(|why| anyhow!("{why}; `kernway key show` on the node prints one"))?;
            let file = KeyFile::of_node(node)?;
            file.replace(&entry)?;
            terminal::note(format!("holding {:?} for {node} in {}", entry.key, file.path.display()));
            return Ok(());
        }
    }
    bail!("standard input holds no key; run `ssh {} kernway key show | kernway key add {node}`", node.host)
}

pub(super) fn warn_if_others_can_read(file: &KeyFile) {
    if fs::metadata(&file.path).is_ok_and(|metadata| metadata.permissions().mode() & 0o006 != 0) {
        tracing::warn!("every user here can use the keys in {0}; run `chmod 600 {0}`", shell_word(&file.path));
    }
}

/// The absolute path, quoted if a shell needs that.
pub(super) fn shell_word(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).display().to_string();
    shlex::try_quote(&path).map_or_else(|_| path.clone(), Into::into)
}
