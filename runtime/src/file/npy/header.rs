//! The start of a `.npy` file.
//!
//! | bytes | hold |
//! |---|---|
//! | 6 | `\x93NUMPY` |
//! | 2 | the version: 1.0, 2.0 or 3.0 |
//! | 2 in version 1, and otherwise 4 | the length of the rest, little-endian |
//! | the rest | a Python dictionary of `descr`, `fortran_order` and `shape`, spaces and a newline |

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;
/// NumPy itself refuses a header of over 10,000 bytes.
pub(super) const LONGEST: usize = 1 << 16;
/// NumPy's limit.
pub(super) const MOST_AXES: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub dtype: String,
    pub is_fortran_order: bool,
    pub shape: Vec<usize>,
    /// Where the data starts.
    pub len: usize,
}

/// Version 1, for at most [`MOST_AXES`].
pub(super) fn encode(dtype: &str, shape: &[usize]) -> Vec<u8> {
    let axes = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({axes}{comma}), }}");
    let start = MAGIC.len() + 4;
    let width = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start - 1;
    let text = format!("{text:width$}\n");
    [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

impl Header {
    /// Takes the file's first [`LONGEST`] bytes, or all that it has. An error follows its name.
    pub fn decode(start: &[u8]) -> Result<Self, String> {
        let cut = || "is truncated within its header".to_owned();
        let (len, text) = match start.strip_prefix(MAGIC) {
            Some([1, 0, a, b, text @ ..]) => (u16::from_le_bytes([*a, *b]).into(), text),
            Some([2 | 3, 0, a, b, c, d, text @ ..]) => {
                (u32::from_le_bytes([*a, *b, *c, *d]) as usize, text)
            }
            Some([] | [_] | [1..=3, 0, ..]) => return Err(cut()),
            Some([major, minor, ..]) => {
                return Err(format!("has the unknown version {major}.{minor} of the .npy format"));
            }
            None if start.is_empty() => return Err("is empty".into()),
            None if MAGIC.starts_with(start) => return Err(cut()),
            None if start.starts_with(b"PK") => {
                return Err("is a .npz archive; unzip it, or save the array with numpy.save".into());
            }
            None => return Err("is not a .npy file".into()),
        };
        let end = len.saturating_add(start.len() - text.len());
        if end > LONGEST {
            return Err(format!("claims a header of {len} bytes, which no array of numbers has"));
        }
        let text = String::from_utf8_lossy(text.get(..len).ok_or_else(cut)?);
        let start_of_text = || String::from_iter(text.trim_end().chars().take(200));
        Self::parse(&text, end)
            .ok_or_else(|| format!("has no header of an array of numbers: {}", start_of_text()))
    }

    fn parse(text: &str, len: usize) -> Option<Self> {
        let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
        let (mut dtype, mut order, mut shape) = (None, None, None);
        while !rest.is_empty() {
            let (key, after) = rest.split_once(':')?;
            let end = match after.trim_start().starts_with('(') {
                true => after.find(')')? + 1,
                false => after.find(',').unwrap_or(after.len()),
            };
            let value = after[..end].trim();
            match unquoted(key)? {
                "descr" => dtype = unquoted(value),
                "fortran_order" => order = ["False", "True"].iter().position(|&it| it == value),
                "shape" => shape = tuple(value),
                _ => return None,
            }
            rest = after[end..].trim_start_matches(|it: char| it == ',' || it.is_whitespace());
        }
        Some(Self { dtype: dtype?.into(), is_fortran_order: order? == 1, shape: shape?, len })
    }
}

fn unquoted(text: &str) -> Option<&str> {
    text.trim().strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])
}

/// Python 2 ends a long integer with an `L`.
fn tuple(text: &str) -> Option<Vec<usize>> {
    let items = text.strip_prefix('(')?.strip_suffix(')')?.trim().split_terminator(',');
    items.map(|item| item.trim().trim_end_matches('L').parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_encoded_is_aligned_and_decodes() {
        for shape in [vec![], vec![7], vec![0, 3], vec![usize::MAX; MOST_AXES]] {
            let bytes = encode("<f8", &shape);
            let (dtype, len) = ("<f8".into(), bytes.len());
            assert!(len % ALIGNMENT == 0 && bytes.ends_with(b"\n"));
            assert_eq!(
                Header::decode(&bytes),
                Ok(Header { dtype, is_fortran_order: false, shape, len })
            );
        }
    }

    #[test]
    fn other_writers_spellings_parse() {
        let text = "{\"shape\":(3L , 4L,),\t\"fortran_order\" : True, \"descr\":\"|u1\"}\r\n";
        let header = Header::parse(text, 0).unwrap();
        assert_eq!(
            (&*header.dtype, header.is_fortran_order, header.shape),
            ("|u1", true, vec![3, 4])
        );
    }

    #[test]
    fn no_damage_makes_decoding_panic() {
        let whole = encode("<i4", &[10, 20]);
        for at in 0..whole.len() {
            assert!(Header::decode(&whole[..at]).is_err());
            for byte in 0..=u8::MAX {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                let _ = Header::decode(&damaged);
            }
        }
    }
}
