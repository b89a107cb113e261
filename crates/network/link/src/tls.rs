//! TLS 1.3 with a throwaway key and no certificate. The shared key, bound to the channel, says who is at each end.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use kernway_wire::handshake::{Agreement, Side};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::cipher_suite;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, DigitallySignedStruct, Error};
use rustls::{ServerConfig, ServerConnection, SignatureScheme};

use crate::channel::{Channel, Ciphertext};
use crate::socket::{Socket, ready};

const EXPORTER_LABEL: &[u8] = b"EXPORTER-Kernway-binding";
/// How much is encrypted between writes to the socket. It stays in the processor's cache.
const PLAINTEXT_BYTES: usize = 128 << 10;

/// Runs TLS if it was agreed on, and proves the key inside it. `None` if the other side's proof is wrong.
pub fn secure(
    socket: Socket,
    side: Side,
    agreement: &Agreement,
    deadline: Instant,
) -> io::Result<Option<(Channel, Ciphertext)>> {
    let mut held = Ciphertext::default();
    if !agreement.terms.tls {
        return Ok(Some((Channel::new(socket, None), held)));
    }
    let mut tls = if side == Side::Client { client() } else { server() }.map_err(io::Error::other)?;
    tls.set_buffer_limit(Some(PLAINTEXT_BYTES));
    while tls.is_handshaking() {
        if ready(tls.complete_io(&mut &socket))?.is_none() {
            socket.wait_readable_until(deadline)?;
        }
    }
    let exported = tls.export_keying_material([0; 32], EXPORTER_LABEL, None).map_err(io::Error::other)?;
    let channel = Channel::new(socket, Some(tls));
    channel.write_all(&mut [io::IoSlice::new(agreement.binding(side, &exported).as_bytes())])?;
    let proof: [u8; 32] = channel.socket.read_record(deadline, |to| channel.read(&mut held, to, &mut []))?;
    let other = if side == Side::Client { Side::Node } else { Side::Client };
    Ok((agreement.binding(other, &exported) == proof).then_some((channel, held)))
}

#[allow(deprecated, reason = "the provider that rustls prefers needs a C build of several minutes")]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() })
}

fn client() -> Result<Connection, Error> {
    let provider = provider();
    let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
    let config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    // An address is not sent to the server, as a name would be.
    let unnamed = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
    Ok(ClientConnection::new(Arc::new(config), unnamed)?.into())
}

fn server() -> Result<Connection, Error> {
    let provider = provider();
    let pair = ring::signature::Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new());
    let pair = PrivatePkcs8KeyDer::from(pair.map_err(|_| Error::FailedToGetRandomBytes)?.as_ref().to_vec());
    let signer = provider.key_provider.load_private_key(pair.into())?;
    let public = signer.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
    let resolver = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public.into()], signer)));
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
    config.send_tls13_tickets = 0;
    Ok(ServerConnection::new(Arc::new(config))?.into())
}

/// Takes any key that signs the handshake, because nothing is sent until [`secure`] has checked the binding.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
