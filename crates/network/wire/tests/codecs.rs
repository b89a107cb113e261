use fastrand::Rng;
use kernway_wire::Codec;

/// Noise, sparse bytes, sparse words, long runs, and text of few phrases.
fn sample(rng: &mut Rng) -> Vec<u8> {
    let len = [rng.usize(..80), rng.usize(..9000)][rng.usize(..2)];
    let phrases: Vec<Vec<u8>> =
        (0..rng.usize(1..300)).map(|_| (0..2 << rng.u8(..3)).map(|_| rng.u8(..)).collect()).collect();
    let (kind, mut data) = (rng.u8(..5), Vec::new());
    while data.len() < len {
        match kind {
            0 => data.push(rng.u8(..)),
            1 => data.push(if rng.u8(..10) == 0 { rng.u8(..) } else { 0 }),
            2 => data.extend(if rng.u8(..10) == 0 { rng.f32() } else { 0.0 }.to_le_bytes()),
            3 => data.extend(vec![rng.u8(..3); rng.usize(..1200)]),
            _ => data.extend(&phrases[rng.usize(..phrases.len())]),
        }
    }
    data.truncate(len);
    data
}

fn compress(codec: Codec, data: &[u8]) -> Vec<u8> {
    codec.compress(data, &mut Vec::new()).to_vec()
}

#[test]
fn every_format_gives_back_what_it_was_given() {
    let mut rng = Rng::with_seed(1);
    for data in (0..400).map(|_| sample(&mut rng)) {
        for codec in Codec::ALL {
            let mut back = vec![0xa5; data.len()];
            codec.decompress(&compress(codec, &data), &mut back).unwrap();
            assert_eq!(back, data, "{codec:?}");
        }
    }
}

#[test]
fn sparse_tensors_shrink_to_a_third_in_every_format() {
    let mut rng = Rng::with_seed(2);
    let data: Vec<u8> =
        (0..1 << 16).flat_map(|_| if rng.u8(..10) == 0 { rng.f32() } else { 0.0 }.to_le_bytes()).collect();
    for codec in [Codec::Lz4, Codec::Ibm842, Codec::Zeros] {
        assert!(compress(codec, &data).len() < data.len() / 3, "{codec:?}");
    }
}

#[test]
fn a_chunk_of_the_wrong_length_is_refused() {
    let data: Vec<u8> = (0..1000u32).map(|i| (i % 7) as u8).collect();
    for codec in Codec::ALL {
        let packed = compress(codec, &data);
        assert!(codec.decompress(&packed, &mut [0; 999]).is_err(), "{codec:?}");
        assert!(codec.decompress(&packed, &mut [0; 1001]).is_err(), "{codec:?}");
        assert!(codec.decompress(&packed[..packed.len() / 2], &mut [0; 1000]).is_err(), "{codec:?}");
    }
}

#[test]
fn damage_to_an_842_stream_is_never_taken_for_other_data() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..400 {
        let data = sample(&mut rng);
        let (mut packed, mut back) = (compress(Codec::Ibm842, &data), vec![0; data.len()]);
        let at = rng.usize(..packed.len());
        packed[at] ^= 1 << rng.u8(..8);
        assert!(Codec::Ibm842.decompress(&packed, &mut back).is_err() || back == data);
    }
}

#[test]
fn an_842_stream_spelled_out_by_hand_decodes() {
    let text = b"abcdefghefghxyabefghxyab\0\0\0\0\0\0\0\0abcdefgh!";
    // The format's checksum, bit by bit: the usual polynomial, highest bit first, with no inversion.
    let shift = |sum: u32, _| sum << 1 ^ if sum >> 31 == 1 { 0x04c1_1db7 } else { 0 };
    let checksum = text.iter().fold(0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte) << 24, shift));
    let spell = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:08b}")).collect::<String>();
    let fields = [
        format!("00000 {}", spell(b"abcdefgh")),
        // The second four bytes again, two new ones, and the first pair again.
        format!("10101 000000001 {} 00000000", spell(b"xy")),
        // One repeat, eight zeros, and the first eight bytes again.
        "11011 000000 11100 11001 00000000".into(),
        format!("11101 001 {} 11110 {checksum:032b} 0000000", spell(b"!")),
    ];
    let bits: Vec<u8> = fields.concat().bytes().filter(|&c| c != b' ').collect();
    let stream: Vec<u8> = bits.chunks_exact(8).map(|byte| byte.iter().fold(0, |sum, bit| sum << 1 | bit & 1)).collect();
    let mut back = vec![0; text.len()];
    Codec::Ibm842.decompress(&stream, &mut back).unwrap();
    assert_eq!(back, text);
}
