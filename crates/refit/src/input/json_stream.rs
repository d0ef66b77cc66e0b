//! Reads JSON of any size piece by piece, so that a list's items need not be in memory together.
//!
//! `serde_json` parses every value. Its own reader is several times slower than its parser of slices, so this
//! hands it slices.

use std::io::Read;

use anyhow::{Result, anyhow, bail};
use serde::de::{DeserializeOwned, IgnoredAny};

const CHUNK: usize = 1 << 20;

pub struct JsonStream<R> {
    source: R,
    buffer: Vec<u8>,
    /// How much of the buffer has been taken.
    taken: usize,
    /// Of the buffer's first byte, counted from 0.
    line: usize,
    column: usize,
}

impl<R: Read> JsonStream<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), taken: 0, line: 0, column: 0 }
    }

    /// The next byte that is not white space, which stays untaken.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.taken = self.buffer.len() - self.buffer[self.taken..].trim_ascii_start().len();
            if self.taken < self.buffer.len() || !self.read_more()? {
                return Ok(self.buffer.get(self.taken).copied());
            }
        }
    }

    pub fn take_if(&mut self, mark: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(mark);
        self.taken += usize::from(is_next);
        Ok(is_next)
    }

    pub fn expect(&mut self, mark: u8) -> Result<()> {
        if self.take_if(mark)? {
            return Ok(());
        }
        let cause = if self.peek()?.is_none() { "EOF while parsing: expected" } else { "expected" };
        bail!("{cause} `{}` {}", char::from(mark), self.position(1, 1))
    }

    /// Calls `each` for the parts of a list or an object, from `open` to `close`.
    pub fn parts(&mut self, [open, close]: [u8; 2], mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        let mut has_more = self.peek()? != Some(close);
        while has_more {
            each(self)?;
            has_more = self.take_if(b',')?;
        }
        self.expect(close)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (value, length) = self.next_value()?;
        self.taken += length;
        Ok(value)
    }

    /// The next value, as it is written.
    pub fn text(&mut self) -> Result<&str> {
        self.peek()?;
        let (IgnoredAny, length) = self.next_value()?;
        let Ok(text) = str::from_utf8(&self.buffer[self.taken..][..length]) else {
            bail!("invalid UTF-8 in the value {}", self.position(1, 1))
        };
        self.taken += length;
        Ok(text)
    }

    /// With its length. It stays untaken.
    fn next_value<T: DeserializeOwned>(&mut self) -> Result<(T, usize)> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.taken..]).into_iter();
            let (value, end) = (values.next(), self.taken + values.byte_offset());
            // A number at the end of the buffer may go on beyond it.
            let is_whole = value
                .as_ref()
                .is_some_and(|value| value.as_ref().map_or_else(|e| !e.is_eof(), |_| end < self.buffer.len()));
            let length = end - self.taken;
            if !is_whole && self.read_more()? {
                continue;
            }
            return match value {
                Some(Ok(value)) => Ok((value, length)),
                Some(Err(error)) => {
                    let text = error.to_string();
                    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
                    Err(anyhow!("{cause} {}", self.position(error.line(), error.column())))
                }
                None => Err(anyhow!("EOF while parsing a value {}", self.position(1, 1))),
            };
        }
    }

    /// Drops what has been taken. Returns whether there was more.
    fn read_more(&mut self) -> Result<bool> {
        (self.line, self.column) = self.place();
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let wanted = CHUNK.max(self.buffer.len());
        Ok(self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// The line and the column of the first byte that has not been taken.
    fn place(&self) -> (usize, usize) {
        let taken = &self.buffer[..self.taken];
        let last_break = memchr::memrchr(b'\n', taken);
        let column = last_break.map_or(self.column + taken.len(), |at| taken.len() - at - 1);
        (self.line + memchr::memchr_iter(b'\n', taken).count(), column)
    }

    /// In the whole input, for a line and a column that count from 1 at the first untaken byte.
    fn position(&self, line: usize, column: usize) -> String {
        let (first_line, first_column) = self.place();
        format!("at line {} column {}", first_line + line, if line == 1 { first_column + column } else { column })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(text: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        JsonStream::new(text.as_bytes()).parts(*b"[]", |json| json.value().map(|number| numbers.push(number)))?;
        Ok(numbers)
    }

    #[test]
    fn values_are_whole_across_the_ends_of_chunks() {
        let all: Vec<u64> = (0..CHUNK as u64 / 2).collect();
        assert_eq!(numbers(&serde_json::to_string_pretty(&all).unwrap()).unwrap(), all);
    }

    #[test]
    fn an_error_names_its_place_in_the_whole_input() {
        let text = format!("[{}  x]", "1,\n".repeat(CHUNK));
        assert_eq!(numbers(&text).unwrap_err().to_string(), format!("expected value at line {} column 3", CHUNK + 1));
        assert_eq!(numbers("[1, 2").unwrap_err().to_string(), "EOF while parsing: expected `]` at line 1 column 6");
        let error = JsonStream::new(&b"\n {\"name\": \"\xff\"}"[..]).text().unwrap_err();
        assert_eq!(error.to_string(), "invalid UTF-8 in the value at line 2 column 2");
    }
}
