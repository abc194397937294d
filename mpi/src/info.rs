//! Info objects: lists of keys and values.

use std::sync::Mutex;

use crate::prelude::*;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

static INFOS: Table<Mutex<Pairs>> = Table::new(MPI_INFO_NULL.0);
static ENVIRONMENT: Mutex<Pairs> = Mutex::new(Vec::new());

fn get(handle: MPI_Info) -> Result<Ref<Mutex<Pairs>>> {
    match handle {
        MPI_INFO_ENV => Ok(Ref::Static(&ENVIRONMENT)),
        _ => INFOS
            .get(handle.0)
            .ok_or_else(|| Error::bad_handle(MPI_ERR_INFO, "an info object", handle.0)),
    }
}

fn insert(pairs: Pairs) -> Result<MPI_Info> {
    INFOS.insert(Mutex::new(pairs)).map(MPI_Info)
}

pub fn create(pairs: &[(&str, &str)]) -> Result<MPI_Info> {
    insert(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
}

pub fn duplicate(info: MPI_Info) -> Result<MPI_Info> {
    let pairs = lock(&*get(info)?).clone();
    insert(pairs)
}

fn find(info: MPI_Info, key: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(lock(&*get(info)?).iter().find(|pair| pair.0 == key).map(|pair| pair.1.clone()))
}

/// A key's value as text. `MPI_INFO_NULL` has none.
pub fn text(info: MPI_Info, key: &str) -> Result<Option<String>> {
    let value = if info == MPI_INFO_NULL { None } else { find(info, key.as_bytes())? };
    Ok(value.map(|value| String::from_utf8_lossy(&value).into_owned()))
}

pub fn set(info: MPI_Info, key: &[u8], value: &[u8]) -> Result {
    let info = get(info)?;
    let mut pairs = lock(&info);
    match pairs.iter_mut().find(|pair| pair.0 == key) {
        Some(pair) => pair.1 = value.into(),
        None => pairs.push((key.into(), value.into())),
    }
    Ok(())
}

fn checked(key: &Ptr<c_char>) -> Result<&[u8]> {
    let key = key.bytes()?;
    if key.is_empty() || key.len() > MPI_MAX_INFO_KEY as usize {
        fail!(MPI_ERR_INFO_KEY, "a key has from 1 to {MPI_MAX_INFO_KEY} bytes, not {}", key.len());
    }
    Ok(key)
}

/// Sets the flag, and passes on the value if there is one.
fn look_up(
    info: MPI_Info,
    key: Ptr<c_char>,
    is_set: Ptr<c_int>,
    then: impl FnOnce(Vec<u8>) -> Result,
) -> Result {
    let found = find(info, checked(&key)?)?;
    is_set.set(found.is_some().into())?;
    found.map_or(Ok(()), then)
}

export!(
    fn MPI_Info_create(info: Ptr<MPI_Info>) -> Result {
        info.set(insert(Vec::new())?)
    }

    fn MPI_Info_create_env(_count: c_int, _arguments: Address, info: Ptr<MPI_Info>) -> Result {
        info.set(insert(lock(&ENVIRONMENT).clone())?)
    }

    fn MPI_Info_dup(info: MPI_Info, new: Ptr<MPI_Info>) -> Result {
        new.set(duplicate(info)?)
    }

    fn MPI_Info_free(info: Ptr<MPI_Info>) -> Result {
        get(info.get()?)?;
        if INFOS.remove(info.get()?.0).is_none() {
            fail!(MPI_ERR_INFO, "MPI_INFO_ENV can't be freed");
        }
        info.set(MPI_INFO_NULL)
    }

    fn MPI_Info_set(info: MPI_Info, key: Ptr<c_char>, value: Ptr<c_char>) -> Result {
        let (key, value) = (checked(&key)?, value.bytes()?);
        if value.len() > MPI_MAX_INFO_VAL as usize {
            fail!(MPI_ERR_INFO_VALUE, "a value has at most {MPI_MAX_INFO_VAL} bytes");
        }
        set(info, key, value)
    }

    fn MPI_Info_delete(info: MPI_Info, key: Ptr<c_char>) -> Result {
        if find(info, checked(&key)?)?.is_none() {
            fail!(MPI_ERR_INFO_NOKEY, "there is no key {:?}", key.text()?);
        }
        let key = key.bytes()?;
        lock(&*get(info)?).retain(|pair| pair.0 != key);
        Ok(())
    }

    fn MPI_Info_get(
        info: MPI_Info,
        key: Ptr<c_char>,
        len: c_int,
        value: Ptr<c_char>,
        is_set: Ptr<c_int>,
    ) -> Result {
        look_up(info, key, is_set, |found| value.put_text(found, length(len)? + 1).map(drop))
    }

    fn MPI_Info_get_string(
        info: MPI_Info,
        key: Ptr<c_char>,
        capacity: Ptr<c_int>,
        value: Ptr<c_char>,
        is_set: Ptr<c_int>,
    ) -> Result {
        look_up(info, key, is_set, |found| {
            value.put_text(&found, length(capacity.get()?)?)?;
            capacity.set(int(found.len() + 1)?)
        })
    }

    fn MPI_Info_get_valuelen(
        info: MPI_Info,
        key: Ptr<c_char>,
        len: Ptr<c_int>,
        is_set: Ptr<c_int>,
    ) -> Result {
        look_up(info, key, is_set, |found| len.set(int(found.len())?))
    }

    fn MPI_Info_get_nkeys(info: MPI_Info, count: Ptr<c_int>) -> Result {
        count.set(int(lock(&*get(info)?).len())?)
    }

    fn MPI_Info_get_nthkey(info: MPI_Info, index: c_int, key: Ptr<c_char>) -> Result {
        let info = get(info)?;
        let pairs = lock(&info);
        let Some(pair) = usize::try_from(index).ok().and_then(|index| pairs.get(index)) else {
            fail!(MPI_ERR_ARG, "there is no key number {index} among {}", pairs.len());
        };
        key.put_text(&pair.0, MPI_MAX_INFO_KEY as usize + 1).map(drop)
    }
);
