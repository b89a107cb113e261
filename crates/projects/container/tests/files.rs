use kernway_container::*;

const VERSION_1: &[u8] = include_bytes!("fixtures/version1.xclbin");

fn sample() -> Container {
    let argument = |name: &str, type_name: &str, kind, size| Argument {
        name: name.into(),
        type_name: type_name.into(),
        kind,
        size,
        is_integer: false,
    };
    let unit = |name: &str, banks: &[&str]| ComputeUnit {
        name: name.into(),
        banks: [("data".into(), banks.iter().map(|&bank| bank.into()).collect())].into(),
    };
    let end = |unit: &str| StreamEnd { compute_unit: unit.into(), argument: "link".into() };
    let data = argument("data", "int*", ArgumentKind::Global, 8);
    let scale = Kernel {
        name: "scale".into(),
        arguments: vec![data.clone(), argument("by", "short", ArgumentKind::Scalar, 2)],
        compute_units: vec![unit("scale_1", &["DDR[0]"])],
        work_group_size: Some([4, 2, 1]),
        code: Code::Source(0),
        ..Kernel::default()
    };
    let relay = Kernel {
        name: "relay".into(),
        language: Language::Hls,
        arguments: vec![argument("link", "hls::stream<ap_uint<8> >&", ArgumentKind::Stream, 8), data],
        compute_units: vec![unit("left", &["HBM[0]", "HBM[1]"]), unit("right", &["DDR[0]"])],
        free_running: true,
        code: Code::Library,
        ..Kernel::default()
    };
    let source = Source { name: "scale.cl".into(), text: "kernel void scale();".into(), options: "-DN=1".into() };
    Container {
        platform: "a \"board\" & <more>".into(),
        uuid: *b"0123456789abcdef",
        target: Target::SoftwareEmulation,
        banks: ["DDR[0]", "HBM[0]", "HBM[1]"].map(Bank::named).into(),
        kernels: vec![scale, relay],
        streams: vec![StreamConnection { from: end("left"), to: end("right"), depth: Some(16) }],
        emulation: Some(Emulation { sources: vec![source], library: Some(Library { bytes: b"\x7fELF\0\x01".into() }) }),
    }
}

/// With only the sections that the vendor's files have too.
fn bitstream() -> Container {
    let mut container = Container { emulation: None, target: Target::Hardware, ..sample() };
    container.kernels.iter_mut().for_each(|kernel| kernel.code = Code::Vendor);
    container
}

/// A file laid out as in 2017: no platform in the header, a length one short, and the XML as the only section.
fn old_file(xml: &str) -> Vec<u8> {
    let mut file = vec![0; 496];
    file[..8].copy_from_slice(&MAGIC);
    for (at, value) in [(304, 495 + xml.len()), (332, 5), (448, 1), (456, 2), (480, 496), (488, xml.len())] {
        file[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    }
    [&file, xml.as_bytes()].concat()
}

fn error(bytes: &[u8]) -> String {
    Container::read(bytes).unwrap_err().to_string()
}

#[test]
fn version_1_is_read_and_written_unchanged() {
    assert_eq!(Container::read(VERSION_1).unwrap(), sample());
    assert_eq!(sample().write().unwrap(), VERSION_1);
}

#[test]
fn the_vendors_sections_alone_describe_the_kernels() {
    assert_eq!(Container::read(&bitstream().write().unwrap()).unwrap(), bitstream());
}

#[test]
fn an_emulation_container_is_never_a_bitstream() {
    assert!(bitstream().is_bitstream());
    assert!(!Container { target: Target::Hardware, ..sample() }.is_bitstream());
    assert!(!Container { target: Target::HardwareEmulation, ..bitstream() }.is_bitstream());
}

#[test]
fn an_old_file_gives_its_platform_and_only_the_users_arguments() {
    let container = Container::read(&old_file(
        r#"<project><platform vendor="acme" boardid="b1" name="base"><version major="4" minor="0"/><core>
        <kernel name="k" language="clc"><arg name="group_id" id="" hostSize="0x4"/>
        <arg name="v" id="1" addressQualifier="0" hostSize="0x4"/><arg name="v" id="1" hostSize="0x4"/>
        <arg name="p" id="0" addressQualifier="2" hostSize="0x8"/><compileWorkGroupSize x="0" y="0" z="0"/>
        </kernel></core></platform></project>"#,
    ))
    .unwrap();
    assert_eq!((container.platform.as_str(), container.target), ("acme_b1_base_4_0", Target::SoftwareEmulation));
    let kernel = container.kernel("k").unwrap();
    let arguments: Vec<_> = kernel.arguments.iter().map(|each| (each.name.as_str(), each.kind, each.size)).collect();
    assert_eq!(arguments, [("p", ArgumentKind::Constant, 8), ("v", ArgumentKind::Scalar, 8)]);
    assert_eq!(kernel.work_group_size, None);
}

#[test]
fn deep_nesting_and_entities_are_refused() {
    assert!(error(&old_file(&"<a b='/>'><!--</a>-->".repeat(100_000))).contains("64 levels"));
    assert!(error(&old_file("<!DOCTYPE a [<!ENTITY e 'text'>]><a>&e;</a>")).contains("malformed"));
}

#[test]
fn changed_code_and_later_versions_are_named() {
    let mut file = VERSION_1.to_vec();
    *file.last_mut().unwrap() ^= 1;
    assert!(error(&file).contains("checksum"));
    let mark = file.windows(8).position(|window| window == b"KERNWAY\0").unwrap();
    file[mark + 8] = 2;
    assert!(error(&file).contains("version 2"));
}

#[test]
fn a_part_that_refers_to_nothing_is_not_written() {
    let message = |container: Container| container.write().unwrap_err().to_string();
    assert!(message(Container { banks: Vec::new(), ..sample() }).contains("DDR[0]"));
    assert!(message(Container { emulation: None, ..sample() }).contains("kernel scale"));
}

#[test]
fn damage_gives_an_error_or_the_same_code() {
    let mut random = fastrand::Rng::with_seed(6);
    for whole in [VERSION_1.to_vec(), bitstream().write().unwrap()] {
        assert!((0..whole.len()).all(|length| Container::read(&whole[..length]).is_err()));
        for _ in 0..5000 {
            let mut file = whole.clone();
            for _ in 0..random.usize(1..4) {
                file[random.usize(..whole.len())] = random.u8(..);
            }
            let code = Container::read(&file).ok().and_then(|container| container.emulation);
            assert!(code.is_none() || code == sample().emulation);
        }
    }
}
