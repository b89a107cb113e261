//! `hf://` models: from a hub that the test serves, and one from the real hub.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sandbox::{Kernway, Sandbox, assert_mentions};
use crate::skip::skip;

/// Serves the files under the sandbox's `hub/` folder, through a redirect to storage as the real hub does.
///
/// The owner decides the manner: `private` wants a token, `renamed` redirects to `open`, `flaky` sends half of a
/// file, and `silent` hangs up.
struct MockHub {
    endpoint: String,
    requests: Arc<AtomicUsize>,
}

impl MockHub {
    fn serve(sandbox: &Sandbox) -> MockHub {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = MockHub { endpoint: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (files, requests) = (sandbox.path("hub"), hub.requests.clone());
        fs::create_dir_all(&files).unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                requests.fetch_add(1, Ordering::SeqCst);
                answer(stream.unwrap(), &files);
            }
        });
        hub
    }

    fn kernway(&self, sandbox: &Sandbox, arguments: &str) -> Kernway {
        sandbox.kernway(arguments).env("HF_ENDPOINT", &self.endpoint).env("NO_PROXY", "127.0.0.1")
    }
}

fn answer(mut stream: TcpStream, files: &Path) {
    let lines: Vec<_> = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
    let url = lines[0].split(' ').nth(1).unwrap();
    let owner = url.split('/').nth(1).unwrap();
    let file = fs::read(files.join(url.split_once("/resolve/main/").unwrap().1.trim_end_matches("?storage")));
    let authorized = lines.iter().any(|line| line.eq_ignore_ascii_case("authorization: Bearer sesame"));
    let (head, mut body) = match (owner, file) {
        ("silent", _) => return,
        ("private", _) if !authorized => ("401 Unauthorized".to_owned(), Vec::new()),
        ("renamed", _) => (format!("307 Moved\r\nlocation: {}", url.replace("renamed", "open")), Vec::new()),
        (_, Err(_)) => ("404 Not Found".to_owned(), Vec::new()),
        (_, Ok(file)) if url.ends_with("?storage") => ("200 OK".to_owned(), file),
        _ => (format!("302 Found\r\nx-repo-commit: c0ffee\r\nlocation: {url}?storage"), Vec::new()),
    };
    let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    if owner == "flaky" {
        body.truncate(body.len() / 2);
    }
    stream.write_all(&[head.into_bytes(), body].concat()).unwrap();
}

#[test]
fn the_default_file_and_its_external_data_are_downloaded_once() {
    let sandbox = Sandbox::new();
    let hub = MockHub::serve(&sandbox);
    fs::create_dir(sandbox.path("hub/onnx")).unwrap();
    sandbox.python("save_linear('hub/onnx/model.onnx', external='model.onnx_data')");
    let run = || hub.kernway(&sandbox, "run hf://open/linear --inputs x.npz -o y.npz").succeeds().err;
    assert_mentions(&run(), &["onnx/model.onnx_data"]);
    sandbox.assert_matches_onnxruntime("hub/onnx/model.onnx", "x.npz", "y.npz");

    let requests = hub.requests.load(Ordering::SeqCst);
    assert_eq!(run(), "");
    assert_eq!(hub.requests.load(Ordering::SeqCst), requests);
}

#[test]
fn a_model_that_the_python_client_cached_as_links_is_used() {
    let sandbox = Sandbox::new();
    let hub = MockHub::serve(&sandbox);
    sandbox.python(
        "
        import os, pathlib, shutil
        save_linear('model.onnx', external='weights.bin')
        repository = pathlib.Path('hf/hub/models--open--linear')
        for folder in ['blobs', 'refs', 'snapshots/c0ffee']:
            (repository / folder).mkdir(parents=True)
        (repository / 'refs/main').write_text('c0ffee')
        for blob, name in enumerate(['model.onnx', 'weights.bin']):
            shutil.copy(name, repository / f'blobs/{blob}')
            os.symlink(f'../../blobs/{blob}', repository / 'snapshots/c0ffee' / name)",
    );
    hub.kernway(&sandbox, "run hf://open/linear --inputs x.npz -o y.npz").succeeds();
    sandbox.assert_matches_onnxruntime("model.onnx", "x.npz", "y.npz");
    assert_eq!(hub.requests.load(Ordering::SeqCst), 0);
}

