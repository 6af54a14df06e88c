//! The dispatcher's frames, split at every byte. The input is tried as a stream, then as a script:
//! each line is a message, whose first byte gives its kind and where it is cut into frames.

#![no_main]

use toolshed_filter::link::CallFrame;
use toolshed_filter::link::call_frame::Kind;
use toolshed_filter::simulation::on_the_wire;
use toolshed_filter::state_machine::{Framing, Transcoder};
use toolshed_mcp::json::{Json, quoted};

/// The work grows with the square of this.
const MAX_INPUT_BYTES: usize = 96;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = &input[..input.len().min(MAX_INPUT_BYTES)];
    let (stream, messages) = script(input);
    for framing in [Framing::Json, Framing::EventStream] {
        at_every_split(input, framing);
        let response = String::from_utf8(at_every_split(&stream, framing)).unwrap();
        let is_relayed = |(kind, _): &&(Kind, String)| {
            framing == Framing::EventStream || *kind != Kind::Progress
        };
        let mut expected: Vec<_> = messages.iter().filter(is_relayed).cloned().collect();
        if let Some(last) = expected.iter().position(|(kind, _)| *kind != Kind::Progress) {
            expected.truncate(last + 1);
        }
        assert_eq!(read(&response, framing), expected);
    }
});

fn script(input: &[u8]) -> (Vec<u8>, Vec<(Kind, String)>) {
    let (mut stream, mut messages) = (Vec::new(), Vec::new());
    for (&first, text) in input.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        let kind = [Kind::Result, Kind::Error, Kind::Progress][usize::from(first % 3)];
        let text = String::from_utf8_lossy(text).into_owned();
        let json = format!("[\r\n{}\n]", quoted(&text));
        let (head, tail) = json.as_bytes().split_at(usize::from(first / 3).min(json.len()));
        for (piece, more) in [(head, true), (tail, false)] {
            let json = piece.to_vec().into();
            stream.extend(on_the_wire(&CallFrame {
                kind: kind.into(),
                more,
                exhausted_ms: 0,
                json,
            }));
        }
        messages.push((kind, text));
    }
    (stream, messages)
}

fn at_every_split(stream: &[u8], framing: Framing) -> Vec<u8> {
    let transcode = |chunks: &mut dyn Iterator<Item = &[u8]>| {
        let mut transcoder = Transcoder::new("7".into(), framing);
        chunks.map(|chunk| transcoder.push(chunk.to_vec())).collect::<Vec<_>>().concat()
    };
    let byte_by_byte = transcode(&mut stream.chunks(1));
    for cut in 0..=stream.len() {
        assert_eq!(transcode(&mut [&stream[..cut], &stream[cut..]].into_iter()), byte_by_byte);
    }
    byte_by_byte
}

/// The messages that an agent finds in `response`.
fn read(response: &str, framing: Framing) -> Vec<(Kind, String)> {
    let message = |event: &str| {
        let data = event.strip_prefix("event: message\ndata: ");
        assert_eq!(
            framing == Framing::EventStream,
            data.is_some_and(|d| !d.contains(['\r', '\n']))
        );
        let json = Json::parse(data.unwrap_or(event)).unwrap();
        let places =
            [(Kind::Result, "result.0"), (Kind::Error, "error.0"), (Kind::Progress, "params.0")];
        let (kind, text) =
            places.iter().find_map(|(kind, at)| Some((*kind, json.at(at)?))).unwrap();
        assert_eq!(json.get("id").map(|id| id.raw), (kind != Kind::Progress).then_some("7"));
        (kind, text.as_str().unwrap().to_owned())
    };
    response.split_terminator("\n\n").map(message).collect()
}
