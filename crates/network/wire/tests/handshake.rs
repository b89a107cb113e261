use kernway_wire::frame::{self, Header, Kind, MAX_MESSAGE_BYTES};
use kernway_wire::handshake::{NEWEST_VERSION, Side, Terms, Transcript, greeting, refusal};
use kernway_wire::{Codec, Compression, Error, Key, Refusal, Service};

const TERMS: Terms = Terms { service: Service::Modules, tls: false, compression: Compression::Lz4 };

fn sides(client_nonce: u8, node_nonce: u8) -> (Transcript, Transcript) {
    let (client, node) = (greeting([client_nonce; 32]), greeting([node_nonce; 32]));
    (Transcript::new(Side::Client, &client, &node).unwrap(), Transcript::new(Side::Node, &node, &client).unwrap())
}

#[test]
fn both_sides_agree_and_either_can_insist_on_tls() {
    let (key, (client, node)) = (Key::random(), sides(1, 2));
    for (client_tls, node_tls) in [(false, false), (true, false), (false, true)] {
        let answer = client.answer(&key, Terms { tls: client_tls, ..TERMS });
        assert!(node.is_answered(&key, &answer) && !node.is_answered(&Key::random(), &answer));
        let (verdict, at_node) = node.admit(&key, &answer, node_tls).unwrap();
        let at_client = client.read_verdict(&key, &answer, &verdict).unwrap();
        assert_eq!([at_client.terms, at_node.terms], [Terms { tls: client_tls || node_tls, ..TERMS }; 2]);
        assert_eq!(at_client.binding(Side::Node, &[7; 32]), at_node.binding(Side::Node, &[7; 32]));
        assert_ne!(at_client.binding(Side::Node, &[7; 32]), at_node.binding(Side::Node, &[8; 32]));
        assert_ne!(at_client.binding(Side::Client, &[7; 32]), at_node.binding(Side::Node, &[7; 32]));
    }
}

#[test]
fn a_replayed_or_reflected_proof_fails() {
    let (key, (client, node)) = (Key::random(), sides(1, 2));
    let answer = client.answer(&key, TERMS);
    let (verdict, _) = node.admit(&key, &answer, true).unwrap();
    assert!(!sides(1, 3).1.is_answered(&key, &answer));
    assert_eq!(sides(3, 2).0.read_verdict(&key, &answer, &verdict).err(), Some(Error::Impostor));
    assert!(!node.is_answered(&key, &verdict));
}

#[test]
fn no_bit_of_a_proof_or_its_terms_can_be_changed() {
    let (key, (client, node)) = (Key::random(), sides(1, 2));
    let answer = client.answer(&key, TERMS);
    let (verdict, _) = node.admit(&key, &answer, true).unwrap();
    for bit in 0..answer.len() * 8 {
        let flipped = |mut claim: [u8; 36]| {
            claim[bit / 8] ^= 1 << (bit % 8);
            claim
        };
        assert!(!node.is_answered(&key, &flipped(answer)));
        assert!(client.read_verdict(&key, &answer, &flipped(verdict)).is_err());
    }
    assert_eq!(client.read_verdict(&key, &answer, &refusal(Refusal::Full)).err(), Some(Error::Refused(Refusal::Full)));
}

#[test]
fn a_later_release_is_met_at_our_version_if_it_still_speaks_it() {
    let (own, mut later) = (greeting([1; 32]), greeting([2; 32]));
    later[10] = 200;
    let transcript = Transcript::new(Side::Node, &own, &later).unwrap();
    let key = Key::random();
    assert_eq!(transcript.admit(&key, &transcript.answer(&key, TERMS), false).unwrap().1.version, NEWEST_VERSION);
    later[8] = 100;
    assert_eq!(Transcript::new(Side::Node, &own, &later).err(), Some(Error::Version { oldest: 100, newest: 200 }));
}

#[test]
fn frames_are_laid_out_as_documented() {
    let mut bytes = Vec::new();
    frame::encode(&(300u32, "hi"), &mut bytes).unwrap();
    assert_eq!(bytes, [5, 0, 0, 0, 1, 0, 0, 0, 0xac, 2, 2, b'h', b'i']);
    assert_eq!(kernway_wire::decode(&bytes[8..]), Ok((300u32, "hi")));

    let chunk = [9, 0, 0, 0, 2, 1, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 77, 0, 0, 0];
    let kind = Kind::Chunk { stream: 4, offset: 256, len: 77, codec: Codec::Lz4 };
    assert_eq!(Header::parse(&chunk), Ok(Some(Header { kind, body_bytes: 9 })));
    assert!((0..chunk.len()).all(|cut| Header::parse(&chunk[..cut]) == Ok(None)));
}

#[test]
fn an_oversized_frame_is_refused_by_its_header() {
    let refused = Header::parse(&[1, 0, 0, 4, 1, 0, 0, 0]);
    assert_eq!(refused, Err(Error::TooLarge { bytes: MAX_MESSAGE_BYTES + 1, limit: MAX_MESSAGE_BYTES }));
}