#[test]
fn named_files_renamed_repositories_and_tokens_work() {
    let sandbox = Sandbox::new();
    let hub = MockHub::serve(&sandbox);
    sandbox.write("hub/model.onnx", sandbox.read("digits.onnx"));
    sandbox.python("save_linear('hub/other.onnx')");
    assert_eq!(hub.kernway(&sandbox, "inspect hf://open/m/other.onnx --json").json()["inputs"][0]["name"], "x");
    assert_eq!(hub.kernway(&sandbox, "inspect hf://renamed/m --json").json()["inputs"][0]["name"], "images");
    hub.kernway(&sandbox, "inspect hf://private/m").fails_saying(&["private/m", "HF_TOKEN"]);
    hub.kernway(&sandbox, "inspect hf://private/m").env("HF_TOKEN", "sesame").succeeds();
}

#[test]
fn failed_downloads_are_explained_and_leave_nothing() {
    let sandbox = Sandbox::new();
    let hub = MockHub::serve(&sandbox);
    hub.kernway(&sandbox, "run hf://open/m").fails_saying(&["has no onnx/model.onnx or model.onnx"]);
    hub.kernway(&sandbox, "run hf://silent/m").fails_saying(&["cannot reach", "HF_ENDPOINT"]);
    for address in ["hf://open", "hf://open/m/../x.onnx"] {
        hub.kernway(&sandbox, &format!("run {address}")).fails_saying(&["hf://OWNER/REPO"]);
    }
    sandbox.write("hub/model.onnx", sandbox.read("digits.onnx"));
    hub.kernway(&sandbox, "run hf://flaky/m").fails_saying(&["cannot download model.onnx"]);
    assert_eq!(sandbox.list("hf/hub/models--flaky--m/snapshots/c0ffee"), [] as [PathBuf; 0]);
}

#[test]
fn one_minilm_module_matches_onnxruntime_at_many_batch_sizes_and_lengths() {
    check_minilm("cpu", &[(1, 1), (1, 7), (1, 128), (2, 33), (5, 16), (3, 61), (1, 512)]);
}

/// Compiles the published model once, and runs it at each batch size and length.
pub fn check_minilm(device: &str, shapes: &[(usize, usize)]) {
    let sandbox = Sandbox::new();
    // Kept between test runs, to download it once.
    let downloads = Path::new(env!("CARGO_TARGET_TMPDIR")).join("huggingface");
    let compile =
        sandbox.kernway(&format!("compile hf://Xenova/all-MiniLM-L6-v2 -o m.kwm --no-cache --device {device}"));
    let (code, printed) = compile.env("HF_HOME", &downloads).finish();
    if code == Some(1) && is_offline(&printed.err) {
        return skip(&printed.err.replace('\n', " "));
    }
    assert_eq!(code, Some(0), "{}", printed.err);

    sandbox.python(&format!(
        "
        for batch, length in {shapes:?}:
            mask = np.arange(length) < rng.integers(length // 2 + 1, length + 1, (batch, 1))
            ids, types = rng.integers(1000, 30000, mask.shape), rng.integers(0, 2, mask.shape)
            np.savez(f'{{batch}}x{{length}}.npz', input_ids=ids * mask, attention_mask=mask * 1, token_type_ids=types)"
    ));
    for (batch, length) in shapes {
        let arrays = format!("--inputs {batch}x{length}.npz -o {batch}x{length}-out.npz");
        sandbox.kernway(&format!("run m.kwm --device {device} {arrays}")).succeeds();
    }
    sandbox.python(&format!(
        "
        import pathlib
        model = next(pathlib.Path({downloads:?}).glob('hub/*MiniLM*/snapshots/*/onnx/model.onnx'))
        for batch, length in {shapes:?}:
            assert_matches_onnxruntime(model, f'{{batch}}x{{length}}.npz', f'{{batch}}x{{length}}-out.npz')"
    ));
}

/// Whether no connection was made. A bad certificate, status or answer may be Kernway's own fault, and is no excuse.
fn is_offline(error: &str) -> bool {
    let causes = [
        "host not found",
        "failed to lookup address",
        "Connection refused",
        "unreachable",
        "No route to host",
        "timeout: connect",
        "timeout: resolve",
    ];
    error.contains("cannot reach") && causes.iter().any(|cause| error.contains(cause))
}

#[test]
fn only_a_connection_that_fails_counts_as_offline() {
    let sandbox = Sandbox::new();
    let hub = MockHub::serve(&sandbox);
    for model in ["open/absent", "private/m", "silent/m"] {
        assert!(!is_offline(&hub.kernway(&sandbox, &format!("inspect hf://{model}")).exits_with(1).err), "{model}");
    }
    // The near end of a connection holds a port on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let held = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = format!("http://{}", held.local_addr().unwrap());
    let error = hub.kernway(&sandbox, "inspect hf://open/m").env("HF_ENDPOINT", closed).exits_with(1).err;
    assert!(is_offline(&error), "{error}");
}
