//! Serde values: each arrives as it was sent, or its receive fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rankwire::{Communicator, ErrorKind, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn pass<V: DeserializeOwned + 'static>(world: &Communicator, value: &impl Serialize) -> Result<V> {
    let (send, received) = (world.send_value(0, 0, value), world.recv_value(0, 0).wait());
    send.wait().unwrap();
    received.map(|message| message.data)
}

#[track_caller]
fn arrives<V>(world: &Communicator, value: V)
where
    V: Serialize + DeserializeOwned + PartialEq + Debug + 'static,
{
    assert_eq!(pass::<V>(world, &value).unwrap(), value);
}

#[track_caller]
fn is_refused_as<V>(world: &Communicator, value: impl Serialize, cause: &str)
where
    V: DeserializeOwned + Debug + 'static,
{
    let error = pass::<V>(world, &value).unwrap_err();
    assert!(error.kind() == ErrorKind::WrongType && error.to_string().contains(cause), "{error}");
    world.try_recv::<u8>(0, 0).unwrap().expect("the message stays").wait().unwrap();
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Size {
    width: u32,
    height: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Order {
    Stop,
    Nothing(()),
    Move(i8, i8),
    Resize { to: Size },
}

#[rankwire::test(ranks = 2)]
fn a_number_of_another_type_is_the_same_number_or_refused(world: Communicator) -> Result<()> {
    if world.rank() == 0 {
        world.send_value(1, 0, &5_i64).wait()?;
        world.broadcast_value(0, Some(&100_i32)).wait()?;
        world.broadcast_value(0, Some(&-1_i32)).wait()?;
        assert_eq!(world.allgather_value(&7_i16).wait()?, [7, 8]);
    } else {
        assert_eq!(world.recv_value::<u64>(0, 0).wait()?.data, 5);
        assert_eq!(world.broadcast_value::<usize>(0, None).wait()?, 100);
        let error = world.broadcast_value::<usize>(0, None).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WrongType);
        assert!(error.to_string().contains("found the integer -1, expected usize"), "{error}");
        assert_eq!(world.allgather_value(&8_u64).wait()?, [7, 8]);
    }
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn a_value_of_another_sort_is_refused(world: Communicator) {
    is_refused_as::<f32>(&world, 0.1_f64, "exactly");
    is_refused_as::<f64>(&world, u64::MAX, "exactly");
    is_refused_as::<u32>(&world, 1.5_f32, "the f32 1.5");
    is_refused_as::<bool>(&world, 1_u8, "the integer 1");
    is_refused_as::<u32>(&world, 'a', "a string");
    is_refused_as::<u8>(&world, None::<u8>, "an option");
    is_refused_as::<Option<()>>(&world, (), "found ()");
    is_refused_as::<Vec<u8>>(&world, "text", "a string");
    is_refused_as::<(u8, u8)>(&world, (1, 2, 3), "1 more");
    is_refused_as::<[u8; 3]>(&world, [1, 2], "length 2");
    is_refused_as::<Order>(&world, Ok::<u8, u8>(1), "`Ok`");
    is_refused_as::<u32>(&world, Order::Stop, "the variant Stop");
}

#[rankwire::test(ranks = 1)]
fn fields_and_variants_go_by_name_and_none_is_dropped(world: Communicator) -> Result<()> {
    #[derive(Serialize)]
    struct Turned {
        height: u8,
        width: u64,
    }
    #[derive(Serialize)]
    struct Solid {
        width: u32,
        height: u32,
        depth: u32,
    }
    #[derive(Serialize)]
    enum Short {
        Move(i8, i8),
    }
    assert_eq!(
        pass::<Size>(&world, &Turned { height: 1, width: 2 })?,
        Size { width: 2, height: 1 }
    );
    assert_eq!(pass::<Order>(&world, &Short::Move(1, 2))?, Order::Move(1, 2));
    is_refused_as::<Size>(&world, Solid { width: 1, height: 2, depth: 3 }, "`depth`");
    is_refused_as::<Size>(&world, json!({ "width": 1, "height": 2, "depth": 3 }), "`depth`");
    is_refused_as::<Size>(&world, json!({ "width": 1 }), "`height`");
    is_refused_as::<Size>(&world, 1..2, "`start`");
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn skipped_fields_disturb_no_others(world: Communicator) -> Result<()> {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        second: Vec<u8>,
        third: Vec<u8>,
        #[serde(skip)]
        cache: u8,
        #[serde(skip_deserializing)]
        derived: u8,
    }
    let sparse = |first, second| Sparse { first, second, third: vec![0, 0], ..Sparse::default() };
    arrives(&world, [sparse(None, vec![]), sparse(None, vec![1]), sparse(Some(2), vec![3])]);
    let local = Sparse { cache: 1, derived: 2, ..Sparse::default() };
    assert_eq!(pass::<Sparse>(&world, &local)?, Sparse::default());

    #[derive(Debug, Serialize, Deserialize)]
    struct Pair(
        #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>,
        #[serde(default)] Option<u8>,
    );
    is_refused_as::<Pair>(&world, Pair(None, Some(1)), "a sequence of 1");
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn the_standard_types_arrive(world: Communicator) -> Result<()> {
    arrives(&world, ());
    arrives(&world, [None, Some(None), Some(Some(()))]);
    arrives(&world, (u128::MAX, i128::MIN, -(1_i128 << 64), 'ß', String::new()));
    arrives(&world, BTreeMap::from([((1, -1), Duration::MAX), ((2, 0), Duration::ZERO)]));
    arrives(&world, ("[::1]:80".parse::<SocketAddr>().unwrap(), 1..=2, c"bytes".to_owned()));
    arrives(&world, std::ffi::OsString::from("name"));
    assert_eq!(pass::<Vec<u8>>(&world, &c"ab")?, b"ab");
    let floats = [f64::NAN, -0.0, f64::NEG_INFINITY];
    assert_eq!(pass::<[f64; 3]>(&world, &floats)?.map(f64::to_bits), floats.map(f64::to_bits));
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn types_that_look_at_what_comes_arrive(world: Communicator) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Unit,
        Inner(Size),
        Fields { orders: Vec<Order>, host: IpAddr },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type", content = "value")]
    enum Adjacent {
        Unit,
        Pair(u8, Option<Option<u8>>),
        Fields { wide: u128 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Count(u64),
        Ratio(f64),
        Host(IpAddr),
        Size(Size),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    struct Flat {
        id: i128,
        #[serde(flatten)]
        size: Size,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Open {
        id: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, Option<Option<IpAddr>>>,
    }

    let (size, host) = (|| Size { width: 1, height: 2 }, IpAddr::from([127, 0, 0, 1]));
    let orders =
        vec![Order::Stop, Order::Nothing(()), Order::Move(-1, 1), Order::Resize { to: size() }];
    arrives(&world, json!({ "a": [1, -2, 0.5, null, true, "b", {}], "c": u64::MAX }));
    arrives(&world, [Internal::Unit, Internal::Inner(size()), Internal::Fields { orders, host }]);
    let wide = Adjacent::Fields { wide: u128::MAX };
    arrives(&world, [Adjacent::Unit, Adjacent::Pair(1, Some(None)), wide]);
    arrives(&world, [Untagged::Count(1), Untagged::Ratio(1.0), Untagged::Host(host)]);
    arrives(&world, (Untagged::Size(size()), Flat { id: i128::MIN, size: size() }));
    let rest = BTreeMap::from([("a".into(), Some(None)), ("b".into(), Some(Some(host)))]);
    arrives(&world, Open { id: 1, rest });
}

#[rankwire::test(ranks = 1)]
fn a_value_nests_as_deep_as_the_stack_allows_and_never_overflows_it(
    world: Communicator,
) -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Link(Option<Box<Link>>);
    #[derive(Deserialize)]
    #[serde(untagged)]
    #[expect(dead_code, reason = "it is only received")]
    enum Loose {
        End(u8),
        More(Vec<Loose>),
    }

    /// Whether this many of `opening`, around `end`, are too deep for a small stack.
    fn is_too_deep<V: DeserializeOwned + 'static>(
        world: &Communicator,
        depth: usize,
        [opening, end]: [u8; 2],
    ) -> bool {
        let send = world.send(0, 0, [vec![opening; depth], vec![end]].concat());
        let receive = || world.recv_value::<V>(0, 0).wait().err().map(|error| error.kind());
        let kind = std::thread::scope(|scope| {
            let small = std::thread::Builder::new().stack_size(1 << 20);
            small.spawn_scoped(scope, receive).unwrap().join().unwrap()
        });
        send.wait().unwrap();
        kind.inspect(|&kind| assert_eq!(kind, ErrorKind::Limit)).is_some()
    }

    arrives(&world, (0..1000).fold(Link(None), |rest, _| Link(Some(Box::new(rest)))));
    let (options, arrays) = ([0xc0, 0xf6], [0x81, 0]);
    assert!(is_too_deep::<Link>(&world, 1 << 20, options));
    assert!(is_too_deep::<Value>(&world, 1 << 20, arrays));
    assert!(!is_too_deep::<IgnoredAny>(&world, 1 << 20, arrays));
    // Serde walks this one again by itself, so the deepest that is let through is the test.
    let limit = (100..1000).step_by(5).find(|&depth| is_too_deep::<Loose>(&world, depth, arrays));
    assert!(limit > Some(128), "{limit:?}");
    Ok(())
}
