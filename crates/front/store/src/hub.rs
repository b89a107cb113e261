//! Models named `hf://OWNER/REPO[/FILE]`, kept in the cache that Hugging Face's own tools use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kernway_module::{Durability, write_atomically};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

use crate::Audience;

pub const SCHEME: &str = "hf://";
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_RENAMES: usize = 5;

/// The local path of the model at `OWNER/REPO[/FILE]`, with its external data beside it.
pub fn fetch(address: &str, audience: &dyn Audience) -> Result<PathBuf> {
    let parts: Vec<_> = address.trim_end_matches('/').split('/').collect();
    ensure!(
        parts.len() >= 2 && parts.iter().all(|part| !matches!(*part, "" | "." | "..")),
        "the address must be {SCHEME}OWNER/REPO or {SCHEME}OWNER/REPO/FILE"
    );
    let (repository, named) = (Repository::new(&parts[..2].join("/"), audience)?, parts[2..].join("/"));
    let candidates = if named.is_empty() { &DEFAULT_FILES[..] } else { &[named.as_str()] };
    let (file, model) = repository.first_of(candidates)?;

    // The importer refuses locations that leave the model's folder, and explains a file that is no model.
    for location in kernway_onnx::external_files(&model).unwrap_or_default() {
        let beside = model.with_file_name(&location);
        if !beside.exists() {
            let data = Path::new(file).with_file_name(location);
            repository.check_commit(&data.to_string_lossy(), &model)?;
            repository.download(&data.to_string_lossy(), &beside)?;
        }
    }
    Ok(model)
}

struct Repository<'a> {
    audience: &'a dyn Audience,
    name: String,
    endpoint: String,
    token: Option<String>,
    cache: hf_hub::CacheRepo,
    agent: Agent,
}

impl Repository<'_> {
    fn new<'a>(name: &str, audience: &'a dyn Audience) -> Result<Repository<'a>> {
        let setting = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let home = setting("HF_HOME").map(PathBuf::from).or_else(|| Some(crate::cache::home()?.join("huggingface")));
        let cache =
            hf_hub::Cache::new(home.context("there is no home folder to download to; set HF_HOME")?.join("hub"));
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds with any C compiler")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("kernway/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(PATIENCE))
            .timeout_per_read(Some(PATIENCE));
        Ok(Repository {
            audience,
            name: name.to_owned(),
            endpoint: setting("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').to_owned(),
            token: setting("HF_TOKEN").or_else(|| cache.token()),
            cache: cache.model(name.to_owned()),
            agent: config.build().into(),
        })
    }

    /// The first of `files` that the cache has or, failing that, that the hub has.
    fn first_of<'a>(&self, files: &[&'a str]) -> Result<(&'a str, PathBuf)> {
        if let Some(cached) = files.iter().find_map(|&file| Some((file, self.cache.get(file)?))) {
            return Ok(cached);
        }
        for &file in files {
            if let Some(commit) = self.commit_holding(file)? {
                let path = self.cache.pointer_path(&commit).join(file);
                self.download(file, &path)?;
                self.cache.create_ref(&commit).context("cannot write to the Hugging Face cache; set HF_HOME")?;
                return Ok((file, path));
            }
        }
        let (name, files) = (&self.name, files.join(" or "));
        bail!("{name} has no {files}, or does not exist; name its ONNX file as {SCHEME}{name}/FILE")
    }

    /// Weights of a later commit would fit the graph, and give other answers.
    fn check_commit(&self, file: &str, model: &Path) -> Result<()> {
        let is_same = self.commit_holding(file)?.is_none_or(|now| model.starts_with(self.cache.pointer_path(&now)));
        let (name, model) = (&self.name, model.display());
        ensure!(is_same, "{name} has changed since {model} was downloaded; delete that file, and try again");
        Ok(())
    }

    /// The repository's current commit, or `None` if that lacks the file.
    fn commit_holding(&self, file: &str) -> Result<Option<String>> {
        let mut url = self.url(file);
        for _ in 0..MAX_RENAMES {
            // The commit is in the hub's own answer, not in that of the storage that it redirects to.
            let response = match self.authorized(self.agent.head(&url)).config().max_redirects(0).build().call() {
                Err(ureq::Error::StatusCode(404)) => return Ok(None),
                result => result.map_err(|error| self.explain(error, file))?,
            };
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            match (header("x-repo-commit"), header("location")) {
                // It becomes the name of a folder.
                (Some(commit), _) if !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                    return Ok(Some(commit.to_owned()));
                }
                (None, Some(moved)) if moved.starts_with('/') => url = format!("{}{moved}", self.endpoint),
                _ => break,
            }
        }
        bail!("{} does not answer as a Hugging Face hub does; check HF_ENDPOINT", self.endpoint)
    }

    /// Leaves the whole file at `path`, or nothing.
    fn download(&self, file: &str, path: &Path) -> Result<()> {
        let request = self.authorized(self.agent.get(self.url(file)));
        let body = request.call().map_err(|error| self.explain(error, file))?.into_body();
        self.audience.note(&format!("downloading {file} from {}", self.name));
        let mut source = self.audience.download(file, body.content_length().unwrap_or(0), Box::new(body.into_reader()));
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| write_atomically(path, Durability::Synced, |sink| io::copy(&mut source, sink).map(drop)))
            .with_context(|| format!("cannot download {file} to {}", path.display()))
    }

    fn url(&self, file: &str) -> String {
        let path = format!("{}/resolve/main/{file}", self.name);
        format!("{}/{}", self.endpoint, percent_encoding::utf8_percent_encode(&path, NOT_IN_PATHS))
    }

    fn authorized(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn explain(&self, error: ureq::Error, file: &str) -> anyhow::Error {
        let Repository { name, endpoint, .. } = self;
        match error {
            ureq::Error::StatusCode(status @ (401 | 403)) => anyhow!(
                "{endpoint} refused {name} (HTTP {status}); check the name, and set HF_TOKEN if it is private or gated"
            ),
            ureq::Error::StatusCode(status) => anyhow!("{endpoint} answered HTTP {status} for {file} of {name}"),
            _ => anyhow!("cannot reach {endpoint}: {error}\ncheck the network, or name a mirror in HF_ENDPOINT"),
        }
    }
}

const NOT_IN_PATHS: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');
