//! Selection files, as people save them. What could be read in two ways is refused.

use super::Axis;
use super::grammar::{in_range, too_many_indices};
use crate::dtype::{ByteOrder, integer};
use crate::error::{At, Error, Result, lossy};
use crate::limits::SELECTION_INDICES;

pub struct IndexFile {
    name: String,
    values: Vec<i64>,
    /// The line of each value; empty for a `.npy`.
    lines: Vec<u32>,
    has_booleans: bool,
}

enum Token {
    Number(i64),
    Boolean(bool),
}

impl IndexFile {
    pub fn from_text(name: &str, bytes: &[u8]) -> Result<Self> {
        let mut file = Self { name: name.into(), values: Vec::new(), lines: Vec::new(), has_booleans: false };
        file.read_text(&encoding_rs::UTF_8.decode(bytes).0).at(name)?;
        Ok(file)
    }

    pub fn from_npy(name: &str, bytes: &[u8]) -> Result<Self> {
        let (values, has_booleans) = read_npy(bytes).at(name)?;
        Ok(Self { name: name.into(), values, lines: Vec::new(), has_booleans })
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.values[..]) + size_of_val(&self.lines[..])
    }

    /// The values as indices that count from `base`.
    pub fn indices(&self, len: u64, base: i64) -> Result<Axis> {
        if self.has_booleans {
            return Err(Error::bad_name("holds true and false, not indices; use mask-NAME").at(&self.name));
        }
        if self.values.len() > SELECTION_INDICES {
            return Err(too_many_indices().at(&self.name));
        }
        let index = |(number, &value): (usize, &i64)| {
            let index = match base {
                0 => in_range(value, len),
                _ if value >= 1 && value as u64 <= len => Ok(value as u64 - 1),
                _ => Err(Error::bad_name(format_args!("index {value} is out of the range 1 to {len}"))),
            };
            index.map_err(|error| error.at(self.place(number)))
        };
        Ok(Axis::list(self.values.iter().enumerate().map(index).collect::<Result<_>>()?))
    }

    pub fn mask(&self, len: u64) -> Result<Axis> {
        if let Some(number) = self.values.iter().position(|value| !(0..=1).contains(value)) {
            let why = format!("a mask holds 0 and 1, or true and false, not {}", self.values[number]);
            return Err(Error::bad_name(why).at(self.place(number)));
        }
        if self.values.len() as u64 != len {
            let why = format!("the mask has length {}, but the axis has length {len}", self.values.len());
            return Err(Error::bad_name(why).at(&self.name));
        }
        let indices: Vec<u64> = (0..len).filter(|&index| self.values[index as usize] == 1).collect();
        if indices.len() > SELECTION_INDICES { Err(too_many_indices().at(&self.name)) } else { Ok(Axis::list(indices)) }
    }

    fn place(&self, number: usize) -> String {
        match self.lines.get(number) {
            Some(line) => format!("{}: line {line}", self.name),
            None => format!("{}: element {number}", self.name),
        }
    }

    fn read_text(&mut self, text: &str) -> Result<()> {
        let text = text.replace("\r\n", "\n");
        let (mut may_be_header, mut columns_named) = (true, 0);
        // The first line with several values, and how many lines have any.
        let (mut wide_line, mut filled_lines) = (None, 0);
        let (mut has_plain, mut pointed_line) = (false, None);
        let (mut is_bracketed, mut continues) = (false, true);
        for (line, content) in (1u32..).zip(text.split(['\n', '\r'])) {
            let place = format_args!("line {line}");
            let (content, comment) = content.split_at(content.find('#').unwrap_or(content.len()));
            let content = content.trim();
            refuse_missing_value(content, comment).at(place)?;
            let is_separator = |c: char| c.is_whitespace() || ",;[]()\"'".contains(c);
            let words: Vec<&str> = content.split(is_separator).filter(|word| !word.is_empty()).collect();
            if words.is_empty() {
                is_bracketed |= content == "[" && filled_lines == 0;
                continue;
            }
            if std::mem::take(&mut may_be_header) && is_header(content, words[0]) {
                columns_named = content.split([',', ';', '\t']).filter(|name| !name.trim().is_empty()).count();
                continue;
            }
            if filled_lines == 0 {
                is_bracketed |= content.starts_with('[') && text.matches('[').count() == 1;
            }
            for word in &words {
                has_plain |= !word.contains('.');
                // `1.000` is one among `2.000` and `3.000`, and a thousand among `2` and `3`.
                pointed_line = pointed_line.or(is_grouped(word, '.').then_some(line));
                if let Some(line) = pointed_line.filter(|_| has_plain) {
                    return Err(grouped_digits().at(format_args!("line {line}")));
                }
                let token = parse_token(word).at(place)?;
                self.has_booleans |= matches!(token, Token::Boolean(_));
                self.lines.push(line);
                self.values.push(match token {
                    Token::Number(value) => value,
                    Token::Boolean(value) => value.into(),
                });
            }
            if words.len() > 1 {
                refuse_grouped_digits(content, &words).at(place)?;
                wide_line.get_or_insert(line);
            }
            filled_lines += 1;
            // A long list is wrapped inside brackets or after a comma. Anything else is a table.
            let is_table = filled_lines > 1 && !is_bracketed && !continues || columns_named > 1;
            if let Some(wide_line) = wide_line.filter(|_| is_table) {
                let why = "several columns; keep only one, or put all values on one line";
                return Err(Error::bad_name(why).at(format_args!("line {wide_line}")));
            }
            continues &= content.ends_with(',');
        }
        Ok(())
    }
}

