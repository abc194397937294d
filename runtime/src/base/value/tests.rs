//! Random values, and random damage to them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::IgnoredAny;
use serde::ser::{SerializeSeq, SerializeStruct};
use serde::{Deserialize, Serializer};

use super::*;

/// Has every part of serde's data model. Floats compare by their bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Unit(()),
    Scalars(bool, char, u8, i16, u32, i64, u128, i128),
    Floats(Bits),
    Text(String),
    Address(IpAddr),
    Options(Option<Option<Option<()>>>),
    Maybe(Option<Box<Tree>>),
    List(Vec<Tree>),
    Map(BTreeMap<(i8, Option<bool>), Tree>),
    Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<Option<u8>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        second: Vec<Tree>,
        third: u8,
    },
    Tagged(Tagged),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "sort")]
enum Tagged {
    Empty,
    Full { address: IpAddr, options: Option<Option<()>>, bits: Bits, letter: char },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Bits {
    narrow: f32,
    wide: f64,
}

impl PartialEq for Bits {
    fn eq(&self, other: &Self) -> bool {
        (self.narrow.to_bits(), self.wide.to_bits())
            == (other.narrow.to_bits(), other.wide.to_bits())
    }
}

fn bits() -> impl Strategy<Value = Bits> {
    (prop::num::f32::ANY, prop::num::f64::ANY).prop_map(|(narrow, wide)| Bits { narrow, wide })
}

/// As many of each length as of any other.
fn integer() -> impl Strategy<Value = i128> {
    (any::<i128>(), 0..128).prop_map(|(number, shift)| number >> shift)
}

fn tree() -> impl Strategy<Value = Tree> {
    let scalars = |(flag, letter, n): (_, _, i128)| {
        Tree::Scalars(flag, letter, n as u8, n as i16, n as u32, n as i64, n as u128, n)
    };
    let full = |(address, options, bits, letter)| Tagged::Full { address, options, bits, letter };
    let leaf = prop_oneof![
        Just(Tree::Leaf),
        Just(Tree::Unit(())),
        Just(Tree::Tagged(Tagged::Empty)),
        (any::<bool>(), any::<char>(), integer()).prop_map(scalars),
        bits().prop_map(Tree::Floats),
        vec(any::<char>(), 0..30).prop_map(|text| Tree::Text(String::from_iter(text))),
        any::<IpAddr>().prop_map(Tree::Address),
        any::<Option<Option<Option<()>>>>().prop_map(Tree::Options),
        (any::<IpAddr>(), any::<Option<Option<()>>>(), bits(), any::<char>())
            .prop_map(full)
            .prop_map(Tree::Tagged),
    ];
    leaf.prop_recursive(4, 200, 8, |inner| {
        prop_oneof![
            option::of(inner.clone().prop_map(Box::new)).prop_map(Tree::Maybe),
            vec(inner.clone(), 0..30).prop_map(Tree::List),
            btree_map(any::<(i8, Option<bool>)>(), inner.clone(), 0..4).prop_map(Tree::Map),
            (any::<Option<Option<u8>>>(), vec(inner, 0..3), any::<u8>())
                .prop_map(|(first, second, third)| Tree::Sparse { first, second, third }),
        ]
    })
}

fn pass<V: DeserializeOwned>(value: &impl Serialize) -> Result<V, ErrorKind> {
    decode(&encode(value).unwrap()).map_err(|fault| fault.kind)
}

fn same_or_refused<V>(number: i128)
where
    V: DeserializeOwned + TryFrom<i128> + PartialEq + Debug,
{
    let expected = V::try_from(number).map_err(|_| ErrorKind::WrongType);
    assert_eq!(pass(&number), expected);
    i32::try_from(number).into_iter().for_each(|number| assert_eq!(pass(&number), expected));
    u64::try_from(number).into_iter().for_each(|number| assert_eq!(pass(&number), expected));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_value_arrives_as_it_was_sent_in_one_item_of_cbor(tree in tree()) {
        let bytes = encode(&tree).unwrap();
        let mut cbor = Decoder::new(&bytes);
        cbor.skip().unwrap();
        assert_eq!(cbor.position(), bytes.len());
        assert_eq!(decode::<Tree>(&bytes).unwrap(), tree);
    }

    #[test]
    fn an_integer_is_the_same_number_in_any_type_or_is_refused(number in integer()) {
        same_or_refused::<u8>(number);
        same_or_refused::<i8>(number);
        same_or_refused::<u16>(number);
        same_or_refused::<i32>(number);
        same_or_refused::<usize>(number);
        same_or_refused::<i64>(number);
        same_or_refused::<u128>(number);
        same_or_refused::<i128>(number);
        let exact = |float: f64| (float as i128 == number).then_some(float);
        assert_eq!(pass::<f64>(&number).ok(), exact(number as f64));
        assert_eq!(pass::<f32>(&number).ok().map(f64::from), exact((number as f32).into()));
    }

    #[test]
    fn a_float_is_never_rounded(Bits { narrow, wide } in bits()) {
        prop_assume!(!narrow.is_nan() && !wide.is_nan());
        assert_eq!(pass::<f64>(&narrow).map(f64::to_bits), Ok(f64::from(narrow).to_bits()));
        assert_eq!(pass::<f32>(&f64::from(narrow)).map(f32::to_bits), Ok(narrow.to_bits()));
        assert_eq!(pass::<f32>(&wide).is_ok(), f64::from(wide as f32) == wide);
        assert_eq!(pass::<u64>(&wide), Err(ErrorKind::WrongType));
    }

    #[test]
    fn a_message_that_is_cut_is_corrupt_and_damage_causes_no_panic(
        tree in tree(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 20),
    ) {
        let whole = encode(&tree).unwrap();
        for (place, byte) in damage {
            let (place, mut bytes) = (place.index(whole.len()), whole.clone());
            assert_eq!(decode::<Tree>(&bytes[..place]).unwrap_err().kind, ErrorKind::Corrupt);
            bytes[place] = byte;
            if let Ok(other) = decode::<Tree>(&bytes) {
                assert_eq!(pass(&other), Ok(other));
            }
            drop((decode::<Tagged>(&bytes), decode::<IgnoredAny>(&bytes)));
        }
    }
}

#[test]
fn a_length_beyond_the_message_reserves_nothing() {
    struct Room(Option<usize>);

    impl<'de> serde::de::Visitor<'de> for &mut Room {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, elements: A) -> Result<(), A::Error> {
            self.0 = elements.size_hint();
            Ok(())
        }
    }

