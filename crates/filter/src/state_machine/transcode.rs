//! gRPC on the dispatcher's side of the filter; JSON or server-sent events on the agent's.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use toolshed_mcp::wire::response_opening;

use super::MAX_SMALL_RESULT_BYTES;
use crate::link::call_frame::Kind;
use crate::link::{CallFrame, CallRequest, MAX_FRAME_JSON};

/// A flag byte, then the message's length.
const PREFIX_BYTES: usize = 5;
const MAX_MESSAGE_BYTES: usize = 2 * MAX_FRAME_JSON;
const PROGRESS_OPENING: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Json,
    EventStream,
}

impl Framing {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => super::JSON,
            Self::EventStream => "text/event-stream",
        }
    }
}

pub(super) fn grpc_message(request: &CallRequest) -> Vec<u8> {
    let length = request.encoded_len();
    let mut message = Vec::with_capacity(PREFIX_BYTES + length);
    message.push(0);
    message.extend((length as u32).to_be_bytes());
    request.encode_raw(&mut message);
    message
}

/// Turns the dispatcher's frames, split anywhere, into the agent's response.
pub struct Transcoder {
    id: String,
    framing: Framing,
    unread: BytesMut,
    position: Position,
    source: ResultSource,
    /// Of the frames so far, progress aside.
    result_size: usize,
    exhausted_for: Option<Duration>,
}

/// What is sent for the frames of a result.
enum ResultSource {
    Frames,
    /// The frames are padding, and each stands for as many bytes of this.
    Local(Rc<str>),
    /// This is sent in place of a large result.
    Replacement(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    BetweenMessages,
    InMessage,
    /// The response is complete, or the stream was not ours; nothing more passes.
    Finished,
}

impl Transcoder {
    pub fn new(id: String, framing: Framing) -> Self {
        Self {
            id,
            framing,
            unread: BytesMut::new(),
            position: Position::BetweenMessages,
            source: ResultSource::Frames,
            result_size: 0,
            exhausted_for: None,
        }
    }

    pub(super) fn for_local_result(id: String, result: Rc<str>) -> Self {
        Self { source: ResultSource::Local(result), ..Self::new(id, Framing::Json) }
    }

    pub(super) fn is_awaiting_streamed_result(&self) -> bool {
        self.framing == Framing::EventStream && self.position == Position::BetweenMessages
    }

    /// Call it only before the result has begun.
    pub(super) fn replace_result(&mut self, replacement: String) {
        self.source = ResultSource::Replacement(replacement);
    }