/// A header starts with a word. A mistyped number or a missing value must not pass for one.
fn is_header(content: &str, first: &str) -> bool {
    let is_missing_value = ["nan", "na", "n/a", "inf", "null", "none"].contains(&&*first.to_lowercase());
    let has_values = content.split([',', ';', '\t']).any(|cell| parse_token(cell.trim()).is_ok());
    let is_word = first.starts_with(|c: char| c.is_alphabetic() || "_%=".contains(c)) && parse_token(first).is_err();
    is_word && !is_missing_value && !has_values && !content.ends_with(']') && !content.ends_with("])")
}

/// An empty cell or a spreadsheet's `#N/A` would otherwise vanish, and shift the rows after it.
fn refuse_missing_value(content: &str, comment: &str) -> Result<()> {
    let errors = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"];
    let cells = content.trim_end_matches([',', ';']);
    let has_empty_cell =
        cells.contains(|c: char| c.is_ascii_digit()) && cells.split([',', ';']).any(|cell| cell.trim().is_empty());
    if has_empty_cell || cells == "\"\"" || errors.iter().any(|error| comment.starts_with(error)) {
        return Err(Error::bad_name("a cell is empty or holds an error; fill it in or remove it"));
    }
    Ok(())
}

fn is_grouped(cell: &str, mark: char) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let Some((first, rest)) = cell.split_once(mark) else { return false };
    (1..=3).contains(&first.len())
        && is_digits(first)
        && rest.split(mark).all(|group| group.len() == 3 && is_digits(group))
}

fn grouped_digits() -> Error {
    Error::bad_name("digits seem to be grouped, or to have a decimal comma; write plain whole numbers")
}

/// `1,000` may be a thousand, `1,0` may be one, and `5;1 500` may be two numbers.
fn refuse_grouped_digits(content: &str, words: &[&str]) -> Result<()> {
    let has_leading_zero = |word: &&str| word.starts_with('0') && word[1..].starts_with(|c: char| c.is_ascii_digit());
    let quotes_several = content.split('"').skip(1).step_by(2).any(|quoted| quoted.contains(','));
    let separator = [';', ','].into_iter().find(|&separator| content.contains(separator));
    let marks =
        if separator.is_some() { &[',', ' ', '\'', '\u{a0}', '\u{202f}'][..] } else { &['\'', '\u{a0}', '\u{202f}'] };
    let has_groups =
        content.split(separator.unwrap_or(' ')).any(|cell| marks.iter().any(|&mark| is_grouped(cell.trim(), mark)));
    let is_padded_unevenly =
        words[1..].iter().any(has_leading_zero) && words.iter().any(|word| word.len() != words[0].len());
    if quotes_several || has_groups || is_padded_unevenly { Err(grouped_digits()) } else { Ok(()) }
}