    let (bytes, mut room) = ([0x9b, 255, 255, 255, 255, 255, 255, 255, 255, 1, 2], Room(None));
    let mut reader = Reader::new(Decoder::new(&bytes), &[]);
    assert!(serde::Deserializer::deserialize_seq(&mut reader, &mut room).is_err());
    assert_eq!(room.0, Some(2));
    assert_eq!(decode::<Vec<u64>>(&bytes).unwrap_err().kind, ErrorKind::Corrupt);
}

/// Numbers whose count is unknown or misstated.
struct Counted(Option<usize>, u32);

impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut elements = serializer.serialize_seq(self.0)?;
        (0..self.1).try_for_each(|number| elements.serialize_element(&number))?;
        elements.end()
    }
}

#[test]
fn a_sequence_has_the_length_that_was_written() {
    for (stated, count) in [(None, 0), (None, 300), (Some(300), 2), (Some(2), 300)] {
        assert_eq!(pass(&(Counted(stated, count), 7)), Ok((Vec::from_iter(0..count), 7)));
    }
}

/// A struct with these fields, each of which holds its own name.
struct Named(&'static [&'static str]);

impl Serialize for Named {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Named", self.0.len())?;
        self.0.iter().try_for_each(|name| fields.serialize_field(name, name))?;
        fields.end()
    }
}

#[test]
fn many_structs_of_many_fields_keep_their_names_which_are_sent_once() {
    // The names start at one address, as a linker may arrange.
    let text: &str = "x".repeat(256).leak();
    let names: &[&str] = Vec::from_iter((1..=256).map(|len| &text[..len])).leak();
    let all = || (0..40).map(|len| Named(&names[..len])).chain(names[..255].chunks(1).map(Named));
    let expected = all().map(|it| it.0.iter().map(|&name| (name.into(), name.into())).collect());
    let expected: Vec<BTreeMap<String, String>> = expected.collect();
    assert_eq!(pass(&Vec::from_iter(all())), Ok(expected));

    let size = |times| encode(&Vec::from_iter((0..times).flat_map(|_| all()))).unwrap().len();
    assert!(size(2) - size(1) < size(1) * 6 / 10);
    assert!(encode(&Named(&names[255..])).unwrap_err().cause.contains("over 255 bytes"));
}

#[test]
fn small_structs_take_at_most_twice_the_bytes_of_a_format_without_names() {
    #[derive(Serialize)]
    struct Cell {
        column: i32,
        row: i32,
        material: u8,
    }
    let cell = |index| Cell { column: index, row: -(index % 1000), material: index as u8 };
    let cells = Vec::from_iter((0..100_000).map(cell));
    assert!(encode(&cells).unwrap().len() < 2 * postcard::to_stdvec(&cells).unwrap().len());
}