    pub(super) fn get_result_size(&self) -> usize {
        self.result_size
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn framing(&self) -> Framing {
        self.framing
    }

    /// The dispatcher's word that the caller is out of quota, given once.
    pub(super) fn take_exhaustion(&mut self) -> Option<Duration> {
        self.exhausted_for.take()
    }

    /// The bytes to send on in place of `chunk`.
    pub fn push(&mut self, chunk: Vec<u8>) -> Vec<u8> {
        let mut out = Vec::with_capacity(chunk.len() + 64);
        if self.position != Position::Finished {
            self.unread.unsplit(Bytes::from(chunk).into());
        }
        while let Some(frame) = self.next_frame() {
            self.write(&frame, &mut out);
        }
        out
    }

    fn next_frame(&mut self) -> Option<CallFrame> {
        let [compressed, length @ ..] = *self.unread.first_chunk::<PREFIX_BYTES>()?;
        let length = u32::from_be_bytes(length) as usize;
        let frame =
            if self.position == Position::Finished || compressed != 0 || length > MAX_MESSAGE_BYTES
            {
                None
            } else if self.unread.len() < PREFIX_BYTES + length {
                return None;
            } else {
                self.unread.advance(PREFIX_BYTES);
                CallFrame::decode(self.unread.split_to(length).freeze()).ok()
            };
        if frame.is_none() {
            self.position = Position::Finished;
        }
        frame
    }

    fn write(&mut self, frame: &CallFrame, out: &mut Vec<u8>) {
        let streaming = self.framing == Framing::EventStream;
        let opening = match Kind::try_from(frame.kind) {
            Ok(Kind::Result) => response_opening(&self.id, "result"),
            Ok(Kind::Error) => response_opening(&self.id, "error"),
            Ok(Kind::Progress) if streaming => PROGRESS_OPENING.to_owned(),
            // A newer dispatcher may send kinds that this filter can do without.
            Ok(Kind::Progress) | Err(_) => return,
        };
        if frame.exhausted_ms > 0 {
            self.exhausted_for = Some(Duration::from_millis(frame.exhausted_ms.into()));
        }
        if self.position == Position::BetweenMessages {
            out.extend_from_slice(if streaming { b"event: message\ndata: " } else { b"" });
            out.extend_from_slice(opening.as_bytes());
        }
        let (json, more) = match (&self.source, frame.kind()) {
            (ResultSource::Local(result), Kind::Result) => {
                let range = self.result_size..self.result_size + frame.json.len();
                (result.as_bytes().get(range).unwrap_or_default(), frame.more)
            }
            (ResultSource::Replacement(result), Kind::Result)
                if frame.json.len() > MAX_SMALL_RESULT_BYTES =>
            {
                (result.as_bytes(), false)
            }
            _ => (&*frame.json, frame.more),
        };
        if streaming {
            // A line break would end the event. In JSON it can only be white space.
            let to_space = |&byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            out.extend(json.iter().map(to_space));
        } else {
            out.extend_from_slice(json);
        }
        if frame.kind() != Kind::Progress {
            self.result_size += json.len();
        }
        self.position = match (more, frame.kind()) {
            (true, _) => Position::InMessage,
            (false, Kind::Progress) => Position::BetweenMessages,
            (false, Kind::Result | Kind::Error) => Position::Finished,
        };
        if !more {
            out.extend_from_slice(if streaming { b"}\n\n" } else { b"}" });
        }
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;
    use crate::simulation::on_the_wire;

    fn frame(kind: Kind, more: bool, json: &'static str) -> Vec<u8> {
        on_the_wire(&CallFrame { kind: kind.into(), more, exhausted_ms: 0, json: json.into() })
    }

    #[test]
    fn every_split_gives_the_same_response() {
        let stream = [
            frame(Kind::Progress, false, "{}"),
            frame(Kind::Result, true, "{\"a\":\r\n"),
            frame(Kind::Result, false, "1.10}"),
            frame(Kind::Error, false, "{}"),
        ]
        .concat();
        let events = format!(
            "event: message\ndata: {PROGRESS_OPENING}{{}}}}\n\n\
             event: message\ndata: {{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{{\"a\":  1.10}}}}\n\n"
        );
        let json = "{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{\"a\":\r\n1.10}}";
        for (framing, expected) in [(Framing::EventStream, events.as_str()), (Framing::Json, json)]
        {
            for size in 1..=stream.len() {
                let mut transcoder = Transcoder::new("7".into(), framing);
                let out: Vec<u8> =
                    stream.chunks(size).flat_map(|c| transcoder.push(c.to_vec())).collect();
                assert_eq!(String::from_utf8(out).unwrap(), expected);
            }
        }
    }

    #[test]
    fn a_local_result_takes_the_place_of_padding() {
        let mut transcoder = Transcoder::for_local_result("7".into(), r#"{"é":1}"#.into());
        let stream =
            [frame(Kind::Result, true, "..."), frame(Kind::Result, false, ".....")].concat();
        assert_eq!(
            transcoder.push(stream),
            r#"{"jsonrpc":"2.0","id":7,"result":{"é":1}}"#.as_bytes()
        );
    }

    #[test]
    fn only_a_large_result_is_replaced() {
        for (size, expected) in [(MAX_SMALL_RESULT_BYTES + 1, "{}}\n\n"), (2, "0011}\n\n")] {
            let mut transcoder = Transcoder::new("7".into(), Framing::EventStream);
            transcoder.replace_result("{}".into());
            let first =
                CallFrame { json: "0".repeat(size).into(), more: true, ..CallFrame::default() };
            let out =
                transcoder.push([on_the_wire(&first), frame(Kind::Result, false, "11")].concat());
            assert!(out.ends_with(format!(r#""result":{expected}"#).as_bytes()), "{size}");
        }
    }

    #[test]
    fn a_stream_that_is_not_ours_passes_nothing() {
        let mut transcoder = Transcoder::new("7".into(), Framing::Json);
        assert!(transcoder.push(b"<html>secret</html>".to_vec()).is_empty());
        assert!(transcoder.push(frame(Kind::Result, false, "{}")).is_empty());
    }
}