fn parse_token(word: &str) -> Result<Token> {
    /// Beyond this a float no longer holds every whole number.
    const EXACT: f64 = (1u64 << 53) as f64;
    if let Ok(value) = word.parse() {
        return Ok(Token::Number(value));
    }
    if let Ok(value) = word.to_ascii_lowercase().parse() {
        return Ok(Token::Boolean(value));
    }
    match word.parse::<f64>() {
        Ok(value) if value.fract() == 0.0 && value.abs() < EXACT => Ok(Token::Number(value as i64)),
        _ => Err(Error::bad_name(format_args!("'{word:.40}' is not a whole number, true or false"))),
    }
}

/// The values, and whether they are booleans.
fn read_npy(bytes: &[u8]) -> Result<(Vec<i64>, bool)> {
    let (header, data) = split_npy(bytes).ok_or_else(|| Error::bad_name("not a .npy file"))?;
    let header = lossy(header);
    let field = |key: &str, open: char, close: char| {
        Some(header.split_once(key)?.1.split_once(':')?.1.trim_start().strip_prefix(open)?.split_once(close)?.0)
    };
    let descr = field("'descr'", '\'', '\'').unwrap_or("compound");
    let &[order, kind @ (b'i' | b'u' | b'b'), width @ (b'1' | b'2' | b'4' | b'8')] = descr.as_bytes() else {
        return Err(Error::bad_name(format_args!("holds '{descr:.40}', not integers or booleans")));
    };
    let dims = field("'shape'", '(', ')').map(|dims| dims.split(',').map(str::trim).filter(|dim| !dim.is_empty()));
    let dims: Vec<u64> = dims
        .and_then(|dims| dims.map(|dim| dim.parse().ok()).collect())
        .ok_or_else(|| Error::bad_name("has no valid shape"))?;
    if dims.iter().filter(|&&dim| dim > 1).count() > 1 {
        return Err(Error::bad_name(format_args!("has the shape {dims:?}, not one axis")));
    }
    let (width, count) = (usize::from(width - b'0'), dims.iter().product::<u64>());
    if count.checked_mul(width as u64) != Some(data.len() as u64) {
        return Err(Error::bad_name(format_args!("does not hold the {count} elements that it declares")));
    }
    let order = if order == b'>' { ByteOrder::Big } else { ByteOrder::Little };
    let value = |bytes| integer(&order.load(bytes).to_le_bytes()[..width], kind == b'i').min(i64::MAX.into()) as i64;
    Ok((data.chunks(width).map(value).collect(), kind == b'b'))
}

fn split_npy(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let ([major, _], rest) = bytes.strip_prefix(b"\x93NUMPY")?.split_first_chunk()?;
    let (length, rest) = rest.split_at_checked(if *major == 1 { 2 } else { 4 })?;
    rest.split_at_checked(integer(length, false) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<u64>> {
        Ok(IndexFile::from_text("picks.txt", text.as_bytes())?.indices(5000, 0)?.indices().collect())
    }

    #[test]
    fn every_spelling_gives_the_same_rows() {
        let spellings = [
            "1\n100\n121",
            "\u{feff}row\r\n1\r\n\r\n100\r\n121\r\n",
            "1,100,121\n",
            "1; 100; 121",
            "1, 100; 121",
            "1.000\n100.000\n121.000\n",
            "[1, 100, 121]",
            "[  1 100\n 121]",
            "1, 100,\n121",
            "   1.0000000e+00   1.0000000e+02   1.2100000e+02",
            "# saved by savetxt\n1.0\n100.0\n121.0\n",
            "\"x\"\n\"1\"\n\"100\"\n\"121\"\n",
        ];
        for text in spellings {
            assert_eq!(read(text), Ok(vec![1, 100, 121]), "{text:?}");
        }
    }

    #[test]
    fn an_ambiguous_file_is_refused_with_its_line() {
        let cases = [
            ("1\n2.5\n", 2),
            ("0,1\n1,100\n", 1),
            ("1\n1,200\n", 2),
            ("1,000", 1),
            ("id,row\n0,5\n", 2),
            ("nan\n1\n", 1),
            ("1x\n2\n", 1),
            ("5\n#N/A\n", 2),
            ("5\n\"\"\n", 2),
            ("5,,7", 1),
            ("5;1 500", 1),
            ("5\n1.000\n", 2),
            ("1\u{a0}500", 1),
            ("a\nb\n1\n", 2),
            ("1\n5000\n", 2),
        ];
        for (text, line) in cases {
            let message = read(text).unwrap_err().to_string();
            assert!(message.starts_with(&format!("picks.txt: line {line}: ")), "{text:?}: {message}");
        }
    }
}
